"""A synthetic chest that is scanned twice, with nodules that grow, stay, appear and vanish."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from featurekit._core.volumes import Volume
from featurekit.datasets._chest_phantoms import SIZE_MM, SPACING, anatomy, near, scanned
from featurekit.datasets._formats.write import write_volume
from featurekit.tables import write_csv


@dataclass(frozen=True)
class _Fate:
    """A diameter of 0 is a nodule that is not there."""

    status: str
    earlier_mm: float
    later_mm: float
    hu: float = 25


_FATES = (
    _Fate("grown", 8, 8 * 2 ** (1 / 3)),
    _Fate("new", 0, 8),
    _Fate("gone", 7, 0),
    _Fate("stable", 11, 11),
    _Fate("stable", 9, 9, hu=700),
)


@dataclass(frozen=True, eq=False, repr=False)
class FollowUp:
    """Two scans of a synthetic chest.

    Attributes
    ----------
    earlier, later : Volume
        The two scans.
    truth : DataFrame
        Each nodule's ``status``, and its point and ``volume_mm3`` in the later scan. Those in the
        earlier scan begin with ``earlier_``.
    """

    earlier: Volume
    later: Volume
    truth: pd.DataFrame

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write earlier.nii.gz, later.nii.gz and truth.csv.

        Parameters
        ----------
        folder : path
            Where to write them.
        """
        write_volume(self.earlier, Path(folder, "earlier.nii.gz"))
        write_volume(self.later, Path(folder, "later.nii.gz"))
        write_csv(self.truth, Path(folder, "truth.csv"))


def make_follow_up(random_state: int | None = 0) -> FollowUp:
    """Draw a chest twice, in another breath and at another place on the scanner's table.

    One nodule doubles its volume, one appears and one vanishes. Two stay as they are, and one of
    those is calcified.

    Parameters
    ----------
    random_state : int or None
        The seed. Each gives another person.

    Returns
    -------
    FollowUp
        The two scans, and the truth about their nodules.

    Examples
    --------
    >>> make_follow_up().truth["status"].tolist()
    ['grown', 'new', 'gone', 'stable', 'stable']
    """
    rng = np.random.default_rng(random_state)
    before, lungs = anatomy(rng)
    # The later scan shows, at each index, what the earlier one did at this function of it.
    to_earlier = np.diag([rng.uniform(1.04, 1.08), rng.uniform(1, 1.04), 1.01, 1])
    to_earlier[1, 0] = rng.uniform(-0.05, 0.05)
    middle = SIZE_MM / SPACING / 2
    to_earlier[:3, 3] = middle - to_earlier[:3, :3] @ middle + rng.uniform(-2, 2, 3)
    after = ndimage.affine_transform(before, to_earlier, order=1, mode="nearest")

    earlier_indices = _places(before, lungs, rng) / SPACING
    later_indices = np.linalg.solve(to_earlier[:3, :3], (earlier_indices - to_earlier[:3, 3]).T).T
    for fate, first, second in zip(_FATES, earlier_indices, later_indices, strict=True):
        _draw_ball(before, first * SPACING, fate.earlier_mm, fate.hu)
        _draw_ball(after, second * SPACING, fate.later_mm, fate.hu)

    earlier, later = scanned(before, rng), scanned(after, rng)
    truth = pd.DataFrame({"status": [fate.status for fate in _FATES]})
    for prefix, points, diameters in (
        ("", later.to_patient(later_indices), [fate.later_mm for fate in _FATES]),
        ("earlier_", earlier.to_patient(earlier_indices), [fate.earlier_mm for fate in _FATES]),
    ):
        truth[[f"{prefix}{axis}_mm" for axis in "xyz"]] = points
        truth[f"{prefix}volume_mm3"] = np.pi / 6 * np.power(diameters, 3)
    return FollowUp(earlier, later, truth.round(1))


def _places(hu: np.ndarray, lungs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Centres in open lung, well apart, among the vessels and clear of them."""
    is_open = (lungs & (hu < -700))[:, ::2, ::2]
    is_among_vessels = ndimage.uniform_filter(1.0 * (lungs & (hu > -700))[:, ::2, ::2], 15) > 0.004
    places = 2.0 * np.argwhere((ndimage.distance_transform_edt(is_open, 2) > 8) & is_among_vessels)
    centres = []
    for _ in _FATES:
        centres.append(rng.choice(places))
        places = places[np.linalg.norm(places - centres[-1], axis=1) > 25]
    return np.array(centres)


def _draw_ball(hu: np.ndarray, centre: np.ndarray, diameter: float, density: float) -> None:
    """Each voxel gets its share of the ball, from five heights in its slice."""
    if diameter:
        box, offsets = near(centre, diameter / 2 + 2)
        heights = np.linspace(-0.4, 0.4, 5)[:, None] * (SPACING[0], 0, 0)
        distances = np.linalg.norm(offsets[..., None, :] + heights, axis=-1)
        hu[box] += np.clip(diameter / 2 - distances + 0.5, 0, 1).mean(axis=-1) * (density - hu[box])
