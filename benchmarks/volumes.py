"""The figures of docs/nodules.md and docs/growth.md: how true and how repeatable volumes are.

python -m benchmarks.volumes DATA SCANS [balls real errors]

DATA holds chests/nodules.csv, and SCANS a folder of DICOM for each of its patients. "errors" prints
the coefficients of featurekit/growth/_change.py.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.optimize import minimize

from benchmarks._nodules import GLASS_HU, Ball, Places, box_around, noisy, paste, thickened, turned
from featurekit._core.diameter import around_point
from featurekit._core.lesions import ArrayLesion
from featurekit.datasets import Volume, list_visits, read_volume
from featurekit.detection import as_detector, find_lungs, search_visit
from featurekit.growth import volume_error
from featurekit.growth._change import error_terms
from featurekit.models import nodule_traits
from featurekit.preprocessing import measure, measure_by_density, outlined_patch

POINT = ["x_mm", "y_mm", "z_mm"]
BALLS_IN = "LIDC-IDRI-0293"  # The method was built on LIDC-IDRI-0314.
THIN_SCANS = ("LIDC-IDRI-0314", "LIDC-IDRI-0580")  # With marked nodules.
RECONSTRUCTIONS = ("A042359-1mm", "A042359-body", "A042359-lung")
SLICES_MM = (1, 2, 3, 5)
# For each kind of ball: its place, its range of densities, and its solid core's share of it.
KINDS = {
    "solid": ("free", (0, 70), 0),
    "on the wall": ("on the wall", (0, 70), 0),
    "on a vessel": ("on a vessel", (0, 70), 0),
    "non-solid": ("free", GLASS_HU, 0),
    "part-solid": ("free", GLASS_HU, 0.5),
    "calcified": ("free", (300, 1200), 0),
}
_BALLS_A_CELL = 20


def cut_out(scan: Volume, point: np.ndarray) -> Volume:
    part = scan.crop(box_around(scan, point, 30))
    return replace(part, array=part.array.clip(-1024).astype(np.float32))


def lesion_at(scan: Volume, point: np.ndarray) -> ArrayLesion:
    return ArrayLesion(around_point(scan, scan.to_index(point)))


def measured(scan: Volume, point: np.ndarray) -> dict[str, float]:
    """From a click at this point."""
    lesion = lesion_at(scan, point)
    sizes, of_outline = measure_by_density(lesion), measure(lesion)
    return {
        "density": sizes.volume_mm3,
        "mask": of_outline.volume_mm3,
        "diameter": sizes.mean_diameter_mm,
        "long_axis": sizes.long_axis_mm,
        "attached_share": sizes.attached_share,
        "slice_mm": scan.spacing[0],
    }


@cache
def ball_places(scans: Path) -> tuple[Volume, np.ndarray, Places]:
    scan = read_volume(scans / BALLS_IN)
    lungs = find_lungs(scan)
    return scan, lungs, Places(scan, lungs, np.random.default_rng(0))


def pasted_ball(scans: Path, kind: str, rng: np.random.Generator) -> tuple[Volume, Ball, float]:
    """A part of a real lung with a ball of 5 to 15 mm in it, that ball, and its volume."""
    (scan, lungs, places), (place, densities, core_share) = ball_places(scans), KINDS[kind]
    diameter = rng.uniform(5, 15)
    ball = Ball(places.draw(place, diameter / 2), diameter, rng.uniform(*densities), core_share)
    part, own_lungs = cut_out(scan, ball.point), lungs[box_around(scan, ball.point, 30)]
    return part, ball, paste(part, own_lungs, ball, blur_mm=rng.uniform(0.3, 0.7))


def balls(data: Path, scans: Path) -> None:
    """A ball in the wall has lost part of its short axis, so there the long one is judged."""
    rng, rows = np.random.default_rng(1), []
    for kind, thickness, _ in product(KINDS, SLICES_MM, range(_BALLS_A_CELL)):
        part, ball, volume = pasted_ball(scans, kind, rng)
        found = measured(
            thickened(part, thickness, rng.random()), ball.point + rng.normal(0, 0.5, 3)
        )
        diameter = found["long_axis" if kind == "on the wall" else "diameter"]
        errors = found["density"] / volume - 1, diameter - ball.diameter, found["mask"] / volume - 1
        rows.append([kind, thickness, *errors])
    table = pd.DataFrame(rows, columns=["kind", "slice_mm", "volume", "diameter", "voxels"])

    def figures(own: pd.DataFrame) -> pd.Series:
        return pd.Series(
            {
                "balls": len(own),
                "volume: bias": own["volume"].median(),
                "median error": own["volume"].abs().median(),
                "within 12%": (own["volume"].abs() <= 0.12).mean(),
                "diameter: median error": own["diameter"].abs().median(),
                "outline's voxels: median error": own["voxels"].abs().median(),
            }
        )

    print(table.groupby("kind", sort=False).apply(figures).round(3).to_string())
    print(table.query("kind == 'solid'").groupby("slice_mm").apply(figures).round(3).to_string())


def findings(scan: Volume) -> np.ndarray:
    """The points of what `detect` lists."""
    searched = search_visit(list_visits(scan)[0], as_detector(None))
    return np.array([finding.point for finding in searched.findings])


def is_whole_nodule(scan: Volume, point: np.ndarray) -> bool:
    """Of 3 mm or more, not doubted by the outliner, and well inside the scan."""
    lesion = lesion_at(scan, point)
    patch, diameter = outlined_patch(lesion), measure_by_density(lesion).mean_diameter_mm
    height = scan.to_index(point)[0] * scan.spacing[0]
    room = min(height, len(scan.array) * scan.spacing[0] - height) - diameter / 2
    return (
        3 <= diameter <= 30 and room > 7 and not (measure(lesion).is_doubtful or patch.is_cut_off())
    )


def rescanned(part: Volume, point: np.ndarray, rng: np.random.Generator) -> dict[str, Volume]:
    """Other scans of one nodule, by what was done to it."""
    soft = replace(part, array=ndimage.gaussian_filter(part.array, (0, 1, 1)))
    return {
        **{f"slices of {mm} mm": thickened(part, mm, rng.random()) for mm in (2, 3.2, 5)},
        "80 HU of noise": noisy(part, 80, rng),
        "turned": turned(part, point, rng),
        "turned, softer, 40 HU": noisy(turned(soft, point, rng), 40, rng),
        "turned, 2.5 mm, 40 HU": noisy(
            thickened(turned(part, point, rng), 2.5, rng.random()), 40, rng
        ),
    }


def repeated(part: Volume, point: np.ndarray, others: dict[str, Volume]) -> Iterator[dict]:
    """For each other scan, its measures beside the first one's. Each click is a little off."""
    rng, first = np.random.default_rng(0), measured(part, point)
    is_subsolid = nodule_traits([lesion_at(part, point)])["texture"][0] != "solid"
    for how, other in others.items():
        again = measured(other, point + rng.normal(0, 0.4, 3))
        of_first = {f"first_{name}": value for name, value in first.items()}
        yield {"how": how, "is_subsolid": is_subsolid, **of_first, **again}


