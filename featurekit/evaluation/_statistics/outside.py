"""The headline against a score from outside, which is taken as it is."""

from typing import Any

import numpy as np
import pandas as pd

from featurekit.evaluation._statistics.bootstrap import describe, difference, only_auc, within_sites
from featurekit.evaluation._statistics.intervals import Resampled
from featurekit.evaluation._statistics.metrics import Scoring
from featurekit.evaluation._statistics.resampling import GroupBootstrap, is_cross_validated

#: In a table of predictions, what comes before the name of an outside score.
AGAINST = "against_"


def against(lines: pd.DataFrame, scoring: Scoring) -> dict[str, dict[str, Any]]:
    """For each outside score: its AUC, the headline's, and the ``difference``, on the same rows.

    ``rows`` counts those that have the score. ``within_site`` has the three figures again.
    """
    found = {}
    for column in (name for name in lines if str(name).startswith(AGAINST)):
        name, own = column.removeprefix(AGAINST), lines.dropna(subset=column)
        if own["label"].nunique() < 2:
            raise ValueError(f"the rows that have a value of {name!r} do not hold both classes")
        rows = int(own.groupby("repeat").size().max())
        found[name] = {"rows": rows, **_compared(own, own[column].to_numpy(float), scoring)}
    return found


def _compared(lines: pd.DataFrame, values: np.ndarray, scoring: Scoring) -> dict[str, Any]:
    classes, question, _, seed = scoring
    scores = {f"score_{c}": values if c == question.positive else -values for c in classes}
    both = lines, lines.assign(**scores)  # It has no labels of its own, so only its AUC is read.
    bootstrap = GroupBootstrap(lines, is_cross_validated(lines), seed)

    def figures(headline: Any, outside: Any) -> dict[str, Any]:
        return {
            "headline": only_auc(describe(headline)),
            "score": only_auc(describe(outside)),
            "difference": difference(headline, outside, ["auc"]),
        }

    pooled = figures(*(Resampled(each, classes, bootstrap) for each in both))
    within = [within_sites(each, classes, bootstrap) for each in both]
    return pooled | {"within_site": figures(*within) if all(within) else None}
