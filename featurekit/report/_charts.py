"""Charts. Those in the page are SVG with no user's text in them: the page draws their legends."""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import roc_curve

from featurekit._core.files import atomic_path
from featurekit._core.outputs import Outputs
from featurekit._core.text import in_a_sentence
from featurekit.detection import Froc
from featurekit.evaluation import AGAINST, CONTROL_ROLES, Evaluation, KeptFeatures, ModelResult

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
INK, _FAINT = "#3d4752", "#e4e8ec"
_COMPARED = {"accuracy": "Accuracy", "auc": "AUC", "sensitivity": "Recall", "log_loss": "Loss"}


@dataclass(frozen=True)
class Chart:
    """A picture as a data address, with its legend as ``(colour, text)`` pairs."""

    title: str
    source: str
    legend: list[tuple[str, str]]
    caption: str


def roc_chart(evaluation: Evaluation) -> Chart | None:
    """The headline for each class against the rest. For a class to find, beside size and scores."""
    axes, legend = make_square("1 − specificity", "Sensitivity"), list[tuple[str, str]]()
    lines, headline, only = evaluation.lines(), evaluation.headline, evaluation.question.positive
    curves = [
        (in_a_sentence(name), lines, f"score_{name}", name, own["auc"])
        for name, own in headline["per_class"].items()
        if only in (None, name)
    ]
    rivals = [
        (name, lines.dropna(subset=AGAINST + name), AGAINST + name, str(only), own["score"]["auc"])
        for name, own in evaluation.against.items()
    ]
    if only and "control/size" in evaluation.results.index:
        auc = evaluation.result("control/size")["per_class"][only]["auc"]
        rivals.insert(0, ("size", evaluation.lines("control/size"), f"score_{only}", only, auc))
    curves = [("the model", *curves[0][1:]), *rivals] if rivals else curves
    for colour, (name, own, column, label, auc) in zip(cycle(COLOURS), curves):
        if pd.isna(auc):
            continue
        for _, part in own.groupby("repeat"):
            false, true, _ = roc_curve(part["label"].astype(str) == label, part[column])
            axes.plot(false, true, color=colour, linewidth=1.5, zorder=2 if legend else 2.5)
        some = f" on {own.index.nunique():,} that have it" if len(own) < len(lines) else ""
        legend.append((colour, f"{name}, {'pooled ' * bool(evaluation.sites)}AUC {auc:.3f}{some}"))
    caption = (
        "Each class against the rest" if only is None else f"For finding {in_a_sentence(only)}"
    )
    caption += ", with a curve for each repeat." if lines["repeat"].nunique() > 1 else "."
    if only:
        point = 1 - headline["specificity"], headline["sensitivity"]
        axes.scatter(*point, 36, COLOURS[0], edgecolors="white", clip_on=False, zorder=3)
        caption += " The dot marks the model's labels."
    title = "ROC curve" if len(curves) == 1 else "ROC curves"
    return Chart(title, as_svg(axes), legend, caption) if legend else None


def decision_chart(evaluation: Evaluation, curve: pd.DataFrame) -> Chart:
    """The net benefit of acting on the model's word, on everyone and on no one."""
    axes = make_axes("Threshold probability", "Net benefit", height=3.7)
    lines = {"model": COLOURS[0], "all": COLOURS[1], "none": COLOURS[-1]}
    axes.fill_between(curve.index, curve["low"], curve["high"], color=COLOURS[0], alpha=0.15, lw=0)
    for name, colour in lines.items():
        axes.plot(curve.index, curve[name], color=colour, linewidth=1.5 if name == "model" else 1)
    top = max(curve["all"].max(), curve["high"].iloc[0], 0.01)
    axes.set(xlim=(0, 1), ylim=(-0.2 * top, 1.08 * top))
    names = "the model, with its 95% interval", "treat all", "treat none"
    positive = str(evaluation.question.positive)
    caption = (
        f"For finding {in_a_sentence(positive)}. From the model's "
        f"{'probabilities' if evaluation.with_probabilities else 'labels alone'}, at the tested "
        f"prevalence of {evaluation.predictive_values[positive]['prevalence']:.1%}."
    )
    return Chart(
        "Decision curve", as_svg(axes), list(zip(lines.values(), names, strict=True)), caption
    )


