"""The device solver: sequential minimal optimisation in JAX, over a batch of problems.

With signed coefficients β, a problem maximises label·β − ½ βᵀKβ, where Σβ = 0 and each β lies in a
box. The gradient is label − Kβ. Pairs are chosen by second-order gain and the solver stops on the
largest violation, both as in libsvm (Fan, Chen and Lin, 2005).
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from sklearn.exceptions import ConvergenceWarning

from featurekit._core.devices import jit
from featurekit._core.parallel import cores
from featurekit.classifiers import _kernels
from featurekit.classifiers._kernels import KERNELS, kernel_values, squared_norms
from featurekit.classifiers._problems import Problem, Solution

_WORKING_SET = 512  # most kernel rows computed at a time, where the Gram matrix does not fit


class _State(NamedTuple):
    beta: Array
    gradient: Array
    lower: Array
    upper: Array
    steps: Array

    @property
    def rising(self) -> Array:
        """The gradient wherever β can still rise."""
        return jnp.where(self.beta < self.upper, self.gradient, -jnp.inf)

    @property
    def falling(self) -> Array:
        """The gradient wherever β can still fall."""
        return jnp.where(self.beta > self.lower, self.gradient, jnp.inf)

    @property
    def violation(self) -> Array:
        return self.rising.max() - self.falling.min()

    def unfinished(self, tol: Array, limit: Array) -> Array:
        return (self.violation >= tol) & (self.steps < limit)


def _kernel(number: Array, dots: Array, left: Array, right: Array) -> Array:
    return lax.switch(number, [partial(kernel_values, name) for name in KERNELS], dots, left, right)


def _optimise(
    state: _State, row: Callable[[Array], Array], diagonal: Array, tol: Array, limit: Array
) -> _State:
    """Move one pair of coefficients at a time. ``row(i)`` gives row i of the kernel matrix."""

    def step(state: _State) -> _State:
        beta, gradient, lower, upper, steps = state
        i = state.rising.argmax()
        row_i = row(i).astype(float)
        slope = jnp.maximum(gradient[i] - state.falling, 0)
        curvature = jnp.maximum(diagonal[i] + diagonal - 2 * row_i, 1e-12)
        j = (slope**2 / curvature).argmax()
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        move = jnp.minimum(slope[j] / curvature[j], jnp.minimum(room_i, room_j))
        # A coefficient must land exactly on its bound, or it would still count as free.
        new_i = jnp.where(move == room_i, upper[i], beta[i] + move)
        new_j = jnp.where(move == room_j, lower[j], beta[j] - move)
        beta = beta.at[i].set(new_i).at[j].set(new_j)
        return _State(beta, gradient - move * (row_i - row(j)), lower, upper, steps + 1)

    return lax.while_loop(lambda state: state.unfinished(tol, limit), step, state)


def _from_gram(
    gram: Array, kernel: Array, members: Array, state: _State, tol: Array, limit: Array
) -> _State:
    """Read the rows of the kernel matrix off the Gram matrix that the whole batch shares."""
    norms = gram[members, members]

    def row(i: Array) -> Array:
        return _kernel(kernel, gram[members[i], members], norms[i], norms)

    return _optimise(state, row, _kernel(kernel, norms, norms, norms).astype(float), tol, limit)


def _on_demand(
    size: int, table: Array, kernel: Array, members: Array, state: _State, tol: Array, limit: Array
) -> _State:
    """Optimise ``size`` coefficients at a time, computing only their rows of the kernel matrix."""
    rows = table[members]
    norms = squared_norms(rows)

    def kernel_rows(chosen: Array) -> Array:
        return _kernel(kernel, rows[chosen] @ rows.T, norms[chosen, None], norms)

    def step(carry: tuple[_State, Array, Array]) -> tuple[_State, Array, Array]:
        # The worst violators join the last round's. Alone, they would make the solver zigzag.
        state, chosen, old_rows = carry
        for merit in (state.rising, -state.falling):
            merit = jnp.maximum(merit, -1e300).at[chosen].set(-jnp.inf)
            chosen = jnp.concatenate([chosen, lax.top_k(merit, size // 4)[1].astype(int)])
        new_rows = kernel_rows(chosen[half:])
        square = jnp.concatenate([old_rows[:, chosen], new_rows[:, chosen]])
        part = jax.tree.map(lambda field: field[chosen] if field.ndim else field, state)
        goal = jnp.maximum(tol, part.violation / 10)
        done = _optimise(part, lambda i: square[i], square.diagonal().astype(float), goal, limit)
        change = done.beta - part.beta
        state = state._replace(
            beta=state.beta.at[chosen].set(done.beta),
            gradient=state.gradient - change[:half] @ old_rows - change[half:] @ new_rows,
            steps=done.steps,
        )
        return state, chosen[half:], new_rows

    half = size // 2
    start = state, jnp.arange(half), kernel_rows(jnp.arange(half))
    return lax.while_loop(lambda carry: carry[0].unfinished(tol, limit), step, start)[0]


@partial(jit, static_argnames="working_set")
def _solve_batch(
    table: Array, batch: Sequence[Array], tol: Array, limit: Array, working_set: int | None
) -> tuple[Array, ...]:
    method = _from_gram if working_set is None else partial(_on_demand, working_set)

    def solve_one(kernel: Array, members: Array, box: Array) -> tuple[Array, ...]:
        lower, upper = jnp.minimum(box, 0), jnp.maximum(box, 0)
        start = _State(jnp.zeros_like(box), jnp.sign(box), lower, upper, jnp.zeros((), int))
        end = method(table, kernel, members, start, tol, limit)
        free = (lower < end.beta) & (end.beta < upper)
        midpoint = (end.rising.max() + end.falling.min()) / 2
        intercept = jnp.where(free.any(), end.gradient.mean(where=free), midpoint)
        return end.beta, intercept, end.steps, end.violation

    return jax.vmap(solve_one)(*batch)


_gram = jit(lambda rows: rows @ rows.T)
_kernel_sums = jit(_kernels.kernel_sums, static_argnums=0)


@contextmanager
def _full_precision() -> Iterator[None]:
    """Allow float64, and keep a GPU from multiplying float32 with a shortened mantissa."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def _padded(array: np.ndarray, axis: int = 0, size: int = 0) -> np.ndarray:
    """Add zeros up to a round length, so that folds of similar size share a compiled program."""
    size = max(size, array.shape[axis])
    unit = max(256, 2 ** (size.bit_length() - 5))
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, size + -size % unit - array.shape[axis]
    return np.pad(array, widths)


