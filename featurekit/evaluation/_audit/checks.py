"""The audit's checks, each of which puts what it finds into plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal

import numpy as np
import pandas as pd

from featurekit._core.text import counted
from featurekit.datasets import Dataset
from featurekit.evaluation._audit.shortcuts import telltale


@dataclass(frozen=True)
class Finding:
    """One thing to know about a dataset. A warning can inflate a score; a note cannot by itself.

    ``code`` names the check, and ``rows`` are the slices concerned.
    """

    code: str
    level: Literal["warning", "note"]
    message: str
    rows: list[int]


@dataclass(frozen=True)
class Survey:
    """What is known of each slice. ``lookalikes`` holds pairs of ids from ``pictures``."""

    data: Dataset
    unit: str
    groups: np.ndarray
    group_noun: str
    pictures: np.ndarray
    copies: np.ndarray
    lookalikes: np.ndarray
    shapes: np.ndarray
    formats: np.ndarray
    found: np.ndarray | None  # Whether lungs were found. Crops of lesions are not searched.

    def name(self, row: int) -> str:
        """The file and its folders, with the slice's number if the file is a volume."""
        depth = 2 if self.data.splits is None else 3
        name = "/".join(PurePath(self.data.paths[row]).parts[-depth:]) or f"row {row}"
        number = self.data.slice_numbers[row]
        return f"'{name}'" + (f" slice {number}" if number else "")


def findings(survey: Survey, shortcuts: dict[str, dict[str, Any]]) -> list[Finding]:
    """Run every check that the data allow. Warnings come first."""
    found = [*_duplicates(survey), *_splits(survey), *_segmentations(survey)]
    if (labels := survey.data.labels) is not None:
        found += [*_labels(survey, labels), *_shortcuts(survey, labels, shortcuts)]
        found += _class_sizes(labels, survey.groups, survey.unit)
    if skipped := survey.data.skipped:
        message = f"{counted(len(skipped), 'unreadable file')} had to be left out."
        found.append(Finding("skipped_files", "note", message, []))
    return sorted(found, key=lambda finding: finding.level != "warning")


def _duplicates(survey: Survey) -> Iterator[Finding]:
    total, distinct = len(survey.pictures), len(np.unique(survey.pictures))
    if distinct < total:
        message = (
            f"The {total:,} {survey.unit}s include {counted(total - distinct, 'exact duplicate')}, "
            "which a random split would put on both sides."
        )
        if (labels := survey.data.labels) is not None:
            sizes = pd.Series(survey.pictures).groupby(labels).agg(["size", "nunique"])
            name = (sizes["size"] - sizes["nunique"]).idxmax()
            size, kept = sizes.loc[name]
            if kept < size:
                message += (
                    f" The {size:,} of class '{name}' hold {counted(kept, 'distinct picture')}."
                )
        repeated = _spanning(survey.pictures, np.arange(total))
        yield Finding("exact_duplicates", "warning", message, _rows(repeated))
    if (altered := _spanning(survey.copies, survey.pictures)).any():
        count = counted(distinct - len(np.unique(survey.copies)), "near duplicate")
        message = (
            f"The {survey.unit}s include {count}: resized, compressed again or mirrored, such as "
            f"{_example(survey, altered, survey.copies, survey.pictures)}."
        )
        yield Finding("near_duplicates", "warning", message, _rows(altered))
    yield from _copies_across(survey, survey.groups, "group", "Those groups may be one scan.")


def _copies_across(survey: Survey, values: Any, what: str, advice: str) -> Iterator[Finding]:
    if (rows := _spanning(survey.copies, values)).any():
        count = counted(len(np.unique(survey.copies[rows])), "picture")
        message = (
            f"More than one {what} holds copies of {count}, such as "
            f"{_example(survey, rows, survey.copies, values)}. {advice}"
        )
        yield Finding(f"duplicates_across_{what}s", "warning", message, _rows(rows))


def _splits(survey: Survey) -> Iterator[Finding]:
    data, advice = survey.data, "Unless such rows are kept out of training, scores are optimistic."
    for what, parts in (("split", data.splits), ("fold", data.folds)):
        if parts is None:
            continue
        yield from _copies_across(survey, parts, what, advice)
        if (rows := _spanning(survey.groups, parts)).any():
            message = (
                f"More than one {what} holds {survey.unit}s of "
                f"{counted(len(np.unique(survey.groups[rows])), survey.group_noun)} "
                f"({rows.sum():,} {survey.unit}s in all). {advice}"
            )
            yield Finding(f"groups_across_{what}s", "warning", message, _rows(rows))
    if data.splits is None or data.labels is None:
        return
    table = pd.crosstab(data.labels, data.splits)
    if len(lacking := table.index[(table == 0).any(axis=1)]):
        message = (
            f"Some splits have no {survey.unit} of {_quoted(lacking)}. "
            "Check that the classes have the same names in every split."
        )
        yield Finding("missing_classes", "warning", message, _rows(np.isin(data.labels, lacking)))
    folders = np.array([PurePath(path).parent.name for path in data.paths])
    one_each = pd.Series(folders).groupby([data.labels, data.splits]).nunique().max() == 1
    renamed = _spanning(data.labels, folders)
    if one_each and renamed.any() and not _spanning(folders, data.labels).any():
        label = data.labels[renamed][0]
        message = (
            "Class folders are named differently from split to split: "
            f"'{label}' is in {_quoted(np.unique(folders[data.labels == label]))}."
        )
        yield Finding("folder_names", "note", message, _rows(renamed))


