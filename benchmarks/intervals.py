"""How often the 95% intervals hold the truth, and how wide they are, in simulated studies.

Each run draws new patients, each with an offset of their own, and tests a classifier on them. The
truth is its figure on fresh patients: that of the one fitted model for a single hold-out, and
otherwise the mean over all runs' models. Takes about half an hour.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LogisticRegression

from featurekit.classifiers import KernelSVM
from featurekit.evaluation import Question, StratifiedGroupSplit
from featurekit.evaluation._statistics.bootstrap import difference
from featurekit.evaluation._statistics.intervals import Resampled
from featurekit.evaluation._statistics.metrics import by_group
from featurekit.evaluation._statistics.resampling import GroupBootstrap

Scorer = Callable[[np.ndarray], np.ndarray]
#: The distance between the classes' centres, in standard deviations of a patient's offset.
SIGNALS = {"none": 0.0, "weak": 1.0, "strong": 3.0, "very strong": 6.0}
OVERALL = "balanced_accuracy", "auc"
COLUMNS = "balanced", "AUC", "each sensitivity", "lead in balanced", "lead in AUC"


@dataclass(frozen=True)
class Study:
    """One kind of study. ``patients`` are counted by class.

    With ``mixed``, most rows of every patient are of class 0. A share ``hidden`` of the other
    classes' patients look like class 0. ``pooled`` figures are by group.
    """

    patients: tuple[int, ...]
    signal: str
    many_rows: bool
    model: str = "linear"
    features: int = 10
    mixed: bool = False
    test_size: float | None = None
    repeats: int = 1
    hidden: float = 0.0
    pooled: bool = False

    @property
    def classes(self) -> range:
        return range(len(self.patients))

    @property
    def cross_validated(self) -> bool:
        return self.test_size is None or self.repeats > 1

    def __str__(self) -> str:
        traits = {
            "many rows": self.many_rows,
            self.model: self.model != "linear",
            f"{self.features:,} features": self.features != 10,
            "mixed labels": self.mixed,
            "hold-out": self.test_size,
            f"{self.repeats} repeats": self.repeats > 1,
            f"{self.hidden:.0%} hidden": self.hidden,
            "by group": self.pooled,
        }
        named = ", ".join(name for name, applies in traits.items() if applies)
        return f"{' + '.join(f'{n:,}' for n in self.patients)} | {named or 'plain'}"

    def draw(self, rng: np.random.Generator, patients: np.ndarray) -> tuple[np.ndarray, ...]:
        """Features, labels and groups. A patient has one row, or 2 to 12."""
        n = patients.sum()
        groups = np.repeat(np.arange(n), rng.integers(2, 13, n) if self.many_rows else 1)
        y = np.repeat(np.arange(len(patients)), patients)[groups]
        if self.mixed:
            y[(np.diff(groups, prepend=-1) == 0) & (rng.random(len(y)) < 0.6)] = 0
        centres = np.arange(self.features) % len(patients) == np.arange(len(patients))[:, None]
        centres = SIGNALS[self.signal] * centres / np.sqrt(2 * centres.sum(1, keepdims=True))
        shown = y * (rng.random(n) >= self.hidden)[groups]
        X = centres[shown] + rng.normal(size=(n, self.features))[groups]
        return X + rng.normal(0, 0.5, X.shape), y, groups

    def fit(self, X: np.ndarray, y: np.ndarray) -> Scorer:
        """Every model weighs its classes equally, but for the ``unweighted`` discriminant."""
        if self.model == "SVM":
            svm = KernelSVM(class_weight="balanced").fit(X, y)
            if len(self.patients) > 2:
                return svm.decision_function
            return lambda new: np.outer(svm.decision_function(new), [-1, 1])
        if self.model == "logistic":
            logistic = LogisticRegression(class_weight="balanced").fit(X, y)
            return lambda new: np.outer(logistic.decision_function(new), [-1, 1])
        means = np.array([X[y == label].mean(0) for label in self.classes])
        slopes = means / (X - means[y]).var(0)
        priors = np.log(np.bincount(y)) if self.model == "unweighted" else 0

        def scores(new: np.ndarray) -> np.ndarray:
            logits = new @ slopes.T - (slopes * means).sum(1) / 2 + priors
            return logits - logits.mean(1, keepdims=True)

        return scores


def studies() -> Iterator[Study]:
    sizes = (53, 7), (190, 10), (1992, 8), (30, 30), (1000, 1000)
    for patients, signal, many_rows in product(sizes, ("none", "strong"), (False, True)):
        yield Study(patients, signal, many_rows)
    for signal in ("none", "strong"):
        yield Study((52, 8), signal, False, "SVM")
        yield Study((491, 9), signal, False, "SVM")
        yield Study((30, 30, 15), signal, True, "SVM")
        yield Study((190, 10), signal, False, "unweighted")
        yield Study((100, 100), signal, False, features=200)
        yield Study((52, 8), signal, True, mixed=True)
        yield Study((52, 8), signal, True, repeats=3)
        yield Study((90, 10), signal, True, test_size=0.3, repeats=5)
        yield Study((175, 25), signal, True, test_size=0.3)
    yield Study((92, 8), "weak", False)
    yield Study((250, 250), "weak", True)
    yield Study((1992, 8), "strong", False, "logistic")
    yield Study((50, 50), "very strong", False, features=1000)
    yield Study((190, 10), "very strong", False, hidden=0.25)
    yield Study((175, 25), "very strong", False, hidden=0.25, test_size=0.3)
    yield Study((52, 8), "none", True, mixed=True, pooled=True)
    yield Study((52, 8), "strong", True, mixed=True, pooled=True)
    for signal in ("none", "strong"):
        yield Study((7, 7, 7), signal, False)
        yield Study((10, 10, 10), signal, False, test_size=0.2)


def predictions(study: Study, scores: np.ndarray, **facts: Any) -> pd.DataFrame:
    """The lines that an evaluation would hold, by row or by group."""
    columns = {f"score_{label}": column for label, column in enumerate(scores.T)}
    lines = pd.DataFrame(facts | columns | {"predicted": scores.argmax(1)})
    question = Question("row", "1", "highest") if study.mixed else Question("row")
    lines = by_group(lines, study.classes, question) if study.pooled else lines
    return lines.assign(role="headline")


def true_figures(lines: pd.DataFrame, classes: range) -> list[float]:
    """Balanced accuracy, AUC by the rank sum, and each class's sensitivity."""
    sensitivities, aucs = [], []
    for label in classes:
        own, ranks = lines["label"].to_numpy() == label, stats.rankdata(lines[f"score_{label}"])
        sensitivities.append(np.mean(lines["predicted"].to_numpy()[own] == label))
        aucs.append((ranks[own].mean() - (own.sum() + 1) / 2) / (~own).sum())
    return [np.mean(sensitivities), np.mean(aucs), *sensitivities]


