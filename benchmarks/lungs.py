"""The lung figures of docs/detection.md, on scans that nothing was trained on.

    python -m benchmarks.lungs scans.csv [outlines edits masses]

scans.csv has each scan's ``path`` and ``patient``. Where a radiotherapist outlined its lungs, it
has the ``rtstruct`` and the names of the ``right`` and the ``left`` one, and of any ``tumour``.
Elsewhere the lungs that are found in the unedited scan are the reference, so look at those first.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.edits import EDITS, apical_mass
from featurekit import detect
from featurekit.datasets import Volume, read_mask, read_volume
from featurekit.detection import find_lungs

SIDES = {1: "right", 2: "left"}


def outlined(scan: Volume, row: Any) -> np.ndarray:
    return sum(
        side * read_mask(row.rtstruct, scan, getattr(row, name)) for side, name in SIDES.items()
    )


def dice(first: np.ndarray, second: np.ndarray) -> float:
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def outlines(scan: Volume, row: Any) -> Iterator[dict[str, Any]]:
    """Dice against the radiotherapist's lungs."""
    if row.rtstruct:
        found, truth = find_lungs(scan), outlined(scan, row)
        for side, name in SIDES.items():
            yield {"case": name, "value": dice(found == side, truth == side)}
            if row.tumour:
                rest = ~read_mask(row.rtstruct, scan, row.tumour)
                value = dice(found[rest] == side, truth[rest] == side)
                yield {"case": f"{name}, apart from the tumour", "value": value}


def edits(scan: Volume, row: Any) -> Iterator[dict[str, Any]]:
    """The share that is found on its own side, of the lung that fares worse."""
    lungs = outlined(scan, row).astype(np.uint8) if row.rtstruct else find_lungs(scan)
    for name, edit in EDITS.items():
        edited, truth = edit(scan, lungs)
        found = find_lungs(edited)
        shares = [np.mean(found[truth == side] == side) for side in SIDES if (truth == side).any()]
        yield {"case": name, "value": min(shares)}


def masses(scan: Volume, row: Any) -> Iterator[dict[str, Any]]:
    """How many listed findings lie within the radius of a mass at the apex. One is right."""
    lungs = find_lungs(scan)
    for side, diameter in ((1, 60), (2, 75), (1, 90), (2, 110)):
        edited, mass = apical_mass(scan, lungs, side, diameter)
        points = detect(edited).nodules[["x_mm", "y_mm", "z_mm"]].to_numpy(float)
        centre = scan.to_patient(np.argwhere(mass).mean(axis=0))
        count = np.sum(np.linalg.norm(points - centre, axis=1) <= diameter / 2)
        yield {"case": f"{diameter} mm, {SIDES[side]}", "value": count}


def main() -> None:
    parts = {"outlines": outlines, "edits": edits, "masses": masses}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scans", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        figures = [
            figure | {"patient": row.patient}
            for row in pd.read_csv(options.scans).fillna("").itertuples()
            for figure in parts[name](read_volume(row.path), row)
        ]
        table = pd.DataFrame(figures).pivot_table("value", "case", "patient", sort=False)
        print(f"{name}\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
