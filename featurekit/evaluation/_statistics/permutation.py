"""A permutation test that moves labels between whole groups."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.progress import progress
from featurekit.evaluation._cases import Cases
from featurekit.evaluation._folds import Runner, balanced_accuracy
from featurekit.evaluation._models import Rows
from featurekit.evaluation._plan import Protocol, make_plan


def shuffle_between_groups(
    y: np.ndarray, groups: np.ndarray, rng: np.random.Generator, within: np.ndarray | None = None
) -> np.ndarray:
    """Deal the groups' labels out anew. A group with several labels moves once for each.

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


def permutation_test(
    runner: Runner, rows: Rows, cases: Cases, protocol: Protocol, observed: float, n: int
) -> dict[str, Any]:
    """Refit the headline, networks included, on ``n`` shuffles of the labels."""
    assert cases.groups is not None
    if not runner.nested:
        runner = replace(runner, models=runner.models.headline_only())
    given = cases.splits if protocol.split == "given" else cases.folds
    rng = np.random.default_rng(protocol.seed)
    null = []
    for _ in progress(range(n), "Permutations", unit="shuffle"):
        y = shuffle_between_groups(cases.y, cases.groups, rng, given)
        splits = make_plan(replace(cases, y=y), protocol).splits
        results = runner.run(replace(rows, y=y), splits)
        null.append(float(balanced_accuracy(y, splits, results, runner.headline)))
    p_value = (1 + sum(value >= observed - 1e-12 for value in null)) / (n + 1)
    return {"metric": "balanced_accuracy", "null": null, "p_value": p_value}
