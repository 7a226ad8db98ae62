import random
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit.datasets import FeatureBlock, FeatureTable, read_features, write_features
from featurekit.datasets._features import write as _feature_write

FIXTURES = Path(__file__).parents[1] / "fixtures"
formats = pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])


def example():
    """The table in tests/fixtures/features-v1.*."""
    return FeatureTable(
        blocks=[
            FeatureBlock("net", ["label", "=b"], np.arange(16, dtype="f4").reshape(2, 4, 2) / 3),
            FeatureBlock("frozen", ["a_id"], np.array([[0.1], [-2e-9], [3e20], [4]])),
        ],
        paths=np.array(["s/v.nii", "s/v.nii", "s/größe, 1.png", "s/-2.png"]),
        slice_numbers=np.array([0, 7, 0, 0]),
        labels=np.array(["=1+1", "NA", "=1+1", "NA"]),
        groups=np.array(["007", "007", "7", " 8"]),
        group_source="manifest",
        digests=np.array(["00", "1e5", "ab", "ab"]),
        folds=np.array(["a", "a", "b", "b"]),
        splits=np.array(["train", "train", "test", "test"]),
        settings={"roi": "mask", "window": [-600, 1500]},
    )


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.rows, expected.rows, check_like=True)
    assert (found.group_source, found.settings) == (expected.group_source, expected.settings)
    for ours, theirs in zip(found.blocks, expected.blocks, strict=True):
        assert (ours.name, ours.columns) == (theirs.name, theirs.columns)
        np.testing.assert_array_equal(ours.values, theirs.values, strict=True)


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        if isinstance(content, str):
            (tmp_path / name).write_text(content, "utf-8")
        else:
            write_features(content, tmp_path / name)
        return tmp_path / name

    return save


@formats
def test_version_1_files_stay_readable(suffix):
    table = read_features(FIXTURES / f"features-v1.{suffix}")
    assert_same(table, example())
    assert [block.label_trained for block in table.blocks] == [True, False]


@formats
@pytest.mark.parametrize("blocks", [slice(None), slice(1), slice(1, 2)])
@pytest.mark.slow
def test_round_trip_in_pieces(save, suffix, blocks, monkeypatch):
    monkeypatch.setattr(_feature_write, "_PIECE", 5)
    table = replace(example(), blocks=example().blocks[blocks])
    assert_same(read_features(save(f"t.{suffix}", table)), table)


@formats
def test_unlabelled_round_trip(save, suffix):
    table = FeatureTable(example().blocks[1:], example().paths, example().slice_numbers)
    assert_same(read_features(save(f"t.{suffix}", table)), table)


@formats
def test_each_matrix_stays_with_its_fold_beyond_ten(save, suffix):
    folds = np.arange(12)
    block = FeatureBlock("net", ["a"], np.broadcast_to(folds[:, None, None], (12, 12, 1)) * 1.0)
    table = FeatureTable([block], folds.astype(str), folds * 0, folds % 2, folds=folds)
    table = read_features(save(f"t.{suffix}", table))
    assert table.blocks[0].values[:, 0, 0].tolist() == np.unique(table.folds).astype(int).tolist()


def test_other_tools_can_open_our_files():
    with np.load(FIXTURES / "features-v1.npz") as file:
        assert (file["X"].shape, file["X_by_fold"].shape) == ((4, 1), (2, 4, 2))
    assert pd.read_csv(FIXTURES / "features-v1.csv")["frozen:a_id"][3] == 4
    assert pd.read_parquet(FIXTURES / "features-v1.parquet")["frozen:a_id"][3] == 4


def test_writing_holds_little_of_a_memmap(tmp_path, save, monkeypatch):
    monkeypatch.setattr(_feature_write, "_PIECE", 2**14)
    values = np.memmap(tmp_path / "values", "f4", "w+", shape=(4000, 500))
    block = FeatureBlock("a", [f"f{n}" for n in range(500)], values)
    table = FeatureTable([block], np.arange(4000).astype(str), np.zeros(4000, int))
    tracemalloc.start()
    save("t.npz", table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4


@formats
@pytest.mark.slow
def test_a_cut_off_file_is_refused(save, suffix):
    path = save(f"t.{suffix}", example())
    data = path.read_bytes()
    for length in range(0, len(data) - 2, 7 if suffix == "csv" else 101):
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match=path.name):
            read_features(path)


@formats
def test_a_newer_file_is_refused(save, suffix, monkeypatch):
    monkeypatch.setattr(_feature_write, "FORMAT", 2)
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        read_features(save(f"t.{suffix}", example()))


