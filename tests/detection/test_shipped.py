"""A name of shipped weights stands for the same answers for good, and models keep theirs."""

import numpy as np
import pytest

from featurekit import load_model, make_model, predict, save_model, train
from featurekit._core.shipped import OUTLINER, WEIGHTS
from featurekit.datasets import load_lesions, make_phantoms
from featurekit.detection import NoduleDetector
from featurekit.extractors import ProfileExtractor, SizeExtractor
from featurekit.preprocessing import LesionCropper
from tests.fixtures.make_shipped_answers import FOLDER, answers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    make_phantoms(6, 2, unit="lesion").save(folder := tmp_path_factory.mktemp("points"))
    return load_lesions(folder / "points.csv")


@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in WEIGHTS for name in WEIGHTS[k]])
def test_each_name_answers_as_it_was_pinned(kind, name):
    """Another processor rounds differently, which can move a voxel on an edge."""
    pinned, found = np.load(FOLDER / f"{name}.npz"), answers(kind, name)
    assert set(found) == set(pinned)
    for key, mask in found.items():
        assert np.sum(mask != pinned[key]) <= 0.002 * np.count_nonzero(mask) + 1, key


def test_the_cache_keeps_the_outliners_apart(points, tmp_path):
    def features(outliner, memory):
        centred = LesionCropper(outliner=outliner, outline=True).transform(points.images)
        sizes = SizeExtractor(outliner=outliner, memory=memory).transform(points.images)
        return sizes, ProfileExtractor(memory=memory).transform(centred)

    first, second = (features(name, tmp_path) for name in ("outliner-1", "outliner-2"))
    for old, new, fresh in zip(first, second, features("outliner-2", None), strict=True):
        assert not np.allclose(old, new)
        np.testing.assert_array_equal(new, fresh)


def test_a_saved_model_records_its_outliner_and_measures_with_it(points, tmp_path):
    pipeline = make_model(points, backbones=["profile", SizeExtractor(outliner="outliner-1")])
    assert pipeline[0].outliner == OUTLINER
    pipeline.set_params(lesioncropper__outliner="outliner-1")
    save_model(train(pipeline, points, n_folds=2, controls=False), tmp_path / "m.fk")
    expected = np.exp(SizeExtractor(outliner="outliner-1").transform(points.images)).ravel()
    rows = predict(load_model(tmp_path / "m.fk"), points).rows
    np.testing.assert_allclose(rows["diameter_mm"], expected, atol=0.06)


def test_weights_that_do_not_ship_are_refused_by_name(points, tmp_path):
    save_model(NoduleDetector.shipped(lung_finder="lungs-99"), tmp_path / "later.fk")
    with pytest.raises(ValueError, match="needs the weights 'lungs-99'"):
        load_model(tmp_path / "later.fk")
    with pytest.raises(ValueError, match="outliner"):
        LesionCropper(outliner="../other").fit(points.images)
