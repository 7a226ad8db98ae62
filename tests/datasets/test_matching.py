"""One matcher of rows, one grammar of numbers, and tables that come from memory."""

import numpy as np
import pandas as pd
import pytest

from featurekit._core.schema import Schema
from featurekit.datasets import (
    Dataset,
    FeatureBlock,
    FeatureTable,
    as_frame,
    join_table,
    read_features,
    write_features,
)
from featurekit.selection import ClinicalEncoder

PATIENTS = [f"P{number:02}" for number in range(80)]


def dataset(**columns):
    rows = pd.DataFrame(columns)
    return Dataset(np.zeros((len(rows), 8, 8), np.uint8), rows=rows)


def fused(first, second, **options):
    return read_features([first, second], **options).blocks[1].values[:, 0].tolist()


def joined(first, second, **options):
    return read_features(first, join=second, **options).rows["g"].tolist()


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_text(text.replace(" / ", "\n"), "utf-8")
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize("match", [fused, joined])
@pytest.mark.parametrize("running", ["id", "lesion"])
@pytest.mark.parametrize("rows_each", [1, 2])
@pytest.mark.slow
def test_running_numbers_never_give_a_row_another_patients_features(match, running, rows_each):
    rows = pd.DataFrame({"patient": np.repeat(PATIENTS, rows_each)})
    first = rows.assign(label=rows.index // rows_each % 2, f=rows.index / 7)
    second = rows.assign(g=rows.index / 3).sample(frac=1, random_state=0)
    numbers = {running: range(1, len(rows) + 1)}
    with pytest.raises(ValueError, match=rf"keys disagree.*{running}.*remove it"):
        match(first.assign(**numbers), second.assign(**numbers))
    if rows_each == 1:
        found = match(first.assign(**numbers), second.assign(**numbers), exclude=[running])
        assert found == (rows.index / 3).tolist()


@pytest.mark.parametrize("match", [fused, joined])
def test_a_sheet_that_numbers_its_own_rows_is_joined_on_the_stated_key(match):
    lesions = pd.DataFrame({"id": [1, 2, 3], "patient": list("ppq"), "y": list("aab"), "f": 0.5})
    sheet = pd.DataFrame({"id": [1, 2], "patient": list("qp"), "g": [70.5, 50.5]})
    with pytest.raises(ValueError, match=r"keys disagree.*on="):
        match(lesions, sheet)
    assert match(lesions, sheet, on="patient") == [50.5, 50.5, 70.5]


@pytest.mark.parametrize("match", [fused, joined])
@pytest.mark.parametrize("seed", range(15))
@pytest.mark.slow
def test_any_keys_in_any_order_match_as_pandas_merges(match, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"patient": np.sort(rng.choice(PATIENTS[:9], 25))})
    rows["lesion"] = rows.groupby("patient").cumcount() + 1
    rows["id"], rows["path"] = rng.permutation(25), [f"s/{n % 3}/{n}.nii" for n in range(25)]
    keys = [["patient", "lesion"], ["id"], ["path"]][seed % 3]
    keys = list({*keys, *rng.choice(list(rows), seed % 4)} - ({"lesion"} - set(keys)))
    second = rows[sorted(keys)].assign(g=rng.normal(size=25)).sample(frac=1, random_state=seed)
    stated = {"on": "id"} if keys == ["id"] else {}  # Alone, it could be the patient.
    found = match(rows.assign(label=rng.choice(["a", "b"], 25), f=0.5), second, **stated)
    assert found == pytest.approx(rows.merge(second, how="left")["g"].tolist())


def test_lesions_that_were_numbered_in_row_order_are_no_key(tmp_path):
    rows = pd.DataFrame({"path": "scan.nii", "slice": [10, 40], "lesion": ["1", "2"], "group": "p"})
    block = FeatureBlock("b", ["f"], np.array([[0.5], [1.5]]))
    schema = Schema(numbered_lesions=True)
    write_features(FeatureTable([block], rows=rows, schema=schema), tmp_path / "f.npz")
    theirs = pd.DataFrame({"path": "scan.nii", "lesion": [1, 2], "g": [40, 10]})
    with pytest.raises(ValueError, match="name them in a lesion column"):
        joined(tmp_path / "f.npz", theirs)
    with pytest.raises(ValueError, match="name them in a lesion column"):
        joined(tmp_path / "f.npz", theirs[1:])
    assert joined(tmp_path / "f.npz", theirs.assign(slice=[40, 10])) == [10, 40]


def test_rows_that_go_by_their_numbers_are_never_matched(tmp_path):
    write_features(read_features(pd.DataFrame({"y": ["a", "b"], "f": 0.5})), tmp_path / "f.npz")
    with pytest.raises(ValueError, match="never matched by row order"):
        read_features([tmp_path / "f.npz", tmp_path / "f.npz"])


