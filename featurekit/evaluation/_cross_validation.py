"""Running models on splits: the folds, the inner folds that tune them, and shuffled labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from featurekit._cases.cases import Cases
from featurekit._cases.plan import Plan, Protocol, Split, draw_splits, make_plan
from featurekit._core.cache import Memory
from featurekit._core.fitting import Scored
from featurekit._core.probabilities import margin_for_sensitivity
from featurekit._core.progress import announce, progress
from featurekit.evaluation._fold import Fold, FoldResult, fit_model, run_fold
from featurekit.evaluation._models import Choice, Model, ModelSet, Role

NESTED = "nested"  # The name under which each fold's choice is reported.
_INNER_FOLDS = 3


@dataclass(frozen=True, repr=False)
class CrossValidator:
    """Runs models on folds as a protocol says. ``positive`` is the class to find."""

    protocol: Protocol
    positive: str | None = None
    memory: Memory = None
    n_jobs: int | None = None

    def run(
        self, models: ModelSet, cases: Cases, plan: Plan, *, describe: bool = False
    ) -> list[FoldResult]:
        """Run every split. With ``describe``, say what was fitted, and keep the first headline."""
        cases, start = cases.assign(group=plan.units), perf_counter()
        results = Parallel(n_jobs=self.n_jobs, return_as="generator")(
            delayed(self._run_split)(models, cases, split, describe, keep=describe and number == 0)
            for number, split in enumerate(plan.splits)
        )
        folds, total = [], len(plan.splits)
        for fold in progress(results, "Folds", total=total, unit="fold"):
            folds.append(fold)
            done = len(folds)
            if done.bit_count() == 1:  # After 1, 2, 4 and so on.
                seconds_left = (perf_counter() - start) / done * (total - done)
                announce(f"Fold {done} of {total} is done. The rest", seconds_left)
        return folds

    def predict(self, models: ModelSet, cases: Cases, plan: Plan) -> pd.DataFrame:
        """`run`, for its `predictions` alone."""
        return self.predictions(models, cases, plan, self.run(models, cases, plan))

    def predictions(
        self, models: ModelSet, cases: Cases, plan: Plan, folds: Sequence[FoldResult]
    ) -> pd.DataFrame:
        """One line for each model and test row, indexed by the row."""
        classes = np.unique(cases.labels)
        return pd.concat(
            _as_table(fold.predictions[name], name, role, split, classes)
            for name, role in self._roles(models).items()
            for split, fold in zip(plan.splits, folds, strict=True)
        )

    def choose(self, models: ModelSet, train: Cases) -> Choice:
        """The choice with the best balanced accuracy in grouped folds of these training rows."""
        plan = self._inner_plan(train, _INNER_FOLDS)
        folds = self.untuned().run(models.only(models.choices.values()), train, plan)
        accuracies = {
            choice: _balanced_accuracy(model.name, train, plan, folds)
            for choice, model in models.choices.items()
        }
        return max(accuracies, key=accuracies.__getitem__)

    def fit(self, models: ModelSet, model: Model, cases: Cases) -> Any:
        """One of the models, fitted on every row."""
        return fit_model(models, model, self._with_copies(cases))

    def untuned(self) -> "CrossValidator":
        """The same, but that it chooses no model, sets no threshold and starts no workers."""
        return CrossValidator(
            Protocol(augmenter=self.protocol.fold_augmenter), None, self.memory, 1
        )

    def permutation_test(
        self, models: ModelSet, cases: Cases, plan: Plan, folds: Sequence[FoldResult]
    ) -> dict[str, Any]:
        """Refit the headline, networks included, on shuffles of the labels within any sites."""
        headline = NESTED if self.protocol.nested else models.headline.name
        observed = _balanced_accuracy(headline, cases, plan, folds)
        models, strata = models.only([models.headline]), _strata(cases, plan)
        rng, null = np.random.default_rng(self.protocol.seed), []
        for _ in progress(range(self.protocol.permutations), "Permutations", unit="shuffle"):
            labels = shuffle_between_groups(cases.labels, cases.groups, rng, strata)
            shuffled = cases.assign(label=labels)
            new_plan = make_plan(shuffled, self.protocol)
            new_folds = self.run(models, shuffled, new_plan)
            null.append(_balanced_accuracy(headline, shuffled, new_plan, new_folds))
        n_as_good = sum(accuracy >= observed - 1e-12 for accuracy in null)
        p_value = (1 + n_as_good) / (1 + len(null))
        return {"metric": "balanced_accuracy", "null": null, "p_value": p_value}

    def _run_split(
        self, models: ModelSet, cases: Cases, split: Split, describe: bool, keep: bool
    ) -> FoldResult:
        cases = cases.in_fold(split.fold)
        train, test = cases.subset(split.train), cases.subset(split.test)
        choice = self.choose(models, train) if self.protocol.nested else None
        if choice is not None:
            models = models.with_headline(models.choices[choice])
        margins = self._margins(models, train)

        fold = Fold(self._with_copies(train), test)
        rng = np.random.default_rng([self.protocol.seed, split.fold])
        result = run_fold(models, fold, rng, self.memory, describe=describe, keep=keep)
        for name, margin in margins.items():
            result.predictions[name] = self._at_margin(result.predictions[name], margin, train)
        if choice is not None:
            result.choice = choice
            result.predictions[NESTED] = result.predictions[models.headline.name]
        return result

    def _roles(self, models: ModelSet) -> Mapping[str, Role]:
        """The role of each model that is reported."""
        roles = {model.name: model.role for model in models.models}
        if not self.protocol.nested:
            return roles
        roles[models.headline.name] = "candidate"
        return {NESTED: "headline", **roles}

    def _with_copies(self, train: Cases) -> Cases:
        if self.protocol.fold_augmenter is None:
            return train
        augmenter = clone(self.protocol.fold_augmenter)
        X, labels = augmenter.fit_resample(train.X, train.labels)
        rows = train.rows.iloc[augmenter.sample_indices_].assign(label=np.asarray(labels))
        return replace(train, X=X, rows=rows)

    def _inner_plan(self, train: Cases, n_folds: int) -> Plan:
        splits = draw_splits(train.labels, train.groups, n_folds, self.protocol.seed)
        return Plan(splits, train.groups, "inner folds")

    def _margins(self, models: ModelSet, train: Cases) -> dict[str, float]:
        """Each model's threshold for the sensitivity that was asked for, from these rows alone."""
        sensitivity = self.protocol.sensitivity
        if sensitivity is None:
            return {}
        fewest_groups = train.rows.groupby("label")["group"].nunique().min()
        plan = self._inner_plan(train, max(2, min(self.protocol.n_folds, fewest_groups)))
        folds = self.untuned().run(models, train, plan)
        is_ill = _tested_labels(train, plan).astype(str) == self.positive
        margins = {}
        for model in models.models:
            scores = np.vstack([fold.predictions[model.name].scores for fold in folds])
            column = self._positive_column(train)
            margins[model.name] = margin_for_sensitivity(scores, is_ill, column, sensitivity)
        return margins

    def _at_margin(self, scored: Scored, margin: float, train: Cases) -> Scored:
        """With the class to find given to each row in which it leads by ``margin``."""
        positive = self._positive_column(train)
        other = 1 - positive
        is_found = scored.scores[:, positive] - scored.scores[:, other] >= margin
        return scored._replace(labels=np.unique(train.labels)[np.where(is_found, positive, other)])

    def _positive_column(self, cases: Cases) -> int:
        return np.unique(cases.labels).astype(str).tolist().index(self.positive)


