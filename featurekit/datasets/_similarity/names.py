"""What the names of files say about whose slices they hold, and in what order."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

MANY = 10  # This many stems are too many to be classes.
SHORT = 20  # A stem with more files than this could be a class, numbered straight through.

# A hash counts as one number.
_NUMBER = re.compile(r"(?<![a-z\d])(?=[a-f]*\d)[a-f\d]{8,}(?![a-z\d])|\d+")
_PATIENT = re.compile(r"(?:^p|(?<![a-z])(?:patient|pat|pt|subject|sub|case|scan))[ _-]?(\d+)")
_SLICE = re.compile(r"(?<![a-z])(?:slice|image|img|z)[ _-]?\d+[ _-]?$")


def read_names(paths: Sequence[Path]) -> pd.DataFrame:
    """Describe distinct files, in the order of their folders, patterns and numbers.

    The index is each file's place in ``paths``. ``pattern`` is its name without the numbers, and
    ``id`` the part that stands for a patient or scan, or "" if no part seems to.

    >>> names = ["patient2_slice1.png", "patient1_slice10.png", "patient1_slice9.png", "img_1.png"]
    >>> read_names([Path(name) for name in names])["id"].to_dict()
    {3: '', 2: 'patient1', 1: 'patient1', 0: 'patient2'}
    """
    names = [re.sub(r"\.[a-z]\w*(\.gz)?$", "", path.name.lower()) for path in paths]
    files = pd.DataFrame(
        {
            "folder": [str(path.parent) for path in paths],
            "pattern": [_NUMBER.sub("/", name) for name in names],
            "order": [" ".join(n.zfill(64) for n in _NUMBER.findall(name)) for name in names],
            "name": names,
        }
    )
    folder_names = pd.Series([path.parent.name.lower() for path in paths])
    ids = _stated_ids(files["name"])
    ids = ids.mask(ids == "", _stated_ids(folder_names))
    unstated = ids == ""
    if unstated.any():
        ids = ids.mask(unstated, _implied_ids(files[unstated]))
    files["id"] = ids.mask(_numbered_afresh(files, ids), files["folder"] + "/" + ids)
    return files.sort_values(["folder", "pattern", "order"], kind="stable")


def _stated_ids(names: pd.Series) -> pd.Series:
    """Each name as far as a number that it calls a patient's, unless all have the same number."""
    found = [_PATIENT.search(name) for name in names]
    if len({match[1] for match in found if match}) < 2:
        return pd.Series("", names.index)
    ids = [_SLICE.sub("", m.string[: m.start()]) + m[0] if m else "" for m in found]
    return pd.Series(ids, names.index)


def _implied_ids(files: pd.DataFrame) -> pd.Series:
    """Each name's stem, unless that may as well be the name of a class."""
    names, stems = files["name"].to_numpy(), np.empty((len(files), 2), object)
    for rows in files.groupby("pattern").indices.values():
        stems[rows] = _stems(names[rows])
    files = files.assign(stem=stems[:, 0], number=stems[:, 1])
    stem, numbered = files["stem"], files["number"] != ""
    sizes = stem.groupby(stem).transform("size")
    # A class fills a folder by itself, where ids lie side by side.
    alone = stem.groupby(files["folder"]).transform("nunique") == 1
    short = sizes.between(2, SHORT) & (numbered | ~alone)
    is_id = stem.groupby(files["pattern"]).transform("nunique") >= MANY
    is_id |= short & (stem.where(short).groupby(numbered).transform("nunique") >= MANY)
    is_id |= short & files["number"].str.fullmatch(r"0\d\d+")
    # "000108 (2)" is how a file manager keeps two unrelated files of one name. Where it numbers
    # a patient's files, it begins at "(1)".
    is_first = files["name"].str.endswith("(1)")
    is_id &= ~files["name"].str.endswith(")") | is_first.groupby(stem).transform("any")
    return stem.where(is_id, "")


def _stems(names: np.ndarray) -> list[tuple[str, str]]:
    """For names of one pattern, the stem before the slice's number, and the stem's own number.

    The last number that varies counts slices. The stem ends with the one before it, passing over
    any that takes few values, as that of a patient's series does. With no such number, the stem
    is all that precedes the slice's.
    """
    found = [list(_NUMBER.finditer(name)) for name in names]
    counts = np.array([len({match[0] for match in place}) for place in zip(*found, strict=True)])
    varying = np.flatnonzero(counts > 1)
    if len(varying) > 1:
        earlier = varying[:-1]
        at = earlier[2 * counts[earlier] >= counts[earlier].max()][-1]
        return [(row[at].string[: row[at].end()], row[at][0]) for row in found]
    if len(varying):
        return [(row[0].string[: row[varying[0]].start()], "") for row in found]
    return [("", "")] * len(names)


def _numbered_afresh(files: pd.DataFrame, ids: pd.Series) -> pd.Series:
    """Whether a file's id holds only in its folder, nearly all of whose ids recur in another."""
    named = files.assign(id=ids)[ids != ""]
    recurs = named.groupby(["id", "name"])["folder"].transform("nunique") > 1
    share = recurs.groupby([named["folder"], named["id"]]).any().groupby("folder").mean()
    return (ids != "") & files["folder"].isin(share.index[share > 0.75])
