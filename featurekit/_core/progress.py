"""Progress bars on stderr, drawn only on a terminal and only for work that takes a while."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    items: Iterable[Any] | None, label: str, *, total: int | None = None, unit: str = "image"
) -> tqdm:
    """Wrap ``items`` in a bar. With ``None`` and a ``total``, call the bar's ``update``."""
    return tqdm(items, desc=label, total=total, unit=unit, leave=False, disable=None, delay=1)
