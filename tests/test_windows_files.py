"""How Windows refuses to write, imitated: in a protected folder, and over a table open in Excel."""

import errno
import os
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from featurekit._core.outputs import Outputs
from featurekit.classifiers import KernelSVM
from featurekit.cli._context import check_out_folder
from featurekit.evaluation import evaluate
from featurekit.tables import read_csv, write_csv


def deny(path):
    raise PermissionError(errno.EACCES, "Access is denied", str(path))


@pytest.fixture
def held(monkeypatch):
    """The files in this set can be read, but not replaced or removed."""
    paths, replace, unlink = set(), Path.replace, Path.unlink
    monkeypatch.setattr(Path, "replace", lambda a, b: deny(a) if b in paths else replace(a, b))
    monkeypatch.setattr(Path, "unlink", lambda a, **k: deny(a) if a in paths else unlink(a, **k))
    return paths


def test_a_protected_folder_is_refused_at_once(tmp_path, monkeypatch):
    """``os.access`` allows any folder on Windows, so there ``tempfile`` tries name after name."""
    tries = []

    def refuse(path, *args, **kwargs):
        tries.append(path)
        assert len(tries) < 10
        deny(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        patch.setattr(tempfile, "_os", SimpleNamespace(**vars(os) | {"name": "nt"}))
        with pytest.raises(OSError, match=f"cannot write to {re.escape(str(tmp_path / 'out'))}: "):
            check_out_folder(SimpleNamespace(out=tmp_path / "out"), "evaluate")


def test_each_table_that_cannot_replace_an_open_one_is_kept_beside_it(tmp_path, held, caplog):
    path = tmp_path / "predicted.csv"
    for run in "abc":
        write_csv(pd.DataFrame({"run": [run]}), path)
        held.add(path)
    found = {file.name: read_csv(file)["run"].item() for file in tmp_path.iterdir()}
    assert found == {"predicted.csv": "a", "predicted-2.csv": "b", "predicted-3.csv": "c"}
    assert re.search(r"predicted\.csv.*open in another program.*predicted-2\.csv", caplog.text)


@pytest.mark.slow
def test_an_evaluation_is_saved_whole_beside_open_tables(tmp_path, held, caplog):
    y = np.arange(20) % 2
    X = np.random.default_rng(0).normal(y[:, None], size=(20, 2))
    result = evaluate(KernelSVM(), X, y, groups=np.arange(20), n_folds=2, controls=False)
    expected = [path.read_bytes() for path in result.save(tmp_path / "free")]

    with Outputs(tmp_path, "evaluate").replacing([tmp_path / "predictions.csv"]):
        (tmp_path / "predictions.csv").write_text("old")
    held.add(tmp_path / "predictions.csv")
    written = result.save(tmp_path)
    assert [p.name for p in written[:3]] == ["results.json", "report.html", "predictions-2.csv"]
    assert [written[i].read_bytes() for i in (0, 2)] == [expected[0], expected[2]]
    assert (tmp_path / "predictions.csv").read_text() == "old"
    assert not list(tmp_path.glob(".partial*"))
