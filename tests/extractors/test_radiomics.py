from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops

from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.extractors import RadiomicsExtractor
from featurekit.extractors._measures.region import resample


def patch_of(values, mask, spacing=(1, 1, 1)):
    return Patch.around(
        Volume.from_spacing(np.broadcast_to(values, mask.shape), spacing), mask=mask
    )


def measure(patch, **settings):
    extractor = RadiomicsExtractor(**settings).set_output(transform="pandas")
    row = extractor.transform(Images([ArrayLesion(patch)])).iloc[0]
    return row.rename(lambda name: name.removeprefix("radiomics_"))


def assert_has(found, expected, rel=1e-5):
    assert {tag: found[tag] for tag in expected} == pytest.approx(expected, rel=rel, abs=1e-5)


def blob(seed, shape=(9, 14, 16)):
    """Random values, and a ragged mask."""
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=shape), 1.5) > 0
    return rng.gamma(2, 150, shape).round() - 800, mask


def measure_levels(levels, **settings):
    """Of grey levels as they are, where 0 is outside the lesion."""
    return measure(patch_of(levels, levels > 0), bin_width=1, hu_range=(1, 99), **settings)


def test_the_shape_of_a_box():
    sides = np.array([4, 6, 10])
    found = measure(patch_of(10, np.pad(np.ones(sides, bool), 2)))
    # The mesh bevels each edge, and leaves a triangle at each corner.
    inner = sides - 1
    faces, edges = inner @ np.roll(inner, 1), inner.sum()
    volume = inner.prod() + faces + edges / 2 + 1 / 6
    area = 2 * faces + 4 * edges * 0.5**0.5 + 3**0.5
    least, minor, major = 4 * np.sqrt((sides**2 - 1) / 12 * 240 / 239)
    expected = {
        "morph_volume": volume,
        "morph_area_mesh": area,
        "morph_av": area / volume,
        "morph_sphericity": np.pi ** (1 / 3) * (6 * volume) ** (2 / 3) / area,
        "morph_diam": np.linalg.norm([3, 5, 10]),
        "morph_pca_maj_axis": major,
        "morph_pca_min_axis": minor,
        "morph_pca_least_axis": least,
        "morph_pca_elongation": minor / major,
        "morph_pca_flatness": least / major,
        "morph_vol_dens_conv_hull": 1,
        "morph_area_dens_conv_hull": 1,
        "morph_integ_int": 10 * volume,
    }
    assert_has(found, expected)


@pytest.mark.parametrize("tilt", [0, 0.5], ids=["upright", "tilted gantry"])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (2, 0.6, 0.6), (0.5, 0.7, 0.9)])
def test_a_ball_is_measured_in_millimetres_on_any_grid(spacing, tilt):
    scan = Volume.from_spacing(np.zeros((60, 60, 60)), spacing)
    scan.affine[1, 0] = tilt * spacing[0]
    offsets = scan.to_patient(np.moveaxis(np.indices((60, 60, 60)), 0, -1))
    mask = np.linalg.norm(offsets - scan.to_patient([29.7, 29.2, 30.1]), axis=-1) <= 12
    found = measure(Patch.around(scan, mask=mask))
    axis = 4 * 12 / 5**0.5
    expected = {"morph_pca_maj_axis": axis, "morph_pca_least_axis": axis}
    assert_has(found, expected | {"morph_volume": 4 / 3 * np.pi * 12**3}, rel=0.03)
    assert found["morph_diam"] == pytest.approx(24, abs=2.5)  # About the coarsest voxel.


