import logging
import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline

from featurekit.classifiers import KernelSVM
from featurekit.datasets import make_phantoms
from featurekit.extractors import LungCFEx24Extractor, _trained
from featurekit.extractors._runtime import training as _training

pytestmark = pytest.mark.slow


def tiny(**settings):
    return LungCFEx24Extractor(**{"input_size": 32, "epochs": 2, "batch_size": 8} | settings)


@pytest.fixture(scope="module")
def data():
    return make_phantoms(15, 2, size=32)


@pytest.fixture
def steps(monkeypatch):
    """The arguments of every training step taken, after the state."""
    calls, step = [], _training._steps

    def spy(*arguments):
        batches, count = arguments[4:]
        calls.extend(batches[:count])
        return step(*arguments)

    monkeypatch.setattr(_training, "_steps", spy)
    return calls


def assert_same_network(a, b):
    np.testing.assert_equal(a.params_, b.params_)
    assert a.history_ == b.history_


def test_trained_features_beat_untrained_ones_on_unseen_patients():
    seen, unseen = (make_phantoms(n, 1, size=128, random_state=n) for n in (150, 90))

    def score(epochs):
        extractor = LungCFEx24Extractor(input_size=96, epochs=epochs, batch_size=16)
        model = make_pipeline(extractor, KernelSVM("quadratic")).fit(seen.images, seen.labels)
        return model.score(unseen.images, unseen.labels)

    trained, untrained = score(15), score(0)
    assert trained > untrained + 0.1


def test_without_groups_every_row_is_trained_on_in_every_epoch(data, steps):
    extractor = tiny().fit(data.images, data.labels)
    assert {key: len(values) for key, values in extractor.history_.items()} == {
        "loss": 2,
        "accuracy": 2,
    }
    epochs = [
        [image.tobytes() for call in calls for image in np.asarray(call[0][0])]
        for calls in (steps[:4], steps[4:])
    ]
    assert set(epochs[0]) == set(epochs[1]) == {image.tobytes() for image in data.images}
    assert epochs[0] != epochs[1]
    assert len({int(call[-1]) for call in steps}) == 8  # each step augments with its own seed


def test_with_groups_validation_patients_are_never_trained_on(data, steps):
    extractor = tiny().fit(data.images, data.labels, data.groups)
    trained_on = {image.tobytes() for call in steps for image in np.asarray(call[0][0])}
    used = np.array([image.tobytes() in trained_on for image in data.images])
    assert sorted(data.labels[~used]) == ["benign"] * 2 + ["malignant"] * 2 + ["normal"] * 2
    assert not set(data.groups[used]) & set(data.groups[~used])
    assert len(extractor.history_["val_loss"]) == len(extractor.history_["val_accuracy"]) == 2


def test_early_stopping_restores_the_best_weights(data, monkeypatch):
    losses, networks = iter([5, 4, 3, 2, 1, 3, 3]), []

    def validate(network, *_):
        networks.append(_training.module_arrays(network))
        return {"val_loss": next(losses), "val_accuracy": 0}

    monkeypatch.setattr(_training, "_validate", validate)
    extractor = tiny(epochs=8, patience=2).fit(data.images, data.labels, data.groups)
    assert len(extractor.history_["loss"]) == 7
    np.testing.assert_equal(extractor.params_, networks[4])


def test_validation_loss_is_that_of_the_network_handed_back(data):
    extractor = tiny().fit(data.images, data.labels, data.groups)
    labels = np.searchsorted(extractor.classes_, data.labels)
    rows = extractor._hold_out(labels, data.groups, extractor._plan().seed)
    expected = sklearn.metrics.log_loss(labels[rows], extractor.predict_proba(data.images[rows]))
    assert min(extractor.history_["val_loss"]) == pytest.approx(expected, rel=1e-4)


def test_too_few_groups_train_for_fixed_epochs(data):
    grouped = tiny().fit(data.images, data.labels, groups=data.labels)
    assert_same_network(grouped, tiny().fit(data.images, data.labels))


def test_routing_hands_fit_the_groups_of_its_own_training_rows(data, monkeypatch):
    seen = []

    def spy(labels, groups, *_):
        seen.append(groups.tolist())
        return np.zeros(len(labels), bool)

    monkeypatch.setattr(_trained, "hold_out_groups", spy)
    model, cv = make_pipeline(tiny(epochs=1), LogisticRegression()), GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        cross_validate(model, data.images, data.labels, cv=cv, params={"groups": data.groups})
    folds = cv.split(data.labels, groups=data.groups)
    assert seen == [data.groups[train].tolist() for train, _ in folds]


