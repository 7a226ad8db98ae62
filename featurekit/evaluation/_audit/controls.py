"""Controls: what the same folds give to models that should not be able to do the job."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from featurekit._cases.cases import Cases
from featurekit._core.cache import Cache, Memory
from featurekit._core.estimators import learns_from_labels
from featurekit._core.images import Images
from featurekit._core.pixels import resize
from featurekit.classifiers import KernelSVM
from featurekit.evaluation._models import Models, Role
from featurekit.evaluation._plan import Protocol, Split, draw_splits
from featurekit.evaluation._sizes import make_ruler
from featurekit.evaluation._trial import Trial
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


def run_controls(
    trial: Trial,
    images: Images | None,
    segmenter: LungSegmenter | None,
    diameters: np.ndarray | None,
    backbone: Any,
    memory: Memory,
) -> list[pd.DataFrame]:
    """Predict the trial's test rows with each control. Only lesions have ``diameters``."""

    def control(name: str, model: Any, X: Any, role: Role = "control") -> pd.DataFrame:
        cases, models = (
            Cases(X, trial.cases.rows),
            Models({f"control/{name}": model}, f"control/{name}", memory=memory),
        )
        # A control is compared at the headline's sensitivity, if it has scores to set one by.
        sensitivity = None if model is majority else trial.protocol.sensitivity
        protocol = Protocol(sensitivity=sensitivity, seed=trial.protocol.seed)
        run = Trial(models, cases, trial.plan, protocol, 1, trial.positive)
        run = run if role == "control" else run.on_splits(_random_splits(trial))
        return run.predictions(run.run()).assign(role=role).filter(regex="^(?!probability_)")

    majority = DummyClassifier(strategy="constant", constant=[_commonest_class(trial)])
    frames = [control("majority", majority, np.zeros(len(trial.cases)))]
    if (sites := trial.cases.sites) is not None:
        # Of a site that no training row comes from, there is nothing to know.
        by_site = make_pipeline(
            OneHotEncoder(handle_unknown="ignore"), LogisticRegression(class_weight="balanced")
        )
        model = majority if trial.protocol.split == "site" else by_site
        frames.append(control("site", model, sites[:, None]))
    if diameters is not None:
        frames.append(control("size", make_ruler(), np.log(diameters)[:, None]))
    if images is None:
        return frames
    svm = KernelSVM("quadratic", class_weight="balanced")
    small = thumbnails(trial.for_rows(images), memory)
    if diameters is not None:
        surroundings = clone(backbone).fit_transform(LesionCropper(blank=True).transform(images))
        return [
            *frames,
            control("thumbnail", svm, small),
            control("lesion_blanked", svm, surroundings),
        ]
    blank = LungSegmenter("blank", size=segmenter and segmenter.size, memory=memory)
    frozen, blanked = (
        clone(backbone).fit_transform(trial.for_rows(view))
        for view in (segmenter.transform(images) if segmenter else images, blank.transform(images))
    )
    return [
        *frames,
        control("thumbnail", svm, small),
        control("frozen", svm, frozen),
        control("lungs_blanked", svm, blanked),
        control("slice_split", svm, frozen, "leaky control"),
        control("thumbnail_slice_split", svm, small, "leaky control"),
    ]


def _commonest_class(trial: Trial) -> Any:
    """Of the classes that are tested, the commonest in all folds' training rows together.

    Each fold's own majority would score below chance: it is the class that its test rows lack.
    """
    labels, plan = trial.cases.labels, trial.plan
    trained = labels[np.concatenate([split.train for split in plan.splits])]
    return max(np.unique(labels[plan.tested]), key=lambda name: (trained == name).sum())


def _random_splits(trial: Trial) -> list[Split]:
    """Random folds, cut down to the rows that the trial tests, so that comparisons stay paired."""
    own, protocol, cases = trial.plan.splits, trial.protocol, trial.cases
    if protocol.split in ("slice", "augment-first"):
        return own
    n_folds = max(2, min(protocol.n_folds, cases.rows.groupby("label")["digest"].nunique().min()))
    splits = []
    for split in draw_splits(
        cases.labels, cases.digests, n_folds, protocol.seed, None, own[-1].repeat + 1
    ):
        tested = np.concatenate([s.test for s in own if s.repeat == split.repeat])
        if (test := np.intersect1d(split.test, tested)).size:
            splits.append(replace(split, test=test))
    return splits


def thumbnails(images: Images, memory: Memory) -> np.ndarray:
    """Each whole slice at 16×16, as a row of 256 values."""
    cache = Cache.open(memory, "thumbnail", version=2)
    rows = dict(cache.per_image(images, lambda new: (resize(image, 16).ravel() for image in new)))
    return np.array([rows[row] for row in range(len(images))], np.float32)
