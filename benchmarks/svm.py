"""Five kernels × five folds against scikit-learn's SVC and scikit-learn-intelex, and at scale."""

from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks._tables import features, in_fresh_process, timed
from featurekit.classifiers import KERNELS, cross_val_predict_kernels, predict_kernels

P = 1000
AS_SVC = {
    "linear": {"kernel": "linear", "C": 1 / P},
    "quadratic": {"kernel": "poly", "degree": 2, "coef0": 1, "gamma": 1 / P},
    "fine_gaussian": {"gamma": 16 / P},
    "medium_gaussian": {"gamma": 1 / P},
    "coarse_gaussian": {"gamma": 1 / (16 * P)},
}


def run(data: Path | None, quick: bool) -> list[dict]:
    """Time the sweep and each peer. Fails if too few of their labels are equal."""
    X, y, source = features(data, 600 if quick else 8400)
    ours, ours_s = timed(cross_val_predict_kernels, X, y)
    work = f"5 kernels × 5 folds, {len(y):,} × {P} ({source})"
    rows = []
    # intelex stops elsewhere within the tolerance, which moves labels of the fine Gaussian.
    for peer, module, n_jobs, least in [
        ("SVC", "sklearn", -1, 0.998),
        ("scikit-learn-intelex", "sklearnex", 1, 0.98),  # each of its fits uses every core
    ]:
        row = {"work": work, "peer": peer, "ours_s": ours_s}
        if find_spec(module) is None:
            rows.append(row | {"peer_s": None, "agreement": "not installed"})
            continue
        theirs, peer_s = timed(_sweep, import_module(f"{module}.svm").SVC, X, y, n_jobs)
        equal = [(ours[kernel] == theirs[kernel]).mean() for kernel in KERNELS]
        agreement = f"{np.mean(equal):.2%} equal labels (worst kernel {min(equal):.2%})"
        if np.mean(equal) < least:
            raise AssertionError(f"The sweep disagrees with {peer}: {agreement}")
        rows.append(row | {"peer_s": peer_s, "agreement": agreement})
    return rows


def _sweep(svc: type, X: np.ndarray, y: np.ndarray, n_jobs: int) -> dict[str, np.ndarray]:
    labels = {kernel: np.empty_like(y) for kernel in KERNELS}

    def fill(kernel: str, train: np.ndarray, test: np.ndarray) -> None:
        model = make_pipeline(StandardScaler(), svc(**AS_SVC[kernel]))
        labels[kernel][test] = model.fit(X[train], y[train]).predict(X[test])

    jobs = product(KERNELS, StratifiedKFold(5).split(X, y))
    Parallel(n_jobs, require="sharedmem")(delayed(fill)(kernel, *split) for kernel, split in jobs)
    return labels


def scale(data: Path | None, quick: bool = False) -> list[dict]:
    """Time the sweep at 25,000 rows, and one fit whose Gram matrix is over the budget."""
    n_rows = 1000 if quick else 25_000
    memory_gb = 2 * (0.8 * n_rows) ** 2 / 1e9  # half of the Gram matrix
    rows = []
    for work, job, args in [
        ("5 kernels × 5 folds", _whole_sweep, ()),
        (f"quadratic, one fold, memory_gb={memory_gb:g}", _on_demand, (memory_gb,)),
    ]:
        (seconds, note), peak_gb = in_fresh_process(job, data, n_rows, *args)
        work = f"{work}, {n_rows:,} × {P}"
        rows.append({"work": work, "seconds": seconds, "peak_gb": peak_gb, "note": note})
    return rows


def _whole_sweep(data: Path | None, n_rows: int) -> tuple[float, str]:
    X, y, source = features(data, n_rows)
    return timed(cross_val_predict_kernels, X, y)[1], source


def _on_demand(data: Path | None, n_rows: int, memory_gb: float) -> tuple[float, str]:
    X, y, source = features(data, n_rows)
    train, test = next(StratifiedKFold(5).split(X, y))
    _, seconds = timed(
        predict_kernels, X[train], y[train], X[test], kernels=["quadratic"], memory_gb=memory_gb
    )
    return seconds, f"{source}; kernel rows on demand"
