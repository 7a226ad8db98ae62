"""Reading slices, collections of them and feature tables."""

from featurekit.datasets._dataset import Dataset
from featurekit.datasets._feature_table import FeatureBlock, FeatureTable
from featurekit.datasets._load import load_images
from featurekit.datasets._phantoms import make_phantoms
from featurekit.datasets._read import read_image
from featurekit.datasets._slices import as_images

__all__ = [
    "Dataset",
    "FeatureBlock",
    "FeatureTable",
    "as_images",
    "load_images",
    "make_phantoms",
    "read_image",
]
