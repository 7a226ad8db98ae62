"""Weights, the cache and the extraction loop, on a network small enough to check in NumPy."""

import hashlib
import os
import ssl

import huggingface_hub
import jax
import joblib
import numpy as np
import pytest
from flax import nnx
from safetensors.numpy import save_file

from featurekit._core import devices
from featurekit._core.images import ArraySlice, Images
from featurekit.extractors import DCNNExtractor
from featurekit.extractors._pretrained import PretrainedExtractor
from featurekit.extractors._readout import Output, Readout
from featurekit.extractors._runtime import device as _device
from featurekit.extractors._runtime import extraction as _extraction
from featurekit.extractors._runtime import weights as _weights
from tests.told import logged

IMAGES = np.random.default_rng(0).integers(0, 256, (7, 4, 4), np.uint8)


class Small(nnx.Module):
    def __init__(self):
        self.conv = nnx.Conv(3, 2, (4, 4), padding="VALID", rngs=nnx.Rngs(0))

    def __call__(self, x):
        return {"conv": self.conv(x)}


class SmallExtractor(PretrainedExtractor):
    name = "small"

    def _readout(self):
        return Readout((Output("conv", 2),))

    def _unused(self):
        return ("head.",)

    def _network(self):
        return Small()


def make_weights(seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"conv.weight": (2, 3, 4, 4), "conv.bias": (2,), "head.weight": (9, 2)}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def expected(weights, images=IMAGES):
    x = (images / 255 - 0.5) / 0.25
    return np.einsum("nhw,ochw->no", x, weights["conv.weight"]) + weights["conv.bias"]


def assert_close(features, values):
    np.testing.assert_allclose(features, values, atol=1e-4)


@pytest.fixture(autouse=True)
def published(tmp_path, monkeypatch):
    path = tmp_path / "small.safetensors"
    save_file(make_weights(), path)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    record = _weights.WeightsRecord("a/small", "0", digest, "MIT", 4, (0.5,) * 3, (0.25,) * 3)
    monkeypatch.setitem(_weights.WEIGHTS, "small", record)
    monkeypatch.setenv("FEATUREKIT_WEIGHTS", str(tmp_path))
    monkeypatch.setattr(_extraction, "_loaded", {})
    return path


@pytest.fixture
def computed(monkeypatch):
    """How many images each call to the network was for."""
    counts, compute = [], SmallExtractor._compute

    def spy(self, images):
        counts.append(len(images))
        return compute(self, images)

    monkeypatch.setattr(SmallExtractor, "_compute", spy)
    return counts


def test_a_folder_a_file_and_a_dict_give_the_same_features(published):
    embedded = SmallExtractor().get_weights()
    assert set(embedded) == {"conv.weight", "conv.bias"}
    for weights in (None, published, str(published), embedded):
        assert_close(SmallExtractor(weights=weights).transform(IMAGES), expected(embedded))
    assert SmallExtractor(weights=published).weights_digest() == SmallExtractor().weights_digest()


def test_a_file_is_hashed_once(published):
    before = _weights._file_digest.cache_info().misses
    for weights in (None, published, None):
        SmallExtractor(weights=weights).fit_transform(IMAGES)
    assert _weights._file_digest.cache_info().misses == before + 1


def test_the_cache_remembers_a_checked_file_until_it_is_written_to(published, tmp_path):
    extractor = SmallExtractor(memory=tmp_path)
    extractor.get_weights()
    _weights._file_digest.cache_clear()  # As in a new process.
    extractor.get_weights()
    assert _weights._file_digest.cache_info().misses == 0

    save_file(make_weights(1), published)
    for _ in range(2):
        with pytest.raises(OSError, match="SHA-256"):
            extractor.get_weights()


def test_downloaded_weights_need_no_network(published, monkeypatch, tmp_path):
    record = SmallExtractor()._checkpoint()
    folder = tmp_path / "hub" / "models--a--small" / "snapshots" / record.revision
    folder.mkdir(parents=True)
    published.rename(folder / "model.safetensors")
    monkeypatch.delenv("FEATUREKIT_WEIGHTS")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    assert_close(SmallExtractor().get_weights()["conv.bias"], make_weights()["conv.bias"])


