"""What tells a nodule from a vessel or a wall: how density falls along rays from a candidate."""

import math
from typing import NamedTuple

import numpy as np

from featurekit._core.directions import on_sphere
from featurekit.detection._candidates import Blobs, mass_blobs, nodule_blobs
from featurekit.detection._chest import Chest
from featurekit.detection._grids import blurred, halved, values_at

#: Part of every cache key and of a fitted detector. New features go last, and raise it. Those that
#: are there must keep their meaning, since an earlier detector takes as many as it was fitted on.
VERSION = 3
_RAYS = on_sphere(64)
# In radii of the candidate.
_SHELLS = np.array([0, 0.3, 0.55, 0.8, 1, 1.25, 1.5, 1.8, 2.2, 2.7, 3.3, 4])
# The second half of these rays is opposite to the first.
_LONG_RAYS = np.vstack([on_sphere(128), -on_sphere(128)])
_LONG_STEPS_MM = np.arange(3, 90, 3)
_PERCENTILES = (0, 10, 30, 50, 70, 90, 100)


class Candidates(NamedTuple):
    """Points (n, 3) as (x, y, z) in millimetres, with their radii and features."""

    points: np.ndarray
    radii: np.ndarray
    features: np.ndarray


def find_candidates(chest: Chest) -> dict[str, Candidates]:
    """The candidates of the two passes, ``nodule`` and ``mass``."""
    return {"nodule": _nodule_candidates(chest), "mass": _mass_candidates(chest)}


def _nodule_candidates(chest: Chest) -> Candidates:
    blobs, hu = nodule_blobs(chest), chest.fine.array + chest.hollows
    return _candidates(chest, blobs, _along_rays(chest, blobs, np.minimum(hu, 400, out=hu), 1))


def _mass_candidates(chest: Chest) -> Candidates:
    blobs = mass_blobs(chest)
    soft = blurred(halved(np.minimum(chest.fine.array + chest.hollows, 100)), 0.8)
    parts = [*_along_rays(chest, blobs, soft, 2), *_of_tissues(chest, blobs)]
    return _candidates(chest, blobs, parts)


def _candidates(chest: Chest, blobs: Blobs, parts: list[np.ndarray]) -> Candidates:
    columns = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
    features = np.hstack(columns, dtype=np.float32)
    return Candidates(chest.fine.to_patient(blobs.centres), blobs.radii, features)


def _places(blobs: Blobs) -> np.ndarray:
    """Indices into the fine grid, as (candidate, ray, shell, 3)."""
    offsets = blobs.radii[:, None, None, None] * _RAYS[:, None] * _SHELLS[:, None]
    return blobs.centres[:, None, None] + offsets


def _along_rays(chest: Chest, blobs: Blobs, hu: np.ndarray, step: int) -> list[np.ndarray]:
    """The features that both passes have, from densities in voxels of ``step`` mm."""
    places = _places(blobs)
    values = values_at(hu, step, places)
    return [
        *_of_shape(chest, blobs, places, values),
        *_of_faintness(values),
        *_of_setting(chest, places),
    ]


def _of_shape(
    chest: Chest, blobs: Blobs, places: np.ndarray, values: np.ndarray
) -> list[np.ndarray]:
    """On a scale from the lung about a candidate to its core."""
    core = values[..., :2].mean(axis=(1, 2))
    background = np.minimum(np.percentile(values[..., 5:], 15, axis=(1, 2)), -600)
    contrast = np.maximum(np.minimum(core, 100) - background, 60)
    scaled = np.clip((values - background[:, None, None]) / contrast[:, None, None], -0.3, 1.6)
    connected = np.minimum.accumulate(scaled, axis=2)

    parts = [np.percentile(scaled[..., 1:], _PERCENTILES, axis=1).transpose(1, 0, 2)]
    for level in (0.25, 0.5, 0.75):
        reaches = (np.clip((connected[..., 1:] - level) / 0.2 + 0.5, 0, 1) * np.diff(_SHELLS)).sum(
            2
        )
        parts += [np.percentile(reaches, _PERCENTILES, axis=1).T, (reaches > 3.5).mean(axis=1)]
    # A wall lies to one side, which the first moment shows. A vessel has an axis: the second.
    for weights in (np.maximum(connected[..., 3:], 0), scaled[..., 4::2]):
        parts.append(np.linalg.norm(np.einsum("nrs,ri->nsi", weights, _RAYS), axis=2) / len(_RAYS))
        moments = np.einsum("nrs,rij->nsij", weights, _RAYS[:, None] * _RAYS[..., None])
        parts.append(np.linalg.eigvalsh(moments / len(_RAYS)))
    depths = values_at(chest.depth, 2, blobs.centres), values_at(chest.wide_depth, 4, blobs.centres)
    in_lung = values_at(chest.depth, 2, places[:, :, 4::3]) > 0
    strongest = np.maximum(blobs.curvatures[:, 2:], 1)
    single = [
        np.log(blobs.radii),
        np.minimum(core, 200),
        np.log(contrast),
        *(np.clip(depth / blobs.radii, -2, 4) for depth in depths),
        *(np.clip(depth, -15, 30) for depth in depths),
    ]
    parts += [in_lung.mean(axis=1), blobs.curvatures[:, :2] / strongest, np.log(strongest)]
    return [*parts, blobs.curvatures / contrast[:, None], *single]


