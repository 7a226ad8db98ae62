"""What a reviewer of a cohort study asks for: sites, folds, predictive values and net benefit."""

from typing import Any

import numpy as np
import pandas as pd

from featurekit.evaluation import Evaluation

_PREVALENCES = (0.01, 0.05, 0.2, 0.5)


def site_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Each tested site's figures and size."""
    lines = evaluation.lines()
    return [
        {
            "name": name,
            "figures": figures,
            "groups": (own := lines[lines["site"] == name])["group"].nunique(),
            "rows": own.index.nunique(),
        }
        for name, figures in evaluation.sites.items()
    ]


def sites_were_trained_on(evaluation: Evaluation) -> bool:
    """Whether some fold has rows of one site on both of its sides."""
    sites = evaluation.cases.sites
    splits = (
        [] if sites is None else [(sites[s.train], sites[s.test]) for s in evaluation.plan.splits]
    )
    return any(np.isin(test, train).any() for train, test in splits)


def fold_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Each fold's figures, under its number or its site, with any choice of its inner folds."""
    rows, sites = evaluation.by_fold.to_dict("records"), evaluation.cases.sites
    for row, split, fold in zip(rows, evaluation.plan.splits, evaluation.folds, strict=True):
        name = f"{split.fold}" + (f", repeat {split.repeat}" if rows[-1]["repeat"] else "")
        if evaluation.protocol.split == "site" and sites is not None:
            name += f": {sites[split.test[0]]}"
        row |= {"name": name, "choice": fold.choice}
    return rows


def other_prevalences(evaluation: Evaluation) -> list[dict[str, float]]:
    """For two classes, the predictive values that Bayes' rule gives in other populations."""
    if (positive := evaluation.question.positive) is None:
        return []
    figures = evaluation.headline["per_class"][positive]
    sensitivity, specificity = figures["sensitivity"], figures["specificity"]
    ill = pd.Series(_PREVALENCES)
    hits, false_alarms = ill * sensitivity, (1 - ill) * (1 - specificity)
    ppv, npv = hits / (hits + false_alarms), (1 - ill) * specificity / (1 - hits - false_alarms)
    return pd.DataFrame({"prevalence": ill, "ppv": ppv, "npv": npv}).to_dict("records")