def test_classes_count_equally_in_the_loss():
    images, labels = np.full((32, 32, 32), 100, np.uint8), [0] * 28 + [1] * 4
    extractor = tiny(epochs=8, learning_rate=1e-4).fit(images, labels)
    assert extractor.predict_proba(images[:1])[0, 1] == pytest.approx(0.5, abs=0.15)


def test_the_seed_decides_the_network(data):
    a, b, c = (tiny(random_state=seed).fit(data.images, data.labels) for seed in (1, 1, 2))
    assert_same_network(a, b)
    assert a.history_ != c.history_


def test_a_cached_fit_and_transform_touch_no_network(data, tmp_path, monkeypatch):
    first = tiny(memory=tmp_path).fit(data.images, data.labels, data.groups)
    features, probabilities = first.transform(data.images), first.predict_proba(data.images)
    monkeypatch.delattr(LungCFEx24Extractor, "_network")
    monkeypatch.delattr(_trained.TrainedExtractor, "_inputs")
    renamed = [group[::-1] for group in data.groups]
    second = tiny(memory=tmp_path).fit(data.images, data.labels, renamed)
    assert_same_network(first, second)
    np.testing.assert_array_equal(second.transform(data.images), features)
    np.testing.assert_array_equal(second.predict_proba(data.images), probabilities)
    assert b"phantom" not in pickle.dumps(first.set_params(memory=None))


@pytest.mark.parametrize("change", ["labels", "pixels", "groups", "learning_rate", "random_state"])
def test_a_changed_training_set_or_setting_is_never_served_stale(data, tmp_path, change):
    inputs = {"X": np.stack(list(data.images)), "y": data.labels}
    before = tiny(memory=tmp_path).fit(**inputs).transform(data.images)
    inputs |= {
        "labels": {"y": np.roll(data.labels, 1)},
        "pixels": {"X": inputs["X"] // 2},
        "groups": {"groups": data.groups},
    }.get(change, {})
    settings = {"learning_rate": {change: 1e-4}, "random_state": {change: 1}}.get(change, {})
    after = tiny(memory=tmp_path, **settings).fit(**inputs).transform(data.images)
    assert not np.allclose(before, after)


def test_an_interrupted_run_resumes_to_the_same_network(data, tmp_path, steps, monkeypatch):
    arguments, step = (data.images, data.labels, data.groups), _training._steps

    def interrupt(*inputs):
        if len(steps) == 7:
            raise KeyboardInterrupt
        return step(*inputs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_training, "_steps", interrupt)
        patch.setattr(_training, "_CHECKPOINT_SECONDS", 0)
        tiny(epochs=4, memory=tmp_path).fit(*arguments)
    steps.clear()
    resumed = tiny(epochs=4, memory=tmp_path).fit(*arguments)
    assert len(steps) == 6
    assert_same_network(resumed, tiny(epochs=4).fit(*arguments))
    assert not list(tmp_path.rglob("checkpoint*"))


def test_checkpoints_go_by_the_clock(data, tmp_path, monkeypatch):
    def epochs(entry):
        return len(entry["history/loss"])

    clock, written = iter(range(0, 10**6, 25)), []
    monkeypatch.setattr(_training, "monotonic", lambda: next(clock))
    monkeypatch.setattr(
        _training.Cache, "replace", lambda _, key, entry: written.append(epochs(entry))
    )
    tiny(epochs=7, memory=tmp_path).fit(data.images, data.labels)
    assert written == [3, 6]


def test_examples_that_stay_on_the_device_train_the_same_network(data, monkeypatch):
    sent, shard = [], _training.device.shard
    expected = tiny().fit(data.images, data.labels)
    monkeypatch.setattr(_training.device, "has_room_for", lambda n_bytes: True)
    monkeypatch.setattr(_training.device, "shard", lambda x, n: sent.extend(x) or shard(x, n))
    assert_same_network(tiny().fit(data.images, data.labels), expected)
    assert {array.ndim for array in sent} == {1}


def test_training_in_rounds_equals_training_step_by_step(data, steps, monkeypatch):
    def fit(length):
        monkeypatch.setattr(_training, "_BATCHES_A_ROUND", length)
        return tiny(input_size=64, learning_rate=1e-5).fit(data.images, data.labels)

    rounds, single = fit(3), fit(1)  # An epoch has 4 batches, so its second round is filled up.
    np.testing.assert_equal(*jax.device_get((steps[:8], steps[8:])))
    np.testing.assert_allclose(rounds.history_["loss"], single.history_["loss"], rtol=1e-4)
    # Adam takes a whole step of 1e-5 on a gradient that is only rounding, so a few weights differ.
    for name, array in rounds.params_.items():
        gaps = np.abs(array - single.params_[name])
        if name.endswith(("mean", "var")):  # It moves by such a step, times an activation.
            assert gaps.max() < 1e-4, name
        else:
            assert gaps.mean() < 1e-6, name


def test_folds_of_other_sizes_compile_nothing(data):
    tiny().fit(data.images, data.labels)
    programs = _training._steps._cache_size()
    tiny(epochs=1, learning_rate=0.01).fit(data.images[:13], data.labels[:13])
    assert _training._steps._cache_size() == programs


def test_a_diverging_loss_names_the_rate(data):
    with pytest.raises(ValueError, match=r"NaN.*learning_rate, which is 1e\+30"):
        tiny(learning_rate=1e30).fit(data.images, data.labels)


def test_a_long_run_is_announced(data, monkeypatch, caplog):
    clock = iter(range(0, 10**6, 30))
    monkeypatch.setattr(_training, "perf_counter", lambda: next(clock))
    with caplog.at_level(logging.INFO, "featurekit"):
        tiny().fit(data.images, data.labels)
    assert "up to about 2 min" in caplog.text  # 8 steps, of which 2 take 30 s


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError, ValueError])
def test_running_out_of_memory_halves_the_batch(error, data, monkeypatch, caplog):
    step = _training._steps

    def small_device(*arguments):
        if len(arguments[4][0][1]) > 8:
            raise error("RESOURCE_EXHAUSTED: Out of memory")
        return step(*arguments)

    monkeypatch.setattr(_training, "_steps", small_device)
    shrunk = tiny(batch_size=32).fit(data.images, data.labels)
    assert "batches of 8" in caplog.text
    assert_same_network(shrunk, tiny().fit(data.images, data.labels))


