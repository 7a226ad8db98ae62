"""The report of time to event: its charts, its methods and its files."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager

from featurekit._core.outputs import Outputs
from featurekit._core.text import counted, listing
from featurekit.report._charts import COLOURS, INK, Chart, as_svg, make_axes, make_square
from featurekit.report._figures import forest, with_legend
from featurekit.report._files import Results, write_results
from featurekit.report._page import template
from featurekit.survival import SurvivalEvaluation

_GROUP_COLOURS = {"low": COLOURS[0], "high": COLOURS[1]}
_SHOWN_FEATURES = 12
_LONGEST_AXIS_NAME = 40
_HORIZON_SOURCES = {
    "given": "",
    "median": ", which was the median time of the observed events to two significant digits",
    "model": ", which had been fixed when the model was trained",
}


def write_survival(evaluation: SurvivalEvaluation, out: str | os.PathLike[str]) -> list[Path]:
    """Write the files of `write_evaluation`, for a model of time to event.

    The page shows no picture of a patient.

    Parameters
    ----------
    evaluation : featurekit.survival.SurvivalEvaluation
        The result of evaluating or validating a model of time to event.
    out : path
        A folder.

    Returns
    -------
    list of Path
        The files in ``out`` itself.
    """
    charts = {"survival": _survival_chart(evaluation)}
    if evaluation.calibration["observed"].notna().any():
        charts["calibration"] = _calibration_chart(evaluation)
    drawings = {name: with_legend(chart, "") for name, chart in charts.items()}
    within = " within sites" if evaluation.sites else ""
    rows = [(evaluation.titles[r["model"]], r["within_site"] or r) for r in evaluation.models]
    drawings["controls"] = forest(rows, "c_index", f"Harrell's C{within}", 0.5, "")

    tables = {
        "models": evaluation.results.reset_index(),
        "survival": evaluation.curves,
        "calibration": evaluation.calibration,
    }
    if evaluation.sites:
        drawings["sites"] = forest(
            list(evaluation.sites.items()), "c_index", "Harrell's C", 0.5, ""
        )
        tables["sites"] = pd.DataFrame(list(map(_site_line, evaluation.sites.items())))

    results = Results(
        summary=evaluation.summary,
        page=_page(evaluation, charts),
        predictions=evaluation.predictions,
        features=evaluation.features,
        drawings=drawings,
        tables=tables,
    )
    return write_results(
        results, Outputs(Path(out), "validate" if evaluation.is_validation else "evaluate")
    )


def _site_line(entry: tuple[str, dict[str, Any]]) -> dict[str, Any]:
    name, figures = entry
    low, high = figures["intervals"]["c_index"]
    own = {key: figures[key] for key in ("n_patients", "n_events", "c_index")}
    return {"site": name, **own, "c_index_low": low, "c_index_high": high}


def _page(evaluation: SurvivalEvaluation, charts: dict[str, Chart]) -> str:
    features = evaluation.features
    return template("survival.html").render(
        evaluation=evaluation,
        summary=evaluation.summary,
        horizon=f"{evaluation.horizon:g}",
        charts=charts.values(),
        calibration=evaluation.calibration.to_dict("records"),
        features=[] if features is None else features.head(_SHOWN_FEATURES).to_dict("records"),
        methods=_methods(evaluation),
        settings=json.dumps(evaluation.settings, indent=2, ensure_ascii=False),
    )


def _survival_chart(evaluation: SurvivalEvaluation) -> Chart:
    """Each group's Kaplan–Meier curve, above how many are still at risk."""
    axes = make_axes(_time_label(evaluation.endpoint.time), "Share without the event", height=3.7)
    axes.xaxis.label.set_parse_math(False)
    axes.set_position((0.16, 0.3, 0.8, 0.673))
    axes.set(xlim=(0, evaluation.curves["time"].max() or 1), ylim=(0, 1.02))
    axes.locator_params(axis="x", nbins=6)
    ticks = [tick for tick in axes.get_xticks() if 0 <= tick <= axes.get_xlim()[1]]
    axes.axvline(evaluation.horizon, color="#aab3bc", linestyle="--", linewidth=1)

    below: Any = {"transform": axes.get_xaxis_transform(), "fontsize": 9, "va": "center"}
    beside: Any = below | {"transform": axes.transAxes}
    axes.text(-0.19, -0.22, "At risk", color=INK, **beside)
    legend = []
    for line, (name, colour) in enumerate(_GROUP_COLOURS.items()):
        curve = evaluation.curves[evaluation.curves["risk_group"] == name]
        if curve.empty:
            continue
        times = np.r_[0, curve["time"]]
        axes.step(times, np.r_[1, curve["survival"]], where="post", color=colour, linewidth=1.5)
        # An undefined interval at the last time would take the step before it away.
        low, high = np.r_[1, curve["low"].ffill()], np.r_[1, curve["high"].ffill()]
        axes.fill_between(times, low, high, step="post", color=colour, alpha=0.15, linewidth=0)
        censored = curve[curve["censored"] > 0]
        axes.plot(censored["time"], censored["survival"], "|", color=colour, markersize=5, mew=0.7)

        height = -0.3 - 0.08 * line
        axes.text(-0.19, height, name, color=colour, **beside)
        for tick in ticks:
            at_risk = curve.loc[curve["time"] >= tick, "at_risk"].to_numpy().max(initial=0)
            axes.text(tick, height, f"{at_risk:,}", color=colour, ha="center", **below)
        patients = counted(curve["at_risk"].iloc[0], "patient")
        legend.append(
            (colour, f"{name} risk: {patients}, {counted(curve['events'].sum(), 'event')}")
        )

    caption = (
        "High risk means a risk above the median of the training patients. Bands are 95% "
        "intervals, ticks are censored patients, and the dashed line is the horizon. Times are in "
        f"the units of {evaluation.endpoint.time!r}."
    )
    if evaluation.sites:
        caption += " Sites are pooled."
    p_value = evaluation.log_rank_p_value
    if p_value is not None:
        caption += f" Log-rank p {'< 0.001' if p_value < 0.001 else f'= {p_value:.3f}'}."
    return Chart("Kaplan–Meier curves", as_svg(axes), legend, caption)


