"""Synthetic chest slices whose patients, lungs and nodules are known exactly.

Drawing is in coordinates that run from -1 to 1 across the slice. The class reaches the pixels
only through the lesions, which lie inside the lungs, and through the optional mark.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from featurekit._core.checks import check_choice, check_count
from featurekit._core.images import ArraySlice, Images
from featurekit.datasets._chest_phantoms import draw_chests
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._lesion_phantoms import draw_lesions

CLASSES = ("benign", "malignant", "normal")
_ANGLES = np.linspace(0, 2 * np.pi, 72, endpoint=False)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Phantoms(Dataset):
    """A ``Dataset`` that knows the truth: its ``lungs`` and ``nodules``, which no model sees."""

    lungs: Images
    nodules: Images

    def __init__(self, *, lungs: Images, nodules: Images, **dataset: Any) -> None:
        super().__init__(**dataset)
        vars(self).update(lungs=lungs, nodules=nodules)

    @property
    def masks(self) -> Images:
        """The masks that were given with ``replace``, or else the true lungs."""
        return super().masks or self.lungs


def make_phantoms(
    n_patients: int = 30,
    slices_per_patient: int = 4,
    *,
    size: int = 256,
    mark: bool = False,
    random_state: int | None = 0,
    unit: str = "slice",
) -> Any:
    """Draw chest-like slices of benign, malignant and normal patients, in turn.

    Each patient has their own body, lungs, vessels and scanner table. Benign patients have a few
    small, dense, round nodules. Malignant patients have one spiculated mass, which in half of
    them touches the chest wall or the hilum.

    Parameters
    ----------
    n_patients, slices_per_patient : int
        A patient's slices are neighbours, and alike.
    size : int
        Pixels a side, at least 32.
    mark : bool
        Plant a shortcut: a bright bar outside the body, in a corner that depends on the class.
    random_state : int or None
        The seed.
    unit : {"slice", "lesion", "scan"}
        With ``"lesion"``, each patient is a small volume with ``slices_per_patient`` nodules, all
        benign or all malignant, and a row is a nodule. ``save(folder)`` writes them as files.
        With ``"scan"``, each is a whole chest with vessels and that many nodules, and every second
        one has a mass too. The result has ``scans``, their ``marks`` and ``save(folder)``.

    Returns
    -------
    Dataset, or ChestPhantoms for scans
        With patient ids in ``groups``, the lungs and their lesions in ``masks``, and the lesions
        alone in ``nodules``.

    Examples
    --------
    >>> data = make_phantoms(3, 2, size=64)
    >>> data.images[0].shape, data.labels[::2].tolist()
    ((64, 64), ['benign', 'malignant', 'normal'])
    """
    check_count("n_patients", n_patients)
    check_count("slices_per_patient", slices_per_patient)
    check_count("size", size, 32)
    check_choice("unit", unit, ("slice", "lesion", "scan"))
    if unit != "slice":
        if mark or size != 256:
            raise ValueError("size and mark are for slices, not for lesions or scans")
        draw = draw_lesions if unit == "lesion" else draw_chests
        return draw(n_patients, slices_per_patient, random_state)
    drawn, labels, groups, paths = [], [], [], []
    for patient, seed in enumerate(np.random.SeedSequence(random_state).spawn(n_patients)):
        kind, name = patient % len(CLASSES), f"phantom-{patient:03d}"
        anatomy, disease, noise = seed.spawn(3)
        grain = np.random.default_rng(noise)
        for number in range(slices_per_patient):
            depth = (2 * number + 1) / slices_per_patient - 1
            pixels, lungs = _chest(np.random.default_rng(anatomy), grain, depth, size)
            lesions, level = _lesions(np.random.default_rng(disease), CLASSES[kind], lungs, depth)
            pixels[lesions > 0] = level
            if mark:
                corner = np.array([(-0.82, -0.9), (0.82, -0.9), (0.82, 0.9)][kind])
                _fill(pixels, corner + np.array([(-2, -1), (2, -1), (2, 1), (-2, 1)]) * 0.07, 255)
            drawn.append((_scan(pixels, grain), lungs, lesions))
            labels.append(CLASSES[kind])
            groups.append(name)
            paths.append(f"{CLASSES[kind]}/{name}-{number:02d}.png")
    images, true_lungs, nodules = (
        Images(map(ArraySlice, part)) for part in zip(*drawn, strict=True)
    )
    return Phantoms(
        images=images,
        labels=labels,
        groups=groups,
        paths=paths,
        lungs=true_lungs,
        group_source="phantom",
        nodules=nodules,
    )


def _chest(
    rng: np.random.Generator, grain: np.random.Generator, depth: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A healthy slice and its lungs. ``rng`` replays the patient, ``grain`` moves on."""
    pixels, lungs = np.zeros((2, size, size), np.uint8)
    air, tissue = rng.uniform(14, 30), rng.uniform(175, 205)
    centre = rng.uniform((-0.06, -0.12), (0.06, 0.02))
    half = rng.uniform((0.72, 0.52), (0.88, 0.64))
    pixels[:] = air
    _table(pixels, rng, centre + half * (0, 1.08), air)
    _fill(pixels, _blob(rng, centre, half * (1 + 0.015 * depth), 0.012), tissue - 25)
    _fill(pixels, _blob(rng, centre, half * 0.93, 0.008), tissue)
    for angle in _ANGLES[::6] + rng.uniform(0, 0.5) + 0.12 * depth:
        _fill(pixels, _blob(rng, centre + half * 0.87 * _unit(angle), (0.025, 0.02)), 245)
    _fill(pixels, _blob(rng, centre + half * (0, 0.55), (0.075, 0.085), 0.04), 240)

    for side in (-1, 1):
        radii = half * rng.uniform((0.3, 0.6), (0.33, 0.68)) * (1 + 0.05 * depth)
        _fill(lungs, _blob(rng, centre + half * (0.45 * side, 0), radii, 0.02), 255)
    heart = half * rng.uniform((0.18, 0.28), (0.25, 0.36)) * (1 + 0.12 * depth)
    _fill(lungs, _blob(rng, centre + half * (rng.uniform(0, 0.07), -0.2), heart, 0.02), 0)

    inside = np.full_like(pixels, air + rng.uniform(18, 32))
    for side in (-1, 1):
        hilum = centre + half * (0.2 * side, 0.08)
        for angle in np.linspace(-1.3, 1.3, 6) + rng.normal(0, 0.15, 6) + 0.2 * depth:
            steps = 0.07 * _unit(angle + rng.normal(0, 0.3, 6).cumsum()) * (side, 1)
            _line(inside, hilum + steps.cumsum(axis=0), tissue * rng.uniform(0.45, 0.65), 0.004)
        for spot in centre + half * grain.uniform((0.2, -0.6), (0.75, 0.6), (9, 2)) * (side, 1):
            _fill(inside, spot + grain.uniform(0.004, 0.011) * _unit(_ANGLES[::9]), tissue * 0.7)
    return np.where(lungs > 0, inside, pixels), lungs


