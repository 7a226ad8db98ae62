"""The terminal opens with the verdict, and speaks English whatever the classes are called."""

import html
import json
import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from featurekit._core.messages import Message, log
from featurekit.cli import _terminal, main
from featurekit.cli._output import OnlyOnce, short_names
from featurekit.datasets import make_phantoms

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


def test_what_folds_say_in_turn_is_shown_once():
    records = [logging.makeLogRecord({"msg": text}) for text in ("a", "b", "a", "b", "c")]
    assert [record.msg for record in filter(OnlyOnce().filter, records)] == ["a", "b", "c"]


def test_a_message_about_flags_names_the_file_that_has_them(run, table):
    run("train", OPTIONS)
    new = pd.read_csv("t.csv")
    new.loc[0, ["f0", "f1", "f2"]] = 1e6
    new.to_csv("new.csv", index=False)
    for command, file in (
        ("predict model.fk new.csv --out answers.csv", Path("answers.csv")),
        ("validate model.fk new.csv", Path("validated/predictions.csv")),
    ):
        assert f"the column 'flag' says why. See {file.name}." in run(command)
        assert pd.read_csv(file)["flag"].notna()[0]


@pytest.fixture
def lesions(run, tmp_path):
    """A manifest of lesions whose classes are called 0 and 1."""
    make_phantoms(8, 1, unit="lesion").save(tmp_path / "lesions")
    rows = pd.read_csv(path := tmp_path / "lesions" / "points.csv")
    rows.assign(label=(rows["label"] == "malignant").astype(int)).to_csv(path, index=False)
    return path


@pytest.mark.slow
def test_predict_prints_short_names_and_english_classes(run, lesions, capsys):
    options = "--backbones profile,size --kernel linear --folds 2 --no-controls"
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(lesions), *options.split()])
    assert "".join(capsys.readouterr()).count("The columns used were") == 1

    shown = run("predict model.fk --explain", lesions)
    assert "\nphantom-000.nii.gz " in shown and str(lesions.parent) not in shown
    assert re.search(r"class 0 +class 1", shown) and "for class '1': " in shown
    assert Path(pd.read_csv("predicted.csv")["path"][0]).parent == lesions.parent


@pytest.mark.slow
def test_a_report_has_english_headings_and_one_scale_for_a_lead_in_auc(run, lesions):
    run("evaluate", lesions, "--backbones profile --folds 2 --sensitivity 0.9 --no-images")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "<th>Diameter</th><th>class 0</th><th>class 1</th>" in page

    summary = json.loads(Path("out/results.json").read_text(encoding="utf-8"))
    controls = page.partition('id="controls"')[2].partition("</section>")[0]
    leads = re.findall(r">([+−][\d.]+) <small>", controls)
    expected = [difference["auc"] for difference in summary["differences"]]
    assert leads and all(
        np.isclose(float(lead.replace("−", "-")), expected, atol=1e-3).any() for lead in leads
    )
    assert any(float(lead[1:]) for lead in leads)


@pytest.mark.slow
def test_a_block_of_size_that_was_scored_is_not_denied(run, lesions):
    run("extract", lesions, "--backbones profile,size --out f.npz")
    shown = run("evaluate --features f.npz --folds 2 --no-baselines --verbose")
    assert "scored by itself, as alone/size" in shown and "Nothing here says" not in shown


@pytest.mark.slow
def test_the_nodules_of_detect_fit_in_80_columns(run, monkeypatch):
    monkeypatch.setattr(_terminal, "console", lambda: Console(width=80))
    make_phantoms(2, 2, unit="scan").save("chests")
    shown = run("detect chests/chest-000.nii.gz --no-images")
    header, _, *rows = shown.partition("\nNodules\n")[2].partition("\n\n")[0].splitlines()
    nodules = pd.read_csv("found/nodules.csv")
    assert header.split()[-2:] == ["predicted", "malignant"]
    assert [row.split()[0] for row in rows] == ["chest-000.nii.gz"] * len(nodules)
    assert all(flag in shown for flag in nodules["flag"].dropna())
