"""From a volume, and a point or a mask in it, to a lesion."""

from dataclasses import replace

import joblib
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from featurekit._core.diameter import around_point
from featurekit._core.lesions import ArrayLesion
from featurekit._core.messages import note, warn
from featurekit._core.patches import CROP_LIMIT_MM, Patch
from featurekit._core.volumes import Volume
from featurekit.datasets._formats.scale import PADDING
from featurekit.datasets._lesions.location import HOW
from featurekit.datasets._lesions.misreadings import describe_misses, hits, other_points
from featurekit.datasets._scans.scan import AIR

_NEAR_MM = 10  # How far from its mask a lesion's point may lie.
_APART_MM = 20
_FRINGE_MM = 2, 7  # The least and the most. In LIDC-IDRI, outlines leave specks up to 6.4 mm out.
_SATELLITE_MM3 = 14  # A ball of 3 mm, the least that counts as a nodule.
_NEIGHBOURS = np.ones((3, 3, 3))


class Lesion(ArrayLesion):
    """A lesion in memory, as `load_lesions` would cut it. A list of them is an ``X``.

    Unless groups are given, the lesions of one volume are one patient's.

    Parameters
    ----------
    volume : Volume
        The scan. With neither a point nor a mask, it must be a crop with the lesion at its centre.
    point : (x, y, z), optional
        Millimetres in DICOM's patient axes: left, back, head.
    mask : array in the scan's shape, optional
        Not 0 inside, as from `read_mask`. With a point, the lesion is the piece nearest to it.

    Examples
    --------
    >>> scan = Volume.from_spacing(np.full((40, 64, 64), -850), (2, 1, 1))
    >>> Lesion(scan, point=(30, 20, 41)).patch().field_mm
    45.0
    """

    def __init__(
        self, volume: Volume, point: ArrayLike | None = None, mask: ArrayLike | None = None
    ) -> None:
        if not isinstance(volume, Volume) or np.ndim(volume.array) != 3:
            raise ValueError("volume must be a 3-D Volume, from read_volume or Volume.from_spacing")
        try:
            centre = None if point is None else index_of(volume, np.asarray(point, float))
            if mask is not None:
                patch = around_mask(volume, _labels(np.asarray(mask), volume), centre, "its mask")
            else:
                patch = around_point(volume, centre_of_crop(volume) if centre is None else centre)
        except ValueError as error:
            raise ValueError(f"cannot take a lesion from {volume}: {error}") from None
        if not np.isfinite(patch.volume.array).all() or volume.array.min() > -100:
            raise ValueError(f"{volume} is not in Hounsfield units, in which air is -1000")
        unpadded = np.where(patch.volume.array <= PADDING, AIR, patch.volume.array)
        super().__init__(replace(patch, volume=replace(patch.volume, array=unpadded)))
        self.is_point_overruled = centre is not None and lies_outside_mask(centre, patch)
        if self.shows_nothing:
            others = {} if point is None else other_points(np.asarray(point, float))
            found = hits(volume, {how: volume.to_index(other) for how, other in others.items()})
            warn("points_miss", describe_misses({str(volume): found}, 1))
        self.scan = "id-" + joblib.hash((volume.affine, volume.array[:, ::4, ::4].copy()))[:12]


def _labels(mask: np.ndarray, volume: Volume) -> list[np.ndarray]:
    if mask.shape != volume.array.shape:
        raise ValueError(f"its mask has shape {mask.shape}: place it with read_mask(path, volume)")
    voxels = np.flatnonzero(mask)
    marks = mask.flat[voxels].astype(float)
    values = np.unique(marks)
    if not len(values) or (values % 1 != 0).any():
        raise ValueError("its mask must mark something, by whole numbers or as True")
    return [voxels[marks == value] for value in values]


def centre_of_crop(volume: Volume) -> np.ndarray:
    """The index of the middle of a volume that is small enough to hold one lesion."""
    width = max(np.multiply(volume.array.shape, volume.spacing))
    if width > CROP_LIMIT_MM:
        raise ValueError(
            f"it is {width:.0f} mm across, too large for a crop of one lesion, and has no "
            f"location. Give a mask, a point or a box in a manifest. {HOW}"
        )
    return (np.array(volume.array.shape) - 1) / 2


