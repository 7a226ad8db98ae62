"""A picture with no content links nothing."""

import cv2
import nibabel as nib
import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from featurekit.datasets import (
    Dataset,
    infer_groups,
    load_images,
    make_phantoms,
    near_duplicates,
    read_features,
    write_features,
)
from featurekit.evaluation import audit, evaluate, extract_features
from featurekit.extractors import TextureExtractor

pytestmark = pytest.mark.slow


def flat(level):
    return np.full((128, 128), level, np.uint8)


BLANKS = {
    "black": flat(0),
    "grey": flat(90),
    "noise": np.random.default_rng(0).normal(40, 3, (128, 128)).astype(np.uint8),
    "a dot": cv2.circle(flat(0), (60, 70), 2, (255,), -1),
    "text": cv2.putText(flat(0), "R 120kV", (2, 14), 0, 0.4, (255,)),
    "the field of view": cv2.circle(flat(0), (64, 64), 64, (60,), -1),
    "the table": cv2.ellipse(flat(30), (64, 90), (50, 15), 0, 20, 160, (200,)),
}


@pytest.fixture(scope="module")
def data():
    return make_phantoms(15, 2, size=128)


@pytest.fixture(params=[-1024, -300])
def volumes(request, data, tmp_path):
    """Fifteen volumes, each with one slice of padding."""
    for row in range(0, 30, 2):
        units = [image * 5.0 - 1100 for image in data.images[row : row + 2]]
        voxels = np.dstack([*units, np.full((128, 128), request.param)]).astype(np.int16)
        path = tmp_path / "scans" / data.labels[row] / f"{row}.nii"
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(voxels, np.diag([1, 1, 3, 1])), path)
    return load_images(tmp_path / "scans")


def groups_in(data):
    result = evaluate(DummyClassifier(), data, n_folds=3, controls=False)
    return result.predictions["group"].nunique()


@pytest.mark.parametrize("kind", BLANKS)
def test_blanks_are_neither_copies_nor_one_scan(data, kind):
    blank = BLANKS[kind]
    images = [*data.images[:4], blank, blank, blank + 1, blank[:, ::-1]]
    assert len(set(near_duplicates(images))) == 8
    assert len(set(infer_groups(images))) == 2 + 4


def test_faint_pictures_and_lone_nodules_are_not_blank(data):
    nodules = [cv2.circle(flat(0), (40 + 20 * n, 60), 4 + n, (200,), -1) for n in range(3)]
    for images in (nodules, [image // 12 for image in data.images[:6:2]]):
        ids = near_duplicates(images * 2)
        assert len(set(ids)) == 3 and ids[:3].tolist() == ids[3:].tolist()


def test_padding_does_not_merge_volumes(volumes):
    assert len(volumes) == 45
    assert groups_in(volumes) == 15
    assert np.bincount(infer_groups(volumes.images)).tolist() == [3] * 15
    found = audit(volumes)
    assert found.exact_duplicates == found.near_duplicates == 0
    assert not [finding for finding in found.findings if "duplicates" in finding.code]


@pytest.mark.parametrize("suffix", [".npz", ".csv"])
def test_padding_does_not_merge_volumes_in_a_feature_file(volumes, tmp_path, suffix):
    path = tmp_path / f"features{suffix}"
    write_features(extract_features(volumes, {"texture": TextureExtractor()}), path)
    assert groups_in(read_features(path)) == 15


def test_a_shared_picture_still_merges_patients(data):
    images = data.images[[*range(30), 0]]
    rows = [*range(30), 6]
    assert groups_in(Dataset(images, labels=data.labels[rows], groups=data.groups[rows])) == 14
