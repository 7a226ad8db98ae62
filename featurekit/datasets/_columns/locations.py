"""The columns of a manifest that say where a lesion is."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from featurekit._core.cells import NUMBER, as_numbers
from featurekit._core.text import listing
from featurekit.datasets._columns.faults import row_numbers
from featurekit.datasets._columns.names import name_key
from featurekit.datasets._lesions.location import HOW, Location

# For each field of a location, its columns: each under our name, and then any others.
_COLUMNS = {
    "point": ["x_mm coordX", "y_mm coordY", "z_mm coordZ"],
    "pixel": ["row", "col column"],
    "box": ["y_min", "x_min", "y_max", "x_max"],
    "pixel_mm": ["pixel_mm"],
}
_KNOWN = {
    name_key(name): (field, names.split()[0])
    for field, columns in _COLUMNS.items()
    for names in columns
    for name in names.split()
}
# 3D Slicer's columns for a point, with the signs that lead to DICOM's axes.
_SLICER = {"lps": (1, 1, 1), "ras": (-1, -1, 1)}
MARKUPS = "markups markup"  # The column that names a file of its points.
# The words of names that may give a coordinate, and the cells of a column that gives several.
_AXIS = re.compile(r"(c|coord|min|max|cent(er|re|roid))?[xyz](c|min|max|[012])?|cols?|column|rows?")
_WORD = re.compile(r"[A-Z]?[a-z]+\d?|[A-Z]+\d?(?![a-z])")
_NO_PLACE = re.compile(r"spacing|size|dim|shape|res|pixel|scale|thick|count")
_TRIPLES = ({"i", "j", "k"}, {"left", "top", "width"})
_PLACE = re.compile(r"box|cent|coord|point|position|location|roi")


def known_columns(header: Iterable[str]) -> list[str]:
    """The columns that we can read as a location."""
    header = list(header)
    known = [name for name in header if name_key(name) in _KNOWN]
    pixel = [name for name in known if _KNOWN[name_key(name)][0] == "pixel"]
    if list(map(name_key, pixel)) == ["row"]:  # By itself, it numbers the table's rows.
        known.remove(pixel[0])
    return known + slicer_columns(header)


def slicer_columns(header: Iterable[str]) -> list[str]:
    """The columns r, a, s or l, p, s, if all three are there."""
    names = {name_key(name): name for name in header}
    return [names[key] for axes in _SLICER if set(axes) <= set(names) for key in axes]


def has_points_or_boxes(header: Iterable[str]) -> bool:
    header = list(header)
    markups = [name for name in header if name_key(name) in MARKUPS.split()]
    return any(name_key(name) != "pixelmm" for name in known_columns(header) + markups)


def unclear_columns(table: pd.DataFrame) -> list[str]:
    """Other columns that look like a location. One axis alone, such as a label ``y``, does not."""
    axes, lists, keys = [], [], set(map(name_key, table))
    triples = set().union(*(triple for triple in _TRIPLES if triple <= keys))
    for name, cells in table.drop(columns=slicer_columns(table)).items():
        key, filled = name_key(name), cells[cells != ""]
        if key in _KNOWN or filled.empty or _NO_PLACE.search(key):
            continue
        is_axis = key in triples or any(_AXIS.fullmatch(w.lower()) for w in _WORD.findall(name))
        if is_axis and filled.str.fullmatch(NUMBER).all():
            axes.append(name)
        elif _PLACE.search(key) and filled.str.fullmatch(rf"\W*{NUMBER}([,; ]+{NUMBER})+\W*").all():
            lists.append(name)
    return axes + lists if len(axes) > 1 else lists


def read_locations(table: pd.DataFrame) -> pd.Series:
    """Each row's `Location`. A row may leave a whole point or box empty, but not a part of one."""
    cells = _under_our_names(table)
    slicer_axes = "".join(map(name_key, slicer_columns(table)))
    fields = {}
    for field, columns in _COLUMNS.items():
        wanted = [names.split()[0] for names in columns]
        present = [name for name in wanted if name in cells]
        if not present:
            continue
        missing = [name for name in wanted if name not in present]
        if missing:
            raise ValueError(f"it has {listing(present)}, but no {listing(missing)}. {HOW}")
        signs = _SLICER[slicer_axes] if field == "point" and slicer_axes else 1
        fields[field] = _read_field(field, cells[wanted], signs)
    locations = [
        Location(**{field: values[row] for field, values in fields.items()})
        for row in range(len(table))
    ]
    return pd.Series(locations, table.index)


def _under_our_names(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that give a location."""
    names, of_slicer = known_columns(table), slicer_columns(table)
    ours = [_KNOWN[name_key(name)][1] for name in names if name not in of_slicer]
    ours += ["x_mm", "y_mm", "z_mm"] * (len(of_slicer) // 3)
    if len(set(ours)) < len(ours):
        raise ValueError(f"two of the columns {listing(map(repr, names))} say the same: remove one")
    return table[names].set_axis(ours, axis=1)


def _read_field(
    field: str, cells: pd.DataFrame, signs: int | tuple[int, ...]
) -> list[tuple[float, ...]]:
    """One field of each row's location, which is empty where its cells are."""
    values = cells.apply(as_numbers).to_numpy() * signs
    is_sound = np.isfinite(values).all(axis=1)
    if field == "box":
        is_sound &= (values[:, 2:] >= values[:, :2]).all(axis=1)
    if field == "pixel_mm":
        is_sound &= values[:, 0] > 0
    is_wrong = ~is_sound & (cells != "").any(axis=1)
    if is_wrong.any():
        raise ValueError(f"{listing(cells)} give no {field} in {row_numbers(is_wrong)}")
    return [tuple(row) if ok else () for row, ok in zip(values.tolist(), is_sound, strict=True)]
