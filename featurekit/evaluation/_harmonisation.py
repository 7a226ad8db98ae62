"""What ComBat did: the new sites that it adapted to, and how well the site can still be told."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from featurekit._cases.cases import Cases
from featurekit._cases.plan import Plan
from featurekit._core.messages import Message
from featurekit.classifiers import predict_kernels
from featurekit.evaluation._classifiers import Features
from featurekit.selection import adaptation_warnings

# ComBat evens out what a linear model can see. Much else of a site may be left.
_KERNELS = {"linear": "linear", "gaussian": "medium_gaussian"}


@dataclass(frozen=True, repr=False)
class Harmonised:
    """What ComBat did in one fold."""

    #: The sites whose effect it estimated from the test rows.
    adapted: Sequence[str] = ()
    #: Each test row's ``site``, and the one that each SVM took it for.
    guesses: pd.DataFrame | None = None


def guess_sites(
    before: Sequence[Features], after: Sequence[Features], sites: Features
) -> pd.DataFrame | None:
    """Tell each test row's site from the blocks that ComBat took, and from those that it gave.

    A site that training lacks cannot be told.
    """
    is_known = np.isin(sites.test, sites.train)
    if not is_known.any() or len(set(sites.train)) < 2:
        return None
    guesses = {"site": sites.test[is_known]}
    for when, blocks in {"before": before, "after": after}.items():
        train = np.hstack([block.train for block in blocks])
        test = np.hstack([block.test for block in blocks])[is_known]
        answers = predict_kernels(
            train, sites.train, test, kernels=_KERNELS.values(), class_weight="balanced"
        )
        for name, kernel in _KERNELS.items():
            guesses[f"{name}_{when}"], _ = answers[kernel]
    return pd.DataFrame(guesses)


def summarise_harmonisation(folds: Sequence[Harmonised]) -> dict[str, Any] | None:
    """``harmonisation`` in results.json. ``site_told`` has balanced accuracies."""
    if not folds:
        return None
    adapted = sorted({site for fold in folds for site in fold.adapted})
    guesses = [fold.guesses for fold in folds if fold.guesses is not None]
    told = _accuracies(pd.concat(guesses, ignore_index=True)) if guesses else None
    return {"adapted_sites": adapted, "site_told": told}


def _accuracies(guesses: pd.DataFrame) -> dict[str, float] | None:
    sites = guesses.pop("site")
    if sites.nunique() < 2:
        return None
    recalls = guesses.eq(sites, axis=0).groupby(sites).mean()
    return recalls.mean().to_dict() | {"chance": 1 / sites.nunique()}


def harmonisation_messages(
    summary: dict[str, Any] | None, cases: Cases, plan: Plan
) -> Iterator[Message]:
    """What a result must say of ComBat, given `summarise_harmonisation`."""
    if summary is None:
        return
    yield from adaptation_warnings(summary["adapted_sites"])
    if plan.trained.size and _sites_differ_in_class(cases):
        text = (
            "The sites differ in how common each class is. ComBat takes that difference for the "
            "scanner's, so it removes part of the disease's effect too. Compare with a run "
            "without it."
        )
        yield Message("combat_removes_disease", "warning", text)
    if summary["site_told"] is not None:
        text = (
            "From the features, a linear SVM tells a test row's site with a balanced accuracy of "
            "{linear_before:.1%} before ComBat and {linear_after:.1%} after it, and a Gaussian SVM "
            "with {gaussian_before:.1%} and {gaussian_after:.1%}. Chance is {chance:.1%}."
        )
        yield Message("site_told", "note", text.format(**summary["site_told"]))


def _sites_differ_in_class(cases: Cases) -> bool:
    """By a chi-squared test at 5%, which counts each patient once for each site and label."""
    patients = cases.facts()[["group", "site"]].assign(label=cases.labels).drop_duplicates()
    counts = patients.groupby(["site", "label"]).size().unstack(fill_value=0)
    return bool(stats.chi2_contingency(counts).pvalue < 0.05)
