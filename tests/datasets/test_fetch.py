"""IQ-OTH/NCCD, with stand-ins for Kaggle's download."""

import shutil
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest

from featurekit.datasets import fetch_iq_oth_nccd, load_images
from featurekit.datasets._sources import fetch

pytestmark = pytest.mark.slow


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Where the class folders go. As kagglehub does offline, this serves only a named version."""

    def dataset_download(handle):
        if not handle.endswith("/versions/1"):
            raise RuntimeError("no network")
        return str(tmp_path / "kaggle")

    monkeypatch.setitem(
        sys.modules, "kagglehub", SimpleNamespace(dataset_download=dataset_download)
    )
    monkeypatch.chdir(tmp_path)
    return tmp_path / "kaggle" / "The IQ-OTHNCCD lung cancer dataset"


@pytest.fixture
def blanks(download):
    """The set's published folders and file names, each with the same small picture."""
    picture = cv2.imencode(".jpg", np.eye(8, dtype=np.uint8) * 255)[1].tobytes()
    for name, count in {"Bengin": 120, "Malignant": 561, "Normal": 416}.items():
        (folder := download / f"{name} cases").mkdir(parents=True)
        for number in range(1, count + 1):
            (folder / f"{name} case ({number}).jpg").write_bytes(picture)
    return download


def test_the_download_gets_our_classes_and_groups(blanks, caplog):
    data = fetch_iq_oth_nccd()
    assert Counter(data.labels) == {"benign": 120, "malignant": 561, "normal": 416}
    assert len(set(data.groups)) == 72
    assert "Al-Yasriy" in caplog.text and "model-labelled" in caplog.text
    merged = load_images("iq-oth-nccd", class_map={"benign": "normal"})
    assert Counter(merged.labels) == {"malignant": 561, "normal": 536}
    assert merged.groups.tolist() == data.groups.tolist()


def test_a_download_that_lacks_a_file_is_refused_unless_that_is_allowed(blanks):
    (blanks / "Normal cases/Normal case (7).jpg").unlink()
    with pytest.raises(OSError, match=r"lacks 1 file \(Normal cases/Normal case \(7\).jpg"):
        load_images("iq-oth-nccd")
    assert len(load_images("iq-oth-nccd", skip_bad=True)) == 1096


def test_a_folder_of_that_name_comes_before_the_download(download, png):
    png("iq-oth-nccd/a/1.png", "iq-oth-nccd/b/1.png")
    assert load_images("iq-oth-nccd").labels.tolist() == ["a", "b"]


def test_a_failed_download_says_how_to_do_it_by_hand(blanks, monkeypatch):
    def offline(handle):
        raise RuntimeError("no network")

    monkeypatch.setitem(sys.modules, "kagglehub", SimpleNamespace(dataset_download=offline))
    with pytest.raises(OSError, match=r"no network.*copy .*iq-oth-nccd\.csv next to its three"):
        fetch_iq_oth_nccd()
    monkeypatch.setitem(sys.modules, "kagglehub", None)
    with pytest.raises(OSError, match="pip install kagglehub"):
        fetch_iq_oth_nccd()
    assert len(set(load_images(shutil.copy(fetch._MANIFEST, blanks)).groups)) == 72


def test_the_real_slices_load_as_they_do_from_the_measured_manifest(real_data, download):
    def rows(data):
        return data.rows.assign(path=[Path(path).parts[-2:] for path in data.paths])

    shutil.copytree(real_data / "iq-oth-nccd", download)
    found, expected = load_images("iq-oth-nccd"), load_images(real_data / "iq-oth-nccd.csv")
    pd.testing.assert_frame_equal(rows(found), rows(expected))
    assert (found.group_source, found.settings) == (expected.group_source, expected.settings)
    assert list(found.images.digests) == list(expected.images.digests)
