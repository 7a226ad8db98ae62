"""What should make a reader doubt the headline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from featurekit._core.text import counted, listing, option
from featurekit.evaluation._findings.phrases import (
    LARGE_GAIN,
    fails_to_beat,
    random_split_gain,
    where,
    with_interval,
    within_any_sites,
)
from featurekit.evaluation._harmonisation import harmonisation_warnings

if TYPE_CHECKING:
    from featurekit.evaluation._result import Evaluation, Locked

_LARGE_SITE_GAIN = 0.05  # Of AUC.


def warnings(result: Evaluation) -> list[str]:
    """What should make a reader doubt the headline."""
    audited = result.audit.warnings if result.audit else []
    found = [
        *(_validation_warnings(result, result.locked) if result.locked else ()),
        *_design_warnings(result),
        *_score_warnings(result),
        *harmonisation_warnings(result.folds),
        *_outside_warnings(result),
        *audited,
        *result.experiment.departures,
    ]
    return list(dict.fromkeys(found))


def _validation_warnings(result: Evaluation, locked: Locked) -> Iterator[str]:
    headline, positive, card = result.headline, result.question.positive, locked.card
    if locked.looks_trained_on:
        yield (
            "These data have the very counts and ranges of the training data. If they are the "
            "same, this is no validation."
        )
    assumed = result.settings.get("assumed", [])  # These are notes.
    yield from (text for text in locked.warnings if text not in assumed)
    target = card.metadata.get("settings", {}).get("sensitivity")
    if target and headline["intervals"]["sensitivity"][1] < target:
        yield (
            f"The threshold was set for a sensitivity of {100 * target:g}%, and here gives clearly "
            f"less: {with_interval(headline, 'sensitivity')}."
        )
    if own := (headline["calibration"] or {}).get(str(positive)):
        low, high = own["intervals"]["intercept"]
        if low > 0 or high < 0:
            lines = result.lines()
            yield (
                f"The probabilities of {positive} are too {'low' if low > 0 else 'high'} here: "
                f"their mean is {lines[f'probability_{positive}'].mean():.1%}, and "
                f"{(lines['label'] == positive).mean():.1%} of the {result.cases.unit}s are."
            )


def _design_warnings(result: Evaluation) -> Iterator[str]:
    if result.cases.group_source == "phantom":
        yield (
            f"These {result.cases.unit}s are synthetic phantoms. The figures show that the "
            "software works, and say nothing about real scans."
        )
    if result.protocol.split == "slice":
        yield (
            "This split is optimistic: slices of one scan lie on both sides, so the figures "
            "reward remembering scans."
        )
    if result.protocol.split == "augment-first":
        yield (
            "This split is leaky by design: copies of one slice lie on both sides, and networks "
            "are trained on rows that the folds then test. It says nothing about new scans."
        )
    if result.cases.group_source == "rows":
        yield (
            "No groups were given, so each row counts as its own patient. If patients have "
            f"several rows, the figures are optimistic: name the column with {option('group')}."
        )
    if result.cases.group_source == "volume" and result.cases.unit == "lesion":
        yield (
            "No patients were given, so each file counts as one. If patients have several files, "
            "the figures are optimistic: add a patient column to the manifest."
        )
    if result.cases.schema.groups_scans:
        name = result.cases.schema.name("group")
        yield (
            f"By its name, the column {name!r} tells scans or lesions apart. If a patient has "
            f"several, the figures are optimistic: name the patient with {option('group')}."
        )
    if dropped := result.settings.get("features", {}).get("label_columns"):
        yield (
            "These columns are the label under another name, and were not used as features: "
            f"{listing(map(repr, dropped))}."
        )
    if result.plan.purged and result.protocol.split != "site":
        yield (
            f"The given split overlaps: {counted(result.plan.purged, 'training row')} share a "
            "group or a picture with the test rows. They were left out of training."
        )
    if misses := (result.settings.get("features") or result.settings).get("misses"):
        yield misses
    if result.cases.skipped:
        yield f"{len(result.cases.skipped)} unreadable files were left out."


def _score_warnings(result: Evaluation) -> Iterator[str]:
    headline, controls = result.headline, {model["model"]: model for model in result.models}
    if "control/lungs_blanked" in controls and result.beats_chance("control/lungs_blanked"):
        yield (
            "In this dataset the class can be predicted from outside the lungs: with lungs and "
            f"mediastinum blanked, {_deciding_figure(result, 'control/lungs_blanked')}. A model "
            "may be reading the scanner or the body's build, not the disease."
        )
    if "control/lesion_blanked" in controls and result.beats_chance("control/lesion_blanked"):
        yield (
            "In this dataset the class can be predicted from around the lesion: with the lesion "
            f"blanked, {_deciding_figure(result, 'control/lesion_blanked')}. A model may be "
            "reading its place, the scanner or the size of its file, as well as the lesion."
        )
    yield from _site_warnings(result, controls.get("control/site"))
    if result.locked and pd.isna(headline["auc"]):
        yield "Only one class was tested, so nothing here shows that the model tells them apart."
    elif not result.beats_chance():
        yield f"The headline is not clearly better than chance{where(result)}."
    elif fails_to_beat(result, "control/thumbnail"):
        figures, metric = result.deciding(controls["control/thumbnail"])
        reached = f"an AUC of {figures['auc']:.3f}" if metric == "auc" else f"{figures[metric]:.1%}"
        yield (
            "The headline is not clearly better than a 16×16 thumbnail, which reaches "
            f"{reached}{where(result)}."
        )
    trained = result.locked.card.metadata.get("settings", {}) if result.locked else {}
    is_tuned = result.protocol.sensitivity or trained.get("sensitivity")
    for name, figures in headline["per_class"].items():
        if figures["sensitivity"] < headline["chance"] and not is_tuned:
            yield f"Only {figures['sensitivity']:.1%} of the class '{name}' is recognised."
    gain, comparison = random_split_gain(result)
    if gain > LARGE_GAIN:
        yield comparison
    groups = result.lines().groupby("label")["group"].nunique()
    if groups.min() < 5:
        yield (
            f"The class '{groups.idxmin()}' is tested on only {counted(groups.min(), 'group')}, "
            "too few for the intervals to be trusted."
        )


def _site_warnings(result: Evaluation, control: Any) -> Iterator[str]:
    headline, within = result.headline, result.headline["within_site"]
    if result.cases.site is not None and within is None:
        yield (
            "No tested site holds more than one class, so nothing here tells the disease from the "
            "hospital or its scanner."
        )
    elif control and control["intervals"]["auc"][0] > 0.5:
        yield (
            f"The site alone predicts the class, with an AUC of {with_interval(control, 'auc')}. "
            "Pooled figures reward a model for recognising the hospital or its scanner, under any "
            "split: quote the AUC within sites."
        )
    elif within and headline["auc"] - within["auc"] > _LARGE_SITE_GAIN:
        yield (
            f"The pooled AUC of {headline['auc']:.3f} falls to {within['auc']:.3f} within sites. "
            "The rest comes from telling the sites apart, not their patients: quote the AUC within "
            "sites."
        )


def _outside_warnings(result: Evaluation) -> Iterator[str]:
    for name, entry in result.against.items():
        if within_any_sites(entry)["score"]["auc"] < 0.5:
            yield (
                f"{name!r} is lower for {result.question.positive}, and was not turned round. If "
                "its low values are the suspicious ones, negate it: the model's lead is then less."
            )


def _deciding_figure(result: Evaluation, model: str) -> str:
    figures, metric = result.deciding(result.result(model))
    name = f"the AUC{where(result)}" if metric == "auc" else "balanced accuracy"
    return f"{name} is {with_interval(figures, metric)}"
