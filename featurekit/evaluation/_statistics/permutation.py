"""A permutation test that moves labels between whole groups."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.progress import progress
from featurekit.evaluation._models import FoldResult
from featurekit.evaluation._plan import make_plan
from featurekit.evaluation._trial import Trial


def shuffle_between_groups(
    y: np.ndarray, groups: np.ndarray, rng: np.random.Generator, within: np.ndarray | None = None
) -> np.ndarray:
    """Shuffle the labels of whole groups. A group with several labels moves once for each.

    With ``within``, labels move only among groups that share a value of it, such as a given fold.
    """
    strata = np.zeros(len(y), int) if within is None else within
    frame = pd.DataFrame({"stratum": strata, "group": groups, "label": y})
    unit = frame.groupby(list(frame), sort=False).ngroup().to_numpy()
    first = np.unique(unit, return_index=True)[1]
    labels = y[first]
    for stratum in np.unique(strata):
        members = strata[first] == stratum
        labels[members] = rng.permutation(labels[members])
    return labels[unit]


def permutation_test(trial: Trial, folds: list[FoldResult]) -> dict[str, Any]:
    """Refit the headline, networks included, on shuffles of the labels within any sites."""
    cases, observed = trial.cases, trial.balanced_accuracy(folds, trial.headline)
    if not trial.protocol.nested:
        trial = replace(trial, models=trial.models.headline_only())
    strata = np.full(len(cases), -1)
    for split in trial.plan.splits:
        if trial.plan.is_fixed and split.repeat == 0:
            strata[split.test] = split.fold
    if cases.sites is not None:  # A model that only tells the sites apart then gains nothing.
        strata = pd.factorize(pd.MultiIndex.from_arrays([strata, cases.sites]))[0]
    rng, null = np.random.default_rng(trial.protocol.seed), []
    for _ in progress(range(trial.protocol.permutations), "Permutations", unit="shuffle"):
        shuffled = cases.assign(
            label=shuffle_between_groups(cases.labels, cases.groups, rng, strata)
        )
        again = replace(trial, cases=shuffled, plan=make_plan(shuffled, trial.protocol))
        null.append(again.balanced_accuracy(again.run(), trial.headline))
    p_value = (1 + sum(value >= observed - 1e-12 for value in null)) / (len(null) + 1)
    return {"metric": "balanced_accuracy", "null": null, "p_value": p_value}
