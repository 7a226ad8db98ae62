"""Measuring again what `detect` or `follow` wrote, once a person has corrected it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.cache import Memory
from featurekit._core.cells import as_numbers
from featurekit._core.lesions import CHECKSUM, POINT
from featurekit._core.text import listing, option
from featurekit.datasets import Visit, list_scans, list_visits
from featurekit.detection import Detection, remeasure_findings
from featurekit.growth._follow import Growth, growth_of
from featurekit.growth._pairs import Pair
from featurekit.tables import read_table

_OF_A_NODULE = (*POINT, "mask", "structure", CHECKSUM)
_PREFIXES = ("earlier_", "")
_MOVED_MM = 2


def remeasure(
    folder: str | os.PathLike[str],
    *,
    model: Any = None,
    memory: Memory = None,
    n_jobs: int | None = None,
) -> Detection | Growth:
    """Measure the nodules in a folder of results again, as you have corrected them.

    You may have changed masks, moved points and cleared their masks, and deleted or added rows.
    Nothing is searched for, and nothing in the folder is changed. Save the result to draw the
    report again.

    Parameters
    ----------
    folder : path
        What `detect` or `follow` wrote, or its nodules.csv or growth.csv.
    model : model of lesions, or its file
        For the findings of `detect`: the one that scores them. By default ``"lidc"``.
    memory, n_jobs
        As for `detect`.

    Returns
    -------
    Detection or Growth
        As the folder held. Each row keeps its ``lesion``, and the columns that you added.
    """
    path = Path(folder).expanduser()
    table = path / "growth.csv" if path.is_dir() else path
    if table.name != "growth.csv" or not table.is_file():
        model = "lidc" if model is None else model
        return remeasure_findings(path, model=model, memory=memory, n_jobs=n_jobs)
    if model is not None:
        raise ValueError(f"{option('model')} has no effect on growth.csv, which holds no scores")

    needed = [prefix + name for prefix in _PREFIXES for name in ("path", *_OF_A_NODULE)]
    rows = _read(table, [*needed, "lesion"])
    accounts = _read(table.with_name("pairs.csv"), ["patient", "path", "earlier_path", "days"])
    accounts["days"] = as_numbers(accounts["days"])
    is_listed = _keys(rows).isin(_keys(accounts))
    if not is_listed.all():
        raise ValueError(
            f"{table}, row {rows.index[~is_listed][0]}: its path and earlier_path are those of no "
            "pair in pairs.csv"
        )
    of_pairs = [rows[_keys(rows) == key] for key in _keys(accounts)]
    records = accounts.to_dict("records")
    pairs = [_pair(*each, table) for each in zip(records, of_pairs, strict=True)]
    growth = growth_of(pairs, None, memory, n_jobs)
    nodules = _with_own_columns(growth.nodules, of_pairs)
    return replace(growth, nodules=_with_unused_points_noted(nodules, of_pairs))


def _read(path: Path, needed: list[str]) -> pd.DataFrame:
    table = read_table(path, needed.__contains__)
    missing = [name for name in needed if name not in table]
    if missing:
        raise ValueError(f"{path} has lost its column {listing(missing)}")
    return table


def _keys(table: pd.DataFrame) -> pd.Series:
    """For each row, one text that names both of its scans."""
    scans = table.reindex(
        columns=["path", "series", "earlier_path", "earlier_series"], fill_value=""
    )
    return scans.agg("\n".join, axis=1)


def _pair(account: dict[Any, Any], rows: pd.DataFrame, table: Path) -> Pair:
    if rows["lesion"].duplicated().any() or not all(rows["lesion"]):
        raise ValueError(f"{table}: give each nodule of {account['patient']} a lesion of its own")
    is_nowhere = ~(_is_there(rows, "earlier_") | _is_there(rows, ""))
    if is_nowhere.any():
        raise ValueError(f"{table}, row {rows.index[is_nowhere][0]}: it has no mask and no point")
    earlier, later = (_visit(account, rows, prefix, table) for prefix in _PREFIXES)
    is_sound = account.get("status") not in ("failed", "refused")
    fault = "" if is_sound else account.get("note") or "it was not compared"
    if is_sound and not account["days"] >= 0:
        raise ValueError(f"pairs.csv needs the days between the scans of {account['patient']}")
    return Pair(earlier, later, account["days"], fault, are_matched=True)


def _visit(account: dict[Any, Any], rows: pd.DataFrame, prefix: str, table: Path) -> Visit | None:
    """One scan of a pair, with its nodules. The place of one that it did not show is none."""
    if not account[f"{prefix}path"]:
        return None
    scan = {
        "path": str(table.parent / account[f"{prefix}path"]),
        "series": account.get(f"{prefix}series", ""),
        "patient": account["patient"],
    }
    columns = [prefix + name for name in _OF_A_NODULE]
    own = rows.loc[_is_there(rows, prefix), columns].set_axis(_OF_A_NODULE, axis=1)
    if own.empty:
        return Visit(list_scans(pd.DataFrame([scan])), [], pd.DataFrame())
    own["mask"] = [cell and str(table.parent / cell) for cell in own["mask"]]
    own[POINT] = own[POINT].apply(as_numbers)
    own = own.assign(**scan, lesion=rows["lesion"], flag=rows.get("note", ""))
    try:
        (visit,) = list_visits(own.reset_index(drop=True))
    except ValueError as error:
        which = f"the {'earlier' if prefix else 'later'} scan of {account['patient']}"
        raise ValueError(f"{table}, among the nodules in {which}: {error}") from None
    assert visit.rows is not None and visit.lesions is not None
    # Where a nodule was only measured at its place, and that mask is unchanged, the place is looked
    # at afresh. To take it for a finding would lose every doubt about the place.
    other_prefix, other_side = ("", "later") if prefix else ("earlier_", "earlier")
    was_not_found = _is_there(rows, other_prefix) & (rows.get("found_in") == other_side)
    kept = [
        place
        for place, (row, lesion) in enumerate(zip(own.index, visit.lesions, strict=True))
        if not (was_not_found[row] and lesion.has_mask and lesion.patch().is_outline)
    ]
    lesions = [visit.lesions[place] for place in kept]
    return replace(visit, lesions=lesions, rows=visit.rows.set_axis(own.index).iloc[kept])


def _is_there(rows: pd.DataFrame, prefix: str) -> pd.Series:
    """The rows with a nodule in one scan. A point alone is one only where the user says so.

    They do in a row that they added, which has no measure in either scan, or by clearing a status.
    """

    def was_measured(*prefixes: str) -> pd.Series:
        names = [each + name for each in prefixes for name in ("mask", "volume_mm3")]
        return rows.filter(names).ne("").any(axis=1)

    is_the_users = ~was_measured(*_PREFIXES) | (rows.get("status") == "")
    return was_measured(prefix) | (is_the_users & (rows[prefix + POINT[0]] != ""))


def _with_unused_points_noted(nodules: pd.DataFrame, of_pairs: list[pd.DataFrame]) -> pd.DataFrame:
    """Say where a place was found afresh, far from the point that the table had for it."""
    notes = nodules["note"].tolist()
    for place, (pair, row) in enumerate(
        zip(nodules.index, nodules.to_dict("records"), strict=True)
    ):
        given = of_pairs[pair][of_pairs[pair]["lesion"] == row["lesion"]]
        for prefix, which in zip(_PREFIXES, ("earlier", "later"), strict=True):
            names = [prefix + axis for axis in POINT]
            shift = given[names].apply(as_numbers).to_numpy(float) - [row[name] for name in names]
            if not _is_there(given, prefix).any() and np.linalg.norm(shift) > _MOVED_MM:
                note = f"its point in the {which} scan was not used: clear status to measure there"
                notes[place] = "; ".join(filter(None, [notes[place], note]))
    return nodules.assign(note=notes)


def _with_own_columns(nodules: pd.DataFrame, of_pairs: list[pd.DataFrame]) -> pd.DataFrame:
    of_files = [prefix + name for prefix in _PREFIXES for name in _OF_A_NODULE]
    own = pd.concat([rows.set_index("lesion") for rows in of_pairs], keys=np.arange(len(of_pairs)))
    own = own.drop(columns=[*nodules, *of_files], errors="ignore")
    own = own.reindex(list(zip(nodules.index, nodules["lesion"], strict=True)))
    return nodules.assign(**own.set_axis(nodules.index))
