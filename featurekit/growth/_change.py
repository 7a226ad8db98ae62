"""Whether a volume has changed by more than measuring it again would change it."""

from dataclasses import dataclass

import numpy as np

#: The change of volume from which guidelines speak of growth.
GROWTH = 0.25
_Z = 1.96  # For 95%.
# For each way to measure, what each of `error_terms` adds to the standard deviation of a volume's
# logarithm. `python -m benchmarks.volumes errors` fits them.
_COEFFICIENTS = {
    "density": (0.022, 2.036, 0.678, 0.354, 0.85),
    "mask": (0.051, 0.929, 0.462, 0.289, 0.774),
}


def error_terms(
    diameter_mm: float, slice_mm: float, attached_share: float, is_subsolid: bool
) -> np.ndarray:
    """What makes a volume hard to measure. Their effects add as variances do."""
    coarseness = slice_mm / diameter_mm
    of_size = [1, 1 / diameter_mm**2, coarseness**2]
    return np.array([*of_size, attached_share, is_subsolid * coarseness])


def volume_error(
    diameter_mm: float,
    slice_mm: float,
    *,
    attached_share: float = 0,
    is_subsolid: bool = False,
    volume_from: str = "density",
) -> float:
    """How much a nodule's volume varies when one scan is reconstructed in other ways.

    It leaves out a second breath and a second scan, so the error between two visits is larger.

    Parameters
    ----------
    diameter_mm : float
        The nodule's mean diameter.
    slice_mm : float
        The distance between the scan's slices.
    attached_share : float
        The share of its surface that lies against a vessel or a wall.
    is_subsolid : bool
        Whether the nodule is part-solid or non-solid.
    volume_from : {"density", "mask"}
        Whether densities were summed, or a mask's voxels counted.

    Returns
    -------
    float
        The standard deviation of the volume's logarithm: 0.05 is about 5%.

    Examples
    --------
    >>> volume_error(10, 1) < volume_error(5, 1) < volume_error(5, 3)
    True
    """
    terms = error_terms(diameter_mm, slice_mm, attached_share, is_subsolid)
    return float(np.linalg.norm(terms * _COEFFICIENTS[volume_from]))


@dataclass(frozen=True)
class Change:
    """A nodule's change of volume between two scans, with its 95% interval.

    Parameters
    ----------
    ratio : float
        The later volume over the earlier.
    error : float
        The standard deviation of that ratio's logarithm: the ``hypot`` of each `volume_error`.
    days : float
        Between the scans.

    Examples
    --------
    >>> change = Change(ratio=2, error=0.05, days=365)
    >>> change.status, [round(days) for days in change.doubling_days()]
    ('grown', [365, 320, 425])
    """

    ratio: float
    error: float
    days: float

    @property
    def limit(self) -> float:
        """The least growth that measuring alone would seldom give: 0.1 is 10%."""
        return float(np.expm1(_Z * self.error))

    @property
    def status(self) -> str:
        """``grown`` or ``shrunk`` beyond both the error and 25%, and else ``stable``.

        It is ``uncertain`` in place of stable if a change of 25% would lie within the error.
        """
        _, low, high = self.relative()
        if self.ratio > 1 + GROWTH and low > 0:
            return "grown"
        if self.ratio < 1 - GROWTH and high < 0:
            return "shrunk"
        could_show = self.limit <= GROWTH
        return "stable" if could_show else "uncertain"

    def relative(self) -> tuple[float, float, float]:
        """Give the change as a share of the earlier volume.

        Returns
        -------
        change, low, high : float
            The change and the ends of its interval. 0.25 is a quarter more, and -0.5 is half as
            much.
        """
        factor = 1 + self.limit
        return self.ratio - 1, self.ratio / factor - 1, self.ratio * factor - 1

    def doubling_days(self) -> tuple[float, float, float]:
        """Give the time in which the volume would double at this rate.

        Returns
        -------
        estimate, shortest, longest : float
            The time and the ends of its interval, in days. All are NaN unless the whole interval of
            the change shows growth and the days between the scans are known.
        """
        change, low, high = self.relative()
        if low <= 0 or not self.days:
            return np.nan, np.nan, np.nan
        estimate, shortest, longest = (
            self.days / np.log2([1 + change, 1 + high, 1 + low])
        ).tolist()
        return estimate, shortest, longest
