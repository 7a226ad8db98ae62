"""Noticing values in a table that a model was not trained for."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from featurekit._core.cells import as_numbers
from featurekit._core.messages import Message
from featurekit._core.ranges import plausible_range
from featurekit.models._flags import Flags, flag, in_words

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
        """Learn the range of each column of numbers.

        Parameters
        ----------
        X : DataFrame
            The training table. Columns of text, and constant ones, are passed over.
        y : None
            Ignored.

        Returns
        -------
        RangeCheck
            This check, fitted.
        """
        numbers = X.select_dtypes("number")
        numbers = numbers.loc[:, numbers.max() > numbers.min()]
        self.columns_ = list(numbers)
        self.marks_ = numbers.quantile([0, 0.025, 0.975, 1]).to_numpy(float)
        lowest, *_, highest = self.marks_

        # Among a network's features some pass any bound by chance, and fall to 0 now and then.
        has_fractions = (numbers % 1 > 0).any().to_numpy()
        is_crowded = has_fractions & (has_fractions.sum() > _CROWD)
        low, high = plausible_range(numbers, np.where(is_crowded, 3, 1))
        low = np.where(is_crowded, np.minimum(low, 0), low)
        # However wide its range, a column that was never negative has no measurement of -9.
        low = np.where(lowest >= 0, np.maximum(low, -highest / 12), low)

        is_binary = (numbers.nunique() == 2).to_numpy() & ~has_fractions & (len(numbers) >= 30)
        self.low_ = np.where(is_binary, lowest, low)
        self.high_ = np.where(is_binary, highest, high)
        return self

    def messages(self, X: pd.DataFrame, groups: Any = None) -> Flags:
        """Find the values to distrust in each row.

        Parameters
        ----------
        X : DataFrame
            The new table. A column that it lacks gives no message.
        groups : array of shape (n,), optional
            Each row's patient, so that each counts once in judging whether a whole column has
            shifted.

        Returns
        -------
        list of list of Message
            For each row, a message on each such value.
        """
        check_is_fitted(self)
        cells = X.reindex(columns=self.columns_).reset_index(drop=True)
        for name in cells.select_dtypes(exclude="number"):
            cells[name] = as_numbers(cells[name])
        patients = cells if groups is None else cells.groupby(np.asarray(groups)).median()
        is_shifted, medians = self._are_shifted(patients), patients.median().to_numpy(float)
        shifts = [self._of_shift(place, medians[place]) for place in np.flatnonzero(is_shifted)]

        flags = []
        for values in cells.to_numpy(float):
            is_far = ((values < self.low_) | (values > self.high_)) & ~is_shifted
            flags.append(shifts + [self._of_value(p, values[p]) for p in np.flatnonzero(is_far)])
        return flags

    def flags(self, X: pd.DataFrame, groups: Any = None) -> list[str]:
        """Say in words which values to distrust in each row.

        Parameters
        ----------
        X, groups
            As for `messages`.

        Returns
        -------
        list of str
            Each row's messages as one text, which is empty if there are none.
        """
        return list(map(in_words, self.messages(X, groups)))

    def _are_shifted(self, patients: pd.DataFrame) -> np.ndarray:
        """For each column, whether most patients lie to one side of its usual range."""
        _, low, high, _ = self.marks_
        n_known = patients.count().to_numpy()
        n_beyond = np.maximum((patients < low).sum(), (patients > high).sum()).to_numpy()
        by_chance = 2 * len(self.columns_) * stats.binom.sf(n_beyond - 1, n_known, 0.04)
        return (n_beyond > n_known / 2) & (by_chance < 0.002)

    def _of_shift(self, place: Any, median: float) -> Message:
        _, low, high, _ = self.marks_[:, place]
        text = (
            f"{self.columns_[place]} may be in other units: its median is {median:.4g}, and 95% "
            f"in training were {low:.4g} to {high:.4g}"
        )
        return flag("other_units", text)

    def _of_value(self, place: Any, value: float) -> Message:
        lowest, *_, highest = self.marks_[:, place]
        is_high = value > self.high_[place]
        extreme = highest if is_high else lowest
        text = f"{self.columns_[place]} is {value:.4g}"
        if np.isnan(extreme):
            text += f", far {'higher' if is_high else 'lower'} than in training"
        else:
            text += f"; the {'highest' if is_high else 'lowest'} in training was {extreme:.4g}"
        return flag("out_of_range", text)
