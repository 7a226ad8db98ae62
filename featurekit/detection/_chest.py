"""A scan on an even grid, and its lungs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from scipy import ndimage

from featurekit._core.parallel import in_parallel
from featurekit._core.volumes import Volume

THICKEST_MM = 5.0
_AIR_HU = -450  # Below this is lung, ground glass included.
_MARGIN_MM = 40
_LITRE = 1e6 / 8  # In voxels of 2 mm.


class NoLungs(ValueError):
    """A sound scan that shows no lungs."""


@dataclass(frozen=True, eq=False)
class Chest:
    """The part of a scan around its lungs.

    ``fine`` has voxels of 1 mm. ``air`` marks the aerated lung, in voxels of 2 mm: one for each
    block of eight. ``doubts`` says what may have been missed.
    """

    fine: Volume
    air: np.ndarray
    doubts: list[str]

    @classmethod
    def of(cls, scan: Volume) -> Self:
        coarse = resampled(scan, 2)
        air = _lung_air(coarse.array)
        if air.sum() < 0.1 * _LITRE:
            raise NoLungs("no lungs were found")
        (box,) = ndimage.find_objects(air.view(np.uint8))
        start = np.maximum([side.start - _MARGIN_MM // 2 for side in box], 0)
        stop = np.minimum([side.stop + _MARGIN_MM // 2 for side in box], air.shape)
        shape = (stop - start + 1) // 2 * 4  # So that it can be halved twice.
        inside = air[tuple(map(slice, start, start + shape // 2))]
        inside = np.pad(inside, [(0, n) for n in shape // 2 - inside.shape])
        fine = resampled(scan, 1, 2 * start, shape)
        return cls(fine, inside, list(_doubts(scan, air, _padding(coarse.array))))

    @cached_property
    def depth(self) -> np.ndarray:
        """Millimetres inside the lungs, whose dents by nodules are closed.

        Outside it is negative.
        """
        return _signed_distance(_closed(self.air, 12 / 2)) * 2

    @cached_property
    def wide_depth(self) -> np.ndarray:
        """The same in voxels of 4 mm, with each lung closed over the dent of a mass."""
        air = halved(self.air.astype(np.float32)) > 0.25
        is_right = np.arange(air.shape[2]) < _midline(air)
        return (
            _signed_distance(_closed(air & is_right, 40 / 4) | _closed(air & ~is_right, 40 / 4)) * 4
        )

    def place(self, point: np.ndarray) -> str:
        """The side of a point (x, y, z), and its third of the lungs' height.

        These are not lobes.
        """
        z, _, x = self.fine.to_index(point) / 2
        heights = np.flatnonzero(self.air.any(axis=(1, 2)))
        third = int(np.clip(3 * (z - heights[0]) / (np.ptp(heights) + 1), 0, 2))
        side = "right" if x < _midline(self.air) else "left"
        return f"{side} lung, {('lower', 'middle', 'upper')[third]} third"


def resampled(
    scan: Volume, step: float, start: np.ndarray | None = None, shape: np.ndarray | None = None
) -> Volume:
    """On a grid of ``step`` mm along the scan's axes, from ``start`` steps past its corner."""
    ratios = step / np.array(scan.spacing)
    start = np.zeros(3) if start is None else start
    shape = (
        np.maximum(np.round(scan.array.shape / ratios), 1).astype(int) if shape is None else shape
    )
    first = (start + 0.5) * ratios - 0.5
    warp = np.array([[ratios[2], 0, first[2]], [0, ratios[1], first[1]]])
    flags, edge = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    planes = np.empty((len(scan.array), *shape[1:]), np.float32)
    for plane, values in zip(planes, scan.array, strict=True):
        hu = np.clip(values, -1024, 1500).astype(np.float32)
        if ratios[1:].min() > 1.2:  # Or the noise of a sharp kernel would stay as strong.
            hu = cv2.GaussianBlur(hu, (0, 0), 0.42 * np.sqrt(ratios[1:].min() ** 2 - 1))
        plane[:] = cv2.warpAffine(hu, warp, plane.shape[::-1], flags=flags, borderMode=edge)
    array, reach = np.empty(shape, np.float32), max(1, ratios[0])
    for at, plane in enumerate(array):
        place = np.clip(first[0] + at * ratios[0], 0, len(planes) - 1)
        weights = np.maximum(
            1 - np.abs(np.arange(len(planes)) - place) / reach, 0, dtype=np.float32
        )
        near = slice(*np.flatnonzero(weights)[[0, -1]] + (0, 1))
        plane[:] = np.tensordot(weights[near] / weights.sum(), planes[near], 1)
    to_scan = np.diag([*ratios, 1])
    to_scan[:3, 3] = first
    return Volume(array, scan.affine @ to_scan)


def halved(array: np.ndarray) -> np.ndarray:
    """The mean of each block of eight voxels. Every side must be even."""
    array = array[::2] + array[1::2]
    array = array[:, ::2] + array[:, 1::2]
    return (array[..., ::2] + array[..., 1::2]) / 8


def values_at(array: np.ndarray, step: int, indices: np.ndarray) -> np.ndarray:
    """A grid of ``step`` mm, at indices (..., 3) into that of 1 mm."""
    where = np.moveaxis((indices - (step - 1) / 2) / step, -1, 0)
    return ndimage.map_coordinates(array, where, np.float32, 1, "nearest")


