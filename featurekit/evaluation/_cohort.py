"""Who was studied: the flow of rows, how they were scanned, and how two cohorts differ."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.cells import as_categories, as_measurements
from featurekit._core.lesions import DIAMETER, as_lesions
from featurekit.evaluation._plan import Plan

_SPACINGS = {"row_spacing": "pixel size (mm)", "slice_spacing": "slice spacing (mm)"}
_HEADERS = {"dicom_manufacturer": "manufacturer", "dicom_kernel": "kernel", "dicom_kvp": "kVp"}
_MARKS = {"low": 0.025, "median": 0.5, "high": 0.975}
_SHIFT_COLUMNS = [
    "trait",
    *(f"{side}_{name}" for side in ("training", "new") for name in ("share", *_MARKS, "empty")),
    "difference",
]


def flow(cases: Cases, plan: Plan, not_test: int = 0) -> dict[str, int]:
    """The rows that were ``read``, those that were not tested by the reason, and the ``tested``."""
    joins = cases.settings.get("joins", [])
    lost = {
        "unreadable (counted in files)": len(cases.skipped),
        "with an empty mask": cases.settings.get("empty_masks", 0),
        "with no label, fold or split in a joined table": sum(j["left_out"] for j in joins),
        "not marked as test": not_test,
    }
    is_trained = np.zeros(len(cases), bool)
    for split in plan.splits:
        is_trained[split.train] = True
    untested = np.delete(is_trained, plan.tested)
    lost["only trained on"], lost["related to a test row"] = untested.sum(), (~untested).sum()
    lost = {reason: int(count) for reason, count in lost.items() if count}
    return {"read": len(plan.tested) + sum(lost.values()), **lost, "tested": len(plan.tested)}


def _geometry(cases: Cases) -> pd.DataFrame:
    """Each row's pixel size and slice spacing, as far as any is known."""
    frame = cases.rows.reindex(columns=list(_SPACINGS))
    if cases.images is None:  # A table's columns of these names are the user's own.
        return frame[[]]
    if cases.unit == "lesion":
        frame[list(_SPACINGS)] = [
            (each.scan_grid[0][1], np.nan if each.is_flat else each.scan_grid[0][0])
            for each in as_lesions(cases.images, "The report")
        ]
    return frame.rename(columns=_SPACINGS).astype(float).dropna(axis=1, how="all")


def acquisition(cases: Cases) -> list[dict[str, Any]]:
    """For each site and ``setting``: the range of a number, or the ``rows`` of each ``value``."""
    numbers, found = _geometry(cases), []
    texts = cases.rows.filter(list(_HEADERS)).rename(columns=_HEADERS).replace("", np.nan)
    sites = np.full(len(cases), "all") if cases.sites is None else cases.sites
    for site in np.unique(sites).tolist():
        for name, cells in numbers[sites == site].items():
            if count := int(cells.count()):
                marks = cells.agg(["median", "min", "max"]).round(3).to_dict()
                found.append({"site": site, "setting": name, "rows": count, **marks})
        for name, cells in texts[sites == site].items():
            found += [
                {"site": site, "setting": name, "rows": count, "value": value}
                for value, count in cells.value_counts().items()
            ]
    return found


def traits(cases: Cases, diameters: np.ndarray | None, X: pd.DataFrame | None) -> pd.DataFrame:
    """What can be compared between cohorts: sizes, geometry, and the model's named columns."""
    frame = _geometry(cases).reset_index(drop=True)
    if diameters is not None:
        frame.insert(0, DIAMETER, diameters)
    if X is None:
        return frame
    return pd.concat([frame, X.drop(columns=frame.columns, errors="ignore")], axis=1)


def summarise_cohort(cases: Cases, table: pd.DataFrame, texts: Iterable[str]) -> dict[str, Any]:
    """Counts, ranges and shares that may travel with a model. ``texts`` are categories."""
    columns: dict[str, Any] = {}
    for name, cells in table.items():
        cells = as_categories(cells) if name in texts else as_measurements(cells)
        figures: dict[str, Any] = {"empty": cells.isna().mean()}
        if name in texts:
            figures["shares"] = cells.value_counts(normalize=True).sort_index().to_dict()
        else:
            marks = dict(zip(_MARKS, cells.quantile(list(_MARKS.values())), strict=True))
            marks |= {"mean": cells.mean(), "sd": cells.std()}
            figures |= {mark: float(f"{value:.4g}") for mark, value in marks.items()}
        columns[str(name)] = figures
    by_class = cases.rows.groupby("label")["group"].agg(rows="size", groups="nunique")
    return {
        "classes": by_class.rename(index=str).to_dict("index"),
        "n_sites": None if cases.sites is None else len(set(cases.sites)),
        "columns": columns,
    }


def shift(old: Mapping[str, Any], new: Mapping[str, Any]) -> pd.DataFrame:
    """Two summaries side by side: the classes, and then the traits that differ most.

    ``difference`` is the new mean less the old, in their common standard deviation.
    """
    classes = _shares("class", *(_class_shares(side) for side in (old, new)))
    rows: list[dict[str, Any]] = []
    for name, before in old["columns"].items():
        if (after := new["columns"].get(name)) is None:
            continue
        before = {mark: np.nan if value is None else value for mark, value in before.items()}
        row = {"trait": name}
        for side, own in {"training": before, "new": after}.items():
            row |= {f"{side}_{mark}": own.get(mark) for mark in (*_MARKS, "empty")}
        if "shares" in before:
            rows += [row | each for each in _shares(name, before["shares"], after["shares"])]
        else:
            moments = ([own.get(m, np.nan) for own in (before, after)] for m in ("mean", "sd"))
            rows.append(row | {"difference": _standardised(*moments)})
    rows.sort(key=lambda row: -np.nan_to_num(abs(row["difference"])))
    table = pd.DataFrame([*classes, *rows], columns=_SHIFT_COLUMNS)
    return table.astype(dict.fromkeys(_SHIFT_COLUMNS[1:], float))


def _class_shares(cohort: Mapping[str, Any]) -> dict[str, float]:
    total = sum(counts["rows"] for counts in cohort["classes"].values())
    return {name: counts["rows"] / total for name, counts in cohort["classes"].items()}


def _shares(name: str, old: Mapping[str, float], new: Mapping[str, float]) -> list[dict[str, Any]]:
    rows = []
    for value in {**old, **new}:
        shares = np.array([old.get(value, 0) if old else np.nan, new.get(value, 0)], float)
        row = {"trait": f"{name}: {value}", "training_share": shares[0], "new_share": shares[1]}
        rows.append(row | {"difference": _standardised(shares, np.sqrt(shares * (1 - shares)))})
    return rows


def _standardised(means: Any, deviations: Any) -> float:
    spread = np.sqrt(np.mean(np.square(deviations)))
    return float((means[1] - means[0]) / spread) if spread > 0 else np.nan
