"""Feature matrices with all that is needed to evaluate them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from featurekit._core.messages import Message
from featurekit._core.rows import IMAGE, RowTable, make_rows
from featurekit._core.schema import Schema
from featurekit._core.text import listing
from featurekit.datasets._columns.names import find_column
from featurekit.datasets._dataset import Dataset


@dataclass(frozen=True, eq=False, repr=False)
class FeatureBlock:
    """The features from one backbone or one table.

    Attributes
    ----------
    name : str
        The name of the backbone or table.
    columns : sequence of str
        The names of its p features.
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
        """Leave out some columns.

        Parameters
        ----------
        names : collection of str
            The columns to leave out. Names that the block lacks are ignored.

        Returns
        -------
        FeatureBlock
            The block with its other columns.
        """
        kept = [place for place, name in enumerate(self.columns) if name not in names]
        if len(kept) == len(self.columns):
            return self
        columns = [self.columns[place] for place in kept]
        return replace(self, columns=columns, values=self.values[..., kept])

    def take(self, rows: np.ndarray) -> Self:
        """Take some of the rows.

        Parameters
        ----------
        rows : ndarray of int
            The rows' positions.

        Returns
        -------
        FeatureBlock
            The block with those rows, in that order.
        """
        return replace(self, values=self.values.take(rows, axis=-2))

    def __repr__(self) -> str:
        return f"<FeatureBlock {self.name!r}: shape {self.values.shape}>"


@dataclass(frozen=True, eq=False, init=False, repr=False)
class FeatureTable(RowTable):
    """Blocks of features over the same rows, as `read_features` and `extract` return them.

    `as_frame` turns the blocks into one DataFrame.

    Parameters
    ----------
    blocks : list of FeatureBlock
        At least one block. All have the same rows.
    **columns
        Any of the attributes below, by name, such as ``labels``, ``groups`` or ``folds``.

    Attributes
    ----------
    blocks : list of FeatureBlock
        The features, with a block for each backbone or file.
    rows, slice_numbers, labels, groups, folds, splits, schema, messages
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
    messages: list[Message]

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
        messages: Iterable[Message] = (),
        **columns: Any,
    ) -> None:
        if not blocks:
            raise ValueError("a feature table needs at least one block")
        columns |= {"paths": paths, "slice_numbers": slice_numbers}
        n_rows = blocks[0].values.shape[-2]
        vars(self).update(
            blocks=blocks,
            rows=make_rows(n_rows, rows, labels=labels, groups=groups, **columns),
            group_source=group_source,
            schema=schema or Schema(),
            settings=settings or {},
            messages=list(messages),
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
        """Take some of the rows.

        Parameters
        ----------
        rows : array of int, array of bool, or slice
            The rows' positions, or True for each row to take.

        Returns
        -------
        FeatureTable
            Those rows of every block, with all that is known of them.
        """
        chosen = np.arange(len(self))[rows]
        blocks = [block.take(chosen) for block in self.blocks]
        return replace(self, blocks=blocks, rows=self.rows.iloc[chosen])

    def __repr__(self) -> str:
        blocks = listing((f"{block.name} ({len(block.columns):,})" for block in self.blocks), 4)
        return f"<FeatureTable: {self._counts()}; features: {blocks}>"


def as_frame(data: Dataset | FeatureTable, clinical: Iterable[str] = ()) -> pd.DataFrame:
    """Put the data into one DataFrame, for models that find their columns by name.

    Parameters
    ----------
    data : Dataset or FeatureTable
        The images or the features.
    clinical : list of str
        Columns of ``data.rows`` to add, such as the age.

    Returns
    -------
    DataFrame
        The features of a table, or the column ``image``, and then the ``clinical`` columns. A
        feature whose name several blocks have is called ``block:name``.

    Examples
    --------
    >>> block = FeatureBlock("shape", ["volume"], np.array([[1.5], [9.0]]))
    >>> table = FeatureTable([block], rows=pd.DataFrame({"age": [61, 70], "ward": ["a", "b"]}))
    >>> as_frame(table, ["age"]).to_dict("list")
    {'volume': [1.5, 9.0], 'age': [61, 70]}
    """
    if isinstance(data, Dataset):
        frame = pd.DataFrame({IMAGE: pd.Series(data.images.slices, dtype=object)})
    elif data.label_trained:
        raise ValueError(
            "label-trained features have one matrix for each fold, so no one model can use them: "
            "train on the images"
        )
    else:
        parts = [
            pd.DataFrame(block.values, columns=names, copy=False)
            for block, names in zip(data.blocks, feature_names(data.blocks).values(), strict=True)
        ]
        frame = pd.concat(parts, axis=1)
    wanted = [name for name in clinical if name not in frame]
    columns = data.rows[[find_column(data.rows, name) for name in wanted]]
    return pd.concat([frame, columns.set_axis(wanted, axis=1)], axis=1)


def feature_names(blocks: Sequence[FeatureBlock]) -> dict[str, list[str]]:
    """Name each block's columns as `as_frame` does.

    Parameters
    ----------
    blocks : sequence of FeatureBlock
        The blocks of one table.

    Returns
    -------
    dict of list
        The names of the columns, by block. A name that occurs more than once becomes
        ``block:name``.
    """
    counts = Counter(str(name) for block in blocks for name in block.columns)

    def full_name(block: FeatureBlock, column: str) -> str:
        return f"{block.name}:{column}" if counts[column] > 1 else column

    return {
        block.name: [full_name(block, str(column)) for column in block.columns] for block in blocks
    }
