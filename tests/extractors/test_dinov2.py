from pathlib import Path

import numpy as np
import pytest

from featurekit.extractors import DINOv2Extractor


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
