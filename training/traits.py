"""Fitting the perceptrons that tell a nodule's texture and its calcium."""

import warnings
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import GroupKFold
from sklearn.neural_network import MLPRegressor

from featurekit._core.lesions import as_lesions
from featurekit._core.perceptrons import apply_perceptron
from featurekit.datasets import load_lesions
from featurekit.models._traits import trait_features
from training.lidc import noisy_copy

#: The mean ratings, on LIDC-IDRI's scale of 1 to 5, at which part-solid and solid begin.
RATING_CUTS = (7 / 3, 11 / 3)
_N_NETWORKS, _N_UNITS = 5, 16
_SCORES = (0.25, 0.75)  # What the networks learn to give at the two ends of a rating's scale.


@dataclass(frozen=True)
class Rated:
    """Nodules' features, their mean ``texture`` rating, and the ``calcified_share`` of readers."""

    features: np.ndarray
    ratings: pd.DataFrame

    @classmethod
    def read(cls, lesions: Path, traits: Path, with_copies: bool = False) -> Self:
        """The manifest's rated nodules, each once, and perhaps again with a low dose's noise."""
        data = load_lesions(lesions)
        ratings = pd.read_csv(traits).set_index("lesion").reindex(data.rows["lesion"])
        is_kept = (ratings["texture"].notna() & ~ratings["nodule"].duplicated()).to_numpy()
        kept, ratings = as_lesions(data.subset(is_kept).images, "Training"), ratings[is_kept]
        if with_copies:
            kept, ratings = [*kept, *map(noisy_copy, kept)], pd.concat([ratings, ratings])
        return cls(trait_features(kept), ratings.reset_index())

    def subset(self, rows: np.typing.ArrayLike) -> Self:
        rows = np.asarray(rows)
        return type(self)(self.features[rows], self.ratings.iloc[rows])

    @property
    def textures(self) -> np.ndarray:
        """0 for non-solid, 1 for part-solid and 2 for solid."""
        return np.digitize(self.ratings["texture"], RATING_CUTS)

    @property
    def are_calcified(self) -> np.ndarray:
        return (self.ratings["calcified_share"] >= 0.5).to_numpy()


def fit_traits(rated: Rated) -> dict[str, np.ndarray]:
    """The weights. The cuts between classes are set on patients whom the networks did not see."""
    means, deviations = rated.features.mean(axis=0), rated.features.std(axis=0) + 1e-6
    X = np.clip((rated.features - means) / deviations, -5, 5)
    weights = {"means": means, "deviations": deviations}
    tasks = {
        "solidity": (np.interp(rated.ratings["texture"], (1, 5), _SCORES), rated.textures),
        "calcium": (
            np.interp(rated.ratings["calcified_share"], (0, 1), _SCORES),
            rated.are_calcified.astype(int),
        ),
    }
    for name, (scores, classes) in tasks.items():
        fit = _averaged if name == "solidity" else _linear
        unseen = np.zeros(len(X))
        for train, test in GroupKFold(3).split(X, groups=rated.ratings["patient"]):
            unseen[test] = apply_perceptron(fit(name, X[train], scores[train]), name, X[test])
        weights |= {f"cuts.{name}": _best_cuts(unseen, classes), **fit(name, X, scores)}
    return weights


def _linear(name: str, X: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    """A ridge regression, as a perceptron without a hidden layer."""
    ridge = Ridge(1000).fit(X, logit(scores)[:, None])
    return {
        f"{name}.0.weights": ridge.coef_.reshape(-1, 1).astype(np.float32),
        f"{name}.0.bias": ridge.intercept_.astype(np.float32),
    }


def _averaged(name: str, X: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    """Several networks of one hidden layer, side by side as one that gives their mean."""
    settings = {"hidden_layer_sizes": (_N_UNITS,), "alpha": 4, "learning_rate_init": 2e-3}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        networks = [
            MLPRegressor(max_iter=60, random_state=seed, **settings).fit(X, logit(scores))
            for seed in range(_N_NETWORKS)
        ]
    weights = {
        "0.weights": np.hstack([each.coefs_[0] for each in networks]),
        "0.bias": np.hstack([each.intercepts_[0] for each in networks]),
        "1.weights": np.vstack([each.coefs_[1] for each in networks]) / _N_NETWORKS,
        "1.bias": np.mean([each.intercepts_[1] for each in networks], axis=0),
    }
    return {f"{name}.{key}": np.ascontiguousarray(weights[key], np.float32) for key in weights}


def _best_cuts(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The mean of those cuts with which the scores agree best with the radiologists.

    The very best alone would follow the luck of a few nodules.
    """
    candidates = np.array(list(combinations(np.arange(0.35, 0.7, 0.02), classes.max())))
    kappas = np.array([cohen_kappa_score(classes, np.digitize(scores, at)) for at in candidates])
    return candidates[kappas > kappas.max() - 0.015].mean(axis=0, dtype=np.float32)
