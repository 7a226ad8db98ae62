"""Working on many scans: on this machine's cores, or on joblib's workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import joblib
from sklearn.utils.parallel import Parallel, delayed

from featurekit._core.parallel import cores, in_parallel
from featurekit._core.progress import progress

Result = TypeVar("Result")

_CORES_A_SCAN = 4  # Each takes about a gigabyte, and uses several cores by itself.


def each_scan(
    function: Callable[..., Result], arguments: Sequence[tuple[Any, ...]], n_jobs: int | None
) -> Iterator[Result]:
    """Call a function for each scan, several scans at a time, with a progress bar.

    Parameters
    ----------
    function : callable
        The work for one scan.
    arguments : sequence of tuple
        The function's arguments for each scan.
    n_jobs : int or None
        How many scans to work on at once, through joblib. None uses threads, with one scan for
        every four cores.

    Returns
    -------
    iterator
        The results, in order.
    """
    if joblib.effective_n_jobs(n_jobs) > 1:
        tasks = (delayed(function)(*own) for own in arguments)
        results = Parallel(n_jobs, return_as="generator")(tasks)
    else:
        at_once = 1 if n_jobs == 1 else cores() // _CORES_A_SCAN
        results = in_parallel(lambda own: function(*own), arguments, at_most=at_once)
    return iter(progress(results, "Scans", total=len(arguments), unit="scan"))
