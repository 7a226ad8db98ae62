"""The entropy paper's table: each selector with each kernel, on features extracted once a fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

from featurekit._core.checks import check_choice
from featurekit._core.estimators import is_stateless, learns_from_labels
from featurekit._core.fitting import Scored, fit_grouped
from featurekit.classifiers import KERNELS, KernelSVM, predict_kernels
from featurekit.datasets import FeatureBlock, FeatureTable
from featurekit.evaluation._cases import Cases
from featurekit.evaluation._models import FoldResult, Models
from featurekit.selection import make_master_vector

Pair = tuple[np.ndarray, np.ndarray]  # The features of the training rows, and of the test rows.


@dataclass(frozen=True, repr=False)
class EntropySweep(Models):
    """Every selector with every kernel, as models for :func:`evaluate`.

    Each model gives what its :meth:`pipeline` would, but all share each fold's features, and a
    selector's kernels share one Gram matrix. Beside the ``selector/kernel`` models come
    ``alone/<block>``, and the controls that keep random columns or all of them.

    Parameters
    ----------
    blocks : dict of transformers
        Each turns ``X`` into a matrix, which is selected from on its own. With none, the blocks
        are those of the feature table that is evaluated.
    selectors : dict of transformers
        The first is the headline's. A value may itself be a dict, with a selector for each block.
    segmenter, enhancer : transformer or None
        Steps that learn nothing: one before any augmentation, and one after.
    headline_kernel, kernels
        The headline has the first of ``kernels`` if they lack the quadratic one.
    """

    blocks: Mapping[str, Any]
    selectors: Mapping[str, Any]
    segmenter: Any = None
    enhancer: Any = None
    headline_kernel: str = "quadratic"
    kernels: tuple[str, ...] = KERNELS
    alone: bool = True
    controls: bool = True
    seed: int = 0
    #: Whether ``blocks`` only pick columns of ``X``, and give way to a feature table's own.
    _stored: bool = False
    #: For the blocks that no fold refits: the fitted transformer, and its features of every row.
    _shared: Mapping[str, tuple[Any, np.ndarray]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("headline_kernel", self.headline_kernel, {*self.kernels, "quadratic"})
        if learns_from_labels(self._preprocessing()):
            raise ValueError("a step that learns from labels must be in a block, to be refitted")

    @classmethod
    def of_extractors(
        cls, extractors: Sequence[Any], selectors: Mapping[str, Any], **settings: Any
    ) -> Self:
        """Sweep over images, with a block for each extractor, under its own name."""
        names = [getattr(e, "name", type(e).__name__.lower()) for e in extractors]
        if len(set(names)) < len(names):
            raise ValueError(f"a backbone is named twice in {names}")
        return cls(dict(zip(names, extractors, strict=True)), selectors, **settings)

    @classmethod
    def of_table(cls, table: FeatureTable, selectors: Mapping[str, Any], **settings: Any) -> Self:
        """Sweep over stored features. ``table`` says only which columns of a matrix form blocks."""
        return cls(_column_blocks(table.blocks), selectors, _stored=True, **settings)

    @property
    def names(self) -> list[str]:
        kernels = sorted(self.kernels, key=lambda kernel: kernel != self._svm().kernel)
        return [f"{selector}/{kernel}" for selector in self.selectors for kernel in kernels]

    def __repr__(self) -> str:
        return f"<EntropySweep: {self.names[0]} of {len(self.names)} models on {list(self.blocks)}>"

    def pipeline(self) -> Pipeline:
        """The headline as an ordinary, unfitted pipeline."""
        union = make_master_vector(self.blocks, next(iter(self.selectors.values())))
        return clone(make_pipeline(*self._preprocessing(), union, self._svm()))

    def settings(self) -> dict[str, Any]:
        parts = {
            "preprocessing": self._preprocessing(),
            "blocks": {} if self._stored else self.blocks,
        }
        parts |= {"selectors": self.selectors, "classifier": self._svm()}
        grid = {s: {kernel: f"{s}/{kernel}" for kernel in self.kernels} for s in self.selectors}
        return {"sweep": parts | {"grid": grid}}

    def headline_only(self) -> Self:
        first, kernels = dict(list(self.selectors.items())[:1]), (self._svm().kernel,)
        return replace(self, selectors=first, kernels=kernels, alone=False, controls=False)

    def without_controls(self) -> Self:
        return replace(self, controls=False)

    def for_data(self, cases: Cases) -> Self:
        if self.blocks and not self._stored:
            return self
        if cases.blocks:
            return replace(self, blocks=_column_blocks(cases.blocks), _stored=True)
        width = max((block.transformers[0][2].stop for block in self.blocks.values()), default=0)
        if cases.X.shape[1:] != (width,):
            raise ValueError(f"this sweep takes a feature table, or a matrix of {width} columns")
        return self

    def inputs(self, X: Any) -> Any:
        return X if self.segmenter is None else self.segmenter.transform(X)

    def prepared(self, X: Any, fit_once: Cases | None = None) -> Self:
        """Extract the frozen features. With ``fit_once``, train the networks on those rows too."""
        shared, X = {}, self._enhanced(X)
        for name, block in self.blocks.items():
            if is_stateless(block) or fit_once is not None:
                fitted = (
                    clone(block).fit(X, None) if fit_once is None else self._fit(block, fit_once)
                )
                shared[name] = fitted, np.asarray(fitted.transform(X))
        return replace(self, _shared=shared)

    def fit_predict(self, train: Cases, test: Cases, fold: int, keep: bool) -> FoldResult:
        result, y, groups = FoldResult(), train.labels, train.groups
        extractors, features = {}, {}
        for block in self.blocks:
            extractors[block], features[block] = self._features(block, train, test)
            result.record_training(block, extractors[block])

        for name, selector in self.selectors.items():
            own = selector if isinstance(selector, Mapping) else dict.fromkeys(features, selector)
            fitted = {b: fit_grouped(own[b], pair[0], y, groups) for b, pair in features.items()}
            kept = {block: _transformed(fitted[block], *pair) for block, pair in features.items()}
            for kernel, scored in _classify(kept, y, self.kernels).items():
                result.predictions[f"{name}/{kernel}"] = scored
            masks = {b: s.get_support() for b, s in fitted.items() if hasattr(s, "get_support")}
            if masks:
                result.selection[name] = {
                    b: (getattr(fitted[b], "scores_", None), m) for b, m in masks.items()
                }
            if name == next(iter(self.selectors)):
                selectors, selected = fitted, kept

        kernel = self._svm().kernel
        for name, (role, columns) in self._comparisons(features, selectors, selected, fold).items():
            result.predictions[name] = _classify(columns, y, [kernel])[kernel]
            result.roles[name] = role
        if keep:
            steps = {b: [("extract", extractors[b]), ("select", selectors[b])] for b in features}
            union = FeatureUnion([(block, Pipeline(pair)) for block, pair in steps.items()])
            svm = self._svm().fit(np.hstack([pair[0] for pair in selected.values()]), y)
            result.model = make_pipeline(*self._preprocessing(), union, svm)
        return result

    def _comparisons(
        self,
        features: dict[str, Pair],
        selectors: dict[str, Any],
        selected: dict[str, Pair],
        fold: int,
    ) -> dict[str, tuple[Any, dict[str, Pair]]]:
        """The role and the features of each model that the headline is compared with."""
        models: dict[str, tuple[Any, dict[str, Pair]]] = {}
        if self.alone and len(selected) > 1:
            models |= {f"alone/{b}": ("ablation", {b: pair}) for b, pair in selected.items()}
        if self.controls:
            rng, at_random = np.random.default_rng([self.seed, fold]), {}
            for block, (X_train, X_test) in features.items():
                mask = np.arange(X_train.shape[1]) < selected[block][0].shape[1]
                mask = rng.permutation(getattr(selectors[block], "support_", mask))
                at_random[block] = X_train[:, mask], X_test[:, mask]
            models["control/random_features"] = "control", at_random
            models["control/all_features"] = "control", features
        return models

    def _features(self, block: str, train: Cases, test: Cases) -> tuple[Any, Pair]:
        if block in self._shared:
            fitted, values = self._shared[block]
            return fitted, (values[train.rows.index], values[test.rows.index])
        fitted = self._fit(self.blocks[block], train)
        return fitted, _transformed(fitted, self._enhanced(train.X), self._enhanced(test.X))

    def _fit(self, block: Any, train: Cases) -> Any:
        return fit_grouped(block, self._enhanced(train.X), train.labels, train.groups)

    def _enhanced(self, X: Any) -> Any:
        return X if self.enhancer is None else self.enhancer.transform(X)

    def _preprocessing(self) -> list[Any]:
        return [step for step in (self.segmenter, self.enhancer) if step is not None]

    def _svm(self) -> KernelSVM:
        kernel = self.headline_kernel if self.headline_kernel in self.kernels else self.kernels[0]
        return KernelSVM(kernel, class_weight="balanced")


def _column_blocks(blocks: Sequence[FeatureBlock]) -> dict[str, ColumnTransformer]:
    """For each block, what picks its columns from all of them side by side."""
    ends = np.cumsum([0, *(len(block.columns) for block in blocks)]).tolist()
    return {
        block.name: ColumnTransformer([("stored", "passthrough", slice(*ends[at : at + 2]))])
        for at, block in enumerate(blocks)
    }


def _transformed(fitted: Any, X_train: Any, X_test: Any) -> Pair:
    return np.asarray(fitted.transform(X_train)), np.asarray(fitted.transform(X_test))


def _classify(blocks: dict[str, Pair], y: np.ndarray, kernels: Sequence[str]) -> dict[str, Scored]:
    X_train, X_test = map(np.hstack, zip(*blocks.values(), strict=True))
    found = predict_kernels(X_train, y, X_test, kernels=kernels, class_weight="balanced")
    return {kernel: Scored(*found[kernel]) for kernel in kernels}
