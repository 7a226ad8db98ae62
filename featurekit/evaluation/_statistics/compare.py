"""A paired test of two evaluations of the same rows."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined
from featurekit._core.question import class_to_find
from featurekit.evaluation._result import FORMAT, Evaluation
from featurekit.evaluation._statistics.bootstrap import (
    describe,
    describe_within_sites,
    lead,
    within_sites,
)
from featurekit.evaluation._statistics.intervals import Resampled
from featurekit.evaluation._statistics.resampling import (
    CROSS_VALIDATION_VARIANCE,
    GroupBootstrap,
    is_cross_validated,
)
from featurekit.tables import read_csv

_KEY = ["path", "part", "copy"]


def compare(
    first: Evaluation | str | os.PathLike[str],
    second: Evaluation | str | os.PathLike[str],
    *,
    first_model: str | None = None,
    second_model: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Compare the headlines, or the named models, of two results or their folders.

    Returns both models' figures, the differences (first less second) with 95% intervals, and two
    two-sided tests: ``auc_p_value``, which goes with the interval of that difference, and
    ``p_value`` for balanced accuracy, from swapping the two models' answers group by group. Where
    either run named sites, each has ``within_site`` too, and ``auc_p_value`` is for that AUC.
    """
    (a, run_a), (b, run_b) = _lines(first, first_model), _lines(second, second_model)
    # The slice through a lesion's centre depends on how it was located.
    part = "lesion" if "lesion" in a and "lesion" in b else "slice"
    a, b = (x.assign(part=x[part].astype(str)) for x in (a, b))
    a, b = (x.assign(copy=x.groupby(["repeat", "path", "part"]).cumcount()) for x in (a, b))
    rows = pd.merge(
        *(x.drop_duplicates(_KEY) for x in (a, b)), on=_KEY, how="outer", indicator=True
    )
    if (alone := rows["_merge"] != "both").any():
        raise ValueError(
            f"a paired test needs the same rows in both runs, but {alone.sum()} of {len(rows)} "
            f"are in only one, such as {rows.loc[alone, 'path'].iloc[0]!r}"
        )
    if (other := rows["label_x"] != rows["label_y"]).any():
        row = rows[other].iloc[0]
        raise ValueError(
            f"the runs label {other.sum()} rows differently: {row['path']!r} is "
            f"{row['label_x']!r} in one and {row['label_y']!r} in the other"
        )
    rows["group"] = joined(rows["group_x"].to_numpy(), rows["group_y"].to_numpy())
    # The sites of either run serve for both.
    sites = [rows[name] for name in ("site", "site_x") if name in rows]
    shared = rows[[*_KEY, "group"]].assign(**{"site": sites[0]} if sites else {})
    a, b = (
        x.drop(columns=["group", "site"], errors="ignore").merge(shared, on=_KEY) for x in (a, b)
    )

    bootstrap = GroupBootstrap(a, is_cross_validated(a) or is_cross_validated(b), seed)
    classes = run_a["classes"]
    positive = run_a.get("question", {}).get("positive") or class_to_find(classes)
    drawn = [
        (Resampled(lines, classes, bootstrap, positive), within_sites(lines, classes, bootstrap))
        for lines in (a, b)
    ]
    figures = [
        describe(pooled) | {"within_site": describe_within_sites(own)} for pooled, own in drawn
    ]
    difference = lead(*drawn)
    gaps = (_credit(a) - _credit(b)).to_numpy()
    rng = np.random.default_rng(seed)
    swapped = np.array([rng.choice([-1, 1], len(gaps)) @ gaps for _ in range(9999)])
    swapped *= np.sqrt(CROSS_VALIDATION_VARIANCE) if bootstrap.cross_validated else 1
    return {
        "first": {"model": a["model"].iloc[0], "split": run_a["split"], **figures[0]},
        "second": {"model": b["model"].iloc[0], "split": run_b["split"], **figures[1]},
        "difference": difference,
        "auc_p_value": (difference["within_site"] or difference)["auc_p_value"],
        "p_value": float(1 + (abs(swapped) >= abs(gaps.sum()) - 1e-12).sum()) / (len(swapped) + 1),
        "n_images": len(rows),
        "n_groups": len(gaps),
    }


def _credit(lines: pd.DataFrame) -> pd.Series:
    """Each group's part of the balanced accuracy."""
    worth = 1 / lines.groupby("label")["label"].transform("size") / lines["label"].nunique()
    return (worth * (lines["label"] == lines["predicted"])).groupby(lines["group"]).sum()


def _read(folder: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    if not (folder / "results.json").is_file():
        raise FileNotFoundError(f"{folder} holds no results.json; name the folder of an evaluation")
    run = json.loads((folder / "results.json").read_text(encoding="utf-8"))
    if run.get("format") != FORMAT:
        raise ValueError(f"{folder} has result format {run.get('format')!r}, not {FORMAT}")
    return read_csv(folder / "predictions.csv"), run


def _lines(source: Any, model: str | None) -> tuple[pd.DataFrame, dict[str, Any]]:
    """One model's predictions, and the summary of its run."""
    if isinstance(source, Evaluation):
        text = dict.fromkeys(["path", "slice", "group", "label", "predicted"], str)
        predictions, run = source.predictions.astype(text), source.summary
    else:
        predictions, run = _read(Path(source))
    lines = predictions[predictions["model"] == (model or run["headline"])]
    if lines.empty:
        known = ", ".join(predictions["model"].unique())
        raise ValueError(f"there is no model {model!r} among {known}")
    roles = {result["model"]: result.get("role") for result in run["results"]}
    lines = lines.assign(role=lines["model"].map(roles))
    lines = lines.astype({f"score_{name}": float for name in run["classes"]})
    # The two runs may have reached the same files from different folders.
    shared = os.path.commonpath([Path(path).absolute() for path in lines["path"].unique()])
    lines["path"] = [os.path.relpath(path, shared) for path in lines["path"]]
    return lines, run
