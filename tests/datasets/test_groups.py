import cv2
import numpy as np
import pytest
from sklearn.metrics.cluster import pair_confusion_matrix
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from featurekit.datasets import infer_groups, load_images, make_phantoms, near_duplicates
from featurekit.datasets._similarity import likeness


@pytest.fixture(scope="module")
def data():
    return make_phantoms(30, 4)


def recall_and_precision(truth, found):
    pairs = pair_confusion_matrix(truth, found)
    return pairs[1, 1] / pairs[1].sum(), pairs[1, 1] / pairs[:, 1].sum()


def jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0)


COPIES = {
    "exact": lambda image: image.copy(),
    "smaller": lambda image: cv2.resize(image, (160, 160), interpolation=cv2.INTER_AREA),
    "stretched": lambda image: cv2.resize(image, (400, 300)),
    "compressed": lambda image: jpeg(image, 40),
    "mirrored": lambda image: image[:, ::-1],
    "upside down": lambda image: image[::-1],
    "dimmed": lambda image: (image * 0.7 + 10).astype(np.uint8),
    "all at once": lambda image: jpeg(cv2.resize(image[:, ::-1], (224, 224)), 75),
}


@pytest.mark.slow
def test_the_patients_of_phantoms_are_recovered(data):
    recall, precision = recall_and_precision(data.groups, infer_groups(data.images))
    assert recall == 1 and precision > 0.9


def test_ids_depend_on_neither_order_nor_block_size(data, monkeypatch):
    images, order = data.images[:40], np.random.default_rng(0).permutation(40)
    expected = infer_groups(images)
    monkeypatch.setattr(likeness, "BLOCK", 7)
    np.testing.assert_array_equal(infer_groups(images[order]), expected[order])


@pytest.mark.parametrize("kind", COPIES)
@pytest.mark.slow
def test_copies_are_tied_and_neighbours_are_not_copies(data, kind):
    images = [*data.images[:12], *map(COPIES[kind], data.images[:12:4])]
    copies, groups = near_duplicates(images), infer_groups(images)
    assert len(set(copies)) == 12 and len(set(groups)) == 3
    np.testing.assert_array_equal(copies[12:], copies[:12:4])
    np.testing.assert_array_equal(groups[12:], groups[:12:4])


def test_a_slice_cropped_to_the_body_joins_its_scan(data):
    rows, columns = np.nonzero(cv2.medianBlur(data.images[0], 9) > 120)
    cropped = data.images[0][rows.min() : rows.max(), columns.min() : columns.max()]
    groups = infer_groups([cropped, data.images[1]])
    assert groups[0] == groups[1]


def test_tiny_pictures_stay_apart():
    images = [np.array([[3]], np.uint8), np.eye(20, dtype=np.uint8) * 200, np.tri(9, dtype="u1")]
    assert len(set(infer_groups(images))) == len(set(near_duplicates(images))) == 3
    assert infer_groups(images[:1]).tolist() == [0]


@pytest.mark.slow
def test_only_certain_links_may_build_a_huge_group(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (200, 16, 16), np.uint8)
    chain = np.column_stack([np.arange(199), np.arange(1, 200)])
    for cost, largest in ((2.9, 150), (likeness.CERTAIN, 200)):
        monkeypatch.setattr(likeness.Cues, "links", lambda _, c=cost: (chain, np.full(199, c)))
        assert np.bincount(infer_groups(noise)).max() == largest


def test_groups_are_cached_for_a_set_of_pictures(data, tmp_path, monkeypatch):
    cold = infer_groups(data.images[:12], memory=tmp_path)
    assert len(set(infer_groups(data.images[:8], memory=tmp_path))) == 2
    monkeypatch.delattr(likeness.Cues, "links")
    np.testing.assert_array_equal(infer_groups(data.images[11::-1], memory=tmp_path), cold[::-1])


@pytest.mark.slow
def test_real_scans_are_recovered(real_data):
    data = load_images(real_data / "iq-oth-nccd.csv")
    groups = infer_groups(data.images)
    assert recall_and_precision(data.groups, groups)[0] >= 0.92
    assert len(set(groups)) >= 55 and np.bincount(groups).max() <= len(data) / 10
    X = [cv2.resize(image, (16, 16), interpolation=cv2.INTER_AREA).ravel() for image in data.images]
    model = make_pipeline(StandardScaler(), SVC(kernel="poly", degree=2, coef0=1, gamma="auto"))
    folds = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    predicted = cross_val_predict(model, X, data.labels, groups=groups, cv=folds)
    assert np.mean(predicted == data.labels) <= 0.62


@pytest.mark.slow
def test_real_strangers_stay_apart_and_real_series_together(real_data):
    assert len(set(infer_groups(sorted((real_data / "lung-masks/images").iterdir())))) >= 45
    series = load_images(real_data / "dicom")
    assert recall_and_precision(series.groups, infer_groups(series.images)) == (1, 1)
