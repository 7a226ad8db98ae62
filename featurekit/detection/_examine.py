"""One scan, from its files to its outlined findings. This is what a worker does."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from featurekit._core.devices import NO_MEMORY, suppress_out_of_memory
from featurekit._core.lesions import POINT
from featurekit._core.volumes import Volume
from featurekit.detection._chest import NoLungs
from featurekit.detection._detector import LISTED, NoduleDetector
from featurekit.detection._findings import Finding, given_findings, outlined_findings
from featurekit.detection._limits import searched_litres
from featurekit.detection._lung_mask import LungMask
from featurekit.detection._studies import Opened, Study
from featurekit.detection._views import draw_lungs

_MOST_LISTED, _MOST_LESSER, _LEAST_SHOWN = 100, 5, 0.05


@dataclass(frozen=True, eq=False)
class Examined:
    """What one scan gave. ``candidates`` are its findings and all weaker ones, for a FROC curve.

    ``choice`` is the place of the series that was searched, among those of its study.
    ``empty_marks`` is a sentence on the marks at which the scan shows nothing.
    """

    status: str
    note: str = ""
    choice: int = 0
    findings: list[Finding] = field(default_factory=list)
    candidates: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=[*POINT, "nodule_score"])
    )
    empty_marks: str = ""
    searched_litres: float = np.nan
    lung_mask: LungMask | None = None
    lung_picture: bytes | None = None
    shape: tuple[int, ...] = ()
    affine: np.ndarray | None = None

    def labels(self) -> Volume:
        """A label image on the scan's grid, in which each finding has its number."""
        if self.affine is None:
            raise ValueError(f"this scan was not searched: {self.note}")
        array = np.zeros(self.shape, np.min_scalar_type(len(self.findings)))
        for number, finding in enumerate(self.findings, 1):
            array[finding.box][finding.mask] = number
        return Volume(array, self.affine)

    def lungs(self) -> Volume:
        """A label image on the scan's grid: 1 in the right lung, and 2 in the left."""
        if self.lung_mask is None or self.affine is None:
            raise ValueError(f"this scan was not searched: {self.note}")
        return Volume(self.lung_mask.labels(self.shape, self.affine), self.affine)

    def without_patches(self) -> "Examined":
        return replace(self, findings=[replace(finding, patch=None) for finding in self.findings])


def examine(study: Study, detector: NoduleDetector) -> Examined:
    """Find and outline. A scan that cannot be used gives the reason, and raises nothing."""
    with suppress_out_of_memory():
        try:
            opened = study.open(detector.lung_finder)
        except NoLungs as error:
            return Examined("no lungs", str(error))
        except (ValueError, OSError) as error:
            path = study.choices[0].listed.path
            return Examined("failed", str(error).removeprefix(f"cannot read {path}: "))
        return replace(examine_opened(opened, detector), choice=study.choices.index(opened.series))
    return Examined("failed", NO_MEMORY)


def examine_opened(opened: Opened, detector: NoduleDetector) -> Examined:
    """Search a scan that has been read, unless its nodules are given."""
    if opened.series.given is not None:
        return _examined(opened, given_findings(opened, opened.series.given, detector.outliner))
    ranked = detector.rank(detector.candidates(opened.scan, opened.chest))
    n_listed = (ranked["nodule_score"] >= LISTED).sum()
    count = min(n_listed, _MOST_LISTED) + _MOST_LESSER
    if n_listed > count:
        limit = f"it has {n_listed:,} findings or more, of which the first {count} were outlined"
        opened = replace(opened, limits=[*opened.limits, limit])
    outlined = ranked[:count].query("nodule_score >= @_LEAST_SHOWN")
    findings = outlined_findings(opened, outlined, detector.outliner)
    rows = pd.DataFrame(
        [[*each.point, each.score] for each in findings], columns=[*POINT, "nodule_score"]
    )
    candidates = pd.concat([rows, ranked[len(outlined) :][list(rows)]], ignore_index=True)
    return replace(_examined(opened, findings), candidates=candidates)


def _examined(opened: Opened, findings: list[Finding]) -> Examined:
    scan, chest, limits = opened.scan, opened.chest, opened.limits
    return Examined(
        status="limited" if limits else "ok",
        note="; ".join([*limits, *opened.faults]),
        findings=findings,
        empty_marks=opened.empty_marks(),
        searched_litres=round(searched_litres(chest), 2),
        lung_mask=LungMask.of(chest),
        lung_picture=None if opened.series.listed.has_text else draw_lungs(scan, chest),
        shape=scan.array.shape,
        affine=scan.affine,
    )
