"""What a solver is given, and what it returns."""

from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    """One two-class SVM over two ranges of the training rows, which are ordered by class."""

    kernel: str
    positive: slice
    negative: slice

    @property
    def members(self) -> np.ndarray:
        return np.r_[self.positive, self.negative]

    @property
    def signs(self) -> np.ndarray:
        return np.where(self.members < self.positive.stop, 1.0, -1.0)


class Solution(NamedTuple):
    """The decision function Σ coefficient × K(member, x) + intercept."""

    coefficients: np.ndarray
    intercept: float
    n_iter: int
