"""From a few healthy chests, endless sick and partial ones. The image changes; the labels stay.

All of it is in JAX, so that it runs where the network does. Lengths are in millimetres, along
(z, y, x), from the middle of the example.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from featurekit.detection._lungs import EXAMPLE_SHAPE, STEP_MM

SOURCE_MM = 4
_AIR = -1024.0


class Chests(NamedTuple):
    """Labelled chests, padded to one size, with each one's own shape and the index of its lungs."""

    arrays: np.ndarray
    shapes: np.ndarray
    centres: np.ndarray

    @classmethod
    def of(cls, chests: Sequence[np.ndarray]) -> "Chests":
        shapes = np.array([chest.shape[:3] for chest in chests])
        arrays = np.zeros((len(chests), *shapes.max(axis=0), 4), np.int16)
        for array, chest, shape in zip(arrays, chests, shapes, strict=True):
            array[tuple(map(slice, shape))] = chest
        lungs = [np.argwhere(chest[..., 1] + chest[..., 2] > 50) for chest in chests]
        return cls(arrays, shapes, np.array([(at.min(0) + at.max(0)) / 2 for at in lungs]))


class Example(NamedTuple):
    """What the network is shown, and what it should answer."""

    hu: jax.Array
    #: Each voxel's shares of background, right lung and left lung.
    shares: jax.Array
    #: Each voxel's place in the patient, from the lungs' middle.
    places: jax.Array


class _Anatomy(NamedTuple):
    """Each voxel's share of each part, and its place in the patient, from the lungs' middle."""

    right: jax.Array
    left: jax.Array
    body: jax.Array
    places: jax.Array
    #: The lungs and one voxel more. A disease that stopped at the label would leave a dark rim.
    near: jax.Array

    @property
    def lungs(self) -> jax.Array:
        return self.right + self.left


class _Dice:
    """Random numbers from one key."""

    def __init__(self, key: jax.Array) -> None:
        self._key, numbers = jax.random.split(key)
        self._numbers, self._used = jax.random.uniform(numbers, (512,)), 0

    def between(self, low: float, high: float, count: int | None = None) -> jax.Array:
        start, self._used = self._used, self._used + (count or 1)
        drawn = self._numbers[start : self._used] if count else self._numbers[start]
        assert self._used <= len(self._numbers)
        return low + (high - low) * drawn

    def chance(self, probability: float) -> jax.Array:
        return self.between(0, 1) < probability

    def field(self, size_mm: float) -> jax.Array:
        """Noise of about unit strength, whose lumps are of that size."""
        self._key, key = jax.random.split(self._key)
        coarse = [max(3, round(side * STEP_MM / size_mm)) for side in EXAMPLE_SHAPE]
        return jax.image.resize(jax.random.normal(key, coarse), EXAMPLE_SHAPE, "cubic")

    def place(self, weights: jax.Array, places: jax.Array) -> jax.Array:
        """One of the places, with a chance in proportion to its weight."""
        totals = jnp.cumsum(weights[::2, ::2, ::2].ravel() + 1e-12)
        at = jnp.sum(totals < self.between(0, 1) * totals[-1])
        return places[::2, ::2, ::2].reshape(-1, 3)[at]


def example(chests: Chests, key: jax.Array) -> Example:
    """A chest, placed and warped anew, with some diseases, and perhaps only partly in view."""
    dice = _Dice(key)
    is_upside_down = dice.chance(0.2)
    turn = jnp.where(dice.chance(0.25), dice.between(-np.pi, np.pi), dice.between(-0.3, 0.3))
    hu, anatomy = _placed(chests, is_upside_down, turn, dice)
    for edit in (_with_dense_lung, _with_masses, _with_gas, _with_surroundings, _as_scanned):
        hu = edit(hu, anatomy, dice)
    is_seen, shift = _field_of_view(dice)
    right, left = anatomy.right * is_seen, anatomy.left * is_seen
    hu, shares = jnp.where(is_seen, hu, _AIR), jnp.stack([1 - right - left, right, left], axis=-1)
    hu, shares, places = (jnp.roll(each, shift, axis=2) for each in (hu, shares, anatomy.places))
    return Example(hu, shares, places)


