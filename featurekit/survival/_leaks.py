"""Columns that give the outcome away."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from featurekit._cases.learnable import named_as_follow_up
from featurekit._core.messages import Message
from featurekit._core.text import listing, option
from featurekit.survival._statistics import share

# Rank correlations with the time, and twice the AUC for the event less 1.
_COPY, _SUSPECT = 0.99, 0.88
_PATIENTS_TO_TELL = 30  # Among fewer, one of many columns can follow the outcome by chance.
_OF_EACH_TO_TELL = 10  # Likewise, of those with the event and of those without.


def check_names(features: Sequence[str]) -> None:
    """Refuse the features that are named as another time of follow-up, or as its outcome."""
    suspects = named_as_follow_up(features)
    if suspects:
        raise ValueError(
            f"the feature {listing(map(repr, suspects))} is named as follow-up, which is not known "
            f"at the time of the scan. Read the table with {option('exclude', suspects)}. If it is "
            "known by then, rename it"
        )


def check_values(X: pd.DataFrame, y: np.ndarray) -> Iterator[Message]:
    """Refuse a column that copies the time, and warn of one that nearly gives the outcome."""
    if len(y) < _PATIENTS_TO_TELL:
        return
    numbers = X.select_dtypes("number")
    _check_gaps(numbers, y)
    ranks = numbers.rank()
    centred = (ranks - ranks.mean()).fillna(0)
    with_time = _rank_correlations(centred, numbers.notna(), y["time"])
    copies = ranks.columns[with_time >= _COPY].tolist()
    if copies:
        raise ValueError(
            f"{listing(map(repr, copies))} puts the patients in the order of their times, so it is "
            f"the time under another name. Leave it out, as with {option('exclude', copies)}"
        )

    is_suspect = with_time >= _SUSPECT
    n_events, n_censored = y["event"].sum(), (~y["event"]).sum()
    if min(n_events, n_censored) >= _OF_EACH_TO_TELL:
        with_event = 2 * np.abs(y["event"] @ centred.to_numpy()) / (n_events * n_censored)
        is_suspect |= with_event >= _SUSPECT
    if is_suspect.any():
        text = (
            "A single column nearly gives the time or the event away: "
            f"{listing(map(repr, ranks.columns[is_suspect]), 5)}. If it is not known at the time "
            "of the scan, remove it."
        )
        yield Message("column_shortcut", "warning", text)


def _check_gaps(numbers: pd.DataFrame, y: np.ndarray) -> None:
    """Refuse a column that is filled in just for those with the event, or just for the others."""
    if min(y["event"].sum(), (~y["event"]).sum()) < _OF_EACH_TO_TELL:
        return
    is_filled = numbers.notna()
    difference = is_filled[y["event"]].mean() - is_filled[~y["event"]].mean()
    names = numbers.columns[difference.abs() >= _SUSPECT].tolist()
    if names:
        raise ValueError(
            f"whether {listing(map(repr, names))} is empty tells who had the event, so it was not "
            f"known at the time of the scan. Leave it out, as with {option('exclude', names)}"
        )


def _rank_correlations(
    centred: pd.DataFrame, is_filled: pd.DataFrame, times: np.ndarray
) -> np.ndarray:
    """Each column's with the time, without its sign, in the rows that are filled in.

    It is 0 where those are too few to tell.
    """
    of_columns = pd.DataFrame(np.where(is_filled, times[:, None], np.nan)).rank()
    of_columns = (of_columns - of_columns.mean()).fillna(0).to_numpy()
    lengths = np.linalg.norm(centred, axis=0) * np.linalg.norm(of_columns, axis=0)
    correlations = share((of_columns * centred.to_numpy()).sum(axis=0), lengths)
    return np.abs(correlations) * (is_filled.sum().to_numpy() >= _PATIENTS_TO_TELL)
