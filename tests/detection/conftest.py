import pytest

from featurekit import detect
from featurekit.datasets import make_phantoms


@pytest.fixture(scope="session")
def chests():
    """Two chests with four nodules each. The second has a mass too."""
    return make_phantoms(2, 4, unit="scan")


@pytest.fixture(scope="session")
def folder(chests, tmp_path_factory):
    chests.save(path := tmp_path_factory.mktemp("chests"))
    return path


@pytest.fixture(scope="session")
def found(folder):
    return detect(folder, marks=folder / "marks.csv", memory=folder / ".cache")
