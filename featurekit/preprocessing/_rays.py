"""A lesion as rays from a point in it: what the outliner's networks are shown."""

import functools
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from featurekit._core.diameter import Rays, fill_cavity
from featurekit._core.directions import on_circle, on_sphere
from featurekit._core.patches import Patch

STEPS = 28
_SURVEY_MM = np.cumsum(np.r_[0, np.full(14, 0.6), 0.6 * 1.11 ** np.arange(1, 25)])  # To 76 mm.
_FLAT_REACH_MM = 24  # All that a crop of one slice is sure to hold.
_SHARES = (5, 25, 50, 75, 95)


@functools.cache
def directions(is_flat: bool) -> np.ndarray:
    return on_circle(48) if is_flat else on_sphere(140)


@functools.cache
def _neighbours(is_flat: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each ray, those next to it and those in a wider cone."""
    nearest = np.argsort(-np.round(directions(is_flat) @ directions(is_flat).T, 6), kind="stable")
    return (nearest[:, :5], nearest[:, :13]) if is_flat else (nearest[:, :7], nearest[:, :25])


def into_lesion(patch: Patch, origin: np.ndarray) -> np.ndarray:
    """An offset in millimetres, moved into a small lesion that it only just missed."""
    steps = np.arange(-4.0, 5)
    grid = np.stack(np.meshgrid([0] if patch.is_flat else steps, steps, steps, indexing="ij"), -1)
    values = ndimage.gaussian_filter(
        np.maximum(patch.sample(origin + grid), -1400), 0.7, mode="nearest"
    )
    # Ground glass is dense enough, or a point in it would be drawn to the wall or to a vessel.
    enough = min(values.min(), -750) + 300
    best = np.argmax(np.minimum(values, enough) - 18 * np.square(grid).sum(axis=-1))
    return origin + grid.reshape(-1, 3)[best]


@dataclass(frozen=True, eq=False)
class Fan:
    """Rays from ``origin``, an offset from a patch's centre, to three times the ``scale``.

    ``survey`` reaches further, in millimetres that do not depend on the lesion.
    """

    patch: Patch
    origin: np.ndarray
    survey: Rays
    lung: float
    core: float
    scale: float

    @classmethod
    def cast(cls, patch: Patch, origin: np.ndarray) -> Self:
        survey = _rays(patch, origin, _SURVEY_MM)
        lung = min(float(np.percentile(survey.within(40).min(axis=1), 30)), -700)
        survey = fill_cavity(survey)
        core = min(float(np.median(survey.within(1.3))), 100)
        reaches = survey.first_below(lung + max(core - lung, 80) / 2)
        # Rays that run into the chest wall never end, and may be most of them.
        ended = np.sort(reaches[np.isfinite(reaches)])[: int(0.7 * len(reaches))]
        scale = float(np.clip(np.median(ended) if ended.size else np.inf, 1.5, 40))
        return cls(patch, origin, survey, lung, core, scale)

    @property
    def step(self) -> float:
        return min(3 * self.scale + 3, 80) / STEPS

    @property
    def distances(self) -> np.ndarray:
        return (np.arange(STEPS) + 0.5) * self.step

    @cached_property
    def rays(self) -> Rays:
        """Densities on a scale from lung, 0, to the lesion's core, 1."""
        values = fill_cavity(_rays(self.patch, self.origin, self.distances)).values
        scaled = (values - self.lung) / max(self.core - self.lung, 80)
        return Rays(self.distances, np.clip(scaled, -0.5, 2))

    @cached_property
    def reaches(self) -> np.ndarray:
        """Where each ray falls to 30, 50 and 70% of the core, (3, ray)."""
        found = [self.rays.first_below(level) for level in (0.3, 0.5, 0.7)]
        return np.clip(found, 0.2, self.distances[-1])

    def _overall(self) -> list[float]:
        thickness = 0 if self.patch.is_flat else self.patch.volume.spacing[0]
        unended = np.mean(self.reaches[1] == self.distances[-1])
        return [np.log(self.scale), self.core / 300, self.lung / 300, unended, thickness / 3]

    def sample_features(self) -> np.ndarray:
        """For each point on each ray, (ray, step, feature): its density, and how far rays reach."""
        values, (close, wide) = self.rays.values, _neighbours(self.patch.is_flat)
        half, reach = len(values) // 2, self.reaches[1]
        connected, padded = (
            np.minimum.accumulate(values, axis=1),
            np.pad(values, [(0, 0), (2, 2)], "edge"),
        )
        lowest_beyond = np.minimum.accumulate(values[:, ::-1], axis=1)[:, ::-1]
        local = [values, padded[:, :-4], padded[:, 1:-3], padded[:, 3:-1], padded[:, 4:], connected]
        local += [lowest_beyond, values[close].mean(axis=1), values[close].min(axis=1)]
        local += [
            connected[wide].mean(axis=1),
            connected.mean(axis=0),
            np.roll(connected, half, axis=0),
        ]
        reaches = [
            *self.reaches,
            np.roll(reach, half),
            self.scale,
            *np.percentile(reach, (10, 50, 75)),
        ]
        reaches += [
            *np.percentile(reach[close], (0, 50), axis=1),
            *np.percentile(reach[wide], (10, 50), axis=1),
        ]
        ratios = [
            np.clip(np.log(self.distances / np.reshape(r, (-1, 1))), -1.5, 1.5) for r in reaches
        ]
        upward = np.abs(directions(self.patch.is_flat)[:, :1])
        parts = np.broadcast_arrays(*local, *ratios, upward, *self._overall())
        return np.stack(parts, axis=-1, dtype=np.float32)

    def shape_features(self) -> np.ndarray:
        """For the whole fan: what tells a lesion from the heart or a large vessel."""
        rays, far = directions(self.patch.is_flat), _FLAT_REACH_MM if self.patch.is_flat else 60
        connected = np.clip(np.minimum.accumulate(self.rays.values, axis=1)[:, 3::4], 0, 1)
        moments = np.einsum("rs,rij->sij", connected, rays[:, None] * rays[..., None]) / len(rays)
        is_lung = self.survey.within(far)[:, 4::3] < self.lung + 0.35 * (40 - self.lung)
        return np.r_[
            self._overall(),
            np.log(np.percentile(self.reaches / self.scale, _SHARES, axis=1)).ravel(),
            3 * np.linalg.eigvalsh(moments).ravel(),
            3 * np.linalg.norm(connected.T @ rays, axis=1) / len(rays),
            is_lung.mean(axis=0),
            np.logical_or.accumulate(is_lung, axis=1).mean(axis=0),
        ].astype(np.float32)


def _rays(patch: Patch, origin: np.ndarray, distances: np.ndarray) -> Rays:
    values = patch.sample(origin + directions(patch.is_flat)[:, None] * distances[:, None])
    return Rays(distances, np.clip(np.nan_to_num(values, nan=-1000), -1400, 400).astype(float))
