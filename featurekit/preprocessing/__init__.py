"""Images to images: segmentation, enhancement and augmentation."""

from featurekit.preprocessing._augmenter import Augmenter
from featurekit.preprocessing._cropper import LesionCropper
from featurekit.preprocessing._denoiser import Denoiser
from featurekit.preprocessing._density import Sizes
from featurekit.preprocessing._enhancer import Enhancer
from featurekit.preprocessing._lungs import find_lungs, lung_mask
from featurekit.preprocessing._measuring import (
    NO_NODULE,
    measure,
    measure_by_density,
    outlined_patch,
)
from featurekit.preprocessing._nodules import NoduleExtractor
from featurekit.preprocessing._outliner import shipped_outliner
from featurekit.preprocessing._segmenter import LungSegmenter
from featurekit.preprocessing._stretcher import StretchedCopies

__all__ = [
    "NO_NODULE",
    "Augmenter",
    "Denoiser",
    "Enhancer",
    "LesionCropper",
    "LungSegmenter",
    "NoduleExtractor",
    "Sizes",
    "StretchedCopies",
    "find_lungs",
    "lung_mask",
    "measure",
    "measure_by_density",
    "outlined_patch",
    "shipped_outliner",
]
