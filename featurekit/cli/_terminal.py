"""Results as they are printed. Names from users' files are never read as markup."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from featurekit._core.text import as_heading, counted
from featurekit.cli._output import printable, say
from featurekit.evaluation import Evaluation, Message

_STYLES = {"result": "bold", "warning": "yellow", "note": None}
_TITLES = {"auc": "AUC", "balanced_accuracy": "balanced accuracy"}
# The simpler models that stand beside the headline without --verbose.
_MAIN_CONTROLS = (
    "alone/clinical",
    "control/size",
    "control/majority",
    "control/thumbnail",
    "control/lungs_blanked",
    "control/lesion_blanked",
)


def console() -> Console:
    # Piped output has no width to fit, and a cut-off name or figure would be lost.
    width = None if Console().is_terminal else 200
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=False, width=width)


def show_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[Any]], *, narrow: bool = False
) -> None:
    """Print a table whose floats are fractions. A ``narrow`` one has less between its columns."""
    padding = (0, 1, 0, 0) if narrow else (0, 1)
    table = Table(box=box.SIMPLE_HEAD, padding=padding, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(*(_cell(value) for value in row))
    say(f"\n{title}")
    console().print(table)


def column_title(name: str) -> str:
    """A column of answers as it is printed. That of a class's probability goes by the class."""
    of_class = name.removeprefix("probability_")
    return name if of_class == name else as_heading(of_class)


def _cell(value: Any) -> str:
    if value is None or value != value:
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else printable(value).replace("\n", " ")


def with_interval(result: Any, metric: str, sign: str = "") -> str:
    if result is None or result[metric] != result[metric]:
        return "–"
    low, high = result["intervals"][metric]
    return f"{result[metric]:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})"


def _show_cohort_study(evaluation: Evaluation) -> None:
    """The figures by site, and the best features of a table or beside clinical columns."""
    sites = evaluation.sites
    if sites:
        counts = evaluation.lines().groupby("site")["group"].nunique()
        rows = [
            [name, counts[name], r["accuracy"], r["balanced_accuracy"], with_interval(r, "auc")]
            for name, r in sites.items()
        ]
        noun = "patients" if evaluation.cases.by_patient else "groups"
        show_table("By site", ["", noun, "accuracy", "balanced", "AUC (95%)"], rows)
    choices = [fold.choice for fold in evaluation.folds if fold.choice]
    if choices:
        show_table("The inner folds' choices", ["fold", "model"], enumerate(choices))
    if evaluation.features is not None and (evaluation.data is None or evaluation.cases.clinical):
        header = ["block", "feature", "entropy score", "share of folds kept", "higher in"]
        show_table("Best features", header, evaluation.features.iloc[:5, :5].to_numpy())


def _show_models(evaluation: Evaluation) -> None:
    """The selectors and kernels, and then the headline among the others. Any sites come first."""
    headline, hidden = evaluation.headline, evaluation.duplicates
    has_sites = headline["within_site"] is not None
    grid: dict[str, dict[str, Any]] = evaluation.distinct_grid
    in_grid: list[Any] = [result for row in grid.values() for result in row.values()]
    pooled = "pooled " if has_sites else ""
    if len(in_grid) > 1:
        rows = [
            [f"{selector}, AUC within sites", *(r["within_site"]["auc"] for r in row.values())]
            for selector, row in grid.items()
            if has_sites
        ]
        rows += [
            [f"{selector}, {pooled}{name}", *(result[metric] for result in row.values())]
            for metric, name in {"accuracy": "accuracy", "balanced_accuracy": "balanced"}.items()
            for selector, row in grid.items()
        ]
        kernels = [kernel.replace("_", "\n") for kernel in next(iter(grid.values()))]
        show_table("Selectors and kernels", ["", *kernels], rows)

    listed = [
        [
            r["model"],
            *([with_interval(r["within_site"], "auc")] if has_sites else []),
            r["accuracy"],
            with_interval(r, "balanced_accuracy"),
            r["macro_f1"],
            r["auc"],
        ]
        for r in evaluation.models
        if r is headline or (r not in in_grid and r["model"] not in hidden)
    ]
    header = [pooled + name for name in ("accuracy", "balanced (95%)", "macro-F1", "AUC")]
    header = ["AUC within sites (95%)", *header] if has_sites else header
    listed += [[name, None, "not measured"] for name in evaluation.experiment.not_measured]
    show_table("Models", ["", *header], listed)


def _show_scores(evaluation: Evaluation) -> None:
    """The outside scores, and the calibration."""
    rows = [
        [
            name + where,
            *(with_interval(own[side], "auc") for side in ("headline", "score")),
            with_interval(own["difference"], "auc", "+"),
            f"{own['difference']['auc_p_value']:.3g}",
        ]
        for name, entry in evaluation.against.items()
        for where, own in (
            (", within sites", entry["within_site"]),
            (", pooled" if entry["within_site"] else "", entry),
        )
        if own
    ]
    if rows:
        header = ["", "the model's AUC", "the score's AUC", "difference (95%)", "p"]
        show_table("Against outside scores", header, rows)
    model = evaluation.with_probabilities
    if model:
        rows = [
            [name, *(with_interval(own, metric) for metric in own["intervals"])]
            for name, own in (model["calibration"] or {}).items()
            if evaluation.question.positive in (None, name)
        ]
        title = "Calibration" + (", with sites pooled" if evaluation.sites else "")
        show_table(title, ["class", "Brier score (95%)", "slope", "intercept"], rows)


