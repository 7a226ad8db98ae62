import importlib
import inspect
import io
import json
import pickle
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    IsolationForest,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from featurekit import load_metadata, load_model, save_model
from featurekit.classifiers import KernelSVM
from featurekit.datasets import make_phantoms
from featurekit.evaluation import CalibratedModel
from featurekit.extractors import DCNNExtractor, KerasExtractor, TextureExtractor, VGG16Extractor
from featurekit.extractors._runtime import device as _device
from featurekit.extractors._runtime import weights as _weights
from featurekit.preprocessing import LungSegmenter
from featurekit.selection import (
    FuzzyEntropySelector,
    ShannonEntropySelector,
    fuzzy_gain,
    make_master_vector,
)

FIXTURES = Path(__file__).parent / "fixtures"
PINNED = FIXTURES / "estimators-format-1"
Y = np.array(["benign", "malignant", "normal"] * 20, dtype=object)
X = np.random.default_rng(0).normal(size=(60, 6)) + np.arange(60)[:, None] % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fk"


@pytest.fixture
def saved(path):
    save_model(KernelSVM().fit(X, Y), path)
    return path


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, changes):
    contents = members(path) | changes
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def swap_model(path, model):
    """Put ``model`` under the header in ``path``, without the checks of ``save_model``."""
    skops.io.dump(model, path.with_suffix(".skops"))
    changes = members(path.with_suffix(".skops"))
    changes["schema.json"] = changes["schema.json"].replace(b"classifiers._svm", b"classifiers")
    rewrite(path, changes)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(FuzzyEntropySelector(k=3), KernelSVM(class_weight={"benign": 2})),
        make_pipeline(SimpleImputer(), SelectKBest(fuzzy_gain, k=2), KNeighborsClassifier()),
        GridSearchCV(KernelSVM(), {"C": [1, 2]}, cv=StratifiedKFold(2), scoring="f1_macro"),
        CalibratedClassifierCV(KernelSVM(), cv=2),
        VotingClassifier([("forest", RandomForestClassifier(3)), ("svm", KernelSVM())]),
    ],
    ids=["ours", "neighbours", "search", "calibrated", "voting"],
)
@pytest.mark.slow
def test_a_loaded_model_gives_the_same_answers(model, path):
    table = pd.DataFrame(X, columns=list("abcdef"))
    save_model(model.fit(table, Y), path)
    loaded = load_model(path)
    for method in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, method):
            assert_array_equal(getattr(loaded, method)(table), getattr(model, method)(table))


def test_a_model_with_metadata_requests_is_saved(path):
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(KernelSVM().set_fit_request(sample_weight=True)).fit(X, Y)
    save_model(model, path)
    assert_array_equal(load_model(path).predict(X), model.predict(X))


@pytest.mark.slow
def test_an_image_model_is_saved_without_paths_or_patients(path, tmp_path):
    data, cache = make_phantoms(9, 1, size=96), tmp_path / "secret-folder"
    pipeline = make_pipeline(
        LungSegmenter(memory=cache),
        make_master_vector(
            [TextureExtractor(memory=joblib.Memory(cache, verbose=0))], ShannonEntropySelector(k=5)
        ),
        KernelSVM(),
    )
    groups = [f"secret-patient-{group}" for group in data.groups]
    model = CalibratedModel(pipeline, cv=2).fit(data.images, data.labels, groups)
    save_model(model, path)
    contents = b"".join(members(path).values())
    assert b"secret" not in contents and "secret".encode("utf-32-le") not in contents
    assert model.estimator_[0].memory == cache
    loaded = load_model(path)
    assert_array_equal(loaded.predict_proba(data.images), model.predict_proba(data.images))
    assert_array_equal(loaded.novelty_.high_, model.novelty_.high_)


@pytest.mark.parametrize(("on_cpu", "precision"), [(True, "float32"), (False, "bfloat16")])
@pytest.mark.slow
def test_a_network_keeps_its_precision_on_another_device(on_cpu, precision, path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 64, 64), np.uint8)
    monkeypatch.setattr(_device, "on_cpu", lambda: on_cpu)
    model = make_pipeline(DCNNExtractor(epochs=0, batch_size=2)).fit(pixels, [0, 1])
    expected = model.transform(pixels)
    save_model(model, path)
    monkeypatch.setattr(_device, "on_cpu", lambda: not on_cpu)
    loaded = load_model(path)
    assert (model[0].precision, loaded[0].precision) == ("auto", precision)
    assert_array_equal(loaded.transform(pixels), expected)
    assert not np.array_equal(model.transform(pixels), expected)


def test_metadata_comes_back(path):
    metadata = {"window": [-600, 1500], "scores": np.array([0.5]), "n": np.int64(3), "é": None}
    save_model(KernelSVM().fit(X, Y), path, metadata=metadata)
    assert load_metadata(path) == {"window": [-600, 1500], "scores": [0.5], "n": 3, "é": None}


