"""The user's own masks. A model sees another region with them than without, so they must match."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from featurekit._core.images import Images

_masks_are_ours = ContextVar("masks_are_ours", default=False)


def have_masks(images: Images) -> bool:
    """Whether the slices come with masks. A mixture is refused."""
    count = sum(item.mask is not None for item in images.slices)
    if 0 < count < len(images):
        raise ValueError(f"only {count} of the {len(images)} slices have a mask: give all or none")
    return count > 0


def have_empty_masks(images: Images) -> np.ndarray:
    """For each slice, whether it has a mask that marks nothing."""
    are_empty = images.each(lambda item: item.mask is not None and not item.mask.load().any())
    return np.array(list(are_empty))


def check_masks(step: Any, images: Images) -> None:
    """Refuse slices that have masks, or lack them, unlike those of the step's ``fit``."""
    expected = getattr(step, "masks_given_", None)
    if expected is None or _masks_are_ours.get() or expected == have_masks(images):
        return
    raise ValueError(
        "this model was trained on the regions that your masks mark, and these slices have no "
        "masks: list them in a manifest with a mask column"
        if expected
        else "this model was trained without masks, and would see another region with them: "
        "leave the mask column out"
    )


@contextmanager
def own_masks() -> Iterator[None]:
    """Within this, masks hold the regions that the model itself found, and are not checked."""
    token = _masks_are_ours.set(True)
    try:
        yield
    finally:
        _masks_are_ours.reset(token)
