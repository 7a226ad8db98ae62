"""Merging groups of rows that something ties together."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def joined(names: ArrayLike, *others: ArrayLike) -> np.ndarray:
    """Merge groups that share a value in any of ``others``, under the name in their first row.

    Ties are followed through chains. An empty value ties nothing.

    >>> joined(np.array(["a", "b", "c", "d"]), np.array(["1", "", "1", ""])).tolist()
    ['a', 'b', 'a', 'd']
    """
    names = np.asarray(names)
    count = len(names)
    links = coo_array((count, count))
    for values in map(np.asarray, (names, *others)):
        _, first, codes = np.unique(pd.factorize(values)[0], return_index=True, return_inverse=True)
        rows = np.flatnonzero(values != "")
        links = links + coo_array((np.ones(len(rows)), (rows, first[codes[rows]])), links.shape)
    components = connected_components(links, directed=False)[1]
    return names[np.unique(components, return_index=True)[1][components]]


def same_partition(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether the two put the same rows together, under whatever names."""
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def numbered(groups: ArrayLike) -> np.ndarray:
    """The same groups, as ``patient-0001`` and so on."""
    return np.char.mod("patient-%04d", pd.factorize(np.asarray(groups))[0] + 1)


def is_neutral(groups: pd.Series) -> pd.Series:
    """Which groups go by an id made with the user's own key. Their order says nothing."""
    return groups.astype(str).str.contains(r"\bid-[0-9a-f]{12}$")
