"""The radial profile of a lesion, which needs only a point."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit._core.lesions import as_lesions
from featurekit._core.parallel import in_a_process, in_parallel
from featurekit._core.patches import Patch
from featurekit._core.volumes import Volume
from featurekit.extractors._base import Extractor
from featurekit.extractors._measures.profile import profile_features


@functools.cache
def _names() -> tuple[str, ...]:
    return tuple(profile_features(Patch.around(Volume(np.zeros((1, 1, 1)), np.eye(4)))))


@dataclass(eq=False, repr=False, kw_only=True)
class ProfileExtractor(Extractor):
    """104 features of how density falls along rays from a lesion's centre. It needs no mask.

    The rays lie in the axial plane, so single slices and volumes are measured alike.

    Parameters
    ----------
    memory : path, joblib.Memory or None
        Where to cache each lesion's features.
    n_jobs : int or None
        Workers of joblib, as for ``VGG16Extractor``.

    Examples
    --------
    >>> ProfileExtractor().get_feature_names_out()[:2].tolist()
    ['profile_field_mm', 'profile_core_mean']
    """

    name = "profile"

    memory: Memory = None
    n_jobs: int | None = None

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the features.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            ``profile_core_mean``, ``profile_ring1_p10`` and so on.
        """
        return np.array([f"{self.name}_{name}" for name in _names()], dtype=object)

    def _n_features(self) -> int:
        return len(_names())

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        as_lesions(images, type(self).__name__)  # Refuse slices before any of them is read.
        return super()._vectors(images)

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        lesions = as_lesions(images, type(self).__name__)
        found = in_parallel(lambda each: in_a_process(profile_features, each.patch()), lesions)
        return (np.fromiter(features.values(), np.float32) for features in found)
