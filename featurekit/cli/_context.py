"""What the options mean for every command: the data, the cache, the workers and the output."""

import csv
import itertools
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from featurekit._core.cache import default_location
from featurekit._core.estimators import set_memory
from featurekit._core.files import partial_path, remove_abandoned, writing
from featurekit._core.outputs import Outputs
from featurekit.cli._commands import DetectOptions, PredictOptions, ValidateOptions
from featurekit.cli._options import InputOptions, ModelOptions, SelectionOptions, TableOptions
from featurekit.datasets import Dataset, FeatureTable, load_sources, read_features

log = logging.getLogger("featurekit")
_INPUTS = (
    "source",
    "data",
    "test",
    "scans",
    "features",
    "join",
    "model",
    "detector",
    "marks",
    "ignore",
    "earlier",
    "later",
    "folder",
)


def memory(options: InputOptions | DetectOptions) -> str | None:
    """The cache folder, as an absolute path so that workers find it too."""
    if options.no_cache:
        return None
    return str((options.cache or default_location()).expanduser().absolute())


def names(text: str | None) -> list[str]:
    """The names in an option such as ``--clinical``, each once."""
    return list(dict.fromkeys(filter(None, (name.strip() for name in (text or "").split(",")))))


def against(options: Any) -> list[str]:
    """The columns of every ``--against``."""
    return names(",".join(getattr(options, "against", None) or []))


def load_classifier(options: PredictOptions | ValidateOptions) -> Any:
    """The saved model, with the cache, if the options suit what it takes."""
    from featurekit.models import ModelInputs
    from featurekit.persistence import load_model
    from featurekit.survival import SurvivalModel

    set_memory(model := load_model(options.model), memory(options))
    # The controls that a model of time to event keeps take columns of their own.
    main = model.estimator_ if isinstance(model, SurvivalModel) else model
    if not hasattr(main, "predict"):
        raise ValueError(f"{options.model} holds no classifier; use featurekit extract --model")
    if not ModelInputs.of(main).takes_images:
        unused = "" if isinstance(options, ValidateOptions) else " map_class"
        refuse_options(options, "window every skip_bad unit" + unused, "on a table")
    elif options.features or options.id or options.exclude:
        raise ValueError(f"{options.model} takes images: give them without --features")
    return model


def layout(options: TableOptions) -> dict[str, Any]:
    """``--decimal`` and ``--header-row``, where given, as the arguments of a loader."""
    given: dict[str, Any] = {"decimal": options.decimal} if options.decimal else {}
    rows = {}
    for text in options.header_row or []:
        path, _, row = text.rpartition("=")
        if not row.isdecimal():
            raise ValueError(f"--header-row takes a row's number, or FILE=ROW, not {text!r}")
        rows[path] = int(row)
    if "" in rows and len(rows) > 1:
        raise ValueError("give --header-row once for all tables, or as FILE=ROW for each")
    if rows:
        given["header_row"] = rows.get("", rows)
    return given


def class_order(options: SelectionOptions | PredictOptions | ValidateOptions) -> dict[str, Any]:
    """``--classes`` and ``--positive``, as arguments. A name with a comma stands in quotes."""
    classes = None
    if options.classes is not None:
        (row,) = csv.reader([options.classes], skipinitialspace=True)
        classes = [name.strip() for name in row]
    return {"classes": classes, "positive": options.positive}


def reading(options: InputOptions) -> dict[str, Any]:
    """The input options that were given, as the arguments of a loader."""
    plain = ("unit", "every", "label", "group", "join", "skip_bad", "id")
    given = {name: getattr(options, name) for name in plain if is_given(options, name)}
    given |= layout(options)
    if options.on:
        given["on"] = names(",".join(options.on))
    if excluded := getattr(options, "exclude", None):
        given["exclude"] = names(",".join(excluded))
    if options.window:
        try:
            centre, width = map(float, options.window.split(","))
        except ValueError:
            raise ValueError(
                f"--window takes CENTRE,WIDTH, such as --window=-600,1500, not {options.window!r}"
            ) from None
        given["window"] = centre, width
    for pair in options.map_class or []:
        old, _, new = pair.partition("=")
        if not old or not new:
            raise ValueError(f"--map-class takes OLD=NEW, not {pair!r}")
        given.setdefault("class_map", {})[old] = new
    return given


