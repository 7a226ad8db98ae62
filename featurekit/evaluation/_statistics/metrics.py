"""Figures of merit, computed for many weightings of the groups at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from featurekit._core.question import Question
from featurekit.models import Pooling

METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "sensitivity", "specificity", "auc")
_VALUES_AT_ONCE = 2_000_000

#: Keys are the names in ``METRICS``, and ``(name, class)`` for one class against the rest.
Measured = dict[Any, np.ndarray]


class Scoring(NamedTuple):
    """How predictions become figures. ``seed`` is the bootstrap's."""

    classes: Sequence[Any]
    question: Question
    specificity: float
    seed: int


class Tally(NamedTuple):
    """All that the figures need of some predictions. Axes run from repeats to weightings.

    ``confusion`` has the true and the predicted class between them, ``auc`` the class, and ``roc``
    the specificity at which the positive class's sensitivity was read.
    """

    confusion: np.ndarray
    auc: np.ndarray
    roc: np.ndarray

    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: its hits, its rows, and the rows that were given its name."""
        matrix = self.confusion
        return np.einsum("riib->rib", matrix), matrix.sum(2), matrix.sum(1)


def tally(
    predictions: pd.DataFrame,
    classes: Sequence[Any],
    weights: pd.DataFrame,
    positive: str | None = None,
    specificities: Any = 0.9,
    within_site: bool = False,
) -> Tally:
    """Count one model's predictions under each column of ``weights``, which is indexed by group.

    ``specificities`` is one number, or rows that hold one for each column. With ``within_site``,
    an AUC is taken over the pairs of rows that come from one site.
    """
    wanted = np.atleast_2d(specificities) + np.zeros(weights.shape[1])
    count = _tally_within_sites if within_site else _tally
    by_repeat = predictions.groupby("repeat")
    repeats = [count(rows, classes, weights, positive, wanted) for _, rows in by_repeat]
    return Tally(*map(np.stack, zip(*repeats, strict=True)))


@np.errstate(invalid="ignore")
def _tally_within_sites(predictions: pd.DataFrame, *others: Any) -> tuple[np.ndarray, ...]:
    sites = [_tally(rows, *others) for _, rows in predictions.groupby("site")]
    confusion, auc, roc = map(np.stack, zip(*sites, strict=True))
    actual = confusion.sum(2)
    pairs = actual * (actual.sum(1, keepdims=True) - actual)
    return confusion.sum(0), np.nansum(auc * pairs, 0) / pairs.sum(0), roc[0] * np.nan


@np.errstate(invalid="ignore")
def _tally(
    predictions: pd.DataFrame,
    classes: Sequence[Any],
    weights: pd.DataFrame,
    positive: str | None,
    specificities: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    group, matrix = weights.index.get_indexer(predictions["group"]), weights.to_numpy(float)
    truth, predicted = (
        pd.Index(classes).get_indexer(predictions[c]) for c in ("label", "predicted")
    )

    def bins(index: np.ndarray, n_bins: int, where: Any = slice(None)) -> sparse.csr_array:
        """How many rows each group has in each bin."""
        entries = np.ones(len(index[where])), (index[where], group[where])
        return sparse.csr_array(entries, shape=(n_bins, len(matrix)))

    n, n_weightings = len(classes), matrix.shape[1]
    confusion = (bins(truth * n + predicted, n * n) @ matrix).reshape(n, n, -1)
    auc, roc = np.empty((n, n_weightings)), np.full(specificities.shape, np.nan)
    for i, name in enumerate(classes):
        step = _roc_steps(predictions[f"score_{name}"].to_numpy(), truth == i)
        sides = [bins(step, step.max() + 1, side) for side in (truth == i, truth != i)]
        width = max(1, _VALUES_AT_ONCE // (step.max() + 1))
        for start in range(0, n_weightings, width):
            some = slice(start, start + width)
            true, false = (side @ matrix[:, some] for side in sides)
            true, false = true / true.sum(0), false / false.sum(0)
            found = true.cumsum(0)
            auc[i, some] = (false * (found - true / 2)).sum(0)
            if name == positive:
                kept = 1 - false.cumsum(0) + 1e-9
                roc[:, some] = [(found * (kept >= row)).max(0) for row in specificities[:, some]]
    return confusion, auc, roc


def _roc_steps(scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Each row's step of the ROC curve. Tied rows share one, as does a run of rows of one kind."""
    level = np.unique(-scores, return_inverse=True)[1]
    share = np.bincount(level, is_positive) / np.bincount(level)
    turns = (np.diff(share, prepend=share[0]) != 0) | (share % 1 > 0)
    return turns.cumsum()[level]


