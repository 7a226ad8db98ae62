"""A nodule's size from its densities.

Blur moves density about, but keeps its sum. So the sum of each voxel's excess over the lung hardly
depends on the slices or the kernel, as a count of voxels does. An outline only says where to sum.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import pdist, squareform
from skimage.measure import find_contours

from featurekit._core.patches import LUNG_HU, largest_piece
from featurekit._core.volumes import Volume
from featurekit.preprocessing._wall import SCANNER_BLUR_MM, wall_shares

SOFT_TISSUE_HU = 30
_RIM_MM = 1.5  # How far blur carries density beyond an outline.
_MARGIN_MM = 9  # Of lung and wall around the outline, from which their densities are taken.
_SMOOTHING_MM = 0.5  # The standard deviation of a Gaussian.
_FAINTEST_HU = 60  # The least contrast with the lung that a nodule is taken to have.
_LIGHTEST_MG = 0.01
_CORE_SHARE = 0.25  # The core's density is the one that this share of the nodule exceeds.
_GLASS_SHARE = 0.6  # The same for the ground glass of a subsolid one, which may have a solid core.
_SHARP_RADIUS_MM = 12  # Blur does as little to the core of any larger ball.
# A contrast, as a share of soft tissue's, and the one that is used in its place. Blur dims a small
# nodule more than it would a ball, so anything near soft tissue is taken to be that.
_SEEN_CONTRASTS = (0, 0.45, 0.7, 1.25, 1.6, 10)
_USED_CONTRASTS = (0, 0.45, 1.0, 1.0, 1.6, 10)
_FINEST_MM = 2  # The finest detail that thin slices show at its true density.
_GLASSY = (0.6, 0.75)  # Contrasts, from that of a surely subsolid nodule to a surely solid one's.
_NARROW = 0.7  # A part is narrow if it is thinner than this share of the nodule.
_WIDEST_VESSEL_MM = 8
_SOLID_HU = -300  # Half of the way from dense ground glass to soft tissue.


@dataclass(frozen=True)
class Sizes:
    """What a nodule's densities show of its size.

    Attributes
    ----------
    volume_mm3, mass_mg, excess_mg : float
        The last is by how much it is heavier than the lung that it displaces. A single slice has
        none of them, so they are NaN there.
    long_axis_mm, short_axis_mm : float
        In its widest axial slice, at half of its height above the lung: the longest line, and the
        width at a right angle to that.
    core_hu : float
        The density that its densest quarter exceeds, corrected for blur.
    solid_axis_mm : float
        The longest axial line in its largest part above -300 HU, or 0.
    attached_share : float
        The share of its surface that lies against a vessel or a wall.
    """

    volume_mm3: float
    mass_mg: float
    excess_mg: float
    long_axis_mm: float
    short_axis_mm: float
    core_hu: float
    solid_axis_mm: float
    attached_share: float

    @property
    def mean_diameter_mm(self) -> float:
        """The mean of both axes, by which guidelines go."""
        return (self.long_axis_mm + self.short_axis_mm) / 2


def sizes_by_density(scan: Volume, outline: np.ndarray) -> Sizes:
    """Measure the nodule that ``outline``, a mask on the scan's grid, roughly marks."""
    nodule = _Nodule.cut_from(scan, outline)
    volume = nodule.volume(nodule.likely_contrast())
    long_axis, short_axis = nodule.axes(volume)
    # Water has 1 mg in a cubic millimetre, and is 1000 HU denser than air.
    excess = max(float(nodule.excess.sum()) * nodule.voxel / 1000, _LIGHTEST_MG)
    mass = excess + volume * max(nodule.lung + 1000, 0) / 1000
    return Sizes(
        volume_mm3=np.nan if nodule.is_flat else volume,
        mass_mg=np.nan if nodule.is_flat else mass,
        excess_mg=np.nan if nodule.is_flat else excess,
        long_axis_mm=long_axis,
        short_axis_mm=short_axis,
        core_hu=float(nodule.lung + nodule.contrast),
        solid_axis_mm=min(nodule.solid_axis(), long_axis),
        attached_share=nodule.attached_share,
    )


