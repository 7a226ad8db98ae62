"""The checks that every image estimator must pass. scikit-learn's own need a table as input."""

import copy
import inspect
import pickle

import cv2
import numpy as np
import pytest
from flax import nnx
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks, get_tags

from featurekit import extractors, preprocessing
from featurekit._core.cache import Cache
from featurekit._core.images import Images
from featurekit.classifiers import NetworkClassifier
from featurekit.datasets import make_phantoms
from featurekit.extractors import (
    BACKBONES,
    DCNNExtractor,
    DensityExtractor,
    DINOv2Extractor,
    Extractor,
    HybridExtractor,
    InceptionV3Extractor,
    KerasExtractor,
    LungCFEx24Extractor,
    ProfileExtractor,
    RadiomicsExtractor,
    ResNet50Extractor,
    RobustFeatures,
    SizeExtractor,
    TextureExtractor,
    VGG16Extractor,
    XceptionExtractor,
)
from featurekit.extractors._networks.keras_models import import_keras
from featurekit.extractors._pretrained import PretrainedExtractor
from featurekit.extractors._runtime import extraction as _extraction
from featurekit.preprocessing import (
    Augmenter,
    Denoiser,
    Enhancer,
    LesionCropper,
    LungSegmenter,
    NoduleExtractor,
    StretchedCopies,
)

pytestmark = pytest.mark.slow

ESTIMATORS = [
    LungSegmenter(),
    LungSegmenter("crop", "nine_step"),
    NoduleExtractor(),
    Enhancer(),
    Denoiser(),
    Augmenter(),
    VGG16Extractor(),
    ResNet50Extractor(),
    DINOv2Extractor(),
    InceptionV3Extractor(),
    XceptionExtractor("block3_pool", size=71),
    KerasExtractor("MobileNet"),
    TextureExtractor(),
    LungCFEx24Extractor(input_size=32, epochs=1, batch_size=8),
    DCNNExtractor(epochs=1),
    HybridExtractor(input_size=16, width=2, epochs=0),
    NetworkClassifier(LungCFEx24Extractor(input_size=32, epochs=1, batch_size=8)),
    NetworkClassifier(TextureExtractor()),
]
FOR_LESIONS = [
    LesionCropper(),
    DensityExtractor(),
    ProfileExtractor(),
    RadiomicsExtractor(),
    SizeExtractor(),
]
DATA = make_phantoms(3, 1, size=64)
X, Y = DATA.images, DATA.labels


def each(keep=lambda estimator: not isinstance(estimator, Augmenter)):
    chosen = filter(keep, ESTIMATORS)
    return pytest.mark.parametrize("estimator", list(chosen), ids=lambda e: type(e).__name__)


class Thumbnail(nnx.Module):
    def __init__(self, width):
        self.width = width

    def __call__(self, x):
        return x[:, ::3, ::3, 0].reshape(len(x), -1)[:, -3000:][:, : self.width]


@pytest.fixture(scope="module", autouse=True)
def light_networks(random_xception):
    """Stand in for the large Flax networks, whose arithmetic has its own tests."""

    def thumbnail(self):
        return Thumbnail(2560 if isinstance(self, VGG16Extractor) else self._n_features())

    def small_application(self):
        if isinstance(self, XceptionExtractor):
            return network(self)
        if not built:
            keras = import_keras()
            model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(4, 3)])
            built.append(network(KerasExtractor(model, preprocess="unit")))
        return built[0]

    built, network = [], KerasExtractor._network
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_extraction, "_loaded", {})
        for cls in BACKBONES.values():
            if issubclass(cls, PretrainedExtractor):
                patch.setattr(cls, "_pretrained", thumbnail)
        patch.setattr(KerasExtractor, "_network", small_application)
        patch.setenv("FEATUREKIT_WEIGHTS", str(random_xception[1].parent))
        yield


def output(estimator, images):
    result = getattr(estimator, "predict_proba" if is_classifier(estimator) else "transform")(
        images
    )
    return list(result) if isinstance(result, Images) else result


def assert_same(a, b):
    for row, other in zip(a, b, strict=True):
        np.testing.assert_allclose(row, other, rtol=1e-4, atol=1e-5)


def test_the_list_is_complete():
    public = [getattr(m, name) for m in (extractors, preprocessing) for name in m.__all__]
    classes = {c for c in public if inspect.isclass(c) and issubclass(c, BaseEstimator)}
    classes -= {extractors.FunctionExtractor, extractors.HubExtractor}  # They have their own files.
    assert {c for c in classes if not inspect.isabstract(c)} <= set(
        map(type, [*ESTIMATORS, *FOR_LESIONS, RobustFeatures(None), StretchedCopies()])
    )
    assert all(cls.name == name for name, cls in BACKBONES.items())


@pytest.mark.parametrize("estimator", ESTIMATORS + FOR_LESIONS, ids=lambda e: type(e).__name__)
def test_parameters_are_only_stored(estimator):
    name = type(estimator).__name__
    estimator_checks.check_no_attributes_set_in_init(name, estimator)
    estimator_checks.check_get_params_invariance(name, estimator)
    estimator_checks.check_set_params(name, estimator)
    assert repr(pickle.loads(pickle.dumps(clone(estimator)))) == repr(estimator)


