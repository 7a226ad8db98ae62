"""Where the chest wall would run if a nodule did not sit on it."""

from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage
from scipy.special import expit, ndtr

SCANNER_BLUR_MM = 0.6  # The standard deviation of a Gaussian, for a usual kernel.
_THINNEST_MM = 5  # Anything thinner is a vessel.
_MOST_VOXELS = 6000  # A sample of these is enough to fit the surface.
_LARGEST_MISFIT = 0.2  # Of the wall's shares next to the nodule, as a root mean square.
_FADING_MM = 2  # The wall's weight in the fit falls by a factor of e over this distance.
_LEAST_LEFT = 0.3  # Of the outline. A surface that leaves less of it has run through the nodule.
# A ball of 35 mm. Beneath a larger mass, as at the apex, the wall's course cannot be foretold.
_LARGEST_MM3 = 22_450


def wall_shares(
    hu: np.ndarray, outline: np.ndarray, region: np.ndarray, spacing: np.ndarray, lung: float
) -> np.ndarray:
    """Each voxel's share of wall: of the chest, the heart, the diaphragm or a large vessel.

    A blurred quadric surface is fitted to the wall outside the nodule's ``region``, and so carried
    on beneath it. All shares are 0 if no wall touches the region, if no such surface fits, or if
    the lesion is a large mass.
    """
    no_wall = np.zeros(hu.shape, np.float32)
    if outline.sum() * spacing.prod() > _LARGEST_MM3:
        return no_wall
    tissue = np.clip((hu - lung) / (-80 - lung), 0, 1)
    size = 2 * np.round(_THINNEST_MM / 2 / spacing).astype(int) + 1
    is_thick = ndimage.grey_opening((tissue > 0.6) & ~region, size)
    pieces, _ = ndimage.label(is_thick)
    touching = np.unique(pieces[ndimage.maximum_filter(region, size)])
    is_wall = np.isin(pieces, touching[touching > 0])
    if not is_wall.any():
        return no_wall

    is_near_wall = ndimage.maximum_filter(is_wall, size + 2)
    distances = ndimage.distance_transform_edt(~region, spacing)
    known = np.flatnonzero(~region & (distances < 8))
    known = known[:: len(known) // _MOST_VOXELS + 1]
    seen = (tissue * is_near_wall).flat[known]
    weights = np.exp(-distances.flat[known] / _FADING_MM)
    terms = _quadric_terms(outline)
    surface = (terms @ _logistic_fit(terms[known], seen, weights)).reshape(hu.shape)
    shares = _blurred_step(surface, spacing)

    misfit = np.sqrt(np.average((shares.flat[known] - seen) ** 2, weights=weights))
    if misfit > _LARGEST_MISFIT or np.mean(shares[outline] < 0.5) < _LEAST_LEFT:
        return no_wall
    return shares


def _blurred_step(surface: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """From 0 to 1 where ``surface`` rises through 0, as sharply as the scan shows such a step."""
    slopes = [
        np.gradient(surface, step, axis=axis) if surface.shape[axis] > 1 else np.zeros_like(surface)
        for axis, step in enumerate(spacing)
    ]
    # A voxel is the mean over a box, whose variance is a twelfth of its side's square.
    variances = SCANNER_BLUR_MM**2 + spacing**2 / 12
    spread = np.sqrt(sum(slope**2 * each for slope, each in zip(slopes, variances, strict=True)))
    return ndtr(surface / np.maximum(spread, 1e-6)).astype(np.float32)


def _quadric_terms(outline: np.ndarray) -> np.ndarray:
    """For each voxel: 1, its three coordinates, and their six products."""
    places = np.indices(outline.shape, np.float32).reshape(3, -1)
    places -= np.argwhere(outline).mean(axis=0, dtype=np.float32)[:, None]
    places /= np.array(outline.shape, np.float32)[:, None] / 2
    pairs = combinations_with_replacement([np.ones(outline.size, np.float32), *places], 2)
    return np.column_stack([first * second for first, second in pairs])


def _logistic_fit(terms: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By Newton's method. scikit-learn's logistic regression takes classes, and not shares."""
    terms, weights = terms.astype(float), weights / weights.sum()
    ridge = 1e-6 * np.eye(terms.shape[1])
    coefficients = np.zeros(terms.shape[1])
    for _ in range(12):
        fitted = expit(terms @ coefficients)
        gradient = terms.T @ (weights * (fitted - shares)) + ridge @ coefficients
        curvature = (terms.T * (weights * fitted * (1 - fitted))) @ terms + ridge
        coefficients -= np.linalg.solve(curvature, gradient)
    return coefficients.astype(np.float32)