@dataclass(frozen=True, eq=False)
class _Nodule:
    """``excess`` is how much denser than its ``lung`` the nodule makes each voxel."""

    excess: np.ndarray
    outline: np.ndarray
    lung: float
    spacing: np.ndarray
    attached_share: float

    @classmethod
    def cut_from(cls, scan: Volume, outline: np.ndarray) -> Self:
        """Take away the lung, any wall, and the vessels that run into the outline."""
        spacing = np.array(scan.spacing)
        box = _box_around(outline, np.maximum(np.ceil(_MARGIN_MM / spacing), 3))
        hu, outline = np.nan_to_num(scan.array[box].astype(np.float32), nan=-1000), outline[box]
        region = _widened(outline, spacing)
        smooth = _smoothed(hu, spacing)
        is_airy = ~region & (smooth < -500)
        lung = float(np.median(smooth[is_airy])) if is_airy.any() else LUNG_HU

        wall = wall_shares(smooth, outline, region, spacing, lung)
        tissue = SOFT_TISSUE_HU - lung
        excess = np.where(wall > 0.02, np.minimum(hu - lung, tissue) - wall * tissue, hu - lung)
        excess *= np.clip((0.95 - wall) / 0.25, 0, 1)  # Deep in the wall lie fat and ribs.

        smooth = _smoothed(excess, spacing)
        level = np.clip(np.percentile(smooth[outline], 75), _FAINTEST_HU, tissue)
        noise = 1.5 * np.median(np.abs(smooth[is_airy])) if is_airy.any() else 0
        outline = _without_vessels(outline, smooth > level / 2, spacing)
        region = _widened(outline, spacing)
        is_other = ~region & (smooth > max(0.3 * level, 3.5 * noise))
        is_near_other = _widened(is_other, spacing)
        is_clear = ~region & ~is_near_other & (wall < 0.02)
        if is_clear.sum() > 20:  # Small vessels make the lung's mean denser than its median.
            offset = float(excess[is_clear].mean())
            lung, excess = lung + offset, excess - offset * (1 - wall)

        # Next to a vessel, a voxel loses that vessel's density, but keeps the nodule's own blur.
        body = outline & (smooth > level / 2)
        own_blur = level * _blurred(body.astype(np.float32), spacing, 2 * SCANNER_BLUR_MM)
        is_shared = is_near_other & ~outline
        of_other = ndimage.grey_dilation(smooth * is_other, footprint=_rim(spacing))
        own = np.maximum(np.minimum(excess, own_blur), excess - of_other)
        excess[is_shared] = own[is_shared]
        inner = _box_around(region, np.ones(3))
        is_attached = (is_near_other | (wall > 0.5))[region & ~outline]
        attached_share = float(is_attached.sum() / max(is_attached.size, 1))
        return cls((excess * region)[inner], outline[inner], lung, spacing, attached_share)

    @property
    def is_flat(self) -> bool:
        return len(self.excess) == 1

    @property
    def voxel(self) -> float:
        """A voxel's volume. In a single slice, this and every other volume is an area."""
        return float(np.prod(self.spacing[1:] if self.is_flat else self.spacing))

    @cached_property
    def smooth(self) -> np.ndarray:
        return _smoothed(self.excess, self.spacing)

    @cached_property
    def contrast(self) -> float:
        """How much denser than the lung its core is, had the scanner not blurred it."""
        return self._contrast_of(_CORE_SHARE)

    def _contrast_of(self, share: float) -> float:
        """The contrast that this share of the nodule exceeds. It depends on the volume in turn."""
        volume = 0.7 * self.outline.sum() * self.voxel
        for _ in range(4):
            ball = self._ball(volume)
            shown = self._exceeded(ball.image, share * ball.volume)
            contrast = max(self._exceeded(self.smooth, share * volume) / shown, _FAINTEST_HU)
            volume = self.volume(contrast)
        return contrast

    def likely_contrast(self) -> float:
        """That of soft tissue, if the nodule's own is near enough to it. Otherwise its own."""
        if self.is_flat:
            return self.contrast
        soft_tissue = SOFT_TISSUE_HU - self.lung
        seen = self.contrast / soft_tissue
        diameter = np.cbrt(self.volume(soft_tissue) * 6 / np.pi)
        coarseness = np.hypot(self.spacing[0], _FINEST_MM) / diameter
        if seen < 1:  # A nodule that is hardly resolved gets the benefit of the doubt.
            seen = min(seen * max(coarseness + 0.5, 1), 1)
        contrast = soft_tissue * np.interp(seen, _SEEN_CONTRASTS, _USED_CONTRASTS)
        # A soft kernel dims a small solid nodule too, so only a large one is taken for glass.
        glassiness = np.interp(seen, _GLASSY, (1, 0)) * np.interp(coarseness, (0.3, 0.45), (1, 0))
        if glassiness:
            of_glass = min(self._contrast_of(_GLASS_SHARE), contrast)
            contrast += glassiness * (of_glass - contrast)
        return float(contrast)

    def volume(self, contrast: float) -> float:
        """The sum of each voxel's share of a nodule that has this contrast."""
        shares = self.excess / contrast
        # Calcium, or a vessel in ground glass, takes no more room for being dense.
        shares -= np.maximum(self.smooth / contrast - 1.15, 0)
        shares[self._interior] = 1
        return max(float(shares.sum()) * self.voxel, self.voxel / 2)

    def axes(self, volume: float) -> tuple[float, float]:
        """The long and the short axis at half height, less what blur does to those of a ball."""
        ball = self._ball(volume)
        axes = _axes_at(
            self.smooth, self._exceeded(self.smooth, _CORE_SHARE * volume) / 2, self.spacing
        )
        half = self._exceeded(ball.image, _CORE_SHARE * ball.volume) / 2
        seen = np.mean(_axes_at(ball.image, half, self.spacing))
        long_axis, short_axis = np.maximum(np.add(axes, ball.diameter - seen), self.spacing[1])
        return float(long_axis), float(short_axis)

    def solid_axis(self) -> float:
        is_solid = (self.smooth > _SOLID_HU - self.lung) & self.outline
        # Vessels cross ground glass too, and are thinner than a solid part.
        cores = ndimage.binary_opening(is_solid, np.ones((1, 3, 3), bool))
        if not cores.any():
            return 0.0
        near = ndimage.binary_dilation(largest_piece(cores), np.ones((1, 3, 3), bool))
        return _axes_at(self.smooth * near, _SOLID_HU - self.lung, self.spacing)[0]

    @cached_property
    def _interior(self) -> np.ndarray:
        """The voxels that are wholly nodule, whatever their density. A cavity is among them."""
        level = max(np.median(self.smooth[self.outline]), _FAINTEST_HU) / 2
        body = ndimage.binary_fill_holes(self.outline & (self.smooth > level), axes=(1, 2))
        return ~_widened(~body, self.spacing)

    @cached_property
    def _centre(self) -> np.ndarray:
        weights = np.maximum(self.smooth, 0) ** 2 + 1e-6 * self.outline
        return np.array(ndimage.center_of_mass(weights))

    def _exceeded(self, image: np.ndarray, volume: float) -> float:
        """The value that the image exceeds in this much of its volume."""
        ranked = np.sort(image, axis=None)[::-1]
        return float(np.interp(volume / self.voxel, np.arange(ranked.size), ranked))

    def _ball(self, volume: float) -> "_Ball":
        """What this scan would show of a ball of that volume, in the nodule's place."""
        radius = np.sqrt(volume / np.pi) if self.is_flat else np.cbrt(volume * 3 / (4 * np.pi))
        radius = float(np.clip(radius, 1, _SHARP_RADIUS_MM))
        reach = np.ceil((radius + 2.5) / self.spacing + 0.5).astype(int)
        z, y, x = (
            (np.arange(-count, count + 1) - (centre - round(centre))) * step
            for count, centre, step in zip(reach, self._centre, self.spacing, strict=True)
        )
        thickness, pixel, _ = self.spacing
        n_parts = 1 if self.is_flat else int(np.ceil(thickness / 0.5))
        parts = ((np.arange(n_parts) + 0.5) / n_parts - 0.5) * thickness
        heights = np.zeros(1) if self.is_flat else (z[:, None] + parts).ravel()
        distances = np.sqrt(heights[:, None, None] ** 2 + y[:, None] ** 2 + x**2, dtype=np.float32)
        shares = np.clip((radius - distances) / pixel + 0.5, 0, 1)
        shares = _blurred(shares, np.array([thickness / n_parts, *self.spacing[1:]]))
        image = _smoothed(shares.reshape(-1, n_parts, len(y), len(x)).mean(axis=1), self.spacing)
        volume = np.pi * radius**2 * (1 if self.is_flat else 4 / 3 * radius)
        return _Ball(image, 2 * radius, volume)


