"""Running models on splits. This is the only place where training and test rows meet."""

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from featurekit._core.fitting import Scored
from featurekit._core.images import Images
from featurekit._core.progress import announce, progress
from featurekit.evaluation._cases import Cases
from featurekit.evaluation._models import Choice, FoldResult, Models
from featurekit.evaluation._plan import Plan, Protocol, Split, draw_splits, make_plan

_INNER_FOLDS = 3


@dataclass(frozen=True, repr=False)
class Trial:
    """Models, ready to run on the splits of ``cases``, whose ``X`` has been through ``inputs``."""

    models: Models
    cases: Cases
    plan: Plan
    protocol: Protocol
    augmenter: Any = None
    n_jobs: int | None = None

    @classmethod
    def prepare(
        cls, models: Models, cases: Cases, protocol: Protocol, augmenter: Any, n_jobs: int | None
    ) -> Self:
        """Plan the splits, and do the work that all folds share."""
        plan, cases = make_plan(cases, protocol), replace(cases, X=models.inputs(cases.X))
        if protocol.positive is not None and len(set(cases.labels[plan.tested])) < 2:
            raise ValueError(
                f"the test rows must hold both {protocol.positive!r} and another class"
            )
        models = models.prepared(cases.X) if augmenter is None else models
        return cls(models, cases, plan, protocol, augmenter, n_jobs)

    @property
    def headline(self) -> str:
        return "nested" if self.protocol.nested else self.models.names[0]

    def on_splits(self, splits: list[Split]) -> Self:
        return replace(self, plan=replace(self.plan, splits=splits))

    def for_rows(self, images: Images) -> Images:
        """One picture for each row of ``cases``, given one for each row of the data."""
        return images

    def run(self, *, keep: bool = False) -> list[FoldResult]:
        """Run every split. With ``keep``, the first also returns its fitted headline."""
        splits, start = self.plan.splits, perf_counter()
        results = Parallel(n_jobs=self.n_jobs, return_as="generator")(
            delayed(self._fold)(split, keep and i == 0) for i, split in enumerate(splits)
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
        classes, roles = np.unique(self.cases.labels), {self.headline: "headline"} | folds[0].roles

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

    def _fold(self, split: Split, keep: bool) -> FoldResult:
        cases = self.cases.in_fold(split.fold).assign(group=self.plan.units)
        train, test = cases.subset(split.train), cases.subset(split.test)
        choice = self._choose(train) if self.protocol.nested else None
        if self.augmenter is not None:
            augmenter = clone(self.augmenter)
            X, _ = augmenter.fit_resample(train.X, train.labels)
            train = replace(train, X=X, rows=train.rows.iloc[augmenter.sample_indices_])
        models = self.models if choice is None else self.models.choosing(choice)
        result = models.fit_predict(train, test.unlabelled(), split.fold, keep)
        if choice is not None:
            scored = result.predictions
            chosen = scored[str(choice)] if str(choice) in models.names else scored.pop(str(choice))
            result.choice, result.predictions = choice, {"nested": chosen, **scored}
        return result

    def _choose(self, train: Cases) -> Choice:
        """The choice with the best balanced accuracy in grouped folds of the training rows."""
        splits = draw_splits(train.labels, train.groups, _INNER_FOLDS, self.protocol.seed)
        plan = Plan(splits, train.groups, "inner folds")
        choices = self.models.choices()
        inner = Trial(self.models.trying(choices), train, plan, Protocol(), self.augmenter, 1)
        folds = inner.run()
        return max(choices, key=lambda choice: inner.balanced_accuracy(folds, str(choice)))
