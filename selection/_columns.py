"""From the named columns of a DataFrame to a matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from featurekit._core.cells import as_categories, as_measurements, as_variable
from featurekit._core.text import counted, listing, option
from featurekit.selection._scaling import BlockScaler


def check_columns(X: Any, names: Sequence[str]) -> None:
    """Check that a table has the columns that a model needs.

    Parameters
    ----------
    X : DataFrame
        The table.
    names : sequence of str
        The columns that it must have.

    Raises
    ------
    ValueError
        If ``X`` is not a DataFrame, or lacks some columns. The message lists them.
    """
    if not isinstance(X, pd.DataFrame):
        raise ValueError(f"expected a DataFrame with the columns {listing(names)}: see as_frame")
    if missing := [name for name in names if name not in X.columns]:
        raise ValueError(
            f"the data lack {counted(len(missing), 'column')} that the model needs: "
            f"{listing(map(repr, missing), 50)}. Add any other table with {option('join')}"
        )


@dataclass(eq=False, repr=False)
class ColumnPicker(TransformerMixin, BaseEstimator):
    """Take columns of a DataFrame by name, in whatever order it has them.

    Parameters
    ----------
    columns : list of str, or str
        A list of names gives a matrix. A single name gives that column's cells, such as images.

    Examples
    --------
    >>> ColumnPicker(["b", "a"]).transform(pd.DataFrame({"a": [1], "b": [2], "c": [3]})).tolist()
    [[2, 1]]
    """

    columns: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Do nothing, since there is nothing to learn.

        Parameters
        ----------
        X, y : object
            Ignored.

        Returns
        -------
        self
            The estimator, unchanged.
        """
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Take the columns.

        Parameters
        ----------
        X : DataFrame
            The table. If it lacks some of the columns, a ValueError lists them.

        Returns
        -------
        ndarray of shape (n_rows, n_columns) or (n_rows,)
            The cells. The second shape is for a single name.
        """
        check_columns(X, self.get_feature_names_out().tolist())
        return X[self.columns if isinstance(self.columns, str) else list(self.columns)].to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that are taken.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            The ``columns``.
        """
        return np.atleast_1d(np.array(self.columns, object))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


@dataclass(eq=False, repr=False)
class ClinicalEncoder(TransformerMixin, BaseEstimator):
    """Turn columns of numbers and text, with empty cells, into a matrix.

    An empty cell gets the training rows' median, or their commonest category. Text is one-hot
    encoded, whatever its case, and a category that training never saw is none of the known ones.
    Each column then has a total variance of 1, however many categories it has.

    Parameters
    ----------
    columns : list of str
        Their names in the DataFrame. One with the dtype ``category`` is text even if it holds
        numbers.

    Attributes
    ----------
    pipelines_ : dict
        Each column's fitted imputer, encoder and scaler.
    categories_ : dict
        Each text column's categories.

    Examples
    --------
    >>> X = pd.DataFrame({"age": [50, None, 70], "sex": ["f", "M", "m"]})
    >>> ClinicalEncoder(["age", "sex"]).fit(X).get_feature_names_out().tolist()
    ['age', 'sex=f', 'sex=m']
    """

    columns: Sequence[str]

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn each column's categories, its scale, and the value that fills its empty cells.

        Parameters
        ----------
        X : DataFrame
            The training rows. Columns that are not in ``columns`` are ignored.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_columns(X, self.columns)
        self.pipelines_: dict[str, Pipeline] = {}
        self.categories_: dict[str, list[str]] = {}
        for name in self.columns:
            is_text = not is_numeric_dtype(X[name]) and as_variable(X[name]).dtype == "category"
            steps = [SimpleImputer(strategy="median", keep_empty_features=True)]
            if is_text:
                encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
                # Where training has only empty cells, they are its one category.
                strategy = "most_frequent" if X[name].notna().any() else "constant"
                imputer = SimpleImputer(strategy=strategy, keep_empty_features=True)
                steps = [imputer, encoder]
            pipeline = make_pipeline(*steps, BlockScaler(standardise=False))
            self.pipelines_[name] = pipeline.fit(_cells(X[name], is_text))
            if is_text:
                self.categories_[name] = encoder.categories_[0].tolist()
        return self

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Fill, encode and scale the columns.

        Parameters
        ----------
        X : DataFrame
            A table that has the ``columns``.

        Returns
        -------
        ndarray of shape (n_rows, n_features_out)
            One column for each numeric column, and one for each known category.
        """
        check_is_fitted(self)
        check_columns(X, self.columns)
        return np.hstack(
            [
                pipeline.transform(_cells(X[name], name in self.categories_))
                for name, pipeline in self.pipelines_.items()
            ]
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that ``transform`` returns.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            A numeric column keeps its name. A category is called ``name=category``.
        """
        check_is_fitted(self)
        names = []
        for name in self.columns:
            names += [f"{name}={c}" for c in self.categories_.get(name, ())] or [name]
        return np.array(names, object)


def _cells(column: pd.Series, is_text: bool) -> np.ndarray:
    if is_text:
        return as_categories(column).to_numpy(object, na_value=np.nan)[:, None]
    return as_measurements(column).to_numpy()[:, None]
