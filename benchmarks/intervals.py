"""How often the 95% interval of a whole evaluation holds the truth. Takes a few minutes.

Each run draws new patients, with an offset of their own and 3 to 24 slices each, and evaluates a
quadratic SVM. The truth is that SVM's mean balanced accuracy on many fresh patients, when it is
trained on as many patients as a fold has.
"""

import argparse

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from featurekit.classifiers import KernelSVM
from featurekit.evaluation import evaluate

PATIENTS = np.array([15, 30, 30])
FEATURES = 10


def draw(rng: np.random.Generator, patients: np.ndarray, signal: float) -> tuple[np.ndarray, ...]:
    labels = np.repeat(np.arange(3), patients)
    centres = rng.normal(size=(len(labels), FEATURES)) + signal * np.eye(FEATURES)[labels]
    groups = np.repeat(np.arange(len(labels)), rng.integers(3, 25, len(labels)))
    return centres[groups] + rng.normal(0, 0.5, (len(groups), FEATURES)), labels[groups], groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=150)
    runs = parser.parse_args().runs
    rng, model = np.random.default_rng(1), KernelSVM(class_weight="balanced")
    for signal in (0, 2):
        intervals, truths = [], []
        for _ in range(runs):
            X, y, groups = draw(rng, PATIENTS, signal)
            result = evaluate(model, X, y, groups=groups, controls=False)
            intervals.append(result.headline["intervals"]["balanced_accuracy"])
            model.fit(*draw(rng, PATIENTS * 4 // 5, signal)[:2])
            X, y, _ = draw(rng, PATIENTS, signal)
            truths.append(balanced_accuracy_score(y, model.predict(X)))
        (low, high), truth = np.transpose(intervals), np.mean(truths)
        print(
            f"truth {truth:.3f}: covered {np.mean((low <= truth) & (truth <= high)):.1%}, "
            f"wholly above it {np.mean(low > truth):.1%}, of {runs} runs"
        )


if __name__ == "__main__":
    main()
