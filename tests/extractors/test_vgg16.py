from pathlib import Path

import numpy as np
import pytest

from featurekit.extractors import VGG16Extractor
from featurekit.extractors._runtime import device as _device
from featurekit.extractors._runtime import extraction as _extraction
from featurekit.extractors._runtime import weights as _weights

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def timm():
    with np.load(Path(__file__).parent / "reference" / "vgg16.tv_in1k.npz") as reference:
        return dict(reference)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(_device, "on_cpu", lambda: False)
    monkeypatch.setattr(_extraction, "_loaded", {})


def error(features, expected):
    return (np.linalg.norm(features - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def test_pooled_layers_equal_timm_and_share_one_cache_entry(timm, tmp_path, monkeypatch):
    grid = VGG16Extractor(precision="float32", memory=tmp_path)
    assert error(grid.transform(timm["images"]), timm["grid"]) < 1e-4
    monkeypatch.delattr(_weights, "download")
    monkeypatch.setattr(_extraction, "_loaded", {})
    gap = grid.set_params(layer="gap").fit_transform(timm["images"])
    assert error(gap, timm["gap"]) < 1e-4


@pytest.mark.parametrize("layer", ["fc1", "fc2"])
def test_dense_layers_equal_timm(timm, as_on_a_gpu, layer):
    extractor = VGG16Extractor(layer, precision="float32", batch_size=1)
    assert error(extractor.transform(timm["images"][:1]), timm[layer][:1]) < 1e-4


def test_a_gpu_gets_bfloat16_which_stays_within_one_percent(timm, as_on_a_gpu):
    assert 1e-4 < error(VGG16Extractor(batch_size=2).transform(timm["images"]), timm["grid"]) < 1e-2


def test_pooled_layers_read_only_the_convolutions(timm):
    weights = VGG16Extractor().get_weights()
    assert sum(array.size for array in weights.values()) == 14_714_688


def test_an_unknown_layer_is_quoted():
    with pytest.raises(ValueError, match=r"grid.*not 'fc3'"):
        VGG16Extractor("fc3").fit(None)
