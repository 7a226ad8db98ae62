"""Images to feature matrices: pretrained networks, networks trained in ``fit``, and texture."""

from featurekit.extractors._base import Extractor
from featurekit.extractors._vgg16 import VGG16Extractor

#: Every extractor that can be asked for by name.
BACKBONES: dict[str, type[Extractor]] = {
    "vgg16": VGG16Extractor,
}

__all__ = [
    "BACKBONES",
    "Extractor",
    "VGG16Extractor",
]
