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
from featurekit._core.percentiles import median, percentiles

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


@functools.cache
def _nearby(is_flat: bool) -> np.ndarray:
    steps = np.arange(-4.0, 5)
    return np.stack(np.meshgrid([0] if is_flat else steps, steps, steps, indexing="ij"), -1)


def into_lesion(patch: Patch, origin: np.ndarray) -> np.ndarray:
    """An offset in millimetres, moved into a small lesion that it only just missed."""
    grid = _nearby(patch.is_flat)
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
        lung = min(percentiles(survey.within(40).min(axis=1), (30,)).item(), -700)
        survey = fill_cavity(survey)
        core = min(median(survey.within(1.3)), 100)
        reaches = survey.first_below(lung + max(core - lung, 80) / 2)
        # Rays that run into the chest wall never end, and may be most of them.
        ended = np.sort(reaches[np.isfinite(reaches)])[: int(0.7 * len(reaches))]
        scale = min(max(median(ended), 1.5), 40.0) if ended.size else 40.0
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
        upward = np.abs(directions(self.patch.is_flat)[:, :1])
        features = (*self._densities(), *self._reach_ratios(), upward, *self._overall())
        stacked = np.empty((len(features), *self.rays.values.shape), np.float32)
        for place, feature in enumerate(features):
            stacked[place] = feature
        return np.ascontiguousarray(stacked.transpose(1, 2, 0))

    def _densities(self) -> list[np.ndarray]:
        """Each point's own, and those along its ray, beside it and opposite to it."""
        values, (close, wide) = self.rays.values, _neighbours(self.patch.is_flat)
        shifted = [values.take(np.arange(STEPS) + by, 1, mode="clip") for by in (-2, -1, 1, 2)]
        connected = np.minimum.accumulate(values, axis=1)
        lowest_beyond = np.minimum.accumulate(values[:, ::-1], axis=1)[:, ::-1]
        beside = values[close]
        return [
            values,
            *shifted,
            connected,
            lowest_beyond,
            beside.mean(axis=1),
            beside.min(axis=1),
            connected[wide].mean(axis=1),
            connected.mean(axis=0),
            _opposite(connected),
        ]

    def _reach_ratios(self) -> list[np.ndarray]:
        """Each point's distance against how far its own ray reaches, and how far others do."""
        reach, (close, wide) = self.reaches[1], _neighbours(self.patch.is_flat)
        of_each_ray = [*self.reaches, _opposite(reach)]
        of_all_rays = [self.scale, *percentiles(reach, (10, 50, 75))]
        of_neighbours = [*percentiles(reach[close], (0, 50)), *percentiles(reach[wide], (10, 50))]
        ratios = []
        for reaches in (of_each_ray, of_all_rays, of_neighbours):
            columns = np.reshape(reaches, (len(reaches), -1, 1))
            ratios += list(np.log(self.distances / columns).clip(-1.5, 1.5))
        return ratios

    def shape_features(self) -> np.ndarray:
        """For the whole fan: what tells a lesion from the heart or a large vessel."""
        rays, far = directions(self.patch.is_flat), _FLAT_REACH_MM if self.patch.is_flat else 60
        connected = np.clip(np.minimum.accumulate(self.rays.values, axis=1)[:, 3::4], 0, 1)
        moments = np.einsum("rs,rij->sij", connected, rays[:, None] * rays[..., None]) / len(rays)
        is_lung = self.survey.within(far)[:, 4::3] < self.lung + 0.35 * (40 - self.lung)
        return np.r_[
            self._overall(),
            np.log(percentiles(self.reaches / self.scale, _SHARES)).ravel(),
            3 * np.linalg.eigvalsh(moments).ravel(),
            3 * np.linalg.norm(connected.T @ rays, axis=1) / len(rays),
            is_lung.mean(axis=0),
            np.logical_or.accumulate(is_lung, axis=1).mean(axis=0),
        ].astype(np.float32)


def _opposite(values: np.ndarray) -> np.ndarray:
    """For each ray, the values of the one that points the other way."""
    half = len(values) // 2
    return np.concatenate([values[half:], values[:half]])


def _rays(patch: Patch, origin: np.ndarray, distances: np.ndarray) -> Rays:
    values = patch.sample(origin + directions(patch.is_flat)[:, None] * distances[:, None])
    values[np.isnan(values)] = -1000
    return Rays(distances, values.clip(-1400, 400).astype(float))
