"""Values as text: lists and counts for messages, and arrays for JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def listing(items: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """The first items, and a count of the rest."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def indented_list(heading: str, lines: Iterable[str]) -> str:
    """One message for many faults."""
    return f"{heading}:\n  " + listing(lines, 50, "\n  ")


def counted(number: int, noun: str) -> str:
    """``1 file`` or ``2,000 files``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def columns_used(sources: Mapping[str, list[str]]) -> str:
    """A sentence that names the user's columns, given those of each role. It may be empty."""
    roles = [role for role in ("label", "group", "fold", "split") if role in sources]
    parts = [f"{' and '.join(map(repr, sources[role]))} as the {role}" for role in roles]
    return f"The columns used were {', '.join(parts)}." if parts else ""


def json_value(value: Any) -> Any:
    """NumPy's values as JSON's, for the ``default`` of ``json.dumps``."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"metadata holds {value!r}; give only numbers, text, lists and dicts.")