def index_of(volume: Volume, point: np.ndarray) -> np.ndarray:
    """The fractional index of a point (x, y, z) in millimetres, which must lie in the volume."""
    if point.shape != (3,):
        raise ValueError(
            f"a point is (x, y, z) in millimetres, not an array of shape {point.shape}"
        )
    last = np.subtract(volume.array.shape, 1)

    def holds(point: np.ndarray) -> bool:
        return bool(np.all(np.abs(volume.to_index(point) - last / 2) <= last / 2 + 0.5))

    if holds(point):
        return volume.to_index(point)
    corners = np.sort(volume.to_patient(np.outer([0, 1], last)), axis=0)
    spans = ", ".join(f"{a:.0f} to {b:.0f}" for a, b in corners.T)
    fitting = (how for how, other in other_points(point).items() if holds(other))
    hint = next((f". It would fit {how}" for how in fitting), "")
    raise ValueError(f"the point {tuple(point.tolist())} is outside it ({spans} mm){hint}")


def around_mask(
    volume: Volume, labels: list[np.ndarray], centre: np.ndarray | None, called: str
) -> Patch:
    """The patch about the one label or, given a ``centre``, about the nearest piece of any.

    A label is the flat indices of its voxels in the volume.
    """
    mask = np.zeros(volume.array.shape, bool)
    if centre is None:
        if len(labels) > 1:
            raise ValueError(
                f"{called} has {len(labels)} labels: choose one, or give a point in it"
            )
        mask.flat[labels[0]] = True
        return Patch.around(volume, mask=_without_strays(mask, volume.spacing, called))
    distance, nearest, label = min(
        ((*_nearest_voxel(label, centre, volume), label) for label in labels),
        key=lambda found: found[0],
    )
    mask.flat[label] = True
    box = ndimage.find_objects(mask.view(np.uint8))[0]
    pieces = ndimage.label(mask[box], _NEIGHBOURS)[0]
    mask[box] = pieces == pieces[tuple(nearest - [side.start for side in box])]
    z, y, x = centre.round().astype(int).clip(0, np.subtract(mask.shape, 1))
    if distance > _NEAR_MM and not ndimage.binary_fill_holes(mask[z])[y, x]:
        raise ValueError(f"its point lies {distance:.0f} mm from {called}")
    return Patch.around(volume, mask=mask)


def lies_outside_mask(centre: np.ndarray, patch: Patch) -> bool:
    """Whether an index of the scan lies over a voxel away from the patch's mask and its holes."""
    if patch.mask is None:
        return False
    index = (centre - patch.start).round().astype(int)
    neighbours = tuple(slice(max(0, place - 1), max(0, place + 2)) for place in index)
    planes = patch.mask[neighbours[0]]
    return not any(ndimage.binary_fill_holes(plane)[neighbours[1:]].any() for plane in planes)


def _nearest_voxel(
    label: np.ndarray, centre: np.ndarray, volume: Volume
) -> tuple[float, np.ndarray]:
    """How many millimetres the label is from the index ``centre``, and its index there."""
    voxels = np.column_stack(np.unravel_index(label, volume.array.shape))
    distances = np.linalg.norm((voxels - centre) * volume.spacing, axis=1)
    return distances.min(), voxels[distances.argmin()]


def _without_strays(mask: np.ndarray, spacing: tuple[float, ...], called: str) -> np.ndarray:
    """Satellites belong to a lesion, and specks do not. A sizeable piece far away is another."""
    box = ndimage.find_objects(mask.view(np.uint8))[0]
    pieces, count = ndimage.label(mask[box], _NEIGHBOURS)
    if count == 1:
        return mask
    sizes = np.bincount(pieces.ravel())[1:]
    distances = ndimage.distance_transform_edt(pieces != sizes.argmax() + 1, spacing)
    gaps = np.array(ndimage.minimum(distances, pieces, np.arange(count) + 1))
    is_speck = (sizes * np.prod(spacing) < _SATELLITE_MM3) & (sizes < 0.1 * sizes.max())
    is_speck |= sizes == 1
    is_stray = np.where(gaps > _APART_MM, is_speck | (sizes < 0.02 * sizes.max()), is_speck)
    radius = np.cbrt(sizes.max() * np.prod(spacing) * 3 / (4 * np.pi))
    is_stray &= gaps > np.clip(radius, *_FRINGE_MM)
    gap = gaps[~is_stray].max()
    if gap > _APART_MM:
        raise ValueError(
            f"{called} has pieces {gap:.0f} mm apart. Give each lesion a row, with its "
            "own structure or a point in it"
        )
    if is_stray.any():
        note("stray_voxels", "A mask has stray voxels away from its lesion, which were left out.")
    kept = np.zeros_like(mask)
    kept[box] = np.append(False, ~is_stray)[pieces]
    return kept
