"""What was not searched in a chest, and what makes its findings doubtful."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from featurekit.detection._chest import LITRE, Chest
from featurekit.detection._lungs import SIDES

THICKEST_MM = 5.0
_CUT_MM2 = 1200  # Of lung at the edge of a scan. A tip that only touches it has less.
# How far a lung goes on beyond a cut, as a mean over cuts through the chests of training.
_REACHES_MM = {"bottom": 55, "top": 55, "edge of the field": 30}
_DENSE_SHARE = 0.1  # Of one lung.
_SMALLER_LUNG = 0.15  # Of both. With less, one is not there.
# What the lungs of an adult can measure: their height, depth and width in mm.
_LEAST_MM, _MOST_MM = (130, 90, 150), (420, 330, 400)


def limits_of(chest: Chest) -> Iterator[str]:
    """A clause on each thing that makes a scan ``limited``."""
    if chest.thickness > THICKEST_MM + 0.01:
        yield (
            f"its slices are {chest.thickness:.3g} mm apart, more than {THICKEST_MM:g}, so small "
            "nodules will be missed"
        )
    cuts = _cuts(chest)
    volumes = {name: int(np.count_nonzero(chest.sides == side)) for side, name in SIDES.items()}
    absent = [name for name in volumes if volumes[name] < _SMALLER_LUNG * sum(volumes.values())]
    if cuts:
        missing = sum(area * _REACHES_MM[name] for name, area in cuts.items())
        share = missing / (missing + sum(volumes.values()) * 2**3)
        how_much = f"roughly {round(10 * share) * 10}%" if share > 0.1 else "up to 10%"
        yield (
            "it covers only part of the lungs, which are cut off at the "
            f"{' and the '.join(cuts)}, so that {how_much} of the lung is out of view"
        )
    for name in absent:
        yield (
            f"the {name} lung, or half of the whole, was not searched: it is out of view, "
            "collapsed or removed"
        )
    for side, name in SIDES.items():
        share = np.count_nonzero(chest.dense & (chest.sides == side)) / max(volumes[name], 1)
        if share > _DENSE_SHARE and name not in absent:
            yield f"{share:.0%} of the {name} lung is too dense to be searched for nodules"
    yield from _odd_size(chest, is_whole=not cuts and not absent)
    yield from _odd_pose(chest)


def searched_litres(chest: Chest) -> float:
    return np.count_nonzero(chest.air & ~chest.dense) / LITRE


def _cuts(chest: Chest) -> dict[str, float]:
    """The edges of the scan that run through a lung, each with the mm² of lung that lie there."""
    hu, lungs = chest.coarse.array, chest.sides > 0
    is_padding = (np.ptp(hu, axis=0) < 0.5) & (hu[0] < -990)
    near_edge = ndimage.binary_dilation(is_padding, iterations=2, border_value=1)
    rim = ndimage.binary_dilation(near_edge) & ~near_edge
    faces = {"bottom": lungs[0], "top": lungs[-1], "edge of the field": lungs[:, rim]}
    areas = {name: float(face.sum()) * 2**2 for name, face in faces.items()}
    # A lung that only comes near the edge has its wall there, and one that is cut has none.
    is_bare = (hu[:, rim] > -990) & ~ndimage.maximum_filter(hu > -250, (1, 7, 7))[:, rim]
    if np.sum(lungs[:, rim] & is_bare) * 2**2 <= _CUT_MM2:
        del areas["edge of the field"]
    return {name: area for name, area in areas.items() if area > _CUT_MM2}


def _odd_size(chest: Chest, is_whole: bool) -> Iterator[str]:
    (box,) = ndimage.find_objects((chest.sides > 0).view(np.uint8))
    height, *across = (2 * (side.stop - side.start) for side in box)
    size = np.array([height, *sorted(across)])  # The patient may lie on one side.
    if (size > _MOST_MM).any() or (is_whole and (size < _LEAST_MM).any()):
        yield (
            f"its lungs are {size[0]} mm high, {size[1]} mm deep and {size[2]} mm wide, as no "
            "adult's are. If the size of its voxels is wrong, so is every measure"
        )


def _odd_pose(chest: Chest) -> Iterator[str]:
    pose = chest.lungs.pose
    if pose.is_upside_down:
        yield (
            "it seems to be upside down, though its header says otherwise. It may be mirrored too, "
            "so no side is given"
        )
    if pose.is_turned:
        lies = "on their front" if abs(pose.turn_degrees) > 135 else "on one side"
        yield (
            f"the patient seems to lie {lies}, though its header says otherwise. Sides go by the "
            "anatomy, and coordinates by the header"
        )
