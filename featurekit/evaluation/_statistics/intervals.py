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
        lines: pd.DataFrame,
        classes: Sequence[Any],
        bootstrap: GroupBootstrap,
        positive: str | None = None,
        specificity: float = 0.9,
        within_site: bool = False,
    ) -> None:
        self._classes, self._positive = classes, positive
        self._scores = np.sort(lines[[f"score_{c}" for c in classes]].to_numpy(float), axis=0)
        # A control that gives every row one answer will give it to an unseen group too.
        is_control = lines["role"].iloc[0] in CONTROL_ROLES
        self._is_constant = is_control and not np.ptp(self._scores, axis=0).any()
        self._shares = bootstrap.unseen_shares(lines, classes) * (not self._is_constant)

        # The ROC curve is also read as it would be with an unseen negative first, and last.
        share = self._shares[[name != positive for name in classes]].max(0)
        wanted = (specificity - np.outer([specificity, 0, 1], share)) / (1 - share)
        self._tally = tally(lines, classes, bootstrap.weights, positive, wanted, within_site)
        seen = Tally(*(part[..., :1] for part in self._tally))
        found = measure(*seen.counts(), seen.auc, seen.roc[:, 0], classes, positive)
        self.estimates = {key: float(values[0]) for key, values in found.items()}
        self._is_folded = bootstrap.cross_validated
        # Cross-validated resamples keep all their spread at chance, and less towards an AUC of 1.
        kept = training_variance(self.estimates["auc"]) / CROSS_VALIDATION_VARIANCE
        self._spread = np.sqrt(kept) if self._is_folded else 1.0
        self._terms = Terms(lines, classes, bootstrap.weights.index, positive, within_site)

    def intervals(self) -> dict[Any, Interval]:
        """The interval of each figure."""
        worst, best = (self._draws(right, self._spread) for right in (False, True))
        is_standard = not (self._is_folded or self._is_constant)
        return {
            key: (is_standard and self._terms.interval(key)) or Interval(bounds, BOOTSTRAP)
            for key, bounds in _bounds(self.estimates, worst, best).items()
        }

    def lead_intervals(self, other: Self, keys: Sequence[str]) -> dict[str, Interval]:
        """The intervals of these figures less those of ``other``, which has the same bootstrap."""
        leads = {key: self.estimates[key] - other.estimates[key] for key in keys}
        if self._equals(other):
            return {key: Interval([lead, lead], "identical", 1.0) for key, lead in leads.items()}
        found = self._resampled_leads(other, leads)
        for key in keys:
            if not (self._is_constant or other._is_constant):
                found[key] = self._terms.lead(other._terms, key, self._is_folded) or found[key]
            elif not self._is_folded and (own := self._terms.interval(key)) and other._is_constant:
                moved = [bound - other.estimates[key] for bound in own.bounds]
                found[key] = own._replace(bounds=moved, p_value=found[key].p_value)
        return found

    def _resampled_leads(self, other: Self, leads: dict[str, float]) -> dict[str, Interval]:
        """The unseen group is one that only one of two models gets right.

        It joins half of the resamples, as in the mid-p McNemar test. Two good models differ mostly
        by accidents of training, so the resamples keep all their spread.
        """
        spread, joins = 1.0, 0.5
        if self._is_constant or other._is_constant:  # Then this is one model's own interval, moved.
            spread, joins = min(self._spread, other._spread), 1.0

        def gaps(right: bool) -> Iterator[Measured]:
            draws = self._draws(right, spread, joins), other._draws(not right, spread, joins)
            return ({key: a[key] - b[key] for key in leads} for a, b in zip(*draws, strict=True))

        worst, best, found = list(gaps(False)), list(gaps(True)), {}
        for key, bounds in _bounds(leads, worst, best).items():
            below = max(np.sum(draw[key][1:] <= 0) for draw in worst)
            above = max(np.sum(draw[key][1:] >= 0) for draw in best)
            p_value = min(1.0, 2 * (1 + min(below, above)) / (1 + N_RESAMPLES))
            found[key] = Interval(bounds, BOOTSTRAP, np.nan if np.isnan(leads[key]) else p_value)
        return found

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
        for own in np.eye(len(offered), dtype=bool):
            # Each unseen group takes the place of a share of its class's answers.
            shares = offered * (own[:, None] | by_chance)
            rows = shares * actual
            others = rows.sum(1, keepdims=True) - rows
            replaced = np.einsum("ib,rijb->rjb", shares, drawn.confusion)
            part = 1 - (1 - shares) * (1 - others / np.where(rest > 0, rest, 1))
            roc = drawn.roc[:, 0 if is_positive @ own else 2 if right else 1]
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
