"""Which values of a column are far from all that it has held."""

from typing import Any

import numpy as np
import pandas as pd


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def plausible_range(columns: pd.DataFrame, stretch: Any = 1) -> tuple[np.ndarray, np.ndarray]:
    """For each column of numbers, the bounds that a new row of the same kind will hardly pass.

    Each extreme is moved out by as far as it lies from the median, and further where that tail is
    long, the rows are few, or ``stretch`` is above 1. A positive column that is skewed is measured
    in ratios.

    >>> ages = pd.DataFrame({"age": np.linspace(40, 80, 101)})
    >>> [round(bound[0]) for bound in plausible_range(ages)]
    [20, 100]
    """
    marks = columns.quantile([0, 0.1, 0.5, 0.9, 1]).to_numpy(float)
    logs = np.log(marks)
    in_ratios = (marks[0] > 0) & (_skew(marks) * _skew(logs) > 1)
    lowest, low, median, high, highest = np.where(in_ratios, logs, marks)
    for_few_rows = np.sqrt(np.maximum(1, 100 / columns.count().to_numpy()))

    def room(extreme: np.ndarray, shoulder: np.ndarray) -> np.ndarray:
        reach = np.abs(extreme - median)
        tail = np.nan_to_num(np.clip((reach / np.abs(shoulder - median)) ** 2 / 4, 1, 8), nan=1)
        return np.maximum(reach * tail, (highest - lowest) / 4) * for_few_rows * stretch

    bounds = np.array([lowest - room(lowest, low), highest + room(highest, high)])
    lower, upper = np.where(in_ratios, np.exp(bounds), bounds)
    return lower, upper


def _skew(marks: np.ndarray) -> np.ndarray:
    return (marks[4] - marks[2]) / (marks[2] - marks[0])