def _of_faintness(values: np.ndarray) -> list[np.ndarray]:
    """Ground glass raises all the lung between the vessels, so these look past the vessels."""
    between = np.percentile(values[..., 1:], (15, 40), axis=1)
    lung = between[..., 5:].min(axis=2, keepdims=True)
    steps = values[..., 1:4].min(axis=2) - values[..., 5:8].min(axis=2)
    return [
        *np.arcsinh((between - lung)[..., :8] / 40),
        np.clip(lung[1], -1000, -500),
        np.arcsinh(np.percentile(steps, (10, 30, 50, 70), axis=1).T / 40),
        np.arcsinh(values[..., :3].std(axis=(1, 2)) / 20),
    ]


def _of_setting(chest: Chest, places: np.ndarray) -> list[np.ndarray]:
    """How hollow a candidate was, how surely it lies in a lung, and how clear its scan is."""
    hollows = values_at(chest.hollows, 1, places[:, :, :6:2]).mean(axis=1)
    in_lung = _lung_shares(chest, places[:, :, :7:2])
    steps = np.abs(np.diff(chest.fine.array[::2, ::2], axis=2))[..., ::2][chest.air]
    of_scan = np.log([np.median(steps) + 1, np.clip(chest.thickness, 1, 5)])
    return [np.arcsinh(hollows / 50), in_lung.mean(axis=1), np.tile(of_scan, (len(places), 1))]


def _of_tissues(chest: Chest, blobs: Blobs) -> list[np.ndarray]:
    """What a large candidate is made of, and what lies around it.

    A mass at the apex has little air beside it. But it is of one tissue, where the wall has fat.
    Densities are capped, or a contrast agent would tell the aorta in some scans and not in others.
    """
    places = _places(blobs)[:, :, :9]
    hu = blurred(np.minimum(chest.coarse.array + halved(chest.hollows), 60), 0.8)
    values = values_at(hu, 2, places)[..., 1:]
    is_air = values < -400
    kinds = (is_air, ~is_air & (values < -40), ~is_air * _lung_shares(chest, places[:, :, 1:]))
    return [*(np.sqrt(kind.mean(axis=1)) for kind in kinds), *_of_extent(hu, blobs)]


def _of_extent(hu: np.ndarray, blobs: Blobs) -> list[np.ndarray]:
    """How far the tissue goes on, in mm. A mass ends on all sides, and the aorta does not."""
    places = blobs.centres[:, None, None] + _LONG_RAYS[:, None] * _LONG_STEPS_MM[:, None]
    values = values_at(hu, 2, places)
    least = np.median(values[..., :2], axis=(1, 2)) - 60
    reaches = np.minimum.accumulate(values > least[:, None, None], axis=2).sum(axis=2) + 1
    chords = np.add(*np.split(reaches, 2, axis=1))
    steepness = np.abs(_LONG_RAYS[: chords.shape[1], 0])
    upright, level = chords[:, steepness > 0.85], chords[:, steepness < 0.25]
    return [
        np.log(np.percentile(reaches, _PERCENTILES[1:], axis=1).T),
        np.log(np.percentile(chords, _PERCENTILES, axis=1).T),
        np.log(np.percentile(upright, (10, 50, 100), axis=1).T / np.median(level, axis=1)[:, None]),
    ]


def _lung_shares(chest: Chest, places: np.ndarray) -> np.ndarray:
    shares = chest.lungs.shares
    return values_at(shares.array, 1, shares.to_index(chest.fine.to_patient(places)))
