"""What the loaders return."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from featurekit._core.cells import as_numbers, is_empty
from featurekit._core.images import Images
from featurekit._core.lesions import DIAMETER, as_lesions, unit_of
from featurekit._core.messages import Message
from featurekit._core.rows import RowTable, make_rows
from featurekit._core.schema import Schema
from featurekit.datasets._columns.names import name_key
from featurekit.datasets._formats.slices import as_images


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Dataset(RowTable):
    """Images, and a table of what is known about each.

    The arrays below are read from ``rows``. To change one, or the masks, pass it by name to
    ``dataclasses.replace``. To build a dataset yourself, call ``Dataset(images, labels, groups)``.

    Parameters
    ----------
    images : Images, ndarray of shape (n, h, w), or a list of arrays, paths or lesions
        The slices or lesions.
    labels, groups : array-like of shape (n,), optional
        The class and the patient of each image.
    **columns
        Any other of the attributes below, by name, such as ``folds`` or ``splits``.

    Attributes
    ----------
    images : Images
        The slices or lesions, read from disk when they are used.
    rows : DataFrame
        ``path`` and ``slice``; where known ``label``, ``group``, ``fold`` and ``split``; and a
        manifest's other columns, which reach no output.
    labels, groups : ndarray of str, or None
        The classes, and which slices share a patient or scan. None where the source does not say.
    paths, slice_numbers : ndarray
        Each slice's file, and its index within it: 0 unless the file is a volume.
    folds, splits : ndarray of str, or None
        The user's own folds, and their own ``train``, ``valid`` or ``test`` split.
    masks : Images or None
        The user's own regions, non-zero inside. They travel with ``images``.
    spacings : ndarray of shape (n, 3), or None
        Millimetres between slices, rows and columns. NaN where a file does not say.
    positions : ndarray of shape (n, 3), or None
        Each slice's first pixel in millimetres, along the same three directions.
    volume_ids : ndarray of str, or None
        A neutral name for each slice's series or volume. Empty for pictures.
    links : ndarray of shape (n, 3), or None
        Tokens that are equal where two datasets, loaded in one process, name the same group,
        patient or study. They reveal no id, and are never written out.
    group_source : str or None
        Where ``groups`` came from: ``manifest``, ``folders``, ``dicom``, ``volume``, ``phantom``,
        or ``inferred`` where only some files carry an id.
    schema : Schema
        Which of a manifest's columns gave the label, the group and so on.
    skipped : dict
        The unreadable files that were left out, each with the reason.
    settings : dict
        The options that the files were read with, such as the ``window``.
    messages : list of Message
        What the reader assumed, passed over or warned of.
    """

    images: Images
    rows: pd.DataFrame
    group_source: str | None
    schema: Schema
    skipped: dict[str, str]
    settings: dict[str, Any]
    messages: list[Message]

    def __init__(
        self,
        images: Any,
        labels: Any = ...,
        groups: Any = ...,
        paths: Any = ...,
        slice_numbers: Any = ...,
        *,
        rows: pd.DataFrame | None = None,
        masks: Any = ...,
        group_source: str | None = None,
        schema: Schema | None = None,
        skipped: dict[str, str] | None = None,
        settings: dict[str, Any] | None = None,
        messages: Iterable[Message] = (),
        **columns: Any,
    ) -> None:
        images = images if isinstance(images, Images) else as_images(images)
        columns |= {"paths": paths, "slice_numbers": slice_numbers}
        rows = make_rows(len(images), rows, labels=labels, groups=groups, **columns)
        scans = [item.scan for item in images.slices]
        if "group" not in rows and scans and all(scans):
            rows["group"], group_source = scans, "volume"
        images = _with_diameters(images, rows)
        vars(self).update(
            images=images if masks is ... else _with_masks(images, masks),
            rows=rows,
            group_source=group_source,
            schema=schema or Schema(),
            skipped=skipped or {},
            settings=settings or {},
            messages=list(messages),
        )

    @property
    def unit(self) -> str:
        """What a row is: ``"lesion"`` or ``"slice"``."""
        return unit_of(self.images)

    @property
    def masks(self) -> Images | None:
        """Each image's own mask, or None unless every image has one."""
        masks = [item.mask for item in self.images.slices if item.mask is not None]
        return Images(masks) if len(masks) == len(self) else None

    def subset(self, rows: Any) -> Self:
        """Take some of the rows.

        Parameters
        ----------
        rows : array of int, array of bool, or slice
            The rows' positions, or True for each row to take.

        Returns
        -------
        Dataset
            Those images, with all that is known of them.
        """
        chosen = np.arange(len(self))[rows]
        # A subclass may have further images for each row, such as the phantoms' true masks.
        images: Any = {
            name: value[chosen] for name, value in vars(self).items() if isinstance(value, Images)
        }
        return replace(self, rows=self.rows.iloc[chosen], **images)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._counts()}>"


def _with_diameters(images: Images, rows: pd.DataFrame) -> Images:
    """Lesions carry their diameters to a model. One that is no number is 0, and refused on use."""
    names = [name for name in rows if name_key(str(name)) == name_key(DIAMETER)]
    if not names or unit_of(images) != "lesion":
        return images
    cells = rows[names[0]]
    diameters = as_numbers(cells).fillna(0).mask(is_empty(cells))
    pairs = zip(as_lesions(images, "A dataset with diameters"), diameters, strict=True)
    return Images(lesion.with_diameter(diameter) for lesion, diameter in pairs)


def _with_masks(images: Images, masks: Any) -> Images:
    if masks is None:
        return Images(item.with_mask(None) for item in images.slices)
    if not isinstance(masks, Images):
        masks = as_images([(m != 0) * np.uint8(255) if np.ndim(m) else m for m in masks])
    if len(masks) != len(images):
        raise ValueError(f"there are {len(images)} images, but {len(masks)} masks")
    pairs = zip(images.slices, masks.slices, strict=True)
    return Images(image.with_mask(mask) for image, mask in pairs)
