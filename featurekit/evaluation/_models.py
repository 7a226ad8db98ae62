"""The models of an evaluation: ordinary estimators by name, fitted and scored fold by fold."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline, make_pipeline

from featurekit._cases.cases import Cases
from featurekit._core.cache import Memory
from featurekit._core.estimators import blocks_of, is_stateless, walk
from featurekit._core.fitting import Fitter, Scored, Sides, last_step, score
from featurekit._core.routing import call, requested
from featurekit.classifiers import KernelSVM
from featurekit.evaluation._classifiers import score_baseline, score_kernels
from featurekit.evaluation._harmonisation import Harmonised, describe_harmonisation
from featurekit.evaluation._ranking import describe_features
from featurekit.evaluation._variants import selectors_of, with_random_columns
from featurekit.models import CLINICAL
from featurekit.selection import ClinicalEncoder, ColumnPicker

#: Why a model was run. A ``candidate`` competes with the ``headline``, an ``ablation`` is the
#: headline on one block, a ``baseline`` is a stock classifier on all features, and ``holdout`` is
#: the headline on the rows that the paper set aside.
Role = Literal[
    "headline",
    "candidate",
    "ablation",
    "baseline",
    "calibrated",
    "holdout",
    "control",
    "leaky control",
]
CONTROL_ROLES = ("control", "leaky control")
RANDOM_FEATURES = "control/random_features"


@dataclass(frozen=True)
class Choice:
    """What an inner cross-validation can choose: a model, and for a sweep its ``C`` and ``k``."""

    model: str
    C: float | None = None
    k: int | None = None

    def __str__(self) -> str:
        settings = {"C": self.C, "k": self.k}
        return ", ".join([self.model, *(f"{n} = {v:g}" for n, v in settings.items() if v)])


@dataclass(repr=False)
class FoldResult:
    """What one fold gave.

    ``history`` holds each trained network's curves, and ``selection[selector][block]`` the scores,
    if it has any, and the mask of kept columns. ``features`` describes the headline's features and
    ``model`` is the fitted headline, where they were asked for. ``choice`` is what an inner
    cross-validation chose.
    """

    predictions: dict[str, Scored] = field(default_factory=dict)
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    selection: dict[str, dict[str, tuple[Any, np.ndarray]]] = field(default_factory=dict)
    model: Any = None
    choice: Choice | None = None
    features: pd.DataFrame | None = None
    harmonised: Harmonised | None = None


@dataclass(frozen=True, repr=False)
class Models:
    """Estimators that are evaluated on the same folds. Steps that they share are fitted once.

    ``roles`` names all but the candidates, and ``choices`` is what nested cross-validation chooses
    from: of equals, the first. A sweep has a ``grid`` of names by selector and kernel, and perhaps
    a step that is applied once, ``before_copies``. ``settings`` is what the result records.
    """

    estimators: Mapping[str, Any]
    headline: str
    roles: Mapping[str, Role] = field(default_factory=dict)
    choices: Mapping[Choice, Any] = field(default_factory=dict)
    grid: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    before_copies: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The cache for the scores of SVMs and baselines.
    memory: Memory = None
    #: For each block that no fold refits: its model, its extractor, that fitted, and all features.
    extracted: tuple[tuple[Pipeline, Any, Any, np.ndarray], ...] = ()

    def only(self, estimators: Mapping[str, Any]) -> Self:
        """These estimators, of which the first is the headline, with the work that is done."""
        headline = next(iter(estimators))
        return replace(self, estimators=estimators, headline=headline, roles={}, grid={})

    def headline_only(self) -> Self:
        return self.only({self.headline: self.estimators[self.headline]})

    def without(self, *roles: str) -> Self:
        """Less the models that have these roles."""
        kept = {name: m for name, m in self.estimators.items() if self.role(name) not in roles}
        return replace(self, estimators=kept, grid={} if "candidate" in roles else self.grid)

    def role(self, name: str) -> Role:
        return "headline" if name == self.headline else self.roles.get(name, "candidate")

    def ready_for_copies(self, X: Any) -> tuple[Self, Any]:
        """Apply the step that comes before any augmentation, and take it out of the models."""
        if self.before_copies is None:
            return self, X
        parts = self.estimators, self.choices
        applied = {id(p): "passthrough" for p in walk(parts) if type(p) is type(self.before_copies)}
        estimators, choices = copy.deepcopy(parts, memo=applied)  # What they share stays shared.
        X = self.before_copies.transform(X)
        return replace(self, estimators=estimators, choices=choices), X

    def with_features(self, cases: Cases, train: Cases, train_networks: bool = False) -> Self:
        """Extract, for all ``cases`` at once, the blocks of images that learn nothing."""
        if cases.images is None:
            return self
        extracted, fitter = {}, Fitter(train.labels, train.facts())
        for model in self.estimators.values():
            for name, block in blocks_of(model).items():
                steps = [*(step for _, step in model.steps[:-2]), block["extract"]]
                is_fixed = name != CLINICAL and (train_networks or is_stateless(steps))
                if is_fixed and (key := tuple(map(id, steps))) not in extracted:
                    fitted = fitter.fit(make_pipeline(*steps), (self._input(train),))
                    features = call(fitted, "transform", self._input(cases), rows=cases.facts())
                    extracted[key] = model, block["extract"], fitted[-1], np.asarray(features)
        return replace(self, extracted=tuple(extracted.values()))

    def fit(self, model: Any, train: Cases) -> Any:
        """One of the estimators or choices, fitted."""
        fitter, X = self._fitter(train)
        return fitter.fit(model, X)

    def fit_predict(
        self, train: Cases, test: Cases, rng: np.random.Generator, describe: bool, keep: bool
    ) -> FoldResult:
        """Fit, and score ``test``. With ``keep``, return the fitted headline too."""
        fitter, X = self._fitter(train, test)
        scored: dict[str, Scored] = {}
        fitted: dict[str, Any] = {}
        families = self._families(fitter.rows[0])
        # The steps that each family needs, and last those that describe the headline.
        leaders = [*(names[0] for names in families), self.headline]
        steps = [set(map(id, walk(self.estimators[name]))) for name in leaders]
        for at, names in enumerate(families):
            fitter.keep_only(set().union(*steps[at:]))
            model = self.estimators[names[0]]
            if names == [RANDOM_FEATURES]:
                model = with_random_columns(model, fitter, X, rng)
            front, scores = self._score(names, model, fitter, X, keep and self.headline in names)
            fitted |= dict.fromkeys(names, front)
            scored |= scores

        result = FoldResult({name: scored[name] for name in self.estimators})
        if describe:
            result.history = _histories(fitted)
            for selector, by_kernel in self.grid.items():
                if masks := _selection(fitted[next(iter(by_kernel.values()))]):
                    result.selection[selector] = masks
            result.features = describe_features(fitted[self.headline], fitter, X[0], train)
            result.harmonised = describe_harmonisation(fitted, fitted[self.headline], fitter)
        if keep:
            result.model = fitted[self.headline]
            if _is_plain_svm(last_step(result.model), fitter.rows[0]):  # It was only scored.
                result.model = fitter.fit(self.estimators[self.headline], X)
            if self.before_copies is not None:
                result.model = make_pipeline(self.before_copies, result.model)
        return result

    def _score(
        self, names: list[str], model: Any, fitter: Fitter, X: Sides, keep: bool
    ) -> tuple[Any, dict[str, Scored]]:
        """A family's fitted model and scores. An SVM or a baseline is scored, but left unfitted."""
        is_svm = _is_plain_svm(last_step(model), fitter.rows[0])
        fitter = fitter if keep and not is_svm else fitter.for_these_rows_only()
        front, features = fitter.up_to_last(model, X)
        if self.role(names[0]) == "baseline":
            return front, {names[0]: score_baseline(front[-1], features, fitter.y, self.memory)}
        if is_svm:
            svms = {name: last_step(self.estimators[name]) for name in names}
            return front, score_kernels(svms, features, fitter.y, self.memory)
        step_name, last = front.steps[-1]
        front.steps[-1] = step_name, fitter.fit(last, features)
        scored = score(front[-1], features[1], fitter.rows[1])
        return front if last is not model else front[-1], dict.fromkeys(names, scored)

    def _families(self, rows: pd.DataFrame) -> list[list[str]]:
        """The models' names, with those together that differ at most in their SVM's kernel."""
        families = defaultdict(list)
        for name, model in self.estimators.items():
            key: Any = name if name == RANDOM_FEATURES else id(model)
            if _is_plain_svm(last_step(model), rows) and blocks_of(model) and key != name:
                key = id(model[-2]), repr(model[-1].get_params() | {"kernel": None})
            families[key].append(name)
        return list(families.values())

    def _input(self, cases: Cases) -> Any:
        by_name = any(isinstance(p, ColumnPicker | ClinicalEncoder) for p in walk(self.estimators))
        return cases.frame() if cases.clinical or (by_name and cases.blocks) else cases.X

    def _fitter(self, *sides: Cases) -> tuple[Fitter, Sides]:
        fitter = Fitter(sides[0].labels, *(cases.facts() for cases in sides))
        X = tuple(self._input(cases) for cases in sides)
        for model, extractor, fitted, features in self.extracted:
            own = tuple(features[cases.rows.index] for cases in sides)
            fitter.remember(extractor, fitter.chain(model.steps[:-2], X)[1], fitted, own)
        return fitter, X


def _histories(fitted: Mapping[str, Any]) -> dict[str, Any]:
    """The curves of each trained network, under the name of its block or else of its model."""
    return {
        owner: part.history_
        for name, model in fitted.items()
        for owner, parts in (blocks_of(model) or {name: model}).items()
        for part in walk(parts)
        if getattr(part, "history_", None)
    }


def _selection(fitted: Pipeline) -> dict[str, tuple[Any, np.ndarray]]:
    return {
        block: (getattr(selector, "scores_", None), selector.get_support())
        for block, selector in selectors_of(fitted).items()
        if hasattr(selector, "get_support")
    }


def _is_plain_svm(step: Any, rows: pd.DataFrame) -> bool:
    return type(step) is KernelSVM and not requested(step, "fit", rows)
