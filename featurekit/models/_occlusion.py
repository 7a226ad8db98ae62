"""From the margins of copies with one cell wiped, to a heat map."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

import numpy as np

Cell: TypeAlias = tuple[slice, slice]

_GRID = 4
#: How many of each round's cells are quartered for the next: 16 + 24 + 20 copies in all.
_REFINED = (6, 5, 0)


def occlusion_map(
    margins: Callable[[list[Cell]], np.ndarray], change: np.ndarray, frame: Cell
) -> np.ndarray:
    """Sum the rounds' maps. A cell that is not quartered keeps its values in later rounds."""
    total, latest = np.zeros((2, *change.shape), np.float32)
    cells = _divide(frame, _GRID)
    for n_refined in _REFINED:
        cells = [cell for cell in cells if change[cell].any()]
        found = margins([np.s_[:0, :0], *cells])
        drops = found[0] - found[1:]
        for cell, drop in zip(cells, drops, strict=True):
            latest[cell] = change[cell] * (drop / change[cell].sum())
        total += latest
        strongest = np.argsort(-np.abs(drops), kind="stable")[:n_refined]
        cells = [quarter for i in strongest for quarter in _divide(cells[i], 2)]
    return total


def class_margins(scores: np.ndarray) -> np.ndarray:
    """Each class's lead over the mean, on a scale that neither jumps nor saturates."""
    n = scores.shape[1]
    votes = np.rint(scores)
    rest = scores - votes
    if (scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-4):
        scores = np.log(np.maximum(scores, 1e-30))
    elif n > 2 and (votes.sum(axis=1) == n * (n - 1) / 2).all() and (np.abs(rest) < 1 / 3).all():
        # One-against-one SVMs give votes + m / (3 |m| + 3), where m sums the class's margins.
        scores = 3 * rest / (1 - 3 * np.abs(rest))
    return scores - scores.mean(axis=1, keepdims=True)


def _divide(cell: Cell, parts: int) -> list[Cell]:
    rows, columns = (
        [
            slice(*ends)
            for ends in pairwise(np.linspace(side.start, side.stop, parts + 1, dtype=int))
        ]
        for side in cell
    )
    return [(row, column) for row in rows for column in columns]
