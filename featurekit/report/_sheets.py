"""The report's tables as numbers, for CSV files. An interval is two columns beside its figure."""

from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from featurekit.evaluation import CONTROL_ROLES, Evaluation
from featurekit.report import _cohort, _tables

Rows = list[dict[str, Any]]


def _cells(figures: Any, prefix: str = "") -> dict[str, Any]:
    """Each figure that has an interval, with its bounds."""
    cells: dict[str, Any] = {}
    for metric, (low, high) in (figures or {}).get("intervals", {}).items():
        name = prefix + metric
        cells |= {name: figures[metric], f"{name}_low": low, f"{name}_high": high}
    return cells


def _with_sites(figures: Any, prefix: str = "") -> dict[str, Any]:
    return _cells(figures.get("within_site"), f"{prefix}within_site_") | _cells(figures, prefix)


def _levels(evaluation: Evaluation) -> Iterable[tuple[str, Any]]:
    yield evaluation.cases.unit, evaluation.headline
    if evaluation.headline["per_group"]:
        yield (
            "patient" if evaluation.cases.by_patient else "group",
            evaluation.headline["per_group"],
        )


def _results(evaluation: Evaluation) -> Rows:
    return [{"by": by, **_with_sites(figures)} for by, figures in _levels(evaluation)]


def _models(evaluation: Evaluation) -> Rows:
    experiment = evaluation.experiment
    rows: Rows = [
        {
            "model": own["model"],
            "role": own["role"],
            **_with_sites(own),
            "log_loss": own["log_loss"],
        }
        | _cells(own["per_group"], "per_group_")
        for own in evaluation.models
        if own["role"] not in CONTROL_ROLES and own["model"] not in evaluation.duplicates
    ]
    rows += [{"model": name, "not_measured": why} for name, why in experiment.not_measured.items()]
    for row in rows if experiment.published else ():
        row["published_accuracy"] = experiment.published.get(row["model"])
    return rows


def _controls(evaluation: Evaluation) -> Rows:
    return [
        {"control": row["name"], "meaning": row["meaning"], **_with_sites(row["result"])}
        | _with_sites(row["lead"], "lead_")
        for row in _tables.control_rows(evaluation)
    ]


def _against(evaluation: Evaluation) -> Rows:
    return [
        {name: row[name] for name in ("name", "sites", "rows")}
        | {
            k: v
            for s in ("headline", "score", "difference")
            for k, v in _cells(row[s], f"{s}_").items()
        }
        | {"p_value": row["difference"]["auc_p_value"], "method": row["method"]}
        for row in _tables.against_rows(evaluation)
    ]


def _development(evaluation: Evaluation) -> Rows:
    return [
        {"figure": row["title"]}
        | {
            side + end: value
            for side in ("cross_validated", "validated")
            for end, value in zip(("", "_low", "_high"), row[side] or [None] * 3, strict=True)
        }
        for row in _tables.development_rows(evaluation)
    ]


def _sites(evaluation: Evaluation) -> Rows:
    return [
        {
            "site": row["name"],
            "groups": row["groups"],
            "rows": row["rows"],
            **_cells(row["figures"]),
        }
        for row in _cohort.site_rows(evaluation)
    ]


def _sizes(evaluation: Evaluation) -> Rows:
    return [
        {"diameter": name, **{f"rows_{label}": n for label, n in band["rows"].items()}}
        | _cells(band["headline"])
        | _cells(band["size"], "size_")
        for name, band in evaluation.size_bands.items()
    ]


def _confusion(evaluation: Evaluation) -> Rows:
    classes = evaluation.classes
    return [
        {"label": name} | {f"called_{c}": count for c, (count, _) in zip(classes, row, strict=True)}
        for name, row in _tables.confusion(evaluation.lines(), classes).items()
    ]


def _classes(evaluation: Evaluation) -> Rows:
    return [
        {"by": by, "class": name, **_cells(own)}
        for by, figures in _levels(evaluation)
        for name, own in figures["per_class"].items()
    ]


def _predictive(evaluation: Evaluation) -> Rows:
    rows = [
        {"class": name, "population": "as tested", "prevalence": own["prevalence"], **_cells(own)}
        for name, own in evaluation.predictive_values.items()
    ]
    other = {"class": evaluation.question.positive, "population": "other"}
    return rows + [other | own for own in _cohort.other_prevalences(evaluation)]


def _calibration(evaluation: Evaluation) -> Rows:
    return [{"class": n, **_cells(own)} for n, own in _tables.calibration_rows(evaluation).items()]


def _net_benefit(evaluation: Evaluation) -> Any:
    return None if (curve := evaluation.net_benefit) is None else curve.reset_index()


def _audit(part: str, title: str) -> Callable[[Evaluation], Rows]:
    return lambda e: [{title: name, **own} for name, own in getattr(e.audit, part, {}).items()]


#: Each table's rows, by the name of its file.
SHEETS: dict[str, Callable[[Evaluation], Any]] = {
    "results": _results,
    "development": _development,
    "against": _against,
    "models": _models,
    "controls": _controls,
    "flow": lambda e: [{"step": step, "rows": count} for step, count in e.flow.items()],
    "cohort": lambda e: e.cohort.reset_index(),
    "shift": lambda e: e.locked and e.locked.shift,
    "acquisition": lambda e: e.acquisition,
    "folds": lambda e: _cohort.fold_rows(e) if len(e.folds) > 1 or e.folds[0].choice else None,
    "sizes": _sizes,
    "sites": _sites,
    "confusion": _confusion,
    "classes": _classes,
    "calibration": _calibration,
    "predictive-values": _predictive,
    "net-benefit": _net_benefit,
    "best-features": _tables.feature_rows,
    "selection": lambda e: None if e.kept_everything else _tables.selection_rows(e),
    "audit-classes": _audit("classes", "class"),
    "audit-shortcuts": _audit("shortcuts", "trait"),
}


def sheets(evaluation: Evaluation) -> dict[str, pd.DataFrame]:
    """The tables that this evaluation has. Each states any notice of its model."""
    notice = evaluation.locked.card.notice if evaluation.locked else ""
    tables = {name: pd.DataFrame(rows(evaluation)) for name, rows in SHEETS.items()}
    return {n: t.assign(note=notice) if notice else t for n, t in tables.items() if len(t)}
