"""Probabilities for each fold of an evaluation, from the scores of the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from featurekit._core.probabilities import fit_slope, ranked_scores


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
