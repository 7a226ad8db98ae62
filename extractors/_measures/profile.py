"""The radial profile: how density falls away from a lesion's centre, in the axial plane."""

from itertools import pairwise

import numpy as np
from scipy.spatial.distance import pdist

from featurekit._core.diameter import Rays, lesion_radii, outline
from featurekit._core.patches import FIELD_MM, Patch
from featurekit._core.percentiles import percentiles

# Millimetres in the usual field. In a wider one, they grow with it.
_STEPS = np.linspace(0, 22, 89)
_RINGS = (0, 1.5, 3, 4.5, 6, 8, 10, 13, 17, 22)
_EDGE_MM = 1.0  # Steepness is measured from this far inside the edge to this far outside.

_LEVELS = (-700, -500, -300, -100, 200)
_PERCENTILES = (10, 25, 50, 75, 90)


def profile_features(patch: Patch) -> dict[str, float]:
    """Densities in Hounsfield units, and distances in millimetres. The mask is not used."""
    scale = patch.field_mm / FIELD_MM
    rays = Rays.cast(patch, _STEPS * scale)
    core = rays.values[:, _RINGS[1] >= _STEPS]
    background = np.median(rays.values.min(axis=1))
    features = {
        "field_mm": patch.field_mm,
        "core_mean": core.mean(),
        "core_std": core.std(),
        "core_max": core.max(),
        "background": background,
    }
    for number, (inner, outer) in enumerate(pairwise(_RINGS), 1):
        ring = rays.values[:, (inner <= _STEPS) & (outer >= _STEPS)]
        features |= _percentiles(f"ring{number}", ring)
    half = (np.median(core) + background) / 2
    for name, level in [*((f"{level}hu", level) for level in _LEVELS), ("half", half)]:
        radii = rays.first_below(level)
        features |= _shape(f"reach_{name}", np.minimum(radii, rays.distances[-1]), rays)
        features[f"reach_{name}_open"] = np.isinf(radii).mean()
    edge = lesion_radii(rays)
    features |= _shape("edge", edge, rays)
    features["edge_diameter"] = pdist(outline(edge)).max()
    features |= _percentiles("steepness", _steepness(rays, edge, _EDGE_MM * scale))
    return {name: float(value) for name, value in features.items()}


def _percentiles(name: str, values: np.ndarray) -> dict[str, float]:
    found = percentiles(values.ravel(), _PERCENTILES)
    return {f"{name}_p{q}": value for q, value in zip(_PERCENTILES, found, strict=True)}


def _shape(name: str, radii: np.ndarray, rays: Rays) -> dict[str, float]:
    """Roughness is the mean change from one ray to the next, as a share of the mean radius."""
    roughness = np.abs(radii - np.roll(radii, 1)).mean() / max(radii.mean(), rays.distances[1])
    return _percentiles(name, radii) | {f"{name}_roughness": roughness}


def _steepness(rays: Rays, radii: np.ndarray, half_width: float) -> np.ndarray:
    """The fall on each ray across its radius, in Hounsfield units a millimetre."""
    ends = radii[:, None] + (-half_width, half_width)
    inside, outside = np.transpose(
        [np.interp(at, rays.distances, ray) for at, ray in zip(ends, rays.values, strict=True)]
    )
    return (inside - outside) / (2 * half_width)
