"""Where a file's slices lie in the patient, and how to turn them upright."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import nan
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from featurekit._core.volumes import Volume, even_step


@dataclass(frozen=True)
class Turn:
    """An order of the three axes of an array, and the direction of each once it is in its place."""

    order: tuple[int, ...] = (0, 1, 2)
    signs: tuple[int, ...] = (1, 1, 1)

    @classmethod
    def upright(cls, affine: np.ndarray) -> Self:
        """The turn after which the axes run most nearly to the head, the back and the left."""
        return cls.towards(affine, np.eye(3)[::-1])

    @classmethod
    def towards(cls, affine: np.ndarray, directions: np.ndarray) -> Self:
        """The turn after which the axes run most nearly in these three directions."""
        directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        cosines = directions @ (affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0))
        places, order = linear_sum_assignment(np.abs(cosines), maximize=True)
        signs = np.where(cosines[places, order] < 0, -1, 1)
        return cls(tuple(order.tolist()), tuple(signs.tolist()))

    def array(self, values: np.ndarray) -> np.ndarray:
        """A turned view of ``values``."""
        return values.transpose(self.order)[tuple(slice(None, None, s) for s in self.signs)]

    def affine(self, affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The affine of the turned view, given that of an array of ``shape``."""
        to_stored = np.diag([0.0, 0, 0, 1])
        for place, (axis, sign) in enumerate(zip(self.order, self.signs, strict=True)):
            to_stored[axis, [place, 3]] = sign, (shape[axis] - 1) * (sign < 0)
        return affine @ to_stored


@dataclass(frozen=True, eq=False)
class Grid:
    """Parallel slices of one size, in DICOM's patient axes. They need not be evenly spaced.

    ``steps`` (2, 3) lead from one row, and from one column, to the next. ``origins`` (n, 3) are
    the slices' first pixels. ``frame`` and ``series`` are hashes of DICOM's ids, or empty.
    """

    size: tuple[int, ...]
    steps: np.ndarray
    origins: np.ndarray
    thickness: float = nan
    frame: str = ""
    series: str = ""

    @classmethod
    def regular(cls, shape: tuple[int, ...], affine: np.ndarray) -> Self:
        """The grid of an array (z, y, x) with that affine."""
        origins = affine[:3, 3] + np.outer(range(shape[0]), affine[:3, 0])
        return cls(shape[1:], affine[:3, 1:3].T, origins, float(np.linalg.norm(affine[:3, 0])))

    @classmethod
    def of(cls, volume: Volume) -> Self:
        grid = cls.regular(volume.array.shape, volume.affine)
        return replace(grid, frame=volume.frame, series=volume.series)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.origins), *self.size

    @cached_property
    def normal(self) -> np.ndarray:
        return normal_to(*self.steps)

    @cached_property
    def heights(self) -> np.ndarray:
        """Where each slice lies along the normal."""
        return self.origins @ self.normal

    @cached_property
    def gap(self) -> float:
        """The usual distance between slices. A single slice has its thickness, or else 1 mm."""
        gaps = np.diff(np.unique(self.heights.round(3)))
        return float(np.median(gaps) if gaps.size else np.nan_to_num(self.thickness, nan=1))

    def position(self, place: int) -> np.ndarray:
        """A slice's first pixel, in millimetres along the normal, down its rows and across them."""
        directions = self.steps / np.linalg.norm(self.steps, axis=1, keepdims=True)
        return np.array([self.normal, *directions]) @ self.origins[place]

    def slice_affine(self, place: int) -> np.ndarray:
        """From (0, row, column) of one slice to the patient."""
        affine = np.eye(4)
        affine[:3] = np.transpose([self.normal * self.gap, *self.steps, self.origins[place]])
        return affine

    def affine(self) -> np.ndarray:
        """From (slice, row, column) to the patient. Slices that are not even are refused."""
        affine = self.slice_affine(0)
        if len(self.origins) > 1:
            affine[:3, 0] = even_step(self.origins)
        return affine

    def unevenness(self) -> str:
        """Why the slices make no regular grid, if they do not."""
        try:
            self.affine()
        except ValueError as error:
            return str(error)
        return ""

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which points (n, 3) lie between the outer faces of the first and the last slice."""
        heights = points @ self.normal
        places = np.searchsorted((self.heights[1:] + self.heights[:-1]) / 2, heights)
        pixels = (points - self.origins[places]) @ np.linalg.pinv(self.steps)
        beyond = np.abs(heights - heights.clip(*self.heights[[0, -1]]))
        in_plane = ((pixels > -0.51) & (pixels < np.subtract(self.size, 0.49))).all(axis=1)
        return in_plane & (beyond < 0.51 * self.gap)

    def even_runs(self) -> list[range]:
        """The stretches of three or more evenly spaced slices, longest first."""
        gaps, runs, start = np.diff(self.heights), [], 0
        for at in range(1, len(gaps) + 1):
            if at == len(gaps) or abs(gaps[at] - gaps[start]) > 0.1 * gaps[start]:
                runs.append(range(start, at + 1))
                start = at
        return sorted((run for run in runs if len(run) > 2), key=len, reverse=True)

    def evened(self, run: range) -> Self:
        """The even slices of ``run``, continued in both directions over the whole series."""
        step = even_step(self.origins[run])
        ends = (self.heights[[0, -1]] - self.heights[run.start]) / (step @ self.normal)
        places = np.arange(round(ends[0]), round(ends[1]) + 1)
        return replace(self, origins=self.origins[run.start] + np.outer(places, step))

    def is_parallel_to(self, other: "Grid") -> bool:
        """Whether the slices of both have the same size, pixels and orientation."""
        return self.size == other.size and np.allclose(self.steps, other.steps, atol=1e-3)


def normal_to(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The unit vector across a plane, towards the head, the back or the left."""
    normal = np.cross(first, second)
    return normal / np.linalg.norm(normal) * np.sign(normal[np.abs(normal).argmax()])