@each()
def test_fit_changes_neither_parameters_nor_images(estimator):
    estimator, pixels = clone(estimator), np.stack(list(X))
    before = copy.copy(vars(estimator))
    assert estimator.fit(pixels, Y) is estimator
    output(estimator, pixels)
    assert {k: v for k, v in vars(estimator).items() if not k.endswith("_")} == before
    np.testing.assert_array_equal(pixels, list(X))


@each()
def test_a_pickle_and_a_refitted_clone_answer_alike(estimator):
    fitted = clone(estimator).fit(X, Y)
    expected = output(fitted, X)
    assert_same(output(pickle.loads(pickle.dumps(fitted)), X), expected)
    assert_same(output(clone(fitted).fit(X, Y), X), expected)


@each()
def test_fit_is_needed_only_where_something_is_learnt(estimator):
    assert get_tags(estimator).requires_fit == getattr(
        estimator, "learns", is_classifier(estimator)
    )
    if get_tags(estimator).requires_fit:
        with pytest.raises(NotFittedError):
            output(clone(estimator), X)
    else:
        assert len(output(clone(estimator), X[:1])) == 1


@each()
def test_a_row_depends_on_neither_order_nor_company_nor_batch_size(estimator):
    fitted = clone(estimator).fit(X, Y)
    expected = output(fitted, X)
    assert not np.array_equal(expected[0], expected[1])
    assert_same(output(fitted, X[[2, 0, 0]]), [expected[row] for row in (2, 0, 0)])
    if "batch_size" in fitted.get_params():
        fitted.set_params(batch_size=2)
    assert_same(output(fitted, X), expected)


@each()
def test_arrays_paths_and_mixed_sizes_are_taken_alike(estimator, tmp_path):
    fitted = clone(estimator).fit(X, Y)
    expected = output(fitted, X[:2])
    cv2.imwrite(str(tmp_path / "slice.png"), X[0])
    assert_same(output(fitted, np.stack([X[0], X[1]])), expected)
    assert_same(output(fitted, [tmp_path / "slice.png", X[1], X[2][:50]])[:2], expected)


@each()
def test_a_table_is_refused(estimator):
    fitted = clone(estimator).fit(X, Y)
    with pytest.raises(ValueError):
        output(fitted, np.zeros((3, 10)))


@each(lambda estimator: "memory" in estimator.get_params(deep=False))
def test_the_cache_changes_nothing_and_spares_all_work(estimator, tmp_path, monkeypatch):
    def run(**settings):
        return output(clone(estimator).set_params(**settings).fit(X, Y), X)

    expected = run()
    assert_same(run(memory=tmp_path), expected)
    assert list(tmp_path.rglob("*.entry"))
    # Whatever is computed is saved.
    monkeypatch.setattr(Cache, "save", lambda cache, *_: pytest.fail(f"{cache} was not read"))
    assert_same(run(memory=tmp_path), expected)


@each(lambda estimator: isinstance(estimator, Extractor))
def test_features_are_float32_named_and_can_be_streamed(estimator):
    fitted = clone(estimator)
    features = fitted.fit_transform(X, Y)
    assert features.dtype == np.float32
    streamed = dict(fitted.iter_features(X))
    assert_same([streamed[row] for row in range(3)], features)
    names = [f"{estimator.name}_{i}" for i in range(features.shape[1])]
    assert fitted.set_output(transform="pandas").transform(X).columns.tolist() == names


@pytest.mark.parametrize("estimator", FOR_LESIONS, ids=lambda e: type(e).__name__)
def test_an_estimator_of_lesions_needs_no_fit_takes_each_alone_and_refuses_slices(estimator):
    lesions = make_phantoms(2, 1, unit="lesion").images
    expected = output(clone(estimator), lesions)
    assert not np.array_equal(expected[0], expected[1])
    fitted = pickle.loads(pickle.dumps(clone(estimator).fit(lesions)))
    assert_same(output(fitted, lesions[[1, 0, 0]]), [expected[row] for row in (1, 0, 0)])
    with pytest.raises(ValueError, match="load_lesions"):
        output(fitted, X)


def test_a_grid_search_in_two_processes_equals_one_in_this():
    data = make_phantoms(6, 2, size=64)
    model = make_pipeline(LungSegmenter(), Enhancer(), TextureExtractor(), RidgeClassifier())
    grid = [
        {"enhancer": [Enhancer(), NoduleExtractor()]},
        {"textureextractor": [DCNNExtractor(epochs=1)]},
    ]

    def scores(n_jobs):
        search = GridSearchCV(model, grid, scoring=margin, cv=2, n_jobs=n_jobs, refit=False)
        return search.fit(data.images, data.labels).cv_results_["mean_test_score"]

    def margin(model, images, _):
        return model.decision_function(images).max()

    np.testing.assert_allclose(scores(2), scores(1), rtol=1e-2, equal_nan=False)
