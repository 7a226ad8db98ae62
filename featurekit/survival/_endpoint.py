"""The user's columns of time and event, and what their cells mean."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from featurekit._cases.cases import Cases
from featurekit._cases.cohort import moved_to_rows
from featurekit._cases.learnable import words_of
from featurekit._core.cells import as_categories, as_numbers, as_texts, stray_text
from featurekit._core.messages import warn
from featurekit._core.text import indented_list, listing, option
from featurekit.datasets import find_column

# In a column with one of these words in its name, 1 may well stand for no event.
_OF_NO_EVENT = {
    *("alive", "isalive", "live", "living", "survived", "survives", "surviving", "survivor"),
    *("censored", "censor", "censoring", "cens", "cnsr"),
    *("no", "not", "non", "without", "ned"),
}
# The same goes for these, unless the name ends in "event", as "disease_free_survival_event" does.
_OF_AN_ENDPOINT = {"survival", "free"}
_OUTCOME = np.dtype([("event", bool), ("time", float)])


def make_outcome(time: ArrayLike, event: ArrayLike) -> np.ndarray:
    """The ``y`` that a `CoxModel` and the entropy selectors take.

    Parameters
    ----------
    time : array-like of shape (n,)
        When the event happened, or else when the patient was last known to be without it.
    event : array-like of shape (n,)
        1 where it happened, and 0 where the time is censored.

    Returns
    -------
    ndarray of shape (n,)
        With the fields ``event`` and ``time``, as scikit-survival takes it too.

    Examples
    --------
    >>> make_outcome([310, 1200], [1, 0]).tolist()
    [(True, 310.0), (False, 1200.0)]
    """
    times, events = np.asarray(time, float), np.asarray(event)
    if times.ndim != 1 or times.shape != events.shape:
        raise ValueError("give one time and one event for each patient")
    if not np.isin(events, (0, 1)).all():
        raise ValueError("each event must be 0 or 1")
    if not (np.isfinite(times) & (times >= 0)).all():
        raise ValueError("each time must be a number from 0 up")
    y = np.empty(len(times), _OUTCOME)
    y["event"], y["time"] = events, times
    return y


@dataclass(frozen=True)
class Endpoint:
    """What a model of time to event predicts.

    Attributes
    ----------
    time, event : str
        The user's columns.
    event_values : tuple of str
        The cells that mean the event. Without any, the column holds 1 for it and else 0.
    """

    time: str
    event: str
    event_values: tuple[str, ...] = ()

    def __str__(self) -> str:
        values = " or ".join(self.event_values or ["1"])
        return (
            f"the time to the event ({self.time!r}), where {self.event!r} = {values} marks an event"
        )


def stated_endpoint(time: str | None, event: str | None, event_value: Any) -> Endpoint:
    """The endpoint that these arguments name."""
    if not time or not event:
        raise ValueError(
            f"time to event needs both {option('time')}, the column of times, and "
            f"{option('event')}, the column that tells an event from the end of follow-up"
        )
    if event_value is None:
        return Endpoint(time, event)
    are_several = isinstance(event_value, Iterable) and not isinstance(event_value, str)
    values = pd.Series(list(event_value) if are_several else [event_value], dtype=object)
    return Endpoint(time, event, tuple(as_texts(values).str.strip()))


def without_endpoint(cases: Cases, time: str, event: str) -> Cases:
    """The cases with both columns out of the features. Their schema then names the two."""
    features = [] if cases.images is not None else cases.feature_names()
    known = dict.fromkeys(
        map(str, [*cases.schema.columns.get("label", ()), *cases.rows, *features])
    )
    time, event = find_column(known, time), find_column(known, event)
    if time == event:
        raise ValueError(f"{time!r} cannot be both the time and the event")
    cases = moved_to_rows(cases, [name for name in features if name in (time, event)])
    label = cases.schema.name("label")
    if label in (time, event):
        cases = cases.assign(**{label: cases.rows["label"]})
    # Any classes play no part here, so their column is free to be a clinical one.
    roles = {role: names for role, names in cases.schema.columns.items() if role != "label"}
    schema = replace(cases.schema, columns=roles | {"time": [time], "event": [event]})
    return replace(cases, schema=schema)


def read_outcome(cases: Cases, event_values: tuple[str, ...]) -> np.ndarray:
    """Each row's event and time, from cases that `without_endpoint` has given."""
    rows = cases.rows.set_axis(cases.paths)
    times = rows[cases.schema.name("time")]
    check_times(times)
    return make_outcome(as_numbers(times), _events(rows[cases.schema.name("event")], event_values))


