"""A lesion's diameter: what a ruler knows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit._core.lesions import DIAMETER, BaseLesion, as_lesions
from featurekit.datasets import as_images
from featurekit.extractors._base import Extractor
from featurekit.preprocessing import measure


@dataclass(eq=False, repr=False, kw_only=True)
class SizeExtractor(Extractor):
    """One feature: the logarithm of the lesion's longest axial diameter in millimetres.

    It is that of the user's mask, else their column ``diameter_mm``, else the lesion's outline.

    Parameters
    ----------
    memory : path, joblib.Memory or None
        Where to cache what was measured.
    n_jobs : int or None
        Worker processes. Each uses one core.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> SizeExtractor().transform(make_phantoms(2, 1, unit="lesion").images).shape
    (2, 1)
    """

    name = "size"

    memory: Memory = None
    n_jobs: int | None = None

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(["size_log_diameter"], dtype=object)

    def sources(self, X: Any) -> list[str]:
        """Where each lesion's diameter comes from: ``mask``, ``column`` or ``image``."""
        return [_source(lesion) for lesion in as_lesions(as_images(X), type(self).__name__)]

    def _n_features(self) -> int:
        return 1

    def _settings(self) -> dict[str, Any]:
        return {}

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        lesions = as_lesions(images, type(self).__name__)
        is_given = np.array([source == "column" for source in self.sources(images)], bool)
        for row in np.flatnonzero(is_given).tolist():
            yield row, np.log([lesions[row].diameter_mm])
        rest = np.flatnonzero(~is_given)
        yield from ((int(rest[at]), vector) for at, vector in super()._vectors(images[rest]))

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        for lesion in as_lesions(images, type(self).__name__):
            yield np.log([measure(lesion).diameter_mm], dtype=np.float32)


def _source(lesion: BaseLesion) -> str:
    if lesion.diameter_mm <= 0 or lesion.diameter_mm == np.inf:
        raise ValueError(
            f"the {DIAMETER} of {lesion} is no positive number: leave an unknown size empty"
        )
    if lesion.has_mask and not lesion.is_centred:
        return "mask"
    return "image" if np.isnan(lesion.diameter_mm) else "column"
