"""report.html: gathering what the template shows."""

import json
from pathlib import Path, PurePath
from typing import Any

import jinja2
import pandas as pd

from featurekit._core.text import as_heading, counted, in_a_sentence, rows_of_class
from featurekit.evaluation import CONTROL_ROLES, Evaluation
from featurekit.report import _charts, _cohort, _pictures, _tables
from featurekit.report._methods import methods

_METRICS = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auc": "AUC",
}


def render(evaluation: Evaluation, *, images: bool = True) -> str:
    """Return the report as one page that needs no network and runs no script.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate` or `validate`.
    images : bool
        If False, every picture of a patient is left out.

    Returns
    -------
    str
        The page's HTML.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from featurekit.classifiers import KernelSVM
    >>> from featurekit.evaluation import evaluate
    >>> "Confusion matrix" in render(evaluate(KernelSVM(), *load_iris(return_X_y=True)))
    True
    """
    return render_with(evaluation, charts(evaluation), images)


def charts(evaluation: Evaluation) -> dict[str, _charts.Chart]:
    """The page's charts, by the names of their files."""
    found = {"roc": _charts.roc_chart(evaluation)}
    if model := evaluation.with_probabilities:
        lines, only = evaluation.lines(model["model"]), evaluation.question.positive
        found["calibration"] = _charts.calibration_chart(lines, model, only)
    if (curve := evaluation.net_benefit) is not None:
        found["decision"] = _charts.decision_chart(evaluation, curve)
    scores = (
        [] if evaluation.kept_everything else _charts.entropy_charts(evaluation.folds[0].selection)
    )
    for kind, several in {"training": _training(evaluation), "scores": scores}.items():
        found |= {f"{kind}-{number}": chart for number, chart in enumerate(several, 1)}
    return {name: chart for name, chart in found.items() if chart}


def render_with(evaluation: Evaluation, drawn: dict[str, _charts.Chart], images: bool) -> str:
    """`render`, for one who has the `charts` already."""

    def of_kind(*kinds: str) -> list[_charts.Chart]:
        return [chart for name, chart in drawn.items() if name.startswith(kinds)]

    summary, headline = evaluation.summary, evaluation.headline
    lines, classes = evaluation.lines(), evaluation.classes
    data = evaluation.data if images else None
    mistakes = [
        {**line, "source": data and _pictures.mistake_source(data.images, row)}
        for row, line in _tables.worst_mistakes(lines, classes).iterrows()
    ]
    models = [result for result in evaluation.models if result["role"] not in CONTROL_ROLES]
    models = [result for result in models if result["model"] not in evaluation.duplicates]
    hidden = () if evaluation.has_overall_sensitivity else ("sensitivity", "specificity")
    return template("report.html").render(
        summary=summary,
        metrics={name: title for name, title in _METRICS.items() if name not in hidden},
        deciding=evaluation.deciding,
        unit=evaluation.cases.unit,
        group="patient" if evaluation.cases.by_patient else "group",
        cohort=evaluation.cohort,
        sites=_cohort.site_rows(evaluation),
        sites_were_trained_on=_cohort.sites_were_trained_on(evaluation),
        size_bands=evaluation.size_bands,
        folds=_cohort.fold_rows(evaluation),
        prevalences=_cohort.other_prevalences(evaluation),
        question=evaluation.question,
        decision=drawn.get("decision"),
        benefit=evaluation.net_benefit,
        predictive=evaluation.predictive_values,
        calibration=_tables.calibration_rows(evaluation),
        against=_tables.against_rows(evaluation),
        locked=evaluation.locked,
        development=_tables.development_rows(evaluation),
        n_tested_groups=lines["group"].nunique(),
        features=_tables.feature_rows(evaluation),
        headline=headline,
        chance=headline["chance"],
        models=sorted(models, key=lambda result: result is not headline),
        grid=evaluation.distinct_grid,
        controls=_tables.control_rows(evaluation),
        confusion=_tables.confusion(lines, classes),
        repeats=lines["repeat"].nunique(),
        curves=of_kind("roc", "calibration"),
        training=of_kind("training"),
        selection=[] if evaluation.kept_everything else _tables.selection_rows(evaluation),
        entropy=of_kind("scores"),
        segmentations=_pictures.segmentations(evaluation, lines) if images else [],
        heat_maps=_pictures.heat_maps(evaluation, lines) if images else [],
        masked=evaluation.segmenter is not None and evaluation.segmenter.roi == "mask",
        mistakes=mistakes,
        methods=methods(evaluation),
        settings=json.dumps(summary["settings"], indent=2, ensure_ascii=False),
    )


def _training(evaluation: Evaluation) -> list[_charts.Chart]:
    histories: dict[str, list[dict[str, list[float]]]] = {}
    for fold in evaluation.folds:
        for name, history in fold.history.items():
            histories.setdefault(name, []).append(history)
    return [chart for item in histories.items() for chart in _charts.training_charts(*item)]


def _figure(value: Any, metric: str = "accuracy", sign: bool = True) -> str:
    """AUC and loss as decimals, shares as percentages, and a dash for what is undefined."""
    if pd.isna(value):
        return "–"
    if metric in (
        "auc",
        "c_index",
        "uno_c_index",
        "log_loss",
        "score",
        "brier",
        "slope",
        "intercept",
    ):
        return f"{value:z.3f}".replace("-", "−")
    return f"{value:.1%}" if sign else f"{100 * value:.1f}"


def template(name: str) -> jinja2.Template:
    """One of the pages beside this file. Whatever it is given is written as text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "as_heading": as_heading,
        "counted": counted,
        "figure": _figure,
        "in_a_sentence": in_a_sentence,
        "rows_of_class": rows_of_class,
        "points": lambda gap: "–" if pd.isna(gap) else f"{100 * gap:+.1f}".replace("-", "−"),
        "signed": lambda gap, n=3: "–" if pd.isna(gap) else f"{gap:+z.{n}f}".replace("-", "−"),
        "number": lambda value: "–" if pd.isna(value) else f"{value:.4g}".replace("-", "−"),
        "p_value": lambda p: "< 0.001" if p < 0.001 else _figure(p, "score"),
        "quoted": lambda share: "–" if share is None else f"{share:.2%}",
        "thousands": "{:,.0f}".format,
        # The folders further up say nothing of the slice, and may name the user.
        "short_path": lambda path: "/".join(PurePath(path).parts[-2:]),
    }
    environment.tests["known"] = pd.notna
    return environment.get_template(name)
