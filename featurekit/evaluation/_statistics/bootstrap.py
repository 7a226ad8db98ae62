"""Intervals and paired differences that resample patients, not slices."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy import stats

from featurekit.evaluation._models import CONTROL_ROLES, Role
from featurekit.evaluation._plan import Protocol
from featurekit.evaluation._statistics.metrics import by_group, log_loss, measure

N_RESAMPLES = 1000


class Figures(TypedDict):
    """Metrics over all classes, with ``[low, high]`` intervals, and the same for each class."""

    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    sensitivity: float
    specificity: float
    auc: float
    intervals: dict[str, list[float]]
    per_class: dict[str, dict[str, Any]]


class ModelResult(Figures):
    """One model's figures by row. ``chance`` is the balanced accuracy of a guess."""

    model: str
    role: Role
    chance: float
    log_loss: float | None
    per_group: Figures | None


class GroupBootstrap:
    """Resamples of the groups in ``lines``, drawn within classes so that none goes missing.

    Column 0 of ``weights`` is the data as they are. With few groups the plain percentile interval
    is too narrow, so its tails follow Student's t for the class with the fewest groups.

    In cross-validation each group also trains the models that judge the others. That can double
    the variance, which no resample of fixed predictions shows, so intervals are ``widening`` times
    as wide.
    """

    def __init__(self, lines: pd.DataFrame, seed: int = 0) -> None:
        pairs = lines[["group", "label"]].drop_duplicates()
        pairs["peers"] = pairs.groupby("label")["group"].transform("size")
        rarest = pairs.sort_values(["peers", "label", "group"]).drop_duplicates("group")
        rng = np.random.default_rng(seed)
        sizes = rarest.groupby("label", sort=False).size()
        draws = np.vstack([rng.multinomial(n, np.full(n, 1 / n), N_RESAMPLES).T for n in sizes])
        weights = np.column_stack([np.ones(len(draws)), draws]).astype(np.float32)
        self.weights = pd.DataFrame(weights, index=rarest["group"])
        self.groups_per_class = pairs.groupby("label").size()
        self.widening = np.sqrt(2) if lines["fold"].nunique() > 1 else 1.0
        n = max(2, sizes.min())
        self._tail = stats.norm.sf(np.sqrt(n / (n - 1)) * stats.t.ppf(0.975, n - 1))

    def interval(self, values: np.ndarray, least: float = 0) -> list[float]:
        """The 95% interval of a figure from ``least`` to 1, measured under ``weights``."""
        resampled = values[1:][~np.isnan(values[1:])]
        if not resampled.size:
            return [np.nan, np.nan]
        if self.groups_per_class.min() < 2:  # One patient shows nothing of how patients vary.
            return [least, 1.0]
        reach = np.quantile(resampled, [self._tail, 1 - self._tail]) - values[0]
        return np.clip(values[0] + self.widening * reach, least, 1).tolist()

    def describe(self, figures: dict[Any, np.ndarray]) -> dict[str, Any]:
        """Point estimates and intervals, overall and for each class."""
        summary: dict[str, Any] = {}
        intervals: dict[str, Any] = {}
        per_class: dict[str, Any] = {}
        for key, values in figures.items():
            metric, name = key if isinstance(key, tuple) else (key, None)
            low, high = self.interval(values)
            if low > 1 - 1e-9:
                # Every resample of a perfect score is perfect. The exact binomial bound is not.
                bounds = 0.025 ** (1 / self.groups_per_class)
                low = float(bounds.get(name, bounds.mean()))
                low = 0.025 ** (1 / len(self.weights)) if metric == "accuracy" else low
            if name is None:
                summary[metric], intervals[metric] = float(values[0]), [low, high]
            else:
                own = per_class.setdefault(str(name), {"intervals": {}})
                own[metric], own["intervals"][metric] = float(values[0]), [low, high]
        return summary | {"per_class": per_class, "intervals": intervals}

    def difference(self, first: dict[Any, np.ndarray], second: dict[Any, np.ndarray]) -> dict:
        """``first`` less ``second``, on the same resamples."""
        gaps = {
            m: first[m] - second[m] for m in ("accuracy", "balanced_accuracy", "macro_f1", "auc")
        }
        return {
            **{metric: float(gap[0]) for metric, gap in gaps.items()},
            "intervals": {metric: self.interval(gap, -1) for metric, gap in gaps.items()},
        }


def summarise(
    predictions: pd.DataFrame, classes: Sequence[Any], protocol: Protocol, is_mixed: bool = False
) -> tuple[list[ModelResult], list[dict[str, Any]]]:
    """Return each model's figures, and the headline's lead over each control.

    Where some group ``is_mixed``, holding several labels, every group is scored by its highest row
    for the positive class. With none named, there are no figures by group.
    """
    highest = protocol.positive if is_mixed else None
    tested = predictions[predictions["role"] == "headline"]
    shared = GroupBootstrap(tested, protocol.seed)
    results: list[Any] = []
    controls = {}
    for (model, role), lines in predictions.groupby(["model", "role"], sort=False):
        same = set(lines["group"]) == set(tested["group"])
        bootstrap = shared if same else GroupBootstrap(lines, protocol.seed)
        options = classes, bootstrap.weights, protocol.positive, protocol.specificity
        by_row, per_group = measure(lines, *options), None
        if highest or not is_mixed:
            per_group = bootstrap.describe(measure(by_group(lines, classes, highest), *options))
        result = {"model": model, "role": role, **bootstrap.describe(by_row)}
        result |= {
            "chance": 1 / max(2, lines["label"].nunique()),
            "log_loss": log_loss(lines, classes),
        }
        results.append(result | {"per_group": per_group})
        if role == "headline":
            headline = by_row
        elif role in CONTROL_ROLES:
            controls[model] = by_row
    return results, [{"control": m, **shared.difference(headline, c)} for m, c in controls.items()]
