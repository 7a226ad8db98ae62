"""An evaluation's files."""

import json
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.files import partial_path, put_in_place, writing
from featurekit._core.messages import Message, log
from featurekit._core.outputs import Outputs
from featurekit.evaluation import Evaluation
from featurekit.report._figures import FIGURE_NAMES, figures
from featurekit.report._page import charts, render_with
from featurekit.report._sheets import SHEETS, sheets
from featurekit.tables import write_csv

_CHARTS, _TABLES = "report-charts", "report-tables"

_TABLE_NAMES = {*SHEETS, "survival"}

Contents = dict[Path, str | pd.DataFrame]


@dataclass(frozen=True, repr=False)
class Results:
    """What goes into the folder of an evaluation, of classes or of time to event."""

    summary: dict[str, Any]
    page: str
    predictions: pd.DataFrame
    features: pd.DataFrame | None
    #: SVG documents and tables, by the names of their files.
    drawings: dict[str, str]
    tables: dict[str, pd.DataFrame]


def evaluation_files(out: Path, command: str = "evaluate") -> list[Path]:
    """List the files that `write_evaluation` may write or remove.

    A command checks these before its long work begins.

    Parameters
    ----------
    out : Path
        The folder of results.
    command : {"evaluate", "validate"}
        The command that is to write there.

    Returns
    -------
    list of Path
        The main files, and the charts and tables of an earlier run.
    """
    main = [out / "results.json", out / "report.html", out / "predictions.csv"]
    return [*main, _ranking_path(Outputs(out, command)), *_earlier_parts(out)]


def write_evaluation(
    evaluation: Evaluation, out: str | os.PathLike[str], *, images: bool = True
) -> list[Path]:
    """Write results.json, predictions.csv, features.csv and report.html into ``out``.

    Each chart also goes into report-charts/ as SVG, and each table into report-tables/ as CSV.
    An earlier run's files are replaced only once all the new ones are complete, and only if nobody
    has changed them.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate` or `validate`.
    out : path
        The folder. It is made if it does not exist.
    images : bool
        If False, every picture of a patient is left out of the report.

    Returns
    -------
    list of Path
        The files in ``out`` itself. One has another name if a program has the earlier one open.
    """
    drawn = charts(evaluation)
    results = Results(
        summary=evaluation.summary,
        page=render_with(evaluation, drawn, images),
        predictions=evaluation.predictions,
        features=evaluation.features,
        drawings=figures(evaluation, drawn),
        tables=sheets(evaluation),
    )
    return write_results(
        results, Outputs(Path(out), "validate" if evaluation.locked else "evaluate")
    )


def write_results(results: Results, outputs: Outputs) -> list[Path]:
    """Put them in place of an earlier run's. Returns the files in the folder itself."""
    out, contents = outputs.folder, _contents(results, outputs)
    with outputs.replacing(contents):
        written = _write_all(contents, out)
    for path in {_ranking_path(outputs), *_earlier_parts(out)} - set(contents):
        if outputs.is_ours(path):
            _remove_earlier(path)
    return [path for path in written if path.parent == out]


def _contents(results: Results, outputs: Outputs) -> Contents:
    out = outputs.folder
    contents: Contents = {
        out / "results.json": json.dumps(results.summary, indent=2, ensure_ascii=False) + "\n",
        out / "report.html": results.page,
        out / "predictions.csv": results.predictions,
    }
    for name, drawing in results.drawings.items():
        contents[out / _CHARTS / f"{name}.svg"] = drawing
    for name, table in results.tables.items():
        contents[out / _TABLES / f"{name}.csv"] = table
    if results.features is not None:
        contents[_ranking_path(outputs)] = results.features
    return contents


def _write_all(contents: Contents, out: Path) -> list[Path]:
    """Write every file under a temporary name, and then rename them all."""
    with writing(out), ExitStack() as stack:
        partials = {path: stack.enter_context(partial_path(out, path.suffix)) for path in contents}
        for path, content in contents.items():
            with writing(path):
                if isinstance(content, str):
                    partials[path].write_text(content, encoding="utf-8")
                else:
                    write_csv(content, partials[path])
        for folder in {path.parent for path in contents}:
            folder.mkdir(exist_ok=True)
        return [put_in_place(partial, path) for path, partial in partials.items()]


def _earlier_parts(out: Path) -> list[Path]:
    """The charts and tables that are there under names of ours."""
    found = [path for path in (out / _CHARTS).glob("*.svg") if FIGURE_NAMES.fullmatch(path.stem)]
    return found + [path for path in (out / _TABLES).glob("*.csv") if path.stem in _TABLE_NAMES]


def _remove_earlier(path: Path) -> None:
    try:
        path.unlink()
    except PermissionError:
        text = f"Cannot remove {path}, which may be open in another program."
        log(Message("file_in_use", "warning", f"{text} It is an earlier run's."))


def _ranking_path(outputs: Outputs) -> Path:
    """features.csv, unless that is the user's own file: it is a likely name for their features."""
    path = outputs.folder / "features.csv"
    return path.with_stem("features-ranked") if outputs.foreign([path]) else path
