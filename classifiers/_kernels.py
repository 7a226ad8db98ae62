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
    return dots.__array_namespace__().exp((2 * dots - left - right) * GAMMAS[kernel])


def kernel_sums(kernels: Sequence[str], rows: Any, vectors: Any, weights: Any) -> Any:
    """Return Σ weight × K(row, vector) as (n_kernels, n_rows, n_sums), in float64.

    ``weights`` is (n_kernels, n_sums, n_vectors). The terms nearly cancel, and those of the fine
    Gaussian can lie below the range of float32.
    """
    dots = (rows @ vectors.T).astype(np.float64)
    left, right = squared_norms(rows)[:, None], squared_norms(vectors)
    return dots.__array_namespace__().stack(
        [kernel_values(name, dots, left, right) @ weights[k].T for k, name in enumerate(kernels)]
    )
