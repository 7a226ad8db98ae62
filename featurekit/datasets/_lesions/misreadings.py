"""Other ways in which a location may have been meant, for one that misses its scan or lesion."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from featurekit._core.patches import Patch
from featurekit._core.presence import presence_at
from featurekit._core.text import listing
from featurekit._core.volumes import Volume
from featurekit.datasets._lesions.location import Location


def other_points(point: np.ndarray) -> dict[str, np.ndarray]:
    """A point (x, y, z) in millimetres, as other conventions would have meant it."""
    return {
        "with the signs of x and y reversed, as from NIfTI or 3D Slicer (RAS)": point * (-1, -1, 1),
        "with x and z swapped": point[::-1],
        "with x and y swapped": point[[1, 0, 2]],
        "with the sign of z reversed": point * (1, 1, -1),
    }


def other_locations(
    location: Location, number: int | None, shape: tuple[int, ...]
) -> Iterator[tuple[str, Location, int | None]]:
    """Each other reading of a row's location and slice, in a scan of that ``shape``."""
    if location.point:
        for how, point in other_points(np.array(location.point)).items():
            yield how, Location(tuple(point)), number
        return
    if not location.is_given:
        return
    corners, size = np.reshape(location.pixel or location.box, (-1, 2)), np.array(shape[1:])
    centre = corners.mean(axis=0)
    pixels = {
        "with rows and columns swapped": centre[::-1],
        "with rows counted from the bottom": (size[0] - 1 - centre[0], centre[1]),
        "with rows and columns counted from the opposite corner": size - 1 - centre,
    }
    if corners.max() <= 1:
        pixels = {"as fractions of the slice's width and height, not pixels": centre * size}
    elif number is not None and shape[0] > 1:
        yield "with slices counted from the head", location, shape[0] - 1 - number
        yield "with slices counted from the head, and from 1", location, shape[0] - number
    for how, pixel in pixels.items():
        yield how, replace(location, pixel=tuple(pixel), box=()), number


def hits(volume: Volume, centres: Mapping[str, np.ndarray]) -> list[str]:
    """The readings whose index lies in the volume, on something with lung around it."""
    shape = np.array(volume.array.shape)
    return [
        how
        for how, centre in centres.items()
        if np.all(np.abs(centre - (shape - 1) / 2) <= shape / 2)
        and presence_at(Patch.around(volume, centre)) == "lesion"
    ]


def describe_misses(misses: Mapping[str, Iterable[str]], total: int) -> str:
    """A sentence on the points that show nothing, each with the readings that would hit."""
    text = (
        f"There is only plain lung or air at {len(misses):,} of {total:,} points: "
        f"{listing(misses, 5)}."
    )
    # Any reading hits a vessel now and then.
    for how, count in Counter(how for own in misses.values() for how in own).most_common(1):
        if count >= len(misses) / 2:
            text += f" Read {how}, {count:,} of them would hit a lesion."
    return text