class TestWeights:
    """On a stand-in for the published file, since saving never runs the network."""

    @pytest.fixture
    def published(self, tmp_path, monkeypatch):
        record = _weights.WEIGHTS["vgg16"]
        file = tmp_path / record.file_name
        save_file({"features.0.weight": np.random.default_rng(0).random(20_000)}, file)
        stand_in = replace(record, sha256=_weights.file_digest(file))
        monkeypatch.setitem(_weights.WEIGHTS, "vgg16", stand_in)
        monkeypatch.setenv("FEATUREKIT_WEIGHTS", str(tmp_path))
        return file

    @pytest.mark.parametrize("by_path", [False, True])
    def test_published_ones_are_referred_to(self, by_path, published, path):
        save_model(VGG16Extractor(weights=published if by_path else None), path)
        assert load_model(path).weights is None
        assert _weights.file_digest(published).encode() in members(path)["featurekit.json"]

    def test_other_published_ones_are_noticed(self, published, path):
        save_model(VGG16Extractor(), path)
        _weights.WEIGHTS["vgg16"] = replace(_weights.WEIGHTS["vgg16"], sha256="0" * 64)
        with pytest.raises(ValueError, match="other vgg16 weights"):
            load_model(path)

    def test_embedded_ones_are_stored_once_and_need_no_file(self, published, path):
        expected = VGG16Extractor().get_weights()
        save_model(make_union(VGG16Extractor(), VGG16Extractor("gap")), path, embed_weights=True)
        assert path.stat().st_size < 1.5 * published.stat().st_size
        published.unlink()
        for _, extractor in load_model(path).transformer_list:
            np.testing.assert_equal(extractor.get_weights(), expected)

    def test_a_user_s_own_are_embedded_without_their_path(self, path, tmp_path):
        own = {"features.0.weight": np.arange(5.0)}
        save_file(own, tmp_path / "secret.safetensors")
        save_model(VGG16Extractor(weights=str(tmp_path / "secret.safetensors")), path)
        assert b"secret" not in b"".join(members(path).values())
        np.testing.assert_equal(load_model(path).weights, own)

    def test_those_in_bfloat16_keep_their_values(self, path, tmp_path):
        values = [0.5, -3, 2.0**100]
        own = {"features.0.weight": np.array(values, jnp.bfloat16)}
        save_file(own, tmp_path / "half.safetensors")
        save_model(VGG16Extractor(weights=tmp_path / "half.safetensors"), path)
        assert load_model(path).weights["features.0.weight"].tolist() == values


@pytest.mark.parametrize(
    ("model", "metadata", "message"),
    [
        (FunctionTransformer(lambda x: x), None, "<lambda>"),
        (KerasExtractor("mine.keras"), None, "Keras model of your own"),
        (FunctionTransformer(), {"data": Path("scans")}, "metadata holds"),
        ("model.fk", None, r"save_model\(estimator, path\)"),
    ],
)
def test_a_refused_save_leaves_the_old_file(model, metadata, message, saved):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match=message):
        save_model(model, saved, metadata=metadata)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_an_unfitted_model_is_refused(path):
    with pytest.raises(NotFittedError):
        save_model(make_pipeline(ShannonEntropySelector(), KernelSVM()), path)


class Tripwire:
    def __setstate__(self, state):
        pytest.fail("an untrusted type was built")


def test_an_untrusted_type_is_named_and_never_built(saved):
    model = KernelSVM(class_weight=Tripwire())
    model.class_weight.armed = True
    swap_model(saved, model)
    with pytest.raises(ValueError, match=r"Tripwire.*does not trust"):
        load_model(saved)


def test_a_file_cannot_choose_a_cache_folder(saved):
    swap_model(saved, make_pipeline(KernelSVM(), memory="elsewhere"))
    assert load_model(saved).memory is None


@pytest.mark.parametrize("load", [load_model, load_metadata])
@pytest.mark.parametrize("kind", ["empty", "cut off", "pickle", "skops"])
def test_a_foreign_or_cut_off_file_is_named(kind, load, saved):
    whole, model = saved.read_bytes(), KernelSVM()
    foreign = {"pickle": pickle.dumps(model), "skops": skops.io.dumps(model)}
    saved.write_bytes((foreign | {"empty": b"", "cut off": whole[: len(whole) // 2]})[kind])
    with pytest.raises(ValueError, match=r"model\.fk is not a featurekit model, or is cut off"):
        load(saved)


def test_a_flipped_byte_is_noticed_or_harmless(saved):
    whole, expected, noticed = saved.read_bytes(), load_model(saved).decision_function(X), 0
    for position in np.random.default_rng(0).integers(len(whole), size=40):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 255]) + whole[position + 1 :])
        try:
            assert_array_equal(load_model(saved).decision_function(X), expected)
        except ValueError as error:
            assert "damaged" in str(error)
            noticed += 1
    assert noticed > 20


def forge(path, field, value):
    """Set ``field`` of the first node of each tree in the file."""
    changes = {}
    for name, content in members(path).items():
        array = np.load(io.BytesIO(content)) if name.endswith(".npy") else np.empty(0)
        if field in (array.dtype.names or ()) and array.size:
            array[field][0] = value
            np.save(buffer := io.BytesIO(), array)
            changes[name] = buffer.getvalue()
    assert changes
    rewrite(path, changes)


HISTOGRAM = HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2)


