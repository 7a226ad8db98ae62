"""Points that were placed in 3D Slicer."""

import csv
import json
import re
from pathlib import Path

import numpy as np

from featurekit._core.files import decoding
from featurekit._core.text import counted, listing

_SIGNS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1), "1": (1, 1, 1), "0": (-1, -1, 1)}
_MILLIMETRES = {"mm": 1, "um": 0.001}

Points = list[tuple[str, np.ndarray | None]]  # None, for one that was never placed.


def read_point(path: Path, name: str) -> np.ndarray:
    """The only point of a .mrk.json or .fcsv file, or the one so named, in DICOM's patient axes."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}, which the column of markups names")
    with decoding(path, "a list of points from 3D Slicer, with its coordinate system"):
        text = path.read_text(encoding="utf-8-sig")
        listed = _from_fcsv(text) if path.suffix.lower() == ".fcsv" else _from_json(text)
    points = [(label, point) for label, point in listed if point is not None]
    if name and name in dict(listed) and name not in dict(points):
        raise ValueError(f"the point {name!r} of {path} was never placed")
    chosen = [point for label, point in points if label == name or len(points) == 1]
    if not points:
        raise ValueError(f"{path} has no point that was placed. Lines and boxes are not read")
    if len(chosen) != 1:
        raise ValueError(
            f"{path} has {counted(len(points), 'point')}. Give each a row, with its name in a "
            f"lesion column: {listing(repr(label) for label, _ in points)}"
        )
    return chosen[0]


def _from_json(text: str) -> Points:
    points: Points = []
    for markup in json.loads(text)["markups"]:
        unit = markup.get("coordinateUnits", "mm")  # A name, or a code that starts with one.
        to_mm = _MILLIMETRES[unit if isinstance(unit, str) else unit[0]]
        scale = np.multiply(_SIGNS[markup["coordinateSystem"]], to_mm)
        for point in markup.get("controlPoints", []) if markup["type"] == "Fiducial" else []:
            is_placed = point.get("positionStatus", "defined") == "defined"
            position = scale * np.array(point["position"], float) if is_placed else None
            points.append((point.get("label", ""), position))
    return points


def _from_fcsv(text: str) -> Points:
    """The name is a row's twelfth cell. A fifteenth is 2 for a point that was placed."""
    (system,) = re.findall(r"^# *CoordinateSystem *= *(\w+)", text, re.MULTILINE)
    rows = csv.reader(line for line in text.splitlines() if line.strip() and line[0] != "#")
    return [
        (row[11], np.array(row[1:4], float) * _SIGNS[system] if row[14:15] in ([], ["2"]) else None)
        for row in rows
    ]
