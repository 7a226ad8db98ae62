"""Running models on splits. This is the only place where training and test rows meet."""

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.parallel import Parallel, delayed

from featurekit._cases.cases import Cases
from featurekit._core.fitting import Scored
from featurekit._core.images import Images
from featurekit._core.probabilities import margin_for_sensitivity
from featurekit._core.progress import announce, progress
from featurekit.evaluation._models import Choice, FoldResult, Models
from featurekit.evaluation._plan import Plan, Protocol, Split, draw_splits, make_plan

_INNER_FOLDS = 3


@dataclass(frozen=True, repr=False)
class Trial:
    """Models, ready to run on the splits of ``cases``. ``positive`` is the class to find."""

    models: Models
    cases: Cases
    plan: Plan
    protocol: Protocol
    n_jobs: int | None = None
    positive: str | None = None

    @classmethod
    def prepare(cls, models: Models, cases: Cases, protocol: Protocol, n_jobs: int | None) -> Self:
        """Plan the splits, and do the work that all folds share."""
        plan = make_plan(cases, protocol)
        if protocol.augmenter is not None:
            models, X = models.ready_for_copies(cases.X)
            return cls(models, replace(cases, X=X), plan, protocol, n_jobs)
        trained = np.unique(np.concatenate([split.train for split in plan.splits]))
        return cls(
            models.with_features(cases, cases.subset(trained)), cases, plan, protocol, n_jobs
        )

    @property
    def headline(self) -> str:
        return "nested" if self.protocol.nested else self.models.headline

    def on_splits(self, splits: list[Split]) -> Self:
        return replace(self, plan=replace(self.plan, splits=splits))

    def for_rows(self, images: Images) -> Images:
        """One picture for each row of ``cases``, given one for each row of the data."""
        return images

    def run(self, *, describe: bool = False) -> list[FoldResult]:
        """Run every split. With ``describe``, say what was fitted, and keep the first headline."""
        splits, start = self.plan.splits, perf_counter()
        results = Parallel(n_jobs=self.n_jobs, return_as="generator")(
            delayed(self._fold)(split, describe, describe and split is splits[0])
            for split in splits
        )
        folds = []
        for fold in progress(results, "Folds", total=len(splits), unit="fold"):
            folds.append(fold)
            if len(folds).bit_count() == 1:  # After 1, 2, 4 and so on.
                each, left = (perf_counter() - start) / len(folds), len(splits) - len(folds)
                announce(f"Fold {len(folds)} of {len(splits)} is done. The rest", each * left)
        return folds

    def predictions(self, folds: list[FoldResult]) -> pd.DataFrame:
        """One line for each model and test row, indexed by the row."""
        classes, roles = (
            np.unique(self.cases.labels),
            {self.headline: "headline", **self.models.roles},
        )

        def lines(split: Split, model: str, scored: Scored) -> pd.DataFrame:
            columns = {"repeat": split.repeat, "fold": split.fold, "model": model}
            columns |= {"role": roles.get(model, "candidate"), "predicted": scored.labels}
            for kind, values in (("score", scored.scores), ("probability", scored.probabilities)):
                for i, name in enumerate([] if values is None else classes):
                    columns[f"{kind}_{name}"] = np.asarray(values, float)[:, i]
            return pd.DataFrame(columns, index=split.test)

        return pd.concat(
            lines(split, model, fold.predictions[model])
            for model in folds[0].predictions
            for split, fold in zip(self.plan.splits, folds, strict=True)
        )

    def balanced_accuracy(self, folds: list[FoldResult], model: str) -> float:
        """One model's balanced accuracy over all test rows."""
        truth = self.cases.labels[np.concatenate([split.test for split in self.plan.splits])]
        predicted = np.concatenate([fold.predictions[model].labels for fold in folds])
        return float(np.mean([(predicted[truth == c] == c).mean() for c in np.unique(truth)]))

    def choose(self, train: Cases) -> Choice:
        """The choice with the best balanced accuracy in grouped folds of these training rows."""
        choices = self.models.choices
        models = self.models.only({str(choice): model for choice, model in choices.items()})
        inner = self._inner(models, train, _INNER_FOLDS)
        folds = inner.run()
        return max(choices, key=lambda choice: inner.balanced_accuracy(folds, str(choice)))

    def fit(self, model: Any) -> Any:
        """One of the models, fitted on every row."""
        fitted = self.models.fit(model, self._with_copies(self.cases))
        first = self.models.before_copies
        return (
            fitted if first is None else make_pipeline(clone(first).fit(self.cases.images), fitted)
        )

    def _fold(self, split: Split, describe: bool, keep: bool) -> FoldResult:
        cases = self.cases.in_fold(split.fold).assign(group=self.plan.units)
        train, test = cases.subset(split.train), cases.subset(split.test)
        models, choice = self.models, self.choose(train) if self.protocol.nested else None
        if choice is not None:
            estimators = {"nested": models.choices[choice], **models.estimators}
            models = replace(models, estimators=estimators, headline="nested")
        margins = self._margins(models, train)
        train = self._with_copies(train)
        rng = np.random.default_rng([self.protocol.seed, split.fold])
        result = replace(models.fit_predict(train, test, rng, describe, keep), choice=choice)
        for name, least in margins.items():
            scores, (classes, column) = result.predictions[name].scores, self._classes()
            is_found = scores[:, column] - scores[:, 1 - column] >= least
            labels = classes[np.where(is_found, column, 1 - column)]
            result.predictions[name] = result.predictions[name]._replace(labels=labels)
        return result

    def _with_copies(self, train: Cases) -> Cases:
        if self.protocol.augmenter is None:
            return train
        augmenter = clone(self.protocol.augmenter)
        X, _ = augmenter.fit_resample(train.X, train.labels)
        return replace(train, X=X, rows=train.rows.iloc[augmenter.sample_indices_])

    def _margins(self, models: Models, train: Cases) -> dict[str, float]:
        """Each model's threshold for the sensitivity that was asked for, from these rows alone."""
        if (sensitivity := self.protocol.sensitivity) is None:
            return {}
        fewest = train.rows.groupby("label")["group"].nunique().min()
        inner = self._inner(models, train, max(2, min(self.protocol.n_folds, fewest)))
        folds, (classes, column) = inner.run(), self._classes()
        tested = np.concatenate([split.test for split in inner.plan.splits])
        is_ill = train.labels[tested] == classes[column]
        return {
            name: margin_for_sensitivity(
                np.vstack([fold.predictions[name].scores for fold in folds]),
                is_ill,
                column,
                sensitivity,
            )
            for name in models.estimators
        }

    def _inner(self, models: Models, train: Cases, n_folds: int) -> "Trial":
        splits = draw_splits(train.labels, train.groups, n_folds, self.protocol.seed)
        plan = Plan(splits, train.groups, "inner folds")
        return Trial(models, train, plan, Protocol(augmenter=self.protocol.augmenter), 1)

    def _classes(self) -> tuple[np.ndarray, int]:
        """The classes, and the place of the one to find."""
        classes = np.unique(self.cases.labels)
        return classes, classes.astype(str).tolist().index(self.positive)
