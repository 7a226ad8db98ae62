"""What the figures mean, in the plain sentences that head the report and the terminal's output."""

from typing import Any

from featurekit.evaluation._plan import Plan

_GROUPS = {
    "inferred": "groups inferred from the pixels, as no patient ids cover them",
    "manifest": "groups given by the manifest",
    "folders": "groups given by the patient folders",
    "dicom": "groups given by the DICOM headers",
    "volume": "groups, one for each volume",
    "phantom": "synthetic patients",
    "table": "groups given by the table",
    "rows": "groups of identical rows",
}


def with_interval(result: dict[str, Any], metric: str = "balanced_accuracy") -> str:
    """A figure as ``71.2% (95% interval 64.0% to 78.1%)``."""
    low, high = result["intervals"][metric]
    return f"{result[metric]:.1%} (95% interval {low:.1%} to {high:.1%})"


def _chance(result: dict[str, Any]) -> float:
    tested = [c for c in result["per_class"].values() if c["sensitivity"] == c["sensitivity"]]
    return 1 / max(2, len(tested))


def _beats_chance(result: dict[str, Any]) -> bool:
    return result["intervals"]["balanced_accuracy"][0] > _chance(result)


def headline_sentences(summary: dict[str, Any], plan: Plan) -> list[str]:
    """The headline with its interval, and what it was tested on."""
    headline = next(r for r in summary["results"] if r["model"] == summary["headline"])
    groups = _GROUPS.get(summary["group_source"], "given groups")
    sentences = [
        f"{headline['model']} reaches a balanced accuracy of {with_interval(headline)}, where "
        f"chance is {_chance(headline):.1%}. Its accuracy is {headline['accuracy']:.1%}.",
        f"It was tested by {plan.description}, on {summary['n_tested']:,} of "
        f"{summary['n_images']:,} slices from {summary['n_groups']:,} {groups}.",
    ]
    if summary["n_tested"] == summary["n_images"]:
        sentences[1] = sentences[1].replace(f"{summary['n_tested']:,} of ", "", 1)
    if positive := summary["settings"]["positive"]:
        sentences.append(
            f"At a specificity of {summary['settings']['specificity']:.0%}, its ROC curve for "
            f"{positive} gives a sensitivity of "
            f"{with_interval(headline, 'sensitivity_at_specificity')}."
        )
    if test := summary.get("permutation_test"):
        sentences.append(
            f"Against {len(test['null'])} shuffles of the labels between groups, "
            f"p = {test['p_value']:.3g}."
        )
    return sentences


def design_warnings(summary: dict[str, Any], plan: Plan) -> list[str]:
    """What the data or the split should make a reader doubt, whatever the scores."""
    warnings = []
    if summary["group_source"] == "phantom":
        warnings.append(
            "These slices are synthetic phantoms. The figures show that the software works, and "
            "say nothing about real scans."
        )
    if summary["split"] == "slice":
        warnings.append(
            "This split is optimistic: slices of one patient lie on both sides, so the figures "
            "reward remembering patients."
        )
    if summary["split"] == "augment-first":
        warnings.append(
            "This split is leaky by design: copies of one slice lie on both sides, and networks "
            "are trained on rows that the folds then test. It says nothing about new patients."
        )
    if summary["group_source"] == "rows":
        warnings.append(
            "No groups were given, so each row counts as its own patient. If patients have "
            "several rows, the figures are optimistic: name the column with --group."
        )
    if plan.purged:
        warnings.append(
            f"The given split overlaps: {plan.purged} training slices share a group or a picture "
            "with the test slices. They were left out of training."
        )
    if summary["skipped"]:
        warnings.append(f"{len(summary['skipped'])} unreadable files were left out.")
    return warnings


def score_findings(summary: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Warnings and notes that follow from the scores of the headline and its controls."""
    results = {result["model"]: result for result in summary["results"]}
    leads = {
        lead["control"]: lead["intervals"]["balanced_accuracy"][0] > 0
        for lead in summary["differences"]
    }
    headline = results[summary["headline"]]
    warnings: list[str] = []
    notes: list[str] = []
    if (blanked := results.get("control/lungs_blanked")) and _beats_chance(blanked):
        warnings.append(
            "In this dataset the class can be predicted from outside the lungs: with lungs and "
            f"mediastinum blanked, balanced accuracy is {with_interval(blanked)}. A model may "
            "be reading the scanner or the patient's build, not the disease."
        )
    if not _beats_chance(headline):
        warnings.append("The headline is not clearly better than chance.")
    elif not leads.get("control/thumbnail", True):
        warnings.append(
            "The headline is not clearly better than a 16×16 thumbnail, which reaches "
            f"{results['control/thumbnail']['balanced_accuracy']:.1%}."
        )
    for name, figures in headline["per_class"].items():
        if figures["sensitivity"] < _chance(headline):
            warnings.append(
                f"Only {figures['sensitivity']:.1%} of the class '{name}' is recognised."
            )

    if "control/slice_split" in results and summary["split"] in ("grouped", "given"):
        accuracy = {name.removeprefix("control/"): r["accuracy"] for name, r in results.items()}
        gain = max(
            accuracy["slice_split"] - accuracy["frozen"],
            accuracy["thumbnail_slice_split"] - accuracy["thumbnail"],
        )
        (warnings if gain > 0.1 else notes).append(
            f"Split at random by slice, a 16×16 thumbnail would reach an accuracy of "
            f"{accuracy['thumbnail_slice_split']:.1%} (here {accuracy['thumbnail']:.1%}) and the "
            f"frozen backbone {accuracy['slice_split']:.1%} (here {accuracy['frozen']:.1%}). "
            "Figures from such a split cannot be compared with these."
        )
    if not leads.get("control/random_features", True):
        notes.append("Selection is not clearly better than keeping as many features at random.")
    return warnings, notes
