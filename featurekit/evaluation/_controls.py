"""Controls: what the same folds give to models that should not be able to do the job."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from featurekit._cases.cases import Cases
from featurekit._cases.plan import Plan, Protocol, Split, draw_splits
from featurekit._core.cache import Cache, Memory
from featurekit._core.estimators import learns_from_labels
from featurekit._core.images import Images
from featurekit._core.pixels import resize
from featurekit.classifiers import KernelSVM
from featurekit.evaluation._cross_validation import CrossValidator
from featurekit.evaluation._models import ModelSet, Role
from featurekit.evaluation._sizes import make_ruler
from featurekit.preprocessing import LesionCropper, LungSegmenter

#: What each control is, in words that fit after its name.
CONTROLS = {
    "control/majority": "always the commonest class",
    "control/site": "the site alone",
    "control/size": "the lesion's diameter alone",
    "control/thumbnail": "a 16×16 thumbnail of the whole picture",
    "control/lesion_blanked": "the surroundings alone, with the lesion blanked",
    "control/frozen": "the frozen backbone alone",
    "control/lungs_blanked": "the frozen backbone, lungs and mediastinum blanked",
    "control/slice_split": "the frozen backbone, slices split at random",
    "control/thumbnail_slice_split": "the thumbnail, slices split at random",
    "control/random_features": "as many features, chosen at random",
    "control/all_features": "all features, none dropped",
}


def default_backbone(parts: list[Any], unit: str, memory: Memory) -> Any:
    """The first pretrained, frozen network among the models' parts, or else VGG16.

    Networks pool at a lesion's centre, where a blanked crop has nothing, so lesions get texture.
    """
    if unit == "lesion":
        from featurekit.extractors import TextureExtractor

        return TextureExtractor(memory=memory)
    for part in parts:
        if hasattr(part, "weights_digest") and not learns_from_labels(part):
            return part
    from featurekit.extractors import VGG16Extractor

    return VGG16Extractor(memory=memory)


def predict_controls(
    validator: CrossValidator,
    as_given: Cases,
    cases: Cases,
    plan: Plan,
    segmenter: LungSegmenter | None,
    diameters: np.ndarray | None,
    backbone: Any,
) -> list[pd.DataFrame]:
    """Predict the plan's test rows with each control.

    ``data`` are the rows as they were given, and ``cases`` as the folds take them. Only lesions
    have ``diameters``.
    """
    controls = list(_of_rows(cases, plan, validator.protocol, diameters))
    if as_given.images is not None and as_given.unit == "lesion":
        controls += _of_lesions(as_given.images, backbone, validator.memory)
    elif as_given.images is not None:
        controls += _of_slices(as_given, segmenter, backbone, validator)
    return [_predict(control, validator, cases, plan) for control in controls]


@dataclass(frozen=True, repr=False)
class _Control:
    name: str
    estimator: Any
    X: Any
    #: Whether its rows are split at random, to show how much that would flatter.
    is_leaky: bool = False


def _predict(
    control: _Control, validator: CrossValidator, cases: Cases, plan: Plan
) -> pd.DataFrame:
    protocol, name = validator.protocol, f"control/{control.name}"
    role: Role = "leaky control" if control.is_leaky else "control"
    if control.is_leaky:
        plan = replace(plan, splits=_random_splits(cases, plan, protocol))
    # A control is compared at the headline's sensitivity, if it has scores to set one by.
    has_scores = not isinstance(control.estimator, DummyClassifier)
    plain = Protocol(sensitivity=protocol.sensitivity if has_scores else None, seed=protocol.seed)
    predictions = replace(validator, protocol=plain, n_jobs=1).predict(
        ModelSet.of({name: control.estimator}, {name: role}), Cases(control.X, cases.rows), plan
    )
    return predictions.filter(regex="^(?!probability_)")


def _of_rows(
    cases: Cases, plan: Plan, protocol: Protocol, diameters: np.ndarray | None
) -> Iterator[_Control]:
    """The controls that need no image."""
    majority = DummyClassifier(strategy="constant", constant=[_commonest_class(cases, plan)])
    yield _Control("majority", majority, np.zeros(len(cases)))
    if cases.sites is not None:
        by_site = make_pipeline(
            OneHotEncoder(handle_unknown="ignore"), LogisticRegression(class_weight="balanced")
        )
        # Of a site that no training row comes from, there is nothing to know.
        estimator = majority if protocol.split == "site" else by_site
        yield _Control("site", estimator, cases.sites[:, None])
    if diameters is not None:
        yield _Control("size", make_ruler(), np.log(diameters)[:, None])


def _of_lesions(images: Images, backbone: Any, memory: Memory) -> Iterator[_Control]:
    yield _Control("thumbnail", _svm(), thumbnails(images, memory))
    blanked = LesionCropper(blank=True, centre=False).transform(images)
    yield _Control("lesion_blanked", _svm(), clone(backbone).fit_transform(blanked))


def _of_slices(
    as_given: Cases, segmenter: LungSegmenter | None, backbone: Any, validator: CrossValidator
) -> Iterator[_Control]:
    protocol, memory, images = validator.protocol, validator.memory, as_given.images

    def for_each_row(view: Any) -> Images:
        """Under the paper's protocol the rows include copies, which each view must have too."""
        if protocol.split != "augment-first":
            return view
        return protocol.augmenter.fit_resample(view, as_given.labels)[0]

    blanker = LungSegmenter("blank", size=segmenter.size if segmenter else None, memory=memory)
    segmented = segmenter.transform(images) if segmenter else images
    small = thumbnails(for_each_row(images), memory)
    frozen = clone(backbone).fit_transform(for_each_row(segmented))
    blanked = clone(backbone).fit_transform(for_each_row(blanker.transform(images)))
    yield _Control("thumbnail", _svm(), small)
    yield _Control("frozen", _svm(), frozen)
    yield _Control("lungs_blanked", _svm(), blanked)
    yield _Control("slice_split", _svm(), frozen, is_leaky=True)
    yield _Control("thumbnail_slice_split", _svm(), small, is_leaky=True)


