"""The figures of docs/survival.md.

    python -m benchmarks.survival noise signal
    python -m benchmarks.survival agreement lung1 speed --data DATA --peer PYTHON

DATA holds lung1-survival.csv. PYTHON is an interpreter that has scikit-survival, which is under the
GPL and so is installed apart. Set OMP_NUM_THREADS=1, so that all sides have one core.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from featurekit import survival

LUNG1 = {"time": "Survival.time", "event": "deadstatus.event"}
CLINICAL = ["age", "Overall.Stage"]
SIMULATED = {"time": "days", "event": "died"}
PEERS = Path(__file__).with_name("_survival_peers.py")


def simulate(seed: int, n_patients: int, n_features: int, effect: float) -> pd.DataFrame:
    """Ten features share the ``effect``. About a third of the patients are censored."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_patients, n_features))
    risks = effect * X[:, :10].sum(axis=1) / np.sqrt(10)
    events, ends = rng.exponential(500 / np.exp(risks)), rng.exponential(1000, n_patients)
    frame = pd.DataFrame(X).add_prefix("f")
    return frame.assign(days=np.ceil(np.minimum(events, ends)), died=(events <= ends).astype(int))


def noise(options: argparse.Namespace) -> Iterator[str]:
    """With 300 features and 200 patients: keeping all, as by default, and selecting 10."""
    for k in (500, 10):
        estimates, covered = [], 0
        for seed in range(options.runs):
            table = survival.read_cohort(simulate(seed, 200, 300, 0), **SIMULATED)
            model = survival.make_model(table, k=k, **SIMULATED)
            result = survival.evaluate(model, table, seed=seed, **SIMULATED)
            low, high = result.headline["intervals"]["c_index"]
            estimates.append(result.c_index)
            covered += low <= 0.5 <= high
        yield (
            f"noise, k = {k}: mean C {np.mean(estimates):.3f} "
            f"(SD {np.std(estimates, ddof=1):.3f}), "
            f"and {covered} of {options.runs} intervals cover 0.5"
        )


def signal(options: argparse.Namespace) -> Iterator[str]:
    """Whether an interval covers the C that the trained model has on 3,000 new patients."""
    estimates, truths, covered = [], [], 0
    for seed in range(options.runs):
        model = survival.train(None, simulate(seed, 200, 50, 0.8), seed=seed, **SIMULATED)
        new = simulate(1000 + seed, 3000, 50, 0.8)
        y = survival.make_outcome(new["days"], new["died"])
        truths.append(survival.c_index(y, model.estimator_.predict(new)))
        low, high = model.evaluation_.headline["intervals"]["c_index"]
        estimates.append(model.evaluation_.c_index)
        covered += low <= truths[-1] <= high
    yield (
        f"signal: mean C {np.mean(estimates):.3f}, and {np.mean(truths):.3f} on new patients, "
        f"which {covered} of {options.runs} intervals cover"
    )


def ask_peer(options: argparse.Namespace, task: str, out: Path) -> dict:
    command = [options.peer, PEERS, task, options.table, out / "predictions.csv"]
    return json.loads(subprocess.check_output(command))


def agreement(options: argparse.Namespace) -> Iterator[str]:
    """Train on every second patient, validate on the rest, and let the peer score that too."""
    frame = pd.read_csv(options.table)
    model = survival.train(None, frame[::2], clinical=CLINICAL, horizon=730, **LUNG1)
    result = survival.validate(model, frame[1::2])
    result.save(options.out / "validated")
    theirs = ask_peer(options, "figures", options.out / "validated")
    gaps = {
        name: abs(result.headline[name] - theirs[name])
        for name in ("c_index", "uno_c_index", "auc", "brier")
    }
    for name, curve in result.curves.groupby("risk_group"):
        other = pd.DataFrame(theirs["curves"][name])
        gaps[f"{name}-risk curve and band"] = np.nanmax(
            np.abs(curve[list(other)].to_numpy() - other)
        )
    result = survival.evaluate(None, frame, clinical=CLINICAL, **LUNG1)
    result.save(options.out / "folds")
    theirs = ask_peer(options, "figures", options.out / "folds")
    gaps["cross-validated c_index"] = abs(result.c_index - theirs["c_index"])
    for name, gap in gaps.items():
        yield f"{name}: differs by {gap:.1e}"
    if not max(gaps.values()) < 1e-6:
        raise SystemExit("The figures disagree.")


def lung1(options: argparse.Namespace) -> Iterator[str]:
    """The default folds, and then five draws of them."""
    for repeats in (1, 5):
        result = survival.evaluate(None, options.table, clinical=CLINICAL, repeats=repeats, **LUNG1)
        result.save(options.out / "lung1")
        yield f"{repeats} × 5 folds. {result.messages[0]}"
        yield result.results.filter(regex="^(c_index|gain)").round(3).to_string()
        for peer in ("coxnet", "forest"):
            yield f"{peer}: C {ask_peer(options, peer, options.out / 'lung1')['c_index']:.3f}"


def processor_seconds() -> float:
    """Of this process and its children. On one core of a quiet machine, that is the time taken."""
    used = os.times()
    return used.user + used.system + used.children_user + used.children_system


def speed(options: argparse.Namespace) -> Iterator[str]:
    """The best of three, for the whole process and for the work after its imports."""
    out = options.out / "speed"
    command = [sys.executable, "-m", "featurekit", "evaluate", "--features", options.table]
    command += [
        "--time",
        LUNG1["time"],
        "--event",
        LUNG1["event"],
        "--clinical",
        ",".join(CLINICAL),
    ]
    seconds: dict[str, list[float]] = {}

    def timed(name: str, start: float) -> None:
        seconds.setdefault(name, []).append(processor_seconds() - start)

    for _ in range(3):
        start = processor_seconds()
        subprocess.run([*command, "--out", out], check=True, capture_output=True)
        timed("featurekit, the command with controls, intervals and report", start)
        start = processor_seconds()
        survival.evaluate(None, options.table, clinical=CLINICAL, controls=False, **LUNG1)
        timed("featurekit, from the file to C and its interval", start)
        for peer in ("coxnet", "forest"):
            start = processor_seconds()
            inside = ask_peer(options, peer, out)["seconds"]
            timed(f"{peer}, the script", start)
            seconds.setdefault(f"{peer}, from the file to C", []).append(inside)
    for name, values in seconds.items():
        yield f"{name}: {min(values):.2f} s"


def main() -> None:
    parts = {part.__name__: part for part in (noise, signal, agreement, lung1, speed)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    options.table = options.data / "lung1-survival.csv"
    logging.getLogger("featurekit").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        options.out = Path(folder)
        for name in options.parts:
            for line in parts[name](options):
                print(line, flush=True)


if __name__ == "__main__":
    main()