@cache
def real_repeats(data: Path, scans: Path) -> pd.DataFrame:
    """RIDER's nodules were seen while the method was built."""
    marks = pd.read_csv(data / "chests/nodules.csv")
    rows = []
    for seed, name in enumerate(("RIDER-0117", *THIN_SCANS), 2):
        rng = np.random.default_rng(seed)
        scan, marked = read_volume(scans / name), marks[marks["patient"] == name]
        points = marked[POINT].to_numpy() if len(marked) else findings(scan)
        for number, point in enumerate(points):
            if is_whole_nodule(scan, point):
                part = cut_out(scan, point)
                found = repeated(part, point, rescanned(part, point, rng))
                rows += [row | {"nodule": f"{name} {number}"} for row in found]
    thin, *thick = (read_volume(scans / name) for name in RECONSTRUCTIONS)
    for number, point in enumerate(findings(thin)):
        if is_whole_nodule(thin, point):
            others = {f"reconstruction {at}": each for at, each in enumerate(thick, 2)}
            rows += [row | {"nodule": f"A042359 {number}"} for row in repeated(thin, point, others)]
    return pd.DataFrame(rows)


def real(data: Path, scans: Path) -> None:
    table = real_repeats(data, scans)
    for way in ("density", "mask"):
        table[f"{way}: over 25%"] = (table[way] / table[f"first_{way}"] - 1).abs() > 0.25
    counts = {"nodule": "size", "density: over 25%": "sum", "mask: over 25%": "sum"}
    for title, own in {"all": table, "from 5 mm": table.query("first_diameter >= 5")}.items():
        print(f"{title}:\n{own.groupby('how', sort=False).agg(counts).to_string()}\n")
    shown = ["nodule", "first_diameter", "first_density", "density", "first_mask", "mask"]
    print(table[table["how"].str.startswith("recon")][shown].round(1).to_string(), "\n")


