import os
import pickle
import socket
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.base import clone

from featurekit.extractors import KerasExtractor, XceptionExtractor
from featurekit.extractors._networks.keras_models import find_application, import_keras
from featurekit.extractors._xception import FILE_NAME

pytestmark = pytest.mark.slow

keras = import_keras()
layers = keras.layers
IMAGES = np.random.default_rng(0).integers(0, 256, (3, 8, 8), dtype=np.uint8)
GREY = IMAGES[..., None].astype(np.float32)


@pytest.fixture(autouse=True)
def download(monkeypatch):
    """Every download fails, as Keras's do, without touching the network."""
    get_file = Mock(side_effect=Exception("URL fetch failure"))
    monkeypatch.setattr(keras.utils, "get_file", get_file)
    monkeypatch.setattr("keras.src.utils.file_utils.get_file", get_file)
    monkeypatch.delenv("FEATUREKIT_WEIGHTS", raising=False)
    return get_file


def tiny(activation="relu"):
    """Its weights are always the same, and its layers' names are not."""
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(4, 3, activation=activation, kernel_initializer="zeros"),
            layers.Dropout(0.5),
            layers.Flatten(),
            layers.Dense(2, kernel_initializer="zeros"),
        ]
    )
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    return model


def identity(shape=(8, 8, 3), name=None):
    return keras.Sequential([keras.Input(shape), layers.Identity()], name=name)


def test_a_model_and_its_file_give_what_keras_predicts(tmp_path):
    model = tiny()
    model.save(tmp_path / "tiny.keras")
    for source in (model, tmp_path / "tiny.keras", str(tmp_path / "tiny.keras")):
        np.testing.assert_allclose(KerasExtractor(source).transform(IMAGES), model(GREY), atol=1e-4)


def test_a_layer_is_chosen_by_name_or_index_and_its_map_averaged():
    model = tiny()
    expected = np.mean(model.layers[1](GREY / 255), (1, 2))
    for layer in (1, -4, model.layers[1].name):
        extractor = KerasExtractor(model, layer)
        np.testing.assert_allclose(extractor.transform(IMAGES), expected, atol=1e-5)
    assert extractor.get_feature_names_out().tolist() == [f"keras_{i}" for i in range(4)]


def test_the_layer_may_be_a_nested_model():
    base, pixels = tiny(), keras.Input((8, 8, 1))
    model = keras.Model(pixels, layers.Dense(7, kernel_initializer="zeros")(base(255 - pixels)))
    features = KerasExtractor(model, base.name).transform(IMAGES)
    np.testing.assert_allclose(features, base(255 - GREY), atol=1e-4)


def test_a_subclassed_model_works():
    class Rows(keras.Model):
        def call(self, x):
            return x[:, :, 0, 0]

    model = Rows()
    model(GREY)
    features = clone(KerasExtractor(model, preprocess=None)).transform(IMAGES)
    np.testing.assert_array_equal(features, IMAGES[:, :, 0])


@pytest.mark.parametrize(
    ("model", "preprocess", "expected"),
    [
        ({}, None, [51] * 3),
        ({"shape": (4, 6, 1)}, "unit", [0.2]),
        ({"shape": (4, 6)}, "unit", [0.2] * 6),
        ({}, lambda x: x - 1, [50] * 3),
        ({}, "Xception", [-0.6] * 3),
        ({"name": "mobilenetv2_1.00_224"}, "auto", [-0.6] * 3),
        ({"name": "resnet50"}, "auto", [51 - 103.939, 51 - 116.779, 51 - 123.68]),
    ],
)
def test_preprocessing(model, preprocess, expected):
    extractor = KerasExtractor(identity(**model), preprocess=preprocess)
    features = extractor.transform(np.full((1, 20, 30), 51, np.uint8))
    np.testing.assert_allclose(features[0], expected, rtol=1e-5)


def convolved(name, *first, last=()):
    ones = layers.Conv2D(1, 1, kernel_initializer="ones")
    return keras.Sequential([keras.Input((8, 8, 3)), *first, ones, *last], name=name)


def divided(name):
    pixels = keras.Input((8, 8, 3))
    return keras.Model(pixels, convolved("inner")(pixels / 255), name=name)


@pytest.mark.parametrize(
    "make",
    [
        lambda: convolved("MobileNetV3Small"),
        lambda: convolved("efficientnetv2-b0"),
        lambda: convolved("convnext_tiny", last=[layers.Normalization(mean=0, variance=4)]),
        lambda: convolved("mine", last=[layers.Rescaling(2)]),
        lambda: convolved("vgg16", layers.Rescaling(1 / 255)),
        lambda: convolved("resnet50", keras.Sequential([layers.Rescaling(1 / 255)])),
        lambda: convolved("vgg16", layers.Lambda(lambda x: x / 255)),
        lambda: divided("xception"),
    ],
)
def test_a_name_that_the_layers_do_not_bear_out_is_asked_about(make):
    model = make()
    with pytest.raises(ValueError, match="Pass preprocess="):
        KerasExtractor(model).fit(IMAGES)
    expected = np.mean(model(GREY.repeat(3, 3)), (1, 2))
    found = KerasExtractor(model, preprocess=None).transform(IMAGES)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: convolved("MobileNetV3Small", layers.Rescaling(1 / 255)), 0.6),
        (lambda: convolved("xception", layers.RandomFlip(), last=[layers.Rescaling(2)]), -3.6),
    ],
)
def test_a_name_that_the_layers_bear_out_is_enough(make, expected):
    features = KerasExtractor(make()).transform(np.full((1, 8, 8), 51, np.uint8))
    np.testing.assert_allclose(features, [[expected]], rtol=1e-5)


