import json
import stat
import zipfile
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from skimage.data import camera

import featurekit
from featurekit._core.cache import cache_root
from featurekit.classifiers import KERNELS
from featurekit.cli import main
from featurekit.cli._app import _COMMANDS
from featurekit.datasets import load_images, read_features
from featurekit.evaluation import CONTROLS
from featurekit.persistence import load_metadata
from featurekit.tables import read_csv

pytestmark = pytest.mark.slow

CHEAP = "--backbones dcnn,texture --epochs 1 --folds 3"


def results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def test_what_every_fold_says_is_shown_once(scans, tmp_path, capsys):
    options = "evaluate --backbones dcnn --epochs 1 --folds 3 --no-controls --no-cache --out"
    with pytest.raises(SystemExit, match="0"):
        main([*options.split(), str(tmp_path), str(scans)])
    assert capsys.readouterr().err.count("too few groups to stop") == 1


def test_the_default_job(run, scans):
    printed = run("evaluate --epochs 1 --folds 3 --no-images --data", scans)
    summary = results()
    models = {result["model"] for result in summary["results"]}
    assert models >= {f"{s}/{k}" for s in ("shannon", "fuzzy") for k in KERNELS}
    assert set(CONTROLS) - models == {"control/site", "control/size", "control/lesion_blanked"}
    expected = {"format": 1, "recipe": "default", "split": "grouped", "group_source": "folders"}
    expected |= {"n_images": 18, "n_groups": 9, "classes": ["=1+1", "malignant", "normal"]}
    assert summary.items() >= (expected | {"headline": "shannon/quadratic"}).items()
    assert len(summary["weights"]["vgg16"]) == 64
    assert len(summary["sentences"]) == 2 and summary["warnings"]
    assert all(sentence in printed for sentence in summary["sentences"] + summary["warnings"])
    assert set(read_csv("out/predictions.csv").label) == set(summary["classes"])
    assert ",=1+1" not in Path("out/predictions.csv").read_text()


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
def test_extracted_features_give_the_result_of_the_images(run, scans, suffix):
    assert "dcnn is label-trained" in run("extract", scans, CHEAP, f"--out f.{suffix}")
    run(f"evaluate --features f.{suffix} --out stored")
    run("evaluate", scans, CHEAP, "--no-controls --no-images --out direct")
    assert "p = 1" in run("compare stored direct")
    assert results("stored")["results"][0]["auc"] == pytest.approx(
        results("direct")["results"][0]["auc"]
    )
    assert "own folds" in run(f"evaluate --features f.{suffix} --split slice", status=1)


def test_anyones_table(run):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=list("wxyz"))
    frame["w"] += 6 * (np.arange(60) // 2 % 2)
    frame.assign(Outcome=np.arange(60) // 2 % 2, Who=np.arange(60) // 2).to_csv("t.csv", sep=";")
    run("evaluate --features t.csv --label Outcome --group Who --positive 1")
    assert results()["n_groups"] == 30
    assert results()["results"][0]["sensitivity_at_specificity"] > 0.9


def test_unlabelled_folders_take_frozen_backbones_only(run, scans):
    folder = next(scans.glob("normal/*"))
    run("extract", folder, "--backbones texture")
    assert read_features(["features.npz"]).blocks[0].values.shape[0] == 2
    assert "learns from labels" in run("extract", folder, "--backbones dcnn", status=1)


def test_train_then_predict(run, scans):
    run("train", scans, CHEAP, "--no-controls --window=-500,1400")
    with zipfile.ZipFile("model.fk") as archive:
        content = b"".join(archive.read(name) for name in archive.namelist())
    assert b"secret" not in content
    assert b"pytest-of" not in content

    cv2.imwrite("photo.png", camera())
    printed = run("predict model.fk", scans, "photo.png")
    slices, groups = read_csv("predicted.csv"), read_csv("predicted-groups.csv")
    model, data = featurekit.load_model("model.fk"), load_images(scans)
    probabilities = slices.filter(like="probability_").astype(float)[:18]
    np.testing.assert_allclose(probabilities, model.predict_proba(data.images), atol=1e-5)
    assert slices.predicted[:18].tolist() == model.predict(data.images).tolist()
    assert len(groups) == 10
    assert slices.flag.iloc[-1] == groups.flag.iloc[-1] != ""
    assert slices.flag.iloc[-1] in printed

    run("predict model.fk --explain", data.paths[0])
    assert len(list(Path("predicted-explained").glob("*.png"))) == 1
    run("extract --model model.fk", scans)
    assert "--unseen" in run("evaluate --features features.npz", status=1)


def test_audit_and_segment(run, scans):
    assert run("audit --out audit.json", scans).startswith("18 slices in 9 groups (folders)")
    assert len(json.loads(Path("audit.json").read_text())["paths"]) == 18
    assert "overlays of 18 slices" in run("segment", scans)
    assert len(list(Path("masks").glob("*/*.png"))) == 3 * 18


def test_unreadable_files_stop_the_run_or_are_recorded(run, scans):
    data = load_images(scans)
    Path("bad.png").write_text("no picture")
    rows = [*zip(data.paths, data.labels, data.groups, strict=True), ("bad.png", "normal", "x")]
    pd.DataFrame(rows, columns=["path", "label", "group"]).to_csv("m.csv", index=False)
    command = "evaluate m.csv --backbones texture --folds 3 --no-controls --no-images"
    assert "bad.png" in run(command, status=1)
    run(command, "--skip-bad")
    assert [Path(path).name for path in results()["skipped"]] == ["bad.png"]


def test_the_cache_is_private_and_clears_nothing_else(run, scans):
    run("extract --backbones texture --cache c", scans)
    Path("c/mine.txt").write_text("keep")
    assert stat.S_IMODE(cache_root("c").stat().st_mode) == 0o700
    assert "Holds 0" not in run("cache --cache c")
    run("cache --cache c --clear")
    assert "Holds 0" in run("cache --cache c")
    assert Path("c/mine.txt").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate --data nowhere", "nowhere"),
        ("evaluate --backbones vgg", "no backbone 'vgg'"),
        ("evaluate --data . --window 40", "CENTRE,WIDTH"),
        ("evaluate --data . --map-class a", "OLD=NEW"),
        ("evaluate --folds 11", "too few groups"),
        ("extract . --out f.txt", "must end in"),
        ("predict nothing.fk .", "nothing.fk"),
        ("segment . --out seen", "would pass for slices"),
        ("evaluate --features f.csv --roi none", "--roi has no effect"),
        ("compare a b", "no results.json"),
    ],
)
def test_errors_are_one_clear_message(run, command, message):
    last = run(command, status=1).splitlines()[-1]
    assert last.startswith("Error: ")
    assert message in last


