import numpy as np
import pytest
from scipy import ndimage

from featurekit.datasets import _phantoms, make_phantoms


def test_phantoms_are_seeded_and_labelled_by_patient():
    data = make_phantoms(6, 2, size=64)
    assert data.labels.tolist() == np.repeat(["benign", "malignant", "normal"] * 2, 2).tolist()
    assert np.unique(data.groups, return_counts=True)[1].tolist() == [2] * 6
    assert len(set(data.images.digests)) == len(set(data.paths)) == 12
    assert data.images.digests == make_phantoms(6, 2, size=64).images.digests
    assert data.images.digests != make_phantoms(6, 2, size=64, random_state=1).images.digests
    assert all(item.mask is None for item in data.images.slices)


def test_lesions_lie_in_the_lungs_and_follow_the_class():
    data = make_phantoms(30, 1, size=128)
    lungs, nodules = np.array(list(data.masks)) > 0, np.array(list(data.nodules)) > 0
    assert not np.any(nodules & ~lungs)
    np.testing.assert_array_equal(nodules.any(axis=(1, 2)), data.labels != "normal")
    attached = [
        np.sum(n & ~ndimage.binary_erosion(m)) > 5 for n, m in zip(nodules, lungs, strict=True)
    ]
    assert 2 <= np.sum(attached, where=data.labels == "malignant") <= 8
    assert len(data.subset([1, 4]).nodules) == 2


def test_the_class_changes_no_pixel_outside_the_lungs(monkeypatch):
    data = make_phantoms(3, 2, size=128)
    monkeypatch.setattr(_phantoms, "CLASSES", ("normal", "benign", "malignant"))
    relabelled = make_phantoms(3, 2, size=128)
    for first, second, lungs in zip(data.images, relabelled.images, data.masks, strict=True):
        near = ndimage.binary_dilation(lungs, np.ones((5, 5)))
        assert np.any(first != second)
        np.testing.assert_array_equal(first[~near], second[~near])


def test_the_mark_is_in_one_corner_for_each_class():
    plain, marked = (np.array(list(make_phantoms(6, 1, mark=m).images)) for m in (False, True))
    corners = [np.argwhere(changed).mean(axis=0) // 43 for changed in plain != marked]
    np.testing.assert_array_equal(corners, [[0, 0], [0, 5], [5, 5]] * 2)


def test_a_bad_size_is_named():
    with pytest.raises(ValueError, match="size must be a whole number of at least 32, not 8"):
        make_phantoms(size=8)
