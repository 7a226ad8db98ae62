"""The default model. Whatever depends on the kind of data is settled here, and nowhere else."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

from featurekit._cases.cases import Cases, as_cases
from featurekit._cases.cohort import with_cohort
from featurekit._core.cache import Memory
from featurekit._core.checks import check_choice
from featurekit._core.estimators import learns_from_labels, walk
from featurekit._core.lesions import BaseLesion, as_lesions
from featurekit._core.rows import IMAGE
from featurekit._core.text import as_list, option
from featurekit.classifiers import KERNELS, KernelSVM
from featurekit.datasets import feature_names
from featurekit.models._sizes import SizedUnion
from featurekit.preprocessing import Enhancer, LesionCropper, LungSegmenter
from featurekit.selection import (
    BlockScaler,
    ClinicalEncoder,
    ColumnPicker,
    ComBat,
    CorrelationPruner,
    NormalScores,
    ShannonEntropySelector,
)

CLINICAL = "clinical"  # The name of the clinical columns' block.
# Frozen networks pool their middle layers at the lesion, and a crop needs no large input.
_FOR_LESIONS: dict[str, dict[str, Any]] = {
    "vgg16": {"layer": "lesion"},
    "dinov2": {"layer": "lesion"},
    "lungcfex24": {"input_size": 64},
}
_VARIANTS = {"ibsi": ("radiomics", {"families": "all"})}  # A backbone, with other settings.
_ROBUST = "robust"
_STEPS = {"combat": ComBat(), "combat-adapt": ComBat(adapt=True), "prune": CorrelationPruner()}


def make_model(
    data: Any,
    *,
    backbones: Iterable[Any] | None = None,
    classifier: Any = None,
    k: int = 500,
    clinical: Iterable[str] = (),
    steps: Sequence[Any] = (),
    memory: Memory = None,
    selector: Any = None,
    equal_blocks: bool | None = None,
    normal_scores: bool | None = None,
    roi: str = "mask",
    recipe: str = "default",
    epochs: int | None = None,
    seed: int = 0,
) -> Pipeline:
    """The default model for these data, as an unfitted pipeline. Nothing is learnt from them.

    It takes images. For a table, or with ``clinical``, it takes ``as_frame(data, clinical)``.

    Parameters
    ----------
    data : Dataset, FeatureTable, images, "slice" or "lesion"
        The data that the model is for, or only their unit.
    backbones : list or dict of names and transformers
        Each gives a block of features. By default LungCFEx24 and VGG16 for slices; for lesions
        VGG16, DINOv2, the profile, the size, and then radiomics if all have masks, or the
        measures by density if none has a mask or a diameter. Radiomics that is
        named, as is ``"ibsi"`` for its whole set, outlines the lesions that have none. A name with
        a slash is the model of a `HubExtractor`. A table has its own blocks.
    classifier : estimator, or the name of a kernel
        By default a class-weighted SVM: quadratic for slices and their features, and else linear.
    k, selector
        Each block keeps ``k`` features by Shannon entropy, or those that ``selector`` keeps.
    clinical : names of columns
        One more block, which is kept whole.
    steps : list of names or transformers
        They go into each other block in this order, before its selector. ``"prune"`` is a
        `CorrelationPruner`, ``"combat"`` a `ComBat`, and ``"combat-adapt"`` one that adapts to new
        sites. ``"robust"`` wraps each extractor in `RobustFeatures`, and so always comes first.
    memory : path or joblib.Memory, optional
        The cache for masks, features and trained networks. Those of featurekit's extractors among
        the ``backbones`` that have no cache of their own use it too.
    equal_blocks : bool, optional
        Give each block the same total variance. It is off only for slices without ``clinical``,
        and under the paper's recipe.
    normal_scores : bool, optional
        Replace a table's features by their `NormalScores`. It is off only for those of slices.
    roi, recipe
        For slices: the region, as in `LungSegmenter`; and ``"paper"`` for the entropy paper's
        resizing, enhancement and training.
    epochs, seed
        For the named backbones that are trained. The seed is also that of ``"robust"``.

    Returns
    -------
    Pipeline
        Any preprocessing, a union of the blocks, and the classifier.

    Examples
    --------
    >>> [name for name, _ in make_model("lesion")[-2].transformer_list]
    ['vgg16', 'dinov2', 'profile', 'size']
    """
    check_choice("recipe", recipe, ("default", "paper"))
    cases = _described(data, clinical)
    steps = [steps] if isinstance(steps, str) else list(steps)
    _check_options(cases, backbones, normal_scores, roi, recipe)
    _check_steps([step for step in steps if isinstance(step, str)], cases)

    if cases.blocks:
        preprocessing, blocks = [], _stored_blocks(cases, normal_scores)
    else:
        settings: Any = {"recipe": recipe, "epochs": epochs, "seed": seed, "memory": memory}
        blocks = _backbones(cases, backbones, **settings)
        preprocessing = _preprocessing(cases, blocks, roi, recipe, memory)
    if _ROBUST in steps:
        from featurekit.extractors import RobustFeatures

        blocks = {name: RobustFeatures(block, random_state=seed) for name, block in blocks.items()}
    steps = [_STEPS[step] if isinstance(step, str) else step for step in steps if step != _ROBUST]
    if equal_blocks is None and recipe == "paper":
        equal_blocks = False
    if selector is None:
        selector = ShannonEntropySelector(k)
    return assemble(cases, blocks, selector, preprocessing, steps, classifier, equal_blocks)


def assemble(
    cases: Cases,
    blocks: Mapping[str, Any],
    selector: Any,
    preprocessing: Sequence[Any] = (),
    steps: Sequence[Any] = (),
    classifier: Any = None,
    equal_blocks: bool | None = None,
) -> Pipeline:
    """Build the default model around blocks that are already chosen. `make_model` ends with this.

    Parameters
    ----------
    cases : Cases
        What is known of the data: their unit and any clinical columns.
    blocks : dict
        The transformer that gives each block of features, by the block's name.
    selector : transformer
        Each block gets a copy of it.
    preprocessing : list of transformers
        The steps before the blocks.
    steps : list of transformers
        The steps inside each block, before its selector.
    classifier, equal_blocks
        As for `make_model`.

    Returns
    -------
    Pipeline
        The unfitted model.
    """
    if not blocks and not cases.clinical:
        raise ValueError("there are no features, and no clinical columns")
    if cases.clinical and CLINICAL in blocks:
        raise ValueError(f"the clinical columns are the block {CLINICAL!r}: rename yours")
    if equal_blocks is None:
        equal_blocks = bool(cases.clinical) or not cases.of_slices
    if classifier is None:
        classifier = "quadratic" if cases.of_slices else "linear"
    if isinstance(classifier, str):
        check_choice("classifier", classifier, KERNELS)
        classifier = KernelSVM(classifier, class_weight="balanced", standardise=not equal_blocks)
    if cases.clinical:
        blocks, preprocessing = _taking_frames(blocks, preprocessing, cases), []

    before_selector = make_pipeline(*steps).steps if steps else []
    branches = {
        name: [("extract", extractor), *before_selector, ("select", selector)]
        for name, extractor in blocks.items()
    }
    if cases.clinical:
        branches[CLINICAL] = [("extract", ClinicalEncoder(list(cases.clinical)))]
    if equal_blocks:
        for name, branch in branches.items():
            # The encoder has given each clinical column one share, whatever its categories.
            branch.append(("scale", BlockScaler(standardise=name in blocks)))

    has_size = cases.unit == "lesion" and "size" in blocks and not cases.blocks
    union_class = SizedUnion if has_size else FeatureUnion
    name_their_features = all(getattr(blocks.get(name), "name", None) == name for name in branches)
    union = union_class(
        # A block is named after its file, and to scikit-learn two underscores part a name.
        [(re.sub("__+", "_", name), Pipeline(branch)) for name, branch in branches.items()],
        verbose_feature_names_out=not name_their_features,
    )
    return clone(make_pipeline(*preprocessing, union, classifier))


def _taking_frames(
    blocks: Mapping[str, Any], preprocessing: Sequence[Any], cases: Cases
) -> dict[str, Any]:
    """Beside clinical columns the model takes a frame, in which each block must find its input."""
    takes_images = cases.X is None or cases.images
    picker = ColumnPicker(IMAGE if takes_images else cases.feature_names())
    return {
        name: block if _picks_columns(block) else make_pipeline(picker, *preprocessing, block)
        for name, block in blocks.items()
    }


def make_backbone(
    name: str,
    unit: str,
    *,
    recipe: str = "default",
    epochs: int | None = None,
    seed: int = 0,
    **settings: Any,
) -> Any:
    """Make one extractor by its name, as `make_model` sets it up.

    Parameters
    ----------
    name : str
        A name that ``backbones`` takes, such as ``"vgg16"``.
    unit : {"slice", "lesion"}
        What it is to be given.
    recipe, epochs, seed
        As for `make_model`. They matter only to a network that is trained.
    **settings
        Other parameters of the extractor, such as ``memory``.

    Returns
    -------
    transformer
        The unfitted extractor.
    """
    from featurekit.extractors import BACKBONES, HubExtractor

    if is_hub_name(name):
        settings.setdefault("layers", "lesion" if unit == "lesion" else None)
        return HubExtractor(name, **settings)
    known = [*BACKBONES, *_VARIANTS]
    if name not in known:
        raise ValueError(
            f"there is no backbone {name!r}; choose from {', '.join(known)}. For a model of timm "
            "or transformers, give its repository or its folder, such as timm/resnet18.a1_in1k "
            "or ./my-model"
        )
    name, of_variant = _VARIANTS.get(name, (name, {}))
    settings = of_variant | settings
    kind: Any = BACKBONES[name]
    if unit == "lesion":
        settings = _FOR_LESIONS.get(name, {}) | settings
    if not learns_from_labels(kind()):
        return kind(**settings)
    settings["random_state"] = seed
    if epochs is not None:
        settings["epochs"] = epochs
    return kind.paper(**settings) if recipe == "paper" else kind(**settings)


def is_hub_name(name: str) -> bool:
    """Tell whether a backbone's name is that of a repository or a folder.

    Parameters
    ----------
    name : str
        The name, as given in ``backbones``.

    Returns
    -------
    bool
        True if it has a slash.
    """
    return "/" in name or os.sep in name


def _check_options(
    cases: Cases, backbones: Any, normal_scores: bool | None, roi: str, recipe: str
) -> None:
    """Refuse an option that these data have no use for."""
    if cases.blocks or cases.unit == "lesion":
        kind = "tables" if cases.blocks else "lesions"
        if roi != "mask":
            raise ValueError(f"{option('roi')} has no effect on {kind}")
        if recipe != "default":
            raise ValueError(f"{option('recipe')} has no effect on {kind}")
    if cases.blocks and backbones is not None:
        raise ValueError(f"a table has its own blocks: leave out {option('backbones')}")
    if normal_scores and not cases.blocks:
        raise ValueError(f"{option('normal_scores')} is for tables: put NormalScores() in steps")


def _check_steps(names: list[str], cases: Cases) -> None:
    known = [_ROBUST, *_STEPS]
    for name in names:
        if name not in known:
            raise ValueError(f"there is no step {name!r}; choose from {', '.join(known)}")
    if len({name.partition("-")[0] for name in names}) < len(names):
        raise ValueError(f"{option('steps')} names a step twice: {', '.join(names)}")
    if _ROBUST in names and (cases.blocks or cases.unit != "lesion"):
        raise ValueError(
            f"{option('steps', _ROBUST)} perturbs lesions in their scans, and these are "
            + ("rows of a table" if cases.blocks else "slices")
        )


def _picks_columns(block: Any) -> bool:
    return isinstance(block, Pipeline) and isinstance(block[0], ColumnPicker)


def _described(data: Any, clinical: Iterable[str]) -> Cases:
    """What is known of the data. Of a unit's name, that is no row."""
    if isinstance(data, Cases):
        return data
    if isinstance(data, str) and data in ("slice", "lesion"):
        names = as_list(clinical)
        return Cases(None, pd.DataFrame(), clinical=names, unit=data, of_slices=data == "slice")
    cases = None if isinstance(data, str | PathLike) else as_cases(data)
    if cases is None or (cases.images is None and not cases.blocks):
        raise ValueError(
            "give make_model 'slice', 'lesion', or the data as load_images, load_lesions or "
            "read_features return them"
        )
    return with_cohort(cases, clinical, None)


