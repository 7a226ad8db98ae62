"""From a model's decision scores to probabilities, and to its threshold."""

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


def deciding_scores(scores: np.ndarray, labels: np.ndarray, classes: Sequence[Any]) -> np.ndarray:
    """As `ranked_scores`, but two classes are first moved to the threshold that the labels show."""
    if len(classes) == 2:
        margins, is_second = scores[:, 1] - scores[:, 0], labels == classes[1]
        bounds = margins[~is_second].max(initial=-np.inf), margins[is_second].min(initial=np.inf)
        if not bounds[0] <= 0 <= bounds[1]:
            scores = scores - [0, np.mean([bound for bound in bounds if np.isfinite(bound)])]
    return ranked_scores(scores, labels, classes)


def margin_for_sensitivity(
    scores: np.ndarray, is_ill: np.ndarray, column: int, sensitivity: float
) -> float:
    """The least lead of ``column`` over the other class at which to call a row ill.

    Of n ill rows, a new one scores below the k-th lowest k times in n + 1. So the cut is at the
    largest k for which that is rare enough, or at the lowest score.

    >>> scores = np.column_stack([np.zeros(19), np.arange(19)])
    >>> round(margin_for_sensitivity(scores, np.ones(19, bool), 1, 0.9), 3)
    1.0
    """
    margins = np.sort((scores[:, column] - scores[:, 1 - column])[is_ill])
    k = max(1, int((1 - sensitivity) * (len(margins) + 1) + 1e-9))
    return float(margins[k - 1] - 1e-9)


def fit_calibration(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The slope and then the offsets for ``softmax(slope × scores + offsets)``.

    There is one slope, and it is positive: out-of-fold scores come from models that saw the other
    folds' labels, and a freer fit can learn to reverse them.
    """
    truth = y[:, None] == np.unique(y)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(weights[0] * scores + weights[1:], axis=1)
        errors = np.exp(logs) - truth
        gradient = np.r_[(errors * scores).sum() + 0.1 * weights[0], errors.sum(axis=0)]
        return 0.05 * weights[0] ** 2 - logs[truth].sum(), gradient

    bounds = [(1e-3, None), *[(None, None)] * truth.shape[1]]
    return minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x


def calibrated(scores: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """The probabilities that a calibration from `fit_calibration` gives these scores."""
    return softmax(calibration[0] * scores + calibration[1:], axis=1)


def scores_of(predictions: pd.DataFrame, classes: Sequence[Any], ranked: bool) -> np.ndarray:
    """The scores of some predictions: ``ranked`` if their labels are the model's own."""
    scores = predictions[[f"score_{name}" for name in classes]].to_numpy(float)
    return ranked_scores(scores, predictions["predicted"].to_numpy(), classes) if ranked else scores


def cross_calibrated(predictions: pd.DataFrame, y: np.ndarray, ranked: bool) -> list[pd.DataFrame]:
    """Give each fold of one model's predictions probabilities, fitted on the other folds' scores.

    Returns nothing for a model that has probabilities, or where the other folds lack a class, as
    they do for a single hold-out.
    """
    if predictions.filter(regex="^probability_").notna().any(axis=None):
        return []
    classes, frames = np.unique(y).tolist(), []
    for (repeat, fold), own in predictions.groupby(["repeat", "fold"]):
        others = predictions[(predictions["repeat"] == repeat) & (predictions["fold"] != fold)]
        if len(np.unique(y[others.index])) < len(classes):
            return []
        calibration = fit_calibration(scores_of(others, classes, ranked), y[others.index])
        scores = scores_of(own, classes, ranked)
        own = own.assign(model="calibrated/" + own["model"], role="calibrated")
        # The offsets differ between folds, and would blur a ranking of all their rows.
        own[[f"score_{name}" for name in classes]] = softmax(calibration[0] * scores, axis=1)
        own[[f"probability_{name}" for name in classes]] = calibrated(scores, calibration)
        frames.append(own)
    return frames
