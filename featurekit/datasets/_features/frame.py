"""A dataset or feature table as one DataFrame, for models that find their columns by name."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from featurekit._core.rows import IMAGE
from featurekit._core.text import listing, option
from featurekit.datasets._columns.names import name_key
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._features.table import FeatureBlock, FeatureTable


def as_frame(data: Dataset | FeatureTable, clinical: Iterable[str] = ()) -> pd.DataFrame:
    """The features of a table, or the column ``image``, and then the ``clinical`` columns.

    A feature whose name several blocks have is called ``block:name``.

    >>> import numpy as np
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
        names = feature_names(data.blocks).values()
        parts = [
            pd.DataFrame(block.values, columns=own, copy=False)
            for block, own in zip(data.blocks, names, strict=True)
        ]
        frame = pd.concat(parts, axis=1)
    wanted = [name for name in clinical if name not in frame]
    columns = data.rows[[find_column(data.rows, name) for name in wanted]]
    return pd.concat([frame, columns.set_axis(wanted, axis=1)], axis=1)


def feature_names(blocks: Sequence[FeatureBlock]) -> dict[str, list[str]]:
    """Each block's columns, as `as_frame` names them."""
    counts = Counter(str(name) for block in blocks for name in block.columns)
    return {
        block.name: [f"{block.name}:{c}" if counts[str(c)] > 1 else str(c) for c in block.columns]
        for block in blocks
    }


def find_column(columns: Iterable[str], name: str) -> str:
    """The column that the user means by ``name``, whatever its case, spaces or punctuation."""
    known = list(columns)
    found = [name] if name in known else [c for c in known if name_key(c) == name_key(name)]
    if len(found) != 1:
        raise ValueError(
            f"{name!r} could be any of the columns {listing(map(repr, found))}: spell it exactly"
            if found
            else f"there is no column {name!r}. If it is in another table, add that with "
            f"{option('join')}. The columns are: "
            + listing((column for column in known if not column.endswith("_token")), 30)
        )
    return found[0]