def test_published_weights_with_another_digest_are_refused(published):
    save_file(make_weights(1), published)
    with pytest.raises(OSError, match="SHA-256"):
        SmallExtractor().transform(IMAGES)


def test_weights_that_cannot_be_had_say_how_to_supply_them(published, monkeypatch):
    published.unlink()
    with pytest.raises(OSError, match=r"small\.safetensors is missing.*weights="):
        SmallExtractor().transform(IMAGES)

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.delenv("FEATUREKIT_WEIGHTS")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(OSError, match=r"Could not download a/small.*FEATUREKIT_WEIGHTS"):
        SmallExtractor().transform(IMAGES)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"conv.bias": np.zeros(2)}, "lack 'conv.weight'"),
        (make_weights() | {"more": np.zeros(2)}, "hold.*'more'"),
        (make_weights() | {"conv.bias": np.zeros(3)}, r"'conv.bias' has shape \(3,\)"),
        (__file__, "not a safetensors file"),
        (3, "not 3"),
    ],
)
def test_weights_that_do_not_fit_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        SmallExtractor(weights=weights).transform(IMAGES)


def test_only_new_and_damaged_entries_are_computed(tmp_path, computed):
    SmallExtractor(memory=tmp_path).transform(IMAGES[[0, 1, 2, 3, 3]])
    again = SmallExtractor(memory=joblib.Memory(str(tmp_path)), batch_size=3)
    again.transform(IMAGES[[3, 1]])
    again.transform(IMAGES)
    next(tmp_path.rglob("*.entry")).write_bytes(b"PK")
    assert_close(again.transform(IMAGES[::-1]), expected(make_weights())[::-1])
    assert computed == [4, 3, 1]


def test_other_weights_or_precision_are_never_served_stale(tmp_path, computed):
    path = tmp_path / "mine.safetensors"
    for seed in (1, 2):
        save_file(make_weights(seed), path)
        os.utime(path, (seed, seed))
        for weights in (path, make_weights(seed)):
            extractor = SmallExtractor(weights=weights, memory=tmp_path)
            assert_close(extractor.transform(IMAGES), expected(make_weights(seed)))
    extractor.set_params(precision="bfloat16").transform(IMAGES)
    assert computed == [7] * 5


def test_a_gpu_keeps_float32_for_a_network_not_known_to_suit_bfloat16(monkeypatch):
    monkeypatch.setattr(_device, "on_cpu", lambda: False)
    assert SmallExtractor()._settings()["precision"] == "float32"


def test_features_stream_before_all_images_are_read():
    reads = []

    class Counted(ArraySlice):
        def load(self):
            reads.append(self)
            return super().load()

    stream = SmallExtractor(batch_size=2).iter_features(Images(map(Counted, [IMAGES[0]] * 50_000)))
    assert next(stream)[0] == 0
    assert len(reads) < 25_000  # The threads work a few chunks ahead.


def test_a_batch_is_started_before_the_last_one_is_read():
    events = []

    class Pending:
        def __init__(self, pixels):
            self.pixels = pixels
            events.append("start")

        def __array__(self, *_, **__):
            events.append("read")
            return np.asarray(self.pixels, np.float32)

    outputs = _extraction.run_batches(Pending, [(image,) for image in IMAGES], 3)
    np.testing.assert_array_equal(list(outputs), IMAGES)
    assert events == ["start", "start", "read", "start", "read", "read"]


