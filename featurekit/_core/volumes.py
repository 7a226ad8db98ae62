"""A scan as values in space."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Volume:
    """A CT scan in Hounsfield units, with its place in the patient.

    The array is upright. Its slices run from the feet to the head. In each, the front is at the
    top, and the patient's right is on the left.

    Attributes
    ----------
    array : ndarray of shape (z, y, x)
        Hounsfield units.
    affine : ndarray of shape (4, 4)
        From an index into ``array``, as (z, y, x, 1), to DICOM's patient axes in millimetres: x
        runs to the patient's left, y to their back, and z to their head.
    frame, series : str
        Hashes of DICOM's ids for the frame of reference and the series, or empty. They tell whether
        a mask belongs to this scan.

    Examples
    --------
    >>> volume = Volume.from_spacing(np.zeros((3, 8, 8)), (2.5, 0.5, 0.5), origin=(10, 20, 30))
    >>> volume.to_patient([2, 0, 4]).tolist()
    [12.0, 20.0, 35.0]
    """

    array: np.ndarray
    affine: np.ndarray
    # Hashes of DICOM's ids, which tell whether a mask belongs to this scan.
    frame: str = field(default="", kw_only=True)
    series: str = field(default="", kw_only=True)

    @classmethod
    def from_spacing(
        cls, array: np.ndarray, spacing: tuple[float, ...], origin: tuple[float, ...] = (0, 0, 0)
    ) -> Self:
        """Make a volume whose axes lie along the patient's.

        Parameters
        ----------
        array : ndarray of shape (z, y, x)
            Hounsfield units, upright.
        spacing : (z, y, x)
            Millimetres between slices, rows and columns.
        origin : (x, y, z)
            The position of the first voxel in the patient, in millimetres.

        Returns
        -------
        Volume
            The array, with the affine that these give.
        """
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = np.diag(spacing)[::-1], origin
        return cls(array, affine)

    @property
    def spacing(self) -> tuple[float, ...]:
        """Millimetres between slices, rows and columns."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    def to_patient(self, indices: np.typing.ArrayLike) -> np.ndarray:
        """Convert indices of the array to points in the patient.

        Parameters
        ----------
        indices : array-like of shape (..., 3)
            Each is (z, y, x), and may be fractional.

        Returns
        -------
        ndarray of shape (..., 3)
            Each point as (x, y, z), in millimetres.
        """
        return np.asarray(indices) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, points: np.typing.ArrayLike) -> np.ndarray:
        """Convert points in the patient to indices of the array.

        Parameters
        ----------
        points : array-like of shape (..., 3)
            Each is (x, y, z), in millimetres.

        Returns
        -------
        ndarray of shape (..., 3)
            Each index as (z, y, x). They are not rounded.
        """
        return (np.asarray(points) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def crop(self, box: tuple[slice, ...]) -> Self:
        """Cut out a part of the volume.

        Parameters
        ----------
        box : tuple of three slices
            The part, along z, y and x.

        Returns
        -------
        Volume
            A copy of ``array[box]``, at the same place in the patient.
        """
        affine = self.affine.copy()
        affine[:3, 3] = self.to_patient([side.start or 0 for side in box])
        return replace(self, array=self.array[box].copy(), affine=affine)

    def __repr__(self) -> str:
        shape, spacing = self.array.shape, (f"{step:.3g}" for step in self.spacing)
        return f"<Volume: {' × '.join(map(str, shape))} voxels of {' × '.join(spacing)} mm>"


def even_step(positions: np.ndarray) -> np.ndarray:
    """The step from each of the slices at ``positions`` (n, 3) to the next, if there is just one.

    >>> even_step(np.array([[0, 0, 0], [0, 0, 2], [0, 0, 6], [0, 0, 8]]))
    Traceback (most recent call last):
    ValueError: slices are missing: most are 2 mm apart, but 4 mm follow slice 1 from the feet
    """
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 0.01:
        raise ValueError("several of its slices lie at one position: export each phase by itself")
    errors = positions - positions[0] - np.outer(range(len(positions)), step)
    if np.linalg.norm(errors, axis=1).max() < 0.15 * np.linalg.norm(step):  # Headers round them.
        return step
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    worst, multiples = np.abs(gaps - usual).argmax(), gaps / usual
    are_missing = np.allclose(multiples, multiples.round(), atol=0.1) and multiples[worst] > 1.5
    raise ValueError(
        f"{'slices are missing' if are_missing else 'its slices are unevenly spaced'}: most are "
        f"{usual:.3g} mm apart, but {gaps[worst]:.3g} mm follow slice {worst} from the feet"
    )
