"""The audit's checks, each of which puts what it finds into plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.messages import Message
from featurekit._core.text import counted
from featurekit.datasets import Dataset
from featurekit.evaluation._audit.shortcuts import telltale

#: For each trait that should say nothing about disease: what it is called, and what it suggests.
_TRAITS = {
    "size": ("Image size", "The classes may come from different sources."),
    "format": ("File format", "The classes may come from different sources."),
    "intensity": ("Mean intensity", "The classes may differ in scanner or window."),
    "window": ("The range of grey levels", "The classes may differ in display window."),
    "voxel_size": ("The voxels' size", "The classes may differ in scanner or protocol."),
    "extent": ("The file's extent", "Files cut to fit their lesions show their size."),
}


@dataclass(frozen=True)
class Survey:
    """What the audit knows of each slice or lesion."""

    data: Dataset
    unit: str
    groups: np.ndarray
    group_noun: str
    #: An id that is equal for equal pixels.
    pictures: np.ndarray
    #: An id that is equal for altered copies too.
    copies: np.ndarray
    #: Pairs of ids from ``pictures`` that are all but the same.
    lookalikes: np.ndarray
    shapes: np.ndarray
    formats: np.ndarray
    #: None for crops of lesions, which are not searched.
    has_lungs: np.ndarray | None

    def name(self, row: int) -> str:
        """The file and its folders, with the slice's number if the file is a volume."""
        depth = 2 if self.data.splits is None else 3
        name = "/".join(PurePath(self.data.paths[row]).parts[-depth:]) or f"row {row}"
        number = self.data.slice_numbers[row]
        return f"'{name}'" + (f" slice {number}" if number else "")


def findings(survey: Survey, shortcuts: dict[str, dict[str, Any]]) -> list[Message]:
    """Run every check that the data allow. Warnings, which can inflate a score, come first."""
    labels, skipped = survey.data.labels, survey.data.skipped
    found = [*_duplicates(survey), *_splits(survey), *_segmentations(survey)]
    if labels is not None:
        found += _labels(survey, labels)
        found += _shortcuts(survey, labels, shortcuts)
        found += _class_sizes(labels, survey.groups, survey.unit)
    if skipped:
        text = f"{counted(len(skipped), 'unreadable file')} had to be left out."
        found.append(Message("skipped_files", "note", text))
    return sorted(found, key=lambda finding: finding.level != "warning")


def _duplicates(survey: Survey) -> Iterator[Message]:
    total, distinct = len(survey.pictures), len(np.unique(survey.pictures))
    if distinct < total:
        text = (
            f"The {total:,} {survey.unit}s include {counted(total - distinct, 'exact duplicate')}, "
            f"which a random split would put on both sides.{_most_repeated_class(survey)}"
        )
        repeated = _spanning(survey.pictures, np.arange(total))
        yield Message("exact_duplicates", "warning", text, _rows(repeated))
    altered = _spanning(survey.copies, survey.pictures)
    if altered.any():
        count = counted(distinct - len(np.unique(survey.copies)), "near duplicate")
        text = (
            f"The {survey.unit}s include {count}: resized, compressed again or mirrored, such as "
            f"{_example(survey, altered, survey.copies, survey.pictures)}."
        )
        yield Message("near_duplicates", "warning", text, _rows(altered))
    yield from _copies_across(survey, survey.groups, "group", "Those groups may be one scan.")


def _most_repeated_class(survey: Survey) -> str:
    """A sentence on the class that has the most duplicates, if any has some."""
    if survey.data.labels is None:
        return ""
    sizes = pd.Series(survey.pictures).groupby(survey.data.labels).agg(["size", "nunique"])
    name = (sizes["size"] - sizes["nunique"]).idxmax()
    size, distinct = sizes.loc[name]
    if distinct == size:
        return ""
    return f" The {size:,} of class '{name}' hold {counted(distinct, 'distinct picture')}."


def _copies_across(survey: Survey, values: Any, what: str, advice: str) -> Iterator[Message]:
    rows = _spanning(survey.copies, values)
    if rows.any():
        count = counted(len(np.unique(survey.copies[rows])), "picture")
        text = (
            f"More than one {what} holds copies of {count}, such as "
            f"{_example(survey, rows, survey.copies, values)}. {advice}"
        )
        yield Message(f"duplicates_across_{what}s", "warning", text, _rows(rows))


def _splits(survey: Survey) -> Iterator[Message]:
    data, advice = survey.data, "Unless such rows are kept out of training, scores are optimistic."
    for what, parts in (("split", data.splits), ("fold", data.folds)):
        if parts is None:
            continue
        yield from _copies_across(survey, parts, what, advice)
        rows = _spanning(survey.groups, parts)
        if rows.any():
            text = (
                f"More than one {what} holds {survey.unit}s of "
                f"{counted(len(np.unique(survey.groups[rows])), survey.group_noun)} "
                f"({rows.sum():,} {survey.unit}s in all). {advice}"
            )
            yield Message(f"groups_across_{what}s", "warning", text, _rows(rows))
    if data.splits is not None and data.labels is not None:
        yield from _classes_of_splits(survey)


