"""The rows of an evaluation, whatever form they came in, and the groups that tie them."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from featurekit._core.cache import Memory
from featurekit._core.grouping import joined
from featurekit._core.images import Images
from featurekit.datasets import Dataset, FeatureTable, as_images, infer_groups, near_duplicates

SAVED_MODEL = "saved_model"  # The name of a block that a saved model made.


@dataclass(frozen=True)
class Cases:
    """What models see (``X``) and what is known of each row. ``images`` is None for a table."""

    X: Any
    y: np.ndarray
    groups: np.ndarray | None
    group_source: str | None
    paths: np.ndarray
    slice_numbers: np.ndarray
    digests: np.ndarray
    images: Images | None = None
    folds: np.ndarray | None = None
    splits: np.ndarray | None = None
    links: np.ndarray | None = None
    columns: list[Any] | None = None
    label_trained: bool = False
    from_saved_model: bool = False

    def dataset(self) -> Dataset:
        """The same rows, for the audit and the report's pictures."""
        assert self.images is not None
        return Dataset(
            self.images,
            self.y,
            self.groups,
            self.paths,
            self.slice_numbers,
            folds=self.folds,
            splits=self.splits,
            group_source=self.group_source,
        )


def take(X: Any, rows: np.ndarray) -> Any:
    """Rows of an array, a data frame or ``Images``."""
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def images_in(X: Any) -> Images | None:
    """``X`` as images, or None if it is a table."""
    if isinstance(X, Images):
        return X
    if isinstance(X, pd.DataFrame) or sparse.issparse(X) or not len(X):
        return None
    first = next(iter(X))
    return as_images(X) if isinstance(first, str | os.PathLike) or np.ndim(first) == 2 else None


def as_cases(X: Any, y: Any = None, groups: Any = None) -> Cases:
    """Gather a ``Dataset``, a ``FeatureTable``, images or a table. ``y`` and ``groups`` win."""
    known = X if isinstance(X, Dataset | FeatureTable) else None
    source = "given" if groups is not None else known.group_source if known else None
    if known is not None:
        y = known.labels if y is None else y
        groups = known.groups if groups is None else groups
    blocks = X.blocks if isinstance(X, FeatureTable) else []
    columns = list(X) if isinstance(X, pd.DataFrame) else [c for b in blocks for c in b.columns]
    if isinstance(X, FeatureTable):
        images, digests = None, X.digests
        X = np.hstack([b.values[0] if b.label_trained else b.values for b in X.blocks])
    else:
        X = X.images if isinstance(X, Dataset) else X
        images = images_in(X)
        digests = None if images is None else np.array(images.digests)
        if images is not None:
            # A user's own first step may expect the stacked array that they passed.
            X = X if getattr(X, "ndim", 1) == 3 else images
        elif not isinstance(X, pd.DataFrame):
            X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
    if y is None:
        raise ValueError("there are no labels to evaluate against")
    n = X.shape[0]
    return Cases(
        X,
        _column(y, "labels", n),
        None if groups is None else _column(groups, "groups", n),
        source,
        known.paths if known else np.arange(n).astype(str),
        known.slice_numbers if known else np.zeros(n, int),
        _row_digests(X) if digests is None else digests,
        images,
        known.folds if known else None,
        known.splits if known else None,
        links=getattr(known, "links", None),
        columns=columns or None,
        label_trained=any(block.label_trained for block in blocks),
        from_saved_model=any(block.name.startswith(SAVED_MODEL) for block in blocks),
    )


def _column(values: Any, name: str, n: int) -> np.ndarray:
    column = np.asarray(values)
    if column.shape != (n,):
        raise ValueError(f"there are {n} rows, but the {name} have shape {column.shape}")
    if (empty := np.flatnonzero(pd.isna(column))).size:
        raise ValueError(f"{len(empty)} of the {name} are missing, the first in row {empty[0]}")
    return column


def _row_digests(X: Any) -> np.ndarray:
    """Equal for copies of a row. Rows with few distinct values can be equal by chance."""
    if sparse.issparse(X):
        digests = np.array([str(hash((r.indices.tobytes(), r.data.tobytes()))) for r in X])
    else:
        X = pd.DataFrame(X)
        digests = pd.util.hash_pandas_object(X, index=False).to_numpy().astype(str)
    for row in np.flatnonzero(pd.Series(digests).duplicated(keep=False)):
        if len(set(X[[row]].data if sparse.issparse(X) else X.iloc[row])) < 5:
            digests[row] = f"row-{row}"
    return digests


def one_against_rest(cases: Cases, positive: Any) -> Cases:
    """Keep the class ``positive`` and pool the others as ``not <positive>``."""
    labels, name = cases.y.astype(str), str(positive)
    if name not in labels:
        raise ValueError(
            f"there is no class {name!r}; the classes are {np.unique(labels).tolist()}"
        )
    return replace(cases, y=np.where(labels == name, name, f"not {name}"))


def with_groups(cases: Cases, memory: Memory) -> Cases:
    """Settle the groups: the given ids, else inferred ones, joined wherever they share a copy."""
    groups, source = cases.groups, cases.group_source or "rows"
    if groups is None and cases.images is not None:
        inferred = infer_groups(cases.images, memory=memory)
        groups, source = np.char.mod("inferred-%03d", inferred), "inferred"
    elif groups is None:
        groups = np.char.mod("row-%d", np.arange(len(cases.y)))
    links = [groups, cases.digests]
    if cases.images is not None and source != "inferred":
        links.append(near_duplicates(cases.images, memory=memory))
    return replace(cases, groups=joined(*links).astype(str), group_source=source)
