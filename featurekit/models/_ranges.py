"""Noticing values in a table that a model was not trained for."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._core.cells import as_numbers
from featurekit._core.ranges import plausible_range
from featurekit._core.text import listing

_CROWD = 300  # More columns than this get three times the room.


class RangeCheck(BaseEstimator):
    """Flag the rows of a table that hold a value far outside its column's range in training.

    Where most patients lie outside what was usual, as they do in other units, all rows are flagged.

    Attributes
    ----------
    columns_ : list
        The columns of numbers that varied in training.
    low_, high_ : ndarray of shape (columns,)
        The accepted range.
    marks_ : ndarray of shape (4, columns)
        The lowest value, the 2.5th and 97.5th percentiles, and the highest. NaN where unknown.

    Examples
    --------
    >>> check = RangeCheck().fit(pd.DataFrame({"age": range(40, 86)}))
    >>> check.flags(pd.DataFrame({"age": [91, 999]}))
    ['', 'age is 999; the highest in training was 85']
    """

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn the range of each column of numbers."""
        numbers = X.select_dtypes("number")
        numbers = numbers.loc[:, numbers.max() > numbers.min()]
        self.columns_ = list(numbers)
        # Among a network's features some pass any bound by chance, and fall to 0 now and then.
        is_fraction = (numbers % 1 > 0).any().to_numpy()
        is_crowded = is_fraction & (is_fraction.sum() > _CROWD)
        low, self.high_ = plausible_range(numbers, np.where(is_crowded, 3, 1))
        self.low_ = np.where(is_crowded, np.minimum(low, 0), low)
        self.marks_ = numbers.quantile([0, 0.025, 0.975, 1]).to_numpy(float)
        lowest, *_, highest = self.marks_
        # However wide its range, a column that was never negative has no measurement of -9.
        self.low_ = np.where(lowest >= 0, np.maximum(self.low_, -highest / 12), self.low_)
        is_binary = (numbers.nunique() == 2).to_numpy() & ~is_fraction & (len(numbers) >= 30)
        self.low_, self.high_ = np.where(is_binary, [lowest, highest], [self.low_, self.high_])
        return self

    def flags(self, X: pd.DataFrame, groups: Any = None) -> list[str]:
        """For each row, the values to distrust or ``""``. Columns that ``X`` lacks are skipped."""
        check_is_fitted(self)
        cells = X.reindex(columns=self.columns_).reset_index(drop=True)
        for name in cells.select_dtypes(exclude="number"):
            cells[name] = as_numbers(cells[name])
        values = cells.to_numpy(float)
        patients = cells if groups is None else cells.groupby(np.asarray(groups)).median()
        medians, counts = patients.median().to_numpy(float), patients.count().to_numpy()
        beyond = np.maximum((patients < self.marks_[1]).sum(), (patients > self.marks_[2]).sum())
        by_chance = 2 * len(counts) * stats.binom.sf(beyond - 1, counts, 0.04)
        is_shifted = (beyond.to_numpy() > counts / 2) & (by_chance < 0.002)
        shifts = [
            f"{self.columns_[at]} may be in other units: its median is {medians[at]:.4g}, and 95% "
            f"in training were {self.marks_[1, at]:.4g} to {self.marks_[2, at]:.4g}"
            for at in np.flatnonzero(is_shifted)
        ]
        is_far = ((values < self.low_) | (values > self.high_)) & ~is_shifted
        return [
            listing(
                [*shifts, *(self._far(at, row[at]) for at in np.flatnonzero(far).tolist())],
                3,
                " | ",
            )
            for row, far in zip(values, is_far, strict=True)
        ]

    def _far(self, at: int, value: float) -> str:
        is_high = value > self.high_[at]
        extreme, said = self.marks_[3 if is_high else 0, at], f"{self.columns_[at]} is {value:.4g}"
        if np.isnan(extreme):
            return f"{said}, far {'higher' if is_high else 'lower'} than in training"
        return f"{said}; the {'highest' if is_high else 'lowest'} in training was {extreme:.4g}"
