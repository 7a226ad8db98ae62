"""Feature matrices with all that is needed to evaluate them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from featurekit._core.rows import RowTable, make_rows
from featurekit._core.schema import Schema
from featurekit._core.text import listing


@dataclass(frozen=True, eq=False, repr=False)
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

    @property
    def from_saved_model(self) -> bool:
        """Whether a model that was trained beforehand, on rows unknown, made these features."""
        return self.name.startswith("saved_model")

    def without(self, names: Collection[str]) -> Self:
        """The same block, less the columns of these names."""
        kept = [at for at, name in enumerate(self.columns) if name not in names]
        if len(kept) == len(self.columns):
            return self
        return replace(
            self, columns=[self.columns[at] for at in kept], values=self.values[..., kept]
        )

    def __repr__(self) -> str:
        return f"<FeatureBlock {self.name!r}: shape {self.values.shape}>"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class FeatureTable(RowTable):
    """Blocks of features over the same rows.

    Attributes
    ----------
    blocks : list of FeatureBlock
    rows, slice_numbers, labels, groups, folds, splits, schema
        As in `Dataset`.
    paths : ndarray of str
        Each row's file. In a table that names none, its id, or else ``row 2``, ``row 3``...
    digests : ndarray of str, or None
        Hashes of the pixels, so that exact duplicates can share a fold.
    group_source : str or None
        Where ``groups`` came from: as in `Dataset`, or ``table`` for a column of a foreign table.
    settings : dict
        What made the features, as JSON values. For fused files, ``{"files": {path: settings}}``.
    """

    blocks: list[FeatureBlock]
    rows: pd.DataFrame
    group_source: str | None
    schema: Schema
    settings: dict[str, Any]

    def __init__(
        self,
        blocks: list[FeatureBlock],
        paths: Any = ...,
        slice_numbers: Any = ...,
        labels: Any = ...,
        groups: Any = ...,
        group_source: str | None = None,
        *,
        rows: pd.DataFrame | None = None,
        schema: Schema | None = None,
        settings: dict[str, Any] | None = None,
        **columns: Any,
    ) -> None:
        if not blocks:
            raise ValueError("a feature table needs at least one block")
        columns |= {"paths": paths, "slice_numbers": slice_numbers}
        vars(self).update(
            blocks=blocks,
            rows=make_rows(
                blocks[0].values.shape[-2], rows, labels=labels, groups=groups, **columns
            ),
            group_source=group_source,
            schema=schema or Schema(),
            settings=settings or {},
        )

    @property
    def label_trained(self) -> bool:
        """Whether any block is valid only under ``folds``."""
        return any(block.label_trained for block in self.blocks)

    @property
    def origins(self) -> list[dict[str, Any]]:
        """What each file records of how its features were made."""
        return list(self.settings.get("files", {"": self.settings}).values())

    @property
    def unit(self) -> str:
        """What a row is: ``"lesion"`` if featurekit extracted from lesions, and else ``"row"``."""
        return "lesion" if any(file.get("unit") == "lesion" for file in self.origins) else "row"

    @property
    def from_slices(self) -> bool:
        """Whether featurekit extracted every block, and from slices."""
        files = [file for file in self.origins if file.get("unit") != "lesion"]
        ours = {name for file in files for name in file.get("extractors", ())}
        names = (block.name.rstrip("+") for block in self.blocks)
        return all(name in ours or name.removeprefix("saved_model-") in ours for name in names)

    def subset(self, rows: Any) -> Self:
        """Return the given rows, by index or boolean mask."""
        chosen = np.arange(len(self))[rows]
        blocks = [replace(b, values=b.values.take(chosen, axis=-2)) for b in self.blocks]
        return replace(self, blocks=blocks, rows=self.rows.iloc[chosen])

    def __repr__(self) -> str:
        blocks = listing((f"{block.name} ({len(block.columns):,})" for block in self.blocks), 4)
        return f"<FeatureTable: {self._counts()}; features: {blocks}>"
