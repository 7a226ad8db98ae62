"""Filling cavities, against scikit-image's reconstruction and against arithmetic."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.morphology import reconstruction

from featurekit._core.cavities import hollows

RADII = np.linalg.norm(np.indices((31, 31, 31)) - 15, axis=0)


@pytest.mark.parametrize("seed", range(10))
def test_a_slice_is_filled_to_where_water_would_stand(seed):
    rng = np.random.default_rng(seed)
    radii = np.linalg.norm(np.indices((40, 50)).T - rng.uniform(15, 25, 2), axis=-1).T
    wall = -200 + 300 * ndimage.gaussian_filter(rng.normal(size=radii.shape), 1.5)
    hu = np.where(np.abs(radii - rng.uniform(5, 11)) < 1.5, wall, -900).astype(np.int16)
    seed_image = np.pad(np.full((38, 48), hu.max()), 1, constant_values=-900)
    cross = ndimage.generate_binary_structure(2, 1)
    expected = reconstruction(seed_image, hu, "erosion", cross)
    filled = hu + hollows(hu[None])[0]
    errors = (filled - expected)[hu == -900]  # A winding way out through the wall may be missed.
    assert 0 <= errors.min() <= errors.max() < 30
    assert filled[radii < 3].min() > -500


def test_a_bronchus_does_not_drain_a_cavity_and_is_none_itself():
    hu = np.where((RADII > 7) & (RADII < 10), 0, -900)
    hu[15, 15, 15:] = -900
    filled = hu + hollows(hu)
    assert np.mean(filled[RADII < 7] == 0) > 0.98 and (filled[RADII > 10] == -900).all()
    assert not hollows(np.repeat(np.where((RADII > 3) & (RADII < 5), 0, -900)[15:16], 20, 0)).any()


def test_nothing_encloses_what_is_open():
    hu = np.where((RADII > 7) & (RADII < 10), 0, -900)
    assert hollows(hu).any() and not hollows(hu, RADII < 7).any()
