"""No command destroys what it did not write."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit.datasets import make_phantoms

pytestmark = pytest.mark.slow

QUICK = "--features t.csv --folds 2 --no-controls --no-baselines"


@pytest.fixture(scope="module")
def chests(tmp_path_factory):
    make_phantoms(2, 1, unit="scan").save(folder := tmp_path_factory.mktemp("chests"))
    return sorted(folder.glob("*.nii.gz"))


@pytest.fixture
def table(run):
    y = np.arange(20) % 2
    frame = pd.DataFrame({"patient": range(20), "label": y, "f": np.sin(range(20)) + y})
    frame.to_csv("t.csv", index=False)


def mine(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("mine")
    return Path(path)


@pytest.mark.parametrize("name", ["scans.csv", "report.html", "nodules.csv"])
def test_detect_keeps_a_users_file_of_the_same_name(run, chests, name):
    own = mine(f"found/{name}")
    assert name in run("detect", chests[0], status=1)
    assert own.read_text() == "mine"


def test_detect_removes_only_its_own_earlier_curve(run, chests):
    own = mine("found/froc.csv")
    run("detect", chests[0])
    marks = chests[0].with_name("marks.csv")
    assert "froc.csv" in run("detect", chests[0], "--marks", marks, status=1)
    assert own.read_text() == "mine"
    own.unlink()
    run("detect", chests[0], "--marks", marks)
    assert own.exists()
    run("detect", chests[0])
    assert not own.exists()


def test_detect_keeps_an_earlier_batch_of_other_scans(run, chests):
    run("detect", chests[0])
    before = Path("found/nodules.csv").read_bytes()
    assert chests[0].name in run("detect", chests[1], status=1)
    assert Path("found/nodules.csv").read_bytes() == before
    run("detect", Path(os.path.relpath(chests[0])), chests[1])
    assert len(pd.read_csv("found/scans.csv")) == 2


def test_detect_writes_to_another_drive(run, chests, monkeypatch):
    scan = Path(os.path.relpath(chests[0]))

    def across_drives(*_):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        run("detect", scan)
    assert Path(pd.read_csv("found/nodules.csv")["path"][0]) == chests[0].resolve()


def test_predict_keeps_a_table_to_which_labels_were_added(run, table):
    run("train", QUICK)
    for _ in range(2):
        run("predict model.fk --features t.csv")
    pd.read_csv("predicted.csv").assign(truth="benign").to_csv("predicted.csv", index=False)
    assert "predicted.csv" in run("predict model.fk --features t.csv", status=1)
    assert "truth" in pd.read_csv("predicted.csv")


@pytest.mark.parametrize(
    ("command", "path"),
    [
        (f"evaluate {QUICK}", "out/report.html"),
        (f"evaluate {QUICK}", "out/report-tables/results.csv"),
        (f"train {QUICK}", "model.fk"),
        ("audit --features t.csv --out a.json", "a.json"),
        ("extract SCANS --backbones texture --out f.csv", "f.csv"),
        ("segment SCANS", "masks/masks/00000-0.png"),
    ],
)
def test_each_command_replaces_its_own_output_and_no_other(run, table, scans, command, path):
    words = [scans if word == "SCANS" else word for word in command.split()]
    run(*words)
    run(*words)
    assert Path(path).is_file()
    own = mine(path)
    assert own.name in run(*words, status=1)
    assert own.read_text() == "mine"


def test_one_command_does_not_replace_anothers_output(run, table):
    run("evaluate", QUICK)
    run("train", QUICK)
    before = Path("out/results.json").read_bytes()
    assert "results.json" in run("validate model.fk --features t.csv --out out", status=1)
    run("predict model.fk --features t.csv --out out/predictions.csv", status=1)
    assert Path("out/results.json").read_bytes() == before