def froc_chart(froc: Froc) -> Chart:
    """The share of nodules that is found, against the false findings that it costs."""
    axes, rates = (
        make_axes("False findings a scan", "Sensitivity", height=3),
        np.geomspace(1 / 8, 8, 200),
    )
    found = np.interp(rates, froc.curve["false_per_scan"], froc.curve["sensitivity"])
    axes.semilogx(rates, found, color=COLOURS[0], linewidth=1.5)
    dots = list(froc.sensitivities.values())
    axes.scatter(list(froc.sensitivities), dots, 14, COLOURS[0], clip_on=False, zorder=3)
    axes.set_xticks(list(froc.sensitivities), ["1/8", "1/4", "1/2", "1", "2", "4", "8"])
    axes.set(xlim=(1 / 8, 8), ylim=(0, 1.03))
    axes.minorticks_off()
    legend = [(COLOURS[0], f"CPM {froc.cpm:.3f}")]
    return Chart(
        "FROC curve", as_svg(axes), legend, "The CPM is the mean sensitivity at the seven dots."
    )


def reliability(truth: pd.Series, probability: pd.Series) -> pd.DataFrame:
    """The mean probability, the observed rate and the count, in each fifth of 0 to 1."""
    frame = pd.DataFrame({"stated": probability.to_numpy(), "observed": truth.to_numpy(float)})
    bins = frame.groupby(np.minimum(frame["stated"] * 5, 4).astype(int))
    return bins.mean().assign(count=bins.size())


def calibration_chart(lines: pd.DataFrame, result: ModelResult, only: str | None) -> Chart:
    """Stated against observed probability."""
    axes, legend = make_square("Stated probability", "Observed share"), []
    labels = lines["label"].astype(str)
    for colour, name in zip(cycle(COLOURS), result["per_class"] if only is None else [only]):
        bins = reliability(labels == name, lines[f"probability_{name}"])
        axes.plot(bins["stated"], bins["observed"], color=colour, linewidth=1.2)
        sizes = 6 + 120 * bins["count"] / len(lines)
        axes.scatter(bins["stated"], bins["observed"], sizes, colour, clip_on=False, zorder=3)
        legend.append((colour, in_a_sentence(name)))
    caption = (
        f"{result['model']}, log loss {result['log_loss']:.3f}. True probabilities lie on the "
        "diagonal. Larger dots hold more predictions."
    )
    return Chart("Calibration", as_svg(axes), legend, caption)


def training_charts(name: str, histories: Sequence[dict[str, list[float]]]) -> list[Chart]:
    """One network's loss and accuracy by epoch, with a line for each fold."""
    charts = []
    for metric in ("loss", "accuracy"):
        keys = [key for key in histories[0] if key.endswith(metric) and len(histories[0][key])]
        if not keys:
            continue
        axes, legend = make_axes("Epoch", metric.capitalize(), height=2.7), []
        for colour, key in zip(cycle(COLOURS), keys):
            for values in (history.get(key, []) for history in histories):
                epochs = np.arange(len(values)) + 1
                axes.plot(epochs, values, ".-", color=colour, alpha=0.75, linewidth=1, markersize=3)
            legend.append((colour, "validation" if key.startswith("val") else "training"))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        charts.append(Chart(f"{name}: {metric}", as_svg(axes), legend, ""))
    return charts


def entropy_charts(selection: dict[str, dict[str, KeptFeatures]]) -> list[Chart]:
    """One chart for each selector that scores its features."""
    return [
        _entropy_chart(selector, blocks)
        for selector, blocks in selection.items()
        if all(block.scores is not None for block in blocks.values())
    ]