def _all_lesions(cases: Cases, test: Callable[[BaseLesion], bool]) -> bool:
    """Whether there are lesions, and each passes the test."""
    if not cases.images:
        return False
    return all(map(test, as_lesions(cases.images, "make_model")))


def _have_masks(cases: Cases) -> bool:
    return _all_lesions(cases, lambda lesion: lesion.has_mask)


def _preprocessing(cases: Cases, blocks: Any, roi: str, recipe: str, memory: Memory) -> list[Any]:
    """Keep the lesion, or the lungs. The paper also resizes a slice and thresholds its negative."""
    if cases.unit == "lesion":
        from featurekit.extractors import RadiomicsExtractor

        needs_masks = any(isinstance(part, RadiomicsExtractor) for part in walk(blocks))
        return [LesionCropper(outline=needs_masks and not _have_masks(cases))]
    if recipe == "paper":
        return [LungSegmenter(roi, size=256, memory=memory), Enhancer()]
    return [LungSegmenter(roi, memory=memory)]


def _backbones(cases: Cases, backbones: Iterable[Any] | None, **settings: Any) -> dict[str, Any]:
    if isinstance(backbones, Mapping):
        return {name: _extractor(each, cases, settings) for name, each in backbones.items()}
    if backbones is None and cases.unit == "lesion":
        backbones = ["vgg16", "dinov2", "profile", "size"]
        if _have_masks(cases):
            backbones.append("radiomics")
        elif _all_lesions(cases, lambda lesion: lesion.size_source == "image"):
            backbones.append("density")
    elif backbones is None:
        backbones = ["lungcfex24", "vgg16"]
    elif hasattr(backbones, "fit") or isinstance(backbones, PathLike):
        backbones = [backbones]
    blocks = {}
    for backbone in as_list(backbones):
        extractor = _extractor(backbone, cases, settings)
        name = getattr(extractor, "name", type(extractor).__name__.lower())
        if isinstance(backbone, str) and backbone in _VARIANTS:
            name = backbone
        if name in blocks:
            raise ValueError(f"two backbones are called {name!r}: name them apart, in a dict")
        blocks[name] = extractor
    return blocks


