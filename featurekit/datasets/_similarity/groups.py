"""Recovering, from pixels and the names of files, which slices come from one scan."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from featurekit._core.cache import Cache, Memory
from featurekit._core.grouping import joined
from featurekit._core.images import DerivedSlice, Images, Slice
from featurekit._core.progress import progress
from featurekit.datasets._formats.slices import as_images
from featurekit.datasets._similarity.duplicates import Fingerprints
from featurekit.datasets._similarity.likeness import CERTAIN, STRONG, Cues
from featurekit.datasets._similarity.names import read_names


def infer_groups(images: Any, *, memory: Memory = None) -> np.ndarray:
    """Give the slices of one scan, and all copies of them, the same id.

    Two slices are linked if they are copies, show the same anatomy, or lie on the same scanner
    table in the same place. Slices from files are also linked if their names hold the same id, as
    ``P012-0034.png`` and ``P012-0051.png`` do, or if they are alike and numbered one after the
    other. The pixels of a blank picture link nothing.

    In doubt slices are linked: a missed link leaks, while a false one only makes the groups
    coarser. The order of the images does not matter.

    Parameters
    ----------
    images : Images, ndarray of shape (n, h, w), or a sequence of 2-D arrays or paths
        Whole slices, not yet masked.
    memory : path, joblib.Memory or None
        Where to cache the result.

    Returns
    -------
    ndarray of int
        The id of each image's group.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> np.bincount(infer_groups(make_phantoms(3, 4).images)).tolist()
    [4, 4, 4]
    """
    images = as_images(images).pinned()
    found = images.each(lambda item: (item.digest, _path(item)))
    rows = list(progress(found, "Reading slices", total=len(images)))
    order = sorted(range(len(rows)), key=rows.__getitem__)
    key = hashlib.sha256(repr(sorted(rows)).encode()).hexdigest()
    cache = Cache.open(memory, "groups", version=3)
    return cache.get(key, lambda: _group(images[order], memory))[np.argsort(order)]


def _path(item: Slice) -> str:
    """The file that a slice comes from, or "" for an array."""
    if isinstance(item, DerivedSlice):
        return _path(item.source)
    path = str(getattr(item, "path", ""))
    return path.encode(errors="backslashreplace").decode()  # pandas holds only valid Unicode.


def _group(images: Images, memory: Memory) -> np.ndarray:
    """Follow the links from the surest down.

    Among thousands of patients, chance likenesses would chain everyone together. So a doubtful
    link may not make a group of more than a tenth of the slices, or 150 if that is more.
    """
    prints = Fingerprints.of(images, memory)
    sure, doubtful = _links(images, prints)
    count = len(prints.records)
    largest = max(150, count // 10)

    scans = DisjointSet(range(count))
    taken = sure.tolist()
    for first, second in taken:
        scans.merge(first, second)
    for first, second in doubtful.tolist():
        if scans.subset_size(first) + scans.subset_size(second) <= largest:
            scans.merge(first, second)
            taken.append([first, second])
    return prints.components(np.array(taken, int).reshape(-1, 2))[prints.index]


def _links(images: Images, prints: Fingerprints) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of records that surely share a scan, and those that may, likeliest first."""
    lookalikes, _ = prints.lookalikes()
    cues = Cues.of(prints)
    links, costs = cues.links()
    sure = [lookalikes, links[costs == CERTAIN]]

    slices = pd.DataFrame({"path": list(map(_path, images.slices)), "record": prints.index})
    slices = slices[slices["path"] != ""]
    if slices.empty:
        return np.concatenate(sure), links[costs != CERTAIN]

    files = slices.drop_duplicates("path").reset_index(drop=True)
    files = read_names(list(map(Path, files["path"]))).join(files)
    clear = links[cues.likeness(links) > 0.7]
    named = _checked(files[files["id"] != ""], clear, prints)
    sure += [_chain(slices, "path"), _chain(named, "id")]

    of_whole_scans = named[named["whole"]]
    loose = files[~prints.blank[files["record"]]].drop(of_whole_scans.index, errors="ignore")
    # A faint likeness does not overrule names that tell two scans apart.
    is_overruled = (costs > STRONG) & np.isin(links, of_whole_scans["record"]).all(axis=1)
    doubtful = [*_steps(loose, cues), links[(costs != CERTAIN) & ~is_overruled]]
    return np.concatenate(sure), np.concatenate(doubtful)


def _checked(files: pd.DataFrame, clear: np.ndarray, prints: Fingerprints) -> pd.DataFrame:
    """The files whose ids the ``clear`` links bear out, judged a pattern of names at a time.

    Ids that cut across the scans and chain them together are something else, such as slice
    numbers. Ids that repeat, and that links seldom cross, are marked as those of ``whole`` scans.
    The rest may each stand for a part of one.
    """
    scans = prints.components(clear)
    kept = [files[:0].assign(whole=False)]
    for _, alike in files.groupby("pattern"):
        ids, records = alike["id"].to_numpy(), alike["record"].to_numpy()
        pieces = len(set(zip(ids, scans[records], strict=True)))
        crossing = (pieces - len(set(scans[records]))) / len(alike)
        chained = pd.Series(joined(ids, scans[records])).value_counts().max() / len(alike)
        if crossing < 1 / 4 or chained <= 1 / 3:
            repeating = alike["id"].duplicated(keep=False).mean()
            kept.append(alike.assign(whole=crossing < 0.05 and repeating >= 0.5))
    return pd.concat(kept)


def _chain(files: pd.DataFrame, column: str) -> np.ndarray:
    """Pairs (k, 2) of each file's record and that of the next with the same ``column``."""
    following = files.groupby(column)["record"].shift(-1)
    return np.column_stack([files["record"], following])[following.notna()].astype(int)


def _steps(files: pd.DataFrame, cues: Cues) -> Iterator[np.ndarray]:
    """The pairs of records that are numbered one after the other, and look as if they follow.

    A few strangers do so by chance, so a step counts only with another within two places.
    """
    for _, run in files.groupby(["folder", "pattern"])["record"]:
        if len(run) > 2:
            pairs = np.column_stack([run.to_numpy()[:-1], run.to_numpy()[1:]])
            follows = cues.could_follow(pairs)
            yield pairs[follows & (np.convolve(follows, np.ones(5))[2:-2] > 1)]
