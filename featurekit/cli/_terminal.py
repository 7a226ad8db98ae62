"""Results as they are printed. Names from users' files are never read as markup."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from featurekit.classifiers import KERNELS
from featurekit.evaluation import Evaluation


def console() -> Console:
    # Piped output has no width to fit, and a cut-off name or figure would be lost.
    width = None if Console().is_terminal else 200
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=False, width=width)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table whose floats are fractions."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(_cell(value) for value in row))
    print(f"\n{title}")
    console().print(table)


def _cell(value: Any) -> str:
    if value is None or value != value:
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def with_interval(result: dict[str, Any], metric: str, sign: str = "") -> str:
    low, high = result["intervals"][metric]
    return f"{result[metric]:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def show_evaluation(evaluation: Evaluation) -> None:
    """Print the tables, and last, where the eye falls, what they are worth."""
    summary = evaluation.summary
    results = {result["model"]: result for result in summary["results"]}
    grid = [s for s in ("shannon", "fuzzy") if all(f"{s}/{k}" in results for k in KERNELS)]
    if grid:
        metrics = {"accuracy": "accuracy", "balanced_accuracy": "balanced"}
        rows = [
            [f"{selector}, {name}", *(results[f"{selector}/{k}"][metric] for k in KERNELS)]
            for metric, name in metrics.items()
            for selector in grid
        ]
        show_table("Selectors and kernels", ["", *(k.replace("_", "\n") for k in KERNELS)], rows)

    listed = [
        [model, r["accuracy"], with_interval(r, "balanced_accuracy"), r["macro_f1"], r["auc"]]
        for model, r in results.items()
        if model == summary["headline"] or model.split("/")[0] not in grid
    ]
    listed += [
        [model, None, "not measured", None, None] for model in summary.get("not_measured", {})
    ]
    show_table("Models", ["", "accuracy", "balanced (95%)", "macro-F1", "AUC"], listed)

    headline = evaluation.headline
    classes = [
        [name, with_interval(c, "sensitivity"), c["specificity"], c["auc"]]
        for name, c in headline["per_class"].items()
    ]
    for name, r in (("overall", headline), ("overall, by group", headline["per_group"])):
        classes.append([name, with_interval(r, "sensitivity"), r["specificity"], r["auc"]])
    show_table(summary["headline"], ["", "sensitivity (95%)", "specificity", "AUC"], classes)

    published = summary.get("published", {})
    if beside := [[m, results[m]["accuracy"], a] for m, a in published.items() if m in results]:
        show_table("Accuracy beside the paper's", ["", "here", "published"], beside)
    print()
    show_words(evaluation)


def show_words(evaluation: Evaluation) -> None:
    """Print the sentences that head the report."""
    out = console()
    for sentence in evaluation.summary["sentences"]:
        out.print(sentence, style="bold", soft_wrap=True)
    for warning in evaluation.warnings:
        out.print(f"Warning: {warning}", style="yellow", soft_wrap=True)
    for note in evaluation.summary["notes"]:
        out.print(f"Note: {note}", soft_wrap=True)
