"""What the folders of a tree say: split, class and patient."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from featurekit._core.messages import note
from featurekit._core.text import indented_list, listing, option
from featurekit.datasets._columns.faults import lookalikes
from featurekit.datasets._columns.names import SPLITS, name_key, tidy
from featurekit.datasets._scans.scan import Found
from featurekit.datasets._sources.finder import Finder, is_litter, map_classes

Folders = list[tuple[str, ...]]  # For each file, the folders above it that are still unexplained.

LAYOUTS = "Use class/files, class/patient/files, train|valid|test/class/files, or a manifest"
_PATIENT = re.compile(r"(p|pt|pat|patient|case|sub|subject|scan|study|series|id)\d+|.*\d{3}")


class _Unclear(ValueError):
    """The folders do not give every file one class."""


def read_tree(
    root: Path, finder: Finder, class_map: Mapping[str, str], labelled: bool
) -> pd.DataFrame:
    """Find the images below ``root``. Unless ``labelled``, unclear classes are left empty."""
    entries = finder.folder(root)
    if not entries:
        return pd.DataFrame({"_file": []})
    folders = _unwrapped([tuple(map(tidy, e.path.relative_to(root).parts[:-1])) for e in entries])
    if labelled and any(folders):
        # An image beside the class folders has no class, and must not hide a wrapper.
        while strays := _strays(folders):
            for row in strays:
                finder.bad[str(entries[row].path)] = "it lies outside the class folders"
            entries = [entry for row, entry in enumerate(entries) if row not in strays]
            folders = _unwrapped([above for row, above in enumerate(folders) if row not in strays])
    splits, folders = _take_splits(folders)
    labels = np.array([above[0] if above else "" for above in folders])
    groups = np.array([above[0] if above else "" for above in _unwrapped_below(folders)])
    if not labelled and not _are_classes(labels, groups, entries):
        if len(set(labels)) > 2 and not all(labels):
            note(
                "no_labels",
                "The tree is read without labels: some images lie outside its folders.",
                root,
            )
        by_folder = _are_patients(labels) and not all(e.header.is_dicom for e in entries)
        groups = labels if by_folder else np.full(len(entries), "")
        labels = np.full(len(entries), "")
    elif any(labels):
        labels = map_classes(labels, class_map)
        try:
            _check(labels, groups, splits, entries)
        except _Unclear as error:
            if labelled:
                raise ValueError(f"{root}: {error}") from None
            note(
                "no_labels",
                "The tree is read without labels, which are unclear.",
                f"{root}: {error}",
            )
            labels = np.full(len(entries), "")
    if len(set(labels)) > 1:
        _warn_of_lost_classes(entries)
    rows = pd.DataFrame({"_file": entries, "label": labels, "group": groups, "split": splits})
    return rows[finder.originals(entries, zip(labels, groups, splits, strict=True))]


def _warn_of_lost_classes(entries: list[Found]) -> None:
    """A folder of files in a format that we do not read may have been meant as a class."""
    top = Path(os.path.commonpath([entry.path for entry in entries]))
    used = {entry.path.relative_to(top).parts[0] for entry in entries}
    folders = {path.name for path in top.iterdir() if path.is_dir() and not is_litter(path.name)}
    if lost := sorted(folders - used):
        note(
            "folders_without_slices",
            "Some folders hold no slices, and so are no classes.",
            listing(lost),
        )


def _unwrapped(folders: Folders) -> Folders:
    """Drop the leading folders that all files share, but not the last: it may be a class."""
    while len({above[:1] for above in folders}) == 1 and any(len(above) > 1 for above in folders):
        folders = [above[1:] for above in folders]
    return folders


def _unwrapped_below(folders: Folders) -> Folders:
    """The folders below the class, less any that all share, as in ``benign/images/``."""
    folders = [above[1:] for above in folders]
    while folders[0] and len({above[:1] for above in folders}) == 1:
        folders = [above[1:] for above in folders]
    return folders


def _strays(folders: Folders) -> set[int]:
    rows = {row for row, above in enumerate(folders) if all(name_key(f) in SPLITS for f in above)}
    return rows if len(rows) < len(folders) else set()


def _take_splits(folders: Folders) -> tuple[np.ndarray, Folders]:
    """Split folders lie above the classes, or just below them."""
    for at in (0, 1):
        splits = np.array(
            [SPLITS.get(name_key("".join(above[at : at + 1])), "") for above in folders]
        )
        if all(splits):
            return splits, _unwrapped([above[:at] + above[at + 1 :] for above in folders])
    return np.full(len(folders), ""), folders


def _are_patients(names: np.ndarray) -> bool:
    return all(_PATIENT.fullmatch(name_key(name)) for name in set(names))


def _are_classes(labels: np.ndarray, groups: np.ndarray, entries: list[Found]) -> bool:
    """Whether the folders are clearly classes, rather than patients or series."""
    if not all(labels) or len(set(labels)) < 2 or _are_patients(labels):
        return False
    patients = defaultdict(set)
    for label, group, entry in zip(labels, groups, entries, strict=True):
        patients[label].add(
            (entry.header.patient, entry.header.study)
            if entry.header.is_dicom
            else (group, entry.path)
        )
    return any(len(members) > 1 for members in patients.values())


def _check(
    labels: np.ndarray, groups: np.ndarray, splits: np.ndarray, entries: list[Found]
) -> None:
    names = np.unique(labels).tolist()
    if any(name_key(name) in SPLITS or re.fullmatch(r"fold\d+", name_key(name)) for name in names):
        raise _Unclear(f"the folders {listing(names)} are not all classes. {LAYOUTS}")
    within = {split: set(labels[splits == split].tolist()) for split in np.unique(splits).tolist()}
    if set(names) != within.get("train", max(within.values(), key=len)):
        lines = [f"{split}: {listing(sorted(classes))}" for split, classes in within.items()]
        raise _Unclear(
            f"{indented_list('the splits name their classes differently', lines)}\n{_fix(names)}"
        )
    for spellings in lookalikes(labels):
        raise _Unclear(
            f"one class is spelled in several ways: {listing(spellings)}. {_fix(spellings)}"
        )
    loose = [
        entry.path
        for entry, group in zip(entries, groups, strict=True)
        if not (group or entry.header.is_dicom or entry.header.is_volume)
    ]
    if loose and any(groups):
        nested = entries[np.flatnonzero(groups != "")[0]].path
        raise _Unclear(
            f"some images lie in patients' folders, like {nested}, and {len(loose)} do not, "
            f"like {loose[0]}. {LAYOUTS}"
        )
    if _are_patients(labels):
        note(
            "folders_as_classes",
            "The top folders are taken as classes, not as patients.",
            listing(names, 3),
        )
    classes = Counter(group for group, _ in set(zip(groups, labels, strict=True)) if group)
    if shared := sorted(group for group, count in classes.items() if count > 1):
        note(
            "patient_in_several_classes",
            "Folders of one name under several classes are taken as one patient.",
            listing(shared, 5),
        )


def _fix(names: list[str]) -> str:
    """The options that give classes one name, guessed where one name begins another."""
    stems = [a for a in names if any(b != a and b.startswith(a) for b in names)]
    class_map = {f"{stem}*": stem for stem in stems} or {names[0]: names[-1]}
    return f"Give each class one name, as with {option('class_map', class_map)}"