def test_a_program_gets_our_options_on_a_gpu_unless_the_user_has_set_them(monkeypatch):
    def options(is_gpu, flags):
        monkeypatch.setattr(devices, "on_gpu", lambda: is_gpu)
        monkeypatch.setenv("XLA_FLAGS", flags)
        assert devices.jit(lambda x: x @ x)(np.ones((2, 2))).sum() == 8  # XLA knows them.
        assert os.environ["XLA_FLAGS"] == flags
        return seen[-1]

    seen, jit = [], jax.jit
    jax.devices()
    monkeypatch.setattr(
        jax, "jit", lambda f, **k: seen.append(k["compiler_options"]) or jit(f, **k)
    )
    assert options(True, "") == {"xla_gpu_enable_triton_gemm": False}
    assert not options(True, "--xla_gpu_enable_triton_gemm=true")
    assert not options(False, "")


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError, ValueError])
def test_running_out_of_memory_halves_the_batch_and_loses_no_row(error, caplog):
    def small_device(pixels, room=2):
        assert pixels.dtype == np.uint8
        if len(pixels) > room:
            raise error("RESOURCE_EXHAUSTED: Out of memory")
        return pixels

    inputs = [(image,) for image in IMAGES]
    np.testing.assert_array_equal(list(_extraction.run_batches(small_device, inputs, 5)), IMAGES)
    assert "of 2" in logged(caplog, "out_of_memory")[-1]
    with pytest.raises(error):
        list(_extraction.run_batches(lambda x: small_device(x, room=0), inputs, 5))


def test_another_error_does_not_halve_the_batch(caplog):
    def broken(pixels):
        raise ValueError("wrong shape")

    with pytest.raises(ValueError, match="wrong shape"):
        list(_extraction.run_batches(broken, [(image,) for image in IMAGES], 5))
    assert "batches of" not in caplog.text


def test_remainders_and_other_weights_compile_nothing():
    SmallExtractor().transform(IMAGES)
    programs = _extraction._compiled()._cache_size()
    SmallExtractor(weights=make_weights(1)).transform(IMAGES[:3])
    assert _extraction._compiled()._cache_size() == programs


@pytest.fixture
def keeps_quick_programs():
    setting = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[setting]
    jax.config.update(setting, 0)
    yield
    jax.config.update(setting, before)


@pytest.mark.filterwarnings("error:Error reading persistent compilation cache")
@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.slow
def test_a_compiled_program_is_kept_and_replaced_only_if_cut_off(
    share, tmp_path, keeps_quick_programs
):
    def new_run(images):
        _device.keep_programs(None)
        _extraction._compiled().clear_cache()
        features = SmallExtractor(memory=tmp_path, batch_size=11).transform(images)
        assert_close(features, expected(make_weights(), images))

    new_run(IMAGES[:1])
    (program,) = tmp_path.glob("joblib/featurekit/programs/*apply*")
    os.utime(program, (1, 1))
    new_run(IMAGES[:2])
    assert program.stat().st_mtime == 1

    os.truncate(program, cut := int(share * program.stat().st_size))
    new_run(IMAGES[:3])
    assert program.stat().st_size > cut


def test_shards_load_the_weights_once_and_keep_their_order(computed, monkeypatch):
    loads, load = [], SmallExtractor._load
    monkeypatch.setattr(SmallExtractor, "_load", lambda self: loads.append(1) or load(self))
    with joblib.parallel_config("threading", n_jobs=3):
        assert_close(SmallExtractor().transform(IMAGES), expected(make_weights()))
    assert (sorted(computed), loads) == ([1, 3, 3], [1])


@pytest.mark.slow
def test_a_forking_backend_gets_fresh_processes_instead():
    extractor = DCNNExtractor(epochs=0).fit(IMAGES, [0, 1] * 3 + [0])
    local = extractor.transform(IMAGES)
    with joblib.parallel_config("multiprocessing", n_jobs=2):
        assert_close(extractor.transform(IMAGES), local)


def test_a_failed_download_names_its_first_cause_and_no_address(published, monkeypatch):
    def fail(*_, **__):
        cause = ssl.SSLError("certificate verify failed at https://me:secret@proxy.invalid/")
        raise huggingface_hub.errors.LocalEntryNotFoundError("not in the cache") from cause

    monkeypatch.delenv("FEATUREKIT_WEIGHTS")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(OSError, match="certificate verify failed") as caught:
        SmallExtractor().transform(IMAGES)
    assert "secret" not in str(caught.value)
