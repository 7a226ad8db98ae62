"""ComBat (Johnson, Li and Rabinovic, 2007): remove each site's shift and scale."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted, validate_data

from featurekit._core.cells import as_texts, is_empty, site_key
from featurekit._core.checks import check_choice
from featurekit._core.estimators import walk
from featurekit._core.messages import Message
from featurekit._core.text import counted, listing, option
from featurekit.selection._columns import ClinicalEncoder

_LEAST_BATCH = 10  # Of fewer patients, a site's mean is mostly their own disease.


def pooled_fit(
    X: np.ndarray, members: np.ndarray, covariates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean, its slopes on the covariates, and the deviation of what is left.

    ``members`` (n_rows, n_sites) marks each row's site. A column with nothing left gets 0.
    """
    design, n_sites, centre = np.hstack([members, covariates]), members.shape[1], X.mean(axis=0)
    if np.linalg.matrix_rank(design) < n_sites + _rank(covariates):
        raise ValueError(
            "a covariate follows from the site, so ComBat cannot tell their effects apart: "
            "leave it out"
        )
    effects = np.linalg.lstsq(design, X - centre)[0]
    deviation = np.sqrt(np.mean((X - centre - design @ effects) ** 2, axis=0))
    deviation[deviation <= 1e-9 * np.abs(X).max(axis=0)] = 0
    return centre + members.mean(axis=0) @ effects[:n_sites], effects[n_sites:], deviation


