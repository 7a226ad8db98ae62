"""Who was studied: the flow of rows, how they were scanned, and how two cohorts differ."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._cases.plan import Plan
from featurekit._core.cells import as_categories, as_measurements
from featurekit._core.lesions import DIAMETER, BaseLesion, as_lesions

#: The reasons for which rows are left out, by the codes of the messages that count them.
_LEFT_OUT = {
    "empty_masks": "with an empty mask",
    "rows_without_features": "with no feature",
    "join_left_out": "with no label, fold or split in a joined table",
    "not_marked_test": "not marked as test",
}
_SPACINGS = {"row_spacing": "pixel size (mm)", "slice_spacing": "slice spacing (mm)"}
_HEADERS = {"dicom_manufacturer": "manufacturer", "dicom_kernel": "kernel", "dicom_kvp": "kVp"}
_MARKS = {"low": 0.025, "median": 0.5, "high": 0.975}
_SHIFT_COLUMNS = [
    "trait",
    *(f"{side}_{name}" for side in ("training", "new") for name in ("share", *_MARKS, "empty")),
    "difference",
]


def flow(cases: Cases, plan: Plan) -> dict[str, int]:
    """The rows that were ``read``, those that were not tested by the reason, and the ``tested``."""
    lost = {"unreadable (counted in files)": len(cases.skipped)}
    for code, reason in _LEFT_OUT.items():
        lost[reason] = sum(message.count for message in cases.messages if message.code == code)
    untested = np.setdiff1d(np.arange(len(cases)), plan.tested)
    is_trained = np.isin(untested, plan.trained)
    lost["only trained on"] = int(is_trained.sum())
    lost["related to a test row"] = int((~is_trained).sum())

    lost = {reason: count for reason, count in lost.items() if count}
    return {"read": len(plan.tested) + sum(lost.values()), **lost, "tested": len(plan.tested)}


def _geometry(cases: Cases) -> pd.DataFrame:
    """Each row's pixel size and slice spacing, as far as any is known."""
    frame = cases.rows.reindex(columns=list(_SPACINGS))
    if cases.images is None:  # A table's columns of these names are the user's own.
        return frame[[]]
    if cases.unit == "lesion":
        frame[list(_SPACINGS)] = list(map(_spacings, as_lesions(cases.images, "The report")))
    return frame.rename(columns=_SPACINGS).astype(float).dropna(axis=1, how="all")


def _spacings(lesion: BaseLesion) -> tuple[float, float]:
    (between_slices, between_rows, _), _ = lesion.scan_grid
    return between_rows, np.nan if lesion.is_flat else between_slices


def acquisition(cases: Cases) -> list[dict[str, Any]]:
    """For each site and ``setting``: the range of a number, or the ``rows`` of each ``value``."""
    numbers = _geometry(cases)
    texts = cases.rows.filter(list(_HEADERS)).rename(columns=_HEADERS).replace("", np.nan)
    sites = np.full(len(cases), "all") if cases.sites is None else cases.sites
    settings = []
    for site in np.unique(sites).tolist():
        for name, cells in numbers[sites == site].items():
            count = int(cells.count())
            if count:
                marks = cells.agg(["median", "min", "max"]).round(3).to_dict()
                settings.append({"site": site, "setting": name, "rows": count, **marks})
        for name, cells in texts[sites == site].items():
            for value, count in cells.value_counts().items():
                settings.append({"site": site, "setting": name, "rows": count, "value": value})
    return settings


def traits(cases: Cases, diameters: np.ndarray | None, X: pd.DataFrame | None) -> pd.DataFrame:
    """What can be compared between cohorts: sizes, geometry, and the model's named columns."""
    frame = _geometry(cases).reset_index(drop=True)
    if diameters is not None:
        frame.insert(0, DIAMETER, diameters)
    if X is None:
        return frame
    return pd.concat([frame, X.drop(columns=frame.columns, errors="ignore")], axis=1)


def summarise_cohort(cases: Cases, table: pd.DataFrame, texts: Container[str]) -> dict[str, Any]:
    """Counts, ranges and shares that may travel with a model. ``texts`` are categories."""
    by_class = cases.rows.groupby("label")["group"].agg(rows="size", groups="nunique")
    return {
        "classes": by_class.rename(index=str).to_dict("index"),
        "n_sites": None if cases.sites is None else len(set(cases.sites)),
        "columns": {
            str(name): _summarise_categories(cells) if name in texts else _summarise_numbers(cells)
            for name, cells in table.items()
        },
    }


def _summarise_categories(cells: pd.Series) -> dict[str, Any]:
    cells = as_categories(cells)
    shares = cells.value_counts(normalize=True).sort_index().to_dict()
    return {"empty": cells.isna().mean(), "shares": shares}


def _summarise_numbers(cells: pd.Series) -> dict[str, Any]:
    cells = as_measurements(cells)
    figures = dict(zip(_MARKS, cells.quantile(list(_MARKS.values())), strict=True))
    figures |= {"mean": cells.mean(), "sd": cells.std()}
    rounded = {name: float(f"{value:.4g}") for name, value in figures.items()}
    return {"empty": cells.isna().mean(), **rounded}


def shift(old: Mapping[str, Any], new: Mapping[str, Any]) -> pd.DataFrame:
    """Two summaries side by side: the classes, and then the traits that differ most.

    ``difference`` is the new mean less the old, in their common standard deviation.
    """
    rows = []
    for name, summary in old["columns"].items():
        if name in new["columns"]:
            rows += _shift_of_column(name, summary, new["columns"][name])
    rows.sort(key=lambda row: -np.nan_to_num(abs(row["difference"])))
    classes = _shares("class", _class_shares(old), _class_shares(new))
    table = pd.DataFrame([*classes, *rows], columns=_SHIFT_COLUMNS)
    return table.astype(dict.fromkeys(_SHIFT_COLUMNS[1:], float))


def _shift_of_column(
    name: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """One row for a column of numbers, or one for each category."""
    row: dict[str, Any] = {"trait": name}
    for side, summary in {"training": old, "new": new}.items():
        row |= {f"{side}_{mark}": summary.get(mark) for mark in (*_MARKS, "empty")}
    if "shares" in old:
        return [row | shares for shares in _shares(name, old["shares"], new["shares"])]
    means = np.array([old.get("mean"), new.get("mean")], float)  # What is not known becomes NaN.
    deviations = np.array([old.get("sd"), new.get("sd")], float)
    return [row | {"difference": _standardised(means, deviations)}]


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
