"""What ComBat did: the new sites that it adapted to, and how well the site can still be told."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from featurekit._core.estimators import walk
from featurekit._core.fitting import Fitter
from featurekit.classifiers import predict_kernels
from featurekit.selection import ComBat, adaptation_warnings, adapted_sites

# ComBat evens out what a linear model can see. Much else of a site may be left.
_KERNELS = {"linear": "linear", "gaussian": "medium_gaussian"}
_TIMES = ("before", "after")


class Harmonised(NamedTuple):
    """One fold. ``guesses`` has each test row's ``site``, and that told by each SVM."""

    adapted: list[str]
    guesses: pd.DataFrame | None


def describe_harmonisation(models: Any, headline: Any, fitter: Fitter) -> Harmonised | None:
    """Of the models that ``fitter`` fitted. None if they have no ComBat."""
    if not any(isinstance(part, ComBat) for part in walk(models)):
        return None
    return Harmonised(adapted_sites(models, fitter.rows[1]), _guess_sites(headline, fitter))


def _guess_sites(model: Any, fitter: Fitter) -> pd.DataFrame | None:
    """From what the fitted steps took and gave. A site that training lacks cannot be told."""
    steps = (fitter.sides_of(part) for part in walk(model) if isinstance(part, ComBat))
    if not (blocks := list(filter(None, steps))):
        return None
    train, test = (rows["site"].to_numpy(str) for rows in fitter.rows)
    if not (seen := np.isin(test, train)).any() or len(set(train)) < 2:
        return None
    guesses = {"site": test[seen]}
    for when, sides in zip(_TIMES, zip(*blocks, strict=True), strict=True):
        X_train, X_test = map(np.hstack, zip(*sides, strict=True))
        found = predict_kernels(
            X_train, train, X_test[seen], kernels=_KERNELS.values(), class_weight="balanced"
        )
        guesses |= {f"{name}_{when}": found[kernel][0] for name, kernel in _KERNELS.items()}
    return pd.DataFrame(guesses)


def summarise_harmonisation(folds: Sequence[Any]) -> dict[str, Any] | None:
    """``harmonisation`` in results.json. ``site_told`` has balanced accuracies."""
    if not (found := [fold.harmonised for fold in folds if fold.harmonised]):
        return None
    frames, told = [one.guesses for one in found if one.guesses is not None], None
    if (
        frames
        and (n_sites := (lines := pd.concat(frames, ignore_index=True))["site"].nunique()) > 1
    ):
        are_right = lines.drop(columns="site").eq(lines["site"], axis=0)
        told = are_right.groupby(lines["site"].array).mean().mean().to_dict() | {
            "chance": 1 / n_sites
        }
    return {"adapted_sites": sorted({s for one in found for s in one.adapted}), "site_told": told}


def harmonisation_warnings(folds: Sequence[Any]) -> list[str]:
    summary = summarise_harmonisation(folds)
    return adaptation_warnings(summary["adapted_sites"]) if summary else []


def harmonisation_notes(folds: Sequence[Any]) -> list[str]:
    summary = summarise_harmonisation(folds)
    if summary is None or summary["site_told"] is None:
        return []
    text = (
        "From the features, a linear SVM tells a test row's site with a balanced accuracy of "
        "{linear_before:.1%} before ComBat and {linear_after:.1%} after it, and a Gaussian SVM "
        "with {gaussian_before:.1%} and {gaussian_after:.1%}. Chance is {chance:.1%}."
    )
    return [text.format(**summary["site_told"])]
