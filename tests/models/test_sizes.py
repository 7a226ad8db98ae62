"""Sizes that nobody measured are predicted from the other blocks."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import FeatureUnion

from featurekit import make_model
from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion
from featurekit.datasets import make_phantoms
from featurekit.evaluation import evaluate

pytestmark = pytest.mark.slow

TRAIN, TEST = np.arange(60), np.arange(60, 70)


@pytest.fixture(scope="module")
def data():
    return make_phantoms(70, 1, unit="lesion")


@pytest.fixture(scope="module")
def mixed(data):
    """The test rows have lost their masks."""
    lesions = list(data.images.slices)
    for row in TEST:
        lesions[row] = ArrayLesion(replace(lesions[row].patch(), mask=None))
    return Images(lesions)


@pytest.fixture(scope="module")
def model():
    return make_model("lesion", backbones=["profile", "size"])


def test_a_missing_size_is_the_ridge_estimate_and_a_measured_one_stays(data, mixed, model):
    front = clone(model)[:-1].fit(mixed[TRAIN], data.labels[TRAIN])
    plain = FeatureUnion(front[-1].transformer_list).transform(front[:-1].transform(mixed))
    others, sizes = plain[TRAIN, :-1].astype(float), plain[TRAIN, -1]  # Both are centred.
    penalty = others.var(axis=0).sum() / 3 * np.eye(others.shape[1])
    estimates = plain[TEST, :-1] @ np.linalg.solve(others.T @ others + penalty, others.T @ sizes)
    expected = np.where(plain[TEST, -1] > sizes.max(), plain[TEST, -1], estimates)

    found = front.transform(mixed)
    np.testing.assert_allclose(found[TEST, -1], expected, atol=1e-3)
    assert np.abs(found[TEST, -1] - plain[TEST, -1]).max() > 0.05
    np.testing.assert_array_equal(found[TRAIN], plain[TRAIN])


@pytest.mark.filterwarnings("error:X (has|does not have valid) feature names")
def test_sizes_are_filled_in_alike_where_transformers_return_frames(data, mixed, model):
    options = {"groups": np.arange(70), "cv": [(TRAIN, TEST)], "controls": False}
    expected = evaluate(model, mixed, data.labels, **options).lines()["score_malignant"]
    with config_context(transform_output="pandas"):
        result = evaluate(model, mixed, data.labels, **options)
        again = result.folds[0].model.decision_function(mixed[TEST])
    np.testing.assert_allclose(result.lines()["score_malignant"], expected, atol=2e-3)
    np.testing.assert_allclose(again, expected, atol=2e-3)


@pytest.mark.parametrize("are_measured", [True, False])
def test_a_fold_and_the_model_that_it_keeps_fill_in_sizes_as_a_pipeline_does(
    data, mixed, model, are_measured
):
    images = data.images if are_measured else mixed
    options = {"groups": np.arange(70), "cv": [(TRAIN, TEST)], "controls": False}
    result = evaluate(model, images, data.labels, **options)
    fitted = clone(model).fit(mixed[TRAIN], data.labels[TRAIN])
    np.testing.assert_allclose(
        result.lines()["score_malignant"], fitted.decision_function(images[TEST]), atol=2e-3
    )
    np.testing.assert_allclose(
        result.folds[0].model.decision_function(mixed[TEST]),
        fitted.decision_function(mixed[TEST]),
        atol=2e-3,
    )
