"""What the figures mean, in sentences. The first says whether the features add anything."""

from collections.abc import Iterable, Iterator

import pandas as pd

from featurekit._core.messages import Message, distinct
from featurekit._core.text import counted, option
from featurekit.survival._controls import KNOWS, SITE
from featurekit.survival._patients import USUAL_SIZES
from featurekit.survival._result import SurvivalEvaluation
from featurekit.survival._scoring import Figures, leading

_FEW_EVENTS = 50
_SUSPECT_C = 0.9
_MISCALIBRATED = 0.05  # A smaller gap in survival is not worth a warning, however sure.


def findings(evaluation: SurvivalEvaluation, has_features: bool) -> Iterator[Message]:
    """The results, and then what casts doubt on them."""
    yield _verdict(evaluation, has_features)
    yield Message("cohort", "result", _cohort(evaluation))
    yield Message("horizon", "result", _horizon(evaluation))
    yield from _sites(evaluation)
    yield from _calibration(evaluation)

    if evaluation.n_events < _FEW_EVENTS:
        text = (
            f"Only {counted(evaluation.n_events, 'patient')} had the event, so the figures are "
            "uncertain. Their precision depends on the number of events, more than on that of "
            "patients."
        )
        yield Message("few_events", "warning", text)
    lowest, _ = leading(evaluation.headline)["intervals"]["c_index"]
    if evaluation.can_tell and lowest > _SUSPECT_C:
        text = (
            f"A C above {_SUSPECT_C} is rare in prognosis. Check that every column was known at "
            "the time of the scan."
        )
        yield Message("suspect_c_index", "warning", text)
    if has_features:
        yield from _size(evaluation)
    if evaluation.n_rows > evaluation.n_patients:
        yield Message("several_rows", "note", evaluation.rule)


def in_order(messages: Iterable[Message]) -> list[Message]:
    """Each once: the results, the warnings, and then the notes."""
    levels = ["result", "warning", "note"]
    return sorted(distinct(messages), key=lambda message: levels.index(message.level))


def with_interval(figures: Figures, sign: str = "") -> str:
    """Harrell's C, or a gain in it."""
    low, high = figures["intervals"]["c_index"]
    return f"{figures['c_index']:{sign}z.3f} (95% interval {low:{sign}z.3f} to {high:{sign}z.3f})"


def _verdict(evaluation: SurvivalEvaluation, has_features: bool) -> Message:
    own = leading(evaluation.headline)
    if not evaluation.can_tell:
        text = (
            f"There are too few data to judge the model: {counted(evaluation.n_events, 'event')}, "
            f"and {counted(own['n_pairs'], 'pair')} of patients who can be compared."
        )
        return Message("too_few_pairs", "result", text)
    where = " within sites" if evaluation.sites else ""
    figure = f"Harrell's C{where} is {with_interval(own)}"
    rivals = [result for result in evaluation.controls if result["model"] != SITE]
    if not rivals or not has_features:
        if evaluation.beats_chance:
            text = f"The model is better than chance: {figure}."
            return Message("beats_chance", "result", text)
        text = f"The model is not clearly better than chance: {figure}."
        return Message("no_better_than_chance", "result", text)

    # The features add something only if the model beats every control.
    unbeaten = [each for each in rivals if leading(each["gain"])["intervals"]["c_index"][0] <= 0]
    closest = max(unbeaten or rivals, key=lambda rival: leading(rival)["c_index"])
    gain, knows = leading(closest["gain"]), KNOWS[closest["model"]]
    low, high = gain["intervals"]["c_index"]
    detail = (
        f"{figure}, against {leading(closest)['c_index']:.3f} for {knows} alone. The model's gain "
        f"is {with_interval(gain, '+')}."
    )
    if low > 0 and evaluation.beats_chance:
        beaten = KNOWS[rivals[-1]["model"]]
        return Message("features_add", "result", f"The features add to {beaten}: {detail}")
    if high < 0:
        text = f"The features add nothing, and the model is worse than {knows} alone: {detail}"
    elif not evaluation.beats_chance:
        text = f"The model is not clearly better than chance: {detail}"
    else:
        text = f"The features add nothing clear to {knows}: {detail}"
    return Message("features_add_nothing", "result", text)


def _cohort(evaluation: SurvivalEvaluation) -> str:
    how = "without refitting" if evaluation.is_validation else f"by {evaluation.design}"
    return (
        f"The model was tested {how} on {counted(evaluation.n_patients, 'patient')}, of whom "
        f"{evaluation.n_events:,} had the event. The outcome is {evaluation.endpoint}."
    )


def _horizon(evaluation: SurvivalEvaluation) -> str:
    sources = {
        "given": f"It was set with {option('horizon')}.",
        "median": (
            f"It is the median time of the events, rounded. To change it, use {option('horizon')}."
        ),
        "model": "It was fixed when the model was trained.",
    }
    return (
        f"The horizon, at which predicted survival is scored, is {evaluation.horizon:g} in the "
        f"units of {evaluation.endpoint.time!r}. {sources[evaluation.horizon_source]}"
    )


def _size(evaluation: SurvivalEvaluation) -> Iterator[Message]:
    if evaluation.size is None:
        text = (
            "The model was not compared with the tumour's size, which often predicts as well as "
            "such features do."
        )
        if not evaluation.is_validation:
            text += f" Name a column of volumes or diameters with {option('size')}."
        yield Message("no_size_control", "warning", text)
    elif evaluation.size in USUAL_SIZES and not evaluation.is_validation:
        text = (
            f"The tumour's size was taken from the column {evaluation.size!r}. To name another, "
            f"use {option('size')}."
        )
        yield Message("size_column", "note", text)


def _sites(evaluation: SurvivalEvaluation) -> Iterator[Message]:
    for control in evaluation.controls:
        if control["model"] == SITE and control["intervals"]["c_index"][0] > 0.5:
            text = (
                f"The site alone has a C of {control['c_index']:.3f}, so a model can score by "
                f"telling the sites apart. With the sites pooled, the model's C is "
                f"{evaluation.headline['c_index']:.3f}. Quote the C within sites instead."
            )
            yield Message("site_predicts", "warning", text)


def _calibration(evaluation: SurvivalEvaluation) -> Iterator[Message]:
    horizon = f"{evaluation.horizon:g}"
    if pd.isna(evaluation.headline["brier"]):
        text = (
            f"Some figures at the horizon of {horizon} are missing. Nobody was followed for that "
            "long, either among the tested patients or among those who trained a fold. Give a "
            f"shorter {option('horizon')}."
        )
        yield Message("beyond_follow_up", "warning", text)
        return
    overall = evaluation.calibration.iloc[0]
    gap = overall["predicted"] - overall["observed"]
    is_outside = overall["predicted"] < overall["low"] or overall["predicted"] > overall["high"]
    if is_outside and abs(gap) > _MISCALIBRATED:
        text = (
            f"The model {'overestimates' if gap > 0 else 'underestimates'} survival here: it "
            f"expects {overall['predicted']:.0%} of the patients to be without the event at time "
            f"{horizon}, but {overall['observed']:.0%} were."
        )
        yield Message("miscalibrated", "warning", text)