def site_effect(residuals: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One site's shift, in the columns' own units, and the factor by which it spreads them.

    Both are drawn towards their means over the columns, by parametric empirical Bayes.
    """
    shift, spread, varies = residuals.mean(axis=0), np.ones(len(deviation)), deviation > 0
    scores, n = residuals[:, varies] / deviation[varies], len(residuals)
    own_mean, own_variance = scores.mean(axis=0), scores.var(axis=0, ddof=1)
    mean, variance = own_mean, own_variance
    if len(mean) > 1 and own_variance.var() > 1e-18:  # Else there is nothing to learn a prior from.
        between, usual = own_mean.var(ddof=1), own_variance.mean()
        shape = 2 + usual**2 / own_variance.var(ddof=1)
        for _ in range(1000):
            mean = (n * between * own_mean + variance * own_mean.mean()) / (
                n * between + variance + 1e-300
            )
            squares = (n - 1) * own_variance + n * (own_mean - mean) ** 2
            before, variance = variance, (squares / 2 + usual * (shape - 1)) / (n / 2 + shape - 1)
            if np.allclose(before, variance, rtol=1e-8, atol=0):
                break
    shift[varies], spread[varies] = mean * deviation[varies], np.sqrt(variance)
    return shift, np.where(spread > 1e-6, spread, 1)


def _rank(covariates: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(covariates)) if covariates.size else 0


@dataclass(eq=False, repr=False)
class ComBat(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Bring each site's features to the mean and spread of all training rows. No label is used.

    ``fit`` and ``transform`` take ``site=``, and each covariate by its name. They request them as
    metadata, so `evaluate`, `train` and `predict` pass them. A row of a site that was seen in
    training is harmonised by itself, whatever rows come with it. The case and punctuation of a
    known site's name do not count.

    Parameters
    ----------
    covariates : names of columns
        Numbers or text, such as age, whose effect on the features is to be kept though the sites
        differ in them. Never give the label, or anything that follows from it.
    adapt : bool
        Estimate the effect of a site that training never saw from its own rows in ``transform``,
        which must be of ten or more patients. Their answers then depend on each other. By default
        such a site is refused.

    Attributes
    ----------
    sites_ : list of str
        The training sites, sorted.
    shifts_, spreads_ : (n_sites, n_columns)
        What is taken off each site's features, and what they are then divided by.

    Examples
    --------
    >>> X, site = [[1], [3], [11], [13]], ["north", "north", "south", "south"]
    >>> ComBat().fit(X, site=site).transform([[2], [12]], site=["north", "south"]).round(6).tolist()
    [[7.0], [7.0]]
    """

    covariates: Sequence[str] = ()
    _: KW_ONLY
    adapt: bool = False

    def fit(self, X: ArrayLike, y: Any = None, site: Any = None, **columns: Any) -> Self:
        """Learn each site's effect on each feature.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training rows.
        y : None
            Ignored. ComBat never looks at the labels.
        site : array-like of shape (n_rows,)
            The site of each row. Every site needs at least two rows.
        **columns : array-like of shape (n_rows,)
            Each of the ``covariates``, by its name.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_choice("adapt", self.adapt, (True, False))
        table = validate_data(self, X, dtype=float)
        sites, counts = np.unique(site := _as_sites(site, len(table)), return_counts=True)
        if counts.min() < 2:
            raise ValueError(
                "ComBat needs two or more training rows of each site, and has one of "
                f"{listing(map(repr, sites[counts < 2].tolist()))}: merge the smallest sites"
            )
        self.encoder_ = None
        if names := self.covariate_names():
            self.encoder_ = ClinicalEncoder(names).fit(self._frame(columns, len(table)))
        covariates = self._covariates(columns, len(table))
        members = (site[:, None] == sites).astype(float)
        self.mean_, self.slopes_, self.deviation_ = pooled_fit(table, members, covariates)
        residuals = table - self.mean_ - covariates @ self.slopes_
        effects = [site_effect(residuals[site == name], self.deviation_) for name in sites]
        self.sites_: list[str] = sites.tolist()
        self.shifts_, self.spreads_ = np.array(effects).swapaxes(0, 1)
        return self

    def transform(
        self, X: ArrayLike, site: Any = None, groups: Any = None, **columns: Any
    ) -> np.ndarray:
        """Remove the effect of each row's site.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.
        site : array-like of shape (n_rows,)
            The site of each row.
        groups : array-like of shape (n_rows,), optional
            The patient of each row. It is used only to count the patients of a new site.
        **columns : array-like of shape (n_rows,)
            Each of the ``covariates``, by its name.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            The harmonised features.
        """
        check_is_fitted(self)
        table = validate_data(self, X, dtype=float, reset=False)
        site = self._as_known(_as_sites(site, len(table)))
        patients = np.arange(len(table)) if groups is None else np.asarray(groups)
        expected = self.mean_ + self._covariates(columns, len(table)) @ self.slopes_
        residuals = table - expected
        for name in np.unique(site).tolist():
            rows = site == name
            if name in self.sites_:
                at = self.sites_.index(name)
                shift, spread = self.shifts_[at], self.spreads_[at]
            else:
                self._check_new(name, len(set(patients[rows])))
                shift, spread = site_effect(residuals[rows], self.deviation_)
            residuals[rows] = (residuals[rows] - shift) / spread
        return expected + residuals

    def fit_transform(self, X: ArrayLike, y: Any = None, **columns: Any) -> np.ndarray:
        """Learn each site's effect, and remove it from the training rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training rows.
        y : None
            Ignored.
        **columns : array-like of shape (n_rows,)
            The ``site`` and each of the ``covariates``, by name.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            The harmonised features.
        """
        return self.fit(X, y, **columns).transform(X, **columns)

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask scikit-learn to pass the site, the covariates and the groups.

        Returns
        -------
        MetadataRequest
            The request for ``fit`` and ``transform``.
        """
        request: Any = MetadataRequest(owner=type(self).__name__)
        for name in ("site", *self.covariate_names()):
            request.fit.add_request(param=name, alias=True)
            request.transform.add_request(param=name, alias=True)
        request.transform.add_request(param="groups", alias=True)
        return request

    def new_sites(self, site: Any) -> np.ndarray:
        """Tell which rows come from a site that training never saw.

        Parameters
        ----------
        site : array-like of shape (n_rows,)
            The site of each row. Case and punctuation make no difference.

        Returns
        -------
        ndarray of bool
            True where the site is new.
        """
        check_is_fitted(self)
        return ~np.isin(self._as_known(_as_sites(site, len(site))), self.sites_)

    def _as_known(self, sites: np.ndarray) -> np.ndarray:
        """With each site in its spelling of training, or else in that of its first row."""
        spellings: dict[str, str] = {}
        for name in [*self.sites_, *sites.tolist()]:
            spellings.setdefault(site_key(name), name)
        return np.array(
            [name if name in self.sites_ else spellings[site_key(name)] for name in sites.tolist()]
        )

    def covariate_names(self) -> list[str]:
        """List the covariates.

        Returns
        -------
        list of str
            Their names. It is a list even if ``covariates`` is a single name.
        """
        return [self.covariates] if isinstance(self.covariates, str) else list(self.covariates)

    def _frame(self, columns: dict[str, Any], n_rows: int) -> pd.DataFrame:
        for name in self.covariate_names():
            if name not in columns or np.shape(columns[name]) != (n_rows,):
                raise ValueError(f"ComBat needs the covariate {name!r}, with a value for each row")
        return pd.DataFrame(
            {n: pd.Series(columns[n]).reset_index(drop=True) for n in self.covariate_names()}
        )

    def _covariates(self, columns: dict[str, Any], n_rows: int) -> np.ndarray:
        if unknown := set(columns) - {*self.covariate_names(), "groups"}:
            raise ValueError(f"ComBat was given {listing(sorted(unknown))}: name it in covariates")
        if self.encoder_ is None:
            return np.empty((n_rows, 0))
        return self.encoder_.transform(self._frame(columns, n_rows))

    def _check_new(self, name: str, n_patients: int) -> None:
        new = (
            f"ComBat was fitted on {listing(map(repr, self.sites_))}, and not on the site {name!r}"
        )
        if not self.adapt:
            raise ValueError(
                f"{new}. To estimate a new site's effect from a batch of its own unlabelled rows, "
                f"make the model with {option('steps', 'combat-adapt')}"
            )
        if n_patients < _LEAST_BATCH:
            raise ValueError(
                f"{new}. Its effect cannot be told from {counted(n_patients, 'patient')}: give "
                f"{_LEAST_BATCH} or more at once"
            )


def adapted_sites(model: Any, rows: pd.DataFrame) -> list[str]:
    """Find the sites whose effect a model would estimate from these very rows.

    Parameters
    ----------
    model : estimator
        A fitted model. Each ``ComBat(adapt=True)`` inside it is asked.
    rows : DataFrame
        The rows to predict, with their ``site``.

    Returns
    -------
    list of str
        The sites that are new to the model, sorted.
    """
    adapted: set[str] = set()
    for part in walk(model):
        if isinstance(part, ComBat) and part.adapt and hasattr(part, "sites_") and "site" in rows:
            sites = _as_sites(rows["site"], len(rows))
            adapted.update(sites[part.new_sites(sites)].tolist())
    return sorted(adapted)


def adaptation_warnings(sites: Sequence[str]) -> list[Message]:
    """Make the warning that a result must carry if ComBat adapted to new sites.

    Parameters
    ----------
    sites : sequence of str
        The sites that `adapted_sites` returned.

    Returns
    -------
    list of Message
        One warning, or none if there are no such sites.
    """
    text = (
        f"ComBat estimated the effect of {listing(map(repr, sites))}, which it had not seen, from "
        "the very rows that it then judged, without their labels. Each answer there depends on the "
        "other rows, and holds only if their mix of classes is like that of training. So no "
        "sensitivity is promised there: where the disease is commoner, more of it is missed."
    )
    return [Message("adapted_site", "warning", text)] if sites else []


def _as_sites(site: Any, n_rows: int) -> np.ndarray:
    if np.shape(site) != (n_rows,):
        raise ValueError("ComBat needs each row's site, and was not given one for each")
    cells = pd.Series(site)
    names = as_texts(cells).str.strip()
    if empty := int(is_empty(cells).sum()):
        raise ValueError(
            f"ComBat needs each row's site, and it is empty in {counted(empty, 'row')}"
        )
    return names.to_numpy(str)
