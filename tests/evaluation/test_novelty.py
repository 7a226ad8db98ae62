import pickle

import numpy as np
import pandas as pd
import pytest
from skimage import data as photographs
from sklearn.exceptions import NotFittedError

from featurekit.datasets import load_images, make_phantoms, read_image
from featurekit.evaluation import NoveltyCheck


@pytest.fixture(scope="module")
def phantoms():
    return make_phantoms(45, 1).images


@pytest.fixture(scope="module")
def check(phantoms):
    return NoveltyCheck().fit(phantoms[:30])


def rewindowed(image):
    return np.clip((image - 90.0) * 1.2, 0, 255).astype(np.uint8)


def strangers():
    noise = np.random.default_rng(0).integers(0, 256, (200, 300), np.uint8)
    names = "camera", "coins", "moon", "page", "brick", "grass", "text"
    return [noise, photographs.astronaut()[..., 1], *(getattr(photographs, n)() for n in names)]


def test_unseen_patients_pass(check, phantoms):
    assert check.flags(phantoms[30:]) == [""] * 15


def test_each_kind_of_stranger_gets_its_reason(check, phantoms):
    blank, dot = np.zeros((64, 64), np.uint8), np.ones((1, 1), np.uint8)
    assert check.flags([blank, dot]) == ["no lungs found"] * 2
    assert all("another window" in flag for flag in check.flags(map(rewindowed, phantoms[30:35])))
    assert all(check.flags(strangers()))


def test_a_window_seen_in_training_passes(phantoms):
    check = NoveltyCheck().fit([*phantoms[:10], *map(rewindowed, phantoms[10:20])])
    assert check.flags([phantoms[40], rewindowed(phantoms[40])]) == ["", ""]


def test_lungs_are_not_expected_of_a_model_trained_without_them():
    patches = np.random.default_rng(0).integers(100, 104, (6, 32, 32), np.uint8)
    patches[:, 10:22, 10:22] = 200
    assert NoveltyCheck().fit(patches[:5]).flags(patches[5:]) == [""]


def test_it_keeps_no_pixels(check):
    assert len(pickle.dumps(check)) < 1000


def test_it_must_be_fitted(phantoms):
    with pytest.raises(NotFittedError):
        NoveltyCheck().flags(phantoms)


@pytest.mark.slow
def test_on_real_scans(real_data):
    table = pd.read_csv(real_data / "iq-oth-nccd.csv")[::5]
    unseen = table["group"].isin(table["group"].unique()[::3])
    paths = table["path"].map(real_data.joinpath)
    check = NoveltyCheck().fit(paths[~unseen].tolist())
    assert np.mean(np.array(check.flags(paths[unseen].tolist())) != "") < 0.05
    files = load_images(real_data / "dicom", labelled=False).paths
    assert all("window" in f for f in check.flags([read_image(p, window=(40, 400)) for p in files]))
    assert all(check.flags(strangers()))
