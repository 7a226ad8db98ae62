import json
import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.fixture
def experiment(scans, tmp_path, monkeypatch):
    def experiment(name, options):
        shared = ["--data", str(scans), "--out", str(tmp_path), "--no-controls", "--no-images"]
        monkeypatch.setattr(sys, "argv", [name, *shared, "--epochs", "1", *options.split()])
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(str(EXPERIMENTS / name), run_name="__main__")
        return json.loads((tmp_path / "results.json").read_text())

    return experiment


def test_the_paper_replayed_small(experiment, capsys):
    options = "--recipe paper --split augment-first --copies 10 --backbones dcnn"
    summary = experiment("entropy_svm.py", options)
    assert summary["n_images"] == 30
    printed = capsys.readouterr().out
    for words in ("leaky by design", "Scaled down: 10 slices", "Scaled down: 1 epochs", "0.959"):
        assert words in printed


def test_dcnn_leaves_out_a_baseline_without_weights(experiment, tmp_path, monkeypatch):
    def unavailable(_):
        raise OSError("no weights")

    monkeypatch.setattr("featurekit.extractors.XceptionExtractor.weights_digest", unavailable)
    summary = experiment("dcnn.py", "--test-size 0.3 --split slice")
    assert [r["model"] for r in summary["results"]] == ["dcnn", "resnet50", "inception_v3"]
    assert summary["not_measured"] == {"xception": "no weights"}
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")


def test_hybrid_with_its_ablations(experiment, capsys):
    summary = experiment("hybrid.py", "--ablations --test-size 0.3")
    models = ["hybrid", "hybrid/no_vessel_filter", "hybrid/no_augmentation"]
    assert [r["model"] for r in summary["results"]] == models
    assert len({r["log_loss"] for r in summary["results"]}) == 3
    assert "cannot be listed" not in "".join(capsys.readouterr())
