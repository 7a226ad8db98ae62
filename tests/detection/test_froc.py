"""LUNA16's rules, and the tables of marks."""

import numpy as np
import pandas as pd
import pytest

from featurekit import detect
from featurekit.datasets import ListedScan, list_scans, read_marks
from featurekit.detection import froc
from tests.told import codes, message


def table(rows, last):
    return pd.DataFrame(rows, columns=["patient", "x_mm", last]).assign(y_mm=0, z_mm=0)


def test_by_arithmetic():
    marks = table([("a", 0, 10), ("a", 100, 6), ("b", 0, 20), ("c", 0, 8)], "diameter_mm")
    ignore = table([("a", 200, -1)], "diameter_mm")
    rows = [
        ("a", 4, 0.9),
        ("a", 1, 0.85),
        ("a", 204, 0.8),
        ("a", 104, 0.7),
        ("b", 9, 0.6),
        ("a", 206, 0.4),
        ("a", 99, 0.3),
    ]
    found = froc(table(rows, "nodule_score"), marks, ignore, scans=["c", "d"])
    # One nodule; a false finding in four scans; a second nodule; another false one; a third.
    assert list(found.sensitivities.values()) == [0.25, 0.5, 0.75, 0.75, 0.75, 0.75, 0.75]
    assert found.cpm == pytest.approx(4.5 / 7) and found.at(0.5) == (2, 0.25)
    assert found.interval[0] < found.cpm < found.interval[1]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_against_a_count_at_each_threshold(seed):
    rng = np.random.default_rng(seed)
    marks = table([(f"s{at % 6}", 100 * at, 10) for at in range(20)], "diameter_mm")
    places = rng.integers(20, size=60)
    rows = pd.DataFrame(
        {"patient": marks["patient"].to_numpy()[places], "off": rng.choice([2, 30], 60)}
    )
    rows = rows.assign(
        x_mm=100 * places + rows["off"], y_mm=0, z_mm=0, nodule_score=rng.integers(10, size=60)
    )
    found = froc(rows, marks, scans=set(marks["patient"]))
    for score in range(9):
        kept = rows[rows["nodule_score"] >= score]
        assert found.at(score) == (
            kept["x_mm"][kept["off"] == 2].nunique(),
            (kept["off"] == 30).sum() / 6,
        )


@pytest.mark.parametrize("spelling", ["path", "patient", "luna16", "semicolons"])
@pytest.mark.slow
def test_marks_find_their_scans_however_they_name_them(chests, folder, tmp_path, spelling):
    marks, options = chests.marks, {}
    if spelling == "path":
        marks = marks.assign(
            path=[folder / f"{name}.nii.gz" for name in marks["patient"]], patient="x"
        )
    elif spelling == "luna16":
        marks = marks.rename(
            columns={"patient": "seriesuid", "x_mm": "coordX", "y_mm": "coordY", "z_mm": "coordZ"}
        )
    elif spelling == "semicolons":
        options = {"sep": ";", "decimal": ","}
    marks.to_csv(tmp_path / "marks.csv", index=False, **options)
    first, second = read_marks(tmp_path / "marks.csv", list_scans(folder))
    np.testing.assert_allclose(
        np.vstack([first, second]), chests.marks[["x_mm", "y_mm", "z_mm", "diameter_mm"]]
    )
    assert len(first) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patient": "nobody"}, "names one of the scans"),
        ({"z_mm": 900}, "is outside"),
        ({"x_mm": None}, "no point"),
        (
            dict.fromkeys(["x_mm", "y_mm", "z_mm"], lambda marks: marks["z_mm"].shift()),
            "there is no point in row",
        ),
    ],
)
@pytest.mark.slow
def test_marks_that_cannot_be_right_are_refused(chests, folder, change, message, monkeypatch):
    monkeypatch.setattr("featurekit.detection._detect.examine", None)  # Before any is searched.
    with pytest.raises(ValueError, match=message):
        detect(folder, marks=chests.marks.assign(**change))


