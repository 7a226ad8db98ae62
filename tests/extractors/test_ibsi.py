"""The whole set: against IBSI's own values, and against the definitions written out as loops."""

from collections import Counter
from itertools import permutations, product

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist
from skimage.measure import marching_cubes, mesh_surface_area

from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.extractors import RadiomicsExtractor
from featurekit.extractors._measures.filters import laplacians, wavelets
from tests.extractors.test_radiomics import assert_has, blob, measure, measure_levels, patch_of

STEPS = [step for step in product((-1, 0, 1), repeat=3) if any(step)]
BOTH = ("log", "wavelet")


def read_patch(scan, mask):
    scan, mask = nibabel.load(scan), nibabel.load(mask)
    affine = (np.diag([-1, -1, 1, 1]) @ scan.affine)[:, [2, 1, 0, 3]]
    return Patch.around(Volume(scan.get_fdata().T, affine), mask=mask.get_fdata().T > 0)


@pytest.fixture(scope="module")
def tumour(real_data):
    return read_patch(real_data / "scans/ibsi/ct.nii.gz", real_data / "scans/ibsi/mask.nii.gz")


def misses(found, expected, tolerance):
    """IBSI gives three figures, so a value that rounds to them is right at a tolerance of 0."""
    found = found[expected.index].astype(float)
    is_same = found.map(lambda value: float(f"{value:.3g}")) == expected
    return expected.index[~(is_same | ((found - expected).abs() <= tolerance))].tolist()


def assert_meets(found, path):
    table = pd.read_csv(path, sep=";", index_col="tag").dropna()
    table = table[~table.index.str.contains(r"_2D|_2_5D|_img$|_roi$")]
    assert len(table) == len(found) == 210
    assert misses(found, table["reference value"], table["tolerance"]) == []


@pytest.mark.slow
def test_the_digital_phantom(real_data):
    folder = real_data / "references/ibsi"
    patch = read_patch(folder / "digital.nii.gz", folder / "digital-mask.nii.gz")
    found = measure(patch, voxel_mm=None, bin_width=1, hu_range=(1, 6), families="all")
    assert_meets(found, folder / "digital.csv")


@pytest.mark.slow
def test_configuration_c(real_data, tumour):
    found = measure(tumour, voxel_mm=2, hu_range=(-1000, 400), families="all")
    assert_meets(found, real_data / "scans/ibsi/config-c.csv")


@pytest.mark.slow
def test_the_filters_of_ibsi_2(real_data, tumour):
    settings = {"hu_range": (-1000, 400), "families": "stat", "interpolation": "cubic"}
    found = measure(tumour, filters=BOTH, **settings)
    table = pd.read_csv(real_data / "references/ibsi/filters.csv", sep=";")
    images = {"1.B": "", "3.B": "log1.5_", "6.B": "wavelet1_LLH_", "7.B": "wavelet2_HHH_"}
    table = table.set_index(table["filter_id"].map(images) + table["feature_tag"])
    table = table[table["filter_id"].isin(images)].dropna()
    assert len(table) == 72
    assert misses(found, table["consensus_value"], table["tolerance"]) == []


def test_any_choice_of_families_has_the_values_of_the_whole_set():
    patch = patch_of(*blob(0), (2, 0.7, 0.8))
    whole = measure(patch, families="all", filters=BOTH)
    assert whole.index.is_unique and len(whole) == 210 + 8 * 185
    for families, count in [("basic", 53), (["rlm", "loc"], 34), ("dzm", 16)]:
        assert len(measure(patch, families=families)) == count
        assert_has(whole, measure(patch, families=families, filters="log").to_dict())


