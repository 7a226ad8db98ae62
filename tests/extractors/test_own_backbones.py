"""A user's own function, and their own subclasses, as backbones."""

import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import numpy as np
import pytest
from flax import nnx
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from featurekit import (
    evaluate,
    extract,
    load_model,
    make_model,
    predict,
    save_model,
    train,
    validate,
)
from featurekit.classifiers import KernelSVM
from featurekit.datasets import make_phantoms
from featurekit.extractors import (
    FunctionExtractor,
    HubExtractor,
    Network,
    Output,
    PretrainedExtractor,
    ProfileExtractor,
    Readout,
    TrainedExtractor,
    WeightsRecord,
)
from featurekit.extractors._hub import extractor as hub

DATA = make_phantoms(12, 2, size=32)
PINNED = Path(__file__).parents[1] / "fixtures" / "own-backbones-format-4.fk"


def quarters(images):
    return images.reshape(len(images), 4, -1).mean(axis=2)


class Counting:
    def __init__(self):
        self.batches = []

    def __call__(self, images):
        self.batches.append(images.shape)
        return quarters(images)


def own(function=quarters, **settings):
    return FunctionExtractor(function, **{"name": "own", "version": 1} | settings)


def test_images_come_in_batches_of_one_size_and_keep_their_order():
    function, sides = Counting(), [4, 4, 4, 8, 4]
    images = [np.full((side, side), at, np.uint8) for at, side in enumerate(sides)]
    assert own(function, batch_size=2).transform(images)[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert function.batches == [(2, 4, 4), (1, 4, 4), (1, 8, 8), (1, 4, 4)]
    own(function, size=6).transform(images)
    assert function.batches[-1] == (5, 6, 6)


def test_cross_validation_embeds_each_image_once(tmp_path):
    function = Counting()
    model = make_pipeline(own(function, memory=tmp_path), KernelSVM())
    cross_val_score(model, DATA.images, DATA.labels, cv=3)
    assert sum(rows for rows, *_ in function.batches) == len(DATA)


def test_the_version_and_the_size_are_in_the_key(tmp_path):
    first = own(memory=tmp_path).transform(DATA.images)
    doubled = own(lambda images: 2 * quarters(images), version=2, memory=tmp_path)
    assert_array_equal(doubled.transform(DATA.images), 2 * first)
    smaller = own(size=6, memory=tmp_path).transform(DATA.images)
    assert_array_equal(smaller, own(size=6).transform(DATA.images))


def test_features_are_named_and_the_extractor_is_an_ordinary_estimator():
    extractor = clone(own().set_output(transform="pandas"))
    frame = extractor.fit_transform(DATA.images)
    assert frame.columns.tolist() == ["own_0", "own_1", "own_2", "own_3"]
    assert frame.equals(pickle.loads(pickle.dumps(extractor)).transform(DATA.images))
    assert list(extract(DATA, backbones=own()).blocks[0].columns) == list(frame)


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        (own(lambda images: images), r"shape \(1, 4, 4\)"),
        (own(lambda images: np.ones((3, 2))), "a row for each image"),
        (own(lambda images: images[:, 0]), "one image has 4 features, and another 8"),
        (own(lambda images: {"features": 1}), "own gave a dict"),
        (own(name="../elsewhere"), "name must be"),
        (own(version=None), "version must be"),
        (own(None), "callable"),
    ],
)
def test_what_cannot_be_features_is_refused(extractor, message):
    with pytest.raises(ValueError, match=message):
        extractor.transform([np.zeros((4, 4), np.uint8), np.zeros((8, 8), np.uint8)])


def test_names_and_transformers_mix_and_share_the_cache(tmp_path):
    given = own()
    for backbones in (["profile", given], {"profile": "profile", "own": given}):
        union = make_model("lesion", backbones=backbones, memory=tmp_path)[-2]
        blocks = {name: block["extract"] for name, block in union.transformer_list}
        assert [type(each) for each in blocks.values()] == [ProfileExtractor, FunctionExtractor]
        assert (blocks["own"].function, blocks["own"].memory) == (quarters, tmp_path)
    assert given.memory is None
    with pytest.raises(ValueError, match="FunctionExtractor"):
        make_model("slice", backbones=[quarters])


