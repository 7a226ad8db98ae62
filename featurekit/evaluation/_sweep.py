"""The entropy paper's table: each selector with each kernel, on features extracted once a fold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

from featurekit.classifiers import KERNELS, KernelSVM, predict_kernels
from featurekit.datasets import FeatureTable
from featurekit.evaluation._inner import fit_grouped
from featurekit.evaluation._models import FoldResult, Models, Rows, Scored, Unlabelled
from featurekit.selection import make_master_vector


@dataclass(frozen=True)
class _Block:
    """One backbone's features: ``values`` if they are known ahead, else made in each fold."""

    name: str
    extractor: Any = None
    values: np.ndarray | None = None


@dataclass(frozen=True)
class EntropySweep(Models):
    """Every selector with every kernel, as models for :func:`evaluate`.

    Each backbone's features are selected on their own and then joined. The headline is the first
    selector with the kernel ``headline_kernel``. Beside the ``selector/kernel`` models come
    ``alone/<backbone>``, and the controls that keep random columns or all of them.
    Build one with :meth:`of_extractors` or :meth:`of_table`.
    """

    blocks: tuple[_Block, ...]
    selectors: Mapping[str, Any]
    segmenter: Any = None
    enhancer: Any = None
    headline_kernel: str = "quadratic"
    kernels: tuple[str, ...] = KERNELS
    alone: bool = True
    controls: bool = True
    seed: int = 0

    @classmethod
    def of_extractors(
        cls, extractors: Sequence[Any], selectors: Mapping[str, Any], **settings: Any
    ) -> EntropySweep:
        """Sweep over images. ``segmenter`` runs before any augmentation and ``enhancer`` after."""
        names = [getattr(e, "name", type(e).__name__.lower()) for e in extractors]
        if len(set(names)) < len(names):
            raise ValueError(f"a backbone is named twice in {names}")
        return cls(tuple(map(_Block, names, extractors)), selectors, **settings)

    @classmethod
    def of_table(
        cls, table: FeatureTable, selectors: Mapping[str, Any], **settings: Any
    ) -> EntropySweep:
        """Sweep over the blocks of a feature file."""
        blocks = tuple(_Block(block.name, values=block.values) for block in table.blocks)
        return cls(blocks, selectors, **settings)

    @property
    def label_trained(self) -> bool:  # type: ignore[override]
        return any(block.values is not None and block.values.ndim == 3 for block in self.blocks)

    @property
    def names(self) -> list[str]:
        kernels = sorted(self.kernels, key=lambda kernel: kernel != self.headline_kernel)
        return [f"{selector}/{kernel}" for selector in self.selectors for kernel in kernels]

    def estimators(self) -> list[Any]:
        extractors = [block.extractor for block in self.blocks]
        parts = [self.segmenter, self.enhancer, *extractors, *self.selectors.values(), self._svm()]
        return [part for part in parts if part is not None]

    def pipeline(self) -> Pipeline:
        """The headline as an ordinary, unfitted pipeline."""
        extractors = [block.extractor for block in self.blocks]
        union = make_master_vector(extractors, next(iter(self.selectors.values())))
        return clone(self._around(union, self._svm()))

    def headline_only(self) -> EntropySweep:
        first = dict([next(iter(self.selectors.items()))])
        kernels = (self.headline_kernel,)
        return replace(self, selectors=first, kernels=kernels, alone=False, controls=False)

    def without_controls(self) -> EntropySweep:
        return replace(self, controls=False)

    def inputs(self, X: Any) -> Any:
        return X if self.segmenter is None else self.segmenter.transform(X)

    def enhanced(self, X: Any) -> Any:
        """What the extractors see of :meth:`inputs`."""
        return X if self.enhancer is None else self.enhancer.transform(X)

    def prepared(self, X: Any, fit_once: Rows | None = None) -> EntropySweep:
        """Extract the frozen features. With ``fit_once``, train the networks on those rows too."""
        blocks = []
        for block in self.blocks:
            if block.values is not None and block.values.shape[-2] != X.shape[0]:
                raise ValueError(
                    f"the block {block.name!r} has {block.values.shape[-2]} rows, and the data "
                    f"{X.shape[0]}. For a hold-out, mark its rows in the table's split column."
                )
            extractor = block.extractor
            learns = getattr(extractor, "learns", True)
            if block.values is None and learns and fit_once is not None:
                extractor = self._fit(extractor, fit_once)
            if block.values is None and (not learns or fit_once is not None):
                block = _Block(block.name, extractor, extractor.transform(self.enhanced(X)))
            blocks.append(block)
        return replace(self, blocks=tuple(blocks))

    def fit_predict(self, train: Rows, test: Unlabelled, *, keep: bool = False) -> FoldResult:
        result = FoldResult()
        extractors, features = {}, {}
        for block in self.blocks:
            extractors[block.name], features[block.name] = self._features(block, train, test)
            if history := getattr(extractors[block.name], "history_", None):
                result.history[block.name] = history

        def joined(columns: Mapping[str, Any]) -> list[np.ndarray]:
            return [
                np.hstack([features[b][side][:, c] for b, c in columns.items()]) for side in (0, 1)
            ]

        def classify(columns: Mapping[str, Any], kernels: Sequence[str]) -> dict[str, Scored]:
            X_train, X_test = joined(columns)
            found = predict_kernels(
                X_train, train.y, X_test, kernels=kernels, class_weight="balanced"
            )
            return {kernel: Scored(*found[kernel]) for kernel in kernels}

        fitted = {
            name: {
                b: fit_grouped(selector, f[0], train.y, train.groups) for b, f in features.items()
            }
            for name, selector in self.selectors.items()
        }
        for name, selectors in fitted.items():
            result.selection[name] = {b: (s.scores_, s.get_support()) for b, s in selectors.items()}
            kept = {b: s.get_support() for b, s in selectors.items()}
            for kernel, scored in classify(kept, self.kernels).items():
                result.predictions[f"{name}/{kernel}"] = scored

        selectors = next(iter(fitted.values()))
        kept = {b: s.get_support() for b, s in selectors.items()}
        extras: dict[str, dict[str, Any]] = {}
        if self.alone and len(kept) > 1:
            extras |= {f"alone/{b}": {b: columns} for b, columns in kept.items()}
        if self.controls:
            rng = np.random.default_rng([self.seed, test.fold])
            extras["control/random_features"] = {b: rng.permutation(c) for b, c in kept.items()}
            extras["control/all_features"] = dict.fromkeys(kept, slice(None))
        for name, columns in extras.items():
            result.predictions[name] = classify(columns, [self.headline_kernel])[
                self.headline_kernel
            ]

        if keep and all(extractor is not None for extractor in extractors.values()):
            union = FeatureUnion([(b, make_pipeline(extractors[b], selectors[b])) for b in kept])
            result.model = self._around(union, self._svm().fit(joined(kept)[0], train.y))
        return result

    def _features(
        self, block: _Block, train: Rows, test: Unlabelled
    ) -> tuple[Any, list[np.ndarray]]:
        """The block's fitted extractor, and its features of the training and the test rows."""
        if block.values is None:
            extractor = self._fit(block.extractor, train)
            return extractor, [extractor.transform(self.enhanced(X)) for X in (train.X, test.X)]
        values = block.values[test.fold] if block.values.ndim == 3 else block.values
        return block.extractor, [values[train.index], values[test.index]]

    def _fit(self, extractor: Any, rows: Rows) -> Any:
        return fit_grouped(extractor, self.enhanced(rows.X), rows.y, rows.groups)

    def _svm(self) -> KernelSVM:
        return KernelSVM(self.headline_kernel, class_weight="balanced")

    def _around(self, union: FeatureUnion, svm: KernelSVM) -> Pipeline:
        steps = [step for step in (self.segmenter, self.enhancer) if step is not None]
        return make_pipeline(*steps, union, svm)
