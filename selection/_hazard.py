"""How much each column's bins tell about the hazard. This score is featurekit's own."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr
from scipy.stats import rankdata
from sklearn.utils import check_array, check_consistent_length, gen_batches

from featurekit._core.risk_sets import RiskSets

_BATCH = 256  # Columns that are ranked at once.


def hazard_gain(X: ArrayLike, y: np.ndarray, n_bins: int, *, overlapping: bool) -> np.ndarray:
    """For each column, how far the events' bins depart from those under one hazard, in bits.

    The events that a bin would have under one hazard follow from its patients' time at risk, so a
    censored patient counts for just as long as they were followed.
    """
    table = check_array(X, dtype=(np.float64, np.float32))
    check_consistent_length(table, y)
    risk_sets = RiskSets(y)
    n_events = risk_sets.events.sum()
    if not n_events:
        raise ValueError("y holds no event: every time is censored.")
    observed = risk_sets.events / n_events
    expected = risk_sets.expected_events(np.ones(len(y))) / n_events

    scores = np.zeros(table.shape[1])
    for columns in gen_batches(table.shape[1], _BATCH):
        ranks = rankdata(table[:, columns], axis=0) - 1
        if overlapping:
            places = (n_bins - 1) * ranks / max(len(y) - 1, 1)
        else:
            places = np.floor(n_bins * (ranks + 0.5) / len(y))
        for place in range(n_bins):
            members = np.maximum(0, 1 - np.abs(places - place))
            scores[columns] += rel_entr(observed @ members, expected @ members)
    # Rounding error must not rank one of two equally good columns first.
    return np.maximum((scores / np.log(2)).round(12), 0) + 0.0
