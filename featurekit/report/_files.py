"""An evaluation's files."""

import json
import logging
import os
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

from featurekit._core.files import partial_path, put_in_place, writing
from featurekit.evaluation import RANKING_COLUMNS, Evaluation
from featurekit.report._page import render
from featurekit.tables import write_csv


def evaluation_files(out: Path) -> list[Path]:
    """What `write_evaluation` may write or remove in ``out``."""
    return [out / "results.json", out / "report.html", out / "predictions.csv", _ranking_path(out)]


def write_evaluation(
    evaluation: Evaluation, out: str | os.PathLike[str], *, images: bool = True
) -> list[Path]:
    """Write results.json, predictions.csv, features.csv and report.html into ``out``.

    Earlier files are replaced only once all the new ones are complete. Returns their paths, which
    differ from those names where another program has the earlier table open.
    """
    out = Path(out)
    results, report, predictions, ranking = evaluation_files(out)
    contents: dict[Path, str | pd.DataFrame] = {
        results: json.dumps(evaluation.summary, indent=2, ensure_ascii=False) + "\n",
        report: render(evaluation, images=images),
        predictions: evaluation.predictions,
    }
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
        written = [put_in_place(partial, path) for path, partial in partials.items()]
    if evaluation.features is None and _is_ranking(ranking):
        _remove_earlier(ranking)
    return written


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
