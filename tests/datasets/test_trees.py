import ast
import csv
import os
import re
import sys

import numpy as np
import pytest

from featurekit.datasets import load_images
from featurekit.datasets._formats import slices as _slices
from tests.told import logged


@pytest.mark.parametrize("wrapper", ["", "archive/", "archive/Data/"])
@pytest.mark.parametrize(
    ("names", "groups", "splits"),
    [
        ("a/1 a/2 b/1", None, None),
        ("a/images/1 a/images/2 b/images/1", None, None),
        ("a/p/1 a/q/deeper/2 b/r/1", "p q r", None),
        ("a/p/1 a/q/2 b/p/1", "p q p", None),
        ("test/a/1 Train/a/2 Train/b/1", None, "test train train"),
        ("train/a/p/1 val/a/q/2 train/b/r/1", "p q r", "train valid train"),
        ("a/test/1 a/train/2 b/train/1", None, "test train train"),
    ],
)
@pytest.mark.slow
def test_layouts(tmp_path, png, wrapper, names, groups, splits):
    png(*(f"{wrapper}{name}.png" for name in names.split()))
    for labelled in (True, False):
        data = load_images(tmp_path, labelled=labelled)
        data = data.subset(np.argsort([image[0, 0] for image in data.images]))
        assert data.labels.tolist() == ["a", "a", "b"]
        for found, expected in ((data.groups, groups), (data.splits, splits)):
            assert (None if found is None else " ".join(found)) == expected
        assert data.group_source == (groups and "folders")


def test_litter_is_skipped_and_other_files_are_counted(cases, caplog):
    data = load_images(cases / "tree")
    expected = csv.reader((cases / "tree_expected.csv").read_text("utf-8").splitlines()[1:])
    found = [
        [os.path.relpath(path, cases / "tree"), y]
        for path, y in zip(data.paths, data.labels, strict=True)
    ]
    assert found == list(expected)
    assert logged(caplog) == ["files_passed_over"] and "1 (.xml: 1)" in caplog.text


def test_order_ignores_the_file_system(tmp_path, png, monkeypatch):
    png("a/2.png", "a/10.png", "a/X.png", "a/y.png", "b/1.png")
    listdir = os.listdir
    for reverse in (False, True):
        monkeypatch.setattr(os, "listdir", lambda path, r=reverse: sorted(listdir(path), reverse=r))
        assert [image[0, 0] for image in load_images(tmp_path).images] == [0, 1, 2, 3, 4]


def test_links_are_followed_once(tmp_path, png):
    png("data/a/1.png", "elsewhere/1.png")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/loop").symlink_to(tmp_path / "data")
    assert load_images(tmp_path / "data").labels.tolist() == ["a", "b"]


def test_paths_open_from_here_and_images_from_anywhere(tmp_path, png, monkeypatch):
    png("scans/a/1.png", "scans/b/1.png")
    monkeypatch.chdir(tmp_path)
    data = load_images("scans")
    monkeypatch.chdir("/")
    assert data.paths.tolist() == ["scans/a/1.png", "scans/b/1.png"]
    assert data.images[1][0, 0] == 1


def test_each_file_is_decoded_once_for_the_check_and_the_digest(tmp_path, png, monkeypatch):
    png("a/1.png", "b/1.png")
    reads, read = [], _slices.read_single
    monkeypatch.setattr(_slices, "read_single", lambda *args: reads.append(args) or read(*args))
    assert len(set(load_images(tmp_path).images.digests)) == len(reads) == 2


def suggested_map(source):
    with pytest.raises(ValueError, match="name their classes differently") as refusal:
        load_images(source)
    return ast.literal_eval(str(refusal.value).rpartition("class_map=")[2])


