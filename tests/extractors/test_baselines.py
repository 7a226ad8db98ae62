from pathlib import Path

import numpy as np
import pytest

from featurekit.extractors import InceptionV3Extractor, ResNet50Extractor
from featurekit.extractors._networks.folding import FoldedConv, conv_and_norm

pytestmark = pytest.mark.slow

REFERENCE = Path(__file__).parent / "reference"


@pytest.mark.parametrize(
    ("extractor", "model"),
    [(ResNet50Extractor(), "resnet50.a1_in1k"), (InceptionV3Extractor(), "inception_v3.tv_in1k")],
)
def test_features_are_those_of_timm(extractor, model):
    with np.load(REFERENCE / f"{model}.npz") as reference:
        features = extractor.transform(reference["images"])
        np.testing.assert_allclose(features, reference["gap"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (1, 7)])
@pytest.mark.parametrize(("stride", "padded"), [(1, True), (2, True), (2, False)])
def test_folding_changes_nothing(size, stride, padded):
    rng = np.random.default_rng(0)
    conv, norm = conv_and_norm(
        3, 4, size, stride=stride, padded=padded, epsilon=0.1, dtype=np.dtype("float32")
    )
    for value in (conv.kernel, norm.scale, norm.bias, norm.mean, norm.var):
        value[...] = rng.uniform(0.1, 1, value.shape).astype(np.float32)
    x = rng.normal(size=(2, 8, 9, 3)).astype(np.float32)
    expected = norm(conv(x), use_running_average=True)
    np.testing.assert_allclose(FoldedConv(conv, norm)(x), expected, atol=1e-5)


def test_weights_of_another_network_are_refused():
    extractor = ResNet50Extractor(weights={"features.0.weight": np.zeros((64, 3, 3, 3))})
    with pytest.raises(ValueError, match="another network"):
        extractor.transform(np.zeros((1, 8, 8), np.uint8))