@pytest.mark.slow
def test_marks_in_other_axes_are_noticed(chests, folder, found):
    marks = chests.marks.assign(x_mm=-chests.marks["x_mm"], y_mm=-chests.marks["y_mm"])
    wrong = detect(folder, marks=marks, memory=folder / ".cache")
    assert all(word in message(wrong, "marks_miss").text for word in ("chest-000", "(RAS)"))
    assert "marks_miss" not in codes(found)


@pytest.mark.slow
def test_a_scan_that_failed_does_not_thin_out_the_false_findings(chests, folder, tmp_path):
    (cut := tmp_path / "chest-001.nii.gz").write_bytes((folder / cut.name).read_bytes()[:9999])
    alone, both = (
        detect([folder / "chest-000.nii.gz", *more], marks=chests.marks, memory=folder / ".cache")
        for more in ([], [cut])
    )
    pd.testing.assert_frame_equal(both.froc.curve, alone.froc.curve)
    assert "leaves out 1 scan that failed, with 5 marked nodules" in repr(both)


LUNA = {"patient": "seriesuid", "x_mm": "coordX", "y_mm": "coordY", "z_mm": "coordZ"}


def test_luna16s_submission_is_read_and_scans_without_findings_count(tmp_path):
    marks = table([("1.2.3", 0, 10), ("1.2.4", 0, 10), ("1.2.5", 0, 10)], "diameter_mm")
    rows = table([("1.2.3", 1, 0.9), ("1.2.3", 50, 0.6), ("1.2.6", 0, 0.7)], "probability")
    rows.rename(columns=LUNA).to_csv(tmp_path / "submission.csv", index=False)
    found = froc(tmp_path / "submission.csv", marks.rename(columns=LUNA))
    assert (found.n_scans, found.n_nodules, found.at(0.5)) == (4, 3, (1, 0.5))
    subset = froc(tmp_path / "submission.csv", marks, scans=["1.2.3", "1.2.4"])
    assert (subset.n_scans, subset.n_nodules) == (3, 2)
    assert froc(rows[:0], marks).cpm == 0
    with pytest.raises(ValueError, match="names one of the scans"):
        froc(rows.assign(patient="other"), marks)


def test_two_patients_are_not_one_for_their_series_number():
    marks = table([("a", 0, 10), ("b", 50, 10)], "diameter_mm")
    swapped = table([("a", 50, 0.9), ("b", 0, 0.9)], "nodule_score").assign(series=2)
    assert froc(swapped, marks).cpm == 0
    of_one_folder = {"path": "study", "series": [2, 3]}
    assert froc(swapped.assign(**of_one_folder), marks.assign(**of_one_folder)).cpm == 0


def test_rows_of_class_0_are_no_nodules():
    marks = table([("a", 0, 1), ("a", 50, 0), ("a", 99, 0), ("b", 0, 0)], "Class")
    found = froc(table([("a", 1, 0.9), ("a", 50, 0.6)], "nodule_score"), marks)
    assert (found.n_scans, found.n_nodules, found.at(0.5)) == (2, 1, (1, 0.5))
    for other in (marks.assign(Class=[1, 2, 0, 0]), marks.rename(columns={"Class": "malignant"})):
        assert froc(table([("a", 1, 0.9)], "nodule_score"), other).n_nodules == 4


def test_the_rows_of_several_readers_are_one_nodule_and_a_satellite_is_another():
    rows = [("a", 0, 8), ("a", 1, 10), ("a", 2, -1), ("a", 100, 40), ("a", 112, 6), ("b", 1, 9)]
    first, second = read_marks(table(rows, "diameter_mm"), [ListedScan("a"), ListedScan("b")])
    assert first[:, [0, 3]].tolist() == [[1, 9], [100, 40], [112, 6]] and len(second) == 1


def test_marks_in_a_row_do_not_all_become_one():
    marks = table([("a", x, 10) for x in (0, 3, 7, 10)], "diameter_mm")
    (found,) = read_marks(marks, [ListedScan("a")])
    assert found[:, 0].tolist() == [1.5, 8.5]
