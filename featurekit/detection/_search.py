"""One visit, searched and still in memory: what following its nodules needs."""

from dataclasses import dataclass

from featurekit._core.volumes import Volume
from featurekit.datasets import ListedScan, Visit
from featurekit.detection._detector import NoduleDetector
from featurekit.detection._examine import examine_opened
from featurekit.detection._findings import Finding
from featurekit.detection._studies import study_of


@dataclass(frozen=True, eq=False, repr=False)
class Searched:
    """A scan with its lungs and its nodules.

    Attributes
    ----------
    listed : ListedScan
        The series that was searched.
    scan : Volume
    chest, lungs : Volume
        The part around the lungs in voxels of 2 mm, and on that grid their label image.
    findings : list
        Those that `detect` would list, or the visit's own. Each has a ``point``, a ``side`` and a
        ``patch`` with its mask.
    limits : str
        Why the scan is ``limited``, if it is.
    """

    listed: ListedScan
    scan: Volume
    chest: Volume
    lungs: Volume
    findings: list[Finding]
    limits: str


def search_visit(visit: Visit, detector: NoduleDetector) -> Searched:
    """Read a visit's best series, and find its lungs and, unless it has them, its nodules.

    Parameters
    ----------
    visit : Visit
        From `list_visits`.
    detector : NoduleDetector
        A fitted detector, as from `as_detector`.

    Returns
    -------
    Searched
        The scan, with its lungs and its nodules.
    """
    opened = study_of(visit).open(detector.lung_finder)
    examined, chest = examine_opened(opened, detector), opened.chest
    return Searched(
        listed=opened.series.listed,
        scan=opened.scan,
        chest=chest.coarse,
        lungs=Volume(chest.sides, chest.coarse.affine),
        findings=[each for each in examined.findings if each.is_listed],
        limits=examined.note,
    )
