"""The headline in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from featurekit._core.text import counted, listing
from featurekit.evaluation._findings.phrases import (
    where,
    with_interval,
    within_any_sites,
)

if TYPE_CHECKING:
    from featurekit.evaluation._result import Evaluation, Locked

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
            f"{100 * protocol.sensitivity:g}%, it finds {with_interval(headline, 'sensitivity')} "
            f"of the {result.question.positive} {result.question.unit}s, at a specificity of "
            f"{with_interval(headline, 'specificity')}{pooled}."
        )
    elif result.question.is_named:
        text.append(
            f"At a specificity of {protocol.specificity:.0%}, its ROC curve for "
            f"{result.question.positive} gives a sensitivity of "
            f"{with_interval(headline, 'sensitivity_at_specificity')}{pooled}."
        )
    if test := result.permutation_test:
        shuffles, p_value = len(test["null"]), test["p_value"]
        among = "between groups" + ("" if cases.site is None else " of one site")
        text.append(f"Against {shuffles} shuffles of the labels {among}, p = {p_value:.3g}.")
    return text


def _headline(result: Evaluation) -> str:
    headline = result.headline
    doubt = "" if _has_ids(result) else ", but without real ids the figure may be optimistic"
    balanced = f"{with_interval(headline)}, where chance is {headline['chance']:.1%}"
    name = "the locked model" if result.locked else headline["model"]
    if within := headline["within_site"]:
        return (
            f"Within sites, {name} reaches an AUC of {with_interval(within, 'auc')}, "
            f"where chance is 0.5{doubt}. With sites pooled, its AUC is {headline['auc']:.3f}, its "
            f"accuracy {headline['accuracy']:.1%} and its balanced accuracy {balanced}."
        )
    pooled = (
        "" if result.cases.site is None else "With sites pooled, since none holds two classes, "
    )
    if result.locked and pd.isna(headline["auc"]):
        return (
            f"On one class alone, {name} has an accuracy of {with_interval(headline, 'accuracy')}."
        )
    if result.locked:
        return (
            f"{pooled + name if pooled else name.capitalize()} reaches an AUC of "
            f"{with_interval(headline, 'auc')} and a balanced accuracy of {balanced}{doubt}."
        )
    return (
        f"{pooled}{name} reaches a balanced accuracy of {balanced}{doubt}. Its "
        f"accuracy is {headline['accuracy']:.1%}."
    )


def _has_ids(result: Evaluation) -> bool:
    return result.cases.group_source not in ("inferred", "rows")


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
    lead, headline, size = (within_any_sites(entry) for entry in entries)
    low, high = lead["intervals"]["auc"]
    return (
        f" It {_verdict(low, high)} size: its AUC{where(result)} is {headline['auc']:.3f} against "
        f"{size['auc']:.3f} for the diameter alone, a paired difference "
        f"of {lead['auc']:+.3f} (95% interval {low:+.3f} to {high:+.3f})."
    )


def _verdict(low: float, high: float) -> str:
    return "beats" if low > 0 else "is worse than" if high < 0 else "does not clearly beat"


def _against_others(result: Evaluation) -> Iterator[str]:
    for name, entry in result.against.items():
        own, sites = within_any_sites(entry), " within sites" if entry["within_site"] else ""
        lead, rows = own["difference"], ""
        if entry["rows"] < len(result.plan.tested):
            rows = f" on the {counted(entry['rows'], result.cases.unit)} that have it"
        low, high = lead["intervals"]["auc"]
        p_value = "< 0.001" if lead["auc_p_value"] < 0.001 else f"= {lead['auc_p_value']:.3f}"
        yield (
            f"It {_verdict(low, high)} {name!r}{rows}: its AUC{sites} is "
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
            f"{rule}, it finds {with_interval(headline, 'sensitivity')} of the {positive} "
            f"{result.cases.unit}s, at a specificity of {with_interval(headline, 'specificity')}"
            f"{pooled}."
        )
    yield (
        "A model names none of its training patients, so featurekit cannot know whether these were "
        "among them. If any were, the figures are optimistic."
    )
