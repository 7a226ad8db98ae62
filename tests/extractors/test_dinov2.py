from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx

from featurekit.extractors import DINOv2Extractor
from featurekit.extractors._networks.dinov2 import DINOv2

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def original():
    with np.load(Path(__file__).parent / "reference" / "dinov2-small.npz") as reference:
        return dict(reference)


def test_tokens_equal_the_original_and_share_one_cache_entry(original, tmp_path, monkeypatch):
    extractor = DINOv2Extractor(batch_size=2, memory=tmp_path)
    expected = np.hstack([original["cls"], original["gap"]])
    np.testing.assert_allclose(extractor.transform(original["images"]), expected, rtol=0, atol=1e-4)
    monkeypatch.setattr(DINOv2Extractor, "_compute", None)
    for layer in ("cls", "gap"):
        features = extractor.set_params(layer=layer).transform(original["images"])
        np.testing.assert_allclose(features, original[layer], rtol=0, atol=1e-4)


def test_the_weights_of_the_lesion_layer_are_too_few_for_a_slice(original):
    extractor = DINOv2Extractor(weights=DINOv2Extractor("lesion").get_weights())
    with pytest.raises(ValueError, match=r"lack 'encoder\.layer\.6\."):
        extractor.transform(original["images"])


def test_an_unknown_layer_is_quoted():
    with pytest.raises(ValueError, match=r"slice.*lesion.*not 'grid'"):
        DINOv2Extractor("grid").fit(None)


def test_bfloat16_asks_for_no_dot_algorithm_since_older_gpus_lack_it():
    def forward(x):
        return DINOv2(["block1"], np.dtype("bfloat16"), nnx.Rngs(0))(x)

    with jax.default_matmul_precision("highest"):
        traced = jax.jit(forward).trace(np.zeros((1, 28, 28, 3), np.float32))
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert sum("xbf16>" in line for line in products) == 8  # Six dense layers, and attention's two.
    assert not [line for line in products if "algorithm" in line]


def test_bfloat16_stays_within_one_percent_on_lesions():
    with np.load(Path(__file__).parent / "reference" / "lesion.npz") as reference:
        images, expected = reference["dinov2_images"], reference["dinov2"]
    features = DINOv2Extractor("lesion", precision="bfloat16").transform(images)
    assert 1e-4 < np.linalg.norm(features - expected) / np.linalg.norm(expected) < 1e-2