def _extractor(backbone: Any, cases: Cases, settings: dict[str, Any]) -> Any:
    """The extractor of a name or a folder, or a copy of the user's own that shares the cache."""
    from featurekit.extractors import Extractor

    if isinstance(backbone, PathLike):
        backbone = str(Path(backbone).expanduser().absolute())
    if backbone == "density":
        settings = settings | {"with_volume": _all_lesions(cases, lambda each: not each.is_flat)}
    if isinstance(backbone, str):
        return make_backbone(backbone, cases.unit, **settings)
    if not hasattr(backbone, "fit"):
        raise ValueError(
            f"a backbone is a name or a transformer, not {backbone!r}: wrap a function in "
            "FunctionExtractor"
        )
    extractor = clone(backbone)
    for part in walk(extractor, lambda part: not isinstance(part, FrozenEstimator)):
        if isinstance(part, Extractor) and part.memory is None:
            part.memory = settings["memory"]
    return extractor


def _stored_blocks(cases: Cases, normal_scores: bool | None) -> dict[str, Pipeline]:
    """For each of a table's blocks, the steps that take its columns and make them ready."""
    steps = [SimpleImputer(strategy="median", keep_empty_features=True)]
    if normal_scores or (normal_scores is None and not cases.of_slices):
        steps.append(NormalScores())
    columns = {block: names for block, names in feature_names(cases.blocks).items() if names}
    if cases.clinical and CLINICAL in columns:  # It comes from a file called clinical.csv.
        columns[f"{CLINICAL}+"] = columns.pop(CLINICAL)
    return {block: make_pipeline(ColumnPicker(names), *steps) for block, names in columns.items()}