def show_written(paths: Sequence[Path], out: Path) -> None:
    *most, last = (path.name for path in paths)
    say(f"\nWrote {', '.join(most)} and {last} to {out}, with each chart and table as a file")


def show_verdict(messages: Iterable[Message], verbose: bool) -> None:
    """Print what every study opens with: its results in words, and then its warnings.

    Notes wait for ``verbose``, except those that count rows which were left out.
    """
    show_messages(each for each in messages if verbose or each.level != "note" or each.count)


def show_what_is_hidden(messages: Iterable[Message], verbose: bool, has_tables: bool) -> None:
    """Say what ``--verbose`` would add, if anything."""
    n_notes = sum(each.level == "note" and not each.count for each in messages)
    hidden = [counted(n_notes, "note")] if n_notes else []
    if has_tables:
        hidden.append("the full tables")
    if hidden and not verbose:
        say(f"\nAdd --verbose to print {' and '.join(hidden)}.")


def show_evaluation(evaluation: Evaluation, verbose: bool) -> None:
    """Print the verdict, the warnings and one small table. With ``verbose``, print every table."""
    group = "patient" if evaluation.cases.by_patient else "group"
    show_verdict(evaluation.messages, verbose)
    if verbose:
        _show_models(evaluation)
        _show_classes(evaluation, group)
        _show_cohort_study(evaluation)
        _show_scores(evaluation)
        _show_published(evaluation)
    else:
        _show_main_models(evaluation)
    say(f"\n{evaluation.question.describe(group)}")
    show_what_is_hidden(evaluation.messages, verbose, has_tables=True)


def _show_main_models(evaluation: Evaluation) -> None:
    """The one small table. Its first figure is the one by which the models are judged."""
    published = evaluation.experiment.published
    _, metric = evaluation.deciding(evaluation.headline)
    other = "balanced_accuracy" if metric == "auc" else "auc"
    if evaluation.headline["within_site"]:
        header = ["AUC within sites (95%)", f"pooled {_TITLES[other]}", "pooled accuracy"]
    else:
        header = [f"{_TITLES[metric]} (95%)", _TITLES[other], "accuracy"]

    rows = []
    for result in _main_models(evaluation):
        deciding = with_interval(*evaluation.deciding(result))
        rows.append([result["model"], deciding, result[other], result["accuracy"]])
    rows += [[name, "not measured", None, None] for name in evaluation.experiment.not_measured]
    if published:
        header.append("published accuracy")
        rows = [[*row, published.get(row[0])] for row in rows]
    show_table("Models", ["", *header], rows)


def _main_models(evaluation: Evaluation) -> list[Any]:
    """The headline, and then the models that a reader first holds it against."""
    headline = evaluation.headline
    of_sweep = {result["model"] for row in evaluation.grid.values() for result in row.values()}
    main = [headline]
    for result in evaluation.models:
        name, role = result["model"], result["role"]
        is_own_rival = role == "candidate" and name not in of_sweep
        is_published = name in evaluation.experiment.published
        is_wanted = is_own_rival or is_published or role == "holdout" or name in _MAIN_CONTROLS
        if is_wanted and name != headline["model"]:
            main.append(result)
    return main


def _show_classes(evaluation: Evaluation, group: str) -> None:
    """The headline's figures for each class, and overall."""
    headline = evaluation.headline
    rows = [
        [name, with_interval(figures, "sensitivity"), figures["specificity"], figures["auc"]]
        for name, figures in headline["per_class"].items()
    ]
    for name, r in (("overall", headline), (f"overall, by {group}", headline["per_group"])):
        if r is not None and evaluation.has_overall_sensitivity:
            rows.append([name, with_interval(r, "sensitivity"), r["specificity"], r["auc"]])
        elif r is not None:
            rows.append([name, None, None, r["auc"]])
    title = f"By class, for {headline['model']}"
    if evaluation.sites:
        title += ", with sites pooled"
    show_table(title, ["class", "sensitivity (95%)", "specificity", "AUC"], rows)


def _show_published(evaluation: Evaluation) -> None:
    accuracy = evaluation.results["accuracy"]
    rows = [
        [name, accuracy[name], published]
        for name, published in evaluation.experiment.published.items()
        if name in accuracy
    ]
    if rows:
        show_table("Accuracy beside the paper's", ["", "here", "published"], rows)


def show_messages(messages: Iterable[Message]) -> None:
    out = console()
    for message in messages:
        out.print(printable(message), style=_STYLES[message.level], soft_wrap=True)