def all_repeats(data: Path, scans: Path) -> pd.DataFrame:
    """Few real nodules are subsolid or on the wall, so balls of those kinds are added."""
    rng, rows = np.random.default_rng(3), []
    for kind, number in product(
        ("on the wall", "on a vessel", "non-solid", "part-solid"), range(12)
    ):
        part, ball, _ = pasted_ball(scans, kind, rng)
        found = repeated(part, ball.point, rescanned(part, ball.point, rng))
        rows += [row | {"nodule": f"{kind} {number}"} for row in found]
    return pd.concat([real_repeats(data, scans), pd.DataFrame(rows)], ignore_index=True)


def errors(data: Path, scans: Path) -> None:
    table = all_repeats(data, scans)
    terms = np.array([_squared_terms(row) for row in table.to_dict("records")])
    folds = pd.factorize(table["nodule"])[0] % 5
    for way in ("density", "mask"):
        changes = np.log(table[way] / table[f"first_{way}"]).to_numpy()
        limits = np.zeros(len(table))
        for fold in range(5):
            coefficients = _fitted(terms[folds != fold], changes[folds != fold])
            limits[folds == fold] = 1.96 * np.sqrt(terms[folds == fold] @ coefficients**2)
        print(f"{way}: {_fitted(terms, changes).round(3).tolist()}; ", end="")
        print(f"{np.mean(np.abs(changes) <= limits):.1%} of {len(table)} repeats of ", end="")
        print(f"{table['nodule'].nunique()} nodules are within their limit, in five folds")
        is_held = pd.Series(np.abs(changes) <= limits).groupby(table["how"], sort=False)
        print(is_held.agg(["sum", "size"]).T.to_string())

    print("The least growth that two such scans could show of a free solid nodule, as it ships:")
    limits = {
        f"{thickness} mm slices": {
            mm: np.expm1(1.96 * np.sqrt(2) * volume_error(mm, thickness)) for mm in (4, 6, 10, 20)
        }
        for thickness in (1, 2.5, 5)
    }
    print(pd.DataFrame(limits).round(2).to_string())


def _squared_terms(row: dict) -> np.ndarray:
    """Summed over both of the scans."""
    names = "diameter", "slice_mm", "attached_share"
    both = ([row[prefix + name] for name in names] for prefix in ("first_", ""))
    return sum(error_terms(*each, row["is_subsolid"]) ** 2 for each in both)


def _fitted(terms: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """By a Laplace law's likelihood, which outliers sway little. Then widened to hold 95%."""

    def loss(logarithms: np.ndarray) -> float:
        deviations = np.sqrt(terms @ np.exp(2 * logarithms))
        return np.mean(np.abs(changes) / deviations + np.log(deviations))

    # Without a floor, large nodules would seem to be measured without any error.
    bounds = [(np.log(0.01), 1), *[(-9, 2)] * (terms.shape[1] - 1)]
    shape = np.exp(minimize(loss, np.full(terms.shape[1], -3.0), bounds=bounds).x)
    return shape * np.percentile(np.abs(changes) / np.sqrt(terms @ shape**2), 95) / 1.96


def main() -> None:
    parts = {"balls": balls, "real": real, "errors": errors}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scans", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.data, options.scans)


if __name__ == "__main__":
    main()
