"""What the loaders return."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from featurekit._core.images import Images


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images and what is known about them. Every array has one entry for each image.

    Attributes
    ----------
    images : Images
        The slices, read from disk when they are used.
    labels : ndarray of str, or None
        The classes. None for unlabelled data.
    groups : ndarray of str, or None
        Which slices share a patient or scan. None where the source does not say.
    paths : ndarray of str
        The file that each slice came from.
    slice_numbers : ndarray of int
        The slice's index within its file: 0 unless the file is a volume.
    folds, splits : ndarray of str, or None
        The user's own folds, and their own ``train``, ``valid`` or ``test`` split.
    masks : Images or None
        The user's own regions, or a phantom's true lungs. Non-zero inside.
    spacings : ndarray of shape (n, 3), or None
        Millimetres between slices, rows and columns. NaN where a file does not say.
    group_source : str or None
        Where ``groups`` came from: ``manifest``, ``folders``, ``dicom``, ``volume``, ``phantom``,
        or ``inferred`` where only some files carry an id.
    skipped : dict
        The unreadable files that were left out, each with the reason.
    links : ndarray of shape (n, 3), or None
        Tokens that are equal where two datasets, loaded in one process, name the same group,
        patient or study. They reveal no id, and are never written out.
    """

    images: Images
    labels: np.ndarray | None
    groups: np.ndarray | None
    paths: np.ndarray
    slice_numbers: np.ndarray
    folds: np.ndarray | None = None
    splits: np.ndarray | None = None
    masks: Images | None = None
    spacings: np.ndarray | None = None
    group_source: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    links: np.ndarray | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, rows: np.ndarray) -> Dataset:
        """Return the given rows, by index or boolean mask."""
        columns = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray | Images)}
        return replace(self, **{name: column[rows] for name, column in columns.items()})  # type: ignore[arg-type]
