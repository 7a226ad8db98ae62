from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.extractors import ProfileExtractor


def measure(*patches):
    extractor = ProfileExtractor().set_output(transform="pandas")
    table = extractor.transform(Images(map(ArrayLesion, patches)))
    return table.rename(columns=lambda name: name.removeprefix("profile_"))


def drawn(density, pixel_mm=(0.5, 0.5), field_mm=45):
    y, x = (np.arange(-(n := int(0.6 * field_mm / mm)), n + 1) * mm for mm in pixel_mm)
    scan = Volume.from_spacing(density(y[:, None], x[None])[None], (1, *pixel_mm))
    return Patch.around(scan, width_mm=field_mm / 1.1)


def cone(y, x):
    """300 HU at the centre, and 100 less each millimetre, down to -900 at 12 mm."""
    return np.maximum(300 - 100 * np.hypot(y, x), -900)


def lobed(y, x):
    """Two overlapping nodules with no axis of symmetry."""
    depth = np.maximum(7 - np.hypot(y, 0.8 * x), 4 - np.hypot(y - 6, x - 4))
    return -850 + 900 * expit(depth / 0.8)


def assert_close(table):
    """Within 3%, and 15 HU, 0.2 mm or 0.01 of a ratio."""
    for name, column in table.items():
        is_density = name.startswith(("ring", "core", "background", "steepness"))
        slack = 15 if is_density else 0.01 if name.endswith(("roughness", "open")) else 0.2
        np.testing.assert_allclose(column, column[0], rtol=0.03, atol=slack, err_msg=name)


def test_a_cone_gives_its_arithmetic():
    found = measure(drawn(cone, (0.2, 0.2))).iloc[0]
    assert len(set(found.index)) == 104
    for level in (-700, -500, -300, -100, 200):
        for q in (10, 50, 90):
            assert found[f"reach_{level}hu_p{q}"] == pytest.approx((300 - level) / 100, abs=0.02)
        assert found[f"reach_{level}hu_roughness"] < 0.01
        assert found[f"reach_{level}hu_open"] == 0
    expected = {
        "field_mm": 45,
        "core_max": 300,
        "core_mean": 225,
        "background": -900,
        "ring5_p50": -400,  # From 6 to 8 mm.
        "ring9_p90": -900,
        "reach_half_p50": (300 - (225 - 900) / 2) / 100,
        "steepness_p50": 100,
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, rel=0.01)


def test_a_wall_leaves_rays_open_and_spikes_make_an_outline_rough():
    def spiky(y, x):
        return np.where(np.hypot(y, x) < 8 + 3 * np.cos(8 * np.arctan2(y, x)), 40, -850)

    wall, star = drawn(lambda y, x: np.where(x > 0, 40, cone(y, x))), drawn(spiky, (0.1, 0.1))
    found = measure(wall, star)
    assert found["reach_-500hu_open"].tolist() == pytest.approx([0.5, 0], abs=0.02)
    assert found["reach_-500hu_p90"][0] == 22
    # Each of the 8 spikes rises and falls by 6 mm, over 64 rays that average 8 mm.
    assert found["reach_half_roughness"][1] == pytest.approx(8 * 12 / 64 / 8, rel=0.05)


def test_pixel_size_and_rotation_change_little():
    def turned(y, x):
        return lobed(0.8 * y + 0.6 * x, 0.8 * x - 0.6 * y)

    sizes = [(0.3, 0.3), (0.6, 0.6), (0.4, 0.7)]
    assert_close(measure(*(drawn(lobed, size) for size in sizes), drawn(turned)))


def test_mirror_images_and_right_angles_change_nothing():
    array = drawn(lobed).volume.array
    array = array + np.random.default_rng(0).normal(0, 30, array.shape)
    views = [array, array[:, ::-1], array[:, :, ::-1], array.swapaxes(1, 2)]
    found = measure(*(Patch.around(Volume.from_spacing(view, (1, 0.5, 0.5))) for view in views))
    np.testing.assert_allclose(found, found.iloc[[0] * 4], rtol=1e-4, atol=1e-3)


def test_a_volume_gives_its_axial_slice_however_it_is_stored_or_masked():
    flat = drawn(lobed)
    array = np.pad(flat.volume.array, [(2, 2), (0, 0), (0, 0)], constant_values=500)
    scan = Volume.from_spacing(array, (2, 0.5, 0.5))
    volume = Patch.around(scan)
    stored_sideways = Patch.around(Volume(array.T, scan.affine[:, [2, 1, 0, 3]]))
    masked = replace(volume, mask=volume.volume.array > 0)
    found = measure(flat, volume, stored_sideways, masked)
    np.testing.assert_allclose(found, found.iloc[[0] * 4], rtol=1e-4, atol=1e-3)


def test_rays_grow_with_the_field():
    large = drawn(lambda y, x: lobed(y / 3, x / 3), (1.5, 1.5), 135)
    found = measure(drawn(lobed), large)
    rings, lengths = found.filter(like="ring"), found.filter(regex=r"field|reach.*_p\d")
    np.testing.assert_allclose(rings.iloc[1], rings.iloc[0], atol=0.1)
    np.testing.assert_allclose(lengths.iloc[1], 3 * lengths.iloc[0], atol=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 3), (4, 50, 50)])
def test_features_are_finite_whatever_the_image(shape):
    noise = np.random.default_rng(0).integers(-32768, 32767, shape, np.int16)
    arrays = [np.full(shape, value) for value in (-3000, -1000, -700, 0, 3000, np.nan)]
    arrays += [noise, np.where(noise > 0, np.inf, 0)]
    found = measure(*(Patch.around(Volume.from_spacing(each, (1, 1, 1))) for each in arrays))
    assert np.isfinite(found.to_numpy()).all()


def test_the_cache_gives_the_same_features(tmp_path, monkeypatch):
    images = Images(ArrayLesion(drawn(density)) for density in (cone, lobed))
    expected = ProfileExtractor().transform(images)
    for _ in ("cold", "warm"):
        np.testing.assert_array_equal(ProfileExtractor(memory=tmp_path).transform(images), expected)
        monkeypatch.setattr(ProfileExtractor, "_compute", None)


def test_slices_are_refused():
    with pytest.raises(ValueError, match=r"ProfileExtractor .*load_lesions"):
        ProfileExtractor().transform(np.zeros((2, 32, 32), np.uint8))