@dataclass(frozen=True, eq=False)
class _Ball:
    """The image of a ball whose contrast is 1."""

    image: np.ndarray
    diameter: float
    volume: float


def _without_vessels(outline: np.ndarray, is_dense: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The outline, less each narrow part that runs on beyond it. A lobe or a spicule ends there."""
    steps = np.minimum(spacing, _RIM_MM)
    depths = ndimage.distance_transform_edt(is_dense & outline, spacing)
    if not depths.any():
        return outline
    radius = min(_NARROW * depths.max(), _WIDEST_VESSEL_MM / 2)
    body = ndimage.distance_transform_edt(depths < radius, steps) <= radius + 0.3
    parts, _ = ndimage.label(is_dense & ~body)
    running_on = np.unique(parts[~_widened(outline, spacing)])
    is_vessel = np.isin(parts, running_on[running_on > 0])
    return outline & (body | ~_widened(is_vessel, spacing))


def _axes_at(image: np.ndarray, level: float, spacing: np.ndarray) -> tuple[float, float]:
    """In the slice with most above ``level``: the longest line, and the width across it."""
    is_above = image > level
    if not is_above.any():
        return 0.0, 0.0
    plane = image[(np.minimum(image, 2 * level) * is_above).sum(axis=(1, 2)).argmax()]
    points = max(find_contours(np.pad(plane, 1, constant_values=level - 1), level), key=len)
    points = points * spacing[1:]
    lengths = squareform(pdist(points))
    first, second = np.unravel_index(lengths.argmax(), lengths.shape)
    down, across = (points[first] - points[second]) / max(lengths.max(), 1e-9)
    return float(lengths.max()), float(np.ptp(points @ (across, -down)))


def _box_around(mask: np.ndarray, margins: np.ndarray) -> tuple[slice, ...]:
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    return tuple(
        slice(max(side.start - margin, 0), side.stop + margin)
        for side, margin in zip(box, margins.astype(int).tolist(), strict=True)
    )


def _widened(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return ndimage.binary_dilation(mask, _rim(spacing))


def _rim(spacing: np.ndarray) -> np.ndarray:
    """The voxels within the rim's width of one. Those of the next slice are, however thick."""
    steps = np.where(spacing < _RIM_MM, spacing, 0.6 * _RIM_MM)
    z, y, x = np.ogrid[tuple(slice(-count, count + 1) for count in (_RIM_MM // steps).astype(int))]
    return (z * steps[0]) ** 2 + (y * steps[1]) ** 2 + (x * steps[2]) ** 2 <= _RIM_MM**2 + 1e-6


def _blurred(image: np.ndarray, spacing: np.ndarray, mm: float = SCANNER_BLUR_MM) -> np.ndarray:
    return ndimage.gaussian_filter(image, mm / spacing, mode="nearest", truncate=3)


def _smoothed(image: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """With less noise, for every step but the sum."""
    return _blurred(image, spacing, _SMOOTHING_MM)
