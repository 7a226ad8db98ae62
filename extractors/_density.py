"""A nodule's measures by density, as features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.checks import check_choice
from featurekit._core.images import Images
from featurekit._core.lesions import BaseLesion, as_lesions
from featurekit._core.parallel import in_parallel
from featurekit._core.shipped import OUTLINER, check_shipped
from featurekit.extractors._base import Extractor
from featurekit.preprocessing import measure_by_density

_OF_A_SLICE = ("log_long_axis", "log_short_axis", "log_mean_diameter", "solid_share", "core_hu")
_OF_A_VOLUME = ("log_volume", "log_mass")


@dataclass(eq=False, repr=False, kw_only=True)
class DensityExtractor(Extractor):
    """The measures of `measure_by_density`, which depend little on the slices and the kernel.

    They are the logarithms of the long axis, the short axis and their mean in millimetres; the
    solid part's share of the long axis; the core's density; and the logarithms of the volume in
    cubic millimetres and of the mass in milligrams.

    Parameters
    ----------
    with_volume : bool
        Give the last two, which a single slice lacks. `make_model` sets it by the data.
    outliner : str
        The name of the shipped weights that outline a point: by default the newest.
    memory : path, joblib.Memory or None
        Where to cache what was measured.
    n_jobs : int or None
        Workers of joblib, as for ``VGG16Extractor``.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> DensityExtractor().transform(make_phantoms(2, 1, unit="lesion").images).shape
    (2, 7)
    """

    name = "density"

    with_volume: bool = True
    outliner: str = OUTLINER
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
            ``density_log_long_axis`` and so on.
        """
        names = (*_OF_A_SLICE, *_OF_A_VOLUME)[: self._n_features()]
        return np.array([f"{self.name}_{name}" for name in names], dtype=object)

    def _settings(self) -> dict[str, Any]:
        check_shipped("outliner", self.outliner)
        check_choice("with_volume", self.with_volume, (True, False))
        return {"with_volume": None}  # Every cached vector has all the features.

    def _n_features(self) -> int:
        return len(_OF_A_SLICE) + (len(_OF_A_VOLUME) if self.with_volume else 0)

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        lesions = as_lesions(images, type(self).__name__)
        if self.with_volume and any(lesion.is_flat for lesion in lesions):
            raise ValueError(
                "a single slice has no volume or mass: give volumes, or use a model of single "
                "slices, with DensityExtractor(with_volume=False)"
            )
        return super()._vectors(images)

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        return in_parallel(self._features, as_lesions(images, type(self).__name__))

    def _features(self, lesion: BaseLesion) -> np.ndarray:
        sizes = measure_by_density(lesion, self.outliner)
        axes = np.log([sizes.long_axis_mm, sizes.short_axis_mm, sizes.mean_diameter_mm])
        amounts = np.log(np.maximum(np.nan_to_num([sizes.volume_mm3, sizes.mass_mg]), 0.1))
        solid_share = sizes.solid_axis_mm / sizes.long_axis_mm
        return np.array([*axes, solid_share, sizes.core_hu, *amounts], np.float32)
