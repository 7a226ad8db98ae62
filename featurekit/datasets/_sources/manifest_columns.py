"""What each column of a manifest is for."""

import pandas as pd

from featurekit._core.cells import as_typed
from featurekit._core.notes import note
from featurekit._core.text import listing, option
from featurekit.datasets._columns.cells import row_numbers
from featurekit.datasets._columns.locations import (
    HOW,
    has_points_or_boxes,
    known_columns,
    read_locations,
    slicer_columns,
    unclear_columns,
)
from featurekit.datasets._columns.names import filled_column, name_key, role_of
from featurekit.datasets._columns.patient import INDEPENDENT, check_for_patient_ids
from featurekit.datasets._columns.roles import Sources, by_role, with_lesions
from featurekit.datasets._sources.request import Request

_STRUCTURE = "structure structurename roiname maskvalue"


def manifest_roles(table: pd.DataFrame, request: Request) -> tuple[pd.DataFrame, Sources]:
    """One column for each role, and the user's columns that they came from."""
    named, labelled = request.named, request.labelled
    header = listing(map(repr, table), 20)
    locations, table = _take_locations(table, request)
    rows, sources = by_role(table, named)
    if locations is not None:
        rows["_location"] = locations
    rows = rows.drop(columns="digest", errors="ignore")
    for role in ("path", "label") if labelled else ("path",):
        if role not in rows:
            choice = f", or choose one with {option('label')}" if role == "label" else ""
            raise ValueError(
                f"it has no {role} column, or an empty one: name one {role!r}{choice}. "
                f"Its header reads: {header}"
            )
    if not labelled and "label" in rows and (rows["label"] == "").any():
        note("The manifest is read without labels, since some rows have none.")
        del rows["label"], sources["label"]
    if "slice" in rows:
        rows["slice"] = rows["slice"].str.replace(r"[.,]0+$", "", regex=True)
    if "mask" in rows and (structure := _structure(table, sources)) is not None:
        rows["_structure"], sources["structure"] = structure, [structure.name]
    if locations is not None:
        rows = with_lesions(rows, table, sources)
        _check_located(rows, table)
    used = {name for role, names in sources.items() if role != "id" for name in names}
    others = table.loc[:, ~table.columns.isin(used)]
    if named.get("group") == INDEPENDENT:
        rows["group"] = rows["path"]
    elif request.ask and "group" not in named:
        typed = ((name, as_typed(cells)) for name, cells in others.items())
        check_for_patient_ids(rows.assign(group=rows.get("group", rows["path"])), sources, typed)
    if "group" not in rows and (unused := listing(name for name in others if name)):
        note(f"No column of the manifest gives groups, and these go unused: {unused}.")
    return rows, sources


def _take_locations(table: pd.DataFrame, request: Request) -> tuple[pd.Series | None, pd.DataFrame]:
    """The locations, and the table without their columns: ``y`` beside ``x`` is no label."""
    named = set(map(name_key, request.named.values()))
    free = table.loc[:, [name_key(name) not in named for name in table]]
    known, unclear = known_columns(free), unclear_columns(free)
    rest = table.drop(columns=known + unclear)
    if not request.for_lesions:
        if known or unclear:
            note(
                f"Slices are read whole, so these columns go unused: {listing(known + unclear)}. "
                f"To look at the lesions that they locate, use {option('unit', 'lesion')} "
                "(load_lesions)."
            )
        return None, rest
    if unclear and not has_points_or_boxes(known):
        raise ValueError(
            f"the columns {listing(map(repr, unclear))} seem to locate the lesions, but could be "
            f"pixels or millimetres. {HOW}"
        )
    keys = set(map(name_key, [*known, *unclear]))
    if (
        {"xmin", "zmin"} <= keys
        and not keys & {"xmm", "coordx"}
        and "slice" not in map(role_of, rest)
    ):
        raise ValueError(
            "a box with z_min and z_max, in millimetres or in voxels, is not read: give its "
            f"centre. {HOW}"
        )
    axes = filled_column(rest, "coordinatesystem coordsystem coordinates space axes")
    in_ras = axes is not None and axes.str.upper().eq("RAS").any()
    if in_ras and keys & {"xmm", "coordx"}:
        raise ValueError(
            "it says that its points are in RAS, but columns of those names hold DICOM's axes "
            "(LPS). Name the columns r, a, s"
        )
    if unclear:
        note(f"Lesions are located by {listing(known)}, not by {listing(unclear)}.")
    return read_locations(table[known]), _of_slicer(rest, named) if slicer_columns(known) else rest


def _of_slicer(table: pd.DataFrame, named: set[str]) -> pd.DataFrame:
    """In 3D Slicer's table of points, a ``label`` such as F-1 is the point's name, not a class."""
    if (defined := filled_column(table, "defined")) is not None and (defined == "0").any():
        raise ValueError(f"the point was never placed in {row_numbers(defined == '0')}")
    names = filled_column(table, "label")
    if names is None or "label" in named:
        return table
    is_own = {"selected", "visible", "locked"} <= set(map(name_key, table))
    has_other = is_own and list(map(role_of, table)).count("label") > 1
    are_numbered = names.str.fullmatch(r".*[^\d.]\d+" if is_own else r".+-\d+").all()
    return table.rename(columns={names.name: "point"}) if has_other or are_numbered else table


def _check_located(rows: pd.DataFrame, table: pd.DataFrame) -> None:
    """Where some rows give a place, one that does not has lost it, and is no crop."""
    located = rows["_location"].map(lambda location: location.is_given)
    located |= rows.get("mask", "") != ""
    if located.any() and not located.all():
        raise ValueError(f"there is no mask, point or box in {row_numbers(~located)}")
    if "mask" not in rows and (structure := filled_column(table, _STRUCTURE)) is not None:
        note(f"The column {structure.name!r} goes unused, since there is no mask.")


def _structure(table: pd.DataFrame, sources: Sources) -> pd.Series | None:
    """The column that says which part of the mask is meant."""
    # To pyradiomics, `Label` is the value that marks the region in the mask.
    values = filled_column(table, "label")
    is_free = values is not None and values.name not in sources.get("label", ())
    if (structure := filled_column(table, _STRUCTURE)) is not None or not is_free:
        return structure
    return values if values is not None and values.str.fullmatch(r"[1-9]\d*").all() else None
