import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from featurekit._core import helpers, spool

# Pinned answers are those of float32 on a CPU. tests/test_gpu.py compares any GPU with them.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


@pytest.fixture(autouse=True)
def nothing_prepared():
    """No test finds another's images."""
    spool.forget()


@pytest.fixture(scope="session", autouse=True)
def no_helpers():
    """A spy sees every call, as it would not in a helper. What a pipe would refuse still fails."""
    call = helpers.call

    def as_if_sent(function, arguments, count):
        pickle.dumps(arguments)
        result = call(function, arguments, count)
        pickle.dumps(result)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(helpers, "_SECONDS_ALONE", float("inf"))
        patch.setattr(helpers, "call", as_if_sent)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real CT data, which is not part of the repository."""
    if "FEATUREKIT_DATA" not in os.environ:
        pytest.skip("FEATUREKIT_DATA does not name the folder of real CT data")
    return Path(os.environ["FEATUREKIT_DATA"])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEATUREKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FEATUREKIT_KEY", "a key for the tests")
        yield


@pytest.fixture(scope="session")
def random_xception(tmp_path_factory):
    """Keras's Xception with random weights, and a file of them under the published name."""
    from featurekit.extractors._networks.keras_models import import_keras
    from featurekit.extractors._xception import FILE_NAME

    keras, rng = import_keras(), np.random.default_rng(0)

    def draw(self, shape, dtype=None):
        """Keras's own draws compile a program a shape, and let the signal fade to nothing."""
        inputs = np.prod(shape[:2] if shape[3] == 1 else shape[:3])
        return rng.standard_normal(shape, np.float32) / np.float32(inputs**0.5)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras.initializers.GlorotUniform, "__call__", draw)
        model = keras.applications.Xception(include_top=False, weights=None, pooling="avg")
    path = tmp_path_factory.mktemp("xception") / FILE_NAME
    model.save(path)  # The older HDF5 format, as the published file is.
    return model, path