@pytest.mark.parametrize("name", ["t.npz", "t.parquet", "t.xlsx", "t.pkl"])
def test_a_foreign_file_is_refused(save, name):
    with pytest.raises(ValueError, match=name):
        read_features(save(name, "something else"))


def test_what_cannot_be_written(save):
    with pytest.raises(ValueError, match=r"\.npz, \.parquet or \.csv"):
        save("t.xlsx", example())
    with pytest.raises(ValueError, match="need the folds"):
        save("t.npz", replace(example(), folds=None))
    with pytest.raises(ValueError, match="has shape"):
        save("t.npz", replace(example(), folds=np.array(list("abcc"))))


def test_label_trained_features_cannot_lose_their_mark_or_change_labels(tmp_path):
    frame = pd.read_csv(FIXTURES / "features-v1.csv")
    frame.drop(columns="featurekit").to_csv(tmp_path / "bare.csv", index=False)
    with pytest.raises(ValueError, match="lost their description"):
        read_features(tmp_path / "bare.csv")
    frame.assign(fold="a").to_csv(tmp_path / "refolded.csv", index=False)
    with pytest.raises(ValueError, match="folds are no longer"):
        read_features(tmp_path / "refolded.csv")
    with pytest.raises(ValueError, match="takes no label="):
        read_features(FIXTURES / "features-v1.csv", label="split")


def test_plain_npz(tmp_path):
    X = np.array([[1, 2], [3, 4]], np.float16)
    np.savez(tmp_path / "t.npz", X=X, y=[0.0, 1.0], groups=[b"p", b"q"])
    table = read_features(tmp_path / "t.npz")
    assert (table.labels.tolist(), table.groups.tolist()) == (["0", "1"], ["p", "q"])
    np.testing.assert_array_equal(table.blocks[0].values, X.astype("f4"), strict=True)
    for arrays, message in (
        ({"X": X, "y": np.array(["a", "b"], object)}, "pickled"),
        ({"X": X, "y": [1, 2, 3]}, "one entry for each"),
        ({"weights": X}, r"no numeric matrix X.*weights"),
        ({"X": X * [1, np.inf], "y": [0, 1]}, "'x1', rows 1, 2"),
    ):
        np.savez(tmp_path / "t.npz", **arrays)
        with pytest.raises(ValueError, match=message):
            read_features(tmp_path / "t.npz")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.slow
def test_only_features_are_features(tmp_path, suffix):
    rows = np.arange(12)
    features = {"original_glcm_Id": rows / 7, "shape_index": rows**2, "centroid": -rows}
    frame = pd.DataFrame(
        {
            "Image": [f"{n}.nrrd" for n in rows],
            "Mask": "m.nrrd",
            "Grade": rows % 2,
            "PatientID:": rows // 2,
            "lesion_id": rows * 3,
            "SiteID": rows % 3,
            "Fold": rows // 6,
            "label_encoded": rows % 2,
            "counter": rows + 1,
            "diagnostics_Image-original_Mean": rows * 1.5,
            "comment": "fine",
            **features,
        },
        index=rows[::-1] * 2,
    )
    getattr(frame, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(tmp_path / f"t.{suffix}")
    table = read_features(tmp_path / f"t.{suffix}", label="grade")
    assert table.blocks[0].columns == list(features)
    np.testing.assert_allclose(table.blocks[0].values.T, list(features.values()))
    assert table.groups.tolist() == (rows // 2).astype(str).tolist()
    assert table.labels.tolist() == ["0", "1"] * 6
    assert table.folds.tolist() == ["0"] * 6 + ["1"] * 6


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_numbers_read_the_same_with_either_decimal_mark(save, seed):
    rng = random.Random(seed)
    values = [[rng.gauss(0, 1) * 10 ** rng.randint(-9, 9) for _ in "abc"] for _ in range(3)]
    separator, mark = rng.choice([(",", "."), (";", ","), (";", "."), ("\t", ","), (",", ",")])
    cell = '"{}"' if separator == mark else rng.choice(["{}", " {} "])
    rows = [["label", *"abc"]]
    rows += [["x", *(cell.format(v).replace(".", mark) for v in row)] for row in values]
    text = rng.choice(["", "My table\n\n"]) + "\n".join(map(separator.join, rows))
    assert read_features(save("t.csv", text)).blocks[0].values.tolist() == values


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("1", "(1+2j)"), "'b', row 3: text"),
        (("1", "-inf"), "'b', row 3: infinite"),
        (("high", "2"), "'b', row 2: text, such as 'high'"),
        (("1", "1_2"), "'b', row 3: text"),
        (("1 mm", "2 mm"), "'b', rows 2, 3: text"),
        (("1,200", "3"), "'b', row 2: the comma"),
        (("1.5", "2,5"), "'b', row 3: the comma"),
    ],
)
def test_bad_cells_are_named(save, cells, message):
    with pytest.raises(ValueError, match=f"(?s)t.csv.*{message}"):
        read_features(save("t.csv", "label;a;b\nx;1;{}\ny;2;{}".format(*cells)))


