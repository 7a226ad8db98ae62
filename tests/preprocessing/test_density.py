"""Measures by density, against the arithmetic of balls and ellipsoids."""

import numpy as np
import pytest
from scipy import ndimage

from featurekit import extract, make_model
from featurekit.datasets import Dataset, Lesion, Volume
from featurekit.extractors import DensityExtractor
from featurekit.preprocessing import measure_by_density

LUNG, PIXEL, FINE = -850, 0.7, 0.25
Z, Y, X = np.meshgrid(np.arange(-20, 20, FINE), *[np.arange(-30, 30) * PIXEL] * 2, indexing="ij")
CENTRE = np.array([21.0, 21, 20])


def ellipsoid(diameter, stretch=1, lift=0):
    """Each fine voxel's share of it. ``stretch`` lengthens one diagonal of the axial plane."""
    along, across = (X + Y) / np.sqrt(2) / stretch, (X - Y) / np.sqrt(2)
    distances = np.sqrt((Z - lift) ** 2 + along**2 + across**2)
    return np.clip((diameter / 2 - distances) / PIXEL + 0.5, 0, 1)


def scanned(hu, thickness=1, blur=0.5, noise=15):
    hu = ndimage.gaussian_filter(hu.astype(np.float32), blur / np.array([FINE, PIXEL, PIXEL]))
    hu = hu.reshape(-1, round(thickness / FINE), *hu.shape[1:]).mean(axis=1)
    hu += np.random.default_rng(0).normal(0, noise, hu.shape)
    return Volume.from_spacing(hu, (thickness, PIXEL, PIXEL), (0, 0, (thickness - FINE) / 2))


def sizes_of(shares, hu=30, around=LUNG, **scanner):
    return measure_by_density(Lesion(scanned(around + shares * (hu - around), **scanner), CENTRE))


def volume_of(shares):
    return shares.sum() * FINE * PIXEL**2


@pytest.mark.parametrize("seed", range(8))
def test_a_solid_ball_measures_the_same_whatever_the_scanner(seed):
    rng = np.random.default_rng(seed)
    diameter, thickness = rng.uniform(5.5, 15), [1, 2, 2.5, 5][seed % 4]
    ball = ellipsoid(diameter, lift=rng.uniform(-1, 1))
    sizes = sizes_of(ball, thickness=thickness, blur=rng.uniform(0.3, 0.7))
    volume = np.pi / 6 * diameter**3
    assert sizes.volume_mm3 == pytest.approx(volume, rel=0.06)
    assert sizes.mass_mg == pytest.approx(1.03 * volume, rel=0.06)
    assert sizes.mean_diameter_mm == pytest.approx(diameter, abs=0.4)
    if diameter > 2 * thickness:  # Else no voxel is wholly nodule.
        assert sizes.core_hu == pytest.approx(30, abs=60)


def test_the_axes_are_those_of_an_ellipse_that_lies_askew():
    sizes = sizes_of(ellipsoid(8, stretch=1.6))
    assert [sizes.long_axis_mm, sizes.short_axis_mm] == pytest.approx([12.8, 8], abs=0.6)


@pytest.mark.parametrize("hu", [-600, 900])
def test_ground_glass_and_calcium_are_measured_by_their_own_density(hu):
    sizes = sizes_of(ellipsoid(11), hu, thickness=2)
    assert sizes.volume_mm3 == pytest.approx(np.pi / 6 * 11**3, rel=0.1)
    assert sizes.mass_mg == pytest.approx(np.pi / 6 * 11**3 * (1 + hu / 1000), rel=0.1)
    assert sizes.core_hu == pytest.approx(hu, abs=60)


def test_a_part_solid_nodule_has_its_whole_size_and_that_of_its_core():
    sizes = sizes_of(0.35 * ellipsoid(16) + 0.65 * ellipsoid(6))
    assert sizes.mean_diameter_mm == pytest.approx(16, abs=0.7)
    assert sizes.solid_axis_mm == pytest.approx(6, abs=1)


@pytest.mark.parametrize("thickness", [1, 2.5])
def test_the_wall_is_left_out(thickness):
    wall = np.clip((X + 0.3 * Z + Y**2 / 200 - 2.5) / PIXEL + 0.5, 0, 1)
    ball = ellipsoid(10) * (1 - wall)
    sizes = sizes_of(ball + wall, thickness=thickness)
    assert sizes.volume_mm3 == pytest.approx(volume_of(ball), rel=0.08)
    assert sizes.attached_share > 0.2


def test_a_vessel_is_left_out():
    vessel = np.clip((1.5 - np.hypot(Y - 2, Z)) / PIXEL + 0.5, 0, 1)
    sizes = sizes_of(np.maximum(ellipsoid(10), vessel))
    assert sizes.volume_mm3 == pytest.approx(np.pi / 6 * 10**3, rel=0.08)


def test_a_cavity_counts_as_volume_and_not_as_mass():
    wall = ellipsoid(18) - ellipsoid(9)
    sizes = sizes_of(wall)
    assert sizes.volume_mm3 == pytest.approx(np.pi / 6 * 18**3, rel=0.06)
    assert sizes.mass_mg < 0.95 * sizes.volume_mm3


@pytest.mark.parametrize("seed", range(6))
def test_any_mask_anywhere_gives_finite_measures(seed):
    """Specks, corners, plain tissue and single slices."""
    rng = np.random.default_rng(seed)
    shape = [1, 2, 9][seed % 3], 30, 30
    hu = rng.normal([-850, 40][seed % 2], 60, shape)
    hu[0, 0, -1] = -1000
    mask = np.zeros(shape, bool)
    mask[:, : 1 + 5 * seed, : 1 + 5 * seed] = True
    sizes = measure_by_density(Lesion(Volume.from_spacing(hu, (3, 0.8, 0.8)), mask=mask))
    assert np.isfinite([sizes.long_axis_mm, sizes.short_axis_mm, sizes.core_hu]).all()
    assert 0 < sizes.short_axis_mm <= sizes.long_axis_mm + 1e-6
    assert np.isnan(sizes.volume_mm3) if shape[0] == 1 else sizes.volume_mm3 > 0


def test_the_measures_are_features_and_a_slice_has_no_volume():
    scan = scanned(LUNG + 880 * ellipsoid(10))
    flat = Lesion(scan.crop(np.s_[20:21, :, :]), (21, 21, 20.4))
    of_volume, of_slice = (
        extract(Dataset([lesion]), backbones=["density"]).blocks[0]
        for lesion in (Lesion(scan, CENTRE), flat)
    )
    expected = np.log([10, 10, 10, np.pi / 6 * 1000, np.pi / 6 * 1030])
    np.testing.assert_allclose(of_volume.values[0, [0, 1, 2, 5, 6]], expected, atol=0.05)
    np.testing.assert_allclose(of_slice.values[0, :3], expected[:3], atol=0.05)
    assert of_slice.values.shape == (1, 5)
    with pytest.raises(ValueError, match="a single slice has no volume"):
        DensityExtractor().transform([flat])


def test_only_a_model_of_points_alone_takes_them_by_default():
    point = Lesion(scanned(LUNG + 880 * ellipsoid(10)), CENTRE)

    def blocks(lesion):
        return [name for name, _ in make_model(Dataset([lesion]))[-2].transformer_list]

    assert "density" in blocks(point)
    assert "density" not in blocks(point.with_diameter(10))