@np.errstate(invalid="ignore", divide="ignore")
def measure(
    hits: np.ndarray,
    actual: np.ndarray,
    called: np.ndarray,
    auc: np.ndarray,
    at_specificity: np.ndarray,
    classes: Sequence[Any],
    positive: str | None = None,
) -> Measured:
    """The figures of a `Tally`. Repeats are measured apart and averaged.

    With ``positive``, sensitivity and specificity are that class's, not averages, and
    ``sensitivity_at_specificity`` is added.
    """
    total = actual.sum(1, keepdims=True)
    per_class = {
        "sensitivity": hits / actual,
        "specificity": 1 - (called - hits) / (total - actual),
        "f1": 2 * hits / (actual + called),
        "auc": auc,
        "ppv": hits / called,
        "npv": 1 - (actual - hits) / (total - called),
    }
    present = actual > 0
    mean = {m: values.sum(1, where=present) / present.sum(1) for m, values in per_class.items()}
    found: Measured = {} if positive is None else {"sensitivity_at_specificity": at_specificity}
    found |= {(m, c): v[:, i] for m, v in per_class.items() for i, c in enumerate(classes)}
    found |= {"accuracy": hits.sum(1) / total[:, 0], "balanced_accuracy": mean["sensitivity"]}
    found |= {"macro_f1": mean["f1"], "auc": mean["auc"]}
    for metric in ("sensitivity", "specificity"):
        found[metric] = mean[metric] if positive is None else found[metric, positive]
    # A repeat that tests no row of a class has no figure for it.
    values = np.stack(list(found.values()))
    means = np.nansum(values, 1) / (~np.isnan(values)).sum(1)
    # Repeats that agree keep their figure to the last digit, so that chance stays chance.
    return dict(zip(found, np.where(np.ptp(values, 1) == 0, values[:, 0], means), strict=True))


def by_group(predictions: pd.DataFrame, classes: Sequence[Any], question: Question) -> pd.DataFrame:
    """One line for each group and repeat. Its label is the most suspicious of its rows'.

    Rows with a ``flag`` are pooled as `predict` pools them.
    """
    ranks = dict(zip(classes, question.ranks(classes), strict=True))
    pooling = Pooling(question, np.array(classes), [f"score_{name}" for name in classes])
    tables = []
    for repeat, rows in predictions.groupby("repeat"):
        answers = pooling.answers(rows, "group")
        labels = rows[["group", "label"]].assign(rank=rows["label"].map(ranks))
        worst_first = labels.sort_values(["rank", "label"], ascending=[False, True])
        label = worst_first.groupby("group")["label"].first()
        tables.append(answers.assign(repeat=repeat, group=answers.index, label=label))
    return pd.concat(tables, ignore_index=True)


def log_loss(predictions: pd.DataFrame, classes: Sequence[Any]) -> float | None:
    """The mean cross-entropy in nats, or None for a model without probabilities."""
    probabilities = predictions.reindex(columns=[f"probability_{c}" for c in classes]).to_numpy(
        float
    )
    if np.isnan(probabilities).any():
        return None
    of_truth = probabilities[
        np.arange(len(predictions)), pd.Index(classes).get_indexer(predictions["label"])
    ]
    return float(-np.log(np.clip(of_truth, 1e-15, None)).mean())
