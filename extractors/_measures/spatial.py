"""IBSI's local intensity and spatial autocorrelation. Both are convolutions, done by FFT."""

import numpy as np
from scipy import fft

from featurekit.extractors._measures.region import Region

PEAK_MM = (3000 / 4 / np.pi) ** (1 / 3)  # The radius of a ball of 1 cm³.


def peak_features(region: Region) -> dict[str, float]:
    """The mean of the ball about the brightest voxel, and the highest mean about any voxel.

    A ball takes in what surrounds the lesion, as far as the scan goes.
    """
    reach = (PEAK_MM * np.linalg.norm(np.linalg.inv(region.axes), axis=1)).astype(int)
    low, high = np.array([(side.start, side.stop) for side in region.box]).T
    start = np.maximum(low - reach, 0)
    values = region.values[tuple(map(slice, start, high + reach))]
    # No ball about a voxel of the lesion may wrap round to the other side.
    shape = _fast(np.maximum(high - start, start + values.shape - low) + reach)
    ball = (_squared_distances(shape, region.axes) <= PEAK_MM**2).astype(np.float32)
    usual = region.inside[0]  # Taken off, it leaves less for single precision to lose.
    layers = np.array([values - usual, np.ones(values.shape)], np.float32)
    total, count = _convolve(layers, ball, region.voxels + (low - start)[:, None])
    means = usual + total / count
    return {
        "loc_peak_loc": means[region.inside == region.inside.max()].max(),
        "loc_peak_glob": means.max(),
    }


def autocorrelation_features(region: Region) -> dict[str, float]:
    """Moran's I and Geary's C, over all pairs of voxels, weighted by the inverse of their distance.

    One value throughout gives 0 and 1, as noise would.
    """
    values, n = region.inside, len(region.inside)
    if values.min() == values.max():
        return {"morph_moran_i": 0, "morph_geary_c": 1}
    centred = values - values.sum() / n
    scores = centred / np.sqrt(centred @ centred / n)
    shape = _fast(2 * np.array(region.mask[region.box].shape) - 1)
    distances = _squared_distances(shape, region.axes)
    distances[0, 0, 0] = np.inf
    layers = np.zeros((2, *region.mask[region.box].shape), np.float32)
    layers[0][tuple(region.voxels)], layers[1][tuple(region.voxels)] = 1, scores
    weight, near = _convolve(layers, 1 / np.sqrt(distances), region.voxels)
    products, total = scores @ near, weight.sum()
    return {
        "morph_moran_i": products / total,
        "morph_geary_c": (n - 1) / n * (scores**2 @ weight - products) / total,
    }


def _convolve(layers: np.ndarray, kernel: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Each layer's response to an even kernel that wraps round, at ``voxels`` (3, n).

    An axis at a time, the padding need not be transformed, nor what is not asked for restored.
    """
    (z, y, x), (deep, high, _) = kernel.shape, voxels.max(axis=1) + 1
    spectra = fft.fft(fft.fft(fft.rfft(layers, x), y, 2), z, 1)
    spectra *= fft.rfftn(kernel).real
    spectra = fft.ifft(spectra, axis=1, overwrite_x=True)[:, :deep]
    spectra = fft.ifft(spectra, axis=2, overwrite_x=True)[:, :, :high]
    return fft.irfft(spectra, x)[:, *voxels].astype(float)


def _fast(shape: np.ndarray) -> tuple[int, ...]:
    return tuple(fft.next_fast_len(n, real=True) for n in shape.tolist())


def _squared_distances(shape: tuple[int, ...], axes: np.ndarray) -> np.ndarray:
    """From the first voxel of a grid that wraps round, in mm²."""
    z, y, x = ((np.arange(n, dtype=np.float32) + n // 2) % n - n // 2 for n in shape)
    z, y = z[:, None, None], y[:, None]
    (zz, zy, zx), (_, yy, yx), (_, _, xx) = (axes.T @ axes).tolist()
    return z * (zz * z + 2 * zy * y) + y * (yy * y + 2 * yx * x) + x * (xx * x + 2 * zx * z)
