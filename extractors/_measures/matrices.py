"""What the families of texture share: each voxel's neighbours, and stacks of sparse matrices.

A nodule has few voxels, so the time goes on calls and not on arithmetic. All directions are
therefore handled at once.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

# One of each opposite pair among a voxel's 26 neighbours. The first four lie in its slice.
_DIRECTIONS = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])


class Neighbours(NamedTuple):
    """For the n voxels that are not 0: their flat indices, their levels, and their neighbours'.

    ``ahead`` and ``behind`` are (directions, n), and lie ``steps`` further on and further back.
    """

    where: np.ndarray
    steps: np.ndarray
    own: np.ndarray
    ahead: np.ndarray
    behind: np.ndarray

    @classmethod
    def of(cls, padded: np.ndarray, is_flat: bool = False) -> Self:
        """``padded`` has a border of zeros."""
        flat, (_, rows, columns) = padded.ravel(), padded.shape
        where = flat.nonzero()[0]
        steps = _DIRECTIONS[: 4 if is_flat else 13] @ (rows * columns, columns, 1)
        ahead, behind = (flat.take(where + by[:, None]) for by in (steps, -steps))
        return cls(where, steps, flat[where], ahead, behind)


class Matrices(NamedTuple):
    """The filled cells of some matrices, in order of ``matrix``, row ``i`` and column ``j``.

    Each matrix begins at one of ``starts``. ``p`` is a cell's share of its matrix's ``total``.
    """

    matrix: np.ndarray
    i: np.ndarray
    j: np.ndarray
    p: np.ndarray
    starts: np.ndarray
    totals: np.ndarray

    @classmethod
    def of(cls, i: np.ndarray, j: np.ndarray, merge: bool = False) -> Self:
        """One matrix for each row of ``j``, whose zeros do not count. No row is all zeros.

        With ``merge``, their sum is one more matrix.
        """
        # Cells are numbered by their bits, since shifting is far quicker than dividing.
        j_bits = int(j.max()).bit_length()
        bits, n = j_bits + int(i.max()).bit_length(), len(j)
        kind: Any = np.int32 if bits < 27 else np.int64
        keys: Any = i.astype(kind, copy=False) << j_bits | j.astype(kind, copy=False)
        parts = [keys | np.arange(n, dtype=kind)[:, None] << bits]
        keys = np.concatenate([*parts, keys | n << bits] if merge else parts, axis=None)
        keys.sort()
        ends = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        keys, counts = keys[ends[:-1]].astype(np.intp), ends[1:] - ends[:-1]
        filled = keys & (1 << j_bits) - 1 > 0
        keys, counts = keys[filled], counts[filled]
        matrix, cell = keys >> bits, keys & (1 << bits) - 1
        starts = matrix.searchsorted(np.arange(n + merge))
        totals = np.add.reduceat(counts, starts)
        i, j = cell >> j_bits, cell & (1 << j_bits) - 1
        return cls(matrix, i, j, counts / totals[matrix], starts, totals)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """For each matrix, the mean of ``values`` (..., cells) under its shares."""
        return np.add.reduceat(values * self.p, self.starts, axis=-1)

    def shares(self, of: np.ndarray, width: int = 0) -> np.ndarray:
        """For each matrix, the distribution of a whole number that each cell has."""
        n, width = len(self.starts), width or int(of.max()) + 1
        return np.bincount(self.matrix * width + of, self.p, n * width).reshape(n, width)


def over_directions(family: str, features: Mapping[str, np.ndarray]) -> dict[str, float]:
    """From values for each direction and then the merged matrix: their mean, and that last one."""
    table = np.array(list(features.values()))
    columns = {"avg": table[:, :-1].mean(axis=1), "comb": table[:, -1]}
    return {
        f"{family}_{tag}_3D_{way}": value
        for way, values in columns.items()
        for tag, value in zip(features, values.tolist(), strict=True)
    }


def entropy(shares: np.ndarray) -> np.ndarray:
    """In bits, along the last axis."""
    return -np.vecdot(shares, np.log2(np.where(shares > 0, shares, 1)))
