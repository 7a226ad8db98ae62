"""What an evaluation refuses, before anything is fitted."""

import re
from typing import Any

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from featurekit._cases.cases import Cases
from featurekit._core.estimators import is_finished, walk
from featurekit._core.images import Images
from featurekit._core.lesions import as_lesions
from featurekit._core.masks import have_empty_masks, have_masks
from featurekit._core.text import listing, option
from featurekit.evaluation._controls import CONTROLS
from featurekit.evaluation._cross_validation import NESTED
from featurekit.evaluation._models import ModelSet
from featurekit.evaluation._plan import Protocol

_MOST_MISSES = 0.2  # The share of a class's points that may miss.
#: The whole names of a class that is meant to hold no lesion, without case or punctuation.
_WITHOUT_LESION = {"normal", "background", "nonodule"}


def check_not_trained(estimator: Any) -> None:
    """Refuse a finished model, whose figures would be those of another that was fitted here."""
    parts = walk(estimator, lambda part: not isinstance(part, FrozenEstimator))
    if any(map(is_finished, parts)):
        raise ValueError(
            "this model is already trained, and would be fitted anew on these data, so the figures "
            "would not be its own. To test it as it is, call validate(model, data). "
            "To refit its recipe, pass clone(model)"
        )


def check_learnable(cases: Cases, unseen: bool) -> None:
    """Refuse rows that would leak, or that do not show what their labels are about."""
    if not unseen and any(block.from_saved_model for block in cases.blocks):
        raise ValueError(
            "these features come from a saved model, which was trained on labels. On its own "
            "training patients they would leak. If it never saw these patients, add "
            f"{option('unseen', True)}."
        )
    if cases.images is None:
        return
    if have_masks(cases.images):
        _check_masks(cases.images)
    if cases.unit == "lesion":
        _check_points(cases, cases.images)


def _check_masks(images: Images) -> None:
    empty = np.flatnonzero(have_empty_masks(images))
    if empty.size:
        raise ValueError(
            f"the masks of {len(empty)} slices are empty, the first in row {empty[0]}. Such a "
            "slice would be measured whole: leave them out with data.subset(rows)"
        )


def _check_points(cases: Cases, images: Images) -> None:
    """A model of points that miss would learn the lung, or tell it from lesions."""
    misses = pd.Series([lesion.shows_nothing for lesion in as_lesions(images, "The check")])
    details = " ".join(each.text for each in cases.messages if each.code == "points_miss")
    for name, of_class in misses.groupby(cases.labels):
        if re.sub(r"[\W_]", "", str(name)).casefold() in _WITHOUT_LESION:
            continue
        if of_class.sum() >= 3 and of_class.mean() > _MOST_MISSES:
            raise ValueError(
                f"{of_class.sum():,} of the {len(of_class):,} points of the class {str(name)!r} "
                f"show no lesion. {details} Mend the locations, or give masks. A class that is "
                "meant to hold no lesion must be called normal, background or no_nodule"
            )


def check_protocol(protocol: Protocol, cases: Cases) -> None:
    """Refuse a protocol that these data cannot follow."""
    refits = protocol.nested or protocol.permutations or protocol.sensitivity
    if protocol.augmenter is not None and cases.images is None:
        raise ValueError("only images can be augmented, not a table of features")
    if protocol.split == "augment-first":
        replay = option("split", "augment-first")
        if cases.unit == "lesion":
            raise ValueError(f"{replay} replays the paper, which classifies slices")
        if refits:
            raise ValueError(f"{replay} leaks by design, and has no nested, shuffled or tuned form")
        if protocol.augmenter is None:
            raise ValueError(f"{replay} needs copies: add {option('augmenter')}")
    if cases.label_trained and (protocol.split != "grouped" or protocol.cv is not None or refits):
        raise ValueError(
            "these features come from networks trained on the labels, one for each of their own "
            "folds. Any other split would test rows that a network has seen: drop "
            f"{listing(map(option, ('split', 'nested', 'permutations', 'sensitivity')))}, or "
            "evaluate the images."
        )


def check_models(models: ModelSet, protocol: Protocol) -> None:
    """Refuse too few models to choose from, and names that are kept for our own."""
    if protocol.nested and len(models.choices) < 2:
        raise ValueError("nested selection needs several models to choose from")
    reserved = {*CONTROLS, NESTED, f"calibrated/{models.headline.name}"}
    for choice in models.choices:
        if choice.model in reserved:
            raise ValueError(
                f"evaluate gives the name {choice.model!r} to a model of its own: rename yours"
            )
