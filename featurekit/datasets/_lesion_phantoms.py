"""Synthetic volumes of lung whose nodules are known exactly.

Drawing is in millimetres and Hounsfield units. Malignant nodules tend to be larger, but what sets
them apart is their shape and texture, so that a model can beat their size.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from featurekit._core.images import Images
from featurekit._core.lesions import ArrayLesion
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._formats.write import write_volume
from featurekit.tables import write_csv

_BLOCK_MM = np.array([48, 56, 48])  # Each nodule has a block of lung, beside that of the last.


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LesionPhantoms(Dataset):
    """Lesions, and for each ``path`` its scan and a label image with the nodules' numbers."""

    scans: dict[str, tuple[Volume, np.ndarray]]

    def __init__(self, *, scans: dict[str, tuple[Volume, np.ndarray]], **dataset: Any) -> None:
        super().__init__(**dataset)
        vars(self).update(scans=scans)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write NIfTI scans and masks, and two manifests of them: masks.csv and points.csv."""
        for name in dict.fromkeys(self.paths):
            volume, numbers = self.scans[name]
            write_volume(volume, Path(folder, name))
            write_volume(Volume(numbers, volume.affine), Path(folder, "masks", name))
        rows = self.rows.rename(columns={"group": "patient"})
        rows = rows.assign(mask="masks/" + rows["path"], structure=rows["lesion"])
        common = ["path", "label", "patient", "lesion"]
        write_csv(rows[[*common, "mask", "structure"]], Path(folder, "masks.csv"))
        write_csv(rows[[*common, "x_mm", "y_mm", "z_mm"]], Path(folder, "points.csv"))


def draw_lesions(n_patients: int, per_patient: int, random_state: int | None) -> LesionPhantoms:
    rows, lesions, scans = [], [], {}
    for patient, seed in enumerate(np.random.SeedSequence(random_state).spawn(n_patients)):
        name, is_malignant = f"phantom-{patient:03d}", patient % 2 == 1
        volume, numbers = _scan(np.random.default_rng(seed), per_patient, is_malignant)
        scans[f"{name}.nii.gz"] = volume, numbers
        for number in range(1, per_patient + 1):
            patch = Patch.around(volume, mask=numbers == number)
            lesions.append(ArrayLesion(patch))
            x, y, z = patch.volume.to_patient(patch.centre).round(2)
            rows.append(
                {
                    "path": f"{name}.nii.gz",
                    "slice": round(patch.centre[0] + patch.start[0]),
                    "label": "malignant" if is_malignant else "benign",
                    "group": name,
                    "lesion": str(number),
                }
                | {"x_mm": x, "y_mm": y, "z_mm": z}
            )
    return LesionPhantoms(
        images=Images(lesions),
        rows=pd.DataFrame(rows),
        scans=scans,
        group_source="phantom",
        settings={"unit": "lesion"},
    )


def _scan(rng: np.random.Generator, count: int, is_malignant: bool) -> tuple[Volume, np.ndarray]:
    """Lung with vessels, ``count`` nodules, and a chest wall behind them."""
    pixel = rng.uniform(0.7, 1)
    spacing = np.array([rng.choice([1.5, 2, 2.5]), pixel, pixel])
    shape = (_BLOCK_MM / spacing).astype(int)
    points = np.moveaxis(np.indices(shape, np.float32), 0, -1) * spacing - _BLOCK_MM / 2
    blocks, numbers = [], []
    for number in range(1, count + 1):
        hu = np.full(shape, rng.uniform(-900, -800), np.float32)
        hu[points[..., 1] > rng.uniform(14, 26)] = 40
        for _ in range(6):
            hu[_near_line(points - rng.uniform(-24, 24, 3), rng, 60) < rng.uniform(0.6, 1.2)] = -100
        inside = _nodule(points - rng.uniform(-1, 1, 3), rng, is_malignant)
        mottle = ndimage.gaussian_filter(rng.standard_normal(shape), 1.5 / spacing)
        level, contrast = (
            (rng.uniform(-120, 20), 110) if is_malignant else (rng.uniform(0, 150), 20)
        )
        blocks.append(np.where(inside, level + contrast * mottle / mottle.std(), hu))
        numbers.append(inside * np.uint8(number))
    blurred = ndimage.gaussian_filter(np.concatenate(blocks, axis=2), 0.6 / spacing)
    array = (blurred + rng.normal(0, rng.uniform(10, 25), blurred.shape)).astype(np.int16)
    volume = Volume.from_spacing(array, tuple(spacing), tuple(rng.uniform(-100, 100, 3)))
    return volume, np.concatenate(numbers, axis=2)


def _nodule(points: np.ndarray, rng: np.random.Generator, is_malignant: bool) -> np.ndarray:
    """A smooth ball, or one with lobes and spicules."""
    radius = rng.uniform(3, 8) + is_malignant
    inside = np.linalg.norm(points, axis=-1) < radius
    for _ in range(5 * is_malignant):
        inside |= np.linalg.norm(points - rng.normal(0, radius / 3, 3), axis=-1) < radius * 0.6
        inside |= _near_line(points, rng, radius * 1.5) < 0.9
    return inside


def _near_line(points: np.ndarray, rng: np.random.Generator, reach: float) -> np.ndarray:
    """The distance to a line through the origin, in a random direction, ``reach`` to each side."""
    direction = rng.standard_normal(3)
    direction /= np.linalg.norm(direction)
    along = np.clip(points @ direction, -reach, reach)
    return np.linalg.norm(points - along[..., None] * direction, axis=-1)