@pytest.mark.slow
def test_a_trained_model_is_saved_without_its_function_and_given_it_again(tmp_path):
    data, other = (make_phantoms(12, 1, unit="lesion", random_state=seed) for seed in (0, 1))
    unfitted = make_model(data, backbones=["size", own(lambda images: quarters(images))])
    assert "function “own” (version 1)" in evaluate(unfitted, data, n_folds=2).to_html()
    model = train(unfitted, data, n_folds=2, controls=False)
    save_model(model, path := tmp_path / "model.fk")

    for function in (quarters, own()):
        loaded = load_model(path, functions={"own": function})
        assert predict(loaded, other).rows.equals(predict(model, other).rows)
    assert validate(loaded, other).headline["auc"] == validate(model, other).headline["auc"]
    wrong = {
        r"'own' \(version 1\).*functions=": None,
        "needs version 1": {"own": own(version=2)},
        "other features": {"own": lambda images: quarters(255 - images)},
        "test pictures": {"own": lambda images: quarters(images[:, ::-1])},
        "must be a dict": quarters,
    }
    for message, functions in wrong.items():
        with pytest.raises(ValueError, match=message):
            load_model(path, functions=functions)


@pytest.mark.slow
def test_the_pinned_model_gives_what_it_gave():
    model = load_model(PINNED, functions={"own": quarters})
    pytest.importorskip("timm")
    with np.load(PINNED.with_suffix(".npz")) as pinned:
        assert_allclose(model.decision_function(pinned["images"]), pinned["scores"], atol=1e-3)


def test_without_the_extra_a_hub_model_says_what_to_install(monkeypatch):
    def missing(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(hub, "version", missing)
    with pytest.raises(ImportError, match=r'pip install "\.\[torch\]"'):
        HubExtractor("timm/resnet18.a1_in1k").fit(DATA.images)


class Powers(nnx.Module):
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return {"first": self.factor * x, "second": self.factor * x**2}


@dataclass(eq=False, repr=False)
class PowersExtractor(PretrainedExtractor):
    name = "powers"

    layer: str = "first"
    factor: object = lambda: 1

    def _checkpoint(self):
        return WeightsRecord("none/none", "0", "", "MIT", 4, (0, 0, 0), (1, 1, 1))

    def _network(self):
        return Powers(self.factor())

    def _readout(self):
        return Readout((Output(self.layer, 3),))


class SecondPowerExtractor(PowersExtractor):
    def _readout(self):
        return Readout((Output("second", 3),))


@pytest.mark.parametrize("cached", [False, True])
def test_each_parameter_of_a_frozen_subclass_is_in_its_key(cached, tmp_path):
    def feature(kind, *parameters):
        extractor = kind(*parameters, weights={}, memory=tmp_path if cached else None)
        return extractor.transform(np.full((1, 4, 4), 51, np.uint8))[0, 0]

    assert feature(PowersExtractor, "first") == pytest.approx(0.2)
    assert feature(PowersExtractor, "second") == pytest.approx(0.04)
    assert feature(PowersExtractor, "first", lambda: 3) == pytest.approx(0.6)
    assert feature(PowersExtractor, "first", threading.Lock().locked) == 0  # It cannot be pickled.
    assert feature(SecondPowerExtractor, "first") == pytest.approx(0.04)


class Scaled(Network):
    def __init__(self, n_classes, factor):
        self.head, self.factor = nnx.Linear(1, n_classes, rngs=nnx.Rngs(0)), factor

    def __call__(self, pixels, key=None):
        features = self.factor * pixels.mean((1, 2))[:, None] / 255
        return features, self.head(features)


@dataclass(kw_only=True, eq=False, repr=False)
class ScaledExtractor(TrainedExtractor):
    name = "scaled"

    factor: float = 1

    def _n_features(self):
        return 1

    def _side(self):
        return 8

    def _network(self, n_classes):
        return Scaled(n_classes, self.factor)


@pytest.mark.slow
def test_each_parameter_of_a_trained_subclass_is_in_its_keys(tmp_path):
    def fitted(factor, memory):
        extractor = ScaledExtractor(factor=factor, epochs=2, augment=False, memory=memory)
        return extractor.fit(DATA.images, DATA.labels)

    one, ten = fitted(1, tmp_path), fitted(10, tmp_path)
    assert one.history_ != ten.history_ == fitted(10, None).history_
    assert_allclose(ten.transform(DATA.images), 10 * one.transform(DATA.images), rtol=1e-5)


@pytest.mark.slow
def test_the_extractors_import_neither_jax_nor_torch():
    script = "import sys, featurekit.extractors; assert not {'jax', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
