"""Whole runs in which the networks return at once: all the work that a GPU would wait for.

    python -m benchmarks.host DATA [lesions slices paper radiomics] [--against CLONE] [--real]

DATA holds lidc-2d.csv, iq-oth-nccd.csv and lidc-3d-points.csv. Each run is a new process with an
empty cache. --against also times another checkout, run by run. --real leaves the networks as they
are. Needs Linux.
"""

import argparse
import os
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.commands import Cost, python

ROOT = Path(__file__).absolute().parents[1]
INSTANT = Path(__file__).absolute().with_name("_instant_networks.py")
#: Each run's program in a checkout, and its arguments.
RUNS = {
    "lesions": "featurekit/__main__.py evaluate --data {data}/lidc-2d.csv --unit lesion",
    "slices": "experiments/entropy_svm.py --data {data}/iq-oth-nccd.csv",
    "paper": "featurekit/__main__.py evaluate --data {data}/iq-oth-nccd.csv --recipe paper "
    "--split augment-first --no-controls --no-images",
    "radiomics": "featurekit/__main__.py evaluate --data {data}/lidc-3d-points.csv --unit lesion "
    "--backbones ibsi,profile,size --no-images",
}


def run(name: str, checkout: Path, data: Path, real: bool) -> tuple[Cost, pd.DataFrame]:
    """What the run costs, and its predictions."""
    program, *arguments = (word.format(data=data) for word in RUNS[name].split())
    os.environ["PYTHONPATH"] = str(checkout)
    before = () if real else (INSTANT,)
    with tempfile.TemporaryDirectory() as work:
        folders = "--cache", f"{work}/cache", "--out", f"{work}/out"
        cost = python("-P", *before, checkout / program, *arguments, *folders)
        return cost, pd.read_csv(f"{work}/out/predictions.csv")


def changes(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    """How many labels differ, and the models whose scores do."""
    n_labels = (ours["predicted"] != theirs["predicted"]).sum()
    gaps = (ours.filter(like="score_") - theirs.filter(like="score_")).abs().max(axis=1)
    by_model = gaps.groupby(ours["model"]).max()
    moved = [f"{model} by {gap:.0e}" for model, gap in by_model[by_model > 1e-9].items()]
    return f"{n_labels} of {len(ours):,} labels differ; scores: {', '.join(moved) or 'the same'}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("runs", nargs="*", default=list(RUNS))
    parser.add_argument("--against", type=lambda text: Path(text).absolute())
    parser.add_argument("--real", action="store_true")
    options = parser.parse_args()
    unknown = set(options.runs) - set(RUNS)
    if unknown:
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(RUNS)}")

    for name in options.runs:
        ours, predictions = run(name, ROOT, options.data, options.real)
        line = f"| {name} | {ours} |"
        if options.against:
            other, theirs = run(name, options.against, options.data, options.real)
            line += (
                f" {other} | {other.seconds / ours.seconds:.2f}× | {changes(predictions, theirs)} |"
            )
        print(line, flush=True)


if __name__ == "__main__":
    main()
