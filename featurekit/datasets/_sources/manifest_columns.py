"""What each column of a manifest is for."""

import pandas as pd

from featurekit._core.cells import as_typed
from featurekit._core.lesions import DIAMETER
from featurekit._core.messages import note
from featurekit._core.text import listing, option
from featurekit.datasets._columns.faults import row_numbers
from featurekit.datasets._columns.locations import (
    HOW,
    has_points_or_boxes,
    known_columns,
    read_locations,
    slicer_columns,
    unclear_columns,
)
from featurekit.datasets._columns.names import (
    filled_column,
    name_key,
    role_of,
    without_decimal_zero,
)
from featurekit.datasets._columns.patients import INDEPENDENT, check_for_patient_ids
from featurekit.datasets._columns.roles import Roles, find_roles, holds_mask_values
from featurekit.datasets._sources.request import Request

_STRUCTURE = "structure structurename roiname maskvalue"


def manifest_roles(table: pd.DataFrame, request: Request) -> Roles:
    """One column for each role. For lesions, ``_location`` and ``_structure`` say where each is."""
    header = listing(map(repr, table), 20)
    locations, table = _take_locations(table, request)
    roles = find_roles(table, request.named)
    roles.rows = roles.rows.drop(columns="digest", errors="ignore")
    _check_required(roles, request, header)

    if not request.labelled and "label" in roles.rows and (roles.rows["label"] == "").any():
        note("no_labels", "The manifest is read without labels, since some rows have none.")
        roles.drop("label")
    if "slice" in roles.rows:
        roles.rows["slice"] = without_decimal_zero(roles.rows["slice"])
    structure = _structure_column(table, roles) if "mask" in roles.rows else None
    if structure is not None:
        roles.rows["_structure"], roles.sources["structure"] = structure, [structure.name]
    if locations is not None:
        roles.rows["_location"] = locations
        roles.take_lesions(table)
        _check_located(roles.rows, table)
    _settle_groups(roles, table, request)
    return roles


def _check_required(roles: Roles, request: Request, header: str) -> None:
    remedies = {"path": "name one 'path'"}
    if request.labelled:
        remedies["label"] = f"name one 'label', or choose one with {option('label')}"
    for role, remedy in remedies.items():
        if role not in roles.rows:
            raise ValueError(
                f"it has no {role} column, or an empty one: {remedy}. Its header reads: {header}. "
                f"If that is not the header, give {option('header_row')}"
            )


def _settle_groups(roles: Roles, table: pd.DataFrame, request: Request) -> None:
    """Take the user's word that files are independent, or else ask about the unused columns."""
    used = {name for role, names in roles.sources.items() if role != "id" for name in names}
    if request.for_lesions:
        used.update(name for name in table if name_key(name) == name_key(DIAMETER))
    unused = table.loc[:, ~table.columns.isin(used)]
    rows = roles.rows
    if request.group == INDEPENDENT:
        rows["group"] = rows["path"]
    elif request.ask and not request.group:
        typed = ((name, as_typed(cells)) for name, cells in unused.items())
        grouped = rows.assign(group=rows.get("group", rows["path"]))
        check_for_patient_ids(grouped, roles.sources, typed)
    names = listing(name for name in unused if name)
    if "group" not in rows and names:
        text = f"No column of the manifest gives groups, and these go unused: {names}."
        note("unused_columns", text)


def _take_locations(table: pd.DataFrame, request: Request) -> tuple[pd.Series | None, pd.DataFrame]:
    """The locations, and the table without their columns: ``y`` beside ``x`` is no label."""
    named = set(map(name_key, request.named.values()))
    free = table.loc[:, [name_key(name) not in named for name in table]]
    known, unclear = known_columns(free), unclear_columns(free)
    rest = table.drop(columns=known + unclear)
    if not request.for_lesions:
        if known or unclear:
            note(
                "unused_locations",
                f"Slices are read whole, so these columns go unused: {listing(known + unclear)}. "
                f"To look at the lesions that they locate, use {option('unit', 'lesion')} "
                "(load_lesions).",
            )
        return None, rest

    _check_locations_are_clear(known, unclear, rest)
    if unclear:
        text = f"Lesions are located by {listing(known)}, not by {listing(unclear)}."
        note("unused_locations", text)
    if slicer_columns(known):
        rest = _as_slicer_means_it(rest, named)
    return read_locations(table[known]), rest


def _check_locations_are_clear(known: list[str], unclear: list[str], rest: pd.DataFrame) -> None:
    """``known`` and ``unclear`` name the columns of locations, and ``rest`` has all others."""
    if unclear and not has_points_or_boxes(known):
        raise ValueError(
            f"the columns {listing(map(repr, unclear))} seem to locate the lesions, but could be "
            f"pixels or millimetres. {HOW}"
        )
    keys = set(map(name_key, [*known, *unclear]))
    has_millimetres = bool(keys & {"xmm", "coordx"})
    has_slices = "slice" in map(role_of, rest)
    if {"xmin", "zmin"} <= keys and not has_millimetres and not has_slices:
        raise ValueError(
            "a box with z_min and z_max, in millimetres or in voxels, is not read: give its "
            f"centre. {HOW}"
        )
    axes = filled_column(rest, "coordinatesystem coordsystem coordinates space axes")
    if has_millimetres and axes is not None and axes.str.upper().eq("RAS").any():
        raise ValueError(
            "it says that its points are in RAS, but columns of those names hold DICOM's axes "
            "(LPS). Name the columns r, a, s"
        )


def _as_slicer_means_it(table: pd.DataFrame, named: set[str]) -> pd.DataFrame:
    """In 3D Slicer's table of points, a ``label`` such as F-1 is the point's name, not a class."""
    defined = filled_column(table, "defined")
    if defined is not None and (defined == "0").any():
        raise ValueError(f"the point was never placed in {row_numbers(defined == '0')}")
    names = filled_column(table, "label")
    if names is None or "label" in named:
        return table
    is_from_slicer = {"selected", "visible", "locked"} <= set(map(name_key, table))
    has_other_label = is_from_slicer and list(map(role_of, table)).count("label") > 1
    are_numbered = names.str.fullmatch(r".*[^\d.]\d+" if is_from_slicer else r".+-\d+").all()
    if has_other_label or are_numbered:
        return table.rename(columns={names.name: "point"})
    return table


def _check_located(rows: pd.DataFrame, table: pd.DataFrame) -> None:
    """Where some rows give a place, one that does not has lost it, and is no crop."""
    is_located = rows["_location"].map(lambda location: location.is_given)
    is_located |= rows.get("mask", "") != ""
    if is_located.any() and not is_located.all():
        raise ValueError(f"there is no mask, point or box in {row_numbers(~is_located)}")
    structure = filled_column(table, _STRUCTURE)
    if "mask" not in rows and structure is not None:
        text = f"The column {structure.name!r} goes unused, since there is no mask."
        note("unused_columns", text)


def _structure_column(table: pd.DataFrame, roles: Roles) -> pd.Series | None:
    """The column that says which part of the mask is meant."""
    structure = filled_column(table, _STRUCTURE)
    if structure is not None:
        return structure
    # To pyradiomics, `Label` is the value that marks the region in the mask.
    values = filled_column(table, "label")
    if values is None or values.name in roles.sources.get("label", ()):
        return None
    return values if holds_mask_values(values) else None
