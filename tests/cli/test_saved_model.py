"""The model that is saved is the model that is described."""

import io
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from featurekit import load_metadata, load_model
from featurekit.classifiers import KernelSVM
from featurekit.cli import main
from featurekit.datasets import load_images, make_phantoms
from featurekit.evaluation import evaluate
from featurekit.extractors import TextureExtractor
from featurekit.preprocessing import LungSegmenter
from featurekit.tables import read_csv

pytestmark = pytest.mark.slow

QUICK = "--backbones texture --folds 2 --no-controls"


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """A table of slices with nodule masks. Those of the normal patients are empty."""
    root, data = tmp_path_factory.mktemp("lesions"), make_phantoms(12, 2, size=96)
    for row, pictures in enumerate(zip(data.images, data.nodules, strict=True)):
        for name, picture in zip(("slice", "mask"), pictures, strict=True):
            cv2.imwrite(str(root / f"{name}{row}.png"), picture)
    files = {name: [root / f"{name}{row}.png" for row in range(24)] for name in ("slice", "mask")}
    return data.rows[["label", "group"]].assign(path=files["slice"], mask=files["mask"])


def test_a_model_predicts_with_masks_only_if_it_was_trained_with_them(run, lesions):
    lesions.to_csv("masked.csv", index=False)
    lesions.drop(columns="mask").to_csv("whole.csv", index=False)
    for kind in ("masked", "whole"):
        run(f"train {kind}.csv --out {kind}.fk", QUICK)
        run(f"predict {kind}.fk {kind}.csv")
    for command in ("predict masked.fk whole.csv", "extract --model masked.fk whole.csv"):
        assert "these slices have no masks" in run(command, status=1)
    for command in ("predict whole.fk masked.csv", "extract --model whole.fk masked.csv"):
        assert "trained without masks" in run(command, status=1)


@pytest.mark.parametrize("roi", ["mask", "none"])
def test_a_pipeline_that_was_fitted_on_masks_needs_them(roi):
    data = make_phantoms(6, 1, size=64)
    masked = replace(data, masks=data.masks)
    model = make_pipeline(LungSegmenter(roi), TextureExtractor(), KernelSVM())
    with pytest.raises(ValueError, match="have no masks"):
        model.fit(masked.images, data.labels).predict(data.images)
    with pytest.raises(ValueError, match="give all or none"):
        evaluate(model, masked, test=make_phantoms(3, 1, size=64, random_state=1))
    with pytest.raises(ValueError, match="mask is empty in 2 slices"):
        evaluate(model, replace(data, masks=data.nodules))


def test_a_slice_with_an_empty_mask_is_no_sample(run, lesions):
    lesions.to_csv("m.csv", index=False)
    assert set(load_images("m.csv").labels) == {"benign", "malignant"}
    assert "masks are empty: 8 slices" in run("evaluate m.csv --no-images", QUICK)


def test_prediction_pools_as_evaluation_did(run, lesions):
    mixed = lesions.drop(columns="mask").assign(group=np.arange(24) // 4)
    mixed.to_csv("m.csv", index=False)
    run("train m.csv --positive malignant", QUICK)
    run("predict model.fk m.csv")
    column = ["probability_malignant"]
    slices, groups = (read_csv(f"predicted{end}.csv", numeric=column) for end in ("", "-groups"))
    highest = slices.query("flag == ''").groupby("group")[column].max()
    pd.testing.assert_frame_equal(groups.set_index("group")[column], highest)

    model, stored = load_model("model.fk"), load_metadata("model.fk")
    assert (
        slices.predicted.tolist() == model.estimator_.predict(load_images("m.csv").images).tolist()
    )
    assert len({result["balanced_accuracy"] for result in stored["cross_validated"]}) == 1
    assert list(stored["class_frequencies"].values()) == pytest.approx(model.class_frequencies_)


def test_any_label_can_be_shown_on_any_console(tmp_path, monkeypatch):
    labels = np.array(["良性", "\x1b[2Jgone\a"])[np.arange(40) % 2]
    frame = pd.DataFrame({"f": np.random.default_rng(0).normal(size=40), "label": labels})
    frame.to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.chdir(tmp_path)
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(sys, "stderr", console)
    for options, status in (("", "0"), ("--positive other", "1")):
        with pytest.raises(SystemExit, match=status):
            main(f"evaluate --features t.csv {options}".split())
    console.seek(0)
    shown = console.read()
    assert r"\u826f" in shown and r"\x1b[2Jgone" in shown and not set(shown) & set("\x1b\a")
    assert set(read_csv("out/predictions.csv").label) == set(labels)


def test_results_are_saved_before_they_are_printed(run, scans, monkeypatch):
    def closed(evaluation, verbose):
        raise BrokenPipeError

    monkeypatch.setattr("featurekit.cli._terminal.show_evaluation", closed)
    run("evaluate --no-images", scans, QUICK, status=1)
    assert Path("out/results.json").is_file()


def test_a_column_is_named_for_the_manifest_alone_and_prediction_needs_none(run, lesions, scans):
    rows = lesions.drop(columns="mask").rename(columns={"group": "pt"})
    rows.assign(label=rows.label.replace("benign", "=1+1")).to_csv("m.csv", index=False)
    assert "--group" in run("train m.csv", QUICK, status=1)
    run("train m.csv --group pt", QUICK)
    run("predict model.fk m.csv")
    shutil.copytree(scans / "normal", "test/normal")
    shutil.copytree(scans / "malignant", "test/malignant")
    assert "'pt' as the group" in run("evaluate m.csv --group pt --test test --no-images", QUICK)
