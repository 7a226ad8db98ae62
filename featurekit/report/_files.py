"""An evaluation's files."""

import json
import logging
import os
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from featurekit._core.files import partial_path, put_in_place, writing
from featurekit.evaluation import RANKING_COLUMNS, Evaluation
from featurekit.report._figures import FIGURE_NAMES, figures
from featurekit.report._page import charts, render_with
from featurekit.report._sheets import SHEETS, sheets
from featurekit.tables import write_csv

_CHARTS, _TABLES = "report-charts", "report-tables"


def evaluation_files(out: Path) -> list[Path]:
    """What `write_evaluation` may write or remove in ``out``."""
    return [*_main_files(out), *_earlier_parts(out)]


def _main_files(out: Path) -> list[Path]:
    return [out / "results.json", out / "report.html", out / "predictions.csv", _ranking_path(out)]


def _earlier_parts(out: Path) -> list[Path]:
    """The charts and tables that are there under names of ours."""
    found = [path for path in (out / _CHARTS).glob("*.svg") if FIGURE_NAMES.fullmatch(path.stem)]
    return found + [path for path in (out / _TABLES).glob("*.csv") if path.stem in SHEETS]


def write_evaluation(
    evaluation: Evaluation, out: str | os.PathLike[str], *, images: bool = True
) -> list[Path]:
    """Write results.json, predictions.csv, features.csv and report.html into ``out``.

    Each chart also goes into report-charts/ as SVG, and each table into report-tables/ as CSV.
    Earlier files are replaced only once all the new ones are complete. Returns the paths of those
    in ``out`` itself, which differ from those names where another program has the earlier table
    open.
    """
    out, drawn = Path(out), charts(evaluation)
    results, report, predictions, ranking = _main_files(out)
    contents: dict[Path, str | pd.DataFrame] = {
        results: json.dumps(evaluation.summary, indent=2, ensure_ascii=False) + "\n",
        report: render_with(evaluation, drawn, images),
        predictions: evaluation.predictions,
    }
    contents |= {out / _CHARTS / f"{n}.svg": svg for n, svg in figures(evaluation, drawn).items()}
    contents |= {out / _TABLES / f"{n}.csv": table for n, table in sheets(evaluation).items()}
    if evaluation.features is not None:
        contents[ranking] = evaluation.features
    with writing(out), ExitStack() as stack:
        partials = {p: stack.enter_context(partial_path(out, p.suffix)) for p in contents}
        for path, content in contents.items():
            with writing(path):
                if isinstance(content, str):
                    partials[path].write_text(content, encoding="utf-8")
                else:
                    write_csv(content, partials[path])
        for folder in {path.parent for path in contents}:
            folder.mkdir(exist_ok=True)
        written = [put_in_place(partial, path) for path, partial in partials.items()]
    if evaluation.features is None and _is_ranking(ranking):
        _remove_earlier(ranking)
    for path in set(_earlier_parts(out)) - set(contents):
        _remove_earlier(path)
    return [path for path in written if path.parent == out]


def _remove_earlier(path: Path) -> None:
    try:
        path.unlink()
    except PermissionError:
        logging.getLogger("featurekit").warning(
            "Cannot remove %s, which may be open in another program. It is an earlier run's.", path
        )


def _ranking_path(out: Path) -> Path:
    """features.csv, unless that is the user's own file: it is a likely name for their features."""
    path = out / "features.csv"
    return out / "features-ranked.csv" if path.exists() and not _is_ranking(path) else path


def _is_ranking(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(200).startswith(",".join(RANKING_COLUMNS).encode())
