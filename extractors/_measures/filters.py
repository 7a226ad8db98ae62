"""The Laplacian of Gaussian and wavelets, as IBSI's second part defines them.

Beyond its box an image is mirrored.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

_SIGMAS_MM = (1.5, 2.5)
_TRUNCATE = 4
# Daubechies' third wavelet, which has a closed form.
_A, _B = 10**0.5, (5 + 2 * 10**0.5) ** 0.5
_LOW = np.array([[1, 5, 10, 10, 5, 1], [1, 1, -2, -2, 1, 1], [-1, -3, -2, 2, 3, 1]]).T @ (1, _A, _B)
_LOW /= 16 * 2**0.5
_HIGH = -_LOW[::-1] * (-1) ** np.arange(6)
_WAVELET_REACH = 9  # In voxels, at the second level.


def reach_mm(name: str, voxel_mm: float) -> float:
    """How far from a voxel a filter looks."""
    return _WAVELET_REACH * voxel_mm if name == "wavelet" else _TRUNCATE * max(_SIGMAS_MM)


def laplacians(values: np.ndarray, sides: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """At each scale, the Laplacian of the smoothed image in HU/mm². ``sides`` are a voxel's."""
    for sigma in _SIGMAS_MM:
        laplacian = np.zeros(values.shape)
        for axis, side in enumerate(sides):
            across = np.where(np.arange(3) == axis, 0, sigma / sides)
            smoothed = ndimage.gaussian_filter(values, across, truncate=_TRUNCATE)
            kernel = _second_derivative(sigma / side) / side**2
            laplacian += ndimage.convolve1d(smoothed, kernel, axis)
        yield f"log{sigma:g}", laplacian


def _second_derivative(sigma: float) -> np.ndarray:
    """That of a Gaussian of ``sigma`` voxels, set to give 0 on a constant and 2 on x².

    Plain samples of it do neither, least of all where a voxel is wider than the Gaussian.
    """
    sigma = max(sigma, 0.2)  # From here down, the kernel is 1, -2, 1.
    radius = int(_TRUNCATE * sigma + 0.5)
    squares = np.arange(-radius, radius + 1) ** 2
    gaussian = np.exp(-squares / (2 * sigma**2))
    kernel = gaussian * (squares - np.average(squares, weights=gaussian))
    return kernel * 2 / (kernel @ squares)


def sampled_laplacians(values: np.ndarray, sides: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """By plain samples of the kernel, on which the models in files up to format 3 were fitted."""
    for sigma in _SIGMAS_MM:
        curvatures = (
            ndimage.gaussian_filter(values, sigma / sides, order, truncate=_TRUNCATE) / side**2
            for order, side in zip(2 * np.eye(3, dtype=int), sides, strict=True)
        )
        yield f"log{sigma:g}", sum(curvatures, np.zeros(values.shape))


def wavelets(values: np.ndarray, sides: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Two undecimated levels, with one, two or three axes high-passed, averaged over all 24 turns.

    The filters are linear, so that mean is the response to kernels that are averaged with their
    mirror images, with each axis taking each part.
    """
    before = np.ones(1)
    for level in (1, 2):
        low, high = (np.convolve(before, _spread(kernel, level)) for kernel in (_LOW, _HIGH))
        before, bands = low, [values]  # By the number of axes that were high-passed.
        for axis in range(3):
            lows, highs = (
                [ndimage.convolve1d(band, (kernel + kernel[::-1]) / 2, axis) for band in bands]
                for kernel in (low, high)
            )
            bands = [lows[0], *map(np.add, lows[1:], highs[:-1]), highs[-1]]
        for name, band, ways in zip(("LLH", "LHH", "HHH"), bands[1:], (3, 3, 1), strict=True):
            yield f"wavelet{level}_{name}", band / ways


def _spread(kernel: np.ndarray, level: int) -> np.ndarray:
    """With zeros between its taps, and a last zero that gives it a middle."""
    step = 2 ** (level - 1)
    spread = np.zeros(step * len(kernel) + 1)
    spread[: step * len(kernel) : step] = kernel
    return spread


FILTERS = {"log": laplacians, "sampled_log": sampled_laplacians, "wavelet": wavelets}
