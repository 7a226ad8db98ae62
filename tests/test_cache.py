"""An entry comes back as it was stored, or not at all."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from featurekit._core import files
from featurekit._core.cache import Cache
from featurekit.datasets import as_images


@pytest.fixture
def cache(tmp_path):
    return Cache.open(tmp_path, "test")


def test_arrays_come_back_whole_writable_and_in_order(cache):
    grid = np.random.default_rng(0).normal(size=(4, 6))
    arrays = {
        "z": grid,
        "turned round": grid.T,
        "strided": grid.astype(np.float32)[::-1, ::2],
        "flags": grid > 0,
        "one": np.array(7),
        "none": np.empty((0, 3), np.uint8),
    } | {f"state/{i}": np.array([i]) for i in range(12)}
    cache.save("key", arrays)
    loaded = cache.load("key")
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
        assert loaded[name].flags.writeable


def test_an_entry_that_is_cut_or_changed_anywhere_is_missing(cache):
    cache.save("key", {"value": np.arange(5.0)})
    (path,) = cache.folder.iterdir()
    whole = path.read_bytes()
    for at in range(len(whole)):
        flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for damaged in (whole[:at], flipped, bytes(at)):
            path.write_bytes(damaged)
            assert cache.load("key") is None
    assert cache.get("key", lambda: np.array(3)) == 3


def test_a_vector_takes_neither_a_lock_nor_a_rename(cache, monkeypatch):
    monkeypatch.setattr(files, "FileLock", None)
    monkeypatch.setattr(os, "replace", None)
    assert dict(cache.per_image(as_images(np.ones((1, 2, 2), np.uint8)), iter))
    assert [path.suffix for path in cache.folder.iterdir()] == [".entry"]


def test_runs_that_write_one_entry_at_once_never_read_a_mixture(cache):
    def run(number):
        for _ in range(150):
            cache.save("key", {"value": np.full(20_000 + 999 * number, number)})
            entry = cache.load("key")
            assert entry is None or np.ptp(entry["value"]) == 0

    with ThreadPoolExecutor(4) as runs:
        list(runs.map(run, range(4)))
    cache.save("key", {"value": np.array(5)})
    assert cache.load("key") == {"value": 5}


def test_an_entry_of_the_first_release_is_computed_again(cache):
    cache.folder.mkdir(exist_ok=True)
    np.savez(cache.folder / "key.npz", value=1)
    assert cache.get("key", lambda: np.array(2)) == 2
