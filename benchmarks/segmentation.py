"""``lung_mask`` against the hybrid paper's nine steps written in plain scikit-image."""

import time
from collections.abc import Callable

import numpy as np
from scipy import ndimage
from skimage import filters, measure, morphology, segmentation

from featurekit.datasets import make_phantoms
from featurekit.preprocessing import lung_mask


def nine_steps(image: np.ndarray) -> np.ndarray:
    """The lungs of a 512×512 slice in a lung window."""
    margin = 31
    binary = segmentation.clear_border(image[margin:-margin, margin:-margin] < 140)
    regions = measure.label(morphology.closing(binary, morphology.disk(2)))
    largest = sorted(measure.regionprops(regions), key=lambda region: region.area)[-2:]
    binary = np.isin(regions, [region.label for region in largest])
    binary = morphology.erosion(binary, morphology.disk(2))
    binary = morphology.closing(binary, morphology.disk(10))
    return np.pad(ndimage.binary_fill_holes(filters.roberts(binary)), margin)


def _timed(method: Callable, images: list[np.ndarray]) -> tuple[float, np.ndarray]:
    """The best of three runs in seconds, and the masks."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        masks = [method(image) for image in images]
        seconds.append(time.perf_counter() - start)
    return min(seconds), np.array(masks)


def _dice(masks: np.ndarray, others: np.ndarray) -> float:
    both = (masks & others).sum(axis=(1, 2))
    return float(np.mean(2 * both / (masks.sum(axis=(1, 2)) + others.sum(axis=(1, 2)))))


def run() -> list[dict]:
    data = make_phantoms(24, 1, size=512)
    images, truth = list(data.images), np.array(list(data.masks)) > 0
    ours_s, ours = _timed(lung_mask, images)
    peer_s, peer = _timed(nine_steps, images)
    return [
        {
            "work": f"lung masks of {len(images)} phantoms, 512×512",
            "peer": "the nine steps in scikit-image",
            "ours_s": ours_s,
            "peer_s": peer_s,
            "agreement": f"Dice with the true lungs {_dice(ours, truth):.3f}, "
            f"the peer's {_dice(peer, truth):.3f}",
        }
    ]


if __name__ == "__main__":
    print(*run(), sep="\n")
