"""One fold: extract, select, fuse and classify.

This is the only place where training and test rows meet. Every step is fitted on the training rows,
and the test rows are only passed through it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from featurekit._cases.cases import Cases
from featurekit._core.cache import Memory
from featurekit._core.estimators import names_out, walk
from featurekit._core.fitting import (
    Scored,
    Steps,
    fit,
    fit_transform,
    join_branches,
    score,
    transform,
)
from featurekit._core.routing import requested
from featurekit.classifiers import KernelSVM
from featurekit.evaluation._classifiers import Features, score_baseline, score_kernels
from featurekit.evaluation._harmonisation import Harmonised, guess_sites
from featurekit.evaluation._models import (
    Choice,
    Extraction,
    Model,
    ModelSet,
    Selection,
    extracting_steps,
)
from featurekit.evaluation._ranking import describe_features
from featurekit.models import SizedUnion
from featurekit.selection import ComBat, adapted_sites


@dataclass(frozen=True, repr=False)
class Fold:
    """The training rows, and the test rows unless a model is fitted on everything."""

    train: Cases
    test: Cases | None = None

    @cached_property
    def y(self) -> np.ndarray:
        return self.train.labels

    @cached_property
    def train_facts(self) -> pd.DataFrame:
        return self.train.facts()

    @cached_property
    def test_facts(self) -> pd.DataFrame | None:
        return None if self.test is None else self.test.facts()

    def take(self, features_of: Callable[[Cases], Any]) -> Features:
        """What a function gives for each side."""
        test = None if self.test is None else features_of(self.test)
        return Features(features_of(self.train), test)


@dataclass(frozen=True, repr=False)
class KeptFeatures:
    """What one selector made of one block.

    Attributes
    ----------
    scores : ndarray or None
        Each column's score, if the selector gives any.
    is_kept : ndarray of bool
        Whether each column was kept.
    names : ndarray
        Each column's name, or else its place. An earlier step may drop others in each fold.
    """

    scores: np.ndarray | None
    is_kept: np.ndarray
    names: np.ndarray


@dataclass(repr=False)
class FoldResult:
    """What one fold gave. All but the ``predictions`` is there only where it was asked for."""

    predictions: dict[str, Scored] = field(default_factory=dict)
    #: Each trained network's curves, by its block or else its model.
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    #: For a sweep: by selector, and then by block.
    selection: dict[str, dict[str, KeptFeatures]] = field(default_factory=dict)
    #: The fitted headline.
    model: Any = None
    #: What an inner cross-validation chose.
    choice: Choice | None = None
    #: A line for each of the headline's features.
    features: pd.DataFrame | None = None
    harmonised: Harmonised | None = None


@dataclass(frozen=True, repr=False)
class _FittedStep:
    name: str
    step: Any
    given: Features
    output: Features


@dataclass(frozen=True, repr=False)
class _Front:
    """All of a model that comes before its classifier, as far as it has been fitted."""

    extraction: Extraction
    given: Features
    preprocessing: list[_FittedStep]
    blocks: Mapping[str, list[_FittedStep]]
    #: Once the blocks have been fused: their union, and what the classifier is given.
    union: FeatureUnion | None = None
    master_vector: Features = field(default_factory=Features)

    @property
    def preprocessed(self) -> Features:
        return self.preprocessing[-1].output if self.preprocessing else self.given

    @property
    def steps(self) -> list[_FittedStep]:
        return [*self.preprocessing, *(step for steps in self.blocks.values() for step in steps)]

    @property
    def selectors(self) -> dict[str, _FittedStep]:
        return {
            block: step
            for block, steps in self.blocks.items()
            for step in steps
            if step.name == "select"
        }

    def with_classifier(self, classifier: Any) -> Any:
        """The whole model, as an ordinary estimator."""
        return self.extraction.pipeline(_named(self.preprocessing), self.union, classifier)


@dataclass(frozen=True, repr=False)
class _Classified:
    scored: Scored
    #: None for one whose scores are cached, and which is not fitted by itself.
    fitted: Any = None


def run_fold(
    models: ModelSet,
    fold: Fold,
    rng: np.random.Generator,
    memory: Memory,
    *,
    describe: bool = False,
    keep: bool = False,
) -> FoldResult:
    """Fit every model on the training rows, and score the test rows.

    With ``describe``, also say what was fitted. With ``keep``, return the fitted headline too.
    """
    result = FoldResult()
    for same_extraction in _grouped(models.models, lambda model: model.extraction):
        extracted = _extract(models.extractions[same_extraction[0].extraction], fold)
        masks: dict[str, dict[str, np.ndarray]] = {}

        for same_selection in _grouped(same_extraction, lambda model: model.selection.name):
            selection = same_selection[0].selection
            if selection.random_like is not None:  # It comes after the selection that it imitates.
                selection = _at_random(selection, masks[selection.random_like], rng)
            selected = _select(extracted, selection, fold)
            masks[selection.name] = _masks(selected)
            if describe and selection.name in models.grid:
                _describe_selection(result, selection.name, selected)

            for same_blocks in _grouped(same_selection, lambda model: model.only_block):
                keeps_model = keep and any(model.role == "headline" for model in same_blocks)
                fused = _fuse(selected, same_blocks[0].only_block, keeps_model)
                classified = _classify(same_blocks, fused.master_vector, fold, memory)

                for model in same_blocks:
                    scored, fitted = classified[model.name].scored, classified[model.name].fitted
                    result.predictions[model.name] = scored
                    if describe:
                        _describe(result, model, fused, fitted, fold)
                    if keep and model.role == "headline":
                        result.model = _whole(models, model, fused, fitted, fold)
    described = result.selection  # The headline's came first, wherever it stands in the grid.
    result.selection = {name: described[name] for name in models.grid if name in described}
    return result


def fit_model(models: ModelSet, model: Model, train: Cases) -> Any:
    """One of the models, fitted on these rows, as an ordinary estimator."""
    fold = Fold(train)
    extracted = _extract(models.extractions[model.extraction], fold)
    selected = _select(extracted, model.selection, fold)
    fused = _fuse(selected, model.only_block, keeps_model=True)
    return _whole(models, model, fused, None, fold)


def _extract(extraction: Extraction, fold: Fold) -> _Front:
    """Preprocess the rows, and take each block as far as its selector."""
    given = fold.take(extraction.input)
    front = _Front(extraction, given, _fit_both_sides(extraction.preprocessing, given, fold), {})
    blocks = {}
    for name, block in extraction.blocks.items():
        first, *others = extracting_steps(block)
        if name in extraction.stored:
            stored = extraction.stored[name]
            values = _rows_of(stored.values, fold)
            extracted = _FittedStep("extract", stored.extractor, front.preprocessed, values)
        else:
            (extracted,) = _fit_both_sides([first], front.preprocessed, fold)
        blocks[name] = [extracted, *_fit_both_sides(others, extracted.output, fold)]
    return replace(front, blocks=blocks)


def _select(extracted: _Front, selection: Selection, fold: Fold) -> _Front:
    """Choose each block's columns, and scale them."""
    blocks = {}
    for name, steps in extracted.blocks.items():
        remaining = selection.steps(name, extracted.extraction.blocks[name])
        blocks[name] = [*steps, *_fit_both_sides(remaining, steps[-1].output, fold)]
    return replace(extracted, blocks=blocks)