def _grid() -> jax.Array:
    return (
        jnp.moveaxis(jnp.indices(EXAMPLE_SHAPE), 0, -1) - (np.array(EXAMPLE_SHAPE) - 1) / 2
    ) * STEP_MM


def _placed(
    chests: Chests, is_upside_down: jax.Array, turn: jax.Array, dice: _Dice
) -> tuple[jax.Array, _Anatomy]:
    """Never mirrored from right to left, since the sides are to be learnt."""
    at = dice.between(0, len(chests.arrays)).astype(int)
    shrinking = jnp.where(dice.chance(0.08), dice.between(1.2, 1.7), dice.between(0.92, 1.15))
    z, y, x = jnp.moveaxis(_grid() + dice.between(-1, 1, 3) * np.array([24, 24, 32]), -1, 0)
    z = jnp.where(is_upside_down, -z, z) + dice.chance(0.06) * dice.between(-250, 250)
    y += dice.chance(0.1) * dice.between(0, 130)  # To show the table.
    y, x = y * jnp.cos(turn) - x * jnp.sin(turn), y * jnp.sin(turn) + x * jnp.cos(turn)
    skew = jnp.eye(3) + dice.between(-0.13, 0.13, 9).reshape(3, 3)
    places = (jnp.stack([z, y, x], axis=-1)[..., None] * skew).sum(axis=-2) * shrinking
    for size_mm, reach_mm in ((110, 13), (45, 4)):
        warp = jnp.stack([dice.field(size_mm) for _ in range(3)], axis=-1)
        places += dice.between(0, 1) * reach_mm * warp

    indices, last = places / SOURCE_MM + chests.centres[at], chests.shapes[at] - 1
    is_inside = (indices > -0.5) & (indices < last + 0.5)
    # Beyond the ends of the scan there is nothing, or the body goes on as it ended.
    is_there = is_inside[..., 1:].all(axis=-1) & (is_inside[..., 0] | dice.chance(0.6))
    hu, *percents = _interpolated(chests.arrays, at, jnp.clip(indices, 0, last - 0.001))
    right, left, body = (percent / 100 * is_there for percent in percents)
    near = _widened(jnp.minimum(2 * (right + left), 1))
    return jnp.where(is_there, hu, _AIR), _Anatomy(right, left, body, places, near)


def _interpolated(arrays: np.ndarray, at: jax.Array, indices: jax.Array) -> jax.Array:
    """The four parts of one chest, linearly between its voxels."""
    corner = jnp.floor(indices)
    fractions = indices - corner
    _, depth, height, width, _ = arrays.shape
    strides = np.array([height * width, width, 1])
    first = at * depth * height * width + (corner.astype(int) * strides).sum(axis=-1)
    voxels, total = jnp.reshape(arrays, (-1, 4)), jnp.zeros(4)
    for step in np.array(list(product((0, 1), repeat=3))):
        weights = jnp.where(step, fractions, 1 - fractions).prod(axis=-1, keepdims=True)
        total += weights * voxels.at[first + step @ strides].get(mode="promise_in_bounds")
    return jnp.moveaxis(total, -1, 0)


def _widened(shares: jax.Array) -> jax.Array:
    """The most of each voxel and its neighbours."""
    for _ in range(3):
        padded = jnp.concatenate([shares[:1], shares, shares[-1:]])
        shares = jnp.maximum(shares, jnp.maximum(padded[:-2], padded[2:])).transpose(1, 2, 0)
    return shares


def _ramp(distances: jax.Array, width: jax.Array | float) -> jax.Array:
    """From 0 to 1, as ``distances`` pass zero."""
    return jnp.clip(distances / width + 0.5, 0, 1)


