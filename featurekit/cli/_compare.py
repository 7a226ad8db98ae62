"""``featurekit compare``."""

from featurekit.cli._commands import CompareOptions
from featurekit.cli._output import say
from featurekit.cli._terminal import show_table, with_interval
from featurekit.evaluation import compare


def run(options: CompareOptions) -> None:
    found = compare(
        options.first,
        options.second,
        first_model=options.first_model,
        second_model=options.second_model,
    )
    first, second = found["first"], found["second"]
    within = found["difference"]["within_site"]
    pooled = ", sites pooled" if within else ""
    rows = [
        [
            metric + pooled,
            first[metric],
            second[metric],
            with_interval(found["difference"], metric, "+"),
        ]
        for metric in found["difference"]["intervals"]
    ]
    if within:
        aucs = (each["within_site"]["auc"] for each in (first, second))
        rows.insert(0, ["auc within sites", *aucs, with_interval(within, "auc", "+")])
    title = f"{found['n_images']:,} rows from {found['n_groups']:,} groups"
    names = [f"{options.first}\n{first['model']}", f"{options.second}\n{second['model']}"]
    show_table(title, ["", *names, "difference (95%)"], rows)
    p_value, method = found["p_value"], (within or found["difference"])["methods"]["auc"]
    where = " within sites" if within else ""
    say(f"\nPaired test of the AUC{where} ({method}): p = {found['auc_p_value']:.3g}")
    say(f"Paired test of balanced accuracy{pooled}, swapping whole groups: p = {p_value:.3g}")
    if first["split"] != second["split"]:
        say(
            f"Warning: the runs use different splits ({first['split']} and {second['split']}), "
            "so the difference is not the models' alone."
        )