def _table(pixels: np.ndarray, rng: np.random.Generator, top: np.ndarray, air: float) -> None:
    """The table and the folds of a sheet, which stay put through a scan."""
    x = np.linspace(-1, 1, 24)
    width, curve = rng.uniform(0.65, 0.95), rng.uniform(0.04, 0.2)
    for drop in rng.uniform((0.02, 0.04), (0.08, 0.12)).cumsum():
        shell = top + np.column_stack([x * width, drop - curve * x**2])
        _line(pixels, shell, rng.uniform(120, 190), 0.008)
    for side in (-1, 1, -1, 1):
        start = rng.uniform((0.8, -0.6), (0.95, 0.5)) * (side, 1)
        fold = start + rng.normal((0, 0.06), 0.025, (6, 2)).cumsum(axis=0)
        _line(pixels, fold, air + rng.uniform(25, 50), 0.006)


def _lesions(
    rng: np.random.Generator, label: str, lungs: np.ndarray, depth: float
) -> tuple[np.ndarray, float]:
    """The lesions of one slice, and their grey level."""
    lesions = np.zeros_like(lungs)
    if label == "normal":
        return lesions, 0
    size = len(lungs)
    clearance = cv2.distanceTransform(lungs, cv2.DIST_L2, 3) * 2 / size

    def place(least: float, most: float) -> np.ndarray:
        """The point nearest to a random one that lies this far inside the lungs."""
        least = min(least, float(clearance.max()))
        allowed = (clearance >= least) & (clearance <= max(most, least + 2 / size))
        points = (np.argwhere(allowed)[:, ::-1] + 0.5) * 2 / size - 1
        target = rng.uniform((0.12, -0.35), (0.62, 0.25)) * (rng.choice([-1, 1]), 1)
        return points[np.square(points - target).sum(axis=1).argmin()]

    shrink = np.sqrt(1 - 0.4 * depth**2)
    if label == "benign":
        for radius in rng.uniform(0.032, 0.052, rng.integers(2, 5)):
            _fill(lesions, _blob(rng, place(radius + 0.04, 1), radius * shrink), 255)
        return lesions & lungs, rng.uniform(215, 245)
    radius = rng.uniform(0.085, 0.125)
    attached = rng.random() < 0.5
    centre = place(0.55 * radius, 0.7 * radius) if attached else place(radius + 0.05, 1)
    _fill(lesions, _blob(rng, centre, radius * shrink, 0.06), 255)
    for angle in rng.uniform(0, 2 * np.pi, 10) + 0.3 * depth:
        reach = radius * shrink * rng.uniform(1.2, 1.6)
        _line(lesions, np.array([centre, centre + reach * _unit(angle)]), 255, 0.004)
    return lesions & lungs, rng.uniform(175, 205)


def _scan(pixels: np.ndarray, grain: np.random.Generator) -> np.ndarray:
    """Blur and noise, as a scanner adds them."""
    soft = cv2.GaussianBlur(pixels, (0, 0), 0.4 + len(pixels) / 768)
    return np.clip(soft + 4 * grain.standard_normal(soft.shape, np.float32), 0, 255).astype("u1")


def _unit(angle: float | np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def _blob(
    rng: np.random.Generator,
    centre: np.ndarray,
    radii: float | tuple[float, float] | np.ndarray,
    roughness: float = 0,
) -> np.ndarray:
    """The outline of an ellipse, with random waves of relative height ``roughness``."""
    if not roughness:
        return centre + _unit(_ANGLES[::3]) * radii
    waves = np.cos(np.outer(_ANGLES, np.arange(2, 6)) + rng.uniform(0, 2 * np.pi, 4))
    return centre + _unit(_ANGLES) * radii * (1 + waves @ rng.normal(0, roughness, (4, 1)))


def _sixteenths(canvas: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    return [np.rint((points + 1) * 8 * len(canvas) - 8).astype(np.int32)]


def _fill(canvas: np.ndarray, outline: np.ndarray, level: float) -> None:
    cv2.fillPoly(canvas, _sixteenths(canvas, outline), (int(level),), shift=4)


def _line(canvas: np.ndarray, points: np.ndarray, level: float, width: float) -> None:
    thickness = max(1, round(width * len(canvas) / 2))
    cv2.polylines(canvas, _sixteenths(canvas, points), False, (int(level),), thickness, shift=4)
