"""The lesion figures of docs/lesions.md: AUCs on LIDC-IDRI, as means over three seeds.

python benchmarks/lesions.py DATA [--cache FOLDER]

DATA holds lidc-2d.csv, lidc-3d.csv and lidc-3d-points.csv.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit import make_model
from featurekit._core.cache import default_location
from featurekit.datasets import Dataset, load_lesions
from featurekit.evaluation import EntropySweep, evaluate
from featurekit.selection import ShannonEntropySelector

SEEDS = (0, 1, 2)


def aucs(model: Any, data: Dataset, **options: Any) -> pd.Series:
    runs = [evaluate(model, data, seed=s, **options).results for s in SEEDS]
    return pd.concat(runs).groupby("model", sort=False)["auc"].mean()


def shuffled(data: Dataset, seed: int) -> Dataset:
    """Patients with as many lesions as each other exchange their labels."""
    rng, labels = np.random.default_rng(seed), data.labels.copy()
    patients = list(data.rows.groupby("group").indices.values())
    for count in sorted(set(map(len, patients))):
        rows = np.array([each for each in patients if len(each) == count])
        labels[rows] = labels[rng.permutation(rows)]
    return replace(data, labels=labels)


def measure(manifest: Path, cache: Path | None) -> pd.Series:
    data = load_lesions(manifest)
    make = partial(make_model, data, memory=cache or default_location())

    def linear(k: int, baselines: bool) -> EntropySweep:
        selectors = {"shannon": ShannonEntropySelector(k)}
        return EntropySweep(make(), selectors, kernels=("linear",), baselines=baselines)

    figures, plain = aucs(linear(500, baselines=True), data), make()
    null = [evaluate(plain, shuffled(data, s), seed=s, controls=False) for s in SEEDS]
    figures["shuffled labels"] = np.mean([run.headline["auc"] for run in null])
    if manifest.stem == "lidc-2d":
        figures["with diameter_mm"] = aucs(
            make(clinical=["diameter_mm"]), data, controls=False
        ).iloc[0]
        for k in (16, 64, 256):
            found = aucs(linear(k, baselines=False), data)
            figures[f"Shannon, {k} a block"] = found["shannon/linear"]
            figures[f"random, {k} a block"] = found["control/random_features"]
        trained = make(backbones=["lungcfex24"])
        figures["lungcfex24, seed 0"] = evaluate(trained, data, controls=False).headline["auc"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    for name in ("lidc-3d", "lidc-3d-points", "lidc-2d"):
        figures = measure(options.data / f"{name}.csv", options.cache)
        print(f"{name}\n{figures.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
