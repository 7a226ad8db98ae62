"""Sensitivity against false findings a scan, as LUNA16 scores it (Setio et al., 2017)."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.lesions import POINT
from featurekit._core.text import counted
from featurekit.datasets import ListedScan, read_findings, unlisted_scans
from featurekit.detection._marks import Marks, marks_of

RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)
_RESAMPLES = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Froc:
    """What `froc` found. Printing it gives the figures in a sentence.

    Attributes
    ----------
    curve : DataFrame
        ``false_per_scan`` and ``sensitivity`` at each ``nodule_score``, from the highest down.
    sensitivities : dict
        The curve at 1/8, 1/4, 1/2, 1, 2, 4 and 8 false findings a scan.
    cpm, interval
        Their mean, and its 95% interval from resampling the scans.
    n_scans, n_nodules : int
        How many scans and marked nodules were scored.
    """

    curve: pd.DataFrame
    sensitivities: dict[float, float]
    cpm: float
    interval: tuple[float, float]
    n_scans: int
    n_nodules: int

    def at(self, score: float) -> tuple[int, float]:
        """Read the curve at one threshold.

        Parameters
        ----------
        score : float
            The lowest ``nodule_score`` that counts as a finding.

        Returns
        -------
        n_found : int
            How many of the marked nodules are found.
        false_per_scan : float
            The mean number of false findings in a scan.
        """
        last = self.curve[self.curve["nodule_score"] >= score].iloc[-1]
        return round(last["sensitivity"] * self.n_nodules), float(last["false_per_scan"])

    def __repr__(self) -> str:
        (found, false), (low, high) = self.at(0.5), self.interval
        text = (
            f"Of {counted(self.n_nodules, 'marked nodule')} in {counted(self.n_scans, 'scan')}, "
            f"{found:,} {'is' if found == 1 else 'are'} listed, with {false:.2f} false findings a "
            f"scan. The CPM is {self.cpm:.3f} (95% interval {low:.3f} to {high:.3f})."
        )
        if self.n_nodules < 50:
            text += (
                " So few nodules prove little, whatever the interval: one more or less can move "
                f"the CPM by {1 / self.n_nodules:.2f}."
            )
        return text


def froc(
    findings: Any,
    marks: Any,
    ignore: Any = None,
    *,
    scans: Sequence[str] = (),
    seed: int = 0,
) -> Froc:
    """Score findings against marked nodules.

    A finding within a nodule's radius hits it. Further hits count for nothing, as do those on a
    mark to ``ignore``. A mark without a diameter has one of 10 mm.

    Parameters
    ----------
    findings : path or DataFrame
        ``x_mm, y_mm, z_mm``, ``nodule_score``, and ``path``, ``seriesuid`` or ``patient`` to name
        the scan. LUNA16's ``coordX, coordY, coordZ`` and ``probability`` serve too.
    marks, ignore : path or DataFrame
        ``x_mm, y_mm, z_mm``, ``diameter_mm``, and ``path``, ``seriesuid`` or ``patient``.
    scans : names
        The scans that were searched, or at least those in which nothing was found. Marks of any
        others are then left out, with a note. By default, every scan counts that has a finding
        or a mark.
    seed : int
        For the interval.

    Returns
    -------
    Froc
        The share of the nodules that is found, at each rate of false findings.

    Examples
    --------
    >>> point = {"patient": "a", "y_mm": 0, "z_mm": 0}
    >>> found = pd.DataFrame(point | {"x_mm": [1, 50], "nodule_score": [0.9, 0.6]})
    >>> froc(found, pd.DataFrame(point | {"x_mm": [0, 99], "diameter_mm": 6})).cpm
    0.5
    """
    listed, found = read_findings(findings)
    if isinstance(scans, str | os.PathLike):
        raise ValueError("scans must be a list of names, and not one name or a file")
    if len(scans):
        names = dict.fromkeys(map(str, scans))
        others = [ListedScan(n, n) for n in names if not any(s.goes_by(n) for s in listed)]
    else:
        others = unlisted_scans(marks, listed)
    listed += others
    found += [np.empty((0, 4))] * len(others)
    tables = [pd.DataFrame(own, columns=[*POINT, "nodule_score"]) for own in found]
    return froc_of(tables, marks_of(listed, marks, ignore), seed)


def froc_of(findings: Sequence[pd.DataFrame], marks: Sequence[Marks], seed: int = 0) -> Froc:
    """`froc`, from each scan's own findings and marks."""
    events = []  # The scan, the score, and whether it is a nodule's best hit.
    for scan, (found, own) in enumerate(zip(findings, marks, strict=True)):
        points, scores = found[POINT].to_numpy(float), found["nodule_score"].to_numpy(float)
        events += [(scan, scores[hit].max(), 1) for hit in own.hits(points).T if hit.any()]
        events += [(scan, score, 0) for score in scores[own.are_false(points)]]
    table = np.array(sorted(events, key=lambda event: -event[1]), float).reshape(-1, 3)
    owners, scores, is_hit = table[:, 0].astype(int), table[:, 1], table[:, 2]
    ends = np.flatnonzero(np.diff(scores, append=-np.inf) != 0)  # Equal scores come in together.
    counts = np.array([len(own.nodules) for own in marks])

    if not counts.any():
        raise ValueError("no nodule is marked in these scans, so there is no sensitivity")

    def curve(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        false, true = (
            np.r_[0, np.cumsum(weights[owners] * side)[ends]] for side in (1 - is_hit, is_hit)
        )
        return false / weights.sum(), true / (weights @ counts)

    n = len(marks)
    drawn = np.random.default_rng(seed).multinomial(n, np.full(n, 1 / n), _RESAMPLES)
    cpms = [np.interp(RATES, *curve(weights)).mean() for weights in drawn if weights @ counts]
    rates, found_shares = curve(np.ones(n))
    sensitivities = np.interp(RATES, rates, found_shares)
    low, high = np.percentile(cpms, (2.5, 97.5)).tolist()
    return Froc(
        pd.DataFrame(
            {
                "nodule_score": np.r_[np.inf, scores[ends]],
                "false_per_scan": rates,
                "sensitivity": found_shares,
            }
        ),
        dict(zip(RATES, sensitivities.tolist(), strict=True)),
        float(sensitivities.mean()),
        (low, high),
        n,
        int(counts.sum()),
    )
