import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from featurekit.classifiers import NetworkClassifier
from featurekit.datasets import make_phantoms
from featurekit.extractors import LungCFEx24Extractor, TextureExtractor

pytestmark = pytest.mark.slow


def test_a_trained_network_answers_with_its_own_head_and_gets_the_groups():
    data = make_phantoms(15, 2, size=32)
    extractor = LungCFEx24Extractor(input_size=32, epochs=2, batch_size=8)
    model = NetworkClassifier(extractor).fit(data.images, data.labels, data.groups)
    assert not hasattr(extractor, "params_")
    assert "val_loss" in model.extractor_.history_
    params = model.extractor_.params_
    logits = model.extractor_.transform(data.images) @ params["head.kernel"] + params["head.bias"]
    softmax = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(data.images), softmax, atol=1e-5)
    assert model.predict(data.images).tolist() == data.labels[:6:2][logits.argmax(1)].tolist()


def test_a_frozen_extractor_gets_a_class_weighted_softmax():
    data = make_phantoms(8, 1, size=64)
    model = NetworkClassifier(TextureExtractor()).fit(data.images, data.labels)
    features = scale(TextureExtractor().transform(data.images).astype(float))
    head = LogisticRegression(class_weight="balanced").fit(features, data.labels)
    expected = head.predict_proba(features)
    np.testing.assert_allclose(model.predict_proba(data.images), expected, atol=1e-3)


def test_a_name_in_place_of_an_extractor_is_refused():
    with pytest.raises(ValueError, match=r"DCNNExtractor\(\), not 'dcnn'"):
        NetworkClassifier("dcnn").fit([], [])
