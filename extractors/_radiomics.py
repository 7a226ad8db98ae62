"""Radiomics of a masked lesion, as IBSI defines it (Zwanenburg et al., Radiology, 2020)."""

import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.checks import check_range
from featurekit._core.images import Images
from featurekit._core.lesions import BaseLesion, as_lesions
from featurekit.extractors._base import Extractor
from featurekit.extractors._measures.cooccurrence import cooccurrence_features
from featurekit.extractors._measures.intensity import intensity_features
from featurekit.extractors._measures.morphology import morphology_features
from featurekit.extractors._measures.region import Region


def _features(region: Region, levels: np.ndarray) -> dict[str, float]:
    return (
        morphology_features(region)
        | intensity_features(region.values[region.measured], levels[region.measured])
        | cooccurrence_features(levels)
    )


@functools.cache
def _tags() -> tuple[str, ...]:
    voxel = np.ones((1, 1, 1), int)
    return tuple(_features(Region(voxel, voxel > 0, voxel > 0, np.eye(3)), voxel))


@dataclass(eq=False, repr=False)
class RadiomicsExtractor(Extractor):
    """53 features of a lesion's mask: 13 of morphology, 18 of intensity and 22 of co-occurrence.

    Parameters
    ----------
    voxel_mm : float
        The side of the cubes that scan and mask are resampled to.
    bin_width : float
        Hounsfield units in a grey level. The first level starts at the low end of ``hu_range``.
    hu_range : (float, float)
        Voxels outside this range count for shape, but not for intensity or texture. The default
        keeps both ground glass and calcification.
    memory : path, joblib.Memory or None
        Where to cache each lesion's features.
    n_jobs : int or None
        Worker processes. Each uses one core.

    Examples
    --------
    >>> RadiomicsExtractor().get_feature_names_out()[:2].tolist()
    ['radiomics_morph_volume', 'radiomics_morph_area_mesh']
    """

    name = "radiomics"

    voxel_mm: float = 1.0
    bin_width: float = 25.0
    hu_range: tuple[float, float] = (-1000, 3000)
    _: KW_ONLY
    memory: Memory = None
    n_jobs: int | None = None

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """``radiomics_`` and each feature's IBSI tag."""
        return np.array([f"{self.name}_{tag}" for tag in _tags()], dtype=object)

    def _n_features(self) -> int:
        return len(_tags())

    def _settings(self) -> dict[str, Any]:
        check_range("voxel_mm", self.voxel_mm, 0.25, 10)
        check_range("bin_width", self.bin_width, 1, 1000)
        if not isinstance(self.hu_range, tuple | list | np.ndarray) or len(self.hu_range) != 2:
            raise ValueError(f"hu_range must be a pair (low, high), not {self.hu_range!r}")
        low, high = self.hu_range
        check_range("the low end of hu_range", low, -32768, 32767)
        check_range("the high end of hu_range", high, low + 1, 32768)
        return {
            "voxel_mm": float(self.voxel_mm),
            "bin_width": float(self.bin_width),
            "hu_range": [float(low), float(high)],
        }

    def _masked(self, images: Images) -> list[BaseLesion]:
        lesions = as_lesions(images, type(self).__name__)
        if missing := [lesion for lesion in lesions if not lesion.has_mask]:
            raise ValueError(
                f"radiomics needs a mask for every lesion, and there is none for {len(missing)} of "
                f"{len(lesions)} (the first is {missing[0]}): give the manifest a mask column, or "
                "use a model that was trained without radiomics"
            )
        return lesions

    def _vectors(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        self._masked(images)  # Refuse before anything is computed.
        return super()._vectors(images)

    def _compute(self, images: Images) -> Iterator[np.ndarray]:
        for lesion in self._masked(images):
            region = Region.of(lesion.patch(), self.voxel_mm, self.hu_range)
            levels = region.levels(self.hu_range[0], self.bin_width)
            yield np.fromiter(_features(region, levels).values(), np.float32)
