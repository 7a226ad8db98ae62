"""The one table of what is known about each row of a dataset, a feature table or an evaluation."""

from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.text import counted

#: The column that holds the images, in a model's input that also has clinical columns.
IMAGE = "image"


class Column:
    """An attribute that gives columns of ``rows`` as a read-only array, or None without them."""

    def __init__(self, *names: str) -> None:
        self.names = list(names)

    def __get__(self, table: "RowTable | None", owner: type) -> Any:
        if table is None:
            return self
        if self.names[0] not in table.rows:
            return None
        values = np.array(table.rows[self.names if self.names[1:] else self.names[0]])
        if pd.api.types.infer_dtype(values, skipna=False) == "string":
            values = values.astype(str)
        values.flags.writeable = False  # It is a copy, so a change to it would be lost.
        return values


class RowTable:
    """Anything with a DataFrame ``rows``. The columns that featurekit knows are also attributes."""

    rows: pd.DataFrame

    paths = Column("path")
    slice_numbers = Column("slice")
    labels = Column("label")
    groups = Column("group")
    digests = Column("digest")
    folds = Column("fold")
    splits = Column("split")
    spacings = Column("slice_spacing", "row_spacing", "column_spacing")
    positions = Column("slice_position", "row_position", "column_position")
    volume_ids = Column("volume_id")
    links = Column("group_token", "patient_token", "study_token")

    def __len__(self) -> int:
        return len(self.rows)

    def _counts(self) -> str:
        """As in ``120 rows, 3 labels, 30 groups``."""
        counts = {
            name: self.rows[name].nunique() for name in ("label", "group") if name in self.rows
        }
        return ", ".join(counted(n, noun) for noun, n in {"row": len(self), **counts}.items())


#: Each attribute's columns.
COLUMNS = {name: c.names for name, c in vars(RowTable).items() if isinstance(c, Column)}


def make_rows(count: int, rows: pd.DataFrame | None = None, **attributes: Any) -> pd.DataFrame:
    """A copy of ``rows`` with the given attributes' columns set. None drops one; ``...`` keeps it.

    Rows without a path go by their number.
    """
    rows = pd.DataFrame(index=range(count)) if rows is None else rows.reset_index(drop=True)
    if len(rows) != count:
        raise ValueError(f"there are {count} rows, but the table of rows has {len(rows)}")
    for attribute, values in attributes.items():
        if attribute not in COLUMNS:
            raise TypeError(f"{attribute!r} is not one of {', '.join(COLUMNS)}: add it to rows")
        names = COLUMNS[attribute]
        if values is None:
            rows = rows.drop(columns=names, errors="ignore")
        elif values is not ...:
            shape = np.shape(values)
            if shape != ((count, len(names)) if names[1:] else (count,)):
                raise ValueError(f"there are {count} rows, but the {attribute} have shape {shape}")
            rows[names] = np.asarray(values).reshape(count, len(names))
    return rows.assign(path=rows.get("path", rows.index.astype(str)), slice=rows.get("slice", 0))
