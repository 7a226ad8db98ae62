"""From a tree, a manifest or a file to a checked dataset of slices."""

from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit._core.masks import have_empty_masks
from featurekit._core.messages import keeps_messages, note
from featurekit._core.patches import CROP_LIMIT_MM
from featurekit._core.text import counted, listing, option
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.grey import LUNG_WINDOW, Window, check_window
from featurekit.datasets._formats.slices import FileSlice
from featurekit.datasets._lesions.load import lesion_locators, load_lesions
from featurekit.datasets._scans.scan import note_offset
from featurekit.datasets._scans.slicing import cut_into_slices
from featurekit.datasets._sources.collection import collect
from featurekit.datasets._sources.fetch import download_iq_oth_nccd, manifest_for
from featurekit.datasets._sources.request import Request
from featurekit.tables import Given, as_source, is_table


@keeps_messages
def load_images(
    source: Given, *, window: Window = LUNG_WINDOW, every: int = 1, **options: Any
) -> Dataset:
    """Find and check a collection of slices. Their pixels stay on disk.

    Parameters
    ----------
    source : path or DataFrame
        A tree of folders, a manifest, one file or volume, or ``"iq-oth-nccd"``. The paths in a
        DataFrame start from the working folder.
    window : (float, float)
        The centre and width, in Hounsfield units, through which CT is shown.
    every : int
        Take every n-th slice of each volume, and of each DICOM series in a folder.
    class_map : dict, optional
        New names for classes. An old name may be a glob, as in ``{"adeno*": "adeno"}``.
    skip_bad : bool
        Go on without unreadable files, and record them in ``skipped``.
    labelled : bool
        If True, a collection without classes is refused; a single file or scan, which cannot have
        any, loads with ``labels=None``. If False, anything loads, with labels where they are clear.
    label, group : str, optional
        A manifest's columns for the class and the patient, where the usual names do not find them.
        ``group="none"`` states that every file is another patient's.
    join : table, or list of tables
        To add as `join_table` does. They may bring the label and the patient.
    on, header_row, decimal
        The keys of a join, and how tables are laid out, as for `read_features`.
    ask : bool
        Stop where a manifest's column could be the patient. Data that nothing splits need not.
    **options
        The keywords from ``class_map`` to ``ask``, above.

    Returns
    -------
    Dataset
        One row for each slice. Its ``messages`` say what was assumed or skipped.

    Examples
    --------
    >>> import cv2, tempfile
    >>> from pathlib import Path
    >>> with tempfile.TemporaryDirectory() as root:
    ...     for label in ("benign", "normal"):
    ...         Path(root, label).mkdir()
    ...         _ = cv2.imwrite(f"{root}/{label}/1.png", np.zeros((8, 8), np.uint8))
    ...     load_images(root).labels.tolist()
    ['benign', 'normal']
    """
    window = check_window(window)
    if not isinstance(every, Integral) or every < 1:
        raise ValueError(f"{option('every')} must be a whole number from 1 up, not {every!r}")
    collection = collect(source, Request(**options))
    rows, slices = cut_into_slices(collection.files, window, every, collection.finder)
    collection.check(bool(slices))
    _note_how_slices_were_read(rows, slices)
    images = Images(slices)
    if "mask" in rows:
        rows, images = _without_empty_masks(rows, images, collection.title)
    return collection.dataset(rows, images, {"window": window, "every": every})


def _note_how_slices_were_read(rows: pd.DataFrame, slices: list[FileSlice]) -> None:
    stretched = [item.path for item in slices if item.shown_by.is_stretched]
    if stretched:
        count = counted(len(stretched), "slice")
        text = f"With no scale stated, the values of {count} were stretched."
        note("stretched_values", text, listing(dict.fromkeys(stretched), 3))
    not_axial = [file.path for file in rows["_file"] if not file.header.is_axial]
    if not_axial:
        text = f"Not axial: {counted(len(not_axial), 'slice')}."
        note("not_axial", text, listing(not_axial, 3))
    for offset in sorted({item.shown_by.offset or 0 for item in slices} - {0}):
        note_offset(offset)


