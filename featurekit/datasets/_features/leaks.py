"""Columns of anyone's table that would leak: a patient's id that went unnoticed, or the label."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from featurekit._core.text import listing
from featurekit.datasets._features.table import FeatureTable

logger = logging.getLogger("featurekit")


def possible_ids(table: FeatureTable) -> Iterator[tuple[str, pd.Series]]:
    """The columns beside the features, and the features that are whole numbers."""
    yield from table.rows.items()
    for block in (block for block in table.blocks if not block.label_trained):
        is_whole = (block.values == block.values.round()) | np.isnan(block.values)
        for at in np.flatnonzero(is_whole.all(axis=0)).tolist():
            yield block.columns[at], pd.Series(block.values[:, at])


def without_label_columns(table: FeatureTable) -> FeatureTable:
    """Drop the features that are the label under another name: constant within each class."""
    classes, codes = np.unique(table.labels, return_inverse=True)
    fewest = max(10, 2 * len(classes))  # In fewer rows, a real feature can be that by chance.
    blocks, dropped = [], list[str]()
    for block in table.blocks:
        if not block.label_trained:
            by_class = pd.DataFrame(block.values, columns=block.columns, copy=False).groupby(codes)
            low, high = by_class.min(), by_class.max()
            is_label = (low == high).all() & (high.max() > low.min())
            names = low.columns[is_label & (by_class.count().sum() >= fewest)].tolist()
            block, dropped = block.without(names), dropped + names
        if len(block.columns):
            blocks.append(block)
    if not dropped:
        return table
    if not blocks:
        raise ValueError(
            f"every column of numbers is the label under another name: {listing(dropped)}"
        )
    logger.warning("These columns repeat the label, and are no features: %s", listing(dropped))
    return replace(table, blocks=blocks, settings=table.settings | {"label_columns": dropped})
