"""A lesion's diameter: what a ruler knows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit._core.lesions import SIZE_FEATURE, as_lesions
from featurekit._core.parallel import in_parallel
from featurekit._core.shipped import OUTLINER
from featurekit.extractors._base import Extractor
from featurekit.preprocessing import measure


@dataclass(eq=False, repr=False, kw_only=True)
class SizeExtractor(Extractor):
    """One feature: the logarithm of the lesion's longest axial diameter in millimetres.

    It is that of the user's mask, else their column ``diameter_mm``, else the lesion's outline.

    Parameters
    ----------
    outliner : str
        The name of the shipped weights that draw the outline: by default the newest.
    memory : path, joblib.Memory or None
        Where to cache what was measured.
    n_jobs : int or None
        Workers of joblib, as for ``VGG16Extractor``.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> SizeExtractor().transform(make_phantoms(2, 1, unit="lesion").images).shape
    (2, 1)
    """

    name = "size"

    outliner: str = OUTLINER
    memory: Memory = None
    n_jobs: int | None = None

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the feature.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str
            The one name.
        """
        return np.array([SIZE_FEATURE], dtype=object)

    def _n_features(self) -> int:
        return 1

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        lesions = as_lesions(images, type(self).__name__)
        is_given = np.array([lesion.size_source == "column" for lesion in lesions], bool)
        for row in np.flatnonzero(is_given).tolist():
            yield row, np.log([lesions[row].diameter_mm])
        rest = np.flatnonzero(~is_given)
        yield from ((int(rest[at]), vector) for at, vector in super()._vectors(images[rest]))

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        lesions = as_lesions(images, type(self).__name__)
        for measured in in_parallel(lambda lesion: measure(lesion, self.outliner), lesions):
            yield np.log([measured.diameter_mm], dtype=np.float32)
