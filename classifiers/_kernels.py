"""The five kernels, each a function of inner products alone, so one Gram matrix serves all."""

from collections.abc import Iterable

import numpy as np

# On standardised rows divided by the root of their length, a kernel is either
# (offset + x·z) ** degree or exp(−gamma ‖x − z‖²).
GAMMAS = {"fine_gaussian": 16.0, "medium_gaussian": 1.0, "coarse_gaussian": 1 / 16}
KERNELS = ("linear", "quadratic", *GAMMAS)


def check_kernels(kernels: Iterable[str]) -> tuple[str, ...]:
    """Return the names as a tuple, or say which is unknown."""
    names = (kernels,) if isinstance(kernels, str) else tuple(kernels)
    if not names:
        raise ValueError(f"kernels is empty: give some of {', '.join(KERNELS)}.")
    for name in names:
        if name not in KERNELS:
            raise ValueError(f"Unknown kernel {name!r}: use one of {', '.join(KERNELS)}.")
    return names


def squared_norms(rows: np.ndarray) -> np.ndarray:
    """Return ‖x‖² for each row."""
    return np.einsum("ij,ij->i", rows, rows)


def kernel_values(kernel: str, dots: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Turn inner products (m, n) and squared norms (m,) and (n,) into float64 kernel values."""
    values = dots.astype(np.float64)
    if kernel == "quadratic":
        values += 1
        values *= values
    elif kernel in GAMMAS:
        values *= 2
        values -= left[:, None]
        values -= right
        values *= GAMMAS[kernel]
        np.exp(values, out=values)
    return values
