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
    rows = cases.rows.astype({"label": str})
    parts = [] if cases.sites is None else list(rows.groupby(cases.sites))
    parts.append(("all", rows))
    counts = [
        {"groups": own["group"].nunique(), "rows": len(own)}
        | {f"rows_{name}": int((own["label"] == name).sum()) for name in classes}
        for _, own in parts
    ]
    return pd.DataFrame(counts, pd.Index([str(name) for name, _ in parts], name="site"))


def by_column(lines: pd.DataFrame, column: str, scoring: Scoring) -> dict[str, Any]:
    """One model's figures and intervals for each value of a column, such as each site."""
    figures, (classes, question, specificity, seed) = {}, scoring
    for value, own in lines.groupby(column, observed=True) if column in lines else ():
        bootstrap = GroupBootstrap(own, is_cross_validated(own), seed)
        found = describe(Resampled(own, classes, bootstrap, question.positive, specificity))
        for metric in _undefined(own, question.positive):
            found[metric], found["intervals"][metric] = np.nan, [np.nan, np.nan]
        figures[str(value)] = found
    return figures


def by_fold(lines: pd.DataFrame, classes: Sequence[Any], positive: str | None) -> pd.DataFrame:
    """One model's figures in each fold of each repeat."""
    folds = []
    for (repeat, fold), own in lines.groupby(["repeat", "fold"]):
        counted = tally(own, classes, pd.DataFrame(1, own["group"].unique(), [0]), positive)
        found = measure(*counted.counts(), counted.auc, counted.roc[:, 0], classes, positive)
        figures = {metric: float(found[metric][0]) for metric in METRICS}
        sizes = {"repeat": repeat, "fold": fold, "groups": own["group"].nunique(), "rows": len(own)}
        folds.append(sizes | figures | dict.fromkeys(_undefined(own, positive), np.nan))
    return pd.DataFrame(folds)


def _undefined(lines: pd.DataFrame, positive: str | None) -> Sequence[str]:
    if lines["label"].nunique() > 1:
        return ()
    return _NEED_TWO_CLASSES if positive else (*_NEED_TWO_CLASSES, "sensitivity", "specificity")


def predictive_values(lines: pd.DataFrame, figures: Figures) -> dict[str, dict[str, Any]]:
    """How often each class's name is right (``ppv``), and how often its absence is (``npv``)."""
    return {
        name: {
            "prevalence": float((lines["label"].astype(str) == name).mean()),
            "ppv": own["ppv"],
            "npv": own["npv"],
            "intervals": {metric: own["intervals"][metric] for metric in ("ppv", "npv")},
        }
        for name, own in figures["per_class"].items()
    }
