"""Putting features, and whole blocks of them, on one scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from featurekit._core.checks import check_count


@dataclass(eq=False, repr=False)
class NormalScores(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replace each value by the normal quantile of its rank among the training rows.

    Of n rows, the one with rank r gets the quantile (r − ½) / n, and equal values share their mean
    rank. No value gets a score beyond those of the training rows. ``QuantileTransformer`` would
    put the lowest and the highest at ±5.2, which makes two outliers in every column.

    Parameters
    ----------
    n_quantiles : int
        The most training values to keep for each column. Ranks between them are interpolated.

    Examples
    --------
    >>> NormalScores().fit([[1], [2], [900]]).transform([[2], [5000]]).round(2).tolist()
    [[0.0], [0.97]]
    """

    n_quantiles: int = 200

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Keep evenly spaced order statistics of each column.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_count("n_quantiles", self.n_quantiles, 2)
        table = validate_data(self, X, dtype=float)
        count = min(len(table), self.n_quantiles)
        ranks = np.linspace(0, len(table) - 1, count).round().astype(int)
        self.levels_, self.quantiles_ = (ranks + 0.5) / len(table), np.sort(table, axis=0)[ranks]
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Replace each value by its normal score.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            The scores.
        """
        check_is_fitted(self)
        table, levels = validate_data(self, X, dtype=float, reset=False), self.levels_
        shares = np.empty(table.shape)
        for at, (values, known) in enumerate(zip(table.T, self.quantiles_.T, strict=True)):
            # From below, a tie gets its highest rank, and from above its lowest.
            highest = np.interp(values, known, levels)
            shares[:, at] = (highest + np.interp(-values, -known[::-1], levels[::-1])) / 2
        return ndtri(shares)


@dataclass(eq=False, repr=False)
class BlockScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Centre a block of features, and give it a total variance of 1, whatever its width.

    End each block with this step, and the blocks weigh equally in ``KernelSVM(standardise=False)``.

    Parameters
    ----------
    standardise : bool
        Give the block's columns equal shares. If False, they keep their relative scales.

    Examples
    --------
    >>> BlockScaler().fit_transform([[0, 0, 0, 0], [1, 10, 100, 1000]]).tolist()
    [[-0.5, -0.5, -0.5, -0.5], [0.5, 0.5, 0.5, 0.5]]
    """

    standardise: bool = True

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn each column's mean and scale.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        scaler = StandardScaler().fit(validate_data(self, X))
        scale = scaler.scale_ if self.standardise else np.ones_like(scaler.scale_)
        total = (scaler.var_ / scale**2).sum()
        self.mean_, self.scale_ = scaler.mean_, scale * (np.sqrt(total) if total > 1e-12 else 1)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Centre and scale a block.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            The scaled block. Float32 stays float32.
        """
        check_is_fitted(self)
        table = validate_data(self, X, dtype=(np.float64, np.float32), reset=False)
        scaled = np.subtract(table, self.mean_, out=np.empty_like(table))
        return np.divide(scaled, self.scale_, out=scaled)
