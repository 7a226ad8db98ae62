"""IBSI's run lengths, size zones, distance zones and dependence.

Each counts things by their grey level and by one more number, and takes the same 16 features.
"""

import numpy as np
from scipy import ndimage
from skimage.measure import label

from featurekit.extractors._measures.matrices import Matrices, Neighbours, over_directions

# Each family's names for what `_emphases` returns.
_RUNS = """sre lre lgre hgre srlge srhge lrlge lrhge glnu glnu_norm rlnu rlnu_norm r_perc gl_var
    rl_var rl_entr"""
_SIZES = """sze lze lgze hgze szlge szhge lzlge lzhge glnu glnu_norm zsnu zsnu_norm z_perc gl_var
    zs_var zs_entr"""
_DISTANCES = """sde lde lgze hgze sdlge sdhge ldlge ldhge glnu glnu_norm zdnu zdnu_norm z_perc
    gl_var zd_var zd_entr"""
_DEPENDENCE = """lde hde lgce hgce ldlge ldhge hdlge hdhge glnu glnu_norm dcnu dcnu_norm dc_perc
    gl_var dc_var dc_entr"""


def run_features(neighbours: Neighbours) -> dict[str, float]:
    """A run is a straight line of voxels of one level."""
    where, steps, own, ahead, behind = neighbours
    goes_on, came_on = ahead == own, behind == own
    lengths = (~came_on).astype(np.int32)  # Each run is counted at its first voxel.
    size = where[-1] + 1

    def along_lines(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The chosen cells, their steps, and keys that sort by direction, line and place."""
        cells = np.flatnonzero(chosen)
        direction = cells // len(own)
        place, step = where[cells - direction * len(own)], steps[direction]
        return cells, step, (direction * size + place % step) * size + place

    # In that order, the k-th first voxel of a longer run belongs with the k-th last one.
    cells, step, firsts = along_lines(goes_on & ~came_on)
    order, lasts = firsts.argsort(), np.sort(along_lines(came_on & ~goes_on)[2])
    lengths.put(cells[order], (lasts - firsts[order]) // step[order] + 1)
    n_voxels = len(own) * np.array([*[1] * len(steps), len(steps)])
    values = _emphases(Matrices.of(own, lengths, merge=True), n_voxels)
    return over_directions("rlm", dict(zip(_RUNS.split(), values, strict=True)))


def zone_features(levels: np.ndarray, mask: np.ndarray, is_flat: bool) -> dict[str, float]:
    """A zone is the voxels of one level that touch, if only by a corner.

    Its distance is the fewest steps through faces that lead out of ``mask``, and a single slice is
    left only sideways. ``levels`` has a border of zeros, which ``mask`` lacks.
    """
    inside, shape = levels > 0, np.zeros(levels.shape, bool)
    shape[1:-1, 1:-1, 1:-1] = mask
    if is_flat:
        shape[:] = shape[1]
    zone = label(levels, connectivity=3)[inside] - 1
    sizes = np.bincount(zone)
    level, distances = np.empty(len(sizes), np.int32), np.full(len(sizes), levels.size, np.int32)
    level[zone] = levels[inside]
    np.minimum.at(distances, zone, ndimage.distance_transform_cdt(shape, "taxicab")[inside])
    by_size, by_distance = _emphases(Matrices.of(level, np.array([sizes, distances])), len(zone)).T
    return _named("szm", _SIZES, by_size) | _named("dzm", _DISTANCES, by_distance)


def dependence_features(neighbours: Neighbours) -> dict[str, float]:
    """A voxel's dependence is one more than the number of its neighbours that have its level."""
    _, _, own, ahead, behind = neighbours
    counts = Matrices.of(own, 1 + ((ahead == own).sum(axis=0) + (behind == own).sum(axis=0))[None])
    features = _named("ngl", _DEPENDENCE, _emphases(counts, len(own))[:, 0])
    return features | {"ngl_dc_energy_3D": counts.p @ counts.p}


def _emphases(counts: Matrices, n_voxels: np.ndarray | int) -> np.ndarray:
    """The 16 features of each matrix, (16, matrices)."""
    i, j = counts.i.astype(float), counts.j.astype(float)
    high, long = i * i, j * j
    low, short = 1 / high, 1 / long
    terms = [short, long, low, high, short * low, short * high, long * low, long * high]
    *emphases, mean_i, mean_j, logarithm = counts.mean(np.array([*terms, i, j, np.log2(counts.p)]))
    by_i, by_j = ((counts.shares(of) ** 2).sum(axis=1) for of in (counts.i, counts.j))
    totals = counts.totals
    uniformities = [by_i * totals, by_i, by_j * totals, by_j]
    variances = np.maximum([emphases[3] - mean_i**2, emphases[1] - mean_j**2], 0)
    return np.array([*emphases, *uniformities, totals / n_voxels, *variances, -logarithm])


def _named(family: str, tags: str, values: np.ndarray) -> dict[str, float]:
    return {f"{family}_{tag}_3D": v for tag, v in zip(tags.split(), values.tolist(), strict=True)}
