"""Which visits are compared, and how many days lie between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real

import numpy as np

from featurekit._core.text import counted, listing, option
from featurekit.datasets import Visit


@dataclass(frozen=True, eq=False)
class Pair:
    """Two visits of a patient. With a ``fault`` they are not compared, and one may be missing.

    ``are_matched`` says that both have tables, in which one nodule has one ``lesion``.
    """

    earlier: Visit | None
    later: Visit | None
    days: float = np.nan
    fault: str = ""
    are_matched: bool = False

    @property
    def patient(self) -> str:
        return next(visit.patient for visit in (self.later, self.earlier) if visit)


def pairs_across(
    earlier: Sequence[Visit], later: Sequence[Visit], days: float | None
) -> list[Pair]:
    """One visit on each side is a pair, whatever they are called. More are paired by patient."""
    is_number = isinstance(days, Real) and not isinstance(days, bool)
    if days is not None and not (is_number and 0 <= days < np.inf):
        raise ValueError(f"{option('days')} must be a number from 0 up, not {days!r}")
    if len(earlier) == len(later) == 1:
        return [_pair(earlier[0], later[0], days)]
    first, second = _one_each(earlier, "earlier"), _one_each(later, "later")
    if not set(first) & set(second):
        raise ValueError(
            f"no patient has both an earlier scan ({listing(first, 3)}) and a later one "
            f"({listing(second, 3)}). Give a table with a patient and a path for each scan"
        )
    return [_pair(first.get(name), second.get(name), days) for name in first | second]


def pairs_within(visits: Sequence[Visit]) -> list[Pair]:
    """Each of a patient's visits with their next."""
    pairs = [pair for own in _by_patient(visits).values() for pair in _in_turn(own)]
    if all(pair.earlier is None for pair in pairs):
        raise ValueError(
            "no patient has two scans. Give the earlier and the later scans, or a table with a "
            "patient and a path for each scan"
        )
    return pairs


def _by_patient(visits: Sequence[Visit]) -> dict[str, list[Visit]]:
    visits_of = defaultdict(list)
    for visit in visits:
        visits_of[visit.patient].append(visit)
    return visits_of


def _one_each(visits: Sequence[Visit], which: str) -> dict[str, Visit]:
    visits_of = _by_patient(visits)
    for patient, own in visits_of.items():
        if len(own) > 1:
            raise ValueError(
                f"{patient} has {counted(len(own), f'{which} scan')} "
                f"({listing((visit.series[0].path for visit in own), 3)}). Give one, or a table "
                "with a patient and a path for each scan"
            )
    return {patient: own[0] for patient, own in visits_of.items()}


def _fault_of(visit: Visit) -> str:
    """Why none of its series can be read, or nothing."""
    first = visit.series[0]
    return f"{first.path}: {first.fault}" if all(scan.fault for scan in visit.series) else ""


def _pair(earlier: Visit | None, later: Visit | None, days: float | None) -> Pair:
    if earlier is None or later is None:
        return Pair(earlier, later, fault=f"there is no {'later' if earlier else 'earlier'} scan")
    fault = _fault_of(earlier) or _fault_of(later)
    if fault:
        return Pair(earlier, later, fault=fault)
    if days is None and np.isnan(earlier.stated_day) != np.isnan(later.stated_day):
        fault = f"only one scan has a day in a table: give the other one too, or {option('days')}"
        return Pair(earlier, later, fault=fault)
    if days is None:
        days = later.day() - earlier.day()
    if np.isnan(days):
        fault = f"the scans do not both state a date: give {option('days')}"
    elif days < 0:
        fault = f"by its header the later scan is the older: swap them, or give {option('days')}"
    return Pair(earlier, later, np.nan if fault else days, fault)


def _in_turn(visits: list[Visit]) -> Iterator[Pair]:
    readable = [visit for visit in visits if not _fault_of(visit)]
    yield from (Pair(None, visit, fault=_fault_of(visit)) for visit in visits if _fault_of(visit))
    if len(readable) == 1:
        yield Pair(None, readable[0], fault="this patient has no other scan that can be read")
        return
    days = np.array([visit.day() for visit in readable])
    if np.isnan(days).any() or len(set(days)) < len(days):
        fault = "the order of the scans is unknown: give each another day, in a table's column day"
        yield from (Pair(*each, fault=fault) for each in pairwise(readable))
        return
    for first, second in pairwise(days.argsort()):
        yield Pair(readable[first], readable[second], days[second] - days[first])
