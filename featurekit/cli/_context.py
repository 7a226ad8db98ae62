"""What the options mean for every command: the data, the cache, the workers and the output."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import joblib
import numpy as np

from featurekit._core.cache import default_location
from featurekit._core.files import partial_path, remove_abandoned, writing
from featurekit._core.patches import CROP_LIMIT_MM
from featurekit._core.text import columns_used, listing
from featurekit.cli._options import InputOptions, ModelOptions, PredictOptions, SelectionOptions
from featurekit.datasets import (
    LUNG_WINDOW,
    Dataset,
    FeatureTable,
    find_column,
    join_table,
    lesion_locators,
    load_images,
    load_lesions,
    read_features,
)
from featurekit.tables import TABLE_SUFFIXES, read_table

Options = TypeVar("Options", bound=InputOptions)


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
    named = {role: name for role in ("label", "group") if (name := getattr(options, role))}
    needs_labels = settings.get("labelled", True)
    if options.join:  # The label, and the patient, may be in either table.
        settings["labelled"] = False
        settings |= {r: n for r, n in named.items() if source in manifests and _has(source, n)}
    elif source in manifests or not manifests:
        settings |= named
    class_map = {}
    for pair in options.map_class or []:
        old, _, new = pair.partition("=")
        if not old or not new:
            raise ValueError(f"--map-class takes OLD=NEW, not {pair!r}")
        class_map[old] = new
    settings |= {"window": window(options, default_window), "skip_bad": options.skip_bad}
    if options.unit == "lesion":
        refuse_options(options, "every", "on lesions")
        data = load_lesions(source, class_map=class_map, **settings)
    else:
        data = load_images(source, class_map=class_map, every=options.every, **settings)
        _point_to_lesions(data)
    for path in options.join or []:
        asked = {"labelled": needs_labels, "ask": settings.get("ask", True)}
        data = join_table(data, path, class_map=class_map, **asked, **named)
    if options.join and needs_labels:
        _check_joined(data, named, source, options.join)
    if columns := columns_used(data.settings.get("columns", {})):
        logging.getLogger("featurekit").info(columns)
    return data


def with_unit(options: Options, *sources: str | None) -> Options:
    """The options, with ``unit`` settled by the first source if it was not given."""
    source = next(filter(None, sources), None)
    if options.unit is None and source and "point" in lesion_locators(source):
        options = replace(options, unit="lesion")
    if options.unit == "lesion" and isinstance(options, ModelOptions):
        refuse_options(options, "roi recipe", "on lesions")
    return options


def _point_to_lesions(data: Dataset) -> None:
    if data.spacings is not None:
        rows = np.linspace(0, len(data) - 1, 5).astype(int)
        widths = [data.images[row].shape * data.spacings[row, 1:] for row in rows]
        if np.max(widths) <= CROP_LIMIT_MM:
            logging.getLogger("featurekit").warning(
                "These slices are %.0f mm across, like crops of lesions. To look at the lesion in "
                "each, use --unit lesion.",
                np.median(widths),
            )


def _has(table: str | Path, column: str) -> bool:
    """Whether a table has this column. Any table will do for ``--group none``."""
    header = read_table(Path(table).expanduser(), lambda name: name.lower() == column.lower())
    with suppress(ValueError):
        return column == "none" or bool(find_column(header, column))
    return False


def _check_joined(data: Dataset, named: dict[str, str], source: str, tables: list[Path]) -> None:
    tables = [Path(source)] * (Path(source).suffix.lower() in TABLE_SUFFIXES) + tables
    for role, name in named.items():
        if not any(_has(table, name) for table in tables):
            raise ValueError(f"there is no column {name!r} (--{role}) in {listing(tables)}")
    if data.labels is None:
        raise ValueError(f"found no column of labels in {listing(tables)}: name it with --label")


def clinical(options: SelectionOptions) -> list[str]:
    """The names in ``--clinical``."""
    return [name.strip() for name in (options.clinical or "").split(",") if name.strip()]


def load_table(
    paths: Iterable[str | Path],
    options: SelectionOptions | PredictOptions,
    not_features: Iterable[str | None],
    labelled: bool = True,
) -> FeatureTable:
    """Read feature files as the input options say."""
    return read_features(
        paths,
        label=options.label,
        group=options.group,
        id=options.id,
        join=options.join or (),
        not_features=filter(None, not_features),
        labelled=labelled,
    )


def load_study(
    sources: Iterable[str | None], options: SelectionOptions, test: str | None = None
) -> Dataset | FeatureTable | None:
    """The images or ``--features`` to learn from, if the options name any."""
    given = [source for source in sources if source is not None]
    if len(given) + bool(options.features) > 1:
        raise ValueError(
            "give the data once: as DATA, as --data or as --features. To add a table's columns to "
            "images, use --join and --clinical"
        )
    if options.features:
        return load_table(options.features, options, [*clinical(options), options.site])
    return load(given[0], options, beside=[test]) if given else None


def refuse_unused(options: SelectionOptions, for_images: str = "") -> None:
    """Refuse the options for images beside ``--features``, and the reverse."""
    if options.features:
        for_images += " backbones epochs recipe roi map_class window every skip_bad unit"
        refuse_options(options, for_images, "on --features")
    else:
        refuse_options(options, "id unseen normal_scores", "without --features")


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
    from joblib._dask import DaskDistributedBackend

    class Cluster(DaskDistributedBackend):
        def effective_n_jobs(self, n_jobs: int | None) -> int:
            """Where joblib counts one job, as for one worker of one thread, it sends nothing."""
            return max(2, super().effective_n_jobs(n_jobs))

    with Client(options.scheduler), joblib.parallel_config(backend=Cluster(), n_jobs=-1):
        yield
