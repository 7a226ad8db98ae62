"""The textbook intervals: DeLong's for an AUC, and the exact one for a share.

Each figure is, to first order, a sum of one term for each row. Terms are added up within patients
before they are squared, which turns DeLong's variance into Obuchowski's, and the binomial variance
into the cluster-robust one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import optimize, special

from featurekit.evaluation._statistics.resampling import (
    CROSS_VALIDATION_VARIANCE,
    training_variance,
)

#: The patients that every tested class needs for these methods, and for a difference in AUC between
#: cross-validated models. benchmarks/intervals.py tests both.
ENOUGH, _ENOUGH_FOR_FOLDS = 30, 5
_Z = special.ndtri(0.975)


class Figure(NamedTuple):
    """An estimate, and its ``terms`` by true class and group.

    ``step`` is how far one typical group of each class could move a mean over classes. A share has
    Kish's effective number of the ``groups`` that it is taken among.
    """

    value: float
    terms: np.ndarray
    step: float = 0.0
    groups: float = 0.0


class Interval(NamedTuple):
    """95% ``bounds`` and the name of their ``method``. A difference may have a ``p_value``."""

    bounds: list[float]
    method: str
    p_value: float = np.nan


class Terms:
    """One model's ``figures``, under the keys of `measure`. Repeats are averaged.

    ``groups`` must be the same for two models that are to be compared.
    """

    def __init__(
        self,
        predictions: pd.DataFrame,
        classes: Sequence[Any],
        groups: pd.Index,
        positive: str | None = None,
        within_site: bool = False,
    ) -> None:
        truth = pd.Index(classes).get_indexer(predictions["label"])
        answers = pd.Index(classes).get_indexer(predictions["predicted"])
        self._cells = truth * len(groups) + groups.get_indexer(predictions["group"])
        self._shape = len(classes), len(groups)
        self._repeats = pd.factorize(predictions["repeat"])[0]
        self._rows = self._summed(np.ones(len(predictions)))
        #: The number of groups in each class.
        self.counts = (self._rows > 0).sum(1)
        self.is_clustered = bool((self._rows.sum(0) > self._repeats.max() + 1).any())

        sites = (
            pd.factorize(predictions["site"])[0] if within_site else np.zeros(len(predictions), int)
        )
        self.figures: dict[Any, Figure] = {}
        for i, name in enumerate(classes):
            scores = predictions[f"score_{name}"].to_numpy(float)
            has_class, is_called = truth == i, answers == i
            self.figures["auc", name] = self._mean(auc_terms, scores, has_class, sites)
            denominators = {
                "sensitivity": has_class,
                "specificity": ~has_class,
                "ppv": is_called,
                "npv": ~is_called,
            }
            for metric, among in denominators.items():
                self.figures[metric, name] = self._share(has_class == is_called, among)
        tested = [name for name, count in zip(classes, self.counts, strict=True) if count]
        step = np.linalg.norm(1 / self.counts[self.counts > 0]) / len(tested)
        for metric in ("auc", "sensitivity", "specificity"):
            values, terms, *_ = zip(*(self.figures[metric, name] for name in tested), strict=True)
            self.figures[metric] = Figure(float(np.mean(values)), np.mean(terms, 0), step)
        self.figures["balanced_accuracy"] = self.figures["sensitivity"]
        self.figures["accuracy"] = self._share(truth == answers, truth >= 0)
        if positive is not None:
            self.figures |= {m: self.figures[m, positive] for m in ("sensitivity", "specificity")}

    @property
    def fewest(self) -> int:
        """The number of groups in the rarest class that was tested."""
        return int(self.counts[self.counts > 0].min())

    def variance(self, terms: np.ndarray) -> float:
        """Obuchowski's (1997) S10 / M + S01 / N + 2 S11 / MN, for any number of classes."""
        n = (self._rows.sum(0) > 0).sum()
        corrections = np.full((len(terms), len(terms)), n / max(1, n - 1))
        np.fill_diagonal(corrections, self.counts / np.maximum(1, self.counts - 1))
        return float((corrections * (terms @ terms.T)).sum())

    def freedom(self, terms: np.ndarray) -> float:
        """Satterthwaite's degrees of freedom, with Kish's effective number of groups in a class."""
        rows, parts = self._rows[self.counts > 0], (terms[self.counts > 0] ** 2).sum(1) + 1e-30
        sizes = np.maximum(1, rows.sum(1) ** 2 / (rows**2).sum(1) - 1)
        return float(parts.sum() ** 2 / (parts**2 / sizes).sum())

    def interval(self, key: Any) -> Interval | None:
        """A figure's interval in a hold-out. None for too few groups, or if none varies it."""
        if key not in self.figures or self.fewest < ENOUGH:
            return None
        value, terms, step, groups = self.figures[key]
        if groups and value in (0, 1):  # Nothing shows how alike a patient's rows are.
            bound = 0.05 ** (1 / groups)
            return Interval([bound, 1.0] if value else [0.0, 1 - bound], "exact")
        plain_variance = (terms.sum(0) ** 2).sum()
        if not plain_variance > 1e-20:
            return None
        quantile = special.stdtrit(self.freedom(terms), 0.975) if self.is_clustered else _Z
        if "auc" in (key, key[0]):
            reach = quantile * np.sqrt(self.variance(terms)) / (value * (1 - value))
            bounds = special.expit(special.logit(value) + np.r_[-reach, reach])
            return Interval(bounds.tolist(), self._method("auc"))
        if not self.is_clustered and not step:
            return Interval(exact_interval(value, value * (1 - value) / plain_variance), "exact")
        # Korn and Graubard's effective number of rows. Few mistakes would understate the variance.
        variance = self.variance(terms) + (step or 1 / groups) ** 2 / 8
        size = value * (1 - value) / variance * (_Z / quantile) ** 2
        return Interval(exact_interval(value, size), self._method(key))

    def difference(self, other: Self, key: str, cross_validated: bool) -> Interval | None:
        """The interval of this figure less that of ``other``, where these methods hold."""
        needed = _ENOUGH_FOR_FOLDS if cross_validated and key == "auc" else ENOUGH
        if key not in self.figures or self.fewest < needed:
            return None
        ours, theirs = self.figures[key], other.figures[key]
        gap, terms = ours.value - theirs.value, ours.terms - theirs.terms
        variance, freedom, method = self.variance(terms), np.inf, self._method(key)
        method += ", widened" if cross_validated else ""
        step = ours.step or 1 / self.counts.sum()
        if key != "auc":  # Models that agree on every patient so far may differ on the next.
            weaker = min(model.figures["auc"].value for model in (self, other))
            variance *= min(training_variance(weaker), 1.7) if cross_validated else 1
            variance += step**2 / 2
        elif cross_validated:  # Good models differ by accidents of training, which few rows hide.
            variance = variance * (CROSS_VALIDATION_VARIANCE + 3 / self.fewest) + (step / 3) ** 2
        if not variance > 1e-20:
            return None
        if cross_validated or self.is_clustered:
            freedom = self.freedom(terms)
        reach = float(special.stdtrit(freedom, 0.975) * np.sqrt(variance))
        p_value = 2 * special.stdtr(freedom, -abs(gap) / np.sqrt(variance))
        return Interval([max(-1, gap - reach), min(1, gap + reach)], method, float(p_value))

    def _method(self, key: Any) -> str:
        if key != "auc":
            return "cluster-robust"
        return "Obuchowski" if self.is_clustered else "DeLong"

    def _summed(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._cells, values, np.prod(self._shape)).reshape(self._shape)

    def _share(self, is_right: np.ndarray, among: np.ndarray) -> Figure:
        rows = self._summed(among).sum(0)
        groups = rows.sum() ** 2 / max(1, (rows**2).sum())
        return self._mean(_share_terms, is_right, among)._replace(groups=float(groups))

    def _mean(self, function: Any, *columns: np.ndarray) -> Figure:
        """A figure's mean over the repeats that have it."""
        values, terms = [], np.zeros(len(self._cells))
        for repeat in range(self._repeats.max() + 1):
            rows = self._repeats == repeat
            value, of_repeat = function(*(column[rows] for column in columns))
            if not np.isnan(value):
                values.append(value)
                terms[rows] = of_repeat
        if not values:
            return Figure(np.nan, np.full(self._shape, np.nan))
        return Figure(float(np.mean(values)), self._summed(terms) / len(values))