def _classes_of_splits(survey: Survey) -> Iterator[Message]:
    data = survey.data
    table = pd.crosstab(data.labels, data.splits)
    lacking = table.index[(table == 0).any(axis=1)]
    if len(lacking):
        text = (
            f"Some splits have no {survey.unit} of {_quoted(lacking)}. "
            "Check that the classes have the same names in every split."
        )
        yield Message("missing_classes", "warning", text, _rows(np.isin(data.labels, lacking)))
    folders = np.array([PurePath(path).parent.name for path in data.paths])
    one_each = pd.Series(folders).groupby([data.labels, data.splits]).nunique().max() == 1
    renamed = _spanning(data.labels, folders)
    if one_each and renamed.any() and not _spanning(folders, data.labels).any():
        label = data.labels[renamed][0]
        text = (
            "Class folders are named differently from split to split: "
            f"'{label}' is in {_quoted(np.unique(folders[data.labels == label]))}."
        )
        yield Message("folder_names", "note", text, _rows(renamed))


def _labels(survey: Survey, labels: np.ndarray) -> Iterator[Message]:
    yield from _copies_across(survey, labels, "label", "At least one label is wrong.")
    first = np.unique(survey.pictures, return_index=True)[1]
    pairs = first[survey.lookalikes]
    labels_differ = labels[pairs[:, 0]] != labels[pairs[:, 1]]
    are_copies = survey.copies[pairs[:, 0]] == survey.copies[pairs[:, 1]]
    pairs = np.unique(np.sort(pairs[labels_differ & ~are_copies]), axis=0)
    if len(pairs):
        examples = "; ".join(f"{survey.name(a)} and {survey.name(b)}" for a, b in pairs[:3])
        text = (
            f"In {counted(len(pairs), 'pair')} of {survey.unit}s, all but the same picture "
            f"has two labels{', such as' if len(pairs) > 3 else ':'} {examples}."
        )
        rows = np.isin(survey.pictures, survey.pictures[pairs])
        yield Message("lookalikes_across_labels", "warning", text, _rows(rows))
    mixed = _spanning(survey.groups, labels)
    if mixed.any():
        text = (
            f"There is more than one label in {len(np.unique(survey.groups[mixed])):,} of the "
            f"{counted(survey.groups.max() + 1, survey.group_noun)}: {survey.unit}s are "
            "labelled singly, a label is wrong, or a group holds several scans."
        )
        yield Message("mixed_groups", "note", text, _rows(mixed))


def _class_sizes(labels: np.ndarray, groups: np.ndarray, unit: str) -> Iterator[Message]:
    sizes = pd.Series(groups).groupby(labels).agg(["size", "nunique"])
    few = sizes.index[sizes["nunique"] < 5]
    if len(few):
        text = f"There are fewer than 5 groups of {_quoted(few)}: too few for a reliable score."
        yield Message("few_groups", "note", text, _rows(np.isin(labels, few)))
    slices = sizes["size"]
    if slices.max() >= 3 * slices.min():
        text = (
            f"Class '{slices.idxmax()}' has {slices.max():,} {unit}s and '{slices.idxmin()}' only "
            f"{slices.min():,}. Judge by balanced accuracy or macro-F1, not by accuracy."
        )
        yield Message("imbalance", "note", text, _rows(labels == slices.idxmin()))


def _segmentations(survey: Survey) -> Iterator[Message]:
    if survey.has_lungs is None or survey.has_lungs.all():
        return
    lost, labels = ~survey.has_lungs, survey.data.labels
    text = f"No lungs were found in {lost.sum():,} of {counted(len(lost), 'slice')}"
    if labels is not None:
        counts = zip(*np.unique(labels[lost], return_counts=True), strict=True)
        by_class = (f"{count:,} of class '{name}'" for name, count in counts)
        text += f" ({', '.join(by_class)})"
        rates = pd.Series(lost).groupby(labels).mean()
        is_uneven = rates.max() - rates.min() > 0.2 and len(np.unique(survey.groups[lost])) >= 3
        if is_uneven or telltale(lost, labels, survey.groups):
            text += (
                ". Such slices are kept whole. That depends on the class, so a model can tell the "
                "class by it."
            )
            yield Message("segmentation_shortcut", "warning", text, _rows(lost))
            return
    yield Message("no_lungs", "note", f"{text}. Such slices are kept whole.", _rows(lost))


def _shortcuts(
    survey: Survey, labels: np.ndarray, scores: dict[str, dict[str, Any]]
) -> Iterator[Message]:
    """A trait gives the class away by its rare values, or by what a small tree makes of it."""
    named_values = {
        "size": np.array([f"{width}×{height}" for height, width in survey.shapes]),
        "format": np.array([f"{kind or 'extensionless'} files" for kind in survey.formats]),
    }
    for trait, (noun, advice) in _TRAITS.items():
        sentences, rows = [], np.zeros(len(labels), bool)
        if trait in named_values:
            usual = pd.Series(named_values[trait]).mode()[0]
            is_odd = named_values[trait] != usual
            name = telltale(is_odd, labels, survey.groups)
            if name:
                rows, count = is_odd, np.sum(labels[is_odd].astype(str) == name)
                sentences.append(
                    f"{noun} gives the class away: {count:,} of the {is_odd.sum():,} "
                    f"{survey.unit}s that are not {usual} are '{name}'."
                )
        score = scores.get(trait)
        if score and score["beyond_chance"]:
            name = score["best_class"]
            if not rows.any():
                rows = labels.astype(str) == name
            sentences.append(
                f"{noun} alone predicts the class with a balanced accuracy of "
                f"{score['balanced_accuracy']:.0%}, where chance is {score['chance']:.0%}. "
                f"It picks out {score['recall']:.0%} of '{name}' and "
                f"{score['false_alarms']:.0%} of the rest."
            )
        if sentences:
            text = " ".join([*sentences, advice])
            yield Message(f"{trait}_shortcut", "warning", text, _rows(rows))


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