def random_levels(seed):
    """By voxel too. The last seed gives a single slice."""
    rng, shape = np.random.default_rng(seed), (1, 9, 8) if seed == 2 else (6, 7, 5)
    levels = rng.choice([0, 1, 2, 5], shape, p=[0.06, 0.6, 0.2, 0.14])
    levels[tuple(slice(n // 2 - 1, n // 2 + 2) for n in shape)] = 2
    levels[tuple(n // 2 for n in shape)] = 5  # A zone that lies deep.
    return levels, {at: level for at, level in np.ndenumerate(levels) if level}


def beside(at, step, times=1):
    return tuple(np.add(at, np.multiply(step, times)))


def emphases(pairs):
    """Of things with a level i and a number j: E[j²], E[i²/j²], both non-uniformities, entropy."""
    i, j = np.transpose(pairs)
    shares = np.array(list(Counter(pairs).values())) / len(pairs)
    uniformities = [(np.bincount(each) ** 2).sum() / len(pairs) for each in (i, j)]
    return [np.mean(j**2), np.mean(i**2 / j**2), *uniformities, -shares @ np.log2(shares)]


def assert_emphases(found, form, tags, expected):
    assert_has(found, dict(zip(map(form.format, tags.split()), expected, strict=True)))


@pytest.mark.parametrize("seed", range(3))
def test_runs_are_those_found_by_walking(seed):
    levels, voxels = random_levels(seed)
    by_direction = []
    for step in (s for s in STEPS if s > (0, 0, 0) and (len(levels) > 1 or not s[0])):
        by_direction.append([])
        for at, level in voxels.items():
            if voxels.get(beside(at, step, -1)) != level:
                length = next(n for n in range(99) if voxels.get(beside(at, step, n)) != level)
                by_direction[-1].append((level, length))
    found, tags = measure_levels(levels, families="rlm"), "lre srhge glnu rlnu rl_entr"
    assert_emphases(found, "rlm_{}_3D_avg", tags, np.mean(list(map(emphases, by_direction)), 0))
    merged = [run for runs in by_direction for run in runs]
    assert_emphases(found, "rlm_{}_3D_comb", tags, emphases(merged))
    assert found["rlm_r_perc_3D_comb"] == pytest.approx(
        len(merged) / len(voxels) / len(by_direction)
    )


@pytest.mark.parametrize("seed", range(3))
def test_zones_are_those_of_scipy_level_by_level(seed):
    levels, _ = random_levels(seed)
    rim = [(0, 0) if len(levels) == 1 else (1, 1), (1, 1), (1, 1)]
    outside = np.argwhere(np.pad(levels, rim) == 0) - [before for before, _ in rim]
    sizes, distances = [], []
    for level in (1, 2, 5):
        zones, count = ndimage.label(levels == level, np.ones((3, 3, 3)))
        for zone in (np.argwhere(zones == number) for number in range(1, count + 1)):
            sizes.append((level, len(zone)))
            distances.append((level, int(cdist(zone, outside, "cityblock").min())))
    found = measure_levels(levels, families=["szm", "dzm"])
    assert max(distance for _, distance in distances) > 1
    assert_emphases(found, "szm_{}_3D", "lze szhge glnu zsnu zs_entr", emphases(sizes))
    assert_emphases(found, "dzm_{}_3D", "lde sdhge glnu zdnu zd_entr", emphases(distances))


@pytest.mark.parametrize("seed", range(3))
def test_dependence_and_tones_are_those_of_each_voxels_neighbours(seed):
    levels, voxels = random_levels(seed)
    pairs, s = [], Counter()
    for at, level in voxels.items():
        around = [voxels[near] for step in STEPS if (near := beside(at, step)) in voxels]
        pairs.append((level, 1 + around.count(level)))
        s[level] += abs(level - np.mean(around))
    found, n = measure_levels(levels, families=["ngl", "ngt"]), len(voxels)
    assert_emphases(found, "ngl_{}_3D", "hde ldhge glnu dcnu dc_entr", emphases(pairs))
    p = {level: count / n for level, count in Counter(voxels.values()).items()}
    both, weighted = list(product(p, p)), sum(p[i] * s[i] for i in p)
    expected = [
        1 / weighted,
        sum(p[i] * p[j] * (i - j) ** 2 for i, j in both) / 6 * s.total() / n,
        weighted / sum(abs(i * p[i] - j * p[j]) for i, j in both),
        sum(abs(i - j) * (p[i] * s[i] + p[j] * s[j]) / (p[i] + p[j]) for i, j in both) / n,
        sum((p[i] + p[j]) * (i - j) ** 2 for i, j in both) / s.total(),
    ]
    assert_emphases(
        found, "ngt_{}_3D", "coarseness contrast busyness complexity strength", expected
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_mesh_peaks_and_autocorrelation_on_a_scanners_tilted_voxels(seed):
    values, mask = blob(seed)
    mask[:, :, 9:] = False
    scan = Volume.from_spacing(ndimage.uniform_filter(values, 2).round(), (2.5, 0.8, 0.7))
    scan.affine[1, 0] = 0.4 * seed
    found = measure(Patch.around(scan, mask=mask), voxel_mm=None, families=["morph", "loc"])

    vertices, faces, *_ = marching_cubes(np.pad(mask, 1), 0.5, method="lorensen")
    vertices = scan.to_patient(vertices)
    volume, area = abs(np.linalg.det(vertices[faces]).sum()) / 6, mesh_surface_area(vertices, faces)
    points, inside = scan.to_patient(np.argwhere(mask)), scan.array[mask]
    in_ball = 4 / 3 * np.pi * cdist(points, scan.to_patient(np.argwhere(mask | True))) ** 3 <= 1000
    means, centred = in_ball @ scan.array.ravel() / in_ball.sum(axis=1), inside - inside.mean()
    weights, n = 1 / (cdist(points, points) + np.diag(np.full(len(points), np.inf))), len(points)
    scale = weights.sum() * (centred @ centred)
    expected = {
        "morph_volume": volume,
        "morph_area_mesh": area,
        "morph_vol_dens_conv_hull": volume / ConvexHull(vertices).volume,
        "morph_diam": cdist(vertices, vertices).max(),
        "morph_com": np.linalg.norm(np.average(points, 0, inside) - points.mean(axis=0)),
        "morph_moran_i": n * centred @ weights @ centred / scale,
        "morph_geary_c": (n - 1) * (weights * (inside - inside[:, None]) ** 2).sum() / 2 / scale,
        "loc_peak_loc": means[inside == inside.max()].max(),
        "loc_peak_glob": means.max(),
    }
    assert_has(found, expected)


def test_a_fixed_number_of_bins_and_the_volume_histogram():
    values = np.arange(100).reshape(4, 5, 5)
    found = measure(patch_of(values, values >= 0), n_bins=4, hu_range=(0, 200), families="all")
    expected = {"ih_min": 1, "ih_max": 4, "ih_entropy": 2, "ih_mean": 2.5, "ih_max_grad": 0}
    assert_has(found, expected | {"ivh_v10": 0.8, "ivh_v90": 0, "ivh_i10": 90, "ivh_i90": 10})


def test_the_laplacian_of_a_bowl_is_its_curvature_in_millimetres():
    sides = np.array([1, 0.5, 0.8])
    bowl = (((np.moveaxis(np.indices((45, 45, 45)), 0, -1) - 22) * sides) ** 2).sum(axis=-1)
    for _, image in laplacians(bowl, sides):
        assert image[22, 22, 22] == pytest.approx(6, rel=0.02)


@pytest.mark.parametrize("sides", [(5, 0.7, 0.7), (1, 1, 1), (20, 3, 3)])
def test_the_laplacian_is_right_however_thick_the_slices(sides):
    sides = np.array(sides)
    ramp = (np.moveaxis(np.indices((31, 31, 31)), 0, -1) - 15) * sides
    for _, image in laplacians(np.full((31, 31, 31), -800.0), sides):
        assert np.abs(image).max() < 1e-9
    for _, image in laplacians(ramp[..., 0] ** 2 - 800.0, sides):
        assert image[15, 15, 15] == pytest.approx(2)


@pytest.mark.parametrize("place", range(18, 22))
@pytest.mark.parametrize("thickness", [0.3, 0.5, 0.625])
def test_a_mask_on_one_thin_slice_keeps_its_area(place, thickness):
    mask = np.zeros((40, 31, 31), bool)
    mask[place] = np.hypot(*np.indices((31, 31)) - 15) <= 5
    found = measure(patch_of(np.where(mask, 50, -800), mask, (thickness, 1, 1)), families="all")
    assert (found["morph_vol_approx"], found["stat_mean"]) == (mask.sum(), 50)


def test_a_wavelet_image_is_the_mean_over_the_24_turns():
    low = [0.0352262919, -0.0854412739, -0.13501102, 0.4598775021, 0.8068915093, 0.332670553, 0]
    high = [-0.332670553, 0.8068915093, -0.4598775021, -0.13501102, 0.0854412739, 0.0352262919, 0]
    values, kernel = blob(0)[0], np.einsum("i,j,k", low, high, high)
    turns = [
        np.flip(kernel.transpose(order), np.flatnonzero(np.array(signs) < 0))
        for order, signs in product(permutations(range(3)), product((1, -1), repeat=3))
        if np.linalg.det(np.eye(3)[list(order)] * signs) > 0
    ]
    assert len(turns) == 24
    found = dict(wavelets(values, np.ones(3)))["wavelet1_LHH"]
    np.testing.assert_allclose(found, ndimage.convolve(values, np.mean(turns, 0)), atol=1e-5)


def test_filters_see_the_scan_around_the_lesion_as_if_it_were_whole():
    scan = np.random.default_rng(0).normal(0, 200, (75, 75, 75)).round()
    mask = np.zeros(scan.shape, bool)
    mask[17:57, 30:36, 30:36] = True  # As long as the usual field allows.
    found = measure(patch_of(scan, mask), families="stat", filters=BOTH)
    for name, image in (*laplacians(scan, np.ones(3)), *wavelets(scan, np.ones(3))):
        assert found[f"{name}_stat_var"] == pytest.approx(image[mask].var(), rel=1e-5)


@pytest.mark.filterwarnings("error", "ignore:Setting the shape:DeprecationWarning")
def test_filtered_features_are_finite_for_a_voxel_a_slice_and_missing_values():
    voxel, (values, mask) = np.pad([[[True]]], 2), blob(0, (1, 12, 12))
    patches = [
        patch_of(5, voxel),
        patch_of(values, mask),
        patch_of(np.where(voxel, np.nan, 9), ~voxel),
    ]
    extractor = RadiomicsExtractor(families="all", filters=BOTH, interpolation="cubic")
    assert np.isfinite(extractor.transform(Images(map(ArrayLesion, patches)))).all()
