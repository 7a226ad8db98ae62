"""IBSI's families of features: which there are, and what computes each."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from featurekit._core.patches import Patch
from featurekit.extractors._measures.cooccurrence import cooccurrence_features
from featurekit.extractors._measures.filters import FILTERS, reach_mm
from featurekit.extractors._measures.intensity import (
    histogram_features,
    intensity_features,
    volume_histogram_features,
)
from featurekit.extractors._measures.morphology import morphology_features
from featurekit.extractors._measures.region import Region, voxel_sides
from featurekit.extractors._measures.spatial import PEAK_MM, autocorrelation_features, peak_features
from featurekit.extractors._measures.tones import tone_features
from featurekit.extractors._measures.zones import dependence_features, run_features, zone_features

Measure = Callable[[Region], dict[str, float]]

FAMILIES = ("morph", "loc", "stat", "ih", "ivh", "cm", "rlm", "szm", "dzm", "ngt", "ngl")
_MEASURES: tuple[Measure, ...] = (
    morphology_features,
    autocorrelation_features,
    peak_features,
    intensity_features,
    histogram_features,
    volume_histogram_features,
    lambda region: cooccurrence_features(region.neighbours),
    lambda region: run_features(region.neighbours),
    lambda region: zone_features(region.levels, region.mask[region.box], region.is_flat),
    lambda region: tone_features(region.neighbours),
    lambda region: dependence_features(region.neighbours),
)
# Saved models depend on these and on their order.
_BASIC = {
    "morph_{}": """volume area_mesh av sphericity diam pca_maj_axis pca_min_axis pca_least_axis
        pca_elongation pca_flatness vol_dens_conv_hull area_dens_conv_hull integ_int""",
    "stat_{}": "mean var skew kurt median min p10 p90 max iqr range mad rmad medad energy rms",
    "ih_{}": "entropy uniformity",
    "cm_{}_3D_avg": """joint_max joint_avg joint_var joint_entr diff_avg diff_var diff_entr sum_entr
        energy contrast inv_diff inv_diff_norm inv_diff_mom inv_diff_mom_norm inv_var corr
        auto_corr clust_tend clust_shade clust_prom info_corr1 info_corr2""",
}


def tags_of(families: str | Iterable[str]) -> list[str]:
    """The tags of ``"basic"``, of ``"all"``, or of some of `FAMILIES`."""
    if families == "basic":
        return [form.format(tag) for form, tags in _BASIC.items() for tag in tags.split()]
    chosen = (
        FAMILIES if families == "all" else [families] if isinstance(families, str) else families
    )
    return [tag for tag in _measure_of() if tag.partition("_")[0] in chosen]


def names_of(tags: list[str], filters: Iterable[str]) -> list[str]:
    """The names of what `radiomics` returns."""
    images = [image for name in filters for image, _ in FILTERS[name](_voxel().values, np.ones(3))]
    return tags + [f"{image}_{tag}" for image in images for tag in _without_shape(tags)]


def radiomics(region: Region, tags: list[str], filters: Iterable[str]) -> list[float]:
    """The features of the region, and then of each filtered image."""
    values = _measure(region, tags)
    for name in filters:
        for _, image in FILTERS[name](region.values, np.linalg.norm(region.axes, axis=0)):
            # Where a response is 0, its rounding errors must not be binned as texture.
            values += _measure(region.filtered(image.round(6)), _without_shape(tags))
    return values


def _measure(region: Region, tags: list[str]) -> list[float]:
    found: dict[str, float] = {}
    for tag in tags:
        if tag not in found:
            found |= _measure_of()[tag](region)
    return [found[tag] for tag in tags]


def _without_shape(tags: list[str]) -> list[str]:
    return [tag for tag in tags if not tag.startswith("morph")]


@functools.cache
def _measure_of() -> dict[str, Measure]:
    return {tag: measure for measure in _MEASURES for tag in measure(_voxel())}


def _voxel() -> Region:
    mask = np.ones((1, 1, 1), bool)
    return Region(np.ones(mask.shape), mask, mask, np.eye(3), (0, 2), 1, None)


def of_patch(
    patch: Patch,
    tags: list[str],
    filters: list[str],
    voxel_mm: float | None,
    grey: tuple[tuple[float, float], float, int | None],
    is_cubic: bool,
) -> np.ndarray:
    """The features under a patch's mask. ``grey`` is the range, and the bins' width and count."""
    side = voxel_sides(patch, voxel_mm).max()
    margin_mm = max((reach_mm(name, side) for name in filters), default=0)
    margin_mm += PEAK_MM if "loc_peak_loc" in tags else 0
    region = Region.of(patch, voxel_mm, *grey, margin_mm, is_cubic)
    return np.array(radiomics(region, tags, filters), np.float32)
