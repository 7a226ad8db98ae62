"""What an evaluation refuses, before anything is fitted."""

from typing import Any

from sklearn.frozen import FrozenEstimator

from featurekit._cases.cases import Cases
from featurekit._cases.plan import Protocol
from featurekit._core.estimators import is_finished, walk
from featurekit._core.text import listing, option
from featurekit.evaluation._controls import CONTROLS
from featurekit.evaluation._cross_validation import NESTED
from featurekit.evaluation._models import ModelSet


def check_not_trained(estimator: Any) -> None:
    """Refuse a finished model, whose figures would be those of another that was fitted here."""
    parts = walk(estimator, lambda part: not isinstance(part, FrozenEstimator))
    if any(map(is_finished, parts)):
        raise ValueError(
            "this model is already trained, and would be fitted anew on these data, so the figures "
            "would not be its own. To test it as it is, call validate(model, data). "
            "To refit its recipe, pass clone(model)"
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
