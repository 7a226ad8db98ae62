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

Points = list[tuple[str, np.ndarray]]


def read_point(path: Path, name: str) -> np.ndarray:
    """The only point of a .mrk.json or .fcsv file, or the one so named, in DICOM's patient axes."""
    with decoding(path, "a list of points from 3D Slicer, with its coordinate system"):
        text = path.read_text(encoding="utf-8-sig")
        points = _from_fcsv(text) if path.suffix.lower() == ".fcsv" else _from_json(text)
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
    points = []
    for markup in json.loads(text)["markups"]:
        unit = markup.get("coordinateUnits", "mm")  # A name, or a code that starts with one.
        to_mm = _MILLIMETRES[unit if isinstance(unit, str) else unit[0]]
        scale = np.multiply(_SIGNS[markup["coordinateSystem"]], to_mm)
        points += [
            (point.get("label", ""), scale * np.array(point["position"], float))
            for point in markup.get("controlPoints", [])
            if markup["type"] == "Fiducial" and point.get("positionStatus", "defined") == "defined"
        ]
    return points


def _from_fcsv(text: str) -> Points:
    """The name is a row's twelfth cell. A fifteenth is 2 for a point that was placed."""
    (system,) = re.findall(r"^# *CoordinateSystem *= *(\w+)", text, re.MULTILINE)
    rows = csv.reader(line for line in text.splitlines() if line.strip() and line[0] != "#")
    return [
        (row[11], np.array(row[1:4], float) * _SIGNS[system])
        for row in rows
        if row[14:15] in ([], ["2"])
    ]
