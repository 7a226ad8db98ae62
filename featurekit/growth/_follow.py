"""From two scans of each patient to what became of their nodules."""

import os
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.cache import Memory
from featurekit._core.messages import Message, log
from featurekit._core.text import counted, option
from featurekit.datasets import Visit, list_visits
from featurekit.detection import as_detector, each_scan
from featurekit.growth._compare import STATUSES, Compared, Labels, compare_pair
from featurekit.growth._pairs import Pair, pairs_across, pairs_within

_NOTICES = {
    "no_diagnosis": (
        "For research only: these are measures, and no diagnosis or advice on follow-up. A nodule "
        "that was found in neither scan is not here."
    ),
    "error_is_a_floor": (
        "The intervals come from single scans that were reconstructed in several ways. A patient "
        "also breathes and lies differently at each visit, so the true error is larger."
    ),
}
_SCANS = ["path", "series", "earlier_path", "earlier_series"]


@dataclass(frozen=True, eq=False, repr=False)
class Growth:
    """What `follow` found.

    Attributes
    ----------
    nodules : DataFrame
        Each nodule's ``status``, its ``change`` of volume and its ``doubling_days`` with their
        intervals, and its point and measures in the later scan. Those in the earlier scan begin
        with ``earlier_``. It is indexed by the rows of ``pairs``.
    pairs : DataFrame
        Every pair of scans, with its ``days``, the ``likeness`` of its lungs, its count of
        ``nodules``, a ``note``, and its ``status``: ``ok``, ``limited``, ``refused`` or ``failed``.
    messages : list of Message
        What the results mean, and what they do not.
    compared : list
        Each pair's masks and pictures. ``compared[0].later.volume()`` is a label image.
    """

    nodules: pd.DataFrame
    pairs: pd.DataFrame
    messages: list[Message]
    compared: list[Compared]

    def save(self, folder: str | os.PathLike[str], *, images: bool = True) -> list[Path]:
        """Write growth.csv, pairs.csv, masks/ and report.html.

        Parameters
        ----------
        folder : path
            Where to write them.
        images : bool
            Whether the report shows pictures of the nodules.

        Returns
        -------
        list of Path
            The files that were written.
        """
        return pkgutil.resolve_name("featurekit.report:write_growth")(self, folder, images=images)

    @property
    def summary(self) -> str:
        """One sentence on what became of the nodules, and one on any pairs that were left out."""
        counts = self.nodules["status"].value_counts()
        n_compared = self.pairs["status"].isin(["ok", "limited"]).sum()
        text = f"{counted(len(self.nodules), 'possible nodule')} in {counted(n_compared, 'pair')}"
        parts = [f"{counts[status]} {status}" for status in STATUSES if status in counts]
        text += f" of scans: {', '.join(parts)}." if parts else " of scans."
        if n_compared < len(self.pairs):
            text += f" Not compared: {counted(len(self.pairs) - n_compared, 'pair')}."
        return text

    def __repr__(self) -> str:
        return "\n".join([self.summary, *(message.text for message in self.messages)])


def follow(
    earlier: Any,
    later: Any = None,
    *,
    days: float | None = None,
    detector: Any = None,
    memory: Memory = None,
    n_jobs: int | None = None,
    **layout: Any,
) -> Growth:
    """Match the nodules of a patient's two scans, measure each in both, and say which have grown.

    Parameters
    ----------
    earlier, later : path, table, Volume, or a dict of volumes
        Scans, as for `detect`. A folder that `detect` wrote, or its nodules.csv, gives those
        nodules as you have corrected them, and no others are searched for. Several scans on each
        side are paired by patient. Without ``later``, ``earlier`` has all the scans of a cohort,
        as for `list_visits`, and each is compared with its patient's next.
    days : float, optional
        Between the earlier and the later scan. By default it comes from their DICOM headers.
    detector : NoduleDetector, or its file
        By default the shipped one.
    memory : path or joblib.Memory, optional
        The cache for each scan's candidates.
    n_jobs : int, optional
        Pairs to work on at once, through joblib. By default, one for every four cores.
    **layout
        For tables, the ``header_row`` and ``decimal`` of `read_features`.

    Returns
    -------
    Growth
        Its ``nodules`` has each nodule's status and change. Its ``save`` writes the report.

    Raises
    ------
    ValueError
        If no pair could be compared, as when two scans do not look like one person's. In a cohort,
        such a pair is recorded, and the others go on.

    Examples
    --------
    >>> from featurekit.datasets import make_follow_up
    >>> scans = make_follow_up()
    >>> growth = follow(scans.earlier, scans.later, days=365)
    >>> growth.nodules["status"].iloc[0]
    'grown'
    """
    if later is not None:
        pairs = pairs_across(list_visits(earlier, **layout), list_visits(later, **layout), days)
    elif days is None:
        pairs = pairs_within(list_visits(earlier, **layout))
    else:
        raise ValueError(
            f"{option('days')} needs both the earlier and the later scans. In one table of all "
            "scans, give each its day in a column day"
        )
    return growth_of(pairs, detector, memory, n_jobs)


def growth_of(pairs: list[Pair], detector: Any, memory: Memory, n_jobs: int | None) -> Growth:
    """Compare each pair."""
    detector = as_detector(detector, memory)
    compared = list(each_scan(compare_pair, [(pair, detector) for pair in pairs], n_jobs))
    if not any(each.later for each in compared):
        first = compared[0].note
        raise ValueError(first if len(pairs) == 1 else f"no pair could be compared. First: {first}")

    table = pd.DataFrame(map(_account, pairs, compared)).astype({"nodules": "Int64"})
    for account in table[table["note"] != ""].itertuples():
        log(Message("pair_status", "warning", account.note), account.patient)
    frames = [each.rows.set_axis([place] * len(each.rows)) for place, each in enumerate(compared)]
    nodules = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
    scans = table.loc[nodules.index]
    nodules = pd.concat([scans[["path", "series", "patient"]], nodules, scans[_SCANS[2:]]], axis=1)
    for prefix in ("", "earlier_"):
        types = {f"{prefix}slice": "Int64", f"{prefix}calcified": "boolean"}
        nodules = nodules.astype(types)
        if not any(table[f"{prefix}series"]):
            del nodules[f"{prefix}series"], table[f"{prefix}series"]
    messages = [Message(code, "note", text) for code, text in _NOTICES.items()]
    return Growth(nodules, table, messages, compared)


def _account(pair: Pair, compared: Compared) -> dict[str, Any]:
    """A pair's row in the table of pairs."""
    names = [*_names(pair.later, compared.later), *_names(pair.earlier, compared.earlier)]
    return {
        "patient": pair.patient,
        **dict(zip(_SCANS, names, strict=True)),
        "days": pair.days,
        "status": compared.status,
        "likeness": compared.likeness,
        "nodules": len(compared.rows) if compared.later else pd.NA,
        "note": compared.note,
    }


def _names(visit: Visit | None, labels: Labels | None) -> tuple[str, str]:
    """The path and the series of the scan that was used."""
    if visit is None:
        return "", ""
    scan = labels.listed if labels else visit.series[0]
    return scan.path, scan.series
