"""The methods paragraph, written from the settings that a run recorded."""

from collections.abc import Iterator
from typing import Any

from featurekit._core.text import counted, in_a_sentence
from featurekit.evaluation import CONTROLS, Evaluation
from featurekit.models import Card
from featurekit.report._recipe import (
    TRAINING_DATA,
    augmentation_sentences,
    estimator_sentences,
    model_sentences,
    multiclass_sentences,
)
from featurekit.report._steps import listed, phrase

_DIAMETERS = {"mask": "masks", "column": "the column “diameter_mm”", "image": "automatic outlines"}
# Of a reader's notes, what a paper must state. The rest are advice to the user.
_ASSUMPTIONS = {"assumed_for_lesions", "assumed_grey_levels"}
# These notes point to rows of a manifest, so a paper gets other words.
_REWORDED = {
    "assumed_offset": "Values that stated no scale were taken for Hounsfield units plus an offset.",
    "stray_voxels": "Stray voxels of a mask, away from its lesion, were left out.",
}
_INTERVALS = {
    "DeLong": "The 95% interval of an AUC was DeLong's, on the logit scale.",
    "Obuchowski": (
        "The 95% interval of an AUC was Obuchowski's, on the logit scale, which allows for "
        "clustering within {groups}."
    ),
    "exact": "A proportion of independent observations had a mid-p binomial interval.",
    "cluster-robust": (
        "Where observations were clustered within {groups}, a proportion had a mid-p binomial "
        "interval with the sample size reduced by a cluster-robust design effect."
    ),
}
_LEADS = {
    "DeLong": "DeLong's method",
    "Obuchowski": "Obuchowski's method",
    "DeLong, widened": "DeLong's method, widened for the variance of training",
    "Obuchowski, widened": "Obuchowski's method, widened for the variance of training",
}


def methods(evaluation: Evaluation) -> str:
    """What was run and how it was measured, ready to paste into a paper."""
    summary = evaluation.summary
    if evaluation.locked:
        return " ".join(_validation(evaluation, summary))
    settings, versions = summary["settings"], dict(summary["versions"])
    names = [result["model"] for result in evaluation.models]
    names = [name for name in names if name not in evaluation.duplicates]
    groups = "patients" if evaluation.cases.by_patient else "groups"
    n_classes = len(evaluation.classes)
    text = [
        f"We classified {_rows(evaluation)} as {_classes(summary['classes'])} with featurekit "
        f"{versions.pop('featurekit')}.",
        *_inputs(evaluation),
        *model_sentences(settings, evaluation.kept_everything),
        *multiclass_sentences(settings.get("sweep") or settings["estimators"], n_classes),
    ]
    if summary["split"] == "augment-first":
        text += augmentation_sentences(settings["augmenter"], "The data were")
        text.append("That was before they were split, so copies of one slice lie on both sides.")
    else:
        subject = "Each fold's training rows, and no test rows, were"
        text += augmentation_sentences(settings["augmenter"], subject)
    if (settings.get("every") or 1) > 1:
        text.append(f"One slice in {settings['every']} of each series or volume was used.")
    if settings["nested"]:
        text.append(
            "In each fold, an inner cross-validation of the training rows, in three folds of "
            f"whole {groups}, chose among these models{_tuned(settings)} by balanced accuracy, "
            "and we report that choice."
        )
    else:
        text += _primary(evaluation)
    text += _design(evaluation)
    text += _sites(evaluation)
    sensitivity = evaluation.protocol.sensitivity
    if sensitivity:
        text.append(
            "In each fold, every model's threshold was set for a sensitivity of "
            f"{100 * sensitivity:g}% by an inner cross-validation of the training rows, in folds "
            f"of whole {groups}."
        )
    if any(result["role"] == "calibrated" for result in evaluation.models):
        text.append(
            "Probabilities for each fold came from a logistic regression on the decision scores "
            "of the other folds. They hold at the prevalence of these data, and changed no label."
        )
    text += _statistics(evaluation, groups)
    if controls := [CONTROLS[name] for name in names if name in CONTROLS]:
        text.append(f"Controls, scored on the same rows: {'; '.join(controls)}.")
    if backbone := settings["control_backbone"]:
        text.append(f"Their backbone was {phrase(backbone)}.")
    if test := summary.get("permutation_test"):
        text.append(f"A permutation test moved labels between groups {len(test['null'])} times.")
    libraries = listed(f"{name} {version}" for name, version in versions.items())
    if digests := [f"{name} {digest[:12]}" for name, digest in summary["weights"].items()]:
        text.append(f"The SHA-256 digests of the weights begin: {listed(digests)}.")
    text.append(f"We used seed {settings['seed']} and {libraries} (device: {summary['device']}).")
    return " ".join(text)


