"""The report's charts as SVG files that stand alone. Users' names in them are only ever text."""

import base64
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd

from featurekit.evaluation import Evaluation
from featurekit.report import _tables
from featurekit.report._charts import COLOURS, Chart

#: The names of all the files, less their suffix.
FIGURE_NAMES = re.compile(r"roc|survival|calibration|decision|sites|controls|(training|scores)-\d+")
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_LINE = 14  # In points, as is all else.


def figures(evaluation: Evaluation, charts: Mapping[str, Chart]) -> dict[str, str]:
    """Each of ``charts`` with its legend, and the two that the page draws by itself."""
    notice = evaluation.locked.card.notice if evaluation.locked else ""
    found = {name: with_legend(chart, notice) for name, chart in charts.items()}
    headline, within = evaluation.headline, evaluation.headline["within_site"]
    if evaluation.sites:
        rows: list[Any] = [*evaluation.sites.items(), ("Within sites", within)]
        found["sites"] = forest([*rows, ("Sites pooled", headline)], "auc", "AUC", 0.5, notice)
    if controls := _tables.control_rows(evaluation):
        rows = [(headline["model"], headline), *((c["name"], c["result"]) for c in controls)]
        rows = [(name, evaluation.deciding(result)[0]) for name, result in rows]
        title, chance = "AUC within sites" if within else "AUC", 0.5
        if (metric := evaluation.deciding(headline)[1]) != "auc":
            title, chance = "Balanced accuracy", headline["chance"]
        found["controls"] = forest(rows, metric, title, chance, notice)
    return found


def with_legend(chart: Chart, notice: str) -> str:
    drawing = base64.b64decode(chart.source.partition(",")[2]).decode()
    start = re.search(r'<svg[^>]*viewBox="0 0 ([\d.]+) ([\d.]+)"[^>]*>', drawing)
    assert start is not None
    width, y = float(start[1]), float(start[2])
    parts = [f"<g>{drawing[start.end() : drawing.rindex('</svg>')]}</g>"]
    for colour, text in chart.legend:
        parts.append(_line(46, y + _LINE - 3, 60, y + _LINE - 3, colour, 2))
        for line in textwrap.wrap(text, 44):
            parts.append(_text(66, y := y + _LINE, line))
    return _document(chart.title, parts, width, y, notice)


def forest(
    rows: Sequence[tuple[str, Any]], metric: str, title: str, chance: float, notice: str
) -> str:
    """A dot and its 95% interval for each row, on an axis from 0 to 1."""
    rows = [(name, own) for name, own in rows if own]
    left, span, bottom = 20 + 5.5 * max(len(name) for name, _ in rows), 200, 20 * len(rows) + 10
    parts = [_line(left + span * chance, 4, left + span * chance, bottom, "#aab3bc", 1)]
    missing = "no pairs" if metric == "c_index" else "one class"
    for at, (name, own) in enumerate(rows, 1):
        y, (low, high), label = 20 * at - 4, own["intervals"][metric], missing
        if pd.notna(own[metric]):
            label = f"{own[metric]:.3f} ({low:.3f} to {high:.3f})"
            parts.append(_line(left + span * low, y, left + span * high, y, COLOURS[0], 1.2))
            x = left + span * own[metric]
            parts.append(f'<circle cx="{x:.1f}" cy="{y}" r="3" fill="{COLOURS[0]}"/>')
        parts += [_text(8, y + 3, name), _text(left + span + 10, y + 3, label)]
    parts.append(_line(left, bottom, left + span, bottom, "#aab3bc", 1))
    parts += [_text(left + span * n / 4, bottom + 12, f"{n / 4:g}", "middle") for n in range(5)]
    parts.append(_text(left + span / 2, bottom + 26, f"{title} (95% interval)", "middle"))
    return _document(title, parts, left + span + 125, bottom + 26, notice)


def _document(title: str, parts: Iterable[str], width: float, y: float, notice: str) -> str:
    lines = textwrap.wrap(notice, int(width / 5.2))
    notes = [_text(8, y + 4 + _LINE * at, line) for at, line in enumerate(lines, 1)]
    height = y + _LINE * len(lines) + 12
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'width="{width:g}pt" height="{height:g}pt" viewBox="0 0 {width:g} {height:g}">\n'
        f'<title>{_escaped(title)}</title>\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join([*parts, *notes])
        + "\n</svg>\n"
    )


def _line(x: float, y: float, to_x: float, to_y: float, colour: str, width: float) -> str:
    path = f"M{x:.1f} {y:.1f}L{to_x:.1f} {to_y:.1f}"
    return f'<path d="{path}" stroke="{colour}" stroke-width="{width}"/>'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    style = f'font-family="DejaVu Sans, Arial, sans-serif" font-size="9" text-anchor="{anchor}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style} fill="#3d4752">{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    return escape(_NOT_XML.sub(" ", text))
