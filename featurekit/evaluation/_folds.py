"""Running models on splits. This is the only place where training and test rows meet."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import recall_score
from sklearn.utils.parallel import Parallel, delayed

from featurekit._core.progress import progress
from featurekit.evaluation._cases import take
from featurekit.evaluation._models import FoldResult, Models, Rows, Scored, Unlabelled
from featurekit.evaluation._plan import Split, grouped_folds

INNER_FOLDS = 3


@dataclass(frozen=True)
class Runner:
    """Models, and how each fold treats them."""

    models: Models
    augmenter: Any = None
    nested: bool = False
    seed: int = 0
    n_jobs: int | None = None

    @property
    def headline(self) -> str:
        return "nested" if self.nested else self.models.names[0]

    def run(self, rows: Rows, splits: list[Split], *, keep: bool = False) -> list[FoldResult]:
        """Run every split. With ``keep``, the first also returns its fitted headline."""
        results = Parallel(n_jobs=self.n_jobs, return_as="generator")(
            delayed(self._fold)(rows, split, keep and i == 0) for i, split in enumerate(splits)
        )
        return list(progress(results, "Folds", total=len(splits), unit="fold"))

    def _fold(self, rows: Rows, split: Split, keep: bool) -> FoldResult:
        train = rows[split.train]
        choice = self._choose(train) if self.nested else None
        if self.augmenter is not None:
            augmenter = clone(self.augmenter)
            X, y = augmenter.fit_resample(train.X, train.y)
            train = Rows(X, np.asarray(y), train.groups[augmenter.sample_indices_], None)
        index = None if rows.index is None else rows.index[split.test]
        test = Unlabelled(take(rows.X, split.test), index, split.fold)
        result = self.models.fit_predict(train, test, keep=keep)
        if choice is not None:
            result.choice = choice
            result.predictions = {"nested": result.predictions[choice], **result.predictions}
        return result

    def _choose(self, train: Rows) -> str:
        """The model with the best balanced accuracy in grouped folds of the training rows."""
        splits = grouped_folds(train.y, train.groups, INNER_FOLDS, self.seed)
        inner = replace(self, models=self.models.without_controls(), nested=False, n_jobs=1)
        results = inner.run(train, splits)
        return max(self.models.names, key=lambda n: balanced_accuracy(train.y, splits, results, n))


def balanced_accuracy(
    y: np.ndarray, splits: list[Split], results: list[FoldResult], model: str
) -> float:
    """One model's balanced accuracy over all test rows."""
    truth = np.concatenate([y[split.test] for split in splits])
    predicted = np.concatenate([result.predictions[model].labels for result in results])
    return recall_score(truth, predicted, labels=np.unique(truth), average="macro")


def prediction_frame(
    classes: np.ndarray, splits: list[Split], results: list[FoldResult]
) -> pd.DataFrame:
    """One line for each model and test row, indexed by the row."""

    def lines(split: Split, model: str, scored: Scored) -> pd.DataFrame:
        columns = {"repeat": split.repeat, "fold": split.fold, "model": model}
        columns["predicted"] = scored.labels
        for kind, values in (("score", scored.scores), ("probability", scored.probabilities)):
            if values is not None:
                columns |= {
                    f"{kind}_{c}": values[:, i].astype(float) for i, c in enumerate(classes)
                }
        return pd.DataFrame(columns, index=split.test)

    return pd.concat(
        lines(split, model, result.predictions[model])
        for model in results[0].predictions
        for split, result in zip(splits, results, strict=True)
    )