def _validation(evaluation: Evaluation, summary: dict[str, Any]) -> list[str]:
    locked = evaluation.locked
    assert locked is not None
    card, versions, unit = locked.card, dict(summary["versions"]), evaluation.cases.unit
    training = card.metadata.get("settings") or {}
    text = [
        f"With featurekit {versions.pop('featurekit')}, we validated a locked model that "
        f"classifies {_rows(evaluation)} as {_classes(evaluation.classes)}."
    ]
    if card.trained_on:
        text.append(f"It had been trained on {card.trained_on}{_class_counts(card)}.")
    text += estimator_sentences(
        "The model", locked.estimator, TRAINING_DATA, locked.kept_everything
    )
    text += multiclass_sentences(locked.estimator, len(card.classes))
    if training.get("nested"):
        text.append("These settings had been chosen by cross-validation of the training data.")
    text += augmentation_sentences(training.get("augmenter"), "The training rows were")
    if card.rule:
        text += _labelling(card)
    text += [
        card.notice,
        *_inputs(evaluation),
        *_design(evaluation),
        f"No {unit} was left out for being unlike the training data.",
        *_sites(evaluation),
        *_statistics(evaluation, "patients" if evaluation.cases.by_patient else "groups"),
    ]
    if "control/size" in evaluation.results.index:
        text.append(
            "The control of size was a logistic regression on the logarithm of the diameter, "
            "fitted on the training data."
        )
    text.append(f"We used {listed(f'{name} {version}' for name, version in versions.items())}.")
    return list(filter(None, text))


def _class_counts(card: Card) -> str:
    """As in `` (benign: 80 lesions; malignant: 40 lesions)``. Empty if the model does not say."""
    counts = [
        f"{in_a_sentence(name)}: {counted(own['rows'], card.question.unit)}"
        for name, own in card.cohort["classes"].items()
        if "rows" in own
    ]
    return f" ({'; '.join(counts)})" if counts else ""


def _labelling(card: Card) -> Iterator[str]:
    """How a locked model's scores became probabilities and labels, and which data settled that."""
    yield (
        "Probabilities came from a logistic regression on the out-of-fold decision scores of the "
        "training data."
    )
    yield card.rule
    if card.sensitivity is None:
        rule = "weights were" if card.threshold is None else "threshold was"
        yield (
            f"The {rule} set on the training data, to give the same labels as the classifier "
            "gives before calibration."
        )


def _rows(evaluation: Evaluation) -> str:
    return f"{evaluation.cases.unit}s" if evaluation.data else "rows of precomputed features"


def _classes(names: list[str]) -> str:
    return listed(map(in_a_sentence, names), "or")


def _design(evaluation: Evaluation) -> list[str]:
    """Who was tested, and how. In the findings, this sentence follows one about the model."""
    return [text.replace("It was", "The model was", 1) for text in _said(evaluation, {"design"})]


def _said(evaluation: Evaluation, codes: set[str]) -> list[str]:
    """The texts of its messages that have one of these codes."""
    return [message.text for message in evaluation.messages if message.code in codes]


def _sites(evaluation: Evaluation) -> Iterator[str]:
    if evaluation.cases.site:
        yield f"Sites were those of the column “{evaluation.cases.site}”."
    if evaluation.headline["within_site"]:
        yield (
            "The AUC within sites is taken over the pairs of test rows that come from one site. "
            "All other figures pool the sites."
        )