def kernel_sums(
    kernels: Sequence[str], rows: np.ndarray, vectors: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The function of the same name in ``_kernels``, on the device."""
    with _full_precision():
        sums = _kernel_sums(tuple(kernels), _padded(rows), _padded(vectors), _padded(weights, 2))
        return np.asarray(sums)[:, : len(rows)]


def _plan(table: Array, length: int, budget: float) -> tuple[int | None, int]:
    """Return the working set, or None if the Gram matrix fits, and how many problems then fit."""
    state = 128 * length
    spare = budget - len(table) ** 2 * table.itemsize
    if spare >= state:
        return None, int(min(spare / state, 2**20))
    own_rows, kernel_row = length * table.shape[1] * table.itemsize, 40 * length
    size = int(np.clip((budget - state - own_rows) / kernel_row, 16, min(_WORKING_SET, length)))
    size -= size % 4
    return size, max(1, int(budget / (state + own_rows + size * kernel_row)))


def solve(
    rows: np.ndarray,
    bounds: np.ndarray,
    problems: Sequence[Problem],
    *,
    tol: float,
    max_iter: int,
    budget: float,
    batched: bool,
) -> list[Solution]:
    """Solve each problem, with each row's coefficient no larger than its bound.

    ``batched`` problems step together until the slowest is done, which suits a GPU. Otherwise
    each takes a thread.
    """
    longest = max(len(problem.members) for problem in problems)
    kernels = np.array([KERNELS.index(problem.kernel) for problem in problems])
    # Rows are reversed, since libsvm breaks ties toward the last. Padding has an empty box.
    members = np.stack([_padded(p.members[::-1], size=longest) for p in problems])
    boxes = np.stack([_padded((p.signs * bounds[p.members])[::-1], size=longest) for p in problems])
    with _full_precision():
        table = jax.device_put(_padded(rows)).block_until_ready()  # NumPy's copy can then go.
        working_set, room = _plan(table, members.shape[1], budget)
        table = _gram(table) if working_set is None else table
    width, n_threads = (room, 1) if batched else (1, min(room, cores()))

    def solve_from(start: int) -> tuple[np.ndarray, ...]:
        batch = [array[start : start + width] for array in (kernels, members, boxes)]
        with _full_precision():
            return jax.device_get(_solve_batch(table, batch, tol, max_iter, working_set))

    with ThreadPoolExecutor(n_threads) as pool:
        batches = list(pool.map(solve_from, range(0, len(problems), width)))
    betas, intercepts, steps, violations = map(np.concatenate, zip(*batches, strict=True))
    if not (violations < tol).all():
        warnings.warn(
            f"The SVM did not converge within max_iter={max_iter} steps: raise it or lower C.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return [
        Solution(beta[: len(problem.members)][::-1], intercept, n_iter)
        for problem, beta, intercept, n_iter in zip(problems, betas, intercepts, steps, strict=True)
    ]
