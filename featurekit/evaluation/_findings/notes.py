"""What is worth knowing about a result, but casts no doubt on it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from featurekit._core.question import count_mixed
from featurekit._core.text import counted, listing, option
from featurekit.evaluation._findings.phrases import (
    LARGE_GAIN,
    fails_to_beat,
    random_split_gain,
    where,
    within_any_sites,
)
from featurekit.evaluation._harmonisation import harmonisation_notes

if TYPE_CHECKING:
    from featurekit.evaluation._result import Evaluation, Locked


def notes(result: Evaluation) -> list[str]:
    """What is worth knowing, but casts no doubt."""
    gain, comparison = random_split_gain(result)
    text = [comparison] if comparison and gain <= LARGE_GAIN else []
    if not result.kept_everything and fails_to_beat(result, "control/random_features"):
        text.append("Selection is not clearly better than keeping as many features at random.")
    text += _comparison_notes(result)
    text += _cohort_notes(result)
    text += harmonisation_notes(result.folds)
    text += _validation_notes(result, result.locked) if result.locked else ()
    if result.no_lungs_found:
        text.append(
            f"No lungs were found in {result.no_lungs_found} slices, which were kept whole."
        )
    naming = option("positive") + (" when you train" if result.locked else "")
    if mixed := count_mixed(result.cases.rows):
        group = "patient" if result.cases.by_patient else "group"
        counts_as = "has the most suspicious of its rows' labels"
        if result.question.positive:
            counts_as = f"counts as {result.question.positive} if any of its rows is"
        text.append(
            f"There is more than one label in {counted(mixed, group)}. So a {group} {counts_as}, "
            "and is scored by its highest row."
            if result.question.pooling == "highest"
            else f"There are no figures by {group}, since more than one label is found in "
            f"{counted(mixed, group)}. Name the class that decides with {naming}."
        )
    elif result.question.positive is None and len(result.classes) == 2:
        text.append(
            "The names do not say which class is to be found. For its sensitivity and a decision "
            f"curve, name it with {naming}."
        )
    text += result.settings.get("assumed", [])
    if estimated := result.settings.get("diameters", {}).get("image"):
        text.append(
            f"The diameters of {counted(estimated, 'lesion')} are those of automatic outlines. "
            "To use your own, give masks or a diameter_mm column."
        )
    if result.cases.unit == "lesion" and not result.size_bands:
        text.append(
            "Nothing here says whether the model beats size. For that, evaluate the images, or "
            f"add a diameter_mm for every lesion with {option('join')}."
        )
    if stretched := result.settings.get("stretched"):
        text.append(
            f"With no scale stated, the values of {counted(stretched, 'slice')} were stretched."
        )
    if passed := result.settings.get("passed_over"):
        text.append(f"Files passed over: {listing(f'{why} ({n:,})' for why, n in passed.items())}.")
    if empty := result.settings.get("empty_masks"):
        text.append(f"Left out, since their masks are empty: {counted(empty, 'slice')}.")
    splits = result.cases.splits
    if splits is not None and result.protocol.split != "given" and "test" in splits:
        text.append(
            f"The data come with a test split; {option('split', 'given')} scores it as a hold-out."
        )
    return text


def _comparison_notes(result: Evaluation) -> Iterator[str]:
    """Whether fusion, selection and the SVM have earned their place."""
    for role in ("ablation", "baseline"):
        rivals = [m for m in result.models if m["role"] == role and m["auc"] == m["auc"]]
        if not rivals:
            continue
        if role == "ablation" and len(rivals) == 1 and _has_one_block(result):
            continue
        best = max(rivals, key=lambda model: within_any_sites(model)["auc"])
        low, high = within_any_sites(result.leads[best["model"]])["intervals"]["auc"]
        figures = (
            f"{best['model']} has an AUC{where(result)} of {within_any_sites(best)['auc']:.3f} "
            f"against the headline's {within_any_sites(result.headline)['auc']:.3f}"
        )
        if role == "ablation" and not low > 0:
            yield f"The fused model is not clearly better than one block: {figures}."
        elif role == "baseline" and high < 0:
            yield f"A plain baseline is clearly better: {figures}."
    if whole := [repr(name) for name, is_whole in kept_whole(result).items() if is_whole]:
        yield f"Every feature of {listing(whole)} was kept by its selector, which got at most k."


def _has_one_block(result: Evaluation) -> bool:
    return result.features is not None and result.features["block"].nunique() == 1


def kept_whole(result: Evaluation) -> dict[str, bool]:
    """For each block that has a selector, whether the headline kept all of it in every fold."""
    frames = [fold.features for fold in result.folds if fold.features is not None]
    if not frames:
        return {}
    limited = pd.concat(frames).dropna(subset="k").groupby("block", sort=False)
    return {str(name): bool(own["kept"].all()) for name, own in limited}


def _cohort_notes(result: Evaluation) -> Iterator[str]:
    cases = result.cases
    if result.imputed:
        cells = counted(sum(result.imputed.values()), "empty cell")
        columns = listing((f"{name} {count:,}" for name, count in result.imputed.items()), 5)
        yield f"Imputed by the model, from each fold's training rows: {cells} ({columns})."
    for join in cases.settings.get("joins", []):
        if join["left_out"]:
            rows = counted(join["left_out"], cases.unit)
            yield f"Left out, since the joined table gives them no label, fold or split: {rows}."
        elif join["unmatched"]:
            yield f"The joined table has no partner for {counted(join['unmatched'], cases.unit)}."
    if result.protocol.split == "site" and cases.sites is not None:
        if result.plan.purged:
            yield (
                "Some patients were seen at several sites. While one was tested, their rows from "
                f"the others were kept out of training: {counted(result.plan.purged, cases.unit)}."
            )
        if untested := sorted(set(cases.sites) - set(result.sites)):
            yield f"Never tested, since the other sites lack a class: {listing(untested)}."


def _validation_notes(result: Evaluation, locked: Locked) -> Iterator[str]:
    unit = result.cases.unit
    if locked.flagged:
        yield f"Flagged {unit}s stay in every figure. predictions.csv has each one's flag."
    if locked.not_test:
        yield f"Left out, since they are not marked as test: {counted(locked.not_test, unit)}."
    if locked.merged:
        yield f"Counted as not {result.question.positive}: {listing(map(repr, locked.merged))}."
    if not locked.card.cohort["classes"]:
        yield "This model holds little or no summary of its training data to compare these with."
