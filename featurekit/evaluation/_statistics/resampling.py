"""A Bayesian bootstrap of whole groups. benchmarks/intervals.py tests its constants."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.grouping import is_neutral

N_RESAMPLES = 1000
#: Where groups train the models that test one another, the variance is up to this many times that
#: of a hold-out, which no resample of fixed predictions would show.
CROSS_VALIDATION_VARIANCE = 2.0
#: Those models' decision boundary is only as sure as the rarest class makes it. That gives every
#: class this share of the variance that it would have with so few groups.
_BOUNDARY_VARIANCE = 0.12


def is_cross_validated(predictions: pd.DataFrame) -> bool:
    """Whether tested groups also trained models: true of folds, and of repeated hold-outs."""
    return predictions["fold"].nunique() > 1 or predictions["repeat"].nunique() > 1


def training_variance(auc: float) -> float:
    """How far cross-validation multiplies a variance: most at chance, and not at an AUC of 1."""
    instability = 2 * np.sqrt(max(0, auc * (1 - auc))) if auc > 0.5 else 1
    return float(1 + (CROSS_VALIDATION_VARIANCE - 1) * instability)


class GroupBootstrap:
    """Dirichlet ``weights`` for the groups in ``predictions``. Column 0 is the data as they are.

    A group has one weight for all its rows and repeats. It is drawn among the groups of its rarest
    label, so that classes keep their sizes.
    """

    def __init__(self, predictions: pd.DataFrame, cross_validated: bool, seed: int = 0) -> None:
        self.cross_validated, self._seed = cross_validated, seed
        pairs = predictions[["group", "label"]].drop_duplicates()
        pairs["peers"] = pairs.groupby("label")["group"].transform("size")
        pairs["name"] = pairs["group"].mask(is_neutral(pairs["group"]), "")
        rarest_first = pairs.sort_values(["peers", "label", "name"], kind="stable")
        rarest = rarest_first.drop_duplicates("group")
        sizes = rarest.groupby("label", sort=False).size().to_numpy()
        rng, weights = np.random.default_rng(seed), np.ones((len(rarest), 1 + N_RESAMPLES))
        for of_class in np.split(weights[:, 1:], sizes.cumsum()[:-1]):
            variance = CROSS_VALIDATION_VARIANCE + _BOUNDARY_VARIANCE * len(of_class) / sizes[0]
            draws = rng.standard_gamma(1 / variance if cross_validated else 1, of_class.shape)
            np.divide(draws, draws.mean(0), out=of_class)
        self.weights = pd.DataFrame(weights, index=rarest["group"], copy=False)

    def unseen_shares(self, predictions: pd.DataFrame, classes: Sequence[Any]) -> np.ndarray:
        """The share of each class that one more group would take, under each weighting.

        It is Beta(1, n), for Kish's effective number of groups, at evenly spaced quantiles.
        """
        rows = predictions.groupby(["label", "group"]).size().astype(float)
        n = rows.groupby("label").sum() ** 2 / (rows**2).groupby("label").sum()
        if self.cross_validated:
            n = 1 / (1 / n + _BOUNDARY_VARIANCE / n.min())
        rng = np.random.default_rng([self._seed, 1])
        levels = [np.r_[1, (rng.permutation(N_RESAMPLES) + 0.5) / N_RESAMPLES] for _ in classes]
        return 1 - np.power(levels, (1 / n).reindex(classes, fill_value=0).to_numpy()[:, None])
