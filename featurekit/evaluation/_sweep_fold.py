"""One fold of a sweep: from its blocks' features to scores, sharing all that models can share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from featurekit._core.fitting import Scored, fit_grouped
from featurekit.classifiers import predict_kernels

Pair = tuple[np.ndarray, np.ndarray]  # The features of the training rows, and of the test rows.


def transformed(fitted: Any, X_train: Any, X_test: Any) -> Pair:
    return np.asarray(fitted.transform(X_train)), np.asarray(fitted.transform(X_test))


def side_by_side(blocks: Mapping[str, Pair]) -> Pair:
    X_train, X_test = map(np.hstack, zip(*blocks.values(), strict=True))
    return X_train, X_test


@dataclass(frozen=True, repr=False)
class Fold:
    """Each block's ``features``, the training rows' labels and groups, and any ``scalers``."""

    features: Mapping[str, Pair]
    y: np.ndarray
    groups: np.ndarray
    scalers: Mapping[str, Any]

    def select(self, selectors: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Pair]]:
        """The fitted selectors, and what they keep. A block without one is kept whole."""
        fitted = {
            block: fit_grouped(selector, self.features[block][0], self.y, self.groups)
            for block, selector in selectors.items()
        }
        return fitted, {
            block: transformed(fitted[block], *pair) if block in fitted else pair
            for block, pair in self.features.items()
        }

    def scale(self, blocks: Mapping[str, Pair]) -> tuple[dict[str, Any], Pair]:
        """The fitted scalers, and the blocks as the one matrix that the SVM is given."""
        fitted = {b: clone(s).fit(blocks[b][0]) for b, s in self.scalers.items() if b in blocks}
        return fitted, side_by_side(
            {b: transformed(fitted[b], *pair) if fitted else pair for b, pair in blocks.items()}
        )

    def classify(
        self, blocks: Mapping[str, Pair], kernels: Sequence[str], C: float = 1.0
    ) -> dict[str, Scored]:
        """The test rows' scores under each kernel."""
        _, (X_train, X_test) = self.scale(blocks)
        settings = {"C": C, "class_weight": "balanced", "standardise": not self.scalers}
        found = predict_kernels(X_train, self.y, X_test, kernels=kernels, **settings)
        return {kernel: Scored(*found[kernel]) for kernel in kernels}

    def at_random(
        self, selectors: Mapping[str, Any], kept: Mapping[str, Pair], rng: np.random.Generator
    ) -> dict[str, Pair]:
        """As many columns of each block as its selector kept, drawn at random."""
        blocks = dict(self.features)
        for block, selector in selectors.items():
            X_train, X_test = blocks[block]
            mask = np.arange(X_train.shape[1]) < kept[block][0].shape[1]
            mask = rng.permutation(getattr(selector, "support_", mask))
            blocks[block] = X_train[:, mask], X_test[:, mask]
        return blocks
