"""A table's structure never depends on what its cells say."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from featurekit.datasets import as_frame, read_features

# Each would pass for the name of a column, or for something that is no text.
WORDS = ["case", "Y", "y", "label", "patient", "id", "class", "path", "group", "fold", "diagnosis"]
WORDS += ["a;b", "a,b", "a\tb", "x|y", 'say "no"', "two\nlines", "f0", "smoker", "é", "# x"]


def test_a_row_that_holds_the_names_of_roles_is_no_header(tmp_path):
    rows = [f"0.{n},1.{n},2.{n},{'case' if n > 2 else 'control'},{'NY'[n % 2]}" for n in range(9)]
    (tmp_path / "t.csv").write_text("\n".join(["f0,f1,f2,label,smoker", *rows]))
    table = read_features(tmp_path / "t.csv")
    assert table.labels.tolist() == ["control"] * 3 + ["case"] * 6
    assert table.blocks[0].columns == ["f0", "f1", "f2"]


def outcome(source, **options):
    """What was read, or that it was refused."""
    try:
        table = read_features(source, **options)
    except ValueError:
        return "refused"
    groups = None if table.groups is None else table.groups.tolist()
    return table.labels.tolist(), groups, as_frame(table).round(9).fillna(-1).to_dict("list")


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_a_file_and_its_dataframe_read_alike_whatever_the_cells_hold(tmp_path, seed):
    rng, n = np.random.default_rng(seed), 12
    frame = pd.DataFrame(rng.normal(size=(n, rng.integers(1, 5))).round(4)).add_prefix("f")
    frame = frame.mask((rng.random(frame.shape) < 0.1) & (frame.columns != "f0"))
    frame["label"] = rng.choice(rng.choice(WORDS[:2] + WORDS[3:], 2, replace=False), n)
    for name in ["smoker", "remark", "ward"][: rng.integers(4)]:
        frame[name] = rng.choice(rng.choice(WORDS, 3), n)
    if seed % 2:
        frame["patient"] = np.repeat([f"{rng.choice(WORDS)} {at}" for at in range(n // 2)], 2)
    frame = frame[rng.permutation(frame.columns)]
    expected = outcome(frame)
    assert expected != "refused"

    separator = rng.choice(list(",;\t"))
    title = "Export of the study\n\n" if seed % 3 == 0 else ""
    (tmp_path / "t.csv").write_text(title + frame.to_csv(index=False, sep=separator), "utf-8")
    assert outcome(tmp_path / "t.csv") == expected
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=seed % 3)
    assert outcome(tmp_path / "t.xlsx") == expected


def test_a_line_that_spans_the_table_above_its_header_is_passed_by_header_row(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("who,what,size\npatient,label,f\np,a,1.5\nq,b,2.5")
    with pytest.raises(ValueError, match="header_row"):
        read_features(path)
    for row in (2, {path: 2}):
        assert outcome(path, header_row=row) == (["a", "b"], ["p", "q"], {"f": [1.5, 2.5]})


@pytest.mark.parametrize(("decimal", "expected"), [(",", [1.2, 3]), (".", [1200, 3])])
def test_a_number_that_can_be_read_in_two_ways_takes_the_stated_mark(tmp_path, decimal, expected):
    (tmp_path / "t.csv").write_text("label;f\na;1,200\nb;3")
    with pytest.raises(ValueError, match="decimal="):
        read_features(tmp_path / "t.csv")
    assert outcome(tmp_path / "t.csv", decimal=decimal)[2] == {"f": expected}


def test_tables_without_a_usual_key_are_joined_by_the_stated_one():
    first = pd.DataFrame({"accession": ["a1", "a2"], "label": ["x", "y"], "f": [0.5, 1.5]})
    second = pd.DataFrame({"Accession": ["a2", "a1"], "age": [70, 50]})
    with pytest.raises(ValueError, match="on="):
        read_features(first, join=second)
    assert read_features(first, join=second, on="accession").rows["age"].tolist() == [50, 70]
    with pytest.raises(ValueError, match="acession"):
        read_features(first, join=second, on=["accession", "acession"])


@pytest.mark.parametrize("seed", range(10))
def test_patients_under_any_other_name_stop_the_run(seed):
    rng = np.random.default_rng(seed)
    owners = np.r_[np.arange(rng.integers(5, 40)), rng.integers(5, size=rng.integers(1, 60))]
    ids = rng.permutation(1000)[owners]
    frame = pd.DataFrame({"nr": ids if seed % 2 else [f"x{each}y" for each in ids]})
    frame = frame.assign(label=rng.integers(2, size=len(ids)), f=rng.normal(size=len(ids)))
    with pytest.raises(ValueError, match=r"'nr'.*group="):
        read_features(frame)
    assert len(set(read_features(frame, group="nr").groups)) == len(set(owners))


@pytest.fixture
def save(tmp_path):
    def save(text, name="t.csv"):
        (tmp_path / name).write_text(text.replace(" / ", "\n"))
        return tmp_path / name

    return save


@pytest.mark.parametrize("stated", ["group", "on"])
def test_ids_that_look_like_numbers_stay_text(save, stated):
    features = save("code,x / 1.10,.7 / 1.2,.9 / 1.3,.5")
    labels = save("code,label / 1.1,malignant / 1.2,benign / 1.3,malignant", "labels.csv")
    table = read_features(features, join=labels, **{stated: "code"})
    assert table.blocks[0].values.ravel().tolist() == [0.9, 0.5]


def test_sites_that_look_like_one_number_stay_apart(save):
    table = read_features(save("site,label,x / 1.1,a,.7 / 1.10,b,.9"), not_features="site")
    assert table.rows["site"].nunique() == 2


@pytest.mark.parametrize(
    ("key", "other_rows"),
    [("lesion_no", "Z,1,b"), ("lesion_no", "Z,,b"), ("slice", "Z,1,b"), ("slice", "Z,1,b / Z,2,b")],
)
def test_an_unrelated_row_changes_no_key(save, key, other_rows):
    features = save(f"patient,{key},x / A,1,.1 / A,2,.2 / B,1,.3")
    labels = save(f"patient,{key},label / A,1,a / B,1,b / {other_rows}", "labels.csv")
    assert read_features(features, join=labels).blocks[0].values.ravel().tolist() == [0.1, 0.3]


def test_a_redcap_lesion_gets_its_records_cells_and_not_its_siblings(save):
    features = save("patient,lesion,x / A,1,.1 / A,2,.2 / B,1,.3")
    rows = "A,,,,61 / A,1,1,malignant, / A,2,2,, / B,,,,72 / B,1,1,benign,"
    export = save(f"patient,redcap_repeat_instance,lesion,label,age / {rows}", "redcap.csv")
    table = read_features(features, join=export)
    assert (table.labels.tolist(), table.rows["age"].tolist()) == (
        ["malignant", "benign"],
        [61, 72],
    )


def test_a_patient_in_two_spellings_is_not_split_by_another_column(save):
    rows = " / ".join(f"g{n},P{n},a,0.{n}" for n in range(6))
    groups = read_features(save(f"group,patient,label,x / {rows} / g9,p0,a,.5")).groups
    assert groups[0] == groups[-1] and len(set(groups)) == 6


def test_files_that_disagree_on_a_site_are_refused(save):
    first = save("patient,site,label,x / A,U,a,.1 / B,U,b,.2")
    second = save("patient,site,z / A,V,.1 / B,U,.2", "u.csv")
    with pytest.raises(ValueError, match="disagree on the site of A"):
        read_features([first, second], not_features="site")


def test_a_merged_title_may_be_a_number(tmp_path):
    book = openpyxl.Workbook()
    for row in ([2024], ["patient", "label", "f"], ["p", "a", 1.5], ["q", "b", 2.5]):
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.save(tmp_path / "t.xlsx")
    assert outcome(tmp_path / "t.xlsx") == (["a", "b"], ["p", "q"], {"f": [1.5, 2.5]})


@pytest.mark.parametrize(("cell", "value"), [("2,5", 2.5), ("2", 2)])
def test_commas_in_a_header_and_in_numbers_are_no_separator(save, cell, value):
    found = outcome(save(f"patient;label;size (x,y,z), mm / A;a;1,5 / B;b;{cell}"))
    assert found[2] == {"size (x,y,z), mm": [1.5, value]}


def test_a_patient_called_y_is_no_label(save):
    assert outcome(save("patient,grade,f / X,a,.5 / Y,b,.9"), label="grade")[1] == ["X", "Y"]


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"label": np.arange(24) // 3 % 2, "f": rng.normal(size=24)})
    return frame, 1001 + np.arange(24) // 3


def test_patients_in_an_index_of_numbers_stop_the_run(visits, tmp_path):
    frame = visits[0].set_axis(visits[1])
    frame.to_csv(tmp_path / "t.csv")
    for source, name in ((frame, "index"), (tmp_path / "t.csv", "Unnamed: 0")):
        with pytest.raises(ValueError, match=f"'{name}'.*group="):
            read_features(source)
        assert len(set(read_features(source, group=name).groups)) == 8


def test_an_excluded_column_still_keeps_patients_together(visits):
    frame, ids = visits
    assert len(set(read_features(frame.assign(MRN=ids), exclude="MRN").groups)) == 8
    with pytest.raises(ValueError, match=r"'Fallnr'.*group="):
        read_features(frame.assign(Fallnr=ids), exclude="Fallnr")
    assert "months" not in read_features(frame.assign(MRN=ids, months=ids), exclude="months").rows


@pytest.mark.parametrize("name", ["code", "Image", "general_info_PatientID"])
def test_a_patients_id_within_another_column_stops_the_run(visits, name):
    frame, ids = visits
    cells = [f"LUNG-{each}_n{row % 3}" for row, each in enumerate(ids)]
    with pytest.raises(ValueError, match=f"'{name}'"):
        read_features(frame.assign(**{name: cells}))


def test_a_joined_tables_id_can_be_named_as_the_patient(visits):
    frame, ids = visits
    sheet = pd.DataFrame({"id": np.unique(ids), "age": np.arange(8)})
    table = read_features(frame.assign(patient=ids), join=sheet, group="id")
    assert table.rows["age"].tolist() == (ids - 1001).tolist()


@pytest.mark.parametrize("prefix", ["", "F-"])
def test_ids_that_stand_only_in_a_patients_first_row_stop_the_run(visits, tmp_path, prefix):
    frame, ids = visits
    cells = [f"{prefix}{each}" if row % 3 == 0 else "" for row, each in enumerate(ids)]
    frame.assign(Fallnr=cells).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=r"'Fallnr'.*group="):
        read_features(tmp_path / "t.csv")


def test_an_empty_column_of_patients_stops_the_run(visits):
    frame = visits[0].assign(patient="")
    with pytest.raises(ValueError, match=r"'patient' is empty.*group='none'"):
        read_features(frame)
    assert len(read_features(frame, group="none")) == 24
