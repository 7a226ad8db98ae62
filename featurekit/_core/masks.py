"""The user's own masks. A model sees another region with them than without, so they must match."""

from typing import Any

import numpy as np

from featurekit._core.images import Images


def have_masks(images: Images) -> bool:
    """Whether the slices come with masks. A mixture is refused."""
    count = sum(item.mask is not None for item in images.slices)
    if 0 < count < len(images):
        raise ValueError(f"only {count} of the {len(images)} slices have a mask: give all or none")
    return count > 0


def have_empty_masks(images: Images) -> np.ndarray:
    """For each slice, whether it has a mask that marks nothing."""
    return np.array(
        [item.mask is not None and not item.mask.load().any() for item in images.slices]
    )


def require_masks(step: Any, images: Images) -> None:
    """Refuse slices without masks, if the step's ``fit`` recorded ``masks_given_``."""
    if getattr(step, "masks_given_", False) and not have_masks(images):
        raise ValueError(
            "this model was trained on the regions that your masks mark, and these slices have no "
            "masks: list them in a manifest with a mask column"
        )
