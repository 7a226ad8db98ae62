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


def calibration(lines: pd.DataFrame, classes: Sequence[Any]) -> dict[str, Any] | None:
    """For each class against the rest: ``brier``, ``slope`` and ``intercept``, with intervals.

    The slope is that of a logistic regression on the stated log odds. The intercept is fitted with
    the slope held at 1, so it is above 0 where the class is commoner than the model says.
    """
    stated = lines.reindex(columns=[f"probability_{c}" for c in classes]).to_numpy(float)
    if np.isnan(stated).any():
        return None
    found = {}
    for name, risk in zip(classes, stated.T, strict=True):
        is_own, odds = (
            (lines["label"] == name).to_numpy(),
            special.logit(risk.clip(1e-15, 1 - 1e-15)),
        )
        errors, ones = (risk - is_own) ** 2, np.ones((len(risk), 1))
        figures = {
            "brier": (errors.mean(), (errors - errors.mean()) / len(errors)),
            "slope": _last_coefficient(np.c_[ones, odds], is_own, 0),
            "intercept": _last_coefficient(ones, is_own, odds),
        }
        values = np.array([value for value, _ in figures.values()])
        reach = _reach(np.column_stack([terms for _, terms in figures.values()]), lines)
        bounds = np.column_stack([values - reach, values + reach])
        # A Brier score is skewed, and its log odds much less so.
        ratio = reach[0] / max(values[0] * (1 - values[0]), 1e-300)
        bounds[0] = special.expit(special.logit(values[0]) + np.r_[-ratio, ratio])
        found[str(name)] = dict(zip(figures, values.tolist(), strict=True)) | {
            "intervals": dict(zip(figures, bounds.tolist(), strict=True))
        }
    return found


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
        if np.abs(step := terms.sum(1)).max() < 1e-7:
            return float(weights[-1]), terms[-1]
        while loss(weights + step) > loss(weights) + 1e-9:  # Newton's step can overshoot.
            step /= 2
        weights += step
    return np.nan, np.full(len(y), np.nan)


def net_benefit(lines: pd.DataFrame, is_ill: np.ndarray, risk: np.ndarray) -> pd.DataFrame:
    """At each threshold: true positives a row, less false positives weighted by its odds.

    ``model`` has its interval in ``low`` and ``high``. ``all`` and ``none`` need no model.
    """
    worth = np.where(is_ill[:, None], 1, -_THRESHOLDS / (1 - _THRESHOLDS))
    gains = (risk[:, None] >= _THRESHOLDS) * worth
    benefit = gains.mean(axis=0)
    reach = _reach((gains - benefit) / len(gains), lines)
    curves = {"model": benefit, "low": benefit - reach, "high": benefit + reach}
    curves |= {"all": worth.mean(axis=0), "none": np.zeros(len(benefit))}
    return pd.DataFrame(curves, index=pd.Index(_THRESHOLDS, name="threshold"))


def _reach(terms: np.ndarray, lines: pd.DataFrame) -> np.ndarray:
    """Half the width of the cluster-robust 95% interval, for each column of the rows' terms."""
    sums = pd.DataFrame(terms).groupby(lines["group"].to_numpy()).sum(min_count=1).to_numpy()
    variance = (sums**2).sum(0) * len(sums) / max(1, len(sums) - 1)
    variance *= CROSS_VALIDATION_VARIANCE if is_cross_validated(lines) else 1
    return special.stdtrit(len(sums) - 1, 0.975) * np.sqrt(variance)
