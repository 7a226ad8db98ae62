"""Points that were placed in 3D Slicer."""

import csv
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featurekit._core.files import decoding
from featurekit._core.text import counted, listing

_SIGNS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1), "1": (1, 1, 1), "0": (-1, -1, 1)}
_MILLIMETRES = {"mm": 1, "um": 0.001}


class _Point(NamedTuple):
    name: str
    position: np.ndarray | None  # None, for one that was never placed.


def read_point(path: Path, name: str) -> np.ndarray:
    """The only point of a .mrk.json or .fcsv file, or the one so named, in DICOM's patient axes."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}, which the column of markups names")
    with decoding(path, "a list of points from 3D Slicer, with its coordinate system"):
        text = path.read_text(encoding="utf-8-sig")
        listed = _from_fcsv(text) if path.suffix.lower() == ".fcsv" else _from_json(text)
    points = [point for point in listed if point.position is not None]
    if name and name in _names(listed) and name not in _names(points):
        raise ValueError(f"the point {name!r} of {path} was never placed")
    if not points:
        raise ValueError(f"{path} has no point that was placed. Lines and boxes are not read")
    chosen = [point for point in points if point.name == name or len(points) == 1]
    if len(chosen) != 1:
        raise ValueError(
            f"{path} has {counted(len(points), 'point')}. Give each a row, with its name in a "
            f"lesion column: {listing(map(repr, _names(points)))}"
        )
    return np.asarray(chosen[0].position)


def _names(points: list[_Point]) -> list[str]:
    return [point.name for point in points]


def _from_json(text: str) -> list[_Point]:
    points = []
    for markup in json.loads(text)["markups"]:
        if markup["type"] != "Fiducial":
            continue
        unit = markup.get("coordinateUnits", "mm")  # A name, or a code that starts with one.
        to_mm = _MILLIMETRES[unit if isinstance(unit, str) else unit[0]]
        signs = _SIGNS[markup.get("coordinateSystem", "LPS")]  # The format's own default.
        for point in markup.get("controlPoints", []):
            position = None
            if point.get("positionStatus", "defined") == "defined":
                position = np.array(point["position"], float) * signs * to_mm
            points.append(_Point(point.get("label", ""), position))
    return points


def _from_fcsv(text: str) -> list[_Point]:
    """The name is a row's twelfth cell. A fifteenth is 2 for a point that was placed."""
    (system,) = re.findall(r"^# *CoordinateSystem *= *(\w+)", text, re.MULTILINE)
    points = []
    for row in csv.reader(line for line in text.splitlines() if line.strip() and line[0] != "#"):
        is_placed = len(row) < 15 or row[14] == "2"
        position = np.array(row[1:4], float) * _SIGNS[system] if is_placed else None
        points.append(_Point(row[11], position))
    return points