def test_the_label_must_be_found(save):
    path = save("t.csv", "id,malignant,a\np,0,1.5\nq,1,2.5")
    with pytest.raises(ValueError, match=r"label=.*malignant"):
        read_features(path)
    with pytest.raises(ValueError, match=r"no column 'site' \(group=\)"):
        read_features(path, label="malignant", group="site")


@pytest.mark.parametrize("key", ["ID", "image", ""])
def test_rows_that_share_an_id_share_a_group(save, key):
    table = read_features(save("t.csv", f"{key},label,a\np,x,1\nq,y,2\np,x,3"))
    assert table.groups.tolist() == ["p", "q", "p"]


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        ("id", "ID", {}),
        ("patient", "patient_id", {}),
        ("path", "path", {}),
        ("code", "code", {"on": "code"}),
        ("code", "code", {"id": "code"}),
    ],
)
@pytest.mark.slow
def test_files_are_fused_by_key(save, ours, theirs, options):
    first = save("a.csv", f"{ours},label,f\n007,x,1\n7,y,2\n8,y,3")
    second = save("b.csv", f"f,{theirs}\n30,8\n10,007\n20,7")
    table = read_features([first, second], **options)
    assert np.hstack([b.values for b in table.blocks]).tolist() == [[1, 10], [2, 20], [3, 30]]
    assert [block.name for block in table.blocks] == ["a", "b"]


def test_ours_fuses_with_a_table_whose_paths_start_elsewhere(save):
    rows = ["D:\\s\\-2.png;0;4", "D:\\s\\v.nii;7;2", "D:\\s\\größe, 1.png;0;3", "D:\\s\\v.nii;0;1"]
    table = read_features(
        [save("a.npz", example()), save("b.csv", "\n".join(["file;slice;f", *rows]))]
    )
    assert table.blocks[2].values.ravel().tolist() == [1, 2, 3, 4]
    assert table.groups.tolist() == example().groups.tolist()


def test_label_trained_files_fuse_in_any_row_order(save):
    table = example()
    block = replace(table.blocks[0], values=table.blocks[0].values[:, ::-1])
    other = replace(table, blocks=[block], rows=table.rows[::-1])
    fused = read_features([save("a.npz", table), save("b.csv", other)])
    assert [block.name for block in fused.blocks] == ["net", "frozen", "net+"]
    np.testing.assert_array_equal(fused.blocks[2].values, table.blocks[0].values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": np.array(list("bbaa"))}, "disagree on the fold"),
        ({"labels": np.array(["NA"] * 4)}, "disagree on the label"),
        ({"groups": np.array(list("pqqr"))}, "cut through"),
    ],
)
def test_label_trained_files_must_agree(save, change, message):
    with pytest.raises(ValueError, match=message):
        read_features([save("a.npz", example()), save("b.npz", replace(example(), **change))])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("g\n1\n2", "never matched by row order"),
        ("path,g\na/1,1", "only .*a.csv has"),
        ("path,g\na/1,1\na/1,2\na/2,3", "several rows"),
        ("path,g\nb/1,1\nb/2,2", "no path in it is spelled as one in the data"),
    ],
)
def test_rows_that_cannot_be_matched(save, second, message):
    with pytest.raises(ValueError, match=message):
        read_features([save("a.csv", "path,label,f\na/1,x,1\na/2,y,2"), save("b.csv", second)])


@pytest.mark.parametrize("names", ["a,b", "0,1"])
def test_files_joined_end_to_end_lose_only_their_second_header(save, names):
    table = read_features(save("t.csv", f"y,{names}\ny,1.5,2\n\ny,{names}\nn,3,4\n"))
    assert table.labels.tolist() == ["y", "n"]
    assert table.blocks[0].values.tolist() == [[1.5, 2], [3, 4]]


def test_a_thousands_point_beside_decimal_commas_is_refused(save):
    with pytest.raises(ValueError, match="decimals or thousands"):
        read_features(save("t.csv", "label;a;b\nx;1.000;0,5\ny;2.000;1,5"))


def test_an_exponent_is_no_decimal_point(save):
    table = read_features(save("t.csv", "label;a;b\nx;1,5;1E-05\ny;2,5;0"))
    assert table.blocks[0].values.tolist() == [[1.5, 1e-5], [2.5, 0]]
