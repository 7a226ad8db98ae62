"""A GPU gives what the CPU gives. The other tests run on the CPU, where answers were pinned."""

import os
import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.base import clone

from featurekit.classifiers import KernelSVM
from featurekit.datasets import make_phantoms
from featurekit.extractors import (
    DCNNExtractor,
    DINOv2Extractor,
    HubExtractor,
    HybridExtractor,
    LungCFEx24Extractor,
    VGG16Extractor,
)

pytestmark = pytest.mark.slow

DATA = make_phantoms(6, 2, size=64)
SLOWLY = {"epochs": 1, "learning_rate": 1e-6, "augment": False}


def run_elsewhere(script, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, **settings)


@pytest.fixture(scope="module")
def on_the_gpu():
    if not find_spec("jax_plugins"):
        pytest.skip("JAX has no plug-in for a GPU")
    if b"gpu" not in run_elsewhere("import jax; print(jax.default_backend())").stdout:
        pytest.skip("JAX finds no GPU")

    def answer(estimator, method, X):
        script = """if True:
            import pickle, sys, featurekit
            estimator, method, X, y = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(estimator.fit(X, y), method)(X), sys.stdout.buffer)
        """
        job = pickle.dumps((estimator, method, X, DATA.labels))
        return pickle.loads(run_elsewhere(script, input=job).stdout)

    return answer


@pytest.mark.parametrize(
    "extractor",
    [
        VGG16Extractor(),
        DINOv2Extractor(),
        LungCFEx24Extractor(input_size=32, **SLOWLY),
        DCNNExtractor(**SLOWLY),
        HybridExtractor(**SLOWLY),
        HubExtractor("timm/resnet18.a1_in1k"),
    ],
    ids=lambda extractor: extractor.name,
)
def test_features_are_close_to_those_of_the_cpu(extractor, on_the_gpu):
    if isinstance(extractor, HubExtractor):
        pytest.importorskip("timm")
    expected = clone(extractor).fit_transform(DATA.images, DATA.labels)
    found = on_the_gpu(extractor, "transform", DATA.images)
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def test_the_solver_of_large_svms_agrees_with_libsvm(on_the_gpu):
    X = np.random.default_rng(0).normal(size=(len(DATA), 5))
    expected = KernelSVM(tol=1e-6).fit(X, DATA.labels).decision_function(X)
    found = on_the_gpu(KernelSVM(tol=1e-6, solver="smo"), "decision_function", X)
    np.testing.assert_allclose(found, expected, atol=1e-3)