def _statistics(evaluation: Evaluation, groups: str) -> Iterator[str]:
    """What the figures are, and the methods that gave their intervals."""
    if positive := evaluation.question.positive:
        yield f"Sensitivity and specificity took {in_a_sentence(positive)} as positive."
    elif evaluation.has_overall_sensitivity:
        yield "Sensitivity, specificity and AUC were means of each class against the rest."
    if evaluation.headline["per_group"]:
        rule = evaluation.question.pooling_rule(groups[:-1])
        yield f"For the figures by {groups[:-1]}, each {groups[:-1]} was judged by {rule}."
    if evaluation.against:
        names = listed(f"“{name}”" for name in evaluation.against)
        yield f"We compared the model with {names}, as given, on the rows that had a value."
    levels = filter(None, [evaluation.headline, evaluation.headline["per_group"]])
    used = {method for figures in levels for method in figures["methods"].values()}
    standard = [text.format(groups=groups) for name, text in _INTERVALS.items() if name in used]
    yield from standard
    leads = [*evaluation.differences, *evaluation.leads.values()]
    leads += [entry["difference"] for entry in evaluation.against.values()]
    if named := sorted({lead["methods"]["auc"] for lead in leads} & set(_LEADS)):
        tests = listed((_LEADS[name] for name in named), "or")
        yield f"Paired differences in AUC were tested by {tests}."
    folded = any(split.fold or split.repeat for split in evaluation.plan.splits)
    yield (
        (
            f"Other intervals, and any with under 30 {groups} in a class,"
            if standard
            else "The 95% intervals"
        )
        + f" came from {evaluation.settings['resamples']:,} Bayesian bootstrap resamples of "
        f"whole {groups} within classes"
        + (", and were widened for the variance of training." if folded else ".")
    )
    yield (
        f"In that bootstrap, one misclassified {groups[:-1]} was added for each lower bound, and "
        "one correctly classified for each upper bound."
    )
    if evaluation.with_probabilities:
        yield (
            "The calibration slope is that of a logistic regression on the stated log odds, and "
            "the intercept was fitted with that slope held at 1. The slope, the intercept, the "
            "Brier score and the net benefit have cluster-robust Wald intervals."
        )


def _inputs(evaluation: Evaluation) -> list[str]:
    """The window, what the readers assumed, and where the features came from."""
    text, settings = [], evaluation.settings
    if diameters := settings.get("diameters"):
        text.append(f"Diameters came from {listed(_DIAMETERS[name] for name in diameters)}.")
    elif window := settings.get("window"):
        centre, width = window
        text.append(f"Any DICOM or NIfTI file was windowed at {centre:g} HU, {width:g} HU wide.")
    text += _said(evaluation, _ASSUMPTIONS)
    text += [words for code, words in _REWORDED.items() if _said(evaluation, {code})]
    if stored := settings.get("stored_blocks"):
        blocks = listed(f"“{name}” ({counted(n, 'feature')})" for name, n in stored.items())
        text.append(f"The features were those of {blocks}.")
        made = settings.get("features", {})
        files = made.get("files", {"": made}).values()
        if extractors := [e for file in files for e in file.get("extractors", {}).values()]:
            text.append(f"They had been extracted by {listed(map(phrase, extractors))}.")
    if excluded := settings.get("features", {}).get("excluded"):
        text.append(f"Kept out of the features: {listed(f'“{name}”' for name in excluded)}.")
    if keys := settings.get("keys"):
        text.append(f"Tables were joined by {listed(keys)}.")
    if clinical := settings["clinical"]:
        text.append(f"The clinical columns were {listed(f'“{name}”' for name in clinical)}.")
    return text


def _primary(evaluation: Evaluation) -> list[str]:
    """Which of several models is the headline."""
    name = evaluation.headline["model"]
    if not evaluation.grid:
        is_one_of_several = len(evaluation.settings.get("estimators", ())) > 1
        return [f"The primary model was “{name}”."] if is_one_of_several else []
    selector, _, kernel = name.rpartition("/")
    parts = f"the {kernel.replace('_gaussian', ' Gaussian')} kernel"
    if not evaluation.kept_everything:
        parts = f"{phrase(evaluation.settings['sweep']['selectors'][selector])} and {parts}"
    return [f"The primary model, which was fixed before the run, had {parts}."]


def _tuned(settings: dict[str, Any]) -> str:
    tried = settings["nested_grid"]
    parts = [f"{n} = {listed((f'{v:g}' for v in tried[n]), 'or')}" for n in tried if tried[n]]
    return f", with {' and '.join(parts)}," if parts else ""
