"""Values as text: lists, counts and options for messages, and arrays for JSON."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any


def listing(items: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """The first items, and a count of the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def indented_list(heading: str, lines: Iterable[str]) -> str:
    """One message for many faults."""
    return f"{heading}:\n  " + listing(lines, 50, "\n  ")


def as_list(names: str | Iterable[Any]) -> list[Any]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def counted(number: int, noun: str) -> str:
    """``1 file`` or ``2,000 files``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _as_argument(name: str, value: Any) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


#: How `option` spells. The command line puts its own spelling here.
SPELLING = ContextVar("spelling", default=_as_argument)


def option(name: str, value: Any = None) -> str:
    """A parameter, perhaps with a value, as the reader of a message would give it.

    >>> option("split", "site")
    "split='site'"
    """
    return SPELLING.get()(name, value)


def json_value(value: Any) -> Any:
    """NumPy's values as JSON's, for the ``default`` of ``json.dumps``."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"metadata holds {value!r}; give only numbers, text, lists and dicts.")