def _fuse(selected: _Front, only_block: str | None, keeps_model: bool) -> _Front:
    """Join the blocks into the master vector. ``keeps_model`` says that it will get new rows."""
    if not selected.blocks:
        return replace(selected, master_vector=selected.preprocessed)
    blocks = selected.blocks if only_block is None else {only_block: selected.blocks[only_block]}
    union = selected.extraction.union({name: _named(steps) for name, steps in blocks.items()})
    outputs = [steps[-1].output for steps in blocks.values()]
    train, test = join_branches(union, [output.train for output in outputs]), None
    if outputs[0].test is not None:
        test = join_branches(union, [output.test for output in outputs])

    if isinstance(union, SizedUnion):
        lesions = selected.preprocessed
        # Learning to predict sizes takes time, and serves only lesions that have none.
        sides = [side for side in lesions if side is not None]
        lacks_sizes = not all(union.are_measured(side).all() for side in sides)
        if lacks_sizes or keeps_model:
            train = union.fit_sizes(lesions.train, train).with_sizes(lesions.train, train)
            test = None if test is None else union.with_sizes(lesions.test, test)
    return replace(selected, blocks=blocks, union=union, master_vector=Features(train, test))


def _classify(
    models: list[Model], features: Features, fold: Fold, memory: Memory
) -> dict[str, _Classified]:
    """Score the test rows with each model's classifier."""
    classified = {}
    svms = [model for model in models if _is_plain_svm(model.classifier, fold)]
    for alike in _grouped(svms, _settings_but_kernel):
        by_name = {model.name: model.classifier for model in alike}
        for name, scored in score_kernels(by_name, features, fold.y, memory).items():
            classified[name] = _Classified(scored)

    for model in models:
        if model.role == "baseline":
            scored = score_baseline(model.classifier, features, fold.y, memory)
            classified[model.name] = _Classified(scored)
        elif model.name not in classified:
            fitted = fit(model.classifier, features.train, fold.y, fold.train_facts)
            scored = score(fitted, features.test, fold.test_facts)
            classified[model.name] = _Classified(scored, fitted)
    return classified