def test_classes_named_differently_are_refused_with_a_map_that_works(tmp_path, png):
    png("train/adeno_T2/1.png", "train/normal/1.png", "test/adeno/1.png", "test/normal/1.png")
    data = load_images(tmp_path, class_map=suggested_map(tmp_path))
    assert data.labels.tolist() == ["adeno", "normal"] * 2
    assert load_images(tmp_path, labelled=False).labels is None


def test_an_exact_name_beats_a_glob(tmp_path, png):
    png("a[1]/1.png", "ab/1.png", "c/1.png")
    data = load_images(tmp_path, class_map={"a*": "x", "a[1]": "y"})
    assert data.labels.tolist() == ["y", "x", "c"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1 2", "no class folders"),
        ("train/1 train/2 test/1", "no class folders"),
        ("train/a/1 test/a/1 test/a/2 extra/a/1", "not all classes"),
        ("fold1/a/1 fold1/b/1 fold2/a/1", "not all classes"),
        ("Benign/1 Benign/2 benign./1", "spelled in several ways"),
        ("set/a/1 set/b/1 Test_cases/1", "patients' folders"),
        ("cover wrapper/a/1 wrapper/b/1", "cover.png: it lies outside"),
        ("train/a/1 train/b/1 test/1", "1.png: it lies outside"),
    ],
)
def test_unclear_trees_are_refused_or_unlabelled(tmp_path, png, names, message):
    png(*(f"{name}.png" for name in names.split()))
    with pytest.raises(ValueError, match=message):
        load_images(tmp_path)
    data = load_images(tmp_path, labelled=False)
    assert data.labels is None
    assert len(data) == len(names.split())


def test_folders_named_like_patients_are_no_labels(tmp_path, png):
    png("patient_1/1.png", "patient_1/2.png", "patient_2/1.png")
    data = load_images(tmp_path, labelled=False)
    assert data.labels is None
    assert data.groups.tolist() == ["patient_1", "patient_1", "patient_2"]


def test_masks_are_not_a_class(tmp_path, png):
    png("a/images/1.png", "a/masks/1.png", "b/images/1.png", "b/masks/1.png")
    assert [image[0, 0] for image in load_images(tmp_path).images] == [0, 2]


def test_bad_files_are_reported_together_or_skipped(tmp_path, png, cases):
    png("a/1.png", "b/1.png")
    bad = {"a/x.png": "empty.png", "a/y.jpg": "truncated.jpg", "b/z": "truncated.dcm"}
    for name, case in bad.items():
        (tmp_path / name).write_bytes((cases / case).read_bytes())
    (tmp_path / "b/link.png").symlink_to(tmp_path / "gone")
    expected = {str(tmp_path / name) for name in [*bad, "b/link.png"]}
    with pytest.raises(ValueError, match="skip_bad=True") as refusal:
        load_images(tmp_path)
    assert set(re.findall(r"^  (.+?): ", str(refusal.value), re.MULTILINE)) == expected
    data = load_images(tmp_path, skip_bad=True)
    assert data.labels.tolist() == ["a", "b"]
    assert set(data.skipped) == expected


def test_nothing_to_load(tmp_path):
    with pytest.raises(ValueError, match="holds no picture"):
        load_images(tmp_path)
    with pytest.raises(FileNotFoundError, match="gone"):
        load_images(tmp_path / "gone")
    with pytest.raises(ValueError, match="every="):
        load_images(tmp_path, every=0)


@pytest.mark.slow
def test_real_chest_ct_has_four_classes(real_data):
    data = load_images(real_data / "chest-ct", class_map=suggested_map(real_data / "chest-ct"))
    assert (len(data), len(set(data.labels))) == (1000, 4)
    assert set(data.splits) == {"train", "valid", "test"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_that_no_output_could_hold_is_refused_at_once(tmp_path, png):
    png("a/1.png", "b/1.png", os.fsdecode(b"b/caf\xe9.png"))
    with pytest.raises(ValueError, match=r"caf\\xe9.png: its path is not valid UTF-8"):
        load_images(tmp_path)