def test_bfloat16_trains_float32_weights_whose_features_suit_either_precision(data):
    extractor = tiny(precision="bfloat16").fit(data.images, data.labels)
    assert {array.dtype for array in extractor.params_.values()} == {np.dtype("float32")}
    half = extractor.transform(data.images)
    full = extractor.set_params(precision="float32").transform(data.images)
    assert 0 < np.linalg.norm(half - full) / np.linalg.norm(full) < 1e-2


def test_two_devices_train_and_extract_as_one_does(data, tmp_path):
    extractor = tiny(learning_rate=1e-5, precision="float32")
    (tmp_path / "job").write_bytes(pickle.dumps((extractor, data)))
    script = """if True:
        import pickle, numpy
        from featurekit.extractors._runtime import device as _device
        parts = _device.shard(numpy.zeros(8), 8).addressable_shards
        assert [part.data.shape for part in parts] == [(4,), (4,)]
        extractor, data = pickle.load(open("job", "rb"))
        numpy.save("features", extractor.fit_transform(data.images, data.labels))
    """
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | devices, check=True
    )
    expected = extractor.fit_transform(data.images, data.labels)
    np.testing.assert_allclose(np.load(tmp_path / "features.npy"), expected, atol=5e-3)


@pytest.mark.parametrize(
    "setting",
    [
        {"epochs": -1},
        {"epochs": 2.5},
        {"batch_size": 0},
        {"input_size": 16},
        {"learning_rate": 0},
        {"schedule": "linear"},
        {"validation_fraction": 0.9},
        {"patience": 0},
        {"precision": "half"},
    ],
)
def test_a_bad_setting_is_quoted(data, setting):
    ((name, value),) = setting.items()
    with pytest.raises(ValueError, match=f"{name} must.*{value}"):
        tiny(**setting).fit(data.images, data.labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(None, r"fit\(X, y\)"), (["a"] * 30, "two classes"), ([0, 1], "inconsistent numbers")],
)
def test_bad_labels_are_refused(data, labels, message):
    with pytest.raises(ValueError, match=message):
        tiny().fit(data.images, labels)