def check_times(cells: pd.Series) -> None:
    """Refuse the cells that are no times. Each goes by its index."""
    names, cells = cells.index, cells.reset_index(drop=True)
    numbers, text = as_numbers(cells), stray_text(cells)
    is_text = cells.index.isin(text.index)
    faults = {
        "empty": numbers.isna() & ~is_text,
        "negative": numbers < 0,
        "infinite": numbers == np.inf,
        f"text, such as {listing(map(repr, text[:1]))},": is_text,
    }
    lines = [
        f"it is {fault} in {listing(names[np.asarray(where)].unique(), 20)}"
        for fault, where in faults.items()
        if where.any()
    ]
    if lines:
        heading = f"the time {cells.name!r} must be a number from 0 up, such as days since the scan"
        raise ValueError(indented_list(heading, lines))


def spellings(cells: pd.Series) -> dict[str, str]:
    """For each category of `as_categories`, how the user first wrote it."""
    cells = cells.reset_index(drop=True)
    first_cells = as_categories(cells).dropna().drop_duplicates()
    texts = as_texts(cells).str.strip()
    # A number has no capitals to restore, and 1 reads better than 1.0.
    return {
        category: texts[row] if texts[row].casefold() == category else category
        for row, category in first_cells.items()
    }


def _events(cells: pd.Series, event_values: tuple[str, ...]) -> np.ndarray:
    name, values = cells.name, as_categories(cells.reset_index(drop=True))
    if values.isna().any():
        rows = listing(cells.index[values.isna().to_numpy()].unique(), 20)
        raise ValueError(f"the event {name!r} is empty in {rows}")
    written = spellings(cells)
    found = listing(repr(written[value]) for value in sorted(values.unique()))
    remedy = f"Name the value that means the event, with {option('event_value')}"

    if not event_values:
        numbers = values.replace({"true": "1", "false": "0"})
        if not numbers.isin(["0", "1"]).all():
            raise ValueError(f"the event {name!r} holds {found}, and not only 0 and 1. {remedy}")
        words = re.findall(r"[^\W\d]+", words_of(str(name)))
        doubtful = _OF_NO_EVENT if words[-1:] == ["event"] else _OF_NO_EVENT | _OF_AN_ENDPOINT
        if doubtful.intersection(words):
            raise ValueError(
                f"by its name, {name!r} may hold 1 for those who did not have the event. {remedy}: "
                f"it holds {found}"
            )
        return (numbers == "1").to_numpy()

    meant = as_categories(pd.Series(event_values))
    is_event = values.isin(meant)
    if not is_event.any():
        raise ValueError(
            f"the event {name!r} is never {' or '.join(map(repr, event_values))}: it holds "
            f"{found}. {remedy}"
        )
    absent = pd.Series(event_values)[~meant.isin(values)].tolist()
    if absent:
        warn("absent_event_value", f"The event {name!r} is never {listing(map(repr, absent))}.")
    others = [written[value] for value in sorted(values[~is_event].unique())]
    if len(others) > 1:
        text = f"In {name!r}, all of {listing(map(repr, others))} were taken as censored."
        warn("several_censored_values", f"{text} Competing risks are not modelled.")
    return is_event.to_numpy()
