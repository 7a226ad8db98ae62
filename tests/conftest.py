import os
from pathlib import Path

import pytest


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
        yield
