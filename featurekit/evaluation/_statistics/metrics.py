"""Figures of merit, computed for many weightings of the groups at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from featurekit._core.pooling import pool

METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "sensitivity", "specificity", "auc")


def measure(
    lines: pd.DataFrame,
    classes: Sequence[Any],
    weights: pd.DataFrame,
    positive: str | None = None,
    specificity: float = 0.9,
) -> dict[Any, np.ndarray]:
    """Measure one model's predictions under each column of ``weights``, which is indexed by group.

    Keys are the names in ``METRICS``, and ``(name, class)`` for one class against the rest. Repeats
    are measured apart and averaged. With ``positive``, sensitivity and specificity are that
    class's, not averages, and ``sensitivity_at_specificity`` is read from its ROC curve.
    """
    step = max(1, 2_000_000 // len(lines))
    repeats = []
    for _, part in lines.groupby("repeat"):
        chunks = [
            _figures(part, classes, weights.iloc[:, start : start + step], positive, specificity)
            for start in range(0, weights.shape[1], step)
        ]
        repeats.append({key: np.concatenate([c[key] for c in chunks]) for key in chunks[0]})
    # A resample can miss all of a class's groups in one hold-out, and then has no figure there.
    stacked = {key: np.ma.masked_invalid([r[key] for r in repeats]) for key in repeats[0]}
    return {key: values.mean(axis=0).filled(np.nan) for key, values in stacked.items()}


@np.errstate(invalid="ignore", divide="ignore")
def _figures(
    lines: pd.DataFrame,
    classes: Sequence[Any],
    weights: pd.DataFrame,
    positive: str | None,
    specificity: float,
) -> dict[Any, np.ndarray]:
    group, matrix = weights.index.get_indexer(lines["group"]), weights.to_numpy(float)
    truth, predicted = (pd.Index(classes).get_indexer(lines[c]) for c in ("label", "predicted"))

    def totals(bins: np.ndarray, n_bins: int, where: Any = slice(None)) -> np.ndarray:
        """The weight that falls in each bin: (n_bins, weightings)."""
        entries = np.ones(len(bins[where])), (bins[where], group[where])
        return sparse.csr_array(entries, shape=(n_bins, len(matrix))) @ matrix

    n = len(classes)
    confusion = totals(truth * n + predicted, n * n).reshape(n, n, -1)
    hits, actual, called = np.einsum("iib->ib", confusion), confusion.sum(1), confusion.sum(0)
    total = actual.sum(0)
    per_class = {
        "sensitivity": hits / actual,
        "specificity": 1 - (called - hits) / (total - actual),
        "f1": 2 * hits / (actual + called),
        "auc": np.empty_like(hits),
    }
    figures: dict[Any, np.ndarray] = {}
    for i, name in enumerate(classes):
        levels, level = np.unique(-lines[f"score_{name}"].to_numpy(), return_inverse=True)
        true, false = (totals(level, len(levels), side) for side in (truth == i, truth != i))
        true, false = true / actual[i], false / (total - actual[i])
        found = true.cumsum(0)
        per_class["auc"][i] = (false * (found - true / 2)).sum(0)
        if name == positive:
            allowed = false.cumsum(0) <= 1 - specificity + 1e-9
            figures["sensitivity_at_specificity"] = (found * allowed).max(0)

    present = np.unique(truth)
    mean = {metric: values[present].mean(0) for metric, values in per_class.items()}
    figures |= {(m, c): values[i] for m, values in per_class.items() for i, c in enumerate(classes)}
    figures |= {"accuracy": hits.sum(0) / total, "balanced_accuracy": mean["sensitivity"]}
    figures |= {"macro_f1": mean["f1"], "auc": mean["auc"]}
    for metric in ("sensitivity", "specificity"):
        figures[metric] = mean[metric] if positive is None else figures[metric, positive]
    return figures


def by_group(lines: pd.DataFrame, classes: Sequence[Any], highest: str | None) -> pd.DataFrame:
    """One line for each group and repeat, with the label ``highest`` if any of its rows has it."""
    frames = []
    for repeat, own in lines.groupby("repeat"):
        pooled = pool(own[[f"score_{c}" for c in classes]], own["group"], classes, highest)
        ranked = own.sort_values("label", key=lambda labels: labels != highest)
        labels = ranked.groupby("group")["label"].first()
        frames.append(pooled.assign(repeat=repeat, group=pooled.index, label=labels))
    return pd.concat(frames, ignore_index=True)


def log_loss(lines: pd.DataFrame, classes: Sequence[Any]) -> float | None:
    """The mean cross-entropy in nats, or None for a model without probabilities."""
    probabilities = lines.reindex(columns=[f"probability_{c}" for c in classes]).to_numpy(float)
    if np.isnan(probabilities).any():
        return None
    of_truth = probabilities[np.arange(len(lines)), pd.Index(classes).get_indexer(lines["label"])]
    return float(-np.log(np.clip(of_truth, 1e-15, None)).mean())
