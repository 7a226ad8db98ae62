"""Radiomics of a masked lesion, as IBSI defines it (Zwanenburg et al., Radiology, 2020)."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from featurekit._core.cache import Memory
from featurekit._core.checks import check_choice, check_count, check_range
from featurekit._core.images import Images
from featurekit._core.lesions import BaseLesion, as_lesions
from featurekit._core.parallel import in_a_process, in_parallel
from featurekit.extractors._base import Extractor
from featurekit.extractors._measures.families import FAMILIES, names_of, of_patch, tags_of
from featurekit.extractors._measures.filters import FILTERS


@dataclass(eq=False, repr=False)
class RadiomicsExtractor(Extractor):
    """The shape, intensity and texture under a lesion's mask: 53 features, or IBSI's whole set.

    Parameters
    ----------
    voxel_mm : float or None
        The side of the cubes that scan and mask are resampled to. None keeps the scanner's voxels.
    bin_width : float
        Hounsfield units in a grey level. The first level starts at the low end of ``hu_range``.
    hu_range : (float, float)
        Voxels outside this range count for shape, but not for intensity or texture. The default
        keeps both ground glass and calcification.
    families : "basic", "all", or some of the families' tags, such as ("morph", "rlm")
        The basic set has 13 features of morphology, 18 of intensity and 22 of co-occurrence. All
        are 210.
    filters : some of "log" and "wavelet"
        Also measure all but morphology on two Laplacians of Gaussian, or on six wavelet images.
        A model from a file of format 3 has ``"sampled_log"``, the kernel that it was fitted on.
    n_bins : int, optional
        Use this many grey levels between each lesion's own extremes, in place of ``bin_width``.
        Filtered images always do, with 32 unless it is given.
    interpolation : "linear" or "cubic"
        How the scan is resampled. The mask always is linearly.
    memory : path, joblib.Memory or None
        Where to cache each lesion's features.
    n_jobs : int or None
        Workers of joblib, as for ``VGG16Extractor``.

    Examples
    --------
    >>> RadiomicsExtractor().get_feature_names_out()[:2].tolist()
    ['radiomics_morph_volume', 'radiomics_morph_area_mesh']
    """

    name = "radiomics"
    _version = 3

    voxel_mm: float | None = 1.0
    bin_width: float = 25.0
    hu_range: tuple[float, float] = (-1000, 3000)
    _: KW_ONLY
    families: str | Sequence[str] = "basic"
    filters: str | Sequence[str] = ()
    n_bins: int | None = None
    interpolation: str = "linear"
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
            Each is ``radiomics_``, then the name of any filtered image, then the feature's IBSI
            tag.
        """
        names = names_of(self._tags(), self._filters())
        return np.array([f"{self.name}_{name}" for name in names], dtype=object)

    def _n_features(self) -> int:
        return len(self.get_feature_names_out())

    def _tags(self) -> list[str]:
        if isinstance(self.families, str) or not self.families:
            check_choice("families", self.families, ("basic", "all", *FAMILIES))
        else:
            for name in self.families:
                check_choice("families", name, FAMILIES)
        return tags_of(self.families)

    def _filters(self) -> list[str]:
        names = [self.filters] if isinstance(self.filters, str) else self.filters or ()
        for name in names:
            check_choice("filters", name, tuple(FILTERS))
        return [name for name in FILTERS if name in names]

    def _settings(self) -> dict[str, Any]:
        if self.voxel_mm is not None:
            check_range("voxel_mm", self.voxel_mm, 0.25, 10)
        if self.n_bins is not None:
            check_count("n_bins", self.n_bins, 2)
            check_range("n_bins", self.n_bins, 2, 4096)
        check_choice("interpolation", self.interpolation, ("linear", "cubic"))
        check_range("bin_width", self.bin_width, 1, 1000)
        if not isinstance(self.hu_range, tuple | list | np.ndarray) or len(self.hu_range) != 2:
            raise ValueError(f"hu_range must be a pair (low, high), not {self.hu_range!r}")
        low, high = self.hu_range
        check_range("the low end of hu_range", low, -32768, 32767)
        check_range("the high end of hu_range", high, low + 1, 32768)
        return {
            "voxel_mm": self.voxel_mm and float(self.voxel_mm),
            "bin_width": float(self.bin_width),
            "hu_range": [float(low), float(high)],
            "families": self._tags(),
            "filters": self._filters(),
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
        grey = self.hu_range, self.bin_width, self.n_bins
        settings = self._tags(), self._filters(), self.voxel_mm, grey, self.interpolation == "cubic"
        lesions = self._masked(images)
        return in_parallel(lambda each: in_a_process(of_patch, each.patch(), *settings), lesions)
