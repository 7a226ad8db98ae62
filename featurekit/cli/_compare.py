"""``featurekit compare``."""

from typing import Any

from featurekit.cli._commands import CompareOptions
from featurekit.cli._output import say
from featurekit.cli._terminal import show_messages, show_table, with_interval
from featurekit.evaluation import Message, compare


def run(options: CompareOptions) -> None:
    found = compare(
        options.first,
        options.second,
        first_model=options.first_model,
        second_model=options.second_model,
    )
    say(_verdict(found))
    splits = found["first"]["split"], found["second"]["split"]
    if splits[0] != splits[1]:
        text = (
            f"The runs use different splits ({splits[0]} and {splits[1]}), so the difference is "
            "not the models' alone."
        )
        show_messages([Message("different_splits", "warning", text)])
    _show_differences(found, options)


def _verdict(found: dict[str, Any]) -> str:
    """Which model has the higher AUC, if either clearly has, and the two paired tests."""
    first, second, difference = (found[key] for key in ("first", "second", "difference"))
    where, pooled = "", ""
    if difference["within_site"]:
        first, second, difference = (each["within_site"] for each in (first, second, difference))
        where, pooled = " within sites", ", with sites pooled"

    low, high = difference["intervals"]["auc"]
    if low > 0:
        verdict = f"The first model has the higher AUC{where}"
    elif high < 0:
        verdict = f"The second model has the higher AUC{where}"
    else:
        verdict = f"The two models do not clearly differ in AUC{where}"
    return (
        f"{verdict}: {first['auc']:.3f} for the first and {second['auc']:.3f} for the second, "
        f"p = {found['auc_p_value']:.3g} by a paired test ({difference['methods']['auc']}).\n"
        f"For balanced accuracy{pooled}, a paired test that swaps whole groups gives "
        f"p = {found['p_value']:.3g}."
    )


def _show_differences(found: dict[str, Any], options: CompareOptions) -> None:
    first, second, difference = (found[key] for key in ("first", "second", "difference"))
    within = difference["within_site"]
    pooled = ", sites pooled" if within else ""
    rows = [
        [metric + pooled, first[metric], second[metric], with_interval(difference, metric, "+")]
        for metric in difference["intervals"]
    ]
    if within:
        aucs = (each["within_site"]["auc"] for each in (first, second))
        rows.insert(0, ["auc within sites", *aucs, with_interval(within, "auc", "+")])
    title = f"{found['n_images']:,} rows from {found['n_groups']:,} groups"
    names = [f"{options.first}\n{first['model']}", f"{options.second}\n{second['model']}"]
    show_table(title, ["", *names, "difference (95%)"], rows)
