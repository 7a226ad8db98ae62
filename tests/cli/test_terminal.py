"""The terminal opens with the verdict, and speaks English whatever the classes are called."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from featurekit._core.messages import Message, log
from featurekit.cli._detect import short_names

OPTIONS = "--features t.csv --folds 2 --no-baselines"
RULE = re.compile(r"^─+$", re.MULTILINE)  # Each table has one, under its header.


@pytest.fixture
def table(run):
    rng, ill = np.random.default_rng(0), np.arange(60) % 2
    frame = pd.DataFrame(rng.normal(1.5 * ill[:, None], size=(60, 3))).add_prefix("f")
    frame.assign(label=ill).to_csv("t.csv", index=False)


def test_the_verdict_and_warnings_come_before_one_table_and_the_rest_is_verbose(run, table):
    shown = run("evaluate", OPTIONS)
    summary = json.loads(Path("out/results.json").read_text(encoding="utf-8"))
    warnings = [f"Warning: {text}" for text in summary["warnings"]]
    assert warnings and summary["notes"]
    assert shown.partition("\n\n")[0].splitlines() == summary["sentences"] + warnings
    assert len(RULE.findall(shown)) == 1 and "control/majority" in shown
    assert not any(note in shown for note in summary["notes"])

    verbose = run("evaluate --verbose", OPTIONS)
    assert verbose.startswith(summary["sentences"][0]) and len(RULE.findall(verbose)) > 2
    assert all(note in verbose for note in summary["notes"])
    assert "--verbose" in shown and "--verbose" not in verbose

    compared = run("compare out out --second-model control/majority")
    assert compared.startswith("The first model has the higher AUC")
    assert run("compare out out").startswith("The two models do not clearly differ")


def test_classes_called_0_and_1_give_english(run, table):
    trained = run("train --sensitivity 0.9", OPTIONS)
    validated = run("validate model.fk t.csv")
    page = html.unescape(Path("validated/report.html").read_text(encoding="utf-8"))
    assert trained.startswith("The model ") and validated.startswith("The locked model ")
    for text in (trained, validated, page):
        assert "rows of class '1'" in text
        assert not re.search(
            r"\b(the|those of|finding|called|find is|as) [01]( rows| from| or|\.\s)", text
        )


def test_scans_are_named_by_as_little_of_their_paths_as_tells_them_apart():
    assert short_names(["/data/a/one.nii", "/data/b/two.nii"])["/data/a/one.nii"] == "one.nii"
    names = short_names(["/data/a/ct.nii", "/data/b/ct.nii", "/data/b/ct.nii"])
    assert [Path(name).parts for name in names.values()] == [("a", "ct.nii"), ("b", "ct.nii")]


def test_a_logged_message_opens_with_its_words_and_not_with_ids(caplog):
    log(Message("sparse_rows", "note", "Some rows are mostly empty."), "17, 23")
    assert caplog.messages == ["Some rows are mostly empty. (17, 23)"]