def _without_empty_masks(
    rows: pd.DataFrame, images: Images, title: str
) -> tuple[pd.DataFrame, Images]:
    """A slice whose mask marks nothing does not show what its label is about."""
    is_empty = have_empty_masks(images)
    if is_empty.all():
        raise ValueError(f"every mask in {title} is empty")
    if is_empty.any():
        count = int(is_empty.sum())
        text = f"Left out, since their masks are empty: {counted(count, 'slice')}."
        lost_files = sorted(set(rows["path"]) - set(rows["path"][~is_empty]))
        where = f"Nothing is left of {listing(lost_files)}" if lost_files else ""
        note("empty_masks", text, where, count)
    return rows[~is_empty], images[~is_empty]


def load_sources(
    sources: list[Given],
    *,
    unit: str | None = None,
    every: int = 1,
    memory: Memory = None,
    **options: Any,
) -> list[Dataset]:
    """Load several sources alike, as the commands do.

    Parameters
    ----------
    sources : list of paths or DataFrames
        Each is a source of `load_images` or `load_lesions`.
    unit : {"slice", "lesion"}, optional
        By default they are lesions if the first source is a manifest with points or boxes.
    every, memory, **options
        As for `load_images` and `load_lesions`. ``label`` and ``group`` apply to those sources that
        are manifests.

    Returns
    -------
    list of Dataset
        One for each source.
    """
    layout = {name: options.get(name) for name in ("header_row", "decimal")}
    if unit is None and "point" in lesion_locators(sources[0], **layout):
        unit = "lesion"
    if unit == "lesion" and every != 1:
        raise ValueError(f"{option('every')} has no effect on lesions")

    are_manifests = [is_table(as_source(source)) for source in sources]
    datasets = []
    for source, is_manifest in zip(sources, are_manifests, strict=True):
        arguments = dict(options)
        if any(are_manifests) and not is_manifest and not options.get("join"):
            arguments |= {"label": None, "group": None}
        if unit == "lesion":
            datasets.append(load_lesions(source, memory=memory, **arguments))
        else:
            datasets.append(_note_if_crops(load_images(source, every=every, **arguments)))
    return datasets


def as_dataset(data: Dataset | Given, **options: Any) -> Dataset:
    """Read a source with `load_sources`, unless it is a dataset already.

    Parameters
    ----------
    data : Dataset, path or DataFrame
        The dataset, or where to read it from.
    **options
        Those of `load_sources`. Beside a dataset, one that would change how it is read is refused.

    Returns
    -------
    Dataset
        The one that was given or read.
    """
    if isinstance(data, str | PathLike | pd.DataFrame):
        return load_sources([data], **options)[0]
    if not isinstance(data, Dataset):
        raise ValueError(f"expected a Dataset or a path, got {type(data).__name__}")
    unused = sorted(set(options) - {"labelled", "ask", "memory"})
    if unused:
        raise ValueError(f"{listing(map(option, unused))} is for data not yet read")
    return data


@keeps_messages
def _note_if_crops(data: Dataset) -> Dataset:
    if data.spacings is None:
        return data
    rows = np.linspace(0, len(data) - 1, 5).astype(int)
    widths = [data.images[row].shape * data.spacings[row, 1:] for row in rows]
    if np.max(widths) <= CROP_LIMIT_MM:
        note(
            "slices_like_crops",
            f"These slices are {np.median(widths):.0f} mm across, like crops of lesions. To look "
            f"at the lesion in each, use {option('unit', 'lesion')}.",
        )
    return data


def fetch_iq_oth_nccd() -> Dataset:
    """Download the IQ-OTH/NCCD slices from Kaggle, once, and load them.

    The set is by Al-Yasriy et al. (doi:10.17632/bhmdr45bh2). The download needs the extra
    ``[kaggle]``.

    Returns
    -------
    Dataset
        The classes are ``benign``, ``malignant`` and ``normal``. The set publishes no patient ids,
        so the 72 ``groups`` are featurekit's own, and model-labelled.
    """
    return load_images(manifest_for(download_iq_oth_nccd(), skip_bad=False))
