"""Edited copies of real chests, which the scripts beside the real data write."""

import contextlib
import runpy
import sys

import numpy as np
import pandas as pd
import pytest

from featurekit import detect, load_model, predict
from featurekit.datasets import Lesion, read_volume

pytestmark = pytest.mark.slow

POINT = ["x_mm", "y_mm", "z_mm"]


@pytest.fixture
def case(real_data, tmp_path, monkeypatch):
    def found_in(name):
        monkeypatch.setattr(sys, "argv", [name, str(real_data)])
        with contextlib.chdir(tmp_path):
            runpy.run_path(real_data / "scan-cases" / f"{name}.py")
        marks = tmp_path / "marks.csv"
        return detect(tmp_path / "scan.nii.gz", marks=marks if marks.exists() else None)

    return found_in


@pytest.fixture
def marks(tmp_path):
    return lambda: pd.read_csv(tmp_path / "marks.csv")


@pytest.fixture(scope="module")
def unedited(real_data):
    marks = pd.read_csv(real_data / "chests/nodules.csv").query("patient == 'LIDC-IDRI-0013'")
    return places(detect(real_data / "chests/LIDC-IDRI-0013.nii.gz"), marks)


def places(found, marks):
    """That of the first marked nodule. The second lies on a vessel, and is missed."""
    findings = found.examined[0].findings
    points = np.array([each.point for each in findings])
    gaps = np.linalg.norm(points - marks[POINT].to_numpy()[:1, None], axis=2)
    assert (gaps.min(axis=1) < 6).all()
    return [findings[at].place for at in gaps.argmin(axis=1)]


def test_a_small_field_is_searched_to_its_edge(case):
    found = case("small-field")
    scan = found.scans.iloc[0]
    assert scan["status"] == "limited" and "edge of the field" in scan["note"]
    assert scan["searched_litres"] == pytest.approx(3.56, rel=0.08) and found.froc.at(0.5)[0] == 1


def test_stool_is_no_nodule(case, marks, unedited):
    found = case("stool-in-colon")
    assert pd.concat([found.nodules, found.lesser])["z_mm"].min() > -383
    assert places(found, marks()) == unedited


def test_dense_backs_are_said(case):
    scan = case("dense-back-of-lungs").scans.iloc[0]
    assert scan["status"] == "limited" and "too dense" in scan["note"]


def test_upside_down_is_said_and_thirds_are_right(case, marks, unedited):
    found = case("upside-down")
    assert "upside down" in found.scans["note"][0] and set(found.nodules["side"]) == {""}
    assert [p.split(", ")[1] for p in places(found, marks())] == [
        p.split(", ")[1] for p in unedited
    ]


def test_lying_on_one_side_changes_no_finding(case, marks, unedited):
    found = case("lying-on-side")
    assert found.scans["note"][0].startswith("the patient seems to lie on one side")
    assert places(found, marks()) == unedited
    assert found.nodules["diameter_mm"].max() < 40


def test_lungs_that_were_cut_out_are_searched(case):
    found = case("lungs-cut-out")
    assert found.scans["status"][0] == "ok"
    assert np.linalg.norm(found.nodules[POINT] - [72.24, 77.36, -190.68], axis=1).min() < 5


def test_a_real_cavity_is_a_lesion(real_data):
    scan = read_volume(real_data / "chests/LIDC-IDRI-0063.nii.gz")
    row = predict(load_model("lidc"), [Lesion(scan, (-45.67, 60, -201.03))]).rows.iloc[0]
    assert "nothing_there" not in row["flag_codes"] and 6.5 < row["diameter_mm"] < 11
