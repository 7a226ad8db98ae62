"""What the figures mean, in the plain words that head the report and the terminal's output."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from featurekit._core.messages import Message, distinct, pointing_to_flags
from featurekit._core.question import count_mixed
from featurekit._core.text import counted, in_a_sentence, listing, option, rows_of_class
from featurekit.evaluation._harmonisation import harmonisation_messages
from featurekit.evaluation._result import Evaluation, Locked

Messages = Iterator[Message]

_LARGE_GAIN = 0.1  # Of accuracy, from a random split.
_LARGE_SITE_GAIN = 0.05  # Of AUC, from pooling the sites.
_FEWEST_GROUPS = 5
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

# A mean probability that is off by less than this share of the rarer class is not worth a warning.
_LEAST_MISCALIBRATION = 0.05


def with_findings(evaluation: Evaluation) -> Evaluation:
    """The evaluation with its ``messages``: the results, then the warnings, then the notes."""
    messages = list(_results(evaluation))
    if evaluation.locked:
        messages += _of_validation(evaluation, evaluation.locked)
    messages += _of_design(evaluation)
    messages += evaluation.cases.messages
    messages += _of_controls(evaluation)
    messages += _of_sites(evaluation)
    messages += _of_headline(evaluation)
    messages += _of_comparisons(evaluation)
    messages += harmonisation_messages(evaluation.harmonisation, evaluation.cases, evaluation.plan)
    messages += _of_question(evaluation)
    messages += _of_data(evaluation)
    if evaluation.audit:
        messages += [found for found in evaluation.audit.findings if found.level == "warning"]
    messages += [_warning("departure", text) for text in evaluation.experiment.departures]

    levels = ("result", "warning", "note")
    ordered = sorted(distinct(messages), key=lambda message: levels.index(message.level))
    return replace(evaluation, messages=ordered)


# The results.


def _results(evaluation: Evaluation) -> Messages:
    """The headline with its interval, and what it was tested on."""
    yield _result("headline", _headline(evaluation) + _against_size(evaluation))
    yield _result("design", _design(evaluation))
    for name, comparison in evaluation.against.items():
        yield _result("against", _against_score(evaluation, name, comparison))
    operating_point = _operating_point(evaluation)
    if operating_point:
        yield _result("operating_point", operating_point)
    if columns := str(evaluation.cases.schema):
        yield _result("columns", columns)
    if evaluation.locked:
        yield _result(
            "overlap_unknown",
            "A model names none of its training patients, so featurekit cannot know whether these "
            "were among them. If any were, the figures are optimistic.",
        )
    test = evaluation.permutation_test
    if test:
        among = "between groups" if evaluation.cases.site is None else "between groups of one site"
        yield _result(
            "permutation_test",
            f"Against {len(test['null'])} shuffles of the labels {among}, "
            f"p = {test['p_value']:.3g}.",
        )


def _headline(evaluation: Evaluation) -> str:
    headline, within = evaluation.headline, evaluation.headline["within_site"]
    has_ids = evaluation.cases.group_source not in ("inferred", "rows")
    doubt = "" if has_ids else ", but without real ids the figure may be optimistic"
    balanced = f"{_with_interval(headline)}, where chance is {headline['chance']:.1%}"
    name = _model_in_words(evaluation)

    if within:
        return (
            f"Within sites, {name} reaches an AUC of {_with_interval(within, 'auc')}, "
            f"where chance is 0.5{doubt}. With sites pooled, its AUC is {headline['auc']:.3f}, its "
            f"accuracy {headline['accuracy']:.1%} and its balanced accuracy {balanced}."
        )
    if evaluation.locked and pd.isna(headline["auc"]):
        accuracy = _with_interval(headline, "accuracy")
        return f"On one class alone, {name} has an accuracy of {accuracy}."

    if evaluation.cases.site is not None:
        subject = f"With sites pooled, since none holds two classes, {name}"
    else:
        subject = name[0].upper() + name[1:]
    if evaluation.locked:
        return (
            f"{subject} reaches an AUC of {_with_interval(headline, 'auc')} and a balanced "
            f"accuracy of {balanced}{doubt}."
        )
    return (
        f"{subject} reaches a balanced accuracy of {balanced}{doubt}. Its accuracy is "
        f"{headline['accuracy']:.1%}."
    )


def _model_in_words(evaluation: Evaluation) -> str:
    """The headline as the subject of a sentence."""
    name = evaluation.headline["model"]
    if evaluation.locked:
        return "the locked model"
    if evaluation.protocol.nested:
        return "the model that the inner folds chose"
    return "the model" if name == "model" else f"the model {name}"


def _design(evaluation: Evaluation) -> str:
    cases = evaluation.cases
    tested = cases.rows.iloc[evaluation.plan.tested]
    groups = _GROUPS.get(str(cases.group_source), "given groups")
    if cases.by_patient and cases.group_source not in ("phantom", "independent"):
        groups = "patients"
    how = f"by {evaluation.plan.description}"
    if evaluation.locked:
        how = "without retraining or recalibration"

    text = (
        f"It was tested {how}, on {counted(len(tested), cases.unit)} from "
        f"{tested['group'].nunique():,} {groups}."
    )
    if len(tested) < len(cases):
        text += f" In all there were {len(cases):,} from {cases.rows['group'].nunique():,}."
    if evaluation.locked and evaluation.harmonisation:
        sites = listing(map(repr, evaluation.harmonisation["adapted_sites"]))
        text += f" ComBat did estimate the site effect of {sites}, from the unlabelled test rows."
    return text


def _against_size(evaluation: Evaluation) -> str:
    difference = _difference_from(evaluation, "control/size")
    if difference is None or pd.isna(difference["auc"]):
        return ""
    difference = _within_any_sites(difference)
    headline = _within_any_sites(evaluation.headline)
    size = _within_any_sites(evaluation.result("control/size"))
    low, high = difference["intervals"]["auc"]
    return (
        f" It {_verdict(low, high)} size: its AUC{_where(evaluation.headline)} is "
        f"{headline['auc']:.3f} against {size['auc']:.3f} for the diameter alone, a paired "
        f"difference of {difference['auc']:+.3f} (95% interval {low:+.3f} to {high:+.3f})."
    )


def _against_score(evaluation: Evaluation, name: str, comparison: dict[str, Any]) -> str:
    figures = _within_any_sites(comparison)
    difference = figures["difference"]
    low, high = difference["intervals"]["auc"]
    p_value = difference["auc_p_value"]
    p_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    rows = ""
    if comparison["rows"] < len(evaluation.plan.tested):
        rows = f" on the {counted(comparison['rows'], evaluation.cases.unit)} that have it"
    return (
        f"It {_verdict(low, high)} {name!r}{rows}: its AUC{_where(comparison)} is "
        f"{figures['headline']['auc']:.3f} against {figures['score']['auc']:.3f}, a paired "
        f"difference of {difference['auc']:+.3f} (95% interval {low:+.3f} to {high:+.3f}, "
        f"{p_text})."
    )


def _operating_point(evaluation: Evaluation) -> str:
    """The sensitivity and specificity at the threshold that matters here, if there is one."""
    headline, question, protocol = evaluation.headline, evaluation.question, evaluation.protocol
    pooled = ", with sites pooled" if headline["within_site"] else ""
    if evaluation.locked:
        if question.positive is None or pd.isna(headline["auc"]):
            return ""
        threshold = evaluation.locked.card.threshold
        rule = "With its own labels"
        if threshold is not None:
            rule = f"At its threshold of {threshold:.3g}, which was set on the training data"
    elif protocol.sensitivity is not None:
        rule = (
            "With each fold's threshold set on its training rows for a sensitivity of "
            f"{100 * protocol.sensitivity:g}%"
        )
    elif question.is_named:
        return (
            f"At a specificity of {protocol.specificity:.0%}, its ROC curve for "
            f"{in_a_sentence(question.positive)} gives a sensitivity of "
            f"{_with_interval(headline, 'sensitivity_at_specificity')}{pooled}."
        )
    else:
        return ""
    found = rows_of_class(question.positive, question.unit)
    return (
        f"{rule}, it finds {_with_interval(headline, 'sensitivity')} of the {found}, "
        f"at a specificity of {_with_interval(headline, 'specificity')}{pooled}."
    )


# The warnings and notes, by their subject.


def _of_validation(evaluation: Evaluation, locked: Locked) -> Messages:
    headline, positive = evaluation.headline, evaluation.question.positive
    unit = evaluation.cases.unit
    if locked.looks_trained_on:
        yield _warning(
            "looks_trained_on",
            "These data have the very counts and ranges of the training data. If they are the "
            "same, this is no validation.",
        )
    yield from pointing_to_flags(locked.messages, "predictions.csv")

    target = locked.card.sensitivity
    if target and headline["intervals"]["sensitivity"][1] < target:
        yield _warning(
            "sensitivity_missed",
            f"The threshold was set for a sensitivity of {100 * target:g}%, and here gives clearly "
            f"less: {_with_interval(headline, 'sensitivity')}.",
        )
    calibration = (headline["calibration"] or {}).get(str(positive))
    low, high = calibration["intervals"]["intercept"] if calibration else (0, 0)
    if low > 0 or high < 0:
        predictions = evaluation.lines()
        stated = predictions[f"probability_{positive}"].mean()
        observed = (predictions["label"] == positive).mean()
        # Where the classes are wholly apart, the intercept's interval is narrow about any gap.
        if abs(stated - observed) >= _LEAST_MISCALIBRATION * min(observed, 1 - observed):
            yield _warning(
                "miscalibrated",
                f"The model {'underestimates' if low > 0 else 'overestimates'} class {positive!r} "
                f"here: its mean probability is {stated:.1%}, but {observed:.1%} of the {unit}s "
                "have that label.",
            )

    if locked.flagged:
        text = f"Flagged {unit}s stay in every figure."
        yield _note("flagged_rows_count", text)
    if locked.merged:
        text = f"Counted as not {in_a_sentence(positive)}: {listing(map(repr, locked.merged))}."
        yield _note("merged_classes", text)
    if not locked.card.cohort["classes"]:
        text = "This model holds little or no summary of its training data to compare these with."
        yield _note("no_training_summary", text)


def _of_design(evaluation: Evaluation) -> Messages:
    """Who was tested, and whether their rows were kept apart from those of training."""
    cases, split, n_purged = evaluation.cases, evaluation.protocol.split, evaluation.plan.purged
    if cases.group_source == "phantom":
        yield _warning(
            "phantoms",
            f"These {cases.unit}s are synthetic phantoms. The figures show that the software "
            "works, and say nothing about real scans.",
        )
    if split == "slice":
        yield _warning(
            "optimistic_split",
            "This split is optimistic: slices of one scan lie on both sides, so the figures "
            "reward remembering scans.",
        )
    if split == "augment-first":
        yield _warning(
            "leaky_split",
            "This split is leaky by design: copies of one slice lie on both sides, and networks "
            "are trained on rows that the folds then test. It says nothing about new scans.",
        )
    if cases.group_source == "rows":
        yield _warning(
            "no_groups",
            "No groups were given, so each row counts as its own patient. If patients have "
            f"several rows, the figures are optimistic: name the column with {option('group')}.",
        )
    if cases.group_source == "volume" and cases.unit == "lesion":
        yield _warning(
            "files_as_patients",
            "No patients were given, so each file counts as one. If patients have several files, "
            "the figures are optimistic: add a patient column to the manifest.",
        )
    if cases.schema.groups_scans:
        yield _warning(
            "scans_as_patients",
            f"By its name, the column {cases.schema.name('group')!r} tells scans or lesions apart. "
            "If a patient has several, the figures are optimistic: name the patient with "
            f"{option('group')}.",
        )
    if n_purged and split == "site":
        yield _note(
            "patients_at_several_sites",
            "Some patients were seen at several sites. While one was tested, their rows from the "
            f"others were kept out of training: {counted(n_purged, cases.unit)}.",
        )
    elif n_purged:
        yield _warning(
            "split_overlaps",
            f"The given split overlaps: {counted(n_purged, 'training row')} share a group or a "
            "picture with the test rows. They were left out of training.",
        )
    if cases.skipped:
        files = counted(len(cases.skipped), "unreadable file")
        yield _warning("skipped_files", f"The run left out {files}.")
    if cases.splits is not None and "test" in cases.splits and split != "given":
        yield _note(
            "unused_test_split",
            f"The data come with a test split; {option('split', 'given')} scores it as a hold-out.",
        )


def _of_controls(evaluation: Evaluation) -> Messages:
    """Whether the class shows where the disease is not."""
    names = {model["model"] for model in evaluation.models}
    if "control/lungs_blanked" in names and evaluation.beats_chance("control/lungs_blanked"):
        yield _warning(
            "class_outside_lungs",
            "In this dataset the class can be predicted from outside the lungs: with lungs and "
            f"mediastinum blanked, {_deciding_figure(evaluation, 'control/lungs_blanked')}. A "
            "model may be reading the scanner or the body's build, not the disease.",
        )
    if "control/lesion_blanked" in names and evaluation.beats_chance("control/lesion_blanked"):
        yield _warning(
            "class_around_lesion",
            "In this dataset the class can be predicted from around the lesion: with the lesion "
            f"blanked, {_deciding_figure(evaluation, 'control/lesion_blanked')}. A model may be "
            "reading its place, the scanner or the size of its file, as well as the lesion.",
        )


def _of_sites(evaluation: Evaluation) -> Messages:
    sites = evaluation.cases.sites
    if sites is None:
        return
    pooled, within = evaluation.headline, evaluation.headline["within_site"]
    control = next((each for each in evaluation.models if each["model"] == "control/site"), None)
    if within is None:
        yield _warning(
            "one_class_a_site",
            "No tested site holds more than one class, so nothing here tells the disease from the "
            "hospital or its scanner.",
        )
    elif control and control["intervals"]["auc"][0] > 0.5:
        yield _warning(
            "site_predicts_class",
            f"The site alone predicts the class, with an AUC of {_with_interval(control, 'auc')}. "
            "Pooled figures reward a model for recognising the hospital or its scanner, under any "
            "split: quote the AUC within sites.",
        )
    elif pooled["auc"] - within["auc"] > _LARGE_SITE_GAIN:
        yield _warning(
            "pooling_flatters",
            f"The pooled AUC of {pooled['auc']:.3f} falls to {within['auc']:.3f} within sites. "
            "The rest comes from telling the sites apart, not their patients: quote the AUC within "
            "sites.",
        )
    untested = sorted(set(sites) - set(evaluation.sites))
    if evaluation.protocol.split == "site" and untested:
        text = f"Never tested, since the other sites lack a class: {listing(untested)}."
        yield _note("sites_not_tested", text)


def _of_headline(evaluation: Evaluation) -> Messages:
    """Whether its figures show anything."""
    headline, where = evaluation.headline, _where(evaluation.headline)
    if evaluation.locked and pd.isna(headline["auc"]):
        text = "Only one class was tested, so nothing here shows that the model tells them apart."
        yield _warning("one_class_tested", text)
    elif not evaluation.beats_chance():
        yield _warning("at_chance", f"The headline is not clearly better than chance{where}.")
    elif _fails_to_beat(evaluation, "control/thumbnail"):
        figures, metric = evaluation.deciding(evaluation.result("control/thumbnail"))
        reached = f"an AUC of {figures['auc']:.3f}" if metric == "auc" else f"{figures[metric]:.1%}"
        yield _warning(
            "no_better_than_thumbnail",
            "The headline is not clearly better than a 16×16 thumbnail, which reaches "
            f"{reached}{where}.",
        )

    target = evaluation.locked.card.sensitivity if evaluation.locked else None
    is_tuned = target or evaluation.protocol.sensitivity
    for name, figures in headline["per_class"].items():
        if figures["sensitivity"] < headline["chance"] and not is_tuned:
            text = f"Only {figures['sensitivity']:.1%} of the class '{name}' is recognised."
            yield _warning("class_missed", text)
    yield from _of_random_split(evaluation)

    n_groups = evaluation.lines().groupby("label")["group"].nunique()
    if n_groups.min() < _FEWEST_GROUPS:
        yield _warning(
            "few_groups_tested",
            f"The class '{n_groups.idxmin()}' is tested on only "
            f"{counted(n_groups.min(), 'group')}, too few for the intervals to be trusted.",
        )
    calibrations = (evaluation.with_probabilities or headline)["calibration"] or {}
    for name, calibration in calibrations.items():
        if calibration["left_out"] and evaluation.question.positive in (None, name):
            yield _note(
                "certain_probabilities",
                f"The calibration slope and intercept of class {name!r} leave out "
                f"{counted(calibration['left_out'], 'prediction')} whose probability is exactly 0 "
                "or 1.",
            )


def _of_random_split(evaluation: Evaluation) -> Messages:
    """How much accuracy a random split would add to the controls."""
    accuracy = evaluation.results["accuracy"]
    is_by_group = evaluation.protocol.split in ("grouped", "given")
    if "control/slice_split" not in accuracy or not is_by_group:
        return
    frozen, leaky_frozen = accuracy[["control/frozen", "control/slice_split"]]
    small, leaky_small = accuracy[["control/thumbnail", "control/thumbnail_slice_split"]]
    gain = max(leaky_frozen - frozen, leaky_small - small)
    yield Message(
        "random_split_gain",
        "warning" if gain > _LARGE_GAIN else "note",
        f"Split at random by slice, a 16×16 thumbnail would reach an accuracy of {leaky_small:.1%} "
        f"(here {small:.1%}) and the frozen backbone {leaky_frozen:.1%} (here {frozen:.1%}). "
        "Figures from such a split cannot be compared with these.",
    )


def _of_comparisons(evaluation: Evaluation) -> Messages:
    """Whether selection, fusion and the SVM have earned their place, and outside scores theirs."""
    if not evaluation.kept_everything and _fails_to_beat(evaluation, "control/random_features"):
        text = "Selection is not clearly better than keeping as many features at random."
        yield _note("selection_adds_little", text)

    features = evaluation.features
    has_one_block = features is not None and features["block"].nunique() == 1
    blocks = _rivals(evaluation, "ablation")
    if blocks and not (len(blocks) == 1 and has_one_block):
        low, _, figures = _against_best(evaluation, blocks)
        if not low > 0:
            text = f"The fused model is not clearly better than one block: {figures}."
            yield _note("fusion_adds_little", text)
    baselines = _rivals(evaluation, "baseline")
    if baselines:
        _, high, figures = _against_best(evaluation, baselines)
        if high < 0:
            yield _note("baseline_is_better", f"A plain baseline is clearly better: {figures}.")

    whole = [repr(block) for block, is_whole in evaluation.kept_whole.items() if is_whole]
    if whole:
        text = f"Every feature of {listing(whole)} was kept by its selector, which got at most k."
        yield _note("block_kept_whole", text)
    for name, comparison in evaluation.against.items():
        if _within_any_sites(comparison)["score"]["auc"] < 0.5:
            yield _warning(
                "score_reversed",
                f"The score {name!r} is lower for {in_a_sentence(evaluation.question.positive)}, "
                "and was not turned round. If its low values are the suspicious ones, negate it: "
                "the model's lead is then less.",
            )


def _of_question(evaluation: Evaluation) -> Messages:
    """How patients were judged, or what it would take to judge them."""
    question, n_mixed = evaluation.question, count_mixed(evaluation.cases.rows)
    group = "patient" if evaluation.cases.by_patient else "group"
    if n_mixed and question.pooling == "highest":
        label = "has the most suspicious of its rows' labels"
        if question.positive:
            label = f"counts as {in_a_sentence(question.positive)} if any of its rows is"
        yield _note(
            "mixed_groups",
            f"There is more than one label in {counted(n_mixed, group)}. So a {group} {label}, "
            "and is scored by its highest row.",
        )
    elif n_mixed:
        yield _note(
            "no_figures_by_group",
            f"There are no figures by {group}, since more than one label is found in "
            f"{counted(n_mixed, group)}. For them, order the classes with {option('classes')}, or "
            f"name the one that decides with {option('positive')}.",
        )
    elif question.positive is None and question.order is None and len(evaluation.classes) == 2:
        yield _note(
            "no_class_to_find",
            "Nothing says which class is to be found. For its sensitivity and a decision curve, "
            f"name it with {option('positive')}.",
        )


def _of_data(evaluation: Evaluation) -> Messages:
    """What the data lacked."""
    if evaluation.imputed:
        cells = counted(sum(evaluation.imputed.values()), "empty cell")
        columns = listing((f"{name} {count:,}" for name, count in evaluation.imputed.items()), 5)
        text = f"Imputed by the model, from each fold's training rows: {cells} ({columns})."
        yield _note("imputed", text)
    if evaluation.no_lungs_found:
        slices = counted(evaluation.no_lungs_found, "slice")
        yield _note("no_lungs", f"No lungs were found in {slices}. Such slices were kept whole.")
    if evaluation.cases.unit == "lesion" and not evaluation.size_bands:
        lack = "Nothing here says whether the model beats size. For that"
        if any(result["model"] == "alone/size" for result in evaluation.models):
            lack = (
                "The block of size is scored by itself, as alone/size. For the control of the "
                "diameter, and for figures within bands of size"
            )
        yield _note(
            "no_diameters",
            f"{lack}, evaluate the images, or add a diameter_mm for every lesion with "
            f"{option('join')}.",
        )


# What all of these say in the same way.


def _result(code: str, text: str) -> Message:
    return Message(code, "result", text)


def _warning(code: str, text: str) -> Message:
    return Message(code, "warning", text)


def _note(code: str, text: str) -> Message:
    return Message(code, "note", text)


def _with_interval(figures: Any, metric: str = "balanced_accuracy") -> str:
    form = ".3f" if metric == "auc" else ".1%"
    low, high = figures["intervals"][metric]
    return f"{figures[metric]:{form}} (95% interval {low:{form}} to {high:{form}})"


def _within_any_sites(figures: Any) -> Any:
    return figures["within_site"] or figures


def _where(figures: Any) -> str:
    return " within sites" if figures["within_site"] else ""


def _verdict(low: float, high: float) -> str:
    if low > 0:
        return "beats"
    return "is worse than" if high < 0 else "does not clearly beat"


def _deciding_figure(evaluation: Evaluation, model: str) -> str:
    figures, metric = evaluation.deciding(evaluation.result(model))
    name = f"the AUC{_where(evaluation.headline)}" if metric == "auc" else "balanced accuracy"
    return f"{name} is {_with_interval(figures, metric)}"


def _difference_from(evaluation: Evaluation, control: str) -> dict[str, Any] | None:
    """The headline's figures less a control's, if that was run."""
    return next((each for each in evaluation.differences if each["control"] == control), None)


def _fails_to_beat(evaluation: Evaluation, control: str) -> bool:
    difference = _difference_from(evaluation, control)
    if difference is None:
        return False
    figures, metric = evaluation.deciding(difference)
    low, _ = figures["intervals"][metric]
    return not low > 0


def _rivals(evaluation: Evaluation, role: str) -> list[Any]:
    return [each for each in evaluation.models if each["role"] == role and pd.notna(each["auc"])]


def _against_best(evaluation: Evaluation, rivals: list[Any]) -> tuple[float, float, str]:
    """The bounds of the headline's AUC less that of the best rival, and both AUCs in words."""
    best = max(rivals, key=lambda rival: _within_any_sites(rival)["auc"])
    low, high = _within_any_sites(evaluation.leads[best["model"]])["intervals"]["auc"]
    figures = (
        f"{best['model']} has an AUC{_where(evaluation.headline)} of "
        f"{_within_any_sites(best)['auc']:.3f} against the headline's "
        f"{_within_any_sites(evaluation.headline)['auc']:.3f}"
    )
    return low, high, figures
