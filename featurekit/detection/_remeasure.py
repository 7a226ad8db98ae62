"""Measuring the findings of `detect` again, once a person has corrected them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from featurekit._core.cache import Memory
from featurekit._core.lesions import CHECKSUM
from featurekit.datasets import Visit, list_visits
from featurekit.detection._detect import Detection, detection_of, ready
from featurekit.detection._studies import study_of

_OF_FILES = ["mask", "structure", CHECKSUM]  # Columns that a new run writes anew.


def remeasure_findings(
    nodules: str | os.PathLike[str],
    *,
    model: Any = "lidc",
    memory: Memory = None,
    n_jobs: int | None = None,
    **layout: Any,
) -> Detection:
    """Measure, score and draw the nodules of a table again. Nothing is searched for.

    Parameters
    ----------
    nodules : path
        A folder that `detect` wrote, its nodules.csv, or any other manifest of whole scans.
    model, memory, n_jobs, **layout
        As for `detect`.

    Returns
    -------
    Detection
        Each row keeps its ``lesion``, its ``nodule_score`` and the columns that you added.
    """
    visits = list_visits(nodules, **layout)
    if any(visit.lesions is None for visit in visits):
        raise ValueError(f"{nodules} lists no nodules: give a folder that featurekit wrote")
    model, detector = ready(model, None, memory)
    found = detection_of([study_of(visit) for visit in visits], model, detector, n_jobs)
    return replace(found, nodules=_with_own_columns(found.nodules, visits))


def _with_own_columns(measured: pd.DataFrame, visits: Sequence[Visit]) -> pd.DataFrame:
    given = [visits[place].rows for place in measured.index.unique()]
    if not given:
        return measured
    own = pd.concat(given).drop(columns=_OF_FILES, errors="ignore").set_axis(measured.index)
    of_another_model = own.filter(regex="^(probability|score)_|^(threshold|note)$")
    kept = own.columns.difference([*measured, *of_another_model], sort=False)
    return measured.assign(**own[kept], **own.filter(["lesion"]))
