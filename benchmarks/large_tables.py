"""Large tables: a long manifest, and features with many rows, columns and classes."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from benchmarks._tables import in_fresh_process, timed
from featurekit.cli import main
from featurekit.datasets import load_images

N_CLASSES = 20


def scale(quick: bool) -> list[dict]:
    """Time loading a manifest at two lengths, and ``featurekit evaluate`` on a wide table."""
    shrink, rows = 25 if quick else 1, []
    n_rows, n_columns = 10_000 // shrink, 2000 // shrink
    for work, job, sizes in [
        *((f"a manifest of {n // shrink:,} rows", _load, (n // shrink,)) for n in (5000, 50_000)),
        (f"evaluate, {n_rows:,} × {n_columns:,}", _evaluate, (n_rows, n_columns)),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            seconds, peak_gb = in_fresh_process(job, Path(folder), *sizes)
        rows.append({"work": work, "seconds": seconds, "peak_gb": peak_gb, "note": "synthetic"})
    return rows


def _load(folder: Path, n_rows: int) -> float:
    """The pictures are 8×8, so that the time is not that of decoding."""
    rng, numbers = np.random.default_rng(0), np.arange(n_rows)
    paths = [f"{number}.png" for number in numbers]
    for path in paths:
        cv2.imwrite(str(folder / path), rng.integers(0, 256, (8, 8), np.uint8))
    patients = numbers // 10
    manifest = {"path": paths, "label": patients % 3, "patient": [f"p{n}" for n in patients]}
    pd.DataFrame(manifest).to_csv(folder / "manifest.csv", index=False)
    return timed(load_images, folder / "manifest.csv")[1]


def _evaluate(folder: Path, n_rows: int, n_columns: int) -> float:
    rng, y = np.random.default_rng(0), np.arange(n_rows) % N_CLASSES
    factors = rng.normal(size=(n_rows, 40)) + 0.4 * rng.normal(size=(N_CLASSES, 40))[y]
    X = factors @ rng.normal(size=(40, n_columns)) + 4 * rng.normal(size=(n_rows, n_columns))
    table = pd.DataFrame(X.astype(np.float32)).add_prefix("f")
    table.insert(0, "label", [f"c{number:02}" for number in y])
    table.insert(0, "patient", [f"p{number}" for number in range(n_rows)])
    table.to_parquet(folder / "table.parquet")
    del X, table

    def run() -> None:
        paths = {"--features": "table.parquet", "--cache": "cache", "--out": "out"}
        try:
            main(["evaluate", *(f"{option}={folder / name}" for option, name in paths.items())])
        except SystemExit as stop:
            if stop.code:
                raise

    return timed(run)[1]
