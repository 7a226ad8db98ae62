"""How well risks order patients, and survival curves. The curves and their test are SciPy's."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from featurekit._core.quiet import quietly
from featurekit._core.risk_sets import events_of, times_of

#: Harrell's C, Uno's C up to the horizon, and the AUC at the horizon.
RANKING_METRICS = ("c_index", "uno_c_index", "auc")
_TIED = 1e-8  # Risks that differ by no more than this are equal.
_BATCH = 512  # Events whose pairs are held at once.


def c_index(y: np.ndarray, risks: ArrayLike) -> float:
    """Harrell's C: of two patients, how often the one who had the event first has the higher risk.

    Parameters
    ----------
    y : ndarray
        From `make_outcome`.
    risks : array-like of shape (n,)
        Higher for an earlier event. Equal risks count as half right.

    Returns
    -------
    float
        0.5 by chance and 1 at best. NaN if no two patients can be compared.

    Examples
    --------
    >>> from featurekit.survival import make_outcome
    >>> c_index(make_outcome([2, 4, 6], [1, 0, 1]), [0.9, 0.1, 0.95])
    0.5
    """
    ones = np.ones(len(y))
    right, total = count_pairs(y, np.asarray(risks, float), ones[:, None], ones, np.inf)
    return float(share(right, total)[0, 0])


def count_pairs(
    y: np.ndarray, risks: np.ndarray, weights: np.ndarray, followed: np.ndarray, horizon: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the pairs that ``risks`` put in the right order, and that of all pairs.

    Both have a row for each of `RANKING_METRICS`, and a column for each column of the patients'
    ``weights``. No library takes such weights, or counts pairs within folds. ``followed`` is from
    `chance_of_follow_up`.
    """
    times, events = times_of(y), events_of(y)
    outlives_horizon = times > horizon
    right = np.zeros((len(RANKING_METRICS), weights.shape[1]))
    total = np.zeros_like(right)
    with_event = np.flatnonzero(events)
    for start in range(0, len(with_event), _BATCH):
        rows = with_event[start : start + _BATCH]
        time, own = times[rows], weights[rows]
        gaps = risks[rows, None] - risks
        credit = (gaps > _TIED) + 0.5 * (np.abs(gaps) <= _TIED)
        inverse = 1 / np.where(followed[rows] > 0, followed[rows], np.inf)

        is_later = (times > time[:, None]) | ((times == time[:, None]) & ~events)
        for_harrell_and_uno = np.array([np.ones(len(rows)), (time < horizon) * inverse**2])
        right[:2] += for_harrell_and_uno @ (own * ((credit * is_later) @ weights))
        total[:2] += for_harrell_and_uno @ (own * (is_later @ weights))

        for_auc, survivors = (time <= horizon) * inverse, weights[outlives_horizon]
        right[2] += for_auc @ (own * (credit[:, outlives_horizon] @ survivors))
        total[2] += for_auc @ own * survivors.sum(axis=0)
    return right, total


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Their ratio, or NaN where there is no whole."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)


def chance_of_follow_up(y: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The Kaplan–Meier estimate that a patient is not yet censored after each of these times."""
    distinct, places = np.unique(times_of(y), return_inverse=True)
    is_censored = ~events_of(y)
    # At one time events come before censoring, so each time is made into two.
    curve = _curve(2 * places + is_censored, is_censored)
    return curve.evaluate(2 * np.searchsorted(distinct, at, side="right") - 1)


def squared_errors(y: np.ndarray, survival: np.ndarray, horizon: float) -> np.ndarray:
    """Each patient's part in the Brier score. Those who were followed stand in for the censored."""
    times, events = times_of(y), events_of(y)
    followed = chance_of_follow_up(y, np.minimum(times, horizon))
    errors = np.where(times > horizon, (1 - survival) ** 2, events * survival**2)
    return share(errors, np.where(errors > 0, followed, 1))


def kaplan_meier(y: np.ndarray) -> pd.DataFrame:
    """The share of patients who are still without the event, after each time.

    Parameters
    ----------
    y : ndarray
        From `make_outcome`.

    Returns
    -------
    DataFrame
        For each distinct ``time``: how many were ``at_risk``, their ``events``, how many were
        ``censored``, the ``survival``, and the ``low`` and ``high`` ends of its 95% interval. That
        is Greenwood's on the log-log scale, and is NaN where the survival is 0 or 1.

    Examples
    --------
    >>> from featurekit.survival import make_outcome
    >>> kaplan_meier(make_outcome([1, 2, 3, 4], [1, 0, 1, 0]))["survival"].tolist()
    [0.75, 0.75, 0.375, 0.375]
    """
    times, places = np.unique(times_of(y), return_inverse=True)
    curve = _curve(times_of(y), events_of(y))
    with quietly(RuntimeWarning):  # SciPy warns of each interval that is NaN.
        interval = curve.confidence_interval(method="log-log")
    leaving = np.bincount(places)
    events = np.bincount(places, events_of(y)).astype(int)
    return pd.DataFrame(
        {
            "time": times,
            "at_risk": np.cumsum(leaving[::-1])[::-1],
            "events": events,
            "censored": leaving - events,
            "survival": curve.evaluate(times),
            "low": interval.low.evaluate(times),
            "high": interval.high.evaluate(times),
        }
    )


def survival_at(y: np.ndarray, time: float) -> dict[str, float]:
    """The ``survival``, ``low`` and ``high`` of `kaplan_meier` at one time, where that is known."""
    curve = kaplan_meier(y)
    steps = curve.loc[curve["time"] <= time, ["survival", "low", "high"]]
    if steps.empty:
        return {"survival": 1.0, "low": np.nan, "high": np.nan}
    if time > curve["time"].max() and steps["survival"].iloc[-1] > 0:
        return dict.fromkeys(steps, np.nan)
    return steps.iloc[-1].to_dict()


def log_rank_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Of the test that two groups have the same survival."""
    samples = (
        stats.CensoredData.right_censored(times_of(y), ~events_of(y)) for y in (first, second)
    )
    return float(stats.logrank(*samples).pvalue)


def _curve(times: np.ndarray, happened: np.ndarray) -> Any:
    return stats.ecdf(stats.CensoredData.right_censored(times, ~happened)).sf
