"""Whether probabilities can be taken at their word, and what acting on them is worth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from featurekit.evaluation._statistics.resampling import (
    CROSS_VALIDATION_VARIANCE,
    is_cross_validated,
)

_THRESHOLDS = np.arange(1, 100) / 100


def calibration(predictions: pd.DataFrame, classes: Sequence[Any]) -> dict[str, Any] | None:
    """For each class against the rest: ``brier``, ``slope`` and ``intercept``, with intervals.

    The slope is that of a logistic regression on the stated log odds. The intercept is fitted with
    the slope held at 1, so it is above 0 where the class is commoner than the model says. A
    probability of exactly 0 or 1 has no log odds. As in R's ``val.prob``, those two figures leave
    such rows out, and ``left_out`` counts them.
    """
    columns = [f"probability_{name}" for name in classes]
    stated = predictions.reindex(columns=columns).to_numpy(float)
    if np.isnan(stated).any():
        return None
    return {
        str(name): _of_class(predictions, (predictions["label"] == name).to_numpy(), risk)
        for name, risk in zip(classes, stated.T, strict=True)
    }


def _of_class(predictions: pd.DataFrame, has_class: np.ndarray, risk: np.ndarray) -> dict[str, Any]:
    errors = (risk - has_class) ** 2
    brier = float(errors.mean())
    reach = _reach((errors - brier)[:, None] / len(errors), predictions).item()
    # A Brier score is skewed, and its log odds much less so.
    reach /= max(brier * (1 - brier), 1e-300)
    figures = {"brier": brier}
    intervals = {"brier": special.expit(special.logit(brier) + np.r_[-reach, reach]).tolist()}

    has_odds = (risk > 0) & (risk < 1)
    odds, y = special.logit(risk[has_odds]), has_class[has_odds]
    ones = np.ones((len(y), 1))
    fits = {
        "slope": _last_coefficient(np.c_[ones, odds], y, offset=0),
        "intercept": _last_coefficient(ones, y, offset=odds),
    }
    for name, (value, terms) in fits.items():
        reach = np.nan if np.isnan(value) else _reach(terms[:, None], predictions[has_odds]).item()
        figures[name], intervals[name] = value, [value - reach, value + reach]
    return figures | {"intervals": intervals, "left_out": int((~has_odds).sum())}


def _last_coefficient(X: np.ndarray, y: np.ndarray, offset: Any) -> tuple[float, np.ndarray]:
    """Of a logistic regression, with each row's term. NaN where the data set no bound on it."""

    def loss(weights: np.ndarray) -> float:
        return np.logaddexp(0, np.where(y, -1, 1) * (X @ weights + offset)).sum()

    weights = np.zeros(X.shape[1])
    for _ in range(50):
        fitted = special.expit(X @ weights + offset)
        information = (X.T * fitted * (1 - fitted)) @ X
        if y.all() or not y.any() or np.linalg.cond(information) > 1e12:
            break
        terms = np.linalg.solve(information, X.T * (y - fitted))
        step = terms.sum(axis=1)
        if np.abs(step).max() < 1e-7:
            return float(weights[-1]), terms[-1]
        while loss(weights + step) > loss(weights) + 1e-9:  # Newton's step can overshoot.
            step /= 2
        weights += step
    return np.nan, np.full(len(y), np.nan)


def net_benefit(predictions: pd.DataFrame, is_ill: np.ndarray, risk: np.ndarray) -> pd.DataFrame:
    """At each threshold: true positives a row, less false positives weighted by its odds.

    ``model`` has its interval in ``low`` and ``high``. ``all`` and ``none`` need no model.
    """
    worth = np.where(is_ill[:, None], 1, -_THRESHOLDS / (1 - _THRESHOLDS))
    gains = (risk[:, None] >= _THRESHOLDS) * worth
    benefit = gains.mean(axis=0)
    reach = _reach((gains - benefit) / len(gains), predictions)
    curves = {"model": benefit, "low": benefit - reach, "high": benefit + reach}
    curves |= {"all": worth.mean(axis=0), "none": np.zeros(len(benefit))}
    return pd.DataFrame(curves, index=pd.Index(_THRESHOLDS, name="threshold"))


def _reach(terms: np.ndarray, predictions: pd.DataFrame) -> np.ndarray:
    """Half the width of the cluster-robust 95% interval, for each column of the rows' terms."""
    sums = pd.DataFrame(terms).groupby(predictions["group"].to_numpy()).sum(min_count=1).to_numpy()
    variance = (sums**2).sum(0) * len(sums) / max(1, len(sums) - 1)
    if is_cross_validated(predictions):
        variance *= CROSS_VALIDATION_VARIANCE
    return special.stdtrit(len(sums) - 1, 0.975) * np.sqrt(variance)