def test_ctrl_c_stops_cleanly(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("featurekit.cli._evaluate.evaluate", interrupt)
    assert "Stopped" in run("evaluate", status=130)
    assert not Path("out").exists()


def test_version_and_examples(run):
    assert run("--version") == f"featurekit {featurekit.__version__}\n"
    for command in _COMMANDS:
        assert run(command, "--help").count(f"featurekit {command}") >= 3


def test_train_leaves_the_test_split_out(run, scans):
    data = load_images(scans)
    frame = pd.DataFrame({"path": data.paths, "label": data.labels, "group": data.groups})
    frame.assign(split=["test"] * 2 + ["train"] * 16).to_csv("m.csv", index=False)
    run("train m.csv --backbones texture --folds 2 --no-controls")
    assert load_metadata("model.fk")["n_images"] == 16


def test_a_manifests_other_columns_reach_no_file(run, scans):
    data = load_images(scans)
    data.rows[["path", "label", "group"]].assign(born="Zzyzx").to_csv("m.csv", index=False)
    cheap = "m.csv --backbones texture --folds 2"
    printed = run("evaluate", cheap, "--no-controls") + run("train", cheap, "--no-controls")
    printed += run("extract", cheap, "--out f.csv") + run("predict model.fk m.csv")
    printed += run("audit m.csv --out audit.json")
    with zipfile.ZipFile("model.fk") as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    contents += [p.read_bytes() for p in Path().rglob("*.*") if p.name != "m.csv"]
    assert len(contents) > 9
    for content in (printed.encode(), *contents):
        assert b"Zzyzx" not in content and "Zzyzx".encode("utf-32-le") not in content


def test_extract_names_a_full_disk_and_leaves_nothing(run, scans, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    error = run("extract --backbones texture --out f.npz", scans, status=1)
    assert "cannot write to f.npz: No space left" in error
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("source", "command"),
    [
        ("m.csv", "audit m.csv --out m.csv"),
        ("m.csv", "audit . --join m.csv --out m.csv"),
        ("m.csv", "train m.csv --out st/../m.csv"),
        ("m.csv", "extract . --join m.csv --out m.csv"),
        ("new-groups.csv", "predict m.fk --features new-groups.csv --out new.csv"),
        ("new-scans.csv", "predict m.fk new-scans.csv --out new.csv"),
        ("st/predictions.csv", "evaluate --features st/predictions.csv --out st"),
        ("st/predictions.csv", "evaluate . --test st/predictions.csv --out st"),
        ("st/predictions.csv", "evaluate . --join st/predictions.csv --out st"),
    ],
)
def test_no_file_that_a_command_writes_is_one_of_its_inputs(run, source, command):
    Path("st").mkdir()
    Path(source).write_text("mine")
    assert "also an input" in run(command, status=1)
    assert Path(source).read_text() == "mine"
