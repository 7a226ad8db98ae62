"""The lesion figures of docs/lesions.md: AUCs on LIDC-IDRI, as means over three seeds.

python benchmarks/lesions.py DATA [--cache FOLDER]

DATA holds lidc-2d.csv, lidc-3d.csv and lidc-3d-points.csv.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit.cli import EvaluateOptions
from featurekit.datasets import Dataset, load_lesions
from featurekit.evaluation import EntropySweep, evaluate
from featurekit.experiments import entropy_svm
from featurekit.selection import ShannonEntropySelector

SEEDS = (0, 1, 2)


def aucs(sweep: EntropySweep, data: Dataset, **options: Any) -> pd.Series:
    runs = [evaluate(replace(sweep, seed=s), data, seed=s, **options).results for s in SEEDS]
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
    options = EvaluateOptions(data=str(manifest), unit="lesion", cache=cache)
    sweep, data = entropy_svm.sweep(options), load_lesions(manifest)
    linear = replace(sweep, selectors={"shannon": sweep.selectors["shannon"]}, kernels=("linear",))
    figures, plain = aucs(linear, data), linear.headline_only()
    null = [evaluate(plain, shuffled(data, s), seed=s, controls=False) for s in SEEDS]
    figures["shuffled labels"] = np.mean([run.headline["auc"] for run in null])
    if manifest.stem == "lidc-2d":
        figures["with diameter_mm"] = aucs(
            plain, data, clinical="diameter_mm", controls=False
        ).iloc[0]
        for k in (16, 64, 256):
            few = replace(plain, selectors={"shannon": ShannonEntropySelector(k)}, controls=True)
            found = aucs(few, data)
            figures[f"Shannon, {k} a block"] = found["shannon/linear"]
            figures[f"random, {k} a block"] = found["control/random_features"]
        trained = entropy_svm.sweep(replace(options, backbones="lungcfex24")).headline_only()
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