@pytest.mark.parametrize("seed", range(3))
def test_intensity_statistics_are_those_of_scipy_on_the_voxels_in_range(seed):
    values, mask = blob(seed)
    found = measure(patch_of(values, mask), bin_width=40, hu_range=(-700, 0))
    kept = values[mask & (values >= -700) & (values <= 0)]
    counts = np.histogram(kept, np.arange(-700, 41, 40))[0]
    p10, p90 = np.percentile(kept, [10, 90])
    middle = kept[(kept >= p10) & (kept <= p90)]
    expected = {
        "stat_mean": kept.mean(),
        "stat_var": kept.var(),
        "stat_skew": stats.skew(kept),
        "stat_kurt": stats.kurtosis(kept),
        "stat_median": np.median(kept),
        "stat_min": kept.min(),
        "stat_p10": p10,
        "stat_p90": p90,
        "stat_max": kept.max(),
        "stat_iqr": stats.iqr(kept),
        "stat_range": np.ptp(kept),
        "stat_mad": abs(kept - kept.mean()).mean(),
        "stat_rmad": abs(middle - middle.mean()).mean(),
        "stat_medad": abs(kept - np.median(kept)).mean(),
        "stat_energy": kept @ kept,
        "stat_rms": stats.pmean(abs(kept), 2),
        "ih_entropy": stats.entropy(counts, base=2),
        "ih_uniformity": counts @ counts / len(kept) ** 2,
        "morph_volume": measure(patch_of(values, mask))["morph_volume"],
    }
    assert_has(found, expected)


@pytest.mark.parametrize("seed", range(3))
def test_cooccurrence_in_one_slice_is_that_of_scikit_image(seed):
    levels = np.random.default_rng(seed).integers(0, 7, (12, 15))
    counts = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, 7, symmetric=True)
    counts[0], counts[:, 0] = 0, 0
    names = {"contrast": "contrast", "diff_avg": "dissimilarity", "inv_diff_mom": "homogeneity"}
    names |= {"energy": "ASM", "corr": "correlation", "joint_avg": "mean", "joint_var": "variance"}
    expected = {f"cm_{tag}_3D_avg": graycoprops(counts, name).mean() for tag, name in names.items()}
    expected["cm_joint_entr_3D_avg"] = graycoprops(counts, "entropy").mean() / np.log(2)
    assert_has(measure_levels(levels[None]), expected)


def test_cooccurrence_of_alternating_layers():
    """Nine directions cross the layers, and pair 1 with 3. Four pair each level with itself."""
    levels = np.broadcast_to(np.array([1, 3, 1, 3])[:, None, None], (4, 5, 5))
    across_and_along = {
        "joint_max": (0.5, 0.5),
        "contrast": (4, 0),
        "diff_var": (0, 0),
        "diff_entr": (0, 0),
        "sum_entr": (0, 1),
        "inv_diff": (1 / 3, 1),
        "inv_diff_norm": (3 / 5, 1),
        "inv_diff_mom_norm": (9 / 13, 1),
        "inv_var": (1 / 4, 0),
        "corr": (-1, 1),
        "auto_corr": (3, 5),
        "clust_tend": (0, 4),
        "clust_shade": (0, 0),
        "clust_prom": (0, 16),
        "info_corr1": (-1, -1),
        "info_corr2": ((1 - np.exp(-2)) ** 0.5,) * 2,
    }
    expected = {f"cm_{k}_3D_avg": (9 * a + 4 * b) / 13 for k, (a, b) in across_and_along.items()}
    assert_has(measure_levels(levels), expected)


@pytest.mark.parametrize("seed", range(3))
def test_mirror_images_and_the_order_of_axes_change_nothing(seed):
    (values, mask), spacing = blob(seed), (2.5, 0.7, 0.8)
    expected = measure(patch_of(values, mask, spacing)).to_dict()
    for axis in range(3):
        assert_has(measure(patch_of(np.flip(values, axis), np.flip(mask, axis), spacing)), expected)
    assert_has(measure(patch_of(values.T, mask.T, spacing[::-1])), expected)


