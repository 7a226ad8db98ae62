from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist

from featurekit._core.diameter import Rays, estimate_diameter
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume

LUNG = -850.0
PIXEL = 0.7
Y, X = np.mgrid[-130:131, -130:131] * PIXEL
R = np.hypot(Y, X)


def patch_of(values, field_mm=45):
    """A slice as a scanner would give it, blurred and noisy."""
    values = ndimage.gaussian_filter(values, 0.7) + np.random.default_rng(0).normal(0, 15, R.shape)
    scan = Volume.from_spacing(values[None], (1, PIXEL, PIXEL))
    return Patch.around(scan, width_mm=field_mm / 1.1)


def read(path):
    image = nibabel.load(path)
    affine = np.diag([-1, -1, 1, 1]) @ image.affine
    return Volume(np.asarray(image.dataobj).T.copy(), affine[:, [2, 1, 0, 3]])


def test_a_ray_falls_below_a_level_between_two_steps_at_the_centre_or_never():
    values = np.array([[0, -100, -500, 0], [-900, 0, 0, -900], [0, 0, 0, 0.0]])
    assert Rays(np.arange(4) * 2.0, values).first_below(-200).tolist() == [2.5, 0, np.inf]


@pytest.mark.parametrize("field_mm", [45, 160])
@pytest.mark.parametrize("density", [-600, 40, 900], ids=["ground glass", "solid", "calcified"])
@pytest.mark.parametrize("diameter", [4, 10, 30])
def test_a_round_nodule(diameter, density, field_mm):
    patch = patch_of(np.where(diameter / 2 >= R, density, LUNG), field_mm)
    assert estimate_diameter(patch) == pytest.approx(diameter, abs=1.5)


@pytest.mark.parametrize("angle", [0, 0.5, 1.2])
def test_an_ellipse_gives_its_long_axis(angle):
    along, across = X * np.cos(angle) + Y * np.sin(angle), Y * np.cos(angle) - X * np.sin(angle)
    patch = patch_of(np.where(np.hypot(along / 10, across / 6) <= 1, 40, LUNG))
    assert estimate_diameter(patch) == pytest.approx(20, abs=1.5)


@pytest.mark.parametrize("field_mm", [45, 160])
@pytest.mark.parametrize(
    "neighbour",
    [X > 4, (X > 1) & (X < 25), abs(Y) < 1, (X > 4) | (Y > 4)],
    ids=["wall", "sunk in a wall with air beyond", "vessel", "corner"],
)
def test_a_nodule_does_not_grow_into_what_it_touches(neighbour, field_mm):
    patch = patch_of(np.where((R <= 5) | neighbour, 40, LUNG), field_mm)
    assert 9 < estimate_diameter(patch) < 16


@pytest.mark.parametrize("cavity_mm", [0, 20])
def test_a_large_tumour_on_the_wall(cavity_mm):
    values = np.where(cavity_mm > R, -1000, np.where((R <= 50) | (X > 45), 40, LUNG))
    assert 97 < estimate_diameter(patch_of(values, 160)) < 130


@pytest.mark.slow
def test_no_edge_gives_the_field_and_no_lesion_a_pixel():
    for value, expected in [(40, 45), (-1000, PIXEL)]:
        scan = Volume.from_spacing(np.full((3, 9, 9), value), (1, PIXEL, PIXEL))
        found = estimate_diameter(Patch.around(scan))
        assert found == pytest.approx(expected, rel=0.02)


def test_a_mask_is_measured_in_its_widest_slice_whatever_the_image_shows():
    mask = np.zeros((30, 20, 20), bool)
    mask[:, 10, 10] = True
    scan = Volume.from_spacing(np.zeros(mask.shape), (1, 0.8, 0.5))
    assert estimate_diameter(Patch.around(scan, mask=mask)) == pytest.approx(0.8)
    mask[3, 10, 2:18] = True
    assert estimate_diameter(Patch.around(scan, mask=mask)) == pytest.approx(8)


@pytest.mark.parametrize("seed", range(5))
def test_a_mask_is_within_a_pixel_of_its_farthest_pair_of_pixels(seed):
    mask = np.random.default_rng(seed).random((4, 15, 25)) < 0.1
    patch = Patch.around(Volume.from_spacing(np.zeros(mask.shape), (2, 0.6, 0.9)), mask=mask)
    farthest = max(pdist(np.argwhere(plane) * (0.6, 0.9)).max() for plane in mask)
    assert farthest < estimate_diameter(patch) <= farthest + 0.9


@pytest.mark.slow
def test_real_nodules_agree_with_their_radiologists(real_data):
    table = pd.read_csv(real_data / "lidc-2d.csv")
    found = [estimate_diameter(Patch.around(read(real_data / path))) for path in table["path"]]
    assert np.corrcoef(found, table["diameter_mm"])[0, 1] > 0.9
    assert np.median(abs(found - table["diameter_mm"])) < 1.2


@pytest.mark.slow
def test_a_real_tumour_is_nearly_as_wide_from_its_centre_as_from_its_mask(real_data):
    scan, mask = (read(real_data / f"scans/ibsi/{name}.nii.gz") for name in ("ct", "mask"))
    outlined = Patch.around(scan, mask=mask.array > 0)
    point = Patch.around(scan, outlined.centre + outlined.start, width_mm=160 / 1.1)
    assert estimate_diameter(point) == pytest.approx(estimate_diameter(outlined), rel=0.2)
    assert estimate_diameter(replace(outlined, mask=None)) > 80
