"""From rows to patients. One who has several lesions is one patient, with one outcome."""

import logging
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.cache import Memory
from featurekit._core.cells import as_measurements
from featurekit._core.grouping import numbered
from featurekit._core.lesions import DIAMETER, SIZE_FEATURE
from featurekit._core.shipped import OUTLINER
from featurekit._core.text import counted, listing, option
from featurekit.datasets import find_column

logger = logging.getLogger("featurekit")

#: As the name of a column of sizes: each lesion's diameter is measured in its image.
MEASURED = "(measured)"
#: The columns that are a table's sizes by default, best first: ours, and those of pyradiomics.
USUAL_SIZES = (
    DIAMETER,
    SIZE_FEATURE,
    "original_shape_MeshVolume",
    "original_shape_VoxelVolume",
    "original_shape_Maximum3DDiameter",
    "original_shape_Maximum2DDiameterSlice",
)


@dataclass(frozen=True, repr=False)
class Patients:
    """One row for each patient."""

    #: What the model is given.
    X: Any
    #: All that is known of each patient's largest lesion, or else of their first row.
    cases: Cases
    names: np.ndarray
    #: How many rows each one has.
    n_rows: np.ndarray
    #: That of the largest lesion, where sizes are known.
    sizes: np.ndarray | None
    #: Whether any of a patient's rows has an empty cell for its size.
    lacks_a_size: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    def subset(self, places: np.ndarray) -> Self:
        return replace(
            self,
            X=take(self.X, places),
            cases=_cases_at(self.cases, places),
            names=self.names[places],
            n_rows=self.n_rows[places],
            sizes=None if self.sizes is None else self.sizes[places],
            lacks_a_size=self.lacks_a_size[places],
        )

    def facts(self) -> pd.DataFrame:
        """The columns that a step may request. The time and the event are not among them."""
        outcome = [self.cases.schema.name("time"), self.cases.schema.name("event")]
        return self.cases.facts().drop(columns=outcome, errors="ignore")


def take(X: Any, places: np.ndarray) -> Any:
    """Some rows of a frame, a matrix or images."""
    return X.iloc[places] if isinstance(X, pd.DataFrame) else X[places]


def number_patients(cases: Cases) -> np.ndarray:
    """For each row, its patient's number, counted from 0 in the order of the rows."""
    if cases.groups is None and cases.images is None:
        return np.arange(len(cases))
    return pd.factorize(cases.paths if cases.groups is None else cases.groups)[0]


def name_patients(cases: Cases) -> np.ndarray:
    """For each row, what an output calls its patient. That is never a person's name."""
    names = cases.paths if cases.groups is None else cases.groups
    return numbered(names) if cases.schema.holds_names else names


def gather(cases: Cases, X: Any, sizes: np.ndarray | None) -> Patients:
    """Take each patient's largest lesion. Without ``sizes``, take the mean of their features."""
    numbers = number_patients(cases)
    largest_first = np.arange(len(cases)) if sizes is None else np.argsort(-sizes, kind="stable")
    chosen = largest_first[np.unique(numbers[largest_first], return_index=True)[1]]
    n_rows, of_patients = np.bincount(numbers), take(X, chosen)
    if sizes is None and n_rows.max() > 1:
        means = X.select_dtypes("number").groupby(numbers).mean()
        of_patients = pd.DataFrame(dict(of_patients.reset_index(drop=True)) | dict(means))
    is_unsized = np.zeros(len(cases)) if sizes is None else np.isnan(sizes)
    return Patients(
        X=of_patients,
        cases=_cases_at(cases, chosen),
        names=name_patients(cases)[chosen],
        n_rows=n_rows,
        sizes=None if sizes is None else sizes[chosen],
        lacks_a_size=np.bincount(numbers, is_unsized) > 0,
    )


def _cases_at(cases: Cases, places: np.ndarray) -> Cases:
    images = None if cases.images is None else cases.images[places]
    return replace(cases.subset(places), images=images)


def outcome_of_patients(cases: Cases, y: np.ndarray) -> np.ndarray:
    """One outcome for each patient. All their rows must give the same."""
    numbers = number_patients(cases)
    of_patients = y[np.unique(numbers, return_index=True)[1]]
    differs = y != of_patients[numbers]
    if differs.any():
        patients = listing(dict.fromkeys(name_patients(cases)[differs]), 5)
        column = cases.schema.name("group") or "group"
        raise ValueError(
            f"the rows of one patient must have one time and one event, and those of {patients} "
            f"differ. Keep one scan of each patient. If {column!r} "
            f"is not the patient, use {option('group')}"
        )
    return of_patients


def find_size(cases: Cases, size: str | None) -> str | None:
    """The column of sizes: the one that is named, or a usual one. Images are `MEASURED`."""
    if cases.images is not None and size in (None, MEASURED):
        return MEASURED
    features = [] if cases.images is not None else cases.feature_names()
    known = dict.fromkeys(map(str, [*cases.rows, *features]))
    if size is not None:
        return find_column(known, size)
    return next((name for name in USUAL_SIZES if name in known), None)


def read_sizes(
    cases: Cases, size: str | None, memory: Memory, outliner: str = OUTLINER
) -> np.ndarray | None:
    """Each row's size, from the column that `find_size` gave. An empty cell is NaN."""
    if size is None:
        return None
    if size == MEASURED:
        from featurekit.extractors import SizeExtractor

        logger.info("Measuring the size of %s", counted(len(cases), "lesion"))
        logarithms = SizeExtractor(outliner=outliner, memory=memory).transform(cases.images)
        return np.exp(np.asarray(logarithms, float)[:, 0]).round(4)
    if size in (cases.schema.name("time"), cases.schema.name("event")):
        raise ValueError(f"{size!r} gives the outcome, so it cannot be the size")
    cells = cases.rows[size] if size in cases.rows else cases.frame()[size]
    sizes = as_measurements(cells).to_numpy()
    if size == SIZE_FEATURE:
        return np.exp(sizes)
    if not (sizes > 0).any() or (sizes <= 0).any():
        raise ValueError(
            f"the size {size!r} must be above 0, or empty where it is not known. Mend it, or name "
            f"another column with {option('size')}"
        )
    return sizes


def describe_rule(size: str | None) -> str:
    """How a patient's several rows become one."""
    if size is None:
        return "For a patient with several rows, each feature is averaged over those rows."
    return (
        "A patient with several lesions is judged by the largest, according to "
        f"{describe_size(size)}."
    )


def describe_size(size: str | None) -> str:
    """The column that `find_size` gave, in words."""
    return "the longest axial diameter" if size == MEASURED else f"the column {size!r}"