@pytest.mark.parametrize("folder", ["", "/data/"])
def test_the_exact_path_is_tried_before_folders_are_taken_off(folder):
    data = dataset(path=[f"{folder}new/001.png", f"{folder}new/002.png"])
    table = pd.DataFrame({"path": ["001.png", "002.png", "new/001.png"], "age": [20, 30, 70]})
    np.testing.assert_equal(join_table(data, table).rows["age"].to_numpy(), [70, np.nan])


def test_an_id_with_a_slash_is_no_path():
    data = dataset(group=["2021/001", "2021/002"])
    table = pd.DataFrame({"patient": ["2020/001", "2021/002", "2021/001"], "age": [1, 2, 3]})
    assert join_table(data, table).rows["age"].tolist() == [3, 2]
    with pytest.raises(ValueError, match="no patient in it"):
        join_table(data, table.assign(patient=["001", "002", "003"]))


@pytest.mark.parametrize("match", [fused, joined])
@pytest.mark.parametrize("prefix", ["", "P-"])
def test_lost_leading_zeros_are_named(match, prefix):
    numbers = np.arange(90, 110)
    first = pd.DataFrame({"patient": [f"{prefix}{n:03}" for n in numbers], "y": numbers % 2})
    second = pd.DataFrame({"patient": [f"{prefix}{n}" for n in numbers], "g": 0.5})
    with pytest.raises(ValueError, match=rf"'{prefix}90'.*leading zeros"):
        match(first.assign(f=0.5), second)


def test_a_comma_in_another_column_changes_no_number(save):
    path = save('patient,label,lobes,fev1 / p,a,"1,2",2.345 / q,b,3,1.987')
    assert join_table(dataset(group=list("pq")), path).rows["fev1"].tolist() == [2.345, 1.987]
    for kept in ([], ["fev1"]):
        table = read_features(path, not_features=kept)
        assert as_frame(table, kept)["fev1"].tolist() == [2.345, 1.987]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("patient;kg;v / p;70,5;2,345 / q;80;3", [2.345, 3]),
        ("patient\tkg\tv / p\t70,5\t2,345 / q\t80\t3,100", None),
        ('patient,kg,v / p,"70,5","2,345" / q,80,"3,100"', None),
        ("patient\tlobes\tv / p\t1,2\t1,234 / q\t3\t987", None),
        ("patient;kg;v / p;70;2,345 / q;80;1,987", [2.345, 1.987]),
        ("patient;kg;v / p;70.5;2.345 / q;80;3", [2.345, 3]),
        ("patient;kg;v / p;70,5;0.5 / q;80;2.345", [0.5, 2.345]),
        ("patient;kg;v / p;70,5;1.234,5 / q;80;2.345", [1234.5, 2345]),
        ("patient;kg;v / p;70,5;- / q;NA;22,5", [np.nan, 22.5]),
        ("patient;kg;v / p;70,5;2.345 / q;80;3", None),
        ("patient;kg;v / p;70.5;2,345 / q;80;1,987", None),
        ('patient,kg,v / p,"70,5","2,345" / q,80,3', None),
        ('patient,kg,v / p,70,"1,2" / q,80,2.345', None),
    ],
)
@pytest.mark.slow
def test_features_and_joined_columns_read_numbers_alike(save, text, expected):
    def as_feature():
        return as_frame(read_features(save(text), labelled=False))["v"]

    def as_clinical():
        encoder = ClinicalEncoder(["v"]).fit(pd.DataFrame({"v": [-1.0, 1.0]}))
        found = encoder.transform(join_table(dataset(group=list("pq")), save(text)).rows)[:, 0]
        return np.where(found == 0, np.nan, found)  # The median, which fills an empty cell.

    for read in (as_feature, as_clinical):
        if expected is None:
            with pytest.raises(ValueError, match=r"column 'v'.*decimals or thousands"):
                read()
        else:
            np.testing.assert_allclose(read(), expected)


def test_text_beside_decimal_commas_stays_as_it_is(save):
    path = save("patient;icd;sides;v / p;162.300;l,r;2,3 / q;C34.1;1,234;2,1")
    rows = join_table(dataset(group=list("pq")), path).rows
    expected = {"icd": ["162.300", "C34.1"], "sides": ["l,r", "1,234"], "v": [2.3, 2.1]}
    assert rows[list(expected)].to_dict("list") == expected


