"""What the benchmarks of selection and SVMs share: their table, and ways to measure."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor


def features(data: Path | None, n_rows: int) -> tuple[np.ndarray, np.ndarray, str]:
    """Return (n_rows, 1000) float32 features, their three classes, and where they come from."""
    rng = np.random.default_rng(0)
    if data is None:
        y = np.arange(n_rows) % 3
        factors = rng.normal(size=(n_rows, 40)) + 0.4 * rng.normal(size=(3, 40))[y]
        X = factors @ rng.normal(size=(40, 1000)) + 4 * rng.normal(size=(n_rows, 1000))
        return X.clip(min=0).astype(np.float32), y, "synthetic"
    with np.load(data / "features-8400x1000.npz") as file:
        X, y = file["X"].astype(np.float32), file["y"]
    rows = np.linspace(0, len(y) - 1, n_rows).round().astype(int)
    if n_rows <= len(y):
        return X[rows], y[rows], "ResNet-50 features"
    noise = 0.3 * X.std(axis=0) * rng.standard_normal((n_rows, 1000), np.float32)
    return X[rows] + noise, y[rows], "ResNet-50 features, repeated with noise"


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    """Return the function's result and the seconds that it took."""
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def in_fresh_process(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """Return the function's result and the peak memory of its process, in GB. Needs Linux."""
    with ProcessPoolExecutor(1) as process:
        return process.submit(_with_peak, function, *args).result()


def _with_peak(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    result = function(*args)
    # getrusage would report the parent's peak, if that was higher.
    kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return result, int(kilobytes) * 1024 / 1e9
