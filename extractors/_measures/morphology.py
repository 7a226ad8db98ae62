"""IBSI's morphological features: the size and shape of a mask."""

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import marching_cubes, mesh_surface_area

from featurekit.extractors._measures.region import Region


def morphology_features(region: Region) -> dict[str, float]:
    """Lengths, areas and volumes are in millimetres, and come from a mesh around the mask."""
    vertices, faces, *_ = marching_cubes(np.pad(region.mask, 1), 0.5, method="lorensen")
    vertices = vertices @ region.axes.T
    area = mesh_surface_area(vertices, faces)
    volume = abs(np.linalg.det(vertices[faces]).sum()) / 6
    hull = ConvexHull(vertices)
    major, minor, least = _axis_lengths(np.argwhere(region.mask) @ region.axes.T)
    return {
        "morph_volume": volume,
        "morph_area_mesh": area,
        "morph_av": area / volume,
        "morph_sphericity": np.cbrt(36 * np.pi * volume**2) / area,
        "morph_diam": pdist(vertices[hull.vertices]).max(),
        "morph_pca_maj_axis": major,
        "morph_pca_min_axis": minor,
        "morph_pca_least_axis": least,
        "morph_pca_elongation": minor / major if major else 1,
        "morph_pca_flatness": least / major if major else 1,
        "morph_vol_dens_conv_hull": volume / hull.volume,
        "morph_area_dens_conv_hull": area / hull.area,
        "morph_integ_int": volume * region.values[region.measured].mean(),
    }


def _axis_lengths(points: np.ndarray) -> np.ndarray:
    """Four standard deviations along each principal axis, the longest first."""
    variances = np.linalg.eigvalsh(np.cov(points.T)) if len(points) > 1 else np.zeros(3)
    return 4 * np.sqrt(variances[::-1].clip(min=0))
