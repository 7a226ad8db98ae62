"""Feature matrices with all that is needed to evaluate them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """The features from one backbone or one table.

    Attributes
    ----------
    name : str
    columns : sequence of str, of length p
    values : ndarray of shape (n, p), or (n_folds, n, p)
        A backbone that learns from labels has one matrix a fold. Matrix ``i`` belongs to the
        ``i``-th of ``np.unique(folds)``, and was made by a network that never saw that fold.
    """

    name: str
    columns: Sequence[str] | np.ndarray
    values: np.ndarray

    @property
    def label_trained(self) -> bool:
        """Whether these features are valid only under the table's own folds."""
        return self.values.ndim == 3


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """Blocks of features over the same rows. Every array has one entry for each row.

    Attributes
    ----------
    blocks : list of FeatureBlock
    paths : ndarray of str
        Each row's file. In a table that names none, its id, or else ``row 2``, ``row 3``...
    slice_numbers : ndarray of int
    labels, groups : ndarray of str, or None
    group_source : str or None
        Where ``groups`` came from: as in `Dataset`, or ``table`` for a column of a foreign table.
    digests : ndarray of str, or None
        Hashes of the pixels, so that exact duplicates can share a fold.
    folds, splits : ndarray of str, or None
    settings : dict
        What made the features, as JSON values. For fused files, ``{"files": {path: settings}}``.
    """

    blocks: list[FeatureBlock]
    paths: np.ndarray
    slice_numbers: np.ndarray
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    group_source: str | None = None
    digests: np.ndarray | None = None
    folds: np.ndarray | None = None
    splits: np.ndarray | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def label_trained(self) -> bool:
        """Whether any block is valid only under ``folds``."""
        return any(block.label_trained for block in self.blocks)
