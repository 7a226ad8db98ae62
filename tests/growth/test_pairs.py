"""Which scans are compared, and the days between them."""

import numpy as np
import pandas as pd
import pytest

from featurekit import follow
from featurekit.datasets import Volume, list_visits
from featurekit.growth._pairs import pairs_across, pairs_within
from tests.detection.test_exports import save_series

SMALL = Volume.from_spacing(np.full((6, 8, 8), -800), (2, 1, 1))


@pytest.fixture
def visit(tmp_path):
    def write(folder, patient, date):
        number = len(list(tmp_path.rglob("*.dcm")))
        tags = {"PatientID": patient, "StudyDate": date, "StudyInstanceUID": f"2.25.7{number}"}
        save_series(tmp_path / folder, SMALL, number, **tags)
        return tmp_path / folder

    return write


def test_folders_are_paired_by_patient_and_dated_by_their_headers(visit, tmp_path):
    for folder, patient, date in [
        ("then/1", "ann", "20240227"),
        ("then/2", "bob", "20240601"),
        ("then/3", "cy", "20240601"),
        ("now/1", "bob", "20240701"),
        ("now/2", "ann", "20240301"),
    ]:
        visit(folder, patient, date)
    pairs = pairs_across(list_visits(tmp_path / "then"), list_visits(tmp_path / "now"), None)
    assert [pair.days for pair in pairs[:2]] == [3, 30]
    assert [pair.later.series[0].path[-1] for pair in pairs[:2]] == ["2", "1"]
    assert pairs[2].fault == "there is no later scan"


@pytest.mark.parametrize(
    ("dates", "words"),
    [
        (("20250101", "20240101"), "the later scan is the older"),
        (("", "20240101"), "do not both state a date: give days="),
        (("19000101", "20240101"), "do not both state a date"),
    ],
)
def test_days_are_never_guessed(visit, dates, words):
    folders = [visit(name, "ann", date) for name, date in zip("ab", dates, strict=True)]
    with pytest.raises(ValueError, match=words) as error:
        follow(*folders)
    assert "2024" not in str(error.value)
    assert pairs_across(*map(list_visits, folders), 90)[0].days == 90


@pytest.mark.parametrize("days", [-1, np.nan, np.inf, "365", True])
def test_days_must_be_a_number(days):
    with pytest.raises(ValueError, match="days= must be a number"):
        follow(SMALL, SMALL, days=days)


@pytest.mark.parametrize(
    "column",
    [
        {},
        {"Day": [410, 10, 0, 40]},
        {"Date": ["2025-02-04", "2024-01-01", "2020-01-01", "20240131"]},
    ],
)
def test_a_table_pairs_each_scan_with_its_patients_next(visit, tmp_path, column):
    for name, date in {"c": "20250204", "a": "20240101", "b": "20240131"}.items():
        visit(name, "ann", "" if column else date)
    table = pd.DataFrame(
        {"Patient": ["7", "7", "8", "7"], "path": ["c", "a", "lost", "b"]} | column
    )
    table.to_csv(tmp_path / "cohort.csv", index=False, sep=";")
    first, second, lost = pairs_within(list_visits(tmp_path / "cohort.csv"))
    assert (first.patient, first.days, second.days) == ("7", 30, 370)
    assert "no such file" in lost.fault


def test_a_date_that_can_be_read_in_two_ways_is_refused(visit):
    paths = [visit(name, "ann", "") for name in "ab"]
    table = pd.DataFrame({"patient": "7", "path": paths, "date": ["2024-01-01", "01/02/2025"]})
    with pytest.raises(ValueError, match="needs a date as in 2025-12-31 in row 2"):
        follow(table)


def test_two_earlier_studies_of_a_patient_are_not_chosen_between(visit, tmp_path):
    visit("then/1", "ann", "20230101"), visit("then/2", "ann", "20240101")
    with pytest.raises(ValueError, match="has 2 earlier scans"):
        follow(tmp_path / "then", visit("now", "ann", "20250101"))


def test_a_tables_date_counts_from_where_a_header_does_and_its_day_does_not(visit):
    earlier, later = visit("a", "ann", ""), list_visits(visit("b", "ann", "20250310"))

    def pair(**column):
        return pairs_across(list_visits(pd.DataFrame({"path": [earlier]} | column)), later, None)[0]

    assert pair(date="2024-03-05").days == pair(date="2024/03/05").days == 370
    assert np.isnan(pair(day=0).days) and "only one scan has a day" in pair(day=0).fault
    with pytest.raises(ValueError, match="a number of days, and no date"):
        pair(day=20240305)


def test_a_column_of_dates_that_is_not_read_is_named(visit, caplog):
    paths = [visit("a", "ann", "20240101"), visit("b", "ann", "20240111")]
    table = pd.DataFrame({"patient": "7", "path": paths, "visit_date": "2020-01-01"})
    assert pairs_within(list_visits(table))[0].days == 10 and "'visit_date'" in caplog.text


def test_peoples_names_pair_their_scans_and_are_not_shown(visit):
    paths = [visit(name, "", "") for name in "abcde"]
    earlier = pd.DataFrame({"patient_name": ["Al Roe", "Bo Roe", ""], "path": paths[:3]})
    later = pd.DataFrame({"patient_name": ["Bo Roe", "Al Roe"], "path": paths[3:]})
    pairs = pairs_across(list_visits(earlier), list_visits(later), 365)
    assert [pair.later.series[0].path[-1] for pair in pairs[:2]] == ["e", "d"]
    assert not any("Roe" in pair.patient for pair in pairs)
