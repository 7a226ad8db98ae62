"""Values as text: lists, counts, classes and options for messages, and arrays for JSON."""

import re
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

# Names of classes that are words, and yet cannot stand before a noun.
_NO_ADJECTIVES = {"yes", "no", "true", "false"}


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


def in_a_sentence(name: object) -> str:
    """A class as a sentence names it: as it is if it is made of words, and else as ``class '1'``.

    >>> in_a_sentence("malignant"), in_a_sentence(1), in_a_sentence("not 0")
    ('malignant', "class '1'", "class 'not 0'")
    """
    return str(name) if _is_words(str(name)) else f"class {str(name)!r}"


def as_heading(name: object) -> str:
    """A class at the head of a column: as it is if it is made of words, and else as ``class 1``.

    >>> as_heading("malignant"), as_heading(1)
    ('malignant', 'class 1')
    """
    return str(name) if _is_words(str(name)) else f"class {name}"


def rows_of_class(name: object, unit: str) -> str:
    """The rows that have one class.

    >>> rows_of_class("malignant", "lesion"), rows_of_class(1, "lesion")
    ('malignant lesions', "lesions of class '1'")
    """
    return f"{name} {unit}s" if _is_words(str(name)) else f"{unit}s of {in_a_sentence(name)}"


def _is_words(name: str) -> bool:
    words = re.split(r"[ _-]", name)
    are_words = all(word.isalpha() and len(word) > 1 for word in words)
    return are_words and words[-1].casefold() not in _NO_ADJECTIVES


def _as_argument(name: str, value: Any) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


#: How `option` spells. The command line puts its own spelling here. It is sent to helper
#: processes, so it cannot be a lambda.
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
