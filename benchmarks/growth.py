"""The figures of docs/growth.md: real scans, warped as by another breath, with pasted nodules.

python -m benchmarks.growth SCANS [pairs people] [--only NAME,NAME] [--keep FOLDER]

SCANS holds a folder of DICOM for each patient. --keep writes the first pair as NIfTI, for timing.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks._nodules import GLASS_HU, Ball, Places, noisy, paste, thickened
from featurekit import follow
from featurekit._core.lesions import POINT
from featurekit.datasets import Visit, Volume, list_visits, read_volume, write_volume
from featurekit.detection import as_detector, find_lungs, search_visit
from featurekit.growth._registration import Alignment

# The method was built on LIDC-IDRI-0314. For these, the slices of the earlier and the later scan.
SCANS = {
    "LIDC-IDRI-0293": (1, 1),
    "LIDC-IDRI-0580": (1.25, 1.25),
    "LIDC-IDRI-0002": (2.5, 1.25),
    "LIDC-IDRI-0295": (1.25, 2.5),
    "MIDRC-RICORD-1A-419639-001012": (1.25, 1.25),
    "LCTSC-Test-S1-101": (3, 3),
}
RECONSTRUCTIONS = ("A042359-1mm", "A042359-body", "A042359-lung")
DAYS = 365
FATES = {"stable": 10, "doubled": 8, "new": 3, "gone": 3}  # How many of each a pair has.
_FIELD_MM = 12


@dataclass(frozen=True)
class Breath:
    """``shifts`` (z, y, x, 3) lead from each voxel of a coarse grid to the scan as it was."""

    shifts: Volume

    @classmethod
    def drawn(cls, scan: Volume, lungs: np.ndarray, rng: np.random.Generator) -> "Breath":
        """The base moves by 10 to 25 mm, the chest widens and turns, and all is kneaded by 2 mm."""
        shape = (np.multiply(scan.array.shape, scan.spacing) / _FIELD_MM + 2).astype(int)
        grid = Volume.from_spacing(np.zeros(shape), (_FIELD_MM,) * 3, tuple(scan.affine[:3, 3]))
        points = grid.to_patient(np.moveaxis(np.indices(shape), 0, -1))
        lung = scan.to_patient(np.argwhere(lungs[::4, ::8, ::8]) * (4, 8, 8))
        depth = rng.choice([-1, 1]) * rng.uniform(10, 25)
        lowness = np.clip((lung[:, 2].max() - points[..., 2]) / np.ptp(lung[:, 2]), 0, 1.1)
        turn = Rotation.from_euler("xyz", rng.uniform(-4, 4, 3), degrees=True).as_matrix()
        scale = np.diag([1 - depth / 1000, 1 - depth / 400, 1])
        shifts = (points - lung.mean(axis=0)) @ (turn @ scale - np.eye(3)).T
        shifts[..., 2] += depth * lowness**1.5
        bumps = ndimage.gaussian_filter(rng.standard_normal(shifts.shape), (2.5, 2.5, 2.5, 0))
        return cls(replace(grid, array=shifts + 2 * bumps / bumps.std()))

    def warped(self, scan: Volume, outside: int, interpolator: int = sitk.sitkLinear) -> np.ndarray:
        image, field = (sitk.GetImageFromArray(each.array) for each in (scan, self.shifts))
        for own, volume in ((image, scan), (field, self.shifts)):
            own.SetSpacing(volume.spacing[::-1])
            own.SetOrigin(volume.affine[:3, 3].tolist())
        transform = sitk.DisplacementFieldTransform(field)
        return sitk.GetArrayFromImage(sitk.Resample(image, transform, interpolator, outside))

    def moved(self, point: np.ndarray) -> np.ndarray:
        """Where a point of the scan lies after the breath."""
        moved = point
        for _ in range(20):
            index = self.shifts.to_index(moved)[:, None]
            axes = np.moveaxis(self.shifts.array, -1, 0)
            shift = [ndimage.map_coordinates(each, index, order=1, mode="nearest") for each in axes]
            moved = point - np.ravel(shift)
        return moved


def drawn_balls(places: Places, rng: np.random.Generator) -> Iterator[tuple[str, str, Ball]]:
    """Each one's fate, its kind, and the ball as it is in the earlier scan."""
    taken = np.empty((0, 3))
    for fate in np.repeat(list(FATES), list(FATES.values())):
        kind = rng.choice(["free", "on a vessel", "on the wall", "glass"], p=(0.5, 0.15, 0.2, 0.15))
        diameter = rng.uniform(8 if kind == "glass" else 5, 12)
        while True:
            point = places.draw("free" if kind == "glass" else kind, diameter / 2)
            if np.all(np.linalg.norm(taken - point, axis=1) > 25):
                break
        taken = np.vstack([taken, point])
        yield (
            fate,
            kind,
            Ball(point, diameter, rng.uniform(*GLASS_HU if kind == "glass" else (0, 70))),
        )


