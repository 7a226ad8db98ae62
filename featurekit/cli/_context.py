"""What the options mean for every command: the data, the cache, the workers and the output."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib

from featurekit._core.cache import default_location
from featurekit._core.files import partial_path, remove_abandoned, writing
from featurekit._core.text import columns_used
from featurekit.cli._options import InputOptions, ModelOptions
from featurekit.datasets import LUNG_WINDOW, Dataset, load_images
from featurekit.tables import TABLE_SUFFIXES


def memory(options: InputOptions) -> str | None:
    """The cache folder, as an absolute path so that workers find it too."""
    if options.no_cache:
        return None
    return str((options.cache or default_location()).expanduser().absolute())


def window(options: InputOptions, default: Any = None) -> tuple[float, float]:
    """The ``--window`` option, else ``default``, else the lung window."""
    try:
        centre, width = map(
            float, options.window.split(",") if options.window else default or LUNG_WINDOW
        )
    except ValueError:
        raise ValueError(
            f"--window takes CENTRE,WIDTH, such as --window=-600,1500, not {options.window!r}"
        ) from None
    return centre, width


def load(
    source: str,
    options: InputOptions,
    *,
    beside: Iterable[str | None] = (),
    default_window: Any = None,
    **settings: Any,
) -> Dataset:
    """Load images as the input options say. Column names may be meant for a source ``beside``."""
    manifests = [s for s in (source, *beside) if s and Path(s).suffix.lower() in TABLE_SUFFIXES]
    if source in manifests or not manifests:
        settings |= {"label": options.label, "group": options.group}
    class_map = {}
    for pair in options.map_class or []:
        old, _, new = pair.partition("=")
        if not old or not new:
            raise ValueError(f"--map-class takes OLD=NEW, not {pair!r}")
        class_map[old] = new
    data = load_images(
        source,
        window=window(options, default_window),
        every=options.every,
        class_map=class_map or None,
        skip_bad=options.skip_bad,
        **settings,
    )
    if columns := columns_used(data.settings.get("columns", {})):
        logging.getLogger("featurekit").info(columns)
    return data


def check_writable(path: Path, *inputs: str | Path | None, folder: bool = False) -> None:
    """Fail now, not after the long work, if ``path`` cannot be written or is one of ``inputs``."""
    if any(path.resolve() == Path(source).expanduser().resolve() for source in inputs if source):
        raise ValueError(f"--out {path} is also an input: choose another")
    if path.exists() and path.is_dir() != folder:
        raise OSError(f"--out {path} must be a {'folder' if folder else 'file'}, and is not")
    nearest = next(parent for parent in (path, *path.absolute().parents) if parent.is_dir())
    remove_abandoned(nearest)
    with writing(path), partial_path(nearest) as probe:
        probe.write_bytes(b"\0")  # An empty file fits on a full disk.


def refuse_options(options: Any, names: str, reason: str) -> None:
    """Fail if one of the options ``names`` was set, since it would have no effect."""
    for name in names.split():
        if getattr(options, name) != getattr(type(options), name):
            raise ValueError(f"--{name.replace('_', '-')} has no effect {reason}")


@contextmanager
def workers(options: ModelOptions) -> Iterator[None]:
    """Send joblib's work to a Dask cluster or to local processes, if the options ask for it."""
    if options.scheduler is None:
        with joblib.parallel_config(n_jobs=options.jobs):
            yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask: pip install "dask[distributed]"') from None
    with (
        Client(options.scheduler),
        joblib.parallel_config(backend="dask", n_jobs=options.jobs or -1),
    ):
        yield
