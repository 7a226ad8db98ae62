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
    """Yield ``function`` of each scan's arguments, in order."""
    if joblib.effective_n_jobs(n_jobs) > 1:
        tasks = (delayed(function)(*own) for own in arguments)
        results = Parallel(n_jobs, return_as="generator")(tasks)
    else:
        at_once = 1 if n_jobs == 1 else cores() // _CORES_A_SCAN
        results = in_parallel(lambda own: function(*own), arguments, at_most=at_once)
    return iter(progress(results, "Scans", total=len(arguments), unit="scan"))