def _time_label(column: str) -> str:
    """The axis names the user's column, unless that is too long or the font lacks its letters."""
    letters = font_manager.get_font(font_manager.findfont("sans")).get_charmap()
    if len(column) > _LONGEST_AXIS_NAME or any(ord(letter) not in letters for letter in column):
        return "Time"
    return f"Time ({column})"


def _calibration_chart(evaluation: SurvivalEvaluation) -> Chart:
    axes = make_square("Predicted share without the event", "Observed share")
    bins = evaluation.calibration.iloc[1:]
    axes.vlines(bins["predicted"], bins["low"], bins["high"], COLOURS[0], linewidth=1)
    axes.scatter(bins["predicted"], bins["observed"], 24, COLOURS[0], clip_on=False, zorder=3)
    legend = [(COLOURS[0], "the model, with 95% intervals")]
    caption = (
        "Each point is a bin of patients with a similar predicted survival. Their observed "
        "survival is the Kaplan–Meier estimate. If the predictions are right, the points lie on "
        "the diagonal."
    )
    return Chart(f"Calibration at time {evaluation.horizon:g}", as_svg(axes), legend, caption)


def _methods(evaluation: SurvivalEvaluation) -> str:
    """A paragraph for a paper."""
    version = evaluation.provenance["versions"]["featurekit"]
    sentences = [
        *_methods_of_patients(evaluation),
        evaluation.recipe,
        *_methods_of_testing(evaluation),
        *_methods_of_figures(evaluation),
        f"The analysis used featurekit {version}.",
    ]
    return " ".join(sentences)


def _methods_of_patients(evaluation: SurvivalEvaluation) -> Iterator[str]:
    yield f"The outcome was {evaluation.endpoint}."
    yield "Patients without an event were censored at the end of their follow-up."
    tested = counted(evaluation.n_patients, "tested patient")
    yield f"Of the {tested}, {evaluation.n_events:,} had the event."
    for message in evaluation.messages:
        if message.code == "trained_on":
            yield f"We excluded {counted(message.count, 'patient')} who had been used in training."
        elif message.code == "trained_on_all":
            yield "These patients had been used in training, so the test was not independent."
    if evaluation.size is not None:
        yield f"Tumour size was given by {evaluation.size_in_words}."
    if evaluation.n_rows > evaluation.n_patients:
        yield evaluation.rule


def _methods_of_testing(evaluation: SurvivalEvaluation) -> Iterator[str]:
    if evaluation.is_validation:
        trained_on = evaluation.settings["trained_on"]
        yield (
            f"The model had been trained on {counted(trained_on['n_patients'], 'patient')} with "
            f"{counted(trained_on['n_events'], 'event')}, and was applied without refitting."
        )
    else:
        yield f"The model was tested by {evaluation.design}."
        yield "Every step was fitted on the training patients alone."
    if evaluation.controls:
        titles = [evaluation.titles[control["model"]] for control in evaluation.controls]
        names = listing(titles, separator="; ").lower().replace("columns", "variables")
        yield f"For comparison, Cox models of the following were fitted: {names}."
        yield (
            "These controls had the same training patients, standardised inputs and a ridge "
            "penalty of 1."
        )
        if evaluation.size is not None:
            yield "Size entered them as its logarithm."


def _methods_of_figures(evaluation: SurvivalEvaluation) -> Iterator[str]:
    yield "Discrimination was measured by Harrell's concordance index (C)."
    yield (
        f"The time horizon was {evaluation.horizon:g} (in the units of "
        f"{evaluation.endpoint.time!r}){_HORIZON_SOURCES[evaluation.horizon_source]}."
    )
    yield (
        "We also report Uno's C up to the horizon, and the cumulative/dynamic AUC and the Brier "
        "score at the horizon. These three were weighted by the inverse of the Kaplan–Meier "
        "probability of remaining uncensored."
    )
    is_cross_validated = len(evaluation.predictions.groupby(["repeat", "fold"])) > 1
    if is_cross_validated:
        yield "Both C indices and the AUC compared only patients of the same test fold."
    if evaluation.sites:
        yield "Figures within sites compared only patients of the same site."
    widened = ", with the variance doubled for cross-validation" if is_cross_validated else ""
    yield (
        "The 95% intervals of these figures, and of paired differences between models, came from "
        f"{evaluation.settings['resamples']:,} Bayesian bootstrap resamples of the "
        f"patients{widened}."
    )
    yield (
        "For the Kaplan–Meier curves, patients were divided into a high-risk and a low-risk group "
        "at the median risk of the training patients."
    )
    if evaluation.log_rank_p_value is not None:
        yield "The two groups were compared by the log-rank test."
