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
    files = finder.folder(root)
    if not files:
        return pd.DataFrame({"_file": []})
    folders = _unwrapped([tuple(map(tidy, f.path.relative_to(root).parts[:-1])) for f in files])
    if labelled and any(folders):
        files, folders = _without_strays(files, folders, finder)
    splits, folders = _take_splits(folders)
    labels, groups = _outermost(folders), _outermost(_unwrapped_below(folders))
    empty = np.full(len(files), "")

    if not labelled and not _are_classes(labels, groups, files):
        if len(set(labels)) > 2 and not all(labels):
            text = "The tree is read without labels: some images lie outside its folders."
            note("no_labels", text, root)
        are_patients = _are_patients(labels) and not all(file.header.is_dicom for file in files)
        groups = labels if are_patients else empty
        labels = empty
    elif any(labels):
        labels = map_classes(labels, class_map)
        try:
            _check(labels, groups, splits, files)
        except _Unclear as error:
            if labelled:
                raise ValueError(f"{root}: {error}") from None
            text = "The tree is read without labels, which are unclear."
            note("no_labels", text, f"{root}: {error}")
            labels = empty

    if len(set(labels)) > 1:
        _warn_of_lost_classes(files)
    rows = pd.DataFrame({"_file": files, "label": labels, "group": groups, "split": splits})
    return rows[finder.originals(files, zip(labels, groups, splits, strict=True))]


def _outermost(folders: Folders) -> np.ndarray:
    return np.array([above[0] if above else "" for above in folders])


def _without_strays(
    files: list[Found], folders: Folders, finder: Finder
) -> tuple[list[Found], Folders]:
    """An image beside the class folders has no class, and must not hide a wrapper."""
    strays = _strays(folders)
    if not strays:
        return files, folders
    for row in strays:
        finder.bad[str(files[row].path)] = "it lies outside the class folders"
    others = [row for row in range(len(files)) if row not in strays]
    remaining = _unwrapped([folders[row] for row in others])
    return _without_strays([files[row] for row in others], remaining, finder)


def _warn_of_lost_classes(files: list[Found]) -> None:
    """A folder of files in a format that we do not read may have been meant as a class."""
    top = Path(os.path.commonpath([file.path for file in files]))
    used = {file.path.relative_to(top).parts[0] for file in files}
    folders = {path.name for path in top.iterdir() if path.is_dir() and not is_litter(path.name)}
    lost = sorted(folders - used)
    if lost:
        text = "Some folders hold no slices, and so are no classes."
        note("folders_without_slices", text, listing(lost))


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
    for level in (0, 1):
        names = _outermost([above[level:] for above in folders])
        splits = np.array([SPLITS.get(name_key(name), "") for name in names])
        if all(splits):
            return splits, _unwrapped([above[:level] + above[level + 1 :] for above in folders])
    return np.full(len(folders), ""), folders


def _are_patients(names: np.ndarray) -> bool:
    return all(_PATIENT.fullmatch(name_key(name)) for name in set(names))


def _are_classes(labels: np.ndarray, groups: np.ndarray, files: list[Found]) -> bool:
    """Whether the folders are clearly classes, rather than patients or series."""
    if not all(labels) or len(set(labels)) < 2 or _are_patients(labels):
        return False
    patients = defaultdict(set)
    for label, group, file in zip(labels, groups, files, strict=True):
        if file.header.is_dicom:
            patients[label].add((file.header.patient, file.header.study))
        else:
            patients[label].add((group, str(file.path)))
    return any(len(members) > 1 for members in patients.values())


def _check(labels: np.ndarray, groups: np.ndarray, splits: np.ndarray, files: list[Found]) -> None:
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
        file.path
        for file, group in zip(files, groups, strict=True)
        if not (group or file.header.is_dicom or file.header.is_volume)
    ]
    if loose and any(groups):
        nested = files[np.flatnonzero(groups != "")[0]].path
        raise _Unclear(
            f"some images lie in patients' folders, like {nested}, and {len(loose)} do not, "
            f"like {loose[0]}. {LAYOUTS}"
        )
    if _are_patients(labels):
        text = "The top folders are taken as classes, not as patients."
        note("folders_as_classes", text, listing(names, 3))
    n_classes = Counter(group for group, _ in set(zip(groups, labels, strict=True)) if group)
    shared = sorted(group for group, count in n_classes.items() if count > 1)
    if shared:
        text = "Folders of one name under several classes are taken as one patient."
        note("patient_in_several_classes", text, listing(shared, 5))


def _fix(names: list[str]) -> str:
    """The options that give classes one name, guessed where one name begins another."""
    stems = [a for a in names if any(b != a and b.startswith(a) for b in names)]
    class_map = {f"{stem}*": stem for stem in stems} or {names[0]: names[-1]}
    return f"Give each class one name, as with {option('class_map', class_map)}"