@pytest.mark.parametrize(
    ("model", "field", "value"),
    [
        (RandomForestClassifier(2, random_state=0), "left_child", 10**6),
        (RandomForestClassifier(2, random_state=0), "right_child", 0),
        (RandomForestClassifier(2, random_state=0), "feature", -5),
        (DecisionTreeClassifier(max_leaf_nodes=6, ccp_alpha=0.01), "feature", 6),
        (GradientBoostingClassifier(n_estimators=2), "right_child", -1),
        (IsolationForest(n_estimators=2, max_features=3, random_state=0), "feature", 3),
        (HISTOGRAM, "left", 0),
        (HISTOGRAM, "feature_idx", 6),
        (HISTOGRAM, "is_categorical", 1),
        (KNeighborsClassifier(algorithm="kd_tree"), "idx_end", 61),
        (KNeighborsClassifier(algorithm="ball_tree"), "is_leaf", 0),
    ],
)
@pytest.mark.slow
def test_a_tree_with_impossible_indices_is_refused(model, field, value, path):
    model = make_pipeline(SimpleImputer(), model).fit(X, Y)
    save_model(model, path)
    assert_array_equal(load_model(path).predict(X), model.predict(X))
    forge(path, field, value)
    with pytest.raises(ValueError, match=r"model\.fk.*impossible indices"):
        load_model(path)


def test_a_tree_that_is_wider_than_its_ensemble_is_refused(path):
    model = GradientBoostingClassifier(n_estimators=2).fit(X[:, :2], Y)
    model.estimators_[1, 0] = GradientBoostingClassifier(n_estimators=1).fit(X, Y).estimators_[0, 0]
    save_model(model, path)
    with pytest.raises(ValueError, match="impossible indices"):
        load_model(path)


def test_a_newer_format_asks_for_an_upgrade(saved):
    rewrite(saved, {"featurekit.json": json.dumps({"format": 5})})
    with pytest.raises(ValueError, match=r"format 5.*upgrade"):
        load_model(saved)


def test_every_public_estimator_is_pinned_by_a_file():
    public = set()
    for stage in (
        "preprocessing",
        "extractors",
        "selection",
        "classifiers",
        "evaluation",
        "survival",
    ):
        package = importlib.import_module(f"featurekit.{stage}")
        for item in (getattr(package, name) for name in package.__all__):
            is_estimator = inspect.isclass(item) and issubclass(item, BaseEstimator)
            if is_estimator and hasattr(item, "fit") and not inspect.isabstract(item):
                public.add(item.__name__)
    schemas = b"".join(members(file)["schema.json"] for file in FIXTURES.rglob("*.fk")).decode()
    assert len(public) > 15
    assert public <= set(re.findall(r'"__class__": "(\w+)"', schemas))


@pytest.mark.parametrize("key", [key for key in np.load(PINNED / "outputs.npz") if "." in key])
@pytest.mark.slow
def test_each_estimator_of_format_1_gives_what_it_gave(key, path):
    name, method = key.split(".")
    save_model(load_model(PINNED / f"{name}.fk"), path)
    assert not re.search(rb'"featurekit[\w.]*\._', members(path)["schema.json"])
    with np.load(PINNED / "outputs.npz") as pinned:
        found = getattr(load_model(path), method)([pinned["square"], pinned["oblong"]])
        assert_allclose(found, pinned[key], atol=1e-3)


def test_format_1_estimators_without_outputs_keep_their_parameters(monkeypatch):
    monkeypatch.setattr(KerasExtractor, "weights_digest", lambda _: "0" * 64)
    keras, xception, holder = (
        load_model(PINNED / f"{name}.fk") for name in ("keras", "xception", "augmenter")
    )
    assert repr(keras) == "KerasExtractor(model='MobileNet', size=128)"
    assert repr(xception) == "XceptionExtractor(layer='block13_pool')"
    assert repr(holder[0]) == "Augmenter(n_per_class=4, rotation=5)"


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.slow
def test_a_model_of_each_format_still_opens(number):
    path = FIXTURES / f"model-format-{number}.fk"
    model = load_model(path)
    with np.load(path.with_suffix(".npz")) as expected:
        assert_array_equal(model.predict(expected["images"]), expected["labels"])
        assert_allclose(model.decision_function(expected["images"]), expected["scores"], atol=1e-3)
    assert load_metadata(path) == {"window": [-600, 1500]}


def test_a_model_of_a_table_and_clinical_columns_still_opens():
    path = FIXTURES / "table-model-format-2.fk"
    frame = pd.read_csv(path.with_suffix(".csv"))
    assert_allclose(load_model(path).predict_proba(frame)[:, 1], frame["expected"], atol=1e-6)
