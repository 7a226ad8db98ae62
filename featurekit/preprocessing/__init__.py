"""Images to images: segmentation, enhancement and augmentation."""

from featurekit.preprocessing._augmenter import Augmenter
from featurekit.preprocessing._cropper import LesionCropper
from featurekit.preprocessing._denoiser import Denoiser
from featurekit.preprocessing._enhancer import Enhancer
from featurekit.preprocessing._lungs import find_lungs, lung_mask
from featurekit.preprocessing._nodules import NoduleExtractor
from featurekit.preprocessing._segmenter import LungSegmenter

__all__ = [
    "Augmenter",
    "Denoiser",
    "Enhancer",
    "LesionCropper",
    "LungSegmenter",
    "NoduleExtractor",
    "find_lungs",
    "lung_mask",
]
