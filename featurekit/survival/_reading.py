"""Reading a study's files. To the readers the event is the label, so all their checks apply."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from featurekit._core.cache import Memory
from featurekit._core.messages import Message
from featurekit._core.text import SPELLING, as_list, counted, option
from featurekit.datasets import Dataset, FeatureTable, find_column, load_sources, read_features
from featurekit.models import ModelInputs
from featurekit.survival._endpoint import check_times
from featurekit.tables import Source, as_sources, is_table, read_table, title_of

Data = Dataset | FeatureTable


def read_cohort(
    source: Any,
    *,
    time: str,
    event: str,
    unit: str = "row",
    clinical: str | Iterable[str] = (),
    site: str | None = None,
    memory: Memory = None,
    **options: Any,
) -> Data:
    """Read tables of features, or lesions, with each patient's time and event.

    Parameters
    ----------
    source : path or DataFrame
        Tables may be several, as for `read_features`.
    time, event : str
        Their columns, in the source or in a table that is joined.
    unit : {"row", "lesion"}
        Whether the source is a table of features, or lists lesions as for `load_lesions`.
    clinical, site : names of columns
        Those of a table that are no features.
    memory : path or joblib.Memory, optional
        The cache for lesions.
    **options
        Those of `read_features` or `load_lesions`, such as ``join`` and ``group``.

    Returns
    -------
    FeatureTable or Dataset
        A table or the lesions, with the time and the event among the columns of its ``rows``.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"mm": [31.5, 9.25], "days": [210, 1400], "died": [1, 0]})
    >>> read_cohort(frame, time="days", event="died").blocks[0].columns
    ['mm']
    """
    data: Data
    with _event_as_label(event):
        if unit == "row":
            beside = [time, *as_list(clinical), *filter(None, [site])]
            data = read_features(source, label=event, not_features=beside, **options)
        else:
            (data,) = load_sources([source], unit=unit, label=event, memory=memory, **options)
    return _as_cohort(data, source, time, options)


def read_for_model(
    inputs: ModelInputs, data: Any, time: str, event: str, site: str | None, **options: Any
) -> Data:
    """As `read_cohort`, for a model that says what it takes. Data that are read already pass."""
    if isinstance(data, Data):
        return inputs.read_one(data, site, **options)
    with _event_as_label(event):
        read = inputs.read_one(data, site, beside=[time], label=event, **options)
    return _as_cohort(read, data, time, options)


@contextmanager
def _event_as_label(event: str) -> Iterator[None]:
    """Have the readers' errors name the option for the event, and say what their label is."""
    token = SPELLING.set(partial(_spell_label_as_event, SPELLING.get()))
    try:
        yield
    except ValueError as error:
        if "label" not in str(error):
            raise
        raise ValueError(f"{error}\nThe label here is the event, {event!r}.") from None
    finally:
        SPELLING.reset(token)


def _spell_label_as_event(spell: Callable[[str, Any], str], name: str, value: Any) -> str:
    return spell("event" if name == "label" else name, value)


def _as_cohort(data: Data, source: Any, time: str, options: dict[str, Any]) -> Data:
    blocks = data.blocks if isinstance(data, FeatureTable) else []
    features = [str(name) for block in blocks for name in block.columns]
    try:
        time = find_column([*data.rows, *features], time)
    except ValueError as error:
        raise ValueError(f"{option('time')}: {error}") from None
    try:
        check_times(data.rows.get(time, pd.Series()))  # `evaluate` checks one among the features.
    except ValueError:
        for table in filter(is_table, [*as_sources(source), *as_sources(options.get("join", ()))]):
            _check_times_by_row(table, time, options)
    return replace(data, messages=list(map(_of_events, data.messages)))


def _check_times_by_row(source: Source, time: str, options: dict[str, Any]) -> None:
    """The data no longer know their rows' numbers, so a table with a fault is read again."""
    header_row = options.get("header_row")
    if isinstance(header_row, dict):
        return  # The rows then go by their names.
    layout: Any = {"header_row": header_row, "decimal": options.get("decimal")}
    table = read_table(source, lambda _: False, **layout).rename(columns=str.strip)
    if time in table:
        try:
            check_times(table[time].add_prefix("row "))
        except ValueError as error:
            raise ValueError(f"{title_of(source)}: {error}") from None


def _of_events(message: Message) -> Message:
    """What a reader said of labels, as it holds for events."""
    if message.code == "join_left_out":
        rows = counted(message.count, "row")
        text = f"Left out, since the joined table has no event for them: {rows}."
        return replace(message, level="warning", text=text)
    if message.code == "label_columns":
        return replace(message, text=message.text.replace("the label", "the event", 1))
    return message
