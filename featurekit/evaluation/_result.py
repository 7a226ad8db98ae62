"""The outcome of an evaluation, and its files."""

from __future__ import annotations

import json
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.files import atomic_path
from featurekit.datasets import Dataset
from featurekit.evaluation._audit.audit import Audit
from featurekit.evaluation._models import FoldResult
from featurekit.evaluation._provenance import plain
from featurekit.evaluation._statistics.metrics import METRICS
from featurekit.tables import write_csv

FORMAT = 1


@dataclass(repr=False)
class Evaluation:
    """What :func:`evaluate` found. Printing it gives the headline and any warnings.

    Attributes
    ----------
    summary : dict
        The contents of results.json.
    predictions : DataFrame
        The contents of predictions.csv, indexed by the row of the data.
    folds : list of FoldResult
        Each fold's training curves and selections. The first holds its fitted headline model.
    data : Dataset or None
        The slices, with the groups that were used. None for a table.
    segmenter : LungSegmenter or None
    audit : Audit or None
    """

    summary: dict[str, Any]
    predictions: pd.DataFrame
    folds: list[FoldResult]
    data: Dataset | None = None
    segmenter: Any = None
    audit: Audit | None = None

    @property
    def results(self) -> pd.DataFrame:
        """The main figures, one row for each model and control."""
        return pd.DataFrame(self.summary["results"]).set_index("model")[list(METRICS)]

    @property
    def headline(self) -> dict[str, Any]:
        """All the figures of the model that was fixed in advance."""
        return self.result(self.summary["headline"])

    @property
    def warnings(self) -> list[str]:
        """The reasons to doubt the headline."""
        return self.summary["warnings"]

    def result(self, model: str) -> dict[str, Any]:
        """All the figures of one model, with intervals, per class and per group."""
        return {result["model"]: result for result in self.summary["results"]}[model]

    def __repr__(self) -> str:
        return "\n".join([*self.summary["sentences"], *(f"Warning: {w}" for w in self.warnings)])

    def to_html(self, path: str | os.PathLike[str] | None = None, *, images: bool = True) -> str:
        """Return the report as one offline page, and write it to ``path`` if that is given.

        ``images=False`` leaves every picture of a patient out.
        """
        from featurekit.report import render

        page = render(self, images=images)
        if path is not None:
            with atomic_path(path) as partial:
                partial.write_text(page, encoding="utf-8")
        return page

    def save(self, out: str | os.PathLike[str], *, images: bool = True) -> None:
        """Write results.json, predictions.csv and report.html into the folder ``out``.

        Earlier files are replaced only once all three new ones are complete.
        """
        page = self.to_html(images=images)
        with ExitStack() as stack:
            results, predictions, report = (
                stack.enter_context(atomic_path(Path(out) / name))
                for name in ("results.json", "predictions.csv", "report.html")
            )
            text = json.dumps(plain(self.summary), indent=2, ensure_ascii=False)
            results.write_text(text + "\n", encoding="utf-8")
            write_csv(self.predictions, predictions)
            report.write_text(page, encoding="utf-8")
