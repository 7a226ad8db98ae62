"""What the benchmarks of volumes and growth share: balls to paste, and other ways to scan."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from featurekit.datasets import Volume

GLASS_HU = (-650, -400)


@dataclass(frozen=True)
class Ball:
    """``core_share`` is the diameter of a solid core, as a share of the ball's."""

    point: np.ndarray
    diameter: float
    hu: float
    core_share: float = 0


def box_around(scan: Volume, point: np.ndarray, reach_mm: float) -> tuple[slice, ...]:
    centre, reach = scan.to_index(point), reach_mm / np.array(scan.spacing)
    first = np.maximum(centre - reach, 0).astype(int)
    return tuple(map(slice, first, (centre + reach + 2).astype(int)))


def paste(scan: Volume, lungs: np.ndarray, ball: Ball, blur_mm: float) -> float:
    """Draw a ball into a scan of floats. Return its volume, less any part in the chest wall."""
    box = box_around(scan, ball.point, ball.diameter / 2 + 4)
    part, spacing = scan.crop(box), np.array(scan.spacing)
    hu, is_lung = part.array, lungs[box] > 0
    lung = np.median(hu[is_lung])
    # Vessels stay in ground glass, and the wall stays as it is.
    tissue = np.clip((ndimage.gaussian_filter(hu, 0.3 / spacing) - lung) / (-50 - lung), None, 1)
    shares = _ball_shares(part, ball.point, ball.diameter, blur_mm)
    if ball.hu < -200:
        hu += shares * (1 - tissue) * (ball.hu - lung)
        core = _ball_shares(part, ball.point, ball.core_share * ball.diameter, blur_mm)
        hu += core * (30 - hu) * (ball.core_share > 0)
    else:  # The scan keeps its own noise.
        hu += shares * (ball.hu - np.minimum(ndimage.gaussian_filter(hu, 0.3 / spacing), ball.hu))
    scan.array[box] = hu
    is_at_edge = ndimage.distance_transform_edt(np.pad(is_lung, 1, "edge"), spacing) < 2.5
    wall = np.maximum(tissue, 0) * is_at_edge[1:-1, 1:-1, 1:-1] * (not is_lung.all())
    return float((shares * (1 - wall)).sum() * spacing.prod())


def _ball_shares(part: Volume, point: np.ndarray, diameter: float, blur_mm: float) -> np.ndarray:
    """Each voxel's share of the ball, from 27 points in it, and then blurred."""
    indices = np.moveaxis(np.indices(part.array.shape), 0, -1)
    offsets = (part.to_patient(indices) - point).astype(np.float32)
    shares = np.zeros(part.array.shape, np.float32)
    for step in np.argwhere(np.ones((3, 3, 3))):
        moved = offsets + (part.affine[:3, :3] @ (step - 1) / 3).astype(np.float32)
        shares += np.einsum("...i,...i", moved, moved) < (diameter / 2) ** 2
    return ndimage.gaussian_filter(shares / 27, blur_mm / np.array(part.spacing))


def thickened(scan: Volume, thickness: float, phase: float = 0) -> Volume:
    """With slices that are each the mean over ``thickness`` mm. They begin ``phase`` slices in."""
    ratio = thickness / scan.spacing[0]
    if ratio < 1.01:
        return scan
    starts = np.arange(phase * ratio, len(scan.array) - ratio, ratio)[:, None]
    own = np.arange(len(scan.array))
    overlaps = np.clip(np.minimum(own + 1, starts + ratio) - np.maximum(own, starts), 0, None)
    array = np.tensordot((overlaps / ratio).astype(np.float32), scan.array, 1)
    to_thin = np.diag([ratio, 1, 1, 1])
    to_thin[0, 3] = starts[0, 0] + ratio / 2 - 0.5
    return Volume(array, scan.affine @ to_thin)


def noisy(scan: Volume, hu: float, rng: np.random.Generator) -> Volume:
    """With noise of this standard deviation, in which neighbouring pixels are alike, as in CT."""
    noise = rng.standard_normal(scan.array.shape, np.float32)
    noise = ndimage.gaussian_filter(noise, (0, 0.6, 0.6))
    return replace(scan, array=scan.array + noise * np.float32(hu / noise.std()))


def turned(scan: Volume, point: np.ndarray, rng: np.random.Generator) -> Volume:
    """Turned about a point by up to 15 degrees around each axis, on the same grid."""
    turn = Rotation.from_euler("xyz", rng.uniform(-15, 15, 3), degrees=True).as_matrix()
    matrix = np.linalg.solve(scan.affine[:3, :3], turn @ scan.affine[:3, :3])
    centre = scan.to_index(point)
    array = ndimage.affine_transform(
        scan.array, matrix, centre - matrix @ centre, output=np.float32, order=1, mode="nearest"
    )
    return replace(scan, array=array)


class Places:
    """Points in a scan's lungs, by how far they lie from the wall and from vessels."""

    def __init__(self, scan: Volume, lungs: np.ndarray, rng: np.random.Generator) -> None:
        steps = np.maximum(np.round(1.5 / np.array(scan.spacing)), 1).astype(int)
        every = tuple(slice(None, None, step) for step in steps)
        spacing = steps * scan.spacing
        is_lung = lungs[every] > 0
        hu = ndimage.gaussian_filter(scan.array[every].astype(np.float32), 0.6)
        voxels = rng.permutation(np.argwhere(is_lung))[:100_000]
        self.points = scan.to_patient(voxels * steps + rng.uniform(-0.5, 0.5, voxels.shape))
        self.to_wall = ndimage.distance_transform_edt(is_lung, spacing)[*voxels.T] - 0.75
        is_vessel = is_lung & (hu > -450) & ndimage.binary_erosion(is_lung, iterations=3)
        self.to_vessel = ndimage.distance_transform_edt(~is_vessel, spacing)[*voxels.T]
        heights = voxels[:, 0] * spacing[0]
        self.is_in_view = (heights > 20) & (heights < len(is_lung) * spacing[0] - 20)
        self.rng = rng

    def draw(self, place: str, radius: float) -> np.ndarray:
        """The centre of a ball that is ``free``, ``on a vessel`` or ``on the wall``."""
        is_off_wall, is_off_vessels = self.to_wall > radius + 4, self.to_vessel > radius + 1
        fits = {
            "free": is_off_wall & is_off_vessels,
            "on a vessel": is_off_wall & (np.abs(self.to_vessel / radius - 0.8) < 0.3),
            "on the wall": is_off_vessels & (np.abs(self.to_wall / radius - 0.6) < 0.3),
        }[place]
        return self.rng.choice(self.points[fits & self.is_in_view])