def _lung_air(hu: np.ndarray) -> np.ndarray:
    """The large pieces of air in the body that vessels run through, and that tissue surrounds."""
    is_tissue, padding = hu >= _AIR_HU, _padding(hu)
    air = np.array([_body(plane) & ~plane & ~padding for plane in is_tissue])
    pieces, _ = ndimage.label(ndimage.binary_erosion(air, border_value=1))
    sizes = np.bincount(pieces.ravel(), minlength=2)
    lungs, boxes = [], ndimage.find_objects(pieces)
    for at in np.flatnonzero(sizes[1:] >= 0.02 * _LITRE) + 1:
        box = tuple(slice(max(side.start - 5, 0), side.stop + 5) for side in boxes[at - 1])
        piece = pieces[box] == at
        ring = (
            ndimage.maximum_filter(piece, 11)
            & ~ndimage.maximum_filter(piece, 7)
            & ~padding[box[1:]]
        )
        # Gas in the bowel is emptier than any lung, and a table has only a thin shell.
        is_filled = np.mean(hu[box][piece] > -940) > (0.1 if sizes[at] > 0.7 * _LITRE else 0.45)
        if is_filled and is_tissue[box][ring].sum() > 0.7 * ring.sum():
            lungs.append(at)
    found, any_air = np.isin(pieces, lungs), ~is_tissue & ~padding
    # Where the wall is out of view, a lung goes on beyond the hull. The room's air would be more.
    whole = ndimage.binary_propagation(found, mask=ndimage.binary_erosion(any_air, border_value=1))
    if whole.sum() < 1.7 * found.sum():
        found, air = whole, any_air
    return ndimage.binary_dilation(found, iterations=2, mask=air)


def _body(tissue: np.ndarray) -> np.ndarray:
    """The convex hull of a slice's thick tissue. It holds a lung that the field cuts through."""
    thick = cv2.morphologyEx(tissue.view(np.uint8), cv2.MORPH_OPEN, np.ones((4, 4), np.uint8))
    contours, _ = cv2.findContours(thick, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas, body = [cv2.contourArea(each) for each in contours], np.zeros(tissue.shape, np.uint8)
    if large := [
        each for each, area in zip(contours, areas, strict=True) if area > max(areas) / 20
    ]:
        cv2.fillConvexPoly(body, cv2.convexHull(np.vstack(large)), 1)
    return body.view(bool)


def _padding(hu: np.ndarray) -> np.ndarray:
    """The pixels of a slice that lie outside the field of view, or next to its edge."""
    return ndimage.binary_dilation((np.abs(hu - hu[:, :1, :1]) < 0.5).all(axis=0), iterations=2)


def _closed(mask: np.ndarray, radius: float) -> np.ndarray:
    if not mask.any():
        return mask
    margin = int(radius) + 1
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    grown = ndimage.distance_transform_edt(~np.pad(mask[box], margin)) <= radius
    closed = mask.copy()
    closed[box] |= (ndimage.distance_transform_edt(grown) > radius)[(slice(margin, -margin),) * 3]
    return np.array([ndimage.binary_fill_holes(plane) for plane in closed])


def _signed_distance(mask: np.ndarray) -> np.ndarray:
    inside, outside = in_parallel(ndimage.distance_transform_edt, (mask, ~mask))
    return np.where(mask, inside - 0.5, 0.5 - outside).astype(np.float32)


def _midline(air: np.ndarray) -> int:
    """The column between the lungs. Where only one holds air, it is the edge of that one."""
    columns = ndimage.uniform_filter1d(air.sum(axis=(0, 1)).astype(float), 5)
    first, last = np.flatnonzero(columns)[[0, -1]]
    middle = slice(first + (last - first) // 3, last - (last - first) // 3 + 1)
    if columns[middle].min() > 0.6 * columns.max():
        return last + 1 if first < len(columns) - last else first
    return int(middle.start + columns[middle].argmin())


def _doubts(scan: Volume, air: np.ndarray, padding: np.ndarray) -> Iterator[str]:
    if scan.spacing[0] > THICKEST_MM + 0.01:
        yield (
            f"its slices are {scan.spacing[0]:.3g} mm apart, more than {THICKEST_MM:g}, so small "
            "nodules will be missed"
        )
    rim = ndimage.binary_dilation(padding, border_value=1)
    faces = {"bottom": air[0], "top": air[-1], "edge of the field": air[:, rim]}
    # The windpipe leaves every scan at the top, but takes far less than 12 cm² of a slice.
    if cut := [name for name, face in faces.items() if face.sum() * 4 > 1200]:
        yield f"it covers only part of the lungs, which are cut off at the {' and '.join(cut)}"
    elif (height := 2 * air.any(axis=(1, 2)).sum()) < 130:
        yield f"it may cover only part of the lungs, which are {height} mm high"
    share = air[..., : _midline(air)].sum() / air.sum()
    if not 0.22 < share < 0.78:
        yield (
            "one lung holds little air or is not in view. A collapse, an effusion or a very large "
            "tumour there would not be found"
        )
