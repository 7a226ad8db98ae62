"""Probabilities from decision scores, whose most probable class is the model's own answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax


def ranked_scores(scores: np.ndarray, labels: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """The scores, with each row's label just in the lead where a tie of votes left it behind."""
    answer, rows = pd.Index(classes).get_indexer(labels), np.arange(len(scores))
    behind = scores.argmax(axis=1) != answer
    ranked = scores.astype(float)
    ranked[rows[behind], answer[behind]] = scores[behind].max(axis=1) + 1e-3
    return ranked


def fit_slope(scores: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The slope for ``softmax(slope × scores)``, and the class frequencies at which that holds.

    It is fitted with an offset for each class. Offsets would move the decision, and would name a
    rare class less often than the model does. Leaving them out is the same as assuming other class
    frequencies, by Bayes' rule. There is one slope, and it is positive: out-of-fold scores come
    from models that saw the other folds' labels, and a freer fit can learn to reverse them.
    """
    truth = y[:, None] == np.unique(y)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(weights[0] * scores + weights[1:], axis=1)
        errors = np.exp(logs) - truth
        gradient = np.r_[(errors * scores).sum() + 0.1 * weights[0], errors.sum(axis=0)]
        return 0.05 * weights[0] ** 2 - logs[truth].sum(), gradient

    bounds = [(1e-3, None), *[(None, None)] * truth.shape[1]]
    slope, *offsets = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    return float(slope), softmax(np.log(truth.mean(axis=0)) - offsets)


def scores_of(lines: pd.DataFrame, classes: Sequence[Any]) -> np.ndarray:
    """The ranked scores of some lines of the predictions."""
    scores = lines[[f"score_{name}" for name in classes]].to_numpy()
    return ranked_scores(scores, lines["predicted"].to_numpy(), classes)


def cross_calibrated(lines: pd.DataFrame, y: np.ndarray) -> list[pd.DataFrame]:
    """Give each fold of one model's predictions probabilities, fitted on the other folds' scores.

    Returns nothing for a model that has probabilities, or where the other folds lack a class, as
    they do for a single hold-out.
    """
    if lines.filter(regex="^probability_").notna().any(axis=None):
        return []
    classes, frames = np.unique(y).tolist(), []
    for (repeat, fold), own in lines.groupby(["repeat", "fold"]):
        others = lines[(lines["repeat"] == repeat) & (lines["fold"] != fold)]
        if len(np.unique(y[others.index])) < len(classes):
            return []
        slope, _ = fit_slope(scores_of(others, classes), y[others.index])
        probabilities = softmax(slope * scores_of(own, classes), axis=1)
        own = own.assign(model="calibrated/" + own["model"], role="calibrated")
        for kind in ("score", "probability"):
            own[[f"{kind}_{name}" for name in classes]] = probabilities
        frames.append(own)
    return frames
