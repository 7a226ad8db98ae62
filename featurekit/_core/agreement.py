"""How well repeated measurements of the same things agree."""

from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.checks import check_choice


def icc(*repeats: Any, form: str = "agreement") -> Any:
    """The intraclass correlation of single measurements (Shrout and Fleiss, 1979).

    Parameters
    ----------
    *repeats : two or more arrays of shape (n,) or (n, n_features)
        One for each reader or scan, with the same subjects in the same order. DataFrames and Series
        are matched by their labels.
    form : "agreement", "consistency" or "one-way"
        ICC(2,1), which a reader's constant bias lowers; ICC(3,1), which it does not; or ICC(1,1),
        for subjects that each have readers of their own.

    Returns
    -------
    float, ndarray or Series
        One number, or one for each feature. DataFrames give a Series. The ICC is NaN where nothing
        varies.

    Examples
    --------
    >>> first, second = [1, 2, 3, 4], [2, 3, 4, 5]
    >>> round(icc(first, second), 2), icc(first, second, form="consistency")
    (0.77, 1.0)
    """
    check_choice("form", form, ("agreement", "consistency", "one-way"))
    if len(repeats) < 2:
        raise ValueError("give each repeat as an argument of its own: icc(first, second)")
    tables = [np.asarray(_in_order_of(repeats[0], each), float) for each in repeats]
    if len(shapes := {table.shape for table in tables}) > 1 or tables[0].ndim not in (1, 2):
        raise ValueError(
            f"the repeats must be columns or tables of one shape, not {sorted(shapes)}"
        )
    values, k, n = np.array(tables), len(tables), len(tables[0])
    if n < 2 or not np.isfinite(values).all():
        raise ValueError("an ICC needs two or more subjects, and a number for each in every repeat")

    values -= values[0, 0].copy()  # One value throughout then has no spread at all.
    values -= values.mean(axis=(0, 1))
    by_subject, by_repeat = values.mean(axis=0), values.mean(axis=1)
    subjects = k * (by_subject**2).sum(axis=0) / (n - 1)
    readers = n * (by_repeat**2).sum(axis=0) / (k - 1)
    error = ((values - by_subject - by_repeat[:, None]) ** 2).sum(axis=(0, 1)) / (n - 1) / (k - 1)
    if form == "one-way":
        error = (readers + (n - 1) * error) / n
    bias = k * (readers - error) / n if form == "agreement" else 0
    with np.errstate(invalid="ignore", divide="ignore"):
        found = (subjects - error) / (subjects + (k - 1) * error + bias)
    if isinstance(repeats[0], pd.DataFrame):
        return pd.Series(found, repeats[0].columns, name="icc")
    return found if found.ndim else float(found)


def _in_order_of(first: Any, other: Any) -> Any:
    if not (isinstance(first, pd.DataFrame | pd.Series) and type(other) is type(first)):
        return other
    for own, given in zip(first.axes, other.axes, strict=True):
        if not own.equals(given) and (given.has_duplicates or set(own) != set(given)):
            raise ValueError("the repeats must name the same rows and columns, each once")
    return other.reindex_like(first)
