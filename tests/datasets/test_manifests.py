import csv
import io
import random
import unicodedata

import cv2
import numpy as np
import openpyxl
import pandas as pd
import pytest

from featurekit.datasets import load_images
from featurekit.tables import read_csv, write_csv

NAMES = ["scans/a 1.png", "scans/b,2;.png", "scans/größe.png", "scans/007.png"]
LABELS = ["NA", "None", "nan", "0", "non small", 'say "so"', "a,b;c", "bösartig", "肺", "case"]
GROUPS = ["007", "7", "1e3", "null", "O'Neil", "Y"]
FORMULAS = ["=1+1", "+1", "-a", "@x", "'=1", "''-", "'tis", "\t=1", " =1", "a\r=1", "007", "NA", ""]


@pytest.fixture
def load(tmp_path, png):
    png("a.png", "b.png", "c.png")

    def load(text, **options):
        (tmp_path / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_images(tmp_path / "m.csv", **options)

    return load


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.slow
def test_a_manifest_reads_the_same_however_it_is_saved(tmp_path, png, seed):
    rng = random.Random(seed)
    png(*NAMES)
    order = rng.sample(range(4), rng.randint(1, 4))
    labels, groups = rng.choices(LABELS, k=len(order)), rng.choices(GROUPS, k=len(order))
    columns = {
        rng.choice(["path", "File", "FILENAME", "Image Path"]): [
            rng.choice(
                [NAMES[n], NAMES[n].replace("/", "\\"), f"./{NAMES[n]}", f"{tmp_path}/{NAMES[n]}"]
            )
            for n in order
        ],
        rng.choice(["label", "Class", "DIAGNOSIS"]): labels,
        rng.choice(["group", "Patient", "patient_id", "Patient ID"]): groups,
        "notes": rng.choices(["", "see, also", "two\nlines"], k=len(order)),
    }
    names = rng.sample(list(columns), len(columns))
    rows = [names, *zip(*(columns[name] for name in names), strict=True)]
    margin = [""] * rng.randint(0, 1)
    rows = [
        margin + [rng.choice(["{}", " {}", "{} ", "{}\xa0"]).format(cell) for cell in row] + margin
        for row in rows
    ]
    for _ in range(rng.randint(0, 2)):
        rows.insert(rng.randint(0, len(rows)), rng.choice([[], [" "], [""] * 4]))
    rows = rng.choice([[], [["Lung study, 2024"], []], [["File", "export"], ["By", "me"]]]) + rows
    if seed % 6:
        text = io.StringIO()
        csv.writer(
            text,
            delimiter=rng.choice(",;\t|"),
            lineterminator=rng.choice(["\n", "\r\n"]),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        ).writerows(rows)
        path = tmp_path / rng.choice(["m.csv", "M.CSV", "m.tsv"])
        text = unicodedata.normalize(rng.choice(["NFC", "NFD"]), text.getvalue())
        path.write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig"])))
    else:
        book = openpyxl.Workbook()
        book.active.append(["Read me first"])
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        book.save(path := tmp_path / "m.xlsx")
    data = load_images(path)
    assert [image[0, 0] for image in data.images] == order
    assert (data.labels.tolist(), data.groups.tolist()) == (labels, groups)
    assert data.group_source == "manifest"


def test_all_faults_come_in_one_message_with_their_rows(load):
    with pytest.raises(ValueError, match="needs mending") as refusal:
        load(
            "A title\n\npath,label,patient,split\n"
            "a.png,Benign,p1,train\nb.png,benign,,later\n\nc.png,,P1,test\ngone.png,#N/A,p2,test\n"
            "a.png,benign.,p1,train\n"
        )
    for line in (
        "label is empty in row 7",
        "group is empty in row 5",
        "'Benign' (row 4), 'benign' (row 5), 'benign.' (row 9)",
        "'P1' (row 7), 'p1' (rows 4, 9)",
        "label is #N/A in row 8",
        "'later' is not train, valid or test in row 5",
        "row 8: there is no file",
        "rows 4 and 9 give",
    ):
        assert line in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,label\n", "no rows"),
        ("a.png,x\nb.png,z\n", "no path column"),
        ("path,kind\na.png,x\n", "no label column.*'kind'"),
        ("path,label\na.png,x,y\nb.png,x\n", "row 2: 3 cells"),
        ('path,label\na.png,"x\nb.png,y\n', "cut off.*EOF inside string"),
        ("path,class,diagnosis\na.png,0,x\nb.png,0,y\n", "could both be the label"),
        ("path,label\na.png,bös\n".encode("cp1252"), "CSV UTF-8"),
        ("path,label\na.png,x\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_refusals_name_the_file_and_the_cause(load, text, message):
    with pytest.raises(ValueError, match=f"m.csv.*{message}"):
        load(text)


def test_folds_and_splits(load):
    data = load("path,label,fold,split\na.png,x,Oslo,Training\nb.png,y,01,val\nc.png,y,01,TEST")
    assert data.folds.tolist() == ["Oslo", "01", "01"]
    assert data.splits.tolist() == ["train", "valid", "test"]
    assert data.groups is None


def test_a_patient_column_is_never_overruled(load):
    data = load("path,label,group,patient\na.png,x,1,p\nb.png,y,2,q\nc.png,y,3,p")
    assert data.groups.tolist() == ["1", "2", "1"]


def test_an_id_that_repeats_is_the_group(load):
    assert load("path,label,ID\na.png,x,1\nb.png,y,2\nc.png,y,1").groups.tolist() == ["1", "2", "1"]
    assert load("path,label,ID\na.png,x,1\nb.png,y,2\nc.png,y,3").groups is None


def test_a_map_mends_spellings(load):
    data = load("path,label\na.png,X\nb.png,x", class_map={"X": "x"})
    assert data.labels.tolist() == ["x", "x"]


@pytest.mark.parametrize("text", ["file\na.png\nb.png", "file,label\na.png,x\nb.png,"])
def test_unlabelled(load, text):
    data = load(text, labelled=False)
    assert (len(data), data.labels) == (2, None)


def test_missing_files_can_be_skipped(load, tmp_path):
    data = load("path,label\ngone.png,x\nb.png,y", skip_bad=True)
    assert (data.labels.tolist(), list(data.skipped)) == (["y"], [str(tmp_path / "gone.png")])


def test_masks_are_never_windowed(load, tmp_path):
    region = np.eye(4, dtype=np.uint8)
    cv2.imwrite(str(tmp_path / "ones.png"), region)
    cv2.imwrite(str(tmp_path / "deep.png"), region.astype(np.uint16) * 300)
    cv2.imwrite(str(tmp_path / "rgb.png"), np.dstack([region, region * 0, region * 0]))
    data = load("path,label,mask\na.png,x,ones.png\nb.png,y,deep.png\nc.png,y,rgb.png")
    np.testing.assert_array_equal(list(data.masks), [region * 255] * 3)
    np.testing.assert_array_equal([s.mask.load() for s in data.images.slices], [region * 255] * 3)


def test_a_mask_must_fit(load, tmp_path):
    cv2.imwrite(str(tmp_path / "big.png"), np.eye(5, dtype=np.uint8))
    with pytest.raises(ValueError, match=r"a.png: its mask .*big.png: it has shape \(5, 5\)"):
        load("path,label,mask\na.png,x,big.png\nb.png,y,c.png")


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    frame = pd.DataFrame({"=head": FORMULAS, "score": np.linspace(-1, 1, len(FORMULAS))})
    write_csv(frame, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        cells = list(csv.reader(file))
    assert not any(text.lstrip().startswith(tuple("=+-@")) for text, _ in cells)
    assert cells[1][1] == "-1.0"
    assert frame["=head"].tolist() == FORMULAS
    pd.testing.assert_frame_equal(read_csv(tmp_path / "t.csv", numeric=["score"]), frame)


@pytest.mark.parametrize("seed", range(20))
def test_any_text_reads_back(tmp_path, seed):
    rng = random.Random(seed)
    cells = [
        ["".join(rng.choices("='\"-@ \t\r\n,;aé", k=rng.randint(0, 4))) for _ in "ab"]
        for _ in range(30)
    ]
    write_csv(pd.DataFrame(cells, columns=["a", "b"]), tmp_path / "t.csv")
    assert read_csv(tmp_path / "t.csv").to_numpy().tolist() == cells


def test_a_written_manifest_loads_unchanged(tmp_path, png):
    png("-a.png", "@b.png")
    frame = pd.DataFrame({"path": ["-a.png", "@b.png"], "label": ["=1+1", "'=1"]})
    write_csv(frame, tmp_path / "m.csv")
    assert load_images(tmp_path / "m.csv").labels.tolist() == ["=1+1", "'=1"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def pieces():
        yield pd.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_csv(pieces(), tmp_path / "t.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