def test_excluded_columns_are_no_features(tmp_path):
    frame = pd.DataFrame({"y": ["a", "b"], "f": 0.5, "Follow-up": ["12", ">60"], "g": 1.5})
    table = read_features(frame, exclude="follow_up")
    assert table.blocks[0].columns == ["f", "g"]
    write_features(table, tmp_path / "f.csv")
    assert read_features(tmp_path / "f.csv", exclude=["g"]).blocks[0].columns == ["f"]
    with pytest.raises(ValueError, match="no column 'folow'"):
        read_features(frame.drop(columns="Follow-up"), exclude=["folow"])


def test_a_dataframe_reads_as_its_file_and_is_left_alone(tmp_path):
    frame = pd.DataFrame(
        {"patient": ["007", "7", "7"], "y": [0.0, 1.0, 1.0], "f": [0.5, np.nan, 2], "note": "x"}
    )
    frame["count"], frame["flag"] = pd.array([3, None, 1], "Int64"), [True, False, True]
    frame.to_csv(tmp_path / "features.csv", index=False)
    before, expected = frame.copy(), read_features(tmp_path / "features.csv")
    for given in (frame, frame.set_index("patient"), frame.set_axis([9, 4, 5])):
        found = read_features(given)
        pd.testing.assert_frame_equal(as_frame(found), as_frame(expected))
        pd.testing.assert_frame_equal(found.rows.drop(columns="y"), expected.rows.drop(columns="y"))
        found.blocks[0].values[:] = 0
    pd.testing.assert_frame_equal(frame, before)


def test_lesions_that_were_located_apart_are_not_matched_by_their_slices(tmp_path):
    for name, slices in (("masks", [15, 16]), ("points", [16, 15])):
        rows = pd.DataFrame({"path": "scan.nii", "slice": slices, "lesion": ["1", "2"]})
        rows["digest"] = name + rows["lesion"]
        block = FeatureBlock(name, ["f"], np.array([[0.5], [1.5]]))
        table = FeatureTable([block], rows=rows, schema=Schema(numbered_lesions=True))
        write_features(table, tmp_path / f"{name}.npz")
    with pytest.raises(ValueError, match="name them in a lesion column"):
        read_features([tmp_path / "masks.npz", tmp_path / "points.npz"])


@pytest.mark.parametrize("key", ["id", "scan_id"])
def test_a_row_for_one_of_a_patients_scans_is_not_given_to_the_other(key):
    first = pd.DataFrame({"patient": list("ppq"), key: ["s1", "s2", "s3"], "y": "a", "f": 0.5})
    second = pd.DataFrame({"patient": list("pq"), key: ["s2", "s3"], "g": [2.5, 3.5]})
    np.testing.assert_equal(joined(first, second), [np.nan, 2.5, 3.5])


def test_an_id_is_the_others_patient_only_by_the_users_word():
    first = pd.DataFrame({"id": [1001, 1002], "y": list("ab"), "f": 0.5})
    second = pd.DataFrame({"patient": [1002, 1001], "g": [2.5, 1.5]})
    with pytest.raises(ValueError, match="group="):
        fused(first, second)
    assert fused(first, second, group="id") == [1.5, 2.5]


@pytest.mark.parametrize("match", [fused, joined])
@pytest.mark.slow
def test_ids_that_could_be_patients_are_asked_about(match):
    first = pd.DataFrame({"id": [1, 2, 3], "patient": [3, 1, 2], "y": list("aba"), "f": 0.5})
    second = pd.DataFrame({"ID": [1, 2, 3], "g": [1.5, 2.5, 3.5]})
    with pytest.raises(ValueError, match="ids or its patients"):
        match(first, second)
    assert match(first, second.rename(columns={"ID": "patient"})) == [3.5, 1.5, 2.5]
    assert match(first, second, id="id") == [1.5, 2.5, 3.5]
    assert match(first, second, on="id") == [1.5, 2.5, 3.5]
    with pytest.raises(ValueError, match="ids or its patients"):  # Whatever the cells hold.
        match(first.assign(patient=[1, 1, 2]), second)


def test_frames_as_pandas_leaves_them():
    frame = pd.DataFrame({"patient": list("ppq"), "y": list("aab"), "f": [1.5, 2.5, 4]})
    table = read_features(frame.groupby(["patient", "y"]).agg({"f": ["mean", "max"]}))
    assert as_frame(table).to_dict("list") == {"f_mean": [2, 4], "f_max": [2.5, 4]}
    sheet = pd.DataFrame({"patient": list("qp"), "g": [2.5, 1.5], "notes": [[1, 2], []]})
    assert joined(frame, sheet.set_index("patient", drop=False)) == [1.5, 1.5, 2.5]
    read_features(frame).blocks[0].values[:] = 0
    assert frame["f"].tolist() == [1.5, 2.5, 4]