def _denser(hu: jax.Array, share: jax.Array, tissue: jax.Array) -> jax.Array:
    """With that share of each voxel's air replaced by tissue."""
    return hu + share * jnp.maximum(tissue - hu, 0) * (hu < -30)


def _with_dense_lung(hu: jax.Array, anatomy: _Anatomy, dice: _Dice) -> jax.Array:
    """Dense backs, patches of pneumonia, a collapsed lobe, a poor breath, and emphysema."""
    places, lumps = anatomy.places, dice.field(40) + 0.4 * dice.field(16)
    side = _widened(jnp.where(dice.chance(0.5), anatomy.right, anatomy.left))
    backs = _ramp(places[..., 1] - dice.between(-30, 70) + 6 * lumps, dice.between(6, 70))
    backs *= jnp.where(dice.chance(0.3), side, 1)
    patches = _ramp(lumps - dice.between(-0.3, 1.2), dice.between(0.2, 1.2))
    direction = dice.between(-1, 1, 3)
    along = (places * direction).sum(axis=-1) / jnp.linalg.norm(direction)
    lobe = side * _ramp(along - dice.between(0, 90) + 4 * lumps, 6)
    shares = [
        backs * jnp.minimum(dice.between(0.4, 1.3), 1) * dice.chance(0.22),
        patches * jnp.minimum(dice.between(0.3, 1.1), 1) * dice.chance(0.15),
        lobe * dice.chance(0.06),
        jnp.full(EXAMPLE_SHAPE, dice.between(0, 0.6) * dice.chance(0.15)),
    ]
    bullae = _ramp(dice.field(70) - dice.between(-0.5, 1.2), 0.3) * dice.chance(0.12)
    hu += bullae * anatomy.lungs * (-990 - hu) * (hu < -500)
    tissue = dice.between(0, 55) + dice.between(0, 12) * dice.field(12)
    return _denser(hu, jnp.stack(shares).max(axis=0) * anatomy.near, tissue)


def _with_masses(hu: jax.Array, anatomy: _Anatomy, dice: _Dice) -> jax.Array:
    """Up to three, of 16 to 110 mm: at the apex, at the hilum or anywhere. Some are hollow."""
    places, lungs = anatomy.places, anatomy.lungs
    heights = places[..., 0]
    top = jnp.where(lungs > 0.5, heights, -999).max()
    at_apex = lungs * (heights > top - 45)
    at_hilum = lungs * (jnp.abs(places[..., 2]) < 55) * (jnp.abs(heights - 15) < 60)
    lumps = dice.field(36) + 0.5 * dice.field(14)
    texture = dice.field(10) + dice.field(25)
    for probability in (0.75, 0.45, 0.3):
        kind = dice.between(0, 1)
        centre = dice.place(
            jnp.select([kind < 0.35, kind < 0.6], [at_apex, at_hilum], lungs), places
        )
        radius = dice.between(8, 55)
        distances = jnp.linalg.norm((places - centre) * dice.between(0.8, 1.25, 3), axis=-1)
        depths = radius * (1 + dice.between(0, 0.15) * lumps) - distances
        # It stays on its own side.
        own = jnp.where(centre[2] < 0, anatomy.left, anatomy.right) < 0.1
        share = _ramp(depths, dice.between(6, 11)) * own * dice.chance(probability)
        tissue = dice.between(5, 80) + dice.between(0, 10) * texture
        grown = hu + share * anatomy.near * (tissue - hu) * (hu < 140)
        # One that invades takes the place of the fat in the wall or in the mediastinum.
        invades = share * _widened(anatomy.near) * dice.chance(0.3)
        hu = jnp.where(grown > -300, _denser(grown, invades, tissue), grown)
        hollow = _ramp(depths - dice.between(5, 25), 6) * share * lungs * dice.chance(0.12)
        hu += hollow * (-980 - hu)
    return hu


