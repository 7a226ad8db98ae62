"""Images to feature matrices: pretrained networks, networks trained in ``fit``, and texture."""

from typing import Any

from featurekit.extractors._base import Extractor
from featurekit.extractors._dcnn import DCNNExtractor
from featurekit.extractors._density import DensityExtractor
from featurekit.extractors._dinov2 import DINOv2Extractor
from featurekit.extractors._function import FunctionExtractor
from featurekit.extractors._hub.extractor import HubExtractor
from featurekit.extractors._hybrid import HybridExtractor
from featurekit.extractors._inception_v3 import InceptionV3Extractor
from featurekit.extractors._keras import KerasExtractor
from featurekit.extractors._lungcfex24 import LungCFEx24Extractor
from featurekit.extractors._pretrained import PretrainedExtractor
from featurekit.extractors._profile import ProfileExtractor
from featurekit.extractors._radiomics import RadiomicsExtractor
from featurekit.extractors._readout import Output, Readout
from featurekit.extractors._resnet50 import ResNet50Extractor
from featurekit.extractors._robust import RobustFeatures
from featurekit.extractors._runtime.weights import WeightsRecord
from featurekit.extractors._size import SizeExtractor
from featurekit.extractors._texture import TextureExtractor
from featurekit.extractors._trained import TrainedExtractor
from featurekit.extractors._vgg16 import VGG16Extractor
from featurekit.extractors._xception import XceptionExtractor

#: Every extractor that can be asked for by name.
BACKBONES: dict[str, type[Extractor]] = {
    "lungcfex24": LungCFEx24Extractor,
    "vgg16": VGG16Extractor,
    "hybrid": HybridExtractor,
    "dcnn": DCNNExtractor,
    "resnet50": ResNet50Extractor,
    "inception_v3": InceptionV3Extractor,
    "xception": XceptionExtractor,
    "texture": TextureExtractor,
    "radiomics": RadiomicsExtractor,
    "profile": ProfileExtractor,
    "dinov2": DINOv2Extractor,
    "size": SizeExtractor,
    "density": DensityExtractor,
}

__all__ = [
    "BACKBONES",
    "DCNNExtractor",
    "DINOv2Extractor",
    "DensityExtractor",
    "Extractor",
    "FunctionExtractor",
    "HubExtractor",
    "HybridExtractor",
    "InceptionV3Extractor",
    "KerasExtractor",
    "LungCFEx24Extractor",
    "Output",
    "PretrainedExtractor",
    "ProfileExtractor",
    "RadiomicsExtractor",
    "Readout",
    "ResNet50Extractor",
    "RobustFeatures",
    "SizeExtractor",
    "TextureExtractor",
    "TrainedExtractor",
    "VGG16Extractor",
    "WeightsRecord",
    "XceptionExtractor",
]


def __getattr__(name: str) -> Any:
    if name == "Network":  # Not in __all__, since it imports JAX, which most runs do without.
        from featurekit.extractors._networks.layers import Network

        return Network
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
