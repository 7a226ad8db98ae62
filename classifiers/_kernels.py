"""The five kernels, each a function of inner products alone, so one Gram matrix serves all.

Rows are standardised and divided by the root of their length, which takes the number of features
out of every formula. The functions work on NumPy's arrays and on JAX's.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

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


def squared_norms(rows: Any) -> Any:
    """Return ‖x‖² for each row."""
    return (rows * rows).sum(axis=1)


def kernel_values(kernel: str, dots: Any, left: Any, right: Any) -> Any:
    """Return K(x, z) from x·z, ‖x‖² and ‖z‖², which broadcast against each other."""
    if kernel == "linear":
        return dots
    if kernel == "quadratic":
        return (1 + dots) ** 2
    gamma = GAMMAS[kernel]
    exponent = 2 * gamma * dots
    exponent -= gamma * left
    exponent -= gamma * right
    return dots.__array_namespace__().exp(exponent)


def kernel_sums(kernels: Sequence[str], rows: Any, vectors: Any, weights: Any) -> Any:
    """Return Σ weight × K(row, vector) as (n_kernels, n_rows, n_sums), in float64.

    ``weights`` is (n_kernels, n_sums, n_vectors). The terms nearly cancel, so they are added in
    float64. Those of the fine Gaussian can lie below the range of float32.
    """
    dots, left, right = rows @ vectors.T, squared_norms(rows)[:, None], squared_norms(vectors)
    sums = []
    for name, own in zip(kernels, weights, strict=True):
        precise = dots.astype(np.float64) if name == "fine_gaussian" else dots
        values = kernel_values(name, precise, left, right)
        sums.append(values.astype(np.float64, copy=False) @ own.T)
    return dots.__array_namespace__().stack(sums)
