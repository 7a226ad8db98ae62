"""Each model's figures with their intervals, and the headline's lead over each control."""

from collections.abc import Sequence
from typing import Any, TypedDict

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


def describe(model: Resampled) -> dict[str, Any]:
    """Point estimates and intervals, overall and for each class."""
    summary: dict[str, Any] = {"per_class": {}, "intervals": {}, "methods": {}}
    for key, interval in model.intervals().items():
        metric, own = key, summary
        if isinstance(key, tuple):
            metric, blank = key[0], {"intervals": dict[str, Any](), "methods": {}}
            own = summary["per_class"].setdefault(str(key[1]), blank)
        own[metric] = model.estimates[key]
        own["intervals"][metric], own["methods"][metric] = interval.bounds, interval.method
    return summary


def difference(
    first: Resampled, second: Resampled, metrics: Sequence[str] = _COMPARED
) -> dict[str, Any]:
    """``first`` less ``second``, on the same rows, with the two-sided p-value of its AUC."""
    leads = {metric: first.estimates[metric] - second.estimates[metric] for metric in metrics}
    found = first.lead_intervals(second, metrics)
    return leads | {
        "intervals": {metric: each.bounds for metric, each in found.items()},
        "methods": {metric: each.method for metric, each in found.items()},
        "auc_p_value": found["auc"].p_value,
    }


def within_sites(
    lines: pd.DataFrame, classes: Sequence[Any], bootstrap: GroupBootstrap
) -> Resampled | None:
    """The predictions, to be ranked within each site. None unless some site has two classes."""
    if "site" not in lines:
        return None
    lines = lines[lines.groupby(["repeat", "site"])["label"].transform("nunique") > 1]
    if lines.empty:
        return None
    if lines["model"].iloc[0] == "control/site":  # At one site, only its folds tell its rows apart.
        lines = lines.assign(**{f"score_{name}": 0.0 for name in classes})
    return Resampled(lines, classes, bootstrap, within_site=True)


def describe_within_sites(model: Resampled | None) -> dict[str, Any] | None:
    """The AUCs. What else it counted is pooled."""
    if model is None:
        return None
    found = describe(model)
    per_class = {name: only_auc(own) for name, own in found["per_class"].items()}
    return only_auc(found) | {"per_class": per_class}


def only_auc(figures: dict[str, Any]) -> dict[str, Any]:
    """The AUC, with its interval and that interval's method."""
    details = {name: {"auc": figures[name]["auc"]} for name in ("intervals", "methods")}
    return {"auc": figures["auc"], **details}


def lead(first: Sequence[Resampled | None], second: Sequence[Resampled | None]) -> dict[str, Any]:
    """The `difference` of two models, each given with its sites pooled and then within them."""
    pooled, within = (
        difference(a, b, metrics) if a and b else None
        for a, b, metrics in zip(first, second, (_COMPARED, ["auc"]), strict=True)
    )
    return (pooled or {}) | {"within_site": within}


def summarise(
    predictions: pd.DataFrame, scoring: Scoring, is_mixed: bool
) -> tuple[list[ModelResult], list[dict[str, Any]]]:
    """Return each model's figures, and the headline's lead over each control and plainer model.

    Where some group ``is_mixed``, holding several labels, there are figures by group only if each
    is judged by its highest row.
    """
    classes, question, specificity, seed = scoring
    tested = predictions[predictions["role"] == "headline"]
    shared = GroupBootstrap(tested, is_cross_validated(tested), seed)
    results: list[Any] = []
    controls, groups = {}, set(tested["group"].unique())
    by_model = predictions.groupby(["model", "role"], sort=False)
    for (model, role), lines in progress(by_model, "Intervals", unit="model"):
        bootstrap = shared
        if role == "holdout" or set(lines["group"].unique()) != groups:
            bootstrap = GroupBootstrap(lines, is_cross_validated(lines), seed)
        options = classes, bootstrap, question.positive, specificity
        by_row, per_group = Resampled(lines, *options), None
        if question.pooling == "highest" or not is_mixed:
            pooled = by_group(lines, classes, question).assign(role=role)
            per_group = describe(Resampled(pooled, *options))
        result = {"model": model, "role": role, **describe(by_row)}
        result |= {
            "chance": 1 / max(2, lines["label"].nunique()),
            "log_loss": log_loss(lines, classes),
            "calibration": calibration(lines, classes),
        }
        by_site = within_sites(lines, classes, bootstrap)
        results.append(
            result | {"per_group": per_group, "within_site": describe_within_sites(by_site)}
        )
        if role == "headline":
            headline = by_row, by_site
        elif role in (*CONTROL_ROLES, "ablation", "baseline"):
            controls[model] = by_row, by_site
    return results, [{"control": m, **lead(headline, c)} for m, c in controls.items()]
