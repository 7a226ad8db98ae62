"""Tables as a cohort study has them: several files, many rows to a patient, and empty cells."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit.datasets import Dataset, as_frame, join_table, read_features, write_features
from tests.told import logged, message

CASES = Path(__file__).parents[1] / "fixtures" / "study-cases"


@pytest.fixture
def save(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text.replace(" / ", "\n"), "utf-8")
        return tmp_path / name

    return save


def dataset(**columns):
    rows = pd.DataFrame(columns)
    return Dataset(np.zeros((len(rows), 8, 8), np.uint8), rows=rows)


def test_a_complex_number_of_pyradiomics_is_read():
    (block,) = read_features(next((CASES / "pyradiomics-complex").iterdir())).blocks
    assert block.columns[0] == "original_shape_Elongation"
    assert block.values[:2, 0].tolist() == [0.7822, 0.5619]


@pytest.mark.parametrize("how", ["second file", "first file", "join"])
@pytest.mark.slow
def test_each_lesion_gets_its_patients_label(how):
    lesions, patients = (CASES / "clinical-join" / f"{n}.csv" for n in ("lesions", "clinical"))
    table = {
        "second file": lambda: read_features([lesions, patients]),
        "first file": lambda: read_features([patients, lesions]),
        "join": lambda: read_features(lesions, join=patients),
    }[how]()
    expected = pd.read_csv(lesions).merge(pd.read_csv(patients), how="left")
    assert table.labels.tolist() == expected["diagnosis"].tolist()
    assert table.groups.tolist() == expected["patient"].tolist()
    assert table.rows["lesion"].tolist() == expected["lesion_id"].tolist()


def test_a_named_label_comes_from_the_joined_table_and_not_from_pyradiomics(save):
    features = save("t.csv", "patient,Mask,Label,f / p,a.nrrd,1,0.5 / q,b.nrrd,2,1.5")
    table = read_features(features, label="grade", join=save("p.csv", "patient,grade / q,b / p,a"))
    assert (table.labels.tolist(), table.blocks[0].columns) == (["a", "b"], ["f"])


def test_a_label_with_a_decimal_zero_is_the_same_label():
    features, clinical = CASES / "float-labels" / "t.csv", CASES / "float-labels" / "clinical.csv"
    for table in (read_features([features, clinical]), read_features(features, join=clinical)):
        assert table.labels.tolist() == ["0", "1"] * 6


@pytest.mark.parametrize(
    ("case", "message"),
    [("transposed", "features are in rows"), ("space-separated", "commas, semicolons or tabs")],
)
def test_the_real_cause_is_named(case, message):
    with pytest.raises(ValueError, match=message):
        read_features(sorted((CASES / case).iterdir(), reverse=True))


@pytest.mark.parametrize(
    "cells", [("1,234.5", "2,000", "0.5"), ("1.234,5", "2.000", "0,5"), ("1234.5", "2000", ".5")]
)
def test_thousands_are_read_where_a_cell_shows_the_separator(save, cells):
    table = read_features(save("t.csv", "label;a / x;{} / y;{} / x;{}".format(*cells)))
    assert table.blocks[0].values.ravel().tolist() == [1234.5, 2000, 0.5]


def test_empty_cells_are_nan_and_survive_a_feature_file(save, tmp_path):
    table = read_features(save("t.csv", "label,a,b,c / x,1,NA, / y,,2, / x,3,#N/A,"))
    write_features(table, tmp_path / "again.csv")
    for found in (table, read_features(tmp_path / "again.csv")):
        assert found.blocks[0].columns == ["a", "b"]
        np.testing.assert_equal(found.blocks[0].values.T, [[1, np.nan, 3], [np.nan, 2, np.nan]])


def test_the_label_under_another_name_is_no_feature_though_a_cell_is_empty(save):
    rows = [f"p{n},{'xy'[n % 2]},{n / 7},{n % 2 if n else ''}" for n in range(12)]
    table = read_features(save("t.csv", " / ".join(["patient,label,a,event", *rows])))
    assert table.blocks[0].columns == ["a"]


def test_columns_can_be_kept_from_the_features(save):
    path = save("t.csv", "label,a,Centre,stage / x,0.5,1,1 / y,1.5,2,3a")
    table = read_features(path, not_features=["centre", "stage"])
    assert as_frame(table, ["stage"]).to_dict("list") == {"a": [0.5, 1.5], "stage": ["1", "3a"]}


def test_a_name_that_two_blocks_share_gets_its_blocks(save):
    table = read_features([save("ct.csv", "id,y,a,b / p,x,1,2"), save("pet.csv", "id,a / p,3")])
    assert as_frame(table).to_dict("records") == [{"ct:a": 1, "b": 2, "pet:a": 3}]


def test_lesions_that_are_numbered_for_each_patient_match_with_the_patient(save, tmp_path):
    data = dataset(group=list("ppq"), lesion=[1, 2, 1])
    path = save("t.csv", "lesion,patient,size / 1,q,30 / 2.0,p,20 / 1,p,10")
    assert join_table(data, path).rows["size"].tolist() == [10, 20, 30]
    with pytest.raises(ValueError, match="several patients have a lesion of one name"):
        join_table(data, save("u.csv", "lesion,size / 1,30 / 2,20"))

    first = read_features(save("a.csv", "patient,lesion,y,f / p,1,x,1 / p,2,x,2 / q,1,z,3"))
    write_features(first, tmp_path / "a.npz")
    assert read_features([tmp_path / "a.npz", path]).blocks[1].values.ravel().tolist() == [
        10,
        20,
        30,
    ]


def test_rows_without_a_partner_are_listed(save, caplog):
    data = dataset(group=["007", "7", "8"], label=list("xyx"))
    found = join_table(data, save("t.csv", "patient,age,outcome / 7,70,a / 9,90,b / 007,50,c"))
    np.testing.assert_equal(found.rows["age"].to_numpy(), [50, 70, np.nan])
    assert found.labels.tolist() == list("xyx")
    assert "(8)" in logged(caplog, "join_unmatched")[0]
    assert "row 3" in logged(caplog, "join_spare_rows")[0]


def test_rows_that_get_no_label_are_left_out_and_counted(save, caplog):
    path = save("t.csv", "patient,grade / p,high / q,")
    found = join_table(dataset(group=list("pqrp")), path, label="grade", class_map={"h*": "ill"})
    assert (found.groups.tolist(), found.labels.tolist()) == (["p", "p"], ["ill", "ill"])
    assert (found.schema.keys, message(found, "join_left_out").count) == (("patient",), 2)
    assert "(q, r)" in caplog.text


def test_nobody_is_listed_by_name(save, caplog):
    first = save("a.csv", "PatientName,y,f / Ann,x,1 / Ann,x,2 / Bob,z,3")
    second = save("b.csv", "PatientName,age / Ann,50 / Cy,60")
    read_features(first, join=second)
    assert "(row 4)" in logged(caplog, "join_unmatched")[0] and "Bob" not in caplog.text
    with pytest.raises(ValueError, match=r"a\.csv has 'row 4'$"):
        read_features([first, second])


def test_a_table_that_is_matched_by_path_brings_its_patients(save):
    data = dataset(path=["/s/a.png", "/s/b.png", "/s/c.png"])
    found = join_table(data, save("t.csv", "file,patient / c.png,p / b.png,q / a.png,p"))
    assert (found.groups.tolist(), found.group_source) == (list("pqp"), "table")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient,age / p,1 / q,2 / p,3", "one patient has several rows: see rows 2, 4"),
        ("patient,age / P-1,1 / P-2,2", "no patient in it"),
        ("who,age / p,1 / q,2", "group="),
        ("patient,label / p,x / q,x", "disagrees with the data on the label"),
        ("patient,age,age / p,1,2", "several columns are named 'age'"),
    ],
)
def test_what_cannot_be_joined(save, text, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*{message}"):
        join_table(dataset(group=list("pq"), label=list("xy")), save("t.csv", text))