def _labels(survey: Survey, labels: np.ndarray) -> Iterator[Finding]:
    yield from _copies_across(survey, labels, "label", "At least one label is wrong.")
    first = np.unique(survey.pictures, return_index=True)[1]
    pairs = first[survey.lookalikes]
    differ = (labels[pairs[:, 0]] != labels[pairs[:, 1]]) & (np.ptp(survey.copies[pairs], 1) > 0)
    if len(pairs := np.unique(np.sort(pairs[differ]), axis=0)):
        examples = "; ".join(f"{survey.name(a)} and {survey.name(b)}" for a, b in pairs[:3])
        message = (
            f"In {counted(len(pairs), 'pair')} of {survey.unit}s, all but the same picture "
            f"has two labels{', such as' if len(pairs) > 3 else ':'} {examples}."
        )
        rows = np.isin(survey.pictures, survey.pictures[pairs])
        yield Finding("lookalikes_across_labels", "warning", message, _rows(rows))
    if (mixed := _spanning(survey.groups, labels)).any():
        message = (
            f"There is more than one label in {len(np.unique(survey.groups[mixed])):,} of the "
            f"{counted(survey.groups.max() + 1, survey.group_noun)}: {survey.unit}s are "
            "labelled singly, a label is wrong, or a group holds several scans."
        )
        yield Finding("mixed_groups", "note", message, _rows(mixed))


def _class_sizes(labels: np.ndarray, groups: np.ndarray, unit: str) -> Iterator[Finding]:
    sizes = pd.Series(groups).groupby(labels).agg(["size", "nunique"])
    if len(few := sizes.index[sizes["nunique"] < 5]):
        message = f"There are fewer than 5 groups of {_quoted(few)}: too few for a reliable score."
        yield Finding("few_groups", "note", message, _rows(np.isin(labels, few)))
    slices = sizes["size"]
    if slices.max() >= 3 * slices.min():
        message = (
            f"Class '{slices.idxmax()}' has {slices.max():,} {unit}s and '{slices.idxmin()}' only "
            f"{slices.min():,}. Judge by balanced accuracy or macro-F1, not by accuracy."
        )
        yield Finding("imbalance", "note", message, _rows(labels == slices.idxmin()))


def _segmentations(survey: Survey) -> Iterator[Finding]:
    if survey.found is None or survey.found.all():
        return
    lost, labels = ~survey.found, survey.data.labels
    message = f"No lungs were found in {lost.sum():,} of {len(lost):,} slices, which are kept whole"
    if labels is not None:
        counts = zip(*np.unique(labels[lost], return_counts=True), strict=True)
        message += f" ({', '.join(f'{name} {count:,}' for name, count in counts)})"
        rates = pd.Series(lost).groupby(labels).mean()
        uneven = rates.max() - rates.min() > 0.2 and len(np.unique(survey.groups[lost])) >= 3
        if uneven or telltale(lost, labels, survey.groups):
            message += ". That depends on the class, so a model can tell the class by it."
            yield Finding("segmentation_shortcut", "warning", message, _rows(lost))
            return
    yield Finding("no_lungs", "note", message + ".", _rows(lost))


def _shortcuts(
    survey: Survey, labels: np.ndarray, scores: dict[str, dict[str, Any]]
) -> Iterator[Finding]:
    sizes = np.array([f"{width}×{height}" for height, width in survey.shapes])
    formats = np.array([f"{kind or 'extensionless'} files" for kind in survey.formats])
    for trait, noun, values, advice in (
        ("size", "Image size", sizes, "The classes may come from different sources."),
        ("format", "File format", formats, "The classes may come from different sources."),
        ("intensity", "Mean intensity", None, "The classes may differ in scanner or window."),
        ("window", "The range of grey levels", None, "The classes may differ in display window."),
        ("voxel_size", "The voxels' size", None, "The classes may differ in scanner or protocol."),
        ("extent", "The file's extent", None, "Files cut to fit their lesions show their size."),
    ):
        sentences, rows = [], np.zeros(len(labels), bool)
        if values is not None:
            usual = pd.Series(values).mode()[0]
            odd = values != usual
            if name := telltale(odd, labels, survey.groups):
                rows = odd
                sentences.append(
                    f"{noun} gives the class away: {np.sum(labels[odd].astype(str) == name):,} of "
                    f"the {odd.sum():,} {survey.unit}s that are not {usual} are '{name}'."
                )
        score = scores.get(trait)
        if score and score["beyond_chance"]:
            name = score["best_class"]
            rows = rows if rows.any() else labels.astype(str) == name
            sentences.append(
                f"{noun} alone predicts the class with a balanced accuracy of "
                f"{score['balanced_accuracy']:.0%}, where chance is {score['chance']:.0%}. "
                f"It picks out {score['recall']:.0%} of '{name}' and "
                f"{score['false_alarms']:.0%} of the rest."
            )
        if sentences:
            message = " ".join([*sentences, advice])
            yield Finding(f"{trait}_shortcut", "warning", message, _rows(rows))


def _spanning(sets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, whether its set holds more than one value."""
    return pd.Series(values).groupby(sets).transform("nunique").to_numpy() > 1


def _example(survey: Survey, rows: np.ndarray, sets: np.ndarray, values: np.ndarray) -> str:
    """The names of the first of ``rows``, and of one in its set with another value."""
    first = int(rows.argmax())
    other = int(np.argmax((sets == sets[first]) & (values != values[first])))
    return f"{survey.name(first)} and {survey.name(other)}"


def _rows(chosen: np.ndarray) -> list[int]:
    return np.flatnonzero(chosen).tolist()


def _quoted(names: Any) -> str:
    return ", ".join(f"'{name}'" for name in names)
