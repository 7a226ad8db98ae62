"""A paired test of two evaluations of the same rows."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined
from featurekit._core.question import Question
from featurekit._core.text import counted
from featurekit.evaluation._result import FORMAT, Evaluation
from featurekit.evaluation._statistics.bootstrap import (
    BothWays,
    describe,
    describe_within_sites,
    difference_both_ways,
    within_sites,
)
from featurekit.evaluation._statistics.intervals import Resampled
from featurekit.evaluation._statistics.resampling import (
    CROSS_VALIDATION_VARIANCE,
    GroupBootstrap,
    is_cross_validated,
)
from featurekit.tables import read_csv

_KEY = ["path", "part", "copy"]  # What tells a row from the others, in both runs alike.
_N_SWAPS = 9999


@dataclass(frozen=True, repr=False)
class _Run:
    """One model's predictions, and the results.json of its evaluation."""

    predictions: pd.DataFrame
    summary: dict[str, Any]


def compare(
    first: Evaluation | str | os.PathLike[str],
    second: Evaluation | str | os.PathLike[str],
    *,
    first_model: str | None = None,
    second_model: str | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Test whether two models that were evaluated on the same rows differ.

    Parameters
    ----------
    first, second : Evaluation, or the folder of its results
        The two runs. They must have tested the same rows.
    first_model, second_model : str, optional
        By default the headlines.
    seed : int
        The seed of the resamples and of the swaps.

    Returns
    -------
    dict
        Both models' figures, the ``difference`` (first less second) with 95% intervals, and two
        two-sided tests. ``auc_p_value`` goes with the interval of that difference. ``p_value`` is
        for balanced accuracy, from swapping the two models' answers group by group. Where either
        run named sites, each has ``within_site`` too, and ``auc_p_value`` is for that AUC.
    """
    runs = _load(first, first_model), _load(second, second_model)
    ours, theirs, n_rows = _paired(runs[0].predictions, runs[1].predictions)
    cross_validated = is_cross_validated(ours) or is_cross_validated(theirs)
    bootstrap = GroupBootstrap(ours, cross_validated, seed)
    classes = runs[0].summary["classes"]
    positive = runs[0].summary.get("question", {}).get("positive")
    positive = positive or Question.settle("row", classes).positive

    models, described = [], []
    for run, predictions in zip(runs, (ours, theirs), strict=True):
        model = BothWays(
            Resampled(predictions, classes, bootstrap, positive),
            within_sites(predictions, classes, bootstrap),
        )
        models.append(model)
        described.append(
            {
                "model": predictions["model"].iloc[0],
                "split": run.summary["split"],
                **describe(model.pooled),
                "within_site": describe_within_sites(model.within),
            }
        )
    difference = difference_both_ways(*models)
    by_group = (_credit(ours) - _credit(theirs)).to_numpy()
    return {
        "first": described[0],
        "second": described[1],
        "difference": difference,
        "auc_p_value": (difference["within_site"] or difference)["auc_p_value"],
        "p_value": _swap_test(by_group, cross_validated, seed),
        "n_images": n_rows,
        "n_groups": len(by_group),
    }


def _paired(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """Both runs' predictions under the same groups and sites, and the number of their rows."""
    # The slice through a lesion's centre depends on how it was located.
    part = "lesion" if "lesion" in first and "lesion" in second else "slice"
    first, second = _with_key(first, part), _with_key(second, part)
    rows = first.drop_duplicates(_KEY).merge(
        second.drop_duplicates(_KEY), "outer", _KEY, suffixes=("", "_other"), indicator=True
    )
    unpaired = rows[rows["_merge"] != "both"]
    if len(unpaired):
        raise ValueError(
            f"a paired test needs the same rows in both runs, but {len(unpaired)} of {len(rows)} "
            f"are in only one, such as {unpaired['path'].iloc[0]!r}"
        )
    relabelled = rows[rows["label"] != rows["label_other"]]
    if len(relabelled):
        row = relabelled.iloc[0]
        raise ValueError(
            f"the runs label {counted(len(relabelled), 'row')} differently: {row['path']!r} is "
            f"{row['label']!r} in one and {row['label_other']!r} in the other"
        )

    rows["group"] = joined(rows["group"].to_numpy(), rows["group_other"].to_numpy())
    shared = rows.filter([*_KEY, "group", "site"])  # The sites of either run serve for both.

    def with_shared(predictions: pd.DataFrame) -> pd.DataFrame:
        return predictions.drop(columns=["group", "site"], errors="ignore").merge(shared, on=_KEY)

    return with_shared(first), with_shared(second), len(rows)


def _with_key(predictions: pd.DataFrame, part: str) -> pd.DataFrame:
    predictions = predictions.assign(part=predictions[part].astype(str))
    return predictions.assign(copy=predictions.groupby(["repeat", "path", "part"]).cumcount())


def _credit(predictions: pd.DataFrame) -> pd.Series:
    """Each group's part of the balanced accuracy."""
    labels = predictions["label"]
    worth = 1 / labels.groupby(labels).transform("size") / labels.nunique()
    return (worth * (labels == predictions["predicted"])).groupby(predictions["group"]).sum()


def _swap_test(by_group: np.ndarray, cross_validated: bool, seed: int) -> float:
    """How often swapping the two models in random groups gives as large a difference."""
    rng = np.random.default_rng(seed)
    swapped = np.array([rng.choice([-1, 1], len(by_group)) @ by_group for _ in range(_N_SWAPS)])
    if cross_validated:
        swapped *= np.sqrt(CROSS_VALIDATION_VARIANCE)
    n_as_large = (abs(swapped) >= abs(by_group.sum()) - 1e-12).sum()
    return float(1 + n_as_large) / (1 + _N_SWAPS)


def _load(source: Any, model: str | None) -> _Run:
    if isinstance(source, Evaluation):
        as_text = dict.fromkeys(["path", "slice", "group", "label", "predicted"], str)
        run = _Run(source.predictions.astype(as_text), source.summary)
    else:
        run = _read(Path(source))
    predictions = run.predictions[run.predictions["model"] == (model or run.summary["headline"])]
    if predictions.empty:
        known = ", ".join(run.predictions["model"].unique())
        raise ValueError(f"there is no model {model!r} among {known}")
    roles = {result["model"]: result.get("role") for result in run.summary["results"]}
    predictions = predictions.assign(role=predictions["model"].map(roles))
    predictions = predictions.astype({f"score_{name}": float for name in run.summary["classes"]})
    # The two runs may have reached the same files from different folders.
    root = os.path.commonpath([Path(path).absolute() for path in predictions["path"].unique()])
    predictions["path"] = [os.path.relpath(path, root) for path in predictions["path"]]
    return _Run(predictions, run.summary)


def _read(folder: Path) -> _Run:
    if not (folder / "results.json").is_file():
        raise FileNotFoundError(f"{folder} holds no results.json; name the folder of an evaluation")
    summary = json.loads((folder / "results.json").read_text(encoding="utf-8"))
    if summary.get("outcome") == "time_to_event":
        raise ValueError(
            f"{folder} is an evaluation of time to event, and only classes are compared"
        )
    if summary.get("format") != FORMAT:
        raise ValueError(f"{folder} has result format {summary.get('format')!r}, not {FORMAT}")
    return _Run(read_csv(folder / "predictions.csv"), summary)