def test_the_new_grid_shares_its_centre_with_the_scan_and_not_with_the_patch():
    """202 columns of 0.7 mm become 71 of 2 mm, so the middle one lies on the scan's centre."""
    from_centre = (np.arange(202) - 100.5) * 0.7
    mask = np.zeros((3, 5, 202), bool)
    mask[:, :, 150:160] = True  # From 34.3 to 41.3 mm.
    patch = patch_of(10 * from_centre, mask, (2, 2, 0.7))
    values, inside = resample(patch, 2)
    assert patch.start[2] > 0
    assert np.unique(values[inside]).tolist() == [360, 380, 400]


def test_a_single_slice_is_one_layer_whatever_its_thickness():
    values, mask = blob(0, (1, 30, 30))
    thin, thick = (measure(patch_of(values, mask, (mm, 0.7, 0.7))) for mm in (0.5, 5))
    assert_has(thin, thick.to_dict())
    assert thin["morph_pca_least_axis"] == pytest.approx(0, abs=1e-5)
    assert thin["cm_contrast_3D_avg"] > 1


# scikit-image's marching cubes sets an array's shape, which NumPy 2.5 deprecates.
@pytest.mark.filterwarnings("error", "ignore:Setting the shape:DeprecationWarning")
@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.3, 0.3, 0.3), (5, 0.7, 0.7)])
@pytest.mark.slow
def test_features_are_finite_for_tiny_flat_constant_and_out_of_range_lesions(spacing):
    for shape in [(1, 1, 1), (1, 9, 9), (6, 9, 9)]:
        parts = [np.s_[0, 0, 0], np.s_[0, 0, :2], np.s_[-1, ::8, ::8], np.s_[-1], np.s_[:]]
        for part, values in product(parts, [0, -2000, 5000, np.nan, blob(0, shape)[0]]):
            mask = np.zeros(shape, bool)
            mask[part] = True
            found = measure(patch_of(values, mask, spacing), families="all")
            assert np.isfinite(found).all()
            assert found["morph_volume"] > 0


def test_a_constant_lesion_has_no_spread_and_no_texture():
    found = measure(patch_of(-310, blob(0)[1], (2.5, 0.7, 0.7)))
    expected = dict.fromkeys(["stat_var", "stat_skew", "ih_entropy", "cm_contrast_3D_avg"], 0)
    assert_has(found, expected | {"cm_joint_avg_3D_avg": 28, "cm_corr_3D_avg": 1})


def test_the_cache_tells_masks_and_settings_apart(tmp_path, monkeypatch):
    patch = patch_of(*blob(0))
    images = Images(ArrayLesion(replace(patch, mask=mask)) for mask in (patch.mask, ~patch.mask))
    choices = [{}, {"voxel_mm": 2}, {"bin_width": 50}, {"hu_range": (-600, 0)}]
    choices += [{"n_bins": 8}]
    expected = [RadiomicsExtractor(**settings).transform(images) for settings in choices]
    assert len(np.unique(np.concatenate(expected), axis=0)) == 10
    for _ in ("cold", "warm"):
        for settings, features in zip(choices, expected, strict=True):
            cached = RadiomicsExtractor(**settings, memory=tmp_path).transform(images)
            np.testing.assert_array_equal(cached, features)
        monkeypatch.setattr(RadiomicsExtractor, "_compute", None)


def test_points_and_slices_are_refused():
    patch = patch_of(*blob(0))
    images = Images(map(ArrayLesion, [patch, replace(patch, mask=None)]))
    with pytest.raises(ValueError, match=r"needs a mask .* none for 1 of 2"):
        RadiomicsExtractor().transform(images)
    with pytest.raises(ValueError, match="load_lesions"):
        RadiomicsExtractor().transform(np.zeros((2, 32, 32), np.uint8))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("voxel_mm", 0),
        ("bin_width", "25"),
        ("families", "glcm"),
        ("families", ["morph", "all"]),
        ("families", []),
        ("filters", ["gabor"]),
        ("n_bins", 1),
        ("interpolation", 3),
        ("hu_range", None),
        ("hu_range", (400, -1000)),
        ("hu_range", (-np.inf, 0)),
    ],
)
def test_bad_parameters_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        RadiomicsExtractor(**{name: value}).fit([])
