"""The options that state what featurekit will not guess, and the commands as functions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import featurekit
from featurekit.cli import main
from featurekit.datasets import read_features

pytestmark = pytest.mark.slow

QUICK = "--folds 2 --no-controls --no-baselines"


@pytest.fixture
def frame(run):
    ill = np.arange(40) % 4 == 0
    frame = pd.DataFrame({"patient": np.arange(40) // 2, "lesion": [1, 2] * 20})
    return frame.assign(
        f=ill + np.sin(range(40)) / 9, label=np.where(ill, "tumour, solid", "clear")
    )


def test_classes_are_listed_as_in_a_csv_file(run, frame):
    frame.to_csv("t.csv", index=False)
    assert "--classes" in run("train --features t.csv", QUICK, status=1)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(
            ["train", "--features", "t.csv", *QUICK.split(), "--classes", 'clear, "tumour, solid"']
        )
    run("predict model.fk --features t.csv")
    rows, patients = pd.read_csv("predicted.csv"), pd.read_csv("predicted-groups.csv")
    assert patients["predicted"].tolist() == rows.groupby("group")["predicted"].max().tolist()
    assert (patients["predicted"][::2] == "tumour, solid").all()


def test_the_layout_and_the_keys_of_tables(run, frame):
    frame = frame.assign(accession=[f"a{row}" for row in range(40)], f="1,200")
    frame.loc[::3, "f"] = "3"
    Path("t.csv").write_text("a;b;c;d\n" + frame.drop(columns="label").to_csv(index=False, sep=";"))
    frame[["accession", "label"]][::-1].to_csv("labels.csv", index=False)
    stated = ["--header-row t.csv=2", "--decimal ,", "--on accession"]
    command = "audit --features t.csv --join labels.csv"
    assert "--header-row" in run(command, "--decimal ,", status=1)
    for option in stated[1:]:
        others = " ".join(each for each in stated if each != option)
        assert option.split()[0] in run(command, others, status=1)
    assert run(command, *stated).startswith("40 rows in 20 groups")


def test_audit_finds_a_column_that_gives_the_class_away(run, frame):
    frame.to_csv("t.csv", index=False)
    run("audit --features t.csv --out audit.json")
    written = json.loads(Path("audit.json").read_text())["findings"]
    assert [finding["code"] for finding in written] == ["column_shortcut"]
    assert featurekit.audit(read_features("t.csv")).to_dict()["findings"] == written


def test_segment_and_audit_are_functions_with_the_commands_answers(run, scans):
    assert str(featurekit.audit(scans)) == run("audit", scans).rstrip("\n")
    run("segment", scans)
    assert featurekit.segment(scans, "own").n_slices == 18
    for path in Path("masks").glob("*/*.png"):
        assert path.read_bytes() == Path("own", *path.parts[1:]).read_bytes()
