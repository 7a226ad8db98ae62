"""Synthetic whole chests whose nodules are known exactly.

Drawing is in millimetres, as (z, y, x).
"""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from featurekit._core.volumes import Volume
from featurekit.datasets._formats.write import write_volume
from featurekit.tables import write_csv

SIZE_MM = np.array([200, 190, 260])
SPACING = np.array([2.0, 1, 1])


@dataclass(frozen=True, eq=False, repr=False)
class ChestPhantoms:
    """For each patient, one of the ``scans`` and a label image in ``masks``.

    ``marks`` has each nodule's ``patient``, its number as ``lesion``, its point, its
    ``diameter_mm`` and its ``kind``: ``solid``, ``on the wall``, ``ground glass`` or ``mass``.
    """

    scans: dict[str, Volume]
    masks: dict[str, np.ndarray]
    marks: pd.DataFrame

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the scans as NIfTI, and marks.csv, which is also a manifest of the nodules."""
        for name, scan in self.scans.items():
            write_volume(scan, Path(folder, f"{name}.nii.gz"))
        marks = self.marks.copy()
        marks.insert(0, "path", marks["patient"] + ".nii.gz")
        write_csv(marks, Path(folder, "marks.csv"))


def draw_chests(n_patients: int, per_patient: int, random_state: int | None) -> ChestPhantoms:
    scans, masks, marks = {}, {}, []
    for patient, seed in enumerate(np.random.SeedSequence(random_state).spawn(n_patients)):
        name, rng = f"chest-{patient:03d}", np.random.default_rng(seed)
        hu, lungs = anatomy(rng)
        kinds = np.resize(["solid", "on the wall", "solid", "ground glass"], per_patient).tolist()
        kinds = ["mass"] * (patient % 2) + kinds
        masks[name], nodules = _add_nodules(hu, lungs, kinds, rng)
        scans[name] = scanned(hu, rng)
        for number, (kind, (index, diameter)) in enumerate(zip(kinds, nodules, strict=True), 1):
            marks.append(
                [name, number, *scans[name].to_patient(index).round(1), round(diameter, 1), kind]
            )
    columns = ["patient", "lesion", "x_mm", "y_mm", "z_mm", "diameter_mm", "kind"]
    return ChestPhantoms(scans, masks, pd.DataFrame(marks, columns=columns))


def scanned(hu: np.ndarray, rng: np.random.Generator) -> Volume:
    """With a scanner's blur and noise, at some place along its table."""
    hu = ndimage.gaussian_filter(hu, (0.4, 0.7, 0.7))
    hu += rng.uniform(10, 20) * rng.standard_normal(hu.shape, np.float32)
    origin = (-SIZE_MM[2] / 2, -SIZE_MM[1] / 2, rng.uniform(-400, 0))
    return Volume.from_spacing(hu.astype(np.int16), tuple(SPACING), origin)


def _ellipsoid(centre: np.typing.ArrayLike, radii: np.typing.ArrayLike) -> np.ndarray:
    """``centre`` is measured from the middle of the scan."""
    axes = np.ogrid[tuple(map(slice, (SIZE_MM / SPACING).astype(int)))]
    places = np.add(centre, SIZE_MM / 2)
    parts = zip(axes, SPACING, places, np.broadcast_to(radii, 3), strict=True)
    z, y, x = (
        ((axis * step - at) / radius).astype(np.float32) ** 2 for axis, step, at, radius in parts
    )
    return z + y + x < 1


