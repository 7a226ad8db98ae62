"""Disks that are full or read-only, and what a killed run leaves."""

import errno
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from featurekit import save_model
from featurekit._core.cache import Cache
from featurekit._core.files import atomic_path
from featurekit.classifiers import KernelSVM
from featurekit.cli._context import check_out_file
from featurekit.datasets import FeatureBlock, FeatureTable, make_phantoms, write_features
from featurekit.extractors import LungCFEx24Extractor, TextureExtractor
from featurekit.preprocessing import LungSegmenter
from featurekit.tables import write_csv

resource = pytest.importorskip("resource")
DATA = make_phantoms(4, 1, size=64)


@pytest.fixture
def full_disk(capsys):
    """No file can grow within the block. With capsys, what is printed goes to no file."""

    @contextmanager
    def block():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return block


def features(memory):
    images = LungSegmenter(memory=memory).transform(DATA.images)
    network = LungCFEx24Extractor(input_size=32, epochs=1, batch_size=4, memory=memory)
    network.fit(images, DATA.labels)
    return np.c_[TextureExtractor(memory=memory).transform(images), network.transform(images)]


@pytest.mark.slow
def test_a_full_cache_is_named_once_and_the_run_goes_on(tmp_path, full_disk, caplog):
    expected = features(None)
    with full_disk():
        np.testing.assert_array_equal(features(tmp_path), expected)
    assert caplog.text.count(f"Cannot write to the cache {tmp_path}") == 1
    assert not list(tmp_path.rglob(".partial*"))


def test_threads_that_fail_together_name_the_cache_once(tmp_path, full_disk, monkeypatch):
    cache, together, told = Cache.open(tmp_path, "test"), threading.Barrier(2), []

    def tell_slowly(message):
        told.append(message)
        with suppress(threading.BrokenBarrierError):
            together.wait(0.5)

    monkeypatch.setattr("featurekit._core.cache.log", tell_slowly)
    with full_disk(), ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda key: cache.get(key, lambda: np.array(1)), "ab"))
    assert found == [1, 1]
    assert [message.code for message in told] == ["cache_not_writable"]


@pytest.mark.parametrize("filled", [False, True])
def test_a_read_only_cache_is_read_and_the_run_goes_on(filled, tmp_path, monkeypatch, caplog):
    def refuse(path, *args, **kwargs):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    if filled:
        Cache.open(tmp_path, "test").get("old", lambda: np.array(1))
    for name in ("mkdir", "open", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    cache = Cache.open(tmp_path, "test")
    assert cache.get("old", lambda: np.array(2)) == (1 if filled else 2)
    assert cache.get("new", lambda: np.array(3)) == 3
    cache.discard("old")
    monkeypatch.undo()
    assert re.search(f"cache {re.escape(str(tmp_path))}.*Read-only", caplog.text)


def write_table(path):
    block = FeatureBlock("block", ["x"], np.zeros((2, 1)))
    write_features(FeatureTable([block], np.array(["a", "b"]), np.zeros(2, int)), path)


def write_nested(path):
    with atomic_path(path) as partial:
        write_csv(pd.DataFrame({"a": [1]}), partial)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        *((f"features.{suffix}", write_table) for suffix in ("npz", "parquet", "csv")),
        ("model.fk", lambda path: save_model(KernelSVM().fit([[0], [9]], [0, 1]), path)),
        ("predictions.csv", write_nested),
    ],
)
def test_an_output_on_a_full_disk_is_named_and_the_old_one_kept(name, write, tmp_path, full_disk):
    path = tmp_path / name
    path.write_text("old")
    with pytest.raises(OSError, match=f"cannot write to {re.escape(str(path))}: "), full_disk():
        write(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_command_finds_a_full_disk_before_its_work(tmp_path, full_disk):
    path = tmp_path / "early.csv"
    with pytest.raises(OSError, match=f"cannot write to {re.escape(str(path))}: "), full_disk():
        check_out_file(SimpleNamespace(out=path), "predict")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["cache", "output"])
@pytest.mark.slow
def test_a_rerun_removes_partial_files_once_their_run_is_killed(kind, tmp_path):
    def rerun():
        if kind == "cache":
            Cache.open(tmp_path, "test").replace("entry", {"value": 1})
        else:
            check_out_file(SimpleNamespace(out=folder / "other.npz"), "predict")
            write_table(folder / "entry.npz")

    folder = Cache.open(tmp_path, "test").folder if kind == "cache" else tmp_path
    script = (
        "import sys; from featurekit._core.files import atomic_path\n"
        "with atomic_path(sys.argv[1]) as path: path.touch(); print(path, flush=True); input()"
    )
    command = [sys.executable, "-c", script, folder / "entry.npz"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        partial = folder / run.stdout.readline().strip()
        rerun()
        assert partial.is_file()
        run.send_signal(signal.SIGKILL)
    rerun()
    assert [path.stem for path in folder.iterdir()] == ["entry"]