def auc_terms(scores: np.ndarray, is_ill: np.ndarray, sites: np.ndarray) -> tuple[float, Any]:
    """The AUC over the pairs from one site, and each row's centred placement value.

    >>> auc_terms(np.array([1, 2, 3, 4]), np.array([False, True, False, True]), np.zeros(4))[0]
    0.75
    """
    won, pairs = np.zeros((2, len(scores)))
    for site in np.unique(sites):
        ill, well = (sites == site) & is_ill, (sites == site) & ~is_ill
        won[ill], won[well] = _below(scores[ill], scores[well]), _below(-scores[well], -scores[ill])
        pairs[ill], pairs[well] = well.sum(), ill.sum()
    total = pairs[is_ill].sum()
    if not total:
        return np.nan, None
    auc = float(won[is_ill].sum() / total)
    return auc, (won - auc * pairs) / total


def _below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How many of ``others`` lie below each value. A tie counts half."""
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / 2


def _share_terms(is_right: np.ndarray, among: np.ndarray) -> tuple[float, Any]:
    if not among.any():
        return np.nan, None
    share = is_right[among].mean()
    return share, among * (is_right - share) / among.sum()


def exact_interval(share: float, size: float) -> list[float]:
    """The mid-p binomial interval of a share between 0 and 1. ``size`` need not be whole.

    >>> np.round(exact_interval(1 / 29, 29), 4).tolist()
    [0.0017, 0.1585]
    """
    hits, misses = share * size, (1 - share) * size

    def beyond(p: float, level: float) -> float:
        tails = special.betainc(hits, misses + 1, p), special.betainc(hits + 1, misses, p)
        return sum(tails) / 2 - level

    low, high = (optimize.brentq(beyond, 0, 1, (level,)) for level in (0.025, 0.975))
    return [min(low, share), max(high, share)]
