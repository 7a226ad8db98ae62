"""The cohort and the headline's figures, by site, by fold and by class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit.evaluation._statistics.bootstrap import Figures, describe
from featurekit.evaluation._statistics.intervals import Resampled
from featurekit.evaluation._statistics.metrics import METRICS, Scoring, measure, tally
from featurekit.evaluation._statistics.resampling import GroupBootstrap, is_cross_validated

# With one class there is nothing to balance or to rank.
_NEED_TWO_CLASSES = ("balanced_accuracy", "macro_f1", "auc")


def cohort_table(cases: Cases, classes: Sequence[str]) -> pd.DataFrame:
    """Counts of ``groups``, ``rows`` and ``rows_<class>``, for each site and last for ``all``."""
    everyone = cases.rows.astype({"label": str})
    sites = [] if cases.sites is None else list(everyone.groupby(cases.sites))
    names, counts = [], []
    for site, rows in [*sites, ("all", everyone)]:
        by_class = {f"rows_{name}": int((rows["label"] == name).sum()) for name in classes}
        names.append(str(site))
        counts.append({"groups": rows["group"].nunique(), "rows": len(rows), **by_class})
    return pd.DataFrame(counts, pd.Index(names, name="site"))


def by_column(predictions: pd.DataFrame, column: str, scoring: Scoring) -> dict[str, Any]:
    """One model's figures and intervals for each value of a column, such as each site."""
    if column not in predictions:
        return {}
    classes, question, specificity, seed = scoring
    by_value = {}
    for value, rows in predictions.groupby(column, observed=True):
        bootstrap = GroupBootstrap(rows, is_cross_validated(rows), seed)
        figures = describe(Resampled(rows, classes, bootstrap, question.positive, specificity))
        for metric in _undefined(rows, question.positive):
            figures[metric] = np.nan
            figures["intervals"][metric] = [np.nan, np.nan]
        by_value[str(value)] = figures
    return by_value


def by_fold(
    predictions: pd.DataFrame, classes: Sequence[Any], positive: str | None
) -> pd.DataFrame:
    """One model's figures in each fold of each repeat."""
    folds = []
    for (repeat, fold), rows in predictions.groupby(["repeat", "fold"]):
        groups = rows["group"].unique()
        counts = tally(rows, classes, pd.DataFrame(1, groups, [0]), positive)
        measured = measure(*counts.counts(), counts.auc, counts.roc[:, 0], classes, positive)
        figures = {metric: float(measured[metric][0]) for metric in METRICS}
        figures |= dict.fromkeys(_undefined(rows, positive), np.nan)
        folds.append(
            {"repeat": repeat, "fold": fold, "groups": len(groups), "rows": len(rows), **figures}
        )
    return pd.DataFrame(folds)


def _undefined(predictions: pd.DataFrame, positive: str | None) -> Sequence[str]:
    if predictions["label"].nunique() > 1:
        return ()
    return _NEED_TWO_CLASSES if positive else (*_NEED_TWO_CLASSES, "sensitivity", "specificity")


def predictive_values(predictions: pd.DataFrame, figures: Figures) -> dict[str, dict[str, Any]]:
    """How often each class's name is right (``ppv``), and how often its absence is (``npv``)."""
    return {
        name: {
            "prevalence": float((predictions["label"].astype(str) == name).mean()),
            "ppv": of_class["ppv"],
            "npv": of_class["npv"],
            "intervals": {metric: of_class["intervals"][metric] for metric in ("ppv", "npv")},
        }
        for name, of_class in figures["per_class"].items()
    }
