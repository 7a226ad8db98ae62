"""95% intervals: the standard ones where they hold, and else from resampled groups.

Resamples only reweigh what was seen, so six hits of six would always be six of six. Each lower
bound therefore adds a group that the model gets wrong, and each upper bound one that it gets right,
in the class where that matters most. For a sensitivity in a hold-out with one row a group, this is
the Clopper-Pearson interval.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from featurekit.evaluation._models import CONTROL_ROLES
from featurekit.evaluation._statistics.metrics import Measured, Tally, measure, tally
from featurekit.evaluation._statistics.resampling import (
    CROSS_VALIDATION_VARIANCE,
    N_RESAMPLES,
    GroupBootstrap,
    training_variance,
)
from featurekit.evaluation._statistics.standard import Interval, Terms

BOOTSTRAP = "bootstrap"


class Resampled:
    """One model's predictions under a bootstrap's weights. ``estimates`` are its plain figures."""

    def __init__(
        self,
        predictions: pd.DataFrame,
        classes: Sequence[Any],
        bootstrap: GroupBootstrap,
        positive: str | None = None,
        specificity: float = 0.9,
        within_site: bool = False,
    ) -> None:
        self._classes, self._positive = classes, positive
        self._is_cross_validated = bootstrap.cross_validated
        scores = predictions[[f"score_{name}" for name in classes]].to_numpy(float)
        self._scores = np.sort(scores, axis=0)

        # A control that gives every row one answer will give it to an unseen group too.
        is_control = predictions["role"].iloc[0] in CONTROL_ROLES
        self._is_constant = is_control and not np.ptp(self._scores, axis=0).any()
        self._shares = bootstrap.unseen_shares(predictions, classes) * (not self._is_constant)

        # The ROC curve is also read as it would be with an unseen negative first, and last.
        share = self._shares[[name != positive for name in classes]].max(axis=0)
        wanted = (specificity - np.outer([specificity, 0, 1], share)) / (1 - share)
        self._tally = tally(predictions, classes, bootstrap.weights, positive, wanted, within_site)
        seen = Tally(*(part[..., :1] for part in self._tally))
        measured = measure(*seen.counts(), seen.auc, seen.roc[:, 0], classes, positive)
        self.estimates = {key: float(values[0]) for key, values in measured.items()}

        # Cross-validated resamples keep all their spread at chance, and less towards an AUC of 1.
        kept_variance = training_variance(self.estimates["auc"]) / CROSS_VALIDATION_VARIANCE
        self._spread = np.sqrt(kept_variance) if self._is_cross_validated else 1.0
        self._terms = Terms(predictions, classes, bootstrap.weights.index, positive, within_site)

    def intervals(self) -> dict[Any, Interval]:
        """The interval of each figure."""
        worst, best = self._draws(False, self._spread), self._draws(True, self._spread)
        may_be_standard = not (self._is_cross_validated or self._is_constant)
        intervals = {}
        for key, bounds in _bounds(self.estimates, worst, best).items():
            standard = self._terms.interval(key) if may_be_standard else None
            intervals[key] = standard or Interval(bounds, BOOTSTRAP)
        return intervals

    def difference_intervals(self, other: Self, keys: Sequence[str]) -> dict[str, Interval]:
        """The intervals of these figures less those of ``other``, which has the same bootstrap."""
        differences = {key: self.estimates[key] - other.estimates[key] for key in keys}
        if self._equals(other):
            return {
                key: Interval([value, value], "identical", 1.0)
                for key, value in differences.items()
            }
        resampled = self._resampled_differences(other, differences)
        return {
            key: self._standard_difference(other, key, interval.p_value) or interval
            for key, interval in resampled.items()
        }

    def _standard_difference(self, other: Self, key: str, p_value: float) -> Interval | None:
        """The textbook interval of a difference, if one holds. ``p_value`` is the bootstrap's."""
        if not self._is_constant and not other._is_constant:
            return self._terms.difference(other._terms, key, self._is_cross_validated)
        if self._is_cross_validated or not other._is_constant:
            return None
        interval = self._terms.interval(key)  # Less a constant, it is only moved.
        if interval is None:
            return None
        moved = [bound - other.estimates[key] for bound in interval.bounds]
        return Interval(moved, interval.method, p_value)

    def _resampled_differences(
        self, other: Self, differences: dict[str, float]
    ) -> dict[str, Interval]:
        """The unseen group is one that only one of two models gets right.

        It joins half of the resamples, as in the mid-p McNemar test. Two good models differ mostly
        by accidents of training, so the resamples keep all their spread.
        """
        spread, joins = 1.0, 0.5
        if self._is_constant or other._is_constant:  # Then this is one model's own interval, moved.
            spread, joins = min(self._spread, other._spread), 1.0

        def draw(right: bool) -> list[Measured]:
            ours, theirs = self._draws(right, spread, joins), other._draws(not right, spread, joins)
            pairs = zip(ours, theirs, strict=True)
            return [{key: a[key] - b[key] for key in differences} for a, b in pairs]

        worst, best = draw(False), draw(True)
        intervals = {}
        for key, bounds in _bounds(differences, worst, best).items():
            n_below = max(np.sum(drawn[key][1:] <= 0) for drawn in worst)
            n_above = max(np.sum(drawn[key][1:] >= 0) for drawn in best)
            p_value = min(1.0, 2 * (1 + min(n_below, n_above)) / (1 + N_RESAMPLES))
            is_defined = not np.isnan(differences[key])
            intervals[key] = Interval(bounds, BOOTSTRAP, p_value if is_defined else np.nan)
        return intervals

    def _equals(self, other: Self) -> bool:
        """Whether both gave the same scores, and the same answers in each group."""
        ours, theirs = ((m._scores, m._tally.confusion, m._tally.auc) for m in (self, other))
        pairs = zip(ours, theirs, strict=True)
        return all(a.shape == b.shape and np.allclose(a, b, equal_nan=True) for a, b in pairs)

    def _draws(self, right: bool, spread: float, joins: float = 1) -> Iterator[Measured]:
        """The figures with an unseen group, all ``right`` or all wrong, in each class in turn."""
        drawn = Tally(*(x[..., :1] + spread * (x - x[..., :1]) for x in self._tally))
        hits, actual, called = drawn.counts()
        rest = actual.sum(1, keepdims=True) - actual
        # Among groups that are ranked perfectly, the worst to expect is one that ranks at chance.
        reach = np.clip(right - drawn.auc, -0.5, 0.5)
        offered = self._shares * (np.arange(1 + N_RESAMPLES) <= joins * N_RESAMPLES)
        # Each other class, of n groups, has one too in 1 of n + 1 resamples. Without that, a mean
        # over several classes of very few groups would vary too little.
        by_chance = np.random.default_rng(0).random(offered.shape) < self._shares.mean(1)[:, None]
        is_positive = np.array([name == self._positive for name in self._classes])
        for is_this_class in np.eye(len(offered), dtype=bool):
            # Each unseen group takes the place of a share of its class's answers.
            shares = offered * (is_this_class[:, None] | by_chance)
            rows = shares * actual
            others = rows.sum(1, keepdims=True) - rows
            replaced = np.einsum("ib,rijb->rjb", shares, drawn.confusion)
            part = 1 - (1 - shares) * (1 - others / np.where(rest > 0, rest, 1))
            # The three readings: as it is, and with an unseen negative first, and last.
            with_negative = 2 if right else 1
            roc = drawn.roc[:, 0 if is_positive @ is_this_class else with_negative]
            yield measure(
                hits + shares * (right * actual - hits),
                actual,
                # Where one is wrong, each other class allows for being the one that was named.
                called - replaced + (rows if right else others),
                drawn.auc + part * reach,
                roc + is_positive @ shares * (right - roc),
                self._classes,
                self._positive,
            )


def _bounds(
    estimates: dict[Any, float], worst: Iterable[Measured], best: Iterable[Measured]
) -> dict[Any, list[float]]:
    """The lowest 2.5th percentile of ``worst`` and the highest 97.5th of ``best``.

    They hold the estimate, and equal it where only rounding sets them apart.
    """
    seen = np.array(list(estimates.values()))

    def percentiles(draws: Iterable[Measured], level: float) -> np.ndarray:
        found = [np.quantile([d[key][1:] for key in estimates], level, axis=1) for d in draws]
        return np.vstack([seen, np.where(abs(found - seen) < 1e-9, seen, found)])

    low, high = percentiles(worst, 0.025).min(0), percentiles(best, 0.975).max(0)
    return dict(zip(estimates, np.column_stack([low, high]).tolist(), strict=True))