def _as_table(
    scored: Scored, model: str, role: Role, split: Split, classes: np.ndarray
) -> pd.DataFrame:
    columns = {
        "repeat": split.repeat,
        "fold": split.fold,
        "model": model,
        "role": role,
        "predicted": scored.labels,
    }
    for kind, values in {"score": scored.scores, "probability": scored.probabilities}.items():
        if values is not None:
            by_class = zip(classes, np.asarray(values, float).T, strict=True)
            columns |= {f"{kind}_{name}": column for name, column in by_class}
    return pd.DataFrame(columns, index=split.test)


def _tested_labels(cases: Cases, plan: Plan) -> np.ndarray:
    """Those of each split's test rows, one split after another."""
    return cases.labels[np.concatenate([split.test for split in plan.splits])]


def _balanced_accuracy(model: str, cases: Cases, plan: Plan, folds: Sequence[FoldResult]) -> float:
    truth = _tested_labels(cases, plan)
    predicted = np.concatenate([fold.predictions[model].labels for fold in folds])
    recalls = [(predicted[truth == name] == name).mean() for name in np.unique(truth)]
    return float(np.mean(recalls))


def _strata(cases: Cases, plan: Plan) -> np.ndarray:
    """The sets of rows within which labels may move: given folds, and sites."""
    strata = np.full(len(cases), -1)
    for split in plan.splits:
        if plan.is_fixed and split.repeat == 0:
            strata[split.test] = split.fold
    if cases.sites is None:
        return strata
    # A model that only tells the sites apart then gains nothing.
    return pd.factorize(pd.MultiIndex.from_arrays([strata, cases.sites]))[0]


def shuffle_between_groups(
    y: np.ndarray, groups: np.ndarray, rng: np.random.Generator, within: np.ndarray | None = None
) -> np.ndarray:
    """Shuffle the labels of whole groups. A group with several labels moves once for each.

    With ``within``, labels move only among groups that share a value of it, such as a given fold.
    """
    strata = np.zeros(len(y), int) if within is None else within
    rows = pd.DataFrame({"stratum": strata, "group": groups, "label": y})
    units = rows.groupby(list(rows), sort=False).ngroup().to_numpy()
    first_rows = np.unique(units, return_index=True)[1]
    labels = y[first_rows]
    for stratum in np.unique(strata):
        members = strata[first_rows] == stratum
        labels[members] = rng.permutation(labels[members])
    return labels[units]
