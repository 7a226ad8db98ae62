"""Controls: what the same folds give to models that should not be able to do the job."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from featurekit._core.cache import Cache, Memory
from featurekit._core.images import Images
from featurekit._core.pixels import resize
from featurekit.classifiers import predict_kernels
from featurekit.evaluation._cases import Cases
from featurekit.evaluation._folds import Runner, prediction_frame
from featurekit.evaluation._models import Estimators, FoldResult, Models, Rows, Scored, Unlabelled
from featurekit.evaluation._plan import Plan, Protocol, Split, grouped_folds
from featurekit.preprocessing import LungSegmenter

#: What each control is, in words that fit after its name.
CONTROLS = {
    "control/majority": "always the commonest class",
    "control/thumbnail": "a 16×16 thumbnail of the whole slice",
    "control/frozen": "the frozen backbone alone",
    "control/lungs_blanked": "the frozen backbone, lungs and mediastinum blanked",
    "control/slice_split": "the frozen backbone, slices split at random",
    "control/thumbnail_slice_split": "the thumbnail, slices split at random",
    "control/random_features": "as many features, chosen at random",
    "control/all_features": "all features, none dropped",
}


@dataclass(frozen=True)
class _Probes(Estimators):
    """A class-weighted quadratic SVM on each of some fixed matrices."""

    models: dict[str, np.ndarray]

    def fit_predict(self, train: Rows, test: Unlabelled, *, keep: bool = False) -> FoldResult:
        result = FoldResult()
        for name, X in self.models.items():
            found = predict_kernels(
                X[train.index],
                train.y,
                X[test.index],
                kernels=["quadratic"],
                class_weight="balanced",
            )
            result.predictions[name] = Scored(*found["quadratic"])
        return result


def frozen_backbone(models: Models, memory: Memory) -> Any:
    """The first pretrained, frozen network among the models, or else VGG16."""
    for part in models.parts():
        if hasattr(part, "weights_digest") and not part.learns:
            return part
    from featurekit.extractors import VGG16Extractor

    return VGG16Extractor(memory=memory)


def control_views(
    images: Images, segmenter: LungSegmenter | None, memory: Memory
) -> dict[str, Images]:
    """The whole slices, the chosen region, and the slices with their lungs blanked."""
    size = None if segmenter is None else segmenter.size
    return {
        "whole": images,
        "region": images if segmenter is None else segmenter.transform(images),
        "blanked": LungSegmenter(roi="blank", size=size, memory=memory).transform(images),
    }


def run_controls(
    cases: Cases,
    views: dict[str, Images] | None,
    backbone: Any,
    plan: Plan,
    protocol: Protocol,
    memory: Memory,
) -> pd.DataFrame:
    """Predict the plan's test rows with each control. A table has no ``views`` to look at."""
    index = np.arange(len(cases.y))
    rows = Rows(index[:, None], cases.y, plan.units, index)

    def predictions(models: Models, splits: list[Split]) -> pd.DataFrame:
        return prediction_frame(
            np.unique(cases.y), splits, Runner(models, n_jobs=1).run(rows, splits)
        )

    majority = Estimators({"control/majority": DummyClassifier(strategy="most_frequent")})
    frames = [predictions(majority, plan.splits).filter(regex="^(?!probability_)")]
    if views is not None:
        small = thumbnails(views["whole"], memory)
        frozen = clone(backbone).fit_transform(views["region"])
        blanked = clone(backbone).fit_transform(views["blanked"])
        probes = {
            "control/thumbnail": small,
            "control/frozen": frozen,
            "control/lungs_blanked": blanked,
        }
        frames.append(predictions(_Probes(probes), plan.splits))
        leaky = {"control/slice_split": frozen, "control/thumbnail_slice_split": small}
        frames.append(predictions(_Probes(leaky), _at_random(cases, plan, protocol)))
    return pd.concat(frames)


def _at_random(cases: Cases, plan: Plan, protocol: Protocol) -> list[Split]:
    """Random folds, cut down to the rows that the plan tests, so that comparisons stay paired."""
    if protocol.split in ("slice", "augment-first"):
        return plan.splits
    scarcest = pd.Series(cases.digests).groupby(cases.y).nunique().min()
    n_folds = max(2, min(protocol.n_folds, scarcest))
    splits = []
    for split in grouped_folds(cases.y, cases.digests, n_folds, protocol.seed, protocol.repeats):
        tested = np.concatenate([s.test for s in plan.splits if s.repeat == split.repeat])
        if (test := np.intersect1d(split.test, tested)).size:
            splits.append(Split(split.train, test, split.fold, split.repeat))
    return splits


def thumbnails(images: Images, memory: Memory) -> np.ndarray:
    """Each whole slice at 16×16, as a row of 256 values."""
    cache = Cache.open(memory, "thumbnail", version=2)
    rows = dict(cache.per_image(images, lambda new: (resize(image, 16).ravel() for image in new)))
    return np.array([rows[row] for row in range(len(images))], np.float32)