def test_the_cache_follows_weights_and_architecture_but_not_names(tmp_path, monkeypatch):
    def check(model):
        features = KerasExtractor(model, memory=tmp_path).transform(IMAGES)
        np.testing.assert_allclose(features, model(GREY), atol=1e-4)

    model = tiny()
    check(model)
    check(tiny("tanh"))
    model.set_weights([2 * weight for weight in model.get_weights()])
    check(model)
    monkeypatch.setattr(KerasExtractor, "_compute", None)
    check(tiny())


def test_a_rewritten_file_is_read_again(tmp_path):
    extractor = KerasExtractor(tmp_path / "model.keras", memory=tmp_path)
    for model in (tiny(), tiny("tanh")):
        model.save(extractor.model)
        np.testing.assert_allclose(extractor.transform(IMAGES), model(GREY), atol=1e-4)


def test_a_fresh_process_loads_keras_only_on_use_and_finds_the_same_key():
    extractor = clone(KerasExtractor(tiny(), -2))
    script = (
        "import pickle, sys, featurekit.extractors; assert 'keras' not in sys.modules;"
        "print(pickle.load(sys.stdin.buffer)._settings())"
    )
    environment = {key: value for key, value in os.environ.items() if key != "KERAS_BACKEND"}
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(extractor), env=environment
    )
    assert output.decode().strip() == str(extractor._settings())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: KerasExtractor("ResNet51"), "'ResNet51'"),
        (lambda: KerasExtractor(tiny(), "fc9"), "'fc9'"),
        (lambda: KerasExtractor(tiny(), size=9), "size=9"),
        (lambda: KerasExtractor(tiny(), weights="a.h5"), "'a.h5'"),
        (lambda: KerasExtractor(tiny(), preprocess="half"), "'half'"),
        (lambda: KerasExtractor(identity()), "Pass preprocess="),
        (lambda: KerasExtractor(identity((3, 8, 8))), r"\(None, 3, 8, 8\)"),
        (lambda: KerasExtractor(keras.Sequential([layers.Dense(2)])), "not built"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make().fit(IMAGES)


def test_every_application_has_its_preprocessing():
    names = [name for name in dir(keras.applications) if name[0].isupper()]
    assert len(names) > 30
    for name in names:
        assert callable(find_application(name).__globals__["preprocess_input"])


def test_an_application_without_its_weights_is_an_error(monkeypatch, download):
    def Tiny(include_top, weights):
        assert weights == "imagenet"
        download()

    monkeypatch.setattr(keras.applications, "Tiny", Tiny, raising=False)
    with pytest.raises(OSError, match=r"Tiny's ImageNet weights \(URL fetch failure\).*weights="):
        KerasExtractor("Tiny").transform(IMAGES)


def test_xception_says_how_to_supply_its_weights(download, monkeypatch, tmp_path):
    timeout = socket.getdefaulttimeout()
    with pytest.raises(OSError, match=f"Could not download.*{FILE_NAME}.*FEATUREKIT_WEIGHTS"):
        XceptionExtractor().weights_digest()
    assert socket.getdefaulttimeout() == timeout
    assert download.call_args.args[1] == (
        sys.modules[keras.applications.Xception.__module__].WEIGHTS_PATH_NO_TOP
    )
    monkeypatch.setenv("FEATUREKIT_WEIGHTS", str(tmp_path))
    with pytest.raises(OSError, match="is missing"):
        XceptionExtractor().transform(IMAGES)
    download.assert_called_once()


@pytest.mark.filterwarnings("ignore:Skipping nested container")
def test_xception_from_a_weights_file(random_xception, tmp_path, monkeypatch, download):
    (model, path), rng = random_xception, np.random.default_rng(0)
    images = rng.integers(0, 256, (1, 299, 299), dtype=np.uint8)
    expected = model.predict(np.repeat(images[..., None], 3, 3) / 127.5 - 1, verbose=0)
    assert expected.std() > 0.01

    monkeypatch.setenv("FEATUREKIT_WEIGHTS", str(path.parent))
    extractor = pickle.loads(pickle.dumps(clone(XceptionExtractor(batch_size=1))))
    features = extractor.transform(images)
    np.testing.assert_allclose(features, expected, atol=1e-4 * expected.max())
    assert extractor.get_feature_names_out()[-1] == "xception_2047"
    given = XceptionExtractor(weights=path)
    assert given.weights_digest() == extractor.weights_digest()
    download.assert_not_called()

    tiny().save_weights(tmp_path / "other.weights.h5")
    with pytest.raises(ValueError, match="does not hold the weights of Xception"):
        XceptionExtractor(weights=tmp_path / "other.weights.h5").fit(images)
