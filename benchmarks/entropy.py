"""The entropy scores against scikit-learn's mutual_info_classif, and at scale."""

from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from sklearn.feature_selection import mutual_info_classif

from benchmarks._tables import features, in_fresh_process, timed
from featurekit.selection import (
    FuzzyEntropySelector,
    ShannonEntropySelector,
    fuzzy_gain,
    shannon_gain,
)


def _dense_layer(data: Path | None, n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The features after a random dense layer and ReLU: half zeros, the rest without ties."""
    X, y, _ = features(data, n_rows)
    X -= X.mean(axis=0)
    wide = X @ np.random.default_rng(0).standard_normal((X.shape[1], n_columns), np.float32)
    return np.maximum(wide, 0, out=wide), y


def run(data: Path | None, quick: bool) -> list[dict]:
    """Time each score and the peer.

    The peer estimates the same quantity from nearest neighbours, so they are compared by rank.
    """
    X, y = _dense_layer(data, 8400, 64 if quick else 1000)
    theirs, peer_s = timed(mutual_info_classif, X, y, n_jobs=-1, random_state=0)
    rows = []
    for gain in (shannon_gain, fuzzy_gain):
        ours, ours_s = timed(gain, X, y)
        correlation = spearmanr(ours, theirs).statistic
        if not correlation > 0.75:
            raise AssertionError(f"{gain.__name__} ranks columns unlike its peer: {correlation}")
        rows.append(
            {
                "work": f"{gain.__name__}, {len(y):,} × {X.shape[1]}",
                "peer": "mutual_info_classif",
                "ours_s": ours_s,
                "peer_s": peer_s,
                "agreement": f"rank correlation {correlation:.2f}",
            }
        )
    return rows


def scale(data: Path | None, quick: bool = False) -> list[dict]:
    """Time each selector at 8,400 rows and at ten times as many."""
    n_columns, rows = 64 if quick else 4096, []
    for selector in (ShannonEntropySelector, FuzzyEntropySelector):
        base = None
        for n_rows in (8400, 84_000):
            seconds, peak_gb = in_fresh_process(_select, selector, data, n_rows, n_columns)
            note = f"the table takes {4 * n_rows * n_columns / 1e9:.2f} GB"
            note += f"; {seconds / base:.1f} times the time of 8,400 rows" if base else ""
            work = f"{selector.__name__}, {n_rows:,} × {n_columns}"
            rows.append({"work": work, "seconds": seconds, "peak_gb": peak_gb, "note": note})
            base = seconds
    return rows


def _select(selector: type, data: Path | None, n_rows: int, n_columns: int) -> float:
    return timed(selector().fit, *_dense_layer(data, n_rows, n_columns))[1]
