"""Telling of work that takes a while: bars on a terminal's stderr, and estimates in the log."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    items: Iterable[Any] | None, label: str, *, total: int | None = None, unit: str = "image"
) -> tqdm:
    """Wrap ``items`` in a bar. With ``None`` and a ``total``, call the bar's ``update``."""
    return tqdm(items, desc=label, total=total, unit=unit, leave=False, disable=None, delay=1)


def announce(work: str, seconds: float) -> None:
    """Log how long ``work`` will take, if that is long. From 15 minutes on it is a warning."""
    if seconds >= 45:
        level = logging.WARNING if seconds >= 900 else logging.INFO
        message = "%s will take up to about %.0f min."
        with tqdm.external_write_mode():  # Or the line would run on from a bar.
            logging.getLogger("featurekit").log(level, message, work, seconds / 60)
