"""One fold of a sweep: from its blocks' features to scores, sharing all that models can share."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
import pandas as pd
import sklearn
from sklearn.base import clone

from featurekit._core.cache import Cache, Memory
from featurekit._core.fitting import Scored, fit_grouped, score
from featurekit.classifiers import predict_kernels
from featurekit.evaluation._models import Choice
from featurekit.evaluation._ranking import describe_block

Pair = tuple[np.ndarray, np.ndarray]  # The features of the training rows, and of the test rows.


def transformed(fitted: Any, X_train: Any, X_test: Any) -> Pair:
    return np.asarray(fitted.transform(X_train)), np.asarray(fitted.transform(X_test))


def _side_by_side(blocks: Mapping[str, Pair]) -> Pair:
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
        return fitted, _side_by_side(
            {b: transformed(fitted[b], *pair) if fitted else pair for b, pair in blocks.items()}
        )

    def classify(
        self, blocks: Mapping[str, Pair], kernels: Sequence[str], C: float = 1.0
    ) -> dict[str, Scored]:
        """The test rows' scores under each kernel."""
        _, (X_train, X_test) = self.scale(blocks)
        settings: Any = {"C": C, "class_weight": "balanced", "standardise": not self.scalers}
        found = predict_kernels(X_train, self.y, X_test, kernels=kernels, **settings)
        return {kernel: Scored(*found[kernel]) for kernel in kernels}

    def scores_of(
        self, choices: Sequence[Choice], selectors: Callable[[str, int | None], Mapping[str, Any]]
    ) -> dict[str, Scored]:
        """Score each choice, with one selection for each k and one Gram matrix for each C."""
        shared: dict[Any, dict[Any, dict[str, Choice]]] = defaultdict(lambda: defaultdict(dict))
        for choice in choices:
            selector, _, kernel = choice.model.rpartition("/")
            shared[selector, choice.k][choice.C][kernel] = choice
        scores: dict[str, Scored] = {}
        for (selector, k), costs in shared.items():
            _, kept = self.select(selectors(selector, k))
            for C, kernels in costs.items():
                found = self.classify(kept, list(kernels), C)
                scores |= {str(choice): found[kernel] for kernel, choice in kernels.items()}
        return scores

    def on_all_features(self, classifier: Any, memory: Memory) -> Scored:
        """The test rows' scores from a seeded classifier, with nothing selected or weighted."""
        X_train, X_test = _side_by_side(self.features)
        # A class-weighted forest fails on a label such as "1", which it takes for the number.
        classes, codes = np.unique(self.y, return_inverse=True)
        # A forest takes longer than all the SVMs together.
        cache = Cache.open(memory, "baselines", version=1, sklearn=sklearn.__version__)
        key = joblib.hash((classifier, X_train, codes, X_test)) if cache.folder else ""
        if (found := cache.load(key)) is None:
            with joblib.parallel_config(backend="threading", n_jobs=-1):
                fitted = clone(classifier).fit(X_train, codes)
            found = score(fitted, X_test)._asdict()
            cache.save(key, found)
        return Scored(**found)._replace(labels=classes[found["labels"]])

    def describe(self, names: Mapping[str, Any], selectors: Mapping[str, Any]) -> pd.DataFrame:
        """One line for each feature. A block without ``names`` has its columns numbered."""
        frames = []
        for block, (X, _) in self.features.items():
            if (own := names[block]) is None or len(own) != X.shape[1]:
                own = [f"{block}_{at}" for at in range(X.shape[1])]
            frames.append(describe_block(block, own, selectors.get(block), X, self.y))
        return pd.concat(frames, ignore_index=True)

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
