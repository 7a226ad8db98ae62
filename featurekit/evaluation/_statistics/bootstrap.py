"""Each model's figures with their intervals, and how the headline differs from each control."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import pandas as pd

from featurekit._core.progress import progress
from featurekit.evaluation._models import CONTROL_ROLES, Role
from featurekit.evaluation._statistics.calibration import calibration
from featurekit.evaluation._statistics.intervals import Resampled
from featurekit.evaluation._statistics.metrics import Scoring, by_group, log_loss
from featurekit.evaluation._statistics.resampling import (
    GroupBootstrap,
    is_cross_validated,
)

_COMPARED = ("accuracy", "balanced_accuracy", "macro_f1", "auc")


class Figures(TypedDict):
    """Metrics over all classes, with ``[low, high]`` intervals, and the same for each class.

    ``methods`` names how each interval was made.
    """

    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    sensitivity: float
    specificity: float
    auc: float
    intervals: dict[str, list[float]]
    methods: dict[str, str]
    per_class: dict[str, dict[str, Any]]


class ModelResult(Figures):
    """One model's figures by row. ``chance`` is the balanced accuracy of a guess.

    Where sites were named, ``within_site`` has the ``auc`` over pairs of rows from one site, with
    its ``intervals`` and ``per_class``. The other figures pool the sites. A model with
    probabilities has each class's ``calibration``.
    """

    model: str
    role: Role
    chance: float
    log_loss: float | None
    calibration: dict[str, Any] | None
    per_group: Figures | None
    within_site: dict[str, Any] | None


class BothWays(NamedTuple):
    """One model's predictions with the sites ``pooled`` and, where there are some, ``within``."""

    pooled: Resampled
    within: Resampled | None


def describe(model: Resampled) -> dict[str, Any]:
    """Point estimates and intervals, overall and for each class."""
    overall: dict[str, Any] = {"per_class": {}, "intervals": {}, "methods": {}}
    for key, interval in model.intervals().items():
        if isinstance(key, tuple):
            metric, name = key
            figures = overall["per_class"].setdefault(str(name), {"intervals": {}, "methods": {}})
        else:
            metric, figures = key, overall
        figures[metric] = model.estimates[key]
        figures["intervals"][metric] = interval.bounds
        figures["methods"][metric] = interval.method
    return overall


def difference(
    first: Resampled, second: Resampled, metrics: Sequence[str] = _COMPARED
) -> dict[str, Any]:
    """``first`` less ``second``, on the same rows, with the two-sided p-value of its AUC."""
    intervals = first.difference_intervals(second, metrics)
    return {
        **{metric: first.estimates[metric] - second.estimates[metric] for metric in metrics},
        "intervals": {metric: interval.bounds for metric, interval in intervals.items()},
        "methods": {metric: interval.method for metric, interval in intervals.items()},
        "auc_p_value": intervals["auc"].p_value,
    }


def difference_both_ways(first: BothWays, second: BothWays) -> dict[str, Any]:
    """The `difference` with the sites pooled, and that of the AUC as ``within_site``."""
    within = None
    if first.within and second.within:
        within = difference(first.within, second.within, ["auc"])
    return difference(first.pooled, second.pooled) | {"within_site": within}


def within_sites(
    predictions: pd.DataFrame, classes: Sequence[Any], bootstrap: GroupBootstrap
) -> Resampled | None:
    """The predictions, to be ranked within each site. None unless some site has two classes."""
    if "site" not in predictions:
        return None
    n_classes = predictions.groupby(["repeat", "site"])["label"].transform("nunique")
    predictions = predictions[n_classes > 1]
    if predictions.empty:
        return None
    # At one site, only its folds would tell this control's rows apart.
    if predictions["model"].iloc[0] == "control/site":
        predictions = predictions.assign(**{f"score_{name}": 0.0 for name in classes})
    return Resampled(predictions, classes, bootstrap, within_site=True)


def describe_within_sites(model: Resampled | None) -> dict[str, Any] | None:
    """The AUCs. What else it counted is pooled."""
    if model is None:
        return None
    figures = describe(model)
    per_class = {name: only_auc(of_class) for name, of_class in figures["per_class"].items()}
    return only_auc(figures) | {"per_class": per_class}


def only_auc(figures: dict[str, Any]) -> dict[str, Any]:
    """The AUC, with its interval and that interval's method."""
    return {
        "auc": figures["auc"],
        "intervals": {"auc": figures["intervals"]["auc"]},
        "methods": {"auc": figures["methods"]["auc"]},
    }


def summarise(
    predictions: pd.DataFrame, scoring: Scoring, is_mixed: bool
) -> tuple[list[ModelResult], list[dict[str, Any]]]:
    """Each model's figures, and the headline's less those of each control and plainer model.

    Where some group ``is_mixed``, holding several labels, there are figures by group only if each
    is judged by its highest row.
    """
    classes, question, specificity, seed = scoring
    has_figures_by_group = question.pooling == "highest" or not is_mixed
    tested = predictions[predictions["role"] == "headline"]
    tested_groups = set(tested["group"].unique())
    shared = GroupBootstrap(tested, is_cross_validated(tested), seed)

    results: list[Any] = []
    rivals: dict[str, BothWays] = {}
    by_model = predictions.groupby(["model", "role"], sort=False)
    for (model, role), rows in progress(by_model, "Intervals", unit="model"):
        bootstrap = shared
        if role == "holdout" or set(rows["group"].unique()) != tested_groups:
            bootstrap = GroupBootstrap(rows, is_cross_validated(rows), seed)
        resampled = BothWays(
            Resampled(rows, classes, bootstrap, question.positive, specificity),
            within_sites(rows, classes, bootstrap),
        )
        per_group = None
        if has_figures_by_group:
            groups = by_group(rows, classes, question).assign(role=role)
            per_group = describe(
                Resampled(groups, classes, bootstrap, question.positive, specificity)
            )
        results.append(
            {
                "model": model,
                "role": role,
                **describe(resampled.pooled),
                "chance": 1 / max(2, rows["label"].nunique()),
                "log_loss": log_loss(rows, classes),
                "calibration": calibration(rows, classes),
                "per_group": per_group,
                "within_site": describe_within_sites(resampled.within),
            }
        )
        if role == "headline":
            headline = resampled
        elif role in (*CONTROL_ROLES, "ablation", "baseline"):
            rivals[model] = resampled

    differences = [
        {"control": name, **difference_both_ways(headline, rival)} for name, rival in rivals.items()
    ]
    return results, differences
