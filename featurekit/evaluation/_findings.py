"""What the figures mean, in the plain sentences that head the report and the terminal's output."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from featurekit._core.question import count_mixed
from featurekit._core.text import counted, listing, option

if TYPE_CHECKING:
    from featurekit.evaluation._result import Evaluation

_LARGE_GAIN = 0.1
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
    n_tested, groups = len(result.plan.tested), _GROUPS.get(str(cases.group_source), "given groups")
    if cases.by_patient and cases.group_source not in ("phantom", "independent"):
        groups = "patients"
    some = "" if n_tested == len(cases) else f"{n_tested:,} of "
    doubt = "" if _has_ids(result) else ", but without real ids the figure may be optimistic"
    text = [
        f"{headline['model']} reaches a balanced accuracy of {_with_interval(headline)}, where "
        f"chance is {headline['chance']:.1%}{doubt}. Its accuracy is {headline['accuracy']:.1%}.",
        f"It was tested by {result.plan.description}, on {some}{len(cases):,} {cases.unit}s from "
        f"{cases.rows['group'].nunique():,} {groups}.",
    ]
    text[0] += _against_size(result)
    if columns := str(cases.schema):
        text[1] += f" {columns}"
    if result.question.is_named:
        text.append(
            f"At a specificity of {protocol.specificity:.0%}, its ROC curve for "
            f"{result.question.positive} gives a sensitivity of "
            f"{_with_interval(headline, 'sensitivity_at_specificity')}."
        )
    if test := result.permutation_test:
        shuffles, p_value = len(test["null"]), test["p_value"]
        text.append(f"Against {shuffles} shuffles of the labels between groups, p = {p_value:.3g}.")
    return text


def _against_size(result: Evaluation) -> str:
    lead = next((each for each in result.differences if each["control"] == "control/size"), None)
    if lead is None or pd.isna(lead["auc"]):
        return ""
    low, high = lead["intervals"]["auc"]
    verdict = "beats" if low > 0 else "is worse than" if high < 0 else "does not clearly beat"
    return (
        f" It {verdict} size: its AUC is {result.headline['auc']:.3f} against "
        f"{result.result('control/size')['auc']:.3f} for the diameter alone, a paired difference "
        f"of {lead['auc']:+.3f} (95% interval {low:+.3f} to {high:+.3f})."
    )


def warnings(result: Evaluation) -> list[str]:
    """What should make a reader doubt the headline."""
    audited = result.audit.warnings if result.audit else []
    return [
        *_design_warnings(result),
        *_score_warnings(result),
        *audited,
        *result.experiment.departures,
    ]


def notes(result: Evaluation) -> list[str]:
    """What is worth knowing, but casts no doubt."""
    gain, comparison = _random_split_gain(result)
    text = [comparison] if comparison and gain <= _LARGE_GAIN else []
    if _fails_to_beat(result, "control/random_features"):
        text.append("Selection is not clearly better than keeping as many features at random.")
    text += _comparison_notes(result)
    text += _cohort_notes(result)
    if result.no_lungs_found:
        text.append(
            f"No lungs were found in {result.no_lungs_found} slices, which were kept whole."
        )
    if mixed := count_mixed(result.cases.rows):
        group = "patient" if result.cases.by_patient else "group"
        text.append(
            f"There is more than one label in {counted(mixed, group)}. So a {group} counts as "
            f"{result.question.positive} if any of its rows is, and is scored by its highest row."
            if result.question.pooling == "highest"
            else f"There are no figures by {group}, since more than one label is found in "
            f"{counted(mixed, group)}. Name the class that decides with {option('positive')}."
        )
    elif result.question.positive is None and len(result.classes) == 2:
        text.append(
            "The names do not say which class is to be found. For its sensitivity and a decision "
            f"curve, name it with {option('positive')}."
        )
    text += result.settings.get("assumed", [])
    if estimated := result.settings.get("diameters", {}).get("image"):
        text.append(
            f"The diameters of {counted(estimated, 'lesion')} were estimated from the image. "
            "Measured ones, as masks or in a diameter_mm column, make control/size a harder test."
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
        best = max(rivals, key=lambda model: model["auc"])
        low, high = result.leads[best["model"]]["intervals"]["auc"]
        figures = (
            f"{best['model']} has an AUC of {best['auc']:.3f} against the headline's "
            f"{result.headline['auc']:.3f}"
        )
        if role == "ablation" and not low > 0:
            yield f"The fused model is not clearly better than one block: {figures}."
        elif role == "baseline" and high < 0:
            yield f"A plain baseline is clearly better: {figures}."
    if whole := _kept_whole(result):
        yield f"Nothing was selected from {listing(whole)}: k is no smaller than the block."


def _has_one_block(result: Evaluation) -> bool:
    return result.features is not None and result.features["block"].nunique() == 1


def _kept_whole(result: Evaluation) -> list[str]:
    """The blocks of which the headline's selector kept every feature, in every fold."""
    frames = [fold.features for fold in result.folds if fold.features is not None]
    if not frames:
        return []
    limited = pd.concat(frames).dropna(subset="k").groupby("block", sort=False)
    return [f"{name!r}" for name, own in limited if own["kept"].all()]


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
    if result.cases.skipped:
        yield f"{len(result.cases.skipped)} unreadable files were left out."


def _score_warnings(result: Evaluation) -> Iterator[str]:
    headline, controls = result.headline, {model["model"]: model for model in result.models}
    if (blanked := controls.get("control/lungs_blanked")) and _beats_chance(blanked):
        yield (
            "In this dataset the class can be predicted from outside the lungs: with lungs and "
            f"mediastinum blanked, balanced accuracy is {_with_interval(blanked)}. A model may "
            "be reading the scanner or the body's build, not the disease."
        )
    if (blanked := controls.get("control/lesion_blanked")) and _beats_chance(blanked):
        yield (
            "In this dataset the class can be predicted from around the lesion: with the lesion "
            f"blanked, balanced accuracy is {_with_interval(blanked)}. A model may be reading its "
            "place, the scanner or the size of its file, as well as the lesion."
        )
    if (site := controls.get("control/site")) and _beats_chance(site):
        yield (
            "The site alone predicts the class, with a balanced accuracy of "
            f"{_with_interval(site)}. A model may be recognising the hospital or its scanner, not "
            f"the disease: test on unseen sites with {option('split', 'site')}."
        )
    if not _beats_chance(headline):
        yield "The headline is not clearly better than chance."
    elif _fails_to_beat(result, "control/thumbnail"):
        yield (
            "The headline is not clearly better than a 16×16 thumbnail, which reaches "
            f"{controls['control/thumbnail']['balanced_accuracy']:.1%}."
        )
    for name, figures in headline["per_class"].items():
        if figures["sensitivity"] < headline["chance"]:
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
    low, high = figures["intervals"][metric]
    return f"{figures[metric]:.1%} (95% interval {low:.1%} to {high:.1%})"


def _beats_chance(figures: Any) -> bool:
    return figures["intervals"]["balanced_accuracy"][0] > figures["chance"]


def _fails_to_beat(result: Evaluation, control: str) -> bool:
    leads = (lead for lead in result.differences if lead["control"] == control)
    return any(not lead["intervals"]["balanced_accuracy"][0] > 0 for lead in leads)