def load(sources: Iterable[str], options: InputOptions, **settings: Any) -> list[Dataset]:
    """Load each source of images as the input options say, and name the columns that were used."""
    datasets = _load(sources, options, **settings)
    if columns := str(datasets[0].schema):
        log.info(columns)
    return datasets


def _load(sources: Iterable[str], options: InputOptions, **settings: Any) -> list[Dataset]:
    return load_sources(list(sources), memory=memory(options), **settings | reading(options))


def load_study(
    sources: Iterable[str | None], options: SelectionOptions, test: str | None = None
) -> list[Dataset] | list[FeatureTable]:
    """The images or ``--features`` to learn from, if the options name any, and any test set."""
    given = given_once(sources, options)
    if options.features:
        kept = [*names(options.clinical), *filter(None, [options.site]), *against(options)]
        tables: list[Any] = [options.features, *filter(None, [test])]
        return [read_features(each, not_features=kept, **reading(options)) for each in tables]
    # A study names its columns among its results.
    return _load([*given, *filter(None, [test])], options) if given else []


def given_once(sources: Iterable[str | None], options: SelectionOptions) -> list[str]:
    """The one source of images, if any. It cannot come beside ``--features``."""
    given = [source for source in sources if source is not None]
    if len(given) + bool(options.features) > 1:
        raise ValueError(
            "give the data once: as DATA, as --data or as --features. To add a table's columns to "
            "images, use --join and --clinical"
        )
    return given


def study_arguments(options: SelectionOptions) -> dict[str, Any]:
    """The arguments that `evaluate` and `train` share."""
    plain = ("site", "sensitivity", "nested", "unseen", "controls", "seed")
    shared = {name: getattr(options, name) for name in plain}
    return shared | class_order(options) | {"n_folds": options.folds, "memory": memory(options)}


def refuse_unused(options: SelectionOptions, for_images: str = "") -> None:
    """Refuse the options for images beside ``--features``, and the reverse."""
    if options.features:
        for_images += " backbones epochs recipe roi map_class window every skip_bad unit"
        refuse_options(options, for_images, "on --features")
    else:
        refuse_options(options, "id exclude unseen normal_scores", "without --features")


def check_out_file(options: Any, command: str, beside: Iterable[Path] = ()) -> Outputs:
    """Fail now, not after the long work, if ``--out`` and the files beside it cannot be written."""
    if options.out.is_dir():
        raise OSError(f"--out {options.out} must be a file, and is not")
    return _checked(Outputs(options.out.parent, command), [options.out, *beside], options)


def check_out_folder(options: Any, command: str, inside: Iterable[Path] = ()) -> Outputs:
    """As `check_out_file`, for a folder and the files that are to go in it."""
    if options.out.exists() and not options.out.is_dir():
        raise OSError(f"--out {options.out} must be a folder, and is not")
    return _checked(Outputs(options.out, command), list(inside) or [options.out], options)


def _checked(outputs: Outputs, paths: list[Path], options: Any) -> Outputs:
    out, given = options.out, [getattr(options, name, None) or [] for name in _INPUTS]
    inputs = [Path(each).expanduser() for some in given for each in np.atleast_1d(some)]
    for path, source in itertools.product(paths, inputs):
        if _is_same(path, source):
            clash = "is" if path == out else f"would replace {path}, which is"
            raise ValueError(f"--out {out} {clash} also an input: choose another")
    outputs.check_replaceable(paths)

    nearest = next(parent for parent in (out, *out.absolute().parents) if parent.is_dir())
    remove_abandoned(nearest)
    with writing(out), partial_path(nearest) as probe:
        probe.write_bytes(b"\0")  # An empty file fits on a full disk.
    return outputs


def _is_same(first: Path, second: Path) -> bool:
    """Whether both name one file, through whatever links or letter case."""
    return first.exists() and second.exists() and first.samefile(second)


def is_given(options: Any, name: str) -> bool:
    return getattr(options, name, None) != getattr(type(options), name, None)


def refuse_options(options: Any, names: str, reason: str) -> None:
    """Fail if one of the options ``names`` was set, since it would have no effect."""
    for name in names.split():
        if is_given(options, name):
            raise ValueError(f"--{name.replace('_', '-')} has no effect {reason}")


@contextmanager
def workers(options: ModelOptions | DetectOptions) -> Iterator[None]:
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