def _svm() -> KernelSVM:
    return KernelSVM("quadratic", class_weight="balanced")


def _commonest_class(cases: Cases, plan: Plan) -> Any:
    """Of the classes that are tested, the commonest in all folds' training rows together.

    Each fold's own majority would score below chance: it is the class that its test rows lack.
    """
    trained = cases.labels[np.concatenate([split.train for split in plan.splits])]
    return max(np.unique(cases.labels[plan.tested]), key=lambda name: (trained == name).sum())


def _random_splits(cases: Cases, plan: Plan, protocol: Protocol) -> list[Split]:
    """Random folds, cut down to the rows that the plan tests, so that comparisons stay paired."""
    if protocol.split in ("slice", "augment-first"):
        return plan.splits
    fewest_pictures = cases.rows.groupby("label")["digest"].nunique().min()
    n_folds = max(2, min(protocol.n_folds, fewest_pictures))
    repeats = plan.splits[-1].repeat + 1
    splits = []
    for split in draw_splits(cases.labels, cases.digests, n_folds, protocol.seed, None, repeats):
        tested = [planned.test for planned in plan.splits if planned.repeat == split.repeat]
        test = np.intersect1d(split.test, np.concatenate(tested))
        if test.size:
            splits.append(replace(split, test=test))
    return splits


def thumbnails(images: Images, memory: Memory) -> np.ndarray:
    """Each whole slice at 16×16, as a row of 256 values."""

    def shrink(missing: Images) -> Iterator[np.ndarray]:
        return missing.each(lambda item: resize(item.load(), 16).ravel())

    rows = dict(Cache.open(memory, "thumbnail", version=2).per_image(images, shrink))
    return np.array([rows[row] for row in range(len(images))], np.float32)