def simulate(study: Study, rng: np.random.Generator) -> Iterator[tuple[pd.DataFrame, list[float]]]:
    """The test predictions and true figures of the model, then of a rival on half the features."""
    patients = np.array(study.patients)
    X, y, groups = study.draw(rng, patients)
    splitter = StratifiedGroupSplit(5, study.test_size, study.repeats, rng.integers(2**31))
    splits = list(splitter.split(X, y, groups))
    n_fresh = 200 if study.cross_validated else 2000
    fresh = np.minimum(patients * n_fresh // patients.min(), 4 * n_fresh)
    X_new, y_new, groups_new = study.draw(rng, fresh)
    rows = np.concatenate([test for _, test in splits])
    index = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
    repeat = index * study.repeats // len(splits)
    for width in (study.features, study.features // 2):
        models = [study.fit(X[train, :width], y[train]) for train, _ in splits]
        tested = zip(models, splits, strict=True)
        scores = np.vstack([model(X[test, :width]) for model, (_, test) in tested])
        lines = predictions(study, scores, group=groups[rows], label=y[rows], repeat=repeat)
        scores = models[rng.integers(len(models))](X_new[:, :width])
        new = predictions(study, scores, group=groups_new, label=y_new, repeat=0)
        yield lines, true_figures(new, study.classes)


def run_once(study: Study, rng: np.random.Generator) -> np.ndarray:
    """The truth, estimate, low and high end of each figure, and of the leads in the first two."""
    (lines, truth), (rival_lines, rival_truth) = simulate(study, rng)
    bootstrap = GroupBootstrap(lines, study.cross_validated, rng.integers(2**31))
    model, rival = (Resampled(own, study.classes, bootstrap) for own in (lines, rival_lines))
    keys = [*OVERALL, *(("sensitivity", label) for label in study.classes)]
    intervals, leads = model.intervals(), difference(model, rival)
    found = [[model.estimates[key], *intervals[key]] for key in keys]
    found += [[leads[key], *leads["intervals"][key]] for key in OVERALL]
    return np.column_stack([[*truth, *np.subtract(truth, rival_truth)[:2]], found]).T


def table_row(study: Study, runs: np.ndarray) -> str:
    """Coverage in percent and, in brackets, the mean width over 3.92 times the spread of error."""
    truth, estimate, low, high = runs.transpose(1, 0, 2)
    truth = truth.mean(0, keepdims=True) if study.cross_validated else truth
    coverage = ((low <= truth) & (truth <= high)).mean(0)
    width = (high - low).mean(0) / (3.92 * (estimate - truth).std(0))
    cells = [f"{100 * c:.1f} ({w:.1f})" for c, w in zip(coverage, width, strict=True)]
    cells[2:-2] = [", ".join(cells[2:-2])]
    return f"| {study} | {truth[:, 1].mean():.2f} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1, help="the constants were chosen on 0")
    options = parser.parse_args()
    print(f"| patients | study | true AUC | {' | '.join(COLUMNS)} |\n{'| --- ' * 8}|")
    for number, study in enumerate(studies()):
        rng = np.random.default_rng([options.seed, number])
        runs = np.array([run_once(study, rng) for _ in range(options.runs)])
        print(table_row(study, runs), flush=True)


if __name__ == "__main__":
    main()
