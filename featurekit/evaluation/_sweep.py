"""The entropy paper's table: each selector with each kernel, on features extracted once a fold."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

from featurekit._core.checks import check_choice
from featurekit._core.estimators import first_memory, is_stateless, learns_from_labels
from featurekit._core.fitting import fit_grouped
from featurekit._core.rows import IMAGE
from featurekit.classifiers import KERNELS, KernelSVM
from featurekit.datasets import Dataset, FeatureTable
from featurekit.evaluation._baselines import make_baselines
from featurekit.evaluation._cases import Cases, as_cases
from featurekit.evaluation._cohort import with_cohort
from featurekit.evaluation._models import CLINICAL, Choice, FoldResult, Models, Role
from featurekit.evaluation._ranking import names_out
from featurekit.evaluation._stored import StoredBlock, stored_blocks
from featurekit.evaluation._sweep_fold import Fold, Pair, transformed
from featurekit.preprocessing import LesionCropper
from featurekit.selection import BlockScaler, ClinicalEncoder, ColumnPicker

# What nested cross-validation tries: these values of C, and the selector's own k and any less.
_COSTS, _SIZES = (1.0, 0.1, 10.0), (100, 20)


@dataclass(frozen=True, repr=False)
class EntropySweep(Models):
    """Every selector with every kernel, as models for :func:`evaluate`.

    Each model gives what its :meth:`pipeline` would, but all share each fold's features, and a
    selector's kernels share one Gram matrix. Beside the ``selector/kernel`` models come
    ``alone/<block>``, and the controls that keep random columns or all of them. The evaluation's
    clinical columns are one more block, which is kept whole.

    Four parameters suit themselves to the data unless they are given. Slices keep the paper's
    choices. Lesions, and a feature table that featurekit did not extract from slices, have others.

    Parameters
    ----------
    blocks : dict of transformers
        Each turns ``X`` into a matrix, which is selected from on its own. With none, the blocks
        are those of the feature table that is evaluated, with its empty cells imputed.
    selectors : dict of transformers
        The first is the headline's. A value may itself be a dict, with a selector for each block.
    segmenter, enhancer : transformer or None
        Steps that learn nothing: one before any augmentation, such as a `LungSegmenter` or a
        `LesionCropper`, and one after.
    headline_kernel, kernels
        By default quadratic for slices, and else linear. The headline has the first of
        ``kernels`` if they lack that one.
    equal_blocks : bool, optional
        Give each block the same total variance: by default but for slices, and wherever
        there are clinical columns. Otherwise each feature has the same.
    normal_scores : bool, optional
        Replace a table's features by their `NormalScores`: by default, unless they are of slices.
    baselines : bool, optional
        Also run logistic regression and a random forest on all features: by default, but
        for slices.
    """

    blocks: Mapping[str, Any]
    selectors: Mapping[str, Any]
    segmenter: Any = None
    enhancer: Any = None
    headline_kernel: str | None = None
    kernels: tuple[str, ...] = KERNELS
    alone: bool = True
    controls: bool = True
    seed: int = 0
    equal_blocks: bool | None = None
    normal_scores: bool | None = None
    baselines: bool | None = None
    #: What is known of the data: a feature table's blocks, its kind, and the clinical columns.
    _stored: Mapping[str, StoredBlock] = field(default_factory=dict)
    _beyond_paper: bool = False
    _clinical: Sequence[str] = ()
    #: For the blocks that no fold refits: the fitted transformer, and its features of every row.
    _shared: Mapping[str, tuple[Any, np.ndarray]] = field(default_factory=dict)
    #: In nested cross-validation: all that an inner fold scores, or what an outer one adds.
    _tried: Sequence[Choice] = ()
    _chosen: Choice | None = None

    def __post_init__(self) -> None:
        if self.headline_kernel is not None:
            check_choice("headline_kernel", self.headline_kernel, {*self.kernels, "quadratic"})
        if learns_from_labels(self._preprocessing()):
            raise ValueError("a step that learns from labels must be in a block, to be refitted")
        if self.blocks and self.normal_scores:
            raise ValueError("normal_scores is for a feature table: end a block in NormalScores()")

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
        known: Any = {
            "_stored": stored_blocks(table.blocks),
            "_beyond_paper": not table.from_slices,
        }
        return cls({}, selectors, **known, **settings)

    @property
    def names(self) -> list[str]:
        kernels = sorted(self.kernels, key=lambda kernel: kernel != self._svm().kernel)
        return [f"{selector}/{kernel}" for selector in self.selectors for kernel in kernels]

    def __repr__(self) -> str:
        blocks = [*self.blocks, *self._stored]
        return f"<EntropySweep: {self.names[0]} of {len(self.names)} models on {blocks}>"

    def pipeline(
        self, data: Dataset | FeatureTable | None = None, clinical: Iterable[str] = ()
    ) -> Pipeline:
        """The headline as an ordinary, unfitted pipeline, which takes images or a matrix.

        For a table as ``data``, or with ``clinical`` columns, it takes ``as_frame(data, clinical)``
        instead, and finds its columns by name.
        """
        sweep = self
        if data is not None:
            sweep = self.for_data(with_cohort(as_cases(data), list(clinical), None))
        elif clinical:
            raise ValueError("clinical names columns of the data: give the data too")
        by_name = bool(sweep._clinical) or isinstance(data, FeatureTable)
        extractors = sweep._extractors(by_name=by_name, impute=True)
        if by_name:
            first = [ColumnPicker(IMAGE), *self._preprocessing()]
            extractors |= {b: make_pipeline(*first, block) for b, block in self.blocks.items()}
        union = _union(extractors, sweep._selectors(next(iter(self.selectors))), sweep._scalers())
        return clone(
            make_pipeline(*([] if by_name else self._preprocessing()), union, sweep._svm())
        )

    def settings(self) -> dict[str, Any]:
        parts = {"preprocessing": self._preprocessing(), "blocks": self.blocks}
        parts |= {"selectors": self.selectors, "classifier": self._svm()}
        grid = {s: {kernel: f"{s}/{kernel}" for kernel in self.kernels} for s in self.selectors}
        switches = {
            "stored_blocks": {name: len(block.names) for name, block in self._stored.items()},
            "equal_blocks": self._weighs_blocks(),
            "normal_scores": bool(self._stored) and self._is_on(self.normal_scores),
            "baselines": self._baselines(),
        }
        return {"sweep": parts | switches | {"grid": grid}}

    def headline_only(self) -> Self:
        first, kernels = dict(list(self.selectors.items())[:1]), (self._svm().kernel,)
        off: Any = dict.fromkeys(["alone", "controls", "baselines"], False)
        return replace(self, selectors=first, kernels=kernels, **off)

    def without_controls(self) -> Self:
        return replace(self, controls=False)

    def choices(self) -> list[Choice]:
        choices = []
        for name in self.names:
            selector = self.selectors[name.rpartition("/")[0]]
            sizes: list[Any] = [None]
            if getattr(selector, "rule", None) == "k":
                widest = max((len(b.names) for b in self._stored.values()), default=selector.k)
                sizes = [selector.k, *(k for k in _SIZES if k < min(selector.k, widest))]
            choices += [Choice(name, C, k) for k, C in product(sizes, _COSTS)]
        return choices

    def trying(self, choices: Sequence[Choice]) -> Self:
        return replace(self, _tried=choices)

    def choosing(self, choice: Choice) -> Self:
        return replace(self, _chosen=choice)

    def for_data(self, cases: Cases) -> Self:
        sweep = replace(self, _clinical=cases.clinical)
        if cases.clinical and CLINICAL in self.blocks:
            raise ValueError(f"the clinical columns are the block {CLINICAL!r}: rename yours")
        if isinstance(self.segmenter, LesionCropper) and cases.images is not None:
            # As in the pipeline: trained on single slices, it takes one plane of a held-out volume.
            is_training = (
                np.full(len(cases), True) if cases.splits is None else cases.splits != "test"
            )
            sweep = replace(sweep, segmenter=clone(self.segmenter).fit(cases.images[is_training]))
        if self.blocks:
            return replace(sweep, _beyond_paper=cases.unit == "lesion")
        if cases.blocks:
            stored = stored_blocks(cases.blocks)
            if cases.clinical and CLINICAL in stored:  # It comes from a file called clinical.csv.
                stored[f"{CLINICAL}+"] = stored.pop(CLINICAL)
            if not stored and not cases.clinical:
                raise ValueError("there are no features, and no clinical columns")
            return replace(sweep, _stored=stored, _beyond_paper=cases.is_outside)
        width = sum(len(block.names) for block in self._stored.values())
        if cases.X.shape[1:] != (width,):
            raise ValueError(f"this sweep takes a feature table, or a matrix of {width} columns")
        return sweep

    def inputs(self, X: Any) -> Any:
        return X if self.segmenter is None else self.segmenter.transform(X)

    def prepared(self, X: Any, fit_once: Cases | None = None) -> Self:
        """Extract the frozen features. With ``fit_once``, train the networks on those rows too."""
        shared, X = {}, self._enhanced(X)
        for name, block in self.blocks.items():
            if fit_once is not None:
                rows = self._enhanced(fit_once.X), fit_once.labels, fit_once.groups
                fitted = fit_grouped(block, *rows)
            elif is_stateless(block):
                fitted = clone(block).fit(X, None)
            else:
                continue
            shared[name] = fitted, np.asarray(fitted.transform(X))
        return replace(self, _shared=shared)

    def fit_predict(self, train: Cases, test: Cases, fold: int, keep: bool) -> FoldResult:
        result, (extractors, features) = FoldResult(), self._features(train, test)
        work = Fold(features, train.labels, train.groups, self._scalers())
        if self._tried:
            return FoldResult(work.scores_of(self._tried, self._selectors))
        for block, extractor in extractors.items():
            result.record_training(block, extractor)

        selections = {name: work.select(self._selectors(name)) for name in self.selectors}
        for name, (fitted, kept) in selections.items():
            for kernel, scored in work.classify(kept, self.kernels).items():
                result.predictions[f"{name}/{kernel}"] = scored
            if masks := {b: s for b, s in fitted.items() if hasattr(s, "get_support")}:
                result.selection[name] = {
                    b: (getattr(s, "scores_", None), s.get_support()) for b, s in masks.items()
                }
        selectors, selected = next(iter(selections.values()))
        self._compare(result, work, selectors, selected, fold)

        described = selectors
        if (chosen := self._chosen) is not None:
            result.predictions |= work.scores_of([chosen], self._selectors)
            described, _ = work.select(self._selectors(chosen.model.rpartition("/")[0], chosen.k))
        names = {
            b: self._stored[b].names if b in self._stored else names_out(e)
            for b, e in extractors.items()
        }
        result.features = work.describe(names, described)
        if keep and not self._clinical:  # It is kept for heat maps, which vary the images alone.
            scalers, (X_train, _) = work.scale(selected)
            union, svm = _union(extractors, selectors, scalers), self._svm().fit(X_train, work.y)
            result.model = make_pipeline(*self._preprocessing(), union, svm)
        return result

    def _compare(
        self,
        result: FoldResult,
        work: Fold,
        selectors: dict[str, Any],
        kept: dict[str, Pair],
        fold: int,
    ) -> None:
        """Add the models that the headline is compared with, and their roles."""
        models: dict[str, tuple[Role, Mapping[str, Pair]]] = {}
        if self.alone:
            alone = [block for block in kept if len(kept) > 1 or block not in selectors]
            models |= {f"alone/{block}": ("ablation", {block: kept[block]}) for block in alone}
        if self.controls and selectors:
            rng = np.random.default_rng([self.seed, fold])
            models["control/random_features"] = "control", work.at_random(selectors, kept, rng)
            models["control/all_features"] = "control", work.features
        kernel = self._svm().kernel
        for name, (role, columns) in models.items():
            result.predictions[name] = work.classify(columns, [kernel])[kernel]
            result.roles[name] = role
        for name, model in self._baselines().items():
            result.predictions[name] = work.on_all_features(model, first_memory(self.blocks))
            result.roles[name] = "baseline"

    def _features(self, train: Cases, test: Cases) -> tuple[dict[str, Any], dict[str, Pair]]:
        """Each block's fitted extractor, and its features."""
        # On a matrix without empty cells an imputer changes nothing, and takes its time.
        impute = bool(self._stored) and any(pd.isna(c.X).any(axis=None) for c in (train, test))
        fitted, features = {}, {}
        for block, extractor in self._extractors(by_name=False, impute=impute).items():
            if block in self._shared:
                fitted[block], values = self._shared[block]
                features[block] = values[train.rows.index], values[test.rows.index]
                continue
            is_clinical = block not in self.blocks and block not in self._stored
            X_train, X_test = (
                cases.rows[list(self._clinical)] if is_clinical else self._enhanced(cases.X)
                for cases in (train, test)
            )
            fitted[block] = fit_grouped(extractor, X_train, train.labels, train.groups)
            features[block] = transformed(fitted[block], X_train, X_test)
        return fitted, features

    def _extractors(self, *, by_name: bool, impute: bool) -> dict[str, Any]:
        normal = self._is_on(self.normal_scores)
        extractors = dict(self.blocks) | {
            name: block.reader(by_name=by_name, impute=impute, normal_scores=normal)
            for name, block in self._stored.items()
        }
        if self._clinical:
            extractors[CLINICAL] = ClinicalEncoder(list(self._clinical))
        return extractors

    def _selectors(self, name: str, k: int | None = None) -> dict[str, Any]:
        """The selector called ``name`` for each block but the clinical one, perhaps with ``k``."""
        own = self.selectors[name] if k is None else clone(self.selectors[name]).set_params(k=k)
        return {
            b: own[b] if isinstance(own, Mapping) else own for b in (*self.blocks, *self._stored)
        }

    def _scalers(self) -> dict[str, BlockScaler]:
        scalers = {block: BlockScaler() for block in (*self.blocks, *self._stored)}
        if self._clinical:  # Its encoder has given each column one share, whatever its categories.
            scalers[CLINICAL] = BlockScaler(standardise=False)
        return scalers if self._weighs_blocks() else {}

    def _weighs_blocks(self) -> bool:
        if self.equal_blocks is None:
            return self._beyond_paper or bool(self._clinical)
        return self.equal_blocks

    def _is_on(self, switch: bool | None) -> bool:
        return self._beyond_paper if switch is None else switch

    def _baselines(self) -> dict[str, Any]:
        return make_baselines(self.seed) if self._is_on(self.baselines) else {}

    def _enhanced(self, X: Any) -> Any:
        return X if self.enhancer is None else self.enhancer.transform(X)

    def _preprocessing(self) -> list[Any]:
        return [step for step in (self.segmenter, self.enhancer) if step is not None]

    def _svm(self) -> KernelSVM:
        kernel = self.headline_kernel or ("linear" if self._beyond_paper else "quadratic")
        kernel = kernel if kernel in self.kernels else self.kernels[0]
        return KernelSVM(kernel, class_weight="balanced", standardise=not self._weighs_blocks())


def _union(
    extractors: Mapping[str, Any], selectors: Mapping[str, Any], scalers: Mapping[str, Any]
) -> FeatureUnion:
    """The master vector of these very parts, fitted or not, named as `make_master_vector` does."""
    parts = {"extract": extractors, "select": selectors, "scale": scalers}
    branches = [
        # A block is named after its file, and to scikit-learn two underscores part a name.
        (re.sub("__+", "_", b), Pipeline([(n, part[b]) for n, part in parts.items() if b in part]))
        for b in extractors
    ]
    self_named = all(getattr(step, "name", None) == b for b, step in extractors.items())
    return FeatureUnion(branches, verbose_feature_names_out=not self_named)
