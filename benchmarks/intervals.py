"""How often the 95% intervals hold the truth, and how wide they are, in simulated studies.

Each run draws new patients, each with an offset of their own, and tests a classifier on them. The
truth is its figure on fresh patients: that of the one fitted model for a single hold-out, and
otherwise the mean over all runs' models.

    python benchmarks/intervals.py [locked] [leads] [bootstrap]

The first two parts take a few minutes each, and the last half an hour. docs/intervals.md gives
the range of each table.

Each cell is the coverage in percent and, in brackets, the mean width over the ideal one, which is
3.92 standard deviations of the estimate's error. A dash marks a difference whose interval comes,
in some runs or all, from another table's method. Patients are counted by class.

In `locked`, scores are normal in each class and the threshold lies midway. "Many" rows are 2 to 12
a patient. The lead is over a weaker, correlated score, and net benefit is at a threshold of 0.2.

In the other two, a plain study has 10 features, one row a patient, 5 folds, and a linear
discriminant that weighs the classes equally. A lead is over the same model on half of the
features, or over a twin with all of them and as many of noise. Other studies differ in:

    many rows       2 to 12 rows a patient, correlated at 0.8
    SVM, logistic   a class-weighted quadratic SVM or logistic regression
    unweighted      a discriminant that follows the classes' frequencies
    mixed labels    positive patients have negative rows too
    hold-out        30% of the patients are tested, or 20% with three classes
    hidden          that share of the positive patients look negative
    by group        the figures are those of patients, not rows
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from featurekit.classifiers import KernelSVM
from featurekit.evaluation import Question, StratifiedGroupSplit
from featurekit.evaluation._statistics.bootstrap import difference
from featurekit.evaluation._statistics.calibration import calibration, net_benefit
from featurekit.evaluation._statistics.intervals import Resampled
from featurekit.evaluation._statistics.metrics import by_group
from featurekit.evaluation._statistics.resampling import GroupBootstrap
from featurekit.evaluation._statistics.standard import Terms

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


def simulate(
    study: Study, rng: np.random.Generator, twin: bool = False
) -> Iterator[tuple[pd.DataFrame, list[float]]]:
    """The test predictions and true figures of the model, then of a rival on half the features.

    A ``twin`` follows, which has all the features and as many of noise.
    """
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
    views = [(X[:, :width], X_new[:, :width]) for width in (study.features, study.features // 2)]
    if twin:
        sides = (X, groups), (X_new, groups_new)
        views.append(tuple(np.c_[x, rng.normal(size=x.shape)[owners]] for x, owners in sides))
    for X, X_new in views:
        models = [study.fit(X[train], y[train]) for train, _ in splits]
        tested = zip(models, splits, strict=True)
        scores = np.vstack([model(X[test]) for model, (_, test) in tested])
        lines = predictions(study, scores, group=groups[rows], label=y[rows], repeat=repeat)
        scores = models[rng.integers(len(models))](X_new)
        new = predictions(study, scores, group=groups_new, label=y_new, repeat=0)
        yield lines, true_figures(new, study.classes)


def run_once(study: Study, rng: np.random.Generator) -> np.ndarray:
    """The truth, estimate, low and high end of each figure, and of the leads in the first two."""
    (lines, truth), (rival_lines, rival_truth) = simulate(study, rng)
    bootstrap = GroupBootstrap(lines, study.cross_validated, rng.integers(2**31))
    model, rival = (Resampled(own, study.classes, bootstrap) for own in (lines, rival_lines))
    keys = [*OVERALL, *(("sensitivity", label) for label in study.classes)]
    intervals, leads = model.intervals(), difference(model, rival)
    found = [[model.estimates[key], *intervals[key].bounds] for key in keys]
    for key in OVERALL:  # Other leads have a table of their own.
        is_resampled = leads["methods"][key] in ("bootstrap", "identical")
        found.append([leads[key], *leads["intervals"][key]] if is_resampled else [np.nan] * 3)
    return np.column_stack([[*truth, *np.subtract(truth, rival_truth)[:2]], found]).T


def cells_of(runs: np.ndarray, mean_truth: bool) -> list[str]:
    """Coverage in percent and, in brackets, the mean width over 3.92 times the spread of error."""
    truth, estimate, low, high = runs.transpose(1, 0, 2)
    truth = truth.mean(0, keepdims=True) if mean_truth else truth
    coverage = ((low <= truth) & (truth <= high)).mean(0)
    width = (high - low).mean(0) / (3.92 * (estimate - truth).std(0))
    pairs = zip(coverage, width, strict=True)
    return ["–" if np.isnan(w) else f"{100 * c:.1f} ({w:.1f})" for c, w in pairs]


def bootstrap_table(n_runs: int, seed: int) -> Iterator[str]:
    yield f"| patients | study | true AUC | {' | '.join(COLUMNS)} |\n{'| --- ' * 8}|"
    for number, study in enumerate(studies()):
        rng = np.random.default_rng([seed, number])
        runs = np.array([run_once(study, rng) for _ in range(n_runs)])
        cells = cells_of(runs, study.cross_validated)
        cells[2:-2] = [", ".join(cells[2:-2])]
        yield f"| {study} | {runs[:, 0, 1].mean():.2f} | {' | '.join(cells)} |"


def lead_studies() -> Iterator[Study]:
    for patients, signal in product([(53, 7), (30, 30)], ("none", "weak", "strong")):
        yield Study(patients, signal, signal != "none")
    yield Study((190, 10), "strong", False)
    yield Study((190, 10), "very strong", False, hidden=0.25)
    yield Study((500, 500), "none", False)
    yield Study((500, 500), "strong", False)
    yield Study((100, 100), "strong", False, features=200)
    yield Study((50, 50), "very strong", False, features=1000)
    yield Study((52, 8), "strong", True, mixed=True)
    yield Study((90, 10), "strong", True, test_size=0.3, repeats=5)
    yield Study((40, 40), "strong", False, "SVM")
    yield Study((7, 7, 7), "strong", False)


def run_leads(study: Study, rng: np.random.Generator) -> np.ndarray:
    """The same four rows, for the leads in AUC and in balanced accuracy over each rival."""
    groups, found = pd.RangeIndex(sum(study.patients)), []
    (model, truth), *rivals = (
        (Terms(lines, study.classes, groups), figures)
        for lines, figures in simulate(study, rng, twin=True)
    )
    for at, (rival, rival_truth) in product((1, 0), rivals):
        key = OVERALL[at]
        lead, gap = model.lead(rival, key, True), model.figures[key][0] - rival.figures[key][0]
        found.append([truth[at] - rival_truth[at], gap, *(lead.bounds if lead else [np.nan] * 2)])
    return np.transpose(found)


def leads_table(n_runs: int, seed: int) -> Iterator[str]:
    titles = [f"{m}, over {r}" for m in ("AUC", "balanced") for r in ("half", "twin")]
    yield f"| patients | study | signal | {' | '.join(titles)} |\n{'| --- ' * 7}|"
    for number, study in enumerate(lead_studies()):
        rng = np.random.default_rng([seed, number])
        runs = np.array([run_leads(study, rng) for _ in range(n_runs)])
        yield f"| {study} | {study.signal} | {' | '.join(cells_of(runs, True))} |"


@dataclass(frozen=True)
class Locked:
    """A locked model whose scores are normal in each class, with true probabilities.

    Its threshold lies midway between the classes. Rows of a patient are correlated at 0.64. An
    outside score is correlated with it at 0.7, and parts the classes by 0.8 of the distance.
    With ``mixed``, half of a positive patient's further rows are negative.
    """

    patients: tuple[int, int]
    auc: float
    rows: str

    @property
    def distance(self) -> float:
        return np.sqrt(2) * special.ndtri(self.auc)

    def draw(self, rng: np.random.Generator, random_classes: bool = False) -> list[pd.DataFrame]:
        """The predictions of the model and of the outside score."""
        n, prevalence = sum(self.patients), self.patients[1] / sum(self.patients)
        groups = np.repeat(np.arange(n), 1 if self.rows == "one" else rng.integers(2, 13, n))
        y = rng.random(n) < prevalence if random_classes else np.arange(n) >= self.patients[0]
        y = y[groups].astype(int)
        if self.rows == "mixed":
            y[(np.diff(groups, prepend=-1) == 0) & (rng.random(len(y)) < 0.5)] = 0
        noise = 0.8 * rng.normal(size=(2, n))[:, groups] + 0.6 * rng.normal(size=(2, len(y)))
        own = self.distance * (y - 0.5) + noise[0]
        outside = 0.8 * self.distance * (y - 0.5) + 0.7 * noise[0] + np.sqrt(0.51) * noise[1]
        risk = special.expit(self.distance * own + special.logit(prevalence))
        facts = {"group": groups, "label": y, "repeat": 0, "fold": 0, "probability_1": risk}
        return [
            pd.DataFrame(facts | {"score_0": -s, "score_1": s, "predicted": (s > 0).astype(int)})
            for s in (own, outside)
        ]

    def run(self, rng: np.random.Generator) -> np.ndarray:
        """The four rows for AUC, sensitivity, specificity, balanced accuracy, and the lead."""
        both, right = self.draw(rng), special.ndtr(self.distance / 2)
        model, rival = (Terms(own, [0, 1], pd.RangeIndex(sum(self.patients)), 1) for own in both)
        truths = {"auc": self.auc, "sensitivity": right, "specificity": right, OVERALL[0]: right}
        found = [
            [truth, model.figures[key].value, *_bounds(model, both[0], key)]
            for key, truth in truths.items()
        ]
        lead = self.auc - special.ndtr(0.8 * self.distance / np.sqrt(2))
        gap = model.figures["auc"].value - rival.figures["auc"].value
        return np.transpose([*found, [lead, gap, *model.lead(rival, "auc", False).bounds]])

    def run_probabilities(self, rng: np.random.Generator) -> np.ndarray:
        """The same for PPV, NPV, the Brier score, slope, intercept, and net benefit at 0.2."""
        lines, right = self.draw(rng, random_classes=True)[0], special.ndtr(self.distance / 2)
        ill, scores = self.patients[1] / sum(self.patients), np.linspace(-9, 9, 18001)
        sick, well = (
            share * stats.norm.pdf(scores, sign * self.distance / 2) / 1000
            for share, sign in ((ill, 1), (1 - ill, -1))
        )
        risk, hits, cleared = sick / (sick + well), ill * right, (1 - ill) * right
        truths = {"ppv": hits / (hits + 1 - ill - cleared), "npv": cleared / (cleared + ill - hits)}
        model = Terms(lines, [0, 1], pd.RangeIndex(sum(self.patients)))
        found = [
            [truth, model.figures[name, 1].value, *_bounds(model, lines, (name, 1))]
            for name, truth in truths.items()
        ]
        own = calibration(lines, [1])["1"]
        for name, truth in {"brier": sick @ (1 - risk), "slope": 1, "intercept": 0}.items():
            found.append([truth, own[name], *own["intervals"][name]])
        curve = net_benefit(
            lines, lines["label"].to_numpy() == 1, lines["probability_1"].to_numpy()
        )
        return np.transpose([*found, [(sick - well / 4) @ (risk >= 0.2), *curve.loc[0.2][:3]]])


def _bounds(model: Terms, lines: pd.DataFrame, key: Any) -> list[float]:
    """What a result would hold. The bootstrap is slow, and so is run only where it is needed."""
    if found := model.interval(key):
        return found.bounds
    resampled = Resampled(lines.assign(role="headline"), [0, 1], GroupBootstrap(lines, False), 1)
    return resampled.intervals()[key].bounds


def locked_table(n_runs: int, seed: int) -> Iterator[str]:
    sizes, aucs = ((30, 30), (300, 30), (200, 200)), (0.7, 0.9)
    ranked = [Locked(*each) for each in product(sizes, aucs, ("one", "many"))]
    ranked += [Locked((30, 30), 0.97, rows) for rows in ("one", "many")]
    ranked += [Locked((30, 30), 0.9, "mixed")]
    stated = [Locked(n, 0.85, rows) for n, rows in product([(55, 45), (240, 60)], ("one", "many"))]
    for titles, designs, run in (
        ("AUC | sensitivity | specificity | balanced | lead in AUC", ranked, Locked.run),
        ("PPV | NPV | Brier | slope | intercept | net benefit", stated, Locked.run_probabilities),
    ):
        yield f"\n| patients | rows | true AUC | {titles} |\n{'| --- ' * (titles.count('|') + 4)}|"
        for number, design in enumerate(designs):
            rng = np.random.default_rng([seed, number])
            cells = cells_of(np.array([run(design, rng) for _ in range(2 * n_runs)]), False)
            patients = " + ".join(map(str, design.patients))
            yield f"| {patients} | {design.rows} | {design.auc} | {' | '.join(cells)} |"


def main() -> None:
    tables = {"locked": locked_table, "leads": leads_table, "bootstrap": bootstrap_table}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--runs", type=int, default=500, help="locked takes twice as many")
    parser.add_argument(
        "--seed", type=int, default=1, help="the constants were chosen on 0; for leads, on 0 to 2"
    )
    options = parser.parse_args()
    for part in options.parts:
        for line in tables[part](options.runs, options.seed):
            print(line, flush=True)


if __name__ == "__main__":
    main()
