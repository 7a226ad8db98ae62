"""IBSI's morphological features: the size and shape of a mask."""

import numpy as np
from scipy.spatial.distance import pdist

from featurekit.extractors._measures.mesh import area_and_volume, convex_hull
from featurekit.extractors._measures.region import Region


def morphology_features(region: Region) -> dict[str, float]:
    """Lengths, areas and volumes are in millimetres, and come from a mesh around the mask."""
    mask, axes, values = region.mask[region.box], region.axes, region.inside
    padded = np.zeros(np.add(mask.shape, 2), np.uint8)
    padded[1:-1, 1:-1, 1:-1] = mask
    (area, volume), hull = area_and_volume(padded, axes), convex_hull(padded, axes)
    sphericity = np.cbrt(36 * np.pi * volume**2) / area

    points = axes @ np.array(mask.nonzero())
    n, voxel, sides = points.shape[1], abs(np.linalg.det(axes)), np.linalg.norm(axes, axis=0)
    centre, total = points.sum(axis=1) / n, values.sum()
    points -= centre[:, None]
    variances = np.linalg.eigvalsh(points @ points.T / max(n - 1, 1))
    least, minor, major = lengths = 4 * np.sqrt(np.maximum(variances, 0))
    weighted = axes @ (region.voxels @ values) / total if total else centre
    c, b, a = (np.maximum(lengths, sides.min()) / 2).tolist()  # At least a voxel thick.
    z, y, x = sides * mask.shape
    return {
        "morph_volume": volume,
        "morph_vol_approx": n * voxel,
        "morph_area_mesh": area,
        "morph_av": area / volume,
        "morph_comp_1": sphericity**1.5 / (6 * np.pi),
        "morph_comp_2": sphericity**3,
        "morph_sph_dispr": 1 / sphericity,
        "morph_sphericity": sphericity,
        "morph_asphericity": 1 / sphericity - 1,
        "morph_com": float(np.linalg.norm(weighted - centre)),
        "morph_diam": pdist(hull.points[hull.vertices], "sqeuclidean").max() ** 0.5,
        "morph_pca_maj_axis": major,
        "morph_pca_min_axis": minor,
        "morph_pca_least_axis": least,
        "morph_pca_elongation": minor / major if major else 1,
        "morph_pca_flatness": least / major if major else 1,
        "morph_vol_dens_aabb": volume / (mask.size * voxel),
        "morph_area_dens_aabb": area / (2 * (x * y + y * z + z * x)),
        "morph_vol_dens_aee": volume / (4 / 3 * np.pi * a * b * c),
        "morph_area_dens_aee": area / _ellipsoid_area(a, b, c),
        "morph_vol_dens_conv_hull": volume / hull.volume,
        "morph_area_dens_conv_hull": area / hull.area,
        "morph_integ_int": volume * total / len(values),
    }


def _ellipsoid_area(a: float, b: float, c: float) -> float:
    """IBSI's series of Legendre polynomials, for half-axes a ≥ b ≥ c. It is not the exact area."""
    first, second = 1 - (b / a) ** 2, 1 - (c / a) ** 2
    total, term, before = 0.0, 1.0, 0.0
    for n in range(21):
        total += term / (1 - 4 * n * n)
        following = (n + 0.5) * (first + second) * term - n * first * second * before
        term, before = following / (n + 1), term
    return 4 * np.pi * a * b * total