def _whole(models: ModelSet, model: Model, fused: _Front, fitted: Any, fold: Fold) -> Any:
    """The fitted model as an ordinary estimator. ``fitted`` is its classifier, if there is one."""
    if fitted is None:
        fitted = fit(model.classifier, fused.master_vector.train, fold.y, fold.train_facts)
    return models.with_segmenters(fused.with_classifier(fitted))


def _fit_both_sides(steps: Steps, features: Features, fold: Fold) -> list[_FittedStep]:
    """Fit transformers one after another, and pass both sides through them."""
    fitted_steps = []
    for name, step in steps:
        fitted, train = fit_transform(step, features.train, fold.y, fold.train_facts)
        test = None if fold.test is None else transform(fitted, features.test, fold.test_facts)
        fitted_steps.append(_FittedStep(name, fitted, features, Features(train, test)))
        features = fitted_steps[-1].output
    return fitted_steps


def _rows_of(values: np.ndarray | pd.DataFrame, fold: Fold) -> Features:
    """A fold's rows keep their place in the whole evaluation as their index."""
    return fold.take(lambda cases: values.take(cases.rows.index, axis=0))


def _named(steps: list[_FittedStep]) -> Steps:
    return [(fitted.name, fitted.step) for fitted in steps]


def _grouped(models: Iterable[Model], key: Callable[[Model], Hashable]) -> list[list[Model]]:
    """The models that have the same key together, in the order of each key's first."""
    groups = defaultdict(list)
    for model in models:
        groups[key(model)].append(model)
    return list(groups.values())


def _is_plain_svm(classifier: Any, fold: Fold) -> bool:
    return type(classifier) is KernelSVM and not requested(classifier, "fit", fold.train_facts)


def _settings_but_kernel(model: Model) -> str:
    return repr(model.classifier.get_params() | {"kernel": None})


def _masks(selected: _Front) -> dict[str, np.ndarray]:
    """Which columns each block's selector kept. For one that mixes them, as many of the first."""
    masks = {}
    for block, selector in selected.selectors.items():
        mask = getattr(selector.step, "support_", None)
        if mask is None:
            n_given, n_kept = selector.given.train.shape[1], selector.output.train.shape[1]
            mask = np.arange(n_given) < n_kept
        masks[block] = mask
    return masks


def _at_random(
    selection: Selection, masks: Mapping[str, np.ndarray], rng: np.random.Generator
) -> Selection:
    """With as many columns of each block as its mask keeps, drawn at random."""
    selectors = {}
    for block, mask in masks.items():
        take_columns = itemgetter(np.s_[:, rng.permutation(mask)])
        selectors[block] = FunctionTransformer(take_columns, validate=True)
    return replace(selection, selectors=selectors)


def _describe_selection(result: FoldResult, name: str, selected: _Front) -> None:
    """Add to ``result`` what a selection kept of each block."""
    for block, selector in selected.selectors.items():
        if not hasattr(selector.step, "get_support"):
            continue
        is_kept, names = selector.step.get_support(), None
        for earlier in selected.blocks[block]:
            if earlier is selector:
                break
            names = names_out(earlier.step, names)
        if names is None or len(names) != len(is_kept):
            names = np.arange(len(is_kept))
        scores = getattr(selector.step, "scores_", None)
        result.selection.setdefault(name, {})[block] = KeptFeatures(scores, is_kept, names)


def _describe(result: FoldResult, model: Model, fused: _Front, fitted: Any, fold: Fold) -> None:
    """Add to ``result`` what a model has learnt. ``fitted`` is its classifier, if there is one."""
    estimator = fused.with_classifier(model.classifier if fitted is None else fitted)
    owners = {name: _named(steps) for name, steps in fused.blocks.items()}
    for owner, parts in (owners or {model.name: estimator}).items():
        for part in walk(parts):
            if getattr(part, "history_", None):
                result.history[owner] = part.history_

    if any(isinstance(part, ComBat) for part in walk(estimator)):
        harmonised = result.harmonised or Harmonised()
        adapted = {*harmonised.adapted, *adapted_sites(estimator, fold.test_facts)}
        result.harmonised = replace(harmonised, adapted=sorted(adapted))
    if model.role != "headline":
        return

    outputs = {step.name: step.output.train for step in fused.preprocessing}
    for block, steps in fused.blocks.items():
        outputs |= {f"{block}__{step.name}": step.output.train for step in steps}
    result.features = describe_features(estimator, fused.given.train, fold.train, outputs)
    combats = [step for step in fused.steps if isinstance(step.step, ComBat)]
    if combats and result.harmonised:
        before, after = [step.given for step in combats], [step.output for step in combats]
        sites = fold.take(lambda cases: cases.facts()["site"].to_numpy(str))
        result.harmonised = replace(result.harmonised, guesses=guess_sites(before, after, sites))