def _with_gas(hu: jax.Array, anatomy: _Anatomy, dice: _Dice) -> jax.Array:
    """The stomach and loops of bowel, empty or mottled, up to the diaphragm."""
    places = anatomy.places
    is_deep = _widened(1 - anatomy.body) < 0.5
    room = is_deep * (anatomy.lungs < 0.03) * (hu < 200) * (hu > -200)
    mottle, bends = dice.field(9), dice.field(50)
    for _ in range(3):
        centre = dice.place(room * (places[..., 0] < -70), places)
        radii = dice.between(14, 40, 3).at[2].multiply(dice.between(1, 3))
        distances = jnp.linalg.norm((places - centre) / radii, axis=-1) + 0.15 * bends
        gas = _ramp(1 - distances, 0.15) * room * dice.chance(0.4) * (centre[0] < -70)
        stool = dice.between(-850, -400) + dice.between(40, 250) * mottle
        hu += gas * (jnp.clip(jnp.where(dice.chance(0.55), stool, -990), -1000, 40) - hu)
    return hu


def _with_surroundings(hu: jax.Array, anatomy: _Anatomy, dice: _Dice) -> jax.Array:
    """Blankets and supports of foam about the body; or all but the lungs masked away."""
    lumps = dice.field(90) - dice.between(-0.5, 1)
    foam = dice.between(-960, -700) + dice.between(0, 70) * dice.field(8)
    foam += (jnp.abs(lumps) < 0.07) * dice.between(0, 700)
    is_foam = (lumps > -0.07) & (anatomy.body < 0.5) & dice.chance(0.3)
    hu = jnp.where(is_foam, jnp.maximum(hu, foam), hu)
    kept = jnp.where(dice.chance(0.6), anatomy.near, anatomy.lungs)
    outside = jnp.where(dice.chance(0.7), _AIR, 0)
    return jnp.where(dice.chance(0.04), outside + kept * (hu - outside), hu)


def _as_scanned(hu: jax.Array, anatomy: _Anatomy, dice: _Dice) -> jax.Array:
    """With more fat or less, a contrast agent, thick slices, and noise."""
    hu += dice.between(0, 25) * dice.field(60) * (hu > -200)
    hu += dice.between(-0.5, 0.6) * jnp.clip(hu - 60, 0, 400)
    is_fat = (hu > -170) & (hu < -20) & (anatomy.near < 0.5)
    hu += is_fat * dice.chance(0.25) * dice.between(0, 1) * (20 - hu)
    padded = jnp.concatenate([hu[:1], hu, hu[-1:]])
    hu += dice.between(-0.15, 0.2) * (padded[:-2] + padded[2:] - 2 * hu)
    return hu + dice.between(-20, 20) + 25 * dice.between(0, 1) ** 2 * dice.field(STEP_MM)


def _field_of_view(dice: _Dice) -> tuple[jax.Array, jax.Array]:
    """All of it, or a circle, one side, a tight box or a slab; and the voxels to shift it by.

    One side is shifted towards the other, or its place in the example would give it away.
    """
    z, y, x = jnp.moveaxis(_grid(), -1, 0)
    radii = jnp.hypot(y - dice.between(-35, 25), x - dice.between(-30, 40))
    cuts = [
        (0.2, radii < dice.between(70, 170)),
        (0.2, (jnp.abs(y) < dice.between(85, 135)) & (jnp.abs(x) < dice.between(125, 175))),
        (0.22, jnp.abs(z - dice.between(-110, 110)) < dice.between(20, 150)),
    ]
    is_seen = jnp.stack([inside | ~dice.chance(share) for share, inside in cuts]).all(axis=0)
    side = jnp.where(dice.chance(0.5), 1, -1) * dice.chance(0.3)
    is_seen &= (side == 0) | (side * x < dice.between(-25, 35))
    return is_seen, side * dice.between(6, 25).astype(int)
