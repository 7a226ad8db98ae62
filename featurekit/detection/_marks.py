"""Reference marks, and which findings hit them, by the rules of LUNA16."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from featurekit.datasets import ListedScan, mark_radii, read_marks


@dataclass(frozen=True, eq=False)
class Marks:
    """One scan's ``nodules``, and the findings to ``ignore``, each as (x, y, z, diameter) in mm."""

    nodules: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    ignore: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))

    @classmethod
    def pooled(cls, of_series: Sequence["Marks"]) -> Self:
        """Those of a study's series together. A nodule that is marked in several counts once."""
        nodules = of_series[0].nodules
        for marks in of_series[1:]:
            is_new = ~_within(marks.nodules[:, :3], nodules).any(axis=1)
            nodules = np.vstack([nodules, marks.nodules[is_new]])
        return cls(nodules, np.vstack([marks.ignore for marks in of_series]))

    def of_at_least(self, diameter: float) -> Self:
        """Without the smaller marks. A nodule whose size is not known may be large, and stays."""
        is_small = (self.nodules[:, 3] > 0) & (self.nodules[:, 3] < diameter)
        is_kept = 2 * mark_radii(self.ignore) >= diameter
        return type(self)(self.nodules[~is_small], self.ignore[is_kept])

    def hits(self, points: np.ndarray) -> np.ndarray:
        """Whether each point lies within each nodule's radius, (point, nodule)."""
        return _within(points, self.nodules)

    def are_false(self, points: np.ndarray) -> np.ndarray:
        """The points that hit neither a nodule nor anything that is ignored."""
        return _within(points, np.vstack([self.nodules, self.ignore])).sum(axis=1) == 0

    def balls(self) -> np.ndarray:
        """Every mark, as (x, y, z, radius)."""
        marks = np.vstack([self.nodules, self.ignore])
        return np.column_stack([marks[:, :3], mark_radii(marks)])


def marks_of(scans: Sequence[ListedScan], nodules: Any, ignore: Any, **layout: Any) -> list[Marks]:
    """Each scan's marks, from the two tables."""
    ignored = [np.empty((0, 4))] * len(scans)
    if ignore is not None:
        ignored = read_marks(ignore, scans, of_some_scan=False, **layout)
    return list(map(Marks, read_marks(nodules, scans, **layout), ignored))


def _within(points: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[:, None] - marks[:, :3], axis=2) <= mark_radii(marks)
