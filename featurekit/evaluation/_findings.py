"""What the figures mean, in the plain sentences that head the report and the terminal's output."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from featurekit._core.question import count_mixed
from featurekit._core.text import counted, listing, option
from featurekit.evaluation._harmonisation import harmonisation_notes, harmonisation_warnings

if TYPE_CHECKING:
    from featurekit.evaluation._result import Evaluation, Locked

_LARGE_GAIN = 0.1
_LARGE_SITE_GAIN = 0.05  # Of AUC.
_GROUPS = {
    "inferred": "groups of similar slices, inferred from the pixels and file names",
    "manifest": "groups given by the manifest",
    "folders": "groups given by the patient folders",
    "dicom": "groups given by the DICOM headers",
    "volume": "groups, one for each volume",
    "phantom": "synthetic patients",
    "table": "groups given by the table",
    "independent": "groups, with rows stated to be independent",
    "rows": "groups of identical rows",
}


def sentences(result: Evaluation) -> list[str]:
    """The headline with its interval, and what it was tested on."""
    headline, cases, protocol = result.headline, result.cases, result.protocol
    text = [_headline(result) + _against_size(result), _design(result), *_against_others(result)]
    pooled = ", with sites pooled" if headline["within_site"] else ""
    if result.locked:
        text += _at_threshold(result, result.locked, pooled)
    elif protocol.sensitivity is not None:
        text.append(
            f"With each fold's threshold set on its training rows for a sensitivity of "
            f"{100 * protocol.sensitivity:g}%, it finds {_with_interval(headline, 'sensitivity')} "
            f"of the {result.question.positive} {result.question.unit}s, at a specificity of "
            f"{_with_interval(headline, 'specificity')}{pooled}."
        )
    elif result.question.is_named:
        text.append(
            f"At a specificity of {protocol.specificity:.0%}, its ROC curve for "
            f"{result.question.positive} gives a sensitivity of "
            f"{_with_interval(headline, 'sensitivity_at_specificity')}{pooled}."
        )
    if test := result.permutation_test:
        shuffles, p_value = len(test["null"]), test["p_value"]
        among = "between groups" + ("" if cases.site is None else " of one site")
        text.append(f"Against {shuffles} shuffles of the labels {among}, p = {p_value:.3g}.")
    return text


def _headline(result: Evaluation) -> str:
    headline = result.headline
    doubt = "" if _has_ids(result) else ", but without real ids the figure may be optimistic"
    balanced = f"{_with_interval(headline)}, where chance is {headline['chance']:.1%}"
    name = "the locked model" if result.locked else headline["model"]
    if within := headline["within_site"]:
        return (
            f"Within sites, {name} reaches an AUC of {_with_interval(within, 'auc')}, "
            f"where chance is 0.5{doubt}. With sites pooled, its AUC is {headline['auc']:.3f}, its "
            f"accuracy {headline['accuracy']:.1%} and its balanced accuracy {balanced}."
        )
    pooled = (
        "" if result.cases.site is None else "With sites pooled, since none holds two classes, "
    )
    if result.locked and pd.isna(headline["auc"]):
        return (
            f"On one class alone, {name} has an accuracy of {_with_interval(headline, 'accuracy')}."
        )
    if result.locked:
        return (
            f"{pooled + name if pooled else name.capitalize()} reaches an AUC of "
            f"{_with_interval(headline, 'auc')} and a balanced accuracy of {balanced}{doubt}."
        )
    return (
        f"{pooled}{name} reaches a balanced accuracy of {balanced}{doubt}. Its "
        f"accuracy is {headline['accuracy']:.1%}."
    )


def _design(result: Evaluation) -> str:
    cases, tested = result.cases, result.cases.rows.iloc[result.plan.tested]
    groups = _GROUPS.get(str(cases.group_source), "given groups")
    if cases.by_patient and cases.group_source not in ("phantom", "independent"):
        groups = "patients"
    text = (
        f"It was tested by {result.plan.description}, on {len(tested):,} {cases.unit}s from "
        f"{tested['group'].nunique():,} {groups}."
    )
    if result.locked:
        fitted = "nothing fitted"
        if harmonised := result.folds[0].harmonised:
            sites = listing(map(repr, harmonised.adapted))
            fitted += f" but ComBat's estimate for {sites} from the unlabelled test rows"
        text = text.replace(f" by {result.plan.description},", f" with {fitted},", 1)
    if len(tested) < len(cases):
        text += f" In all there were {len(cases):,} from {cases.rows['group'].nunique():,}."
    return f"{text} {cases.schema}".strip()


def _against_size(result: Evaluation) -> str:
    lead = next((each for each in result.differences if each["control"] == "control/size"), None)
    if lead is None or pd.isna(lead["auc"]):
        return ""
    entries = lead, result.headline, result.result("control/size")
    lead, headline, size = (_within_any_sites(entry) for entry in entries)
    low, high = lead["intervals"]["auc"]
    return (
        f" It {_verdict(low, high)} size: its AUC{_where(result)} is {headline['auc']:.3f} against "
        f"{size['auc']:.3f} for the diameter alone, a paired difference "
        f"of {lead['auc']:+.3f} (95% interval {low:+.3f} to {high:+.3f})."
    )


def _verdict(low: float, high: float) -> str:
    return "beats" if low > 0 else "is worse than" if high < 0 else "does not clearly beat"


def _against_others(result: Evaluation) -> Iterator[str]:
    for name, entry in result.against.items():
        own, where = _within_any_sites(entry), " within sites" if entry["within_site"] else ""
        lead, rows = own["difference"], ""
        if entry["rows"] < len(result.plan.tested):
            rows = f" on the {counted(entry['rows'], result.cases.unit)} that have it"
        low, high = lead["intervals"]["auc"]
        p_value = "< 0.001" if lead["auc_p_value"] < 0.001 else f"= {lead['auc_p_value']:.3f}"
        yield (
            f"It {_verdict(low, high)} {name!r}{rows}: its AUC{where} is "
            f"{own['headline']['auc']:.3f} against {own['score']['auc']:.3f}, a paired difference "
            f"of {lead['auc']:+.3f} (95% interval {low:+.3f} to {high:+.3f}, p {p_value})."
        )


def _at_threshold(result: Evaluation, locked: Locked, pooled: str) -> Iterator[str]:
    headline, positive, threshold = result.headline, result.question.positive, locked.card.threshold
    if positive and pd.notna(headline["auc"]):
        rule = (
            "With its own labels" if threshold is None else f"At its threshold of {threshold:.3g}"
        )
        yield (
            f"{rule}, it finds {_with_interval(headline, 'sensitivity')} of the {positive} "
            f"{result.cases.unit}s, at a specificity of {_with_interval(headline, 'specificity')}"
            f"{pooled}."
        )
    yield (
        "A model names none of its training patients, so featurekit cannot know whether these were "
        "among them. If any were, the figures are optimistic."
    )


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
            f"less: {_with_interval(headline, 'sensitivity')}."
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


def _outside_warnings(result: Evaluation) -> Iterator[str]:
    for name, entry in result.against.items():
        if _within_any_sites(entry)["score"]["auc"] < 0.5:
            yield (
                f"{name!r} is lower for {result.question.positive}, and was not turned round. If "
                "its low values are the suspicious ones, negate it: the model's lead is then less."
            )


def _within_any_sites(entry: Any) -> Any:
    return entry["within_site"] or entry


def _where(result: Evaluation) -> str:
    return " within sites" if result.headline["within_site"] else ""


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


def notes(result: Evaluation) -> list[str]:
    """What is worth knowing, but casts no doubt."""
    gain, comparison = _random_split_gain(result)
    text = [comparison] if comparison and gain <= _LARGE_GAIN else []
    if not result.kept_everything and _fails_to_beat(result, "control/random_features"):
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
        best = max(rivals, key=lambda model: _within_any_sites(model)["auc"])
        low, high = _within_any_sites(result.leads[best["model"]])["intervals"]["auc"]
        figures = (
            f"{best['model']} has an AUC{_where(result)} of {_within_any_sites(best)['auc']:.3f} "
            f"against the headline's {_within_any_sites(result.headline)['auc']:.3f}"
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


def _has_ids(result: Evaluation) -> bool:
    return result.cases.group_source not in ("inferred", "rows")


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
        yield f"The headline is not clearly better than chance{_where(result)}."
    elif _fails_to_beat(result, "control/thumbnail"):
        figures, metric = result.deciding(controls["control/thumbnail"])
        reached = f"an AUC of {figures['auc']:.3f}" if metric == "auc" else f"{figures[metric]:.1%}"
        yield (
            "The headline is not clearly better than a 16×16 thumbnail, which reaches "
            f"{reached}{_where(result)}."
        )
    trained = result.locked.card.metadata.get("settings", {}) if result.locked else {}
    is_tuned = result.protocol.sensitivity or trained.get("sensitivity")
    for name, figures in headline["per_class"].items():
        if figures["sensitivity"] < headline["chance"] and not is_tuned:
            yield f"Only {figures['sensitivity']:.1%} of the class '{name}' is recognised."
    gain, comparison = _random_split_gain(result)
    if gain > _LARGE_GAIN:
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
            f"The site alone predicts the class, with an AUC of {_with_interval(control, 'auc')}. "
            "Pooled figures reward a model for recognising the hospital or its scanner, under any "
            "split: quote the AUC within sites."
        )
    elif within and headline["auc"] - within["auc"] > _LARGE_SITE_GAIN:
        yield (
            f"The pooled AUC of {headline['auc']:.3f} falls to {within['auc']:.3f} within sites. "
            "The rest comes from telling the sites apart, not their patients: quote the AUC within "
            "sites."
        )


def _random_split_gain(result: Evaluation) -> tuple[float, str]:
    """The accuracy that a random split adds to a control, and a sentence about it."""
    accuracy = result.results["accuracy"]
    if "control/slice_split" not in accuracy or result.protocol.split not in ("grouped", "given"):
        return 0, ""
    frozen, leaky_frozen = accuracy[["control/frozen", "control/slice_split"]]
    small, leaky_small = accuracy[["control/thumbnail", "control/thumbnail_slice_split"]]
    return max(leaky_frozen - frozen, leaky_small - small), (
        f"Split at random by slice, a 16×16 thumbnail would reach an accuracy of {leaky_small:.1%} "
        f"(here {small:.1%}) and the frozen backbone {leaky_frozen:.1%} (here {frozen:.1%}). "
        "Figures from such a split cannot be compared with these."
    )


def _with_interval(figures: Any, metric: str = "balanced_accuracy") -> str:
    (low, high), form = figures["intervals"][metric], ".3f" if metric == "auc" else ".1%"
    return f"{figures[metric]:{form}} (95% interval {low:{form}} to {high:{form}})"


def _deciding_figure(result: Evaluation, model: str) -> str:
    figures, metric = result.deciding(result.result(model))
    name = f"the AUC{_where(result)}" if metric == "auc" else "balanced accuracy"
    return f"{name} is {_with_interval(figures, metric)}"


def _fails_to_beat(result: Evaluation, control: str) -> bool:
    leads = (result.deciding(lead) for lead in result.differences if lead["control"] == control)
    return any(not lead["intervals"][metric][0] > 0 for lead, metric in leads)