def _entropy_chart(selector: str, blocks: dict[str, KeptFeatures]) -> Chart:
    """Each backbone's scores from best to worst, shaded under those that were kept."""
    axes, legend = make_axes("Features, best first", "Score", height=2.7), []
    floor = min(0, *(np.nanmin(np.asarray(block.scores)) for block in blocks.values()))
    for colour, (name, block) in zip(cycle(COLOURS), blocks.items()):
        scores, kept = np.asarray(block.scores), block.is_kept
        order = np.argsort(-scores, kind="stable")
        ranks = np.unique(np.r_[np.linspace(0, len(order) - 1, 200, dtype=int), kept.sum() - 1])
        shown = order[ranks]
        axes.plot(ranks + 1, scores[shown], color=colour, linewidth=1.5)
        axes.fill_between(ranks + 1, floor, scores[shown], kept[shown], color=colour, alpha=0.15)
        legend.append((colour, name))
    axes.set_ylim(bottom=floor)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return Chart(
        f"Scores: {selector}", as_svg(axes), legend, "First fold. Kept features are shaded."
    )


def write_comparison_plot(evaluation: Evaluation, path: str | os.PathLike[str]) -> None:
    """Write a PNG of every model but the controls: accuracy, AUC, recall and log loss.

    Parameters
    ----------
    evaluation : Evaluation
        The result of `evaluate`.
    path : path
        The PNG file to write.
    """
    results: list[Any] = [r for r in evaluation.models if r["role"] not in CONTROL_ROLES]
    figure = Figure((11, 1.4 + 0.36 * len(results)), layout="constrained")
    panels = figure.subplots(1, len(_COMPARED), sharey=True, gridspec_kw={"wspace": 0.08})
    for axes, (metric, title) in zip(panels, _COMPARED.items(), strict=True):
        _style(axes)
        axes.grid(False, axis="y")
        axes.set_title(title, loc="left", fontweight="bold", fontsize=11, color=INK)
        for row, result in enumerate(results):
            value, interval = result[metric], result["intervals"].get(metric)
            if pd.isna(value):
                text = "no probabilities" if metric == "log_loss" else "undefined"
            else:
                text = f"{value:.1%}" if metric in ("accuracy", "sensitivity") else f"{value:.3f}"
                axes.barh(row, value, 0.66, color="#a9cfe8")
                if interval:
                    axes.plot(interval, [row + 0.24] * 2, color=INK, linewidth=1.2)
            place = axes.get_yaxis_transform()
            axes.text(0.02, row, text, transform=place, va="center", fontsize=9, color=INK)
        axes.set_xlim(0, max(1, *(result[metric] or 0 for result in results)) * 1.03)
        if metric in ("accuracy", "sensitivity"):
            axes.xaxis.set_major_formatter(PercentFormatter(1))
    panels[0].set_yticks(range(len(results)), [r["model"] for r in results], parse_math=False)
    panels[0].set_ylim(len(results) - 0.5, -0.5)
    positive = evaluation.question.positive
    figure.supxlabel(
        f"Test slices, {evaluation.protocol.split} split. Lines are 95% intervals. Recall is "
        + (f"that of {in_a_sentence(positive)}" if positive else "the mean over classes")
        + ". Loss is the cross-entropy in nats: lower is better.",
        fontsize=9,
        color=INK,
        parse_math=False,
    )
    path = Path(path)
    with Outputs(path.parent, "evaluate").replacing([path]), atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=130)


def _style(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#aab3bc")
    axes.tick_params(colors=INK, labelsize=9, length=0, pad=5)
    axes.grid(color=_FAINT, linewidth=0.7)
    axes.set_axisbelow(True)


def make_axes(x_label: str, y_label: str, height: float) -> Axes:
    """Fixed margins, since a layout engine would draw each chart twice."""
    axes = Figure((4, height)).add_axes((0.16, 0.5 / height, 0.8, 1 - 0.6 / height))
    _style(axes)
    axes.set_xlabel(x_label, color=INK, fontsize=9)
    axes.set_ylabel(y_label, color=INK, fontsize=9)
    return axes


def make_square(x_label: str, y_label: str) -> Axes:
    axes = make_axes(x_label, y_label, height=3.7)
    axes.plot([0, 1], [0, 1], "--", color="#aab3bc", linewidth=1)
    axes.set(xlim=(-0.015, 1.015), ylim=(-0.015, 1.015))
    return axes


def as_svg(axes: Axes) -> str:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "featurekit"}):
        assert isinstance(axes.figure, Figure)
        axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