def warped_pair(folder: Path, seed: int) -> tuple[Volume, Volume, pd.DataFrame]:
    """The earlier scan, the later one, and what was pasted."""
    rng, scan = np.random.default_rng(seed), read_volume(folder)
    first, lungs = replace(scan, array=scan.array.clip(-1024).astype(np.float32)), find_lungs(scan)
    breath = Breath.drawn(first, lungs, rng)
    second = replace(first, array=breath.warped(first, -1000))
    later_lungs = breath.warped(replace(scan, array=lungs), 0, sitk.sitkNearestNeighbor)
    # The same tissue fills another volume, so the lung's density changes.
    dilution = np.count_nonzero(lungs) / np.count_nonzero(later_lungs) - 1
    air_share = np.clip(-second.array / 800, 0, 1) * (later_lungs > 0)
    second.array[:] += dilution * (np.median(first.array[lungs > 0]) + 1000) * air_share

    table_shift, rows = rng.uniform(-1, 1, 3) * (20, 20, 200), []
    for fate, kind, ball in drawn_balls(Places(first, lungs, rng), rng):
        growth = 2 ** (1 / 3) if fate == "doubled" else 1
        now = replace(ball, point=breath.moved(ball.point), diameter=growth * ball.diameter)
        before = 0 if fate == "new" else paste(first, lungs, ball, 0.5)
        after = 0 if fate == "gone" else paste(second, later_lungs, now, 0.6)
        rows.append([fate, kind, ball.diameter, before, after, ball.point, now.point + table_shift])
    affine = second.affine.copy()
    affine[:3, 3] += table_shift
    earlier, later = (
        noisy(thickened(each, thickness, rng.random()), 30, rng)
        for each, thickness in zip(
            (first, Volume(second.array, affine)), SCANS.get(folder.name, (1, 1)), strict=True
        )
    )
    columns = ["fate", "kind", "diameter", "before", "after", "earlier_point", "point"]
    return earlier, later, pd.DataFrame(rows, columns=columns)


def outcomes(truth: pd.DataFrame, nodules: pd.DataFrame) -> pd.DataFrame:
    """For each pasted nodule, what `follow` said. It ``is_matched`` if one row has both places."""
    rows = []
    for ball in truth.itertuples():
        reach = ball.diameter / 2 + 1
        is_then, is_now = (
            (np.linalg.norm(nodules[[prefix + name for name in POINT]] - point, axis=1) < reach)
            & nodules[f"{prefix}volume_mm3"].notna()
            for prefix, point in (("earlier_", ball.earlier_point), ("", ball.point))
        )
        own = nodules[is_then | is_now]
        row = {"is_found": len(own) > 0, "is_matched": len(own) == 1 and any(is_then & is_now)}
        rows.append(row | (own.iloc[0].to_dict() if len(own) else {"status": "not found"}))
    kept = [
        "is_found",
        "is_matched",
        "status",
        "change_low",
        "change_high",
        "doubling_days",
        "note",
    ]
    return truth.join(pd.DataFrame(rows).reindex(columns=kept))


def summarise(table: pd.DataFrame) -> None:
    print(pd.crosstab(table["fate"], table["status"]), "\n")
    in_both = table[table["fate"].isin(["stable", "doubled"])]
    found = in_both[in_both["is_found"]]
    print(f"In both scans: {len(in_both)}; found in either: {len(found)}; ", end="")
    print(f"matched: {found['is_matched'].sum()} ({found['is_matched'].mean():.1%})")
    stable = found[found["fate"] == "stable"]
    print(f"Stable ones called grown: {(stable['status'] == 'grown').sum()} of {len(stable)}")

    matched = found[found["is_matched"]]
    change = matched["after"] / matched["before"] - 1
    is_held = change.between(matched["change_low"], matched["change_high"])
    print(f"Intervals that hold the true change: {is_held.mean():.1%}")
    doubled = matched[matched["fate"] == "doubled"]
    true_days = DAYS / np.log2(doubled["after"] / doubled["before"])
    errors = (doubled["doubling_days"] / true_days - 1).abs().fillna(np.inf)
    by_kind = {"all": errors, **dict(list(errors.groupby(doubled["kind"])))}
    for kind, own in by_kind.items():
        print(f"Doubling times, {kind}: median error {own.median():.1%}, ", end="")
        print(f"{(own <= 0.2).sum()} of {len(own)} within 20%")


def pairs(options: argparse.Namespace) -> None:
    tables = []
    for seed, name in enumerate(options.only):
        earlier, later, truth = warped_pair(options.scans / name, seed)
        if options.keep and not seed:
            for title, scan in {"earlier": earlier, "later": later}.items():
                whole = replace(scan, array=scan.array.round().astype(np.int16))
                write_volume(whole, options.keep / f"{title}.nii.gz")
        growth = follow(earlier, later, days=DAYS)
        tables.append(outcomes(truth, growth.nodules))
        others = growth.nodules["status"].value_counts()
        others = others.sub(tables[-1]["status"].value_counts(), fill_value=0).astype(int)
        print(f"{name}: likeness {growth.pairs['likeness'][0]}; ", end="")
        print(f"rows that were not pasted: {others[others > 0].to_dict()}", flush=True)
    summarise(pd.concat(tables, ignore_index=True))


def people(options: argparse.Namespace) -> None:
    """The likeness of one scan's reconstructions, and of each person with the next."""
    detector, searched = as_detector(None), {}
    for name in (*RECONSTRUCTIONS, *options.only):
        (visit,) = list_visits(options.scans / name)
        searched[name] = search_visit(Visit(visit.series, [], pd.DataFrame()), detector)
    groups = {
        "one person": combinations(RECONSTRUCTIONS, 2),
        "two people": pairwise((RECONSTRUCTIONS[0], *options.only)),
    }
    for title, names in groups.items():
        found = [
            Alignment.of(searched[first], searched[second]).likeness for first, second in names
        ]
        print(f"{title}: {len(found)} pairs, from {min(found):.2f} to {max(found):.2f}", flush=True)


def main() -> None:
    parts = {"pairs": pairs, "people": people}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(SCANS))
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
