"""An evaluation's files."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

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

Contents = dict[Path, str | pd.DataFrame]


def evaluation_files(out: Path, command: str = "evaluate") -> list[Path]:
    """What `write_evaluation` may write or remove in ``out``, for evaluate or for validate."""
    main = [out / "results.json", out / "report.html", out / "predictions.csv"]
    return [*main, _ranking_path(Outputs(out, command)), *_earlier_parts(out)]


def write_evaluation(
    evaluation: Evaluation, out: str | os.PathLike[str], *, images: bool = True
) -> list[Path]:
    """Write results.json, predictions.csv, features.csv and report.html into ``out``.

    Each chart also goes into report-charts/ as SVG, and each table into report-tables/ as CSV.
    An earlier run's files are replaced only once all the new ones are complete, and only if nobody
    has changed them.

    Returns
    -------
    list of Path
        The files in ``out`` itself. One has another name if a program has the earlier one open.
    """
    out = Path(out)
    outputs = Outputs(out, "validate" if evaluation.locked else "evaluate")
    contents = _contents(evaluation, outputs, images)
    with outputs.replacing(contents):
        written = _write_all(contents, out)
    for path in {_ranking_path(outputs), *_earlier_parts(out)} - set(contents):
        if outputs.is_ours(path):
            _remove_earlier(path)
    return [path for path in written if path.parent == out]


def _contents(evaluation: Evaluation, outputs: Outputs, images: bool) -> Contents:
    out, drawn = outputs.folder, charts(evaluation)
    contents: Contents = {
        out / "results.json": json.dumps(evaluation.summary, indent=2, ensure_ascii=False) + "\n",
        out / "report.html": render_with(evaluation, drawn, images),
        out / "predictions.csv": evaluation.predictions,
    }
    for name, drawing in figures(evaluation, drawn).items():
        contents[out / _CHARTS / f"{name}.svg"] = drawing
    for name, table in sheets(evaluation).items():
        contents[out / _TABLES / f"{name}.csv"] = table
    if evaluation.features is not None:
        contents[_ranking_path(outputs)] = evaluation.features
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
    return found + [path for path in (out / _TABLES).glob("*.csv") if path.stem in SHEETS]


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