def anatomy(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A body with a spine, a heart, an aorta, and two lungs in which vessels branch."""
    hu = np.where(_ellipsoid((0, 0, 0), (np.inf, 92, 127)), 30, -1000).astype(np.float32)
    radii = np.array([105, 60, 43]) * rng.uniform(0.95, 1.03, 3)
    lungs = _ellipsoid((-18, 0, -54), radii) | _ellipsoid((-18, 0, 54), radii)
    lungs &= ~_ellipsoid((-150, -5, 0), (82, 110, 160))  # The diaphragm.
    organs = {
        60: _ellipsoid((-40, -22, 10), (42, 36, 42)),
        70: _ellipsoid((0, 28, 16), (np.inf, 12, 12)),
        350: _ellipsoid((0, 55, 0), (np.inf, 16, 16)),
    }
    lungs &= ~np.any(list(organs.values()), axis=0)
    hu[lungs] = rng.uniform(-880, -830)
    vessels = np.zeros(hu.shape, np.float32)
    for side in (-1, 1):
        for direction in rng.normal((0, 0, side), 0.6, (7, 3)):
            start = SIZE_MM / 2 + (rng.uniform(-25, 25), rng.uniform(-10, 10), 6 * side)
            _branch(vessels, lungs, start, direction, 2.6, rng)
    hu += vessels * (30 - hu) * lungs
    for density, organ in organs.items():
        hu[organ] = density
    return hu, lungs


def _branch(
    vessels: np.ndarray,
    lungs: np.ndarray,
    start: np.ndarray,
    direction: np.ndarray,
    radius: float,
    rng: np.random.Generator,
) -> None:
    """Draw the share of each voxel that a vessel and its branches fill.

    They end before the wall.
    """
    direction, length = direction / np.linalg.norm(direction), rng.uniform(16, 26)
    ahead = np.clip(start + direction * (length + 8), 0, SIZE_MM - 1) / SPACING
    if not lungs[*ahead.astype(int)]:
        return
    box, offsets = near(start + direction * length / 2, length / 2 + radius + 2)
    along = np.clip(offsets @ direction, -length / 2, length / 2)
    distances = np.linalg.norm(offsets - along[..., None] * direction, axis=-1)
    widths = radius * (0.85 - 0.3 * along / length)
    vessels[box] = np.maximum(vessels[box], np.clip((widths - distances) / 2 + 0.5, 0, 1))
    for turn in rng.normal(0, 0.45, (2, 3)) if radius > 0.7 else ():
        _branch(vessels, lungs, start + direction * length, direction + turn, 0.65 * radius, rng)


def near(centre: np.ndarray, reach: float) -> tuple[tuple[slice, ...], np.ndarray]:
    """The box of voxels about a place, and each one's offset from it."""
    bounds = np.clip([centre - reach, centre + reach + SPACING], 0, SIZE_MM) / SPACING
    box = tuple(map(slice, *bounds.astype(int)))
    return box, np.moveaxis(np.mgrid[box], 0, -1) * SPACING - centre


def _add_nodules(
    hu: np.ndarray, lungs: np.ndarray, kinds: list[str], rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[np.ndarray, float]]]:
    """The label image, and each nodule's index and diameter."""
    numbers, nodules = np.zeros(hu.shape, np.uint8), []
    depth = ndimage.distance_transform_edt(lungs[:, ::2, ::2], 2)
    places = 2.0 * np.argwhere(depth > 0)
    depths, is_free = depth[depth > 0], np.abs(places[:, 2] - SIZE_MM[2] / 2) > 50
    for number, kind in enumerate(kinds, 1):
        radius = rng.uniform(*{"mass": (20, 28), "ground glass": (6, 9)}.get(kind, (3.5, 8)))
        is_attached = kind in ("mass", "on the wall")
        fits = np.abs(depths - 0.8 * radius) < 1.2 if is_attached else depths > radius + 4
        if not (fits & is_free).any():
            raise ValueError(f"a chest has no room for {len(kinds)} nodules")
        centre = rng.choice(places[fits & is_free])
        is_free &= np.linalg.norm(places - centre, axis=1) > radius + 18
        box, offsets = near(centre, radius)
        inside = (np.linalg.norm(offsets * rng.uniform(1, 1.15, 3), axis=-1) < radius) & lungs[box]
        hu[box][inside] = np.maximum(hu[box][inside], -520 if kind == "ground glass" else 25)
        numbers[box][inside] = number
        nodules.append((centre / SPACING, 2 * radius))
    return numbers, nodules
