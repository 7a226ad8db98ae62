"""Reading slices, collections of them and feature tables."""

from featurekit.datasets._dataset import Dataset
from featurekit.datasets._duplicates import near_duplicates
from featurekit.datasets._feature_read import read_features
from featurekit.datasets._feature_table import FeatureBlock, FeatureTable
from featurekit.datasets._feature_write import write_features
from featurekit.datasets._grey import LUNG_WINDOW
from featurekit.datasets._groups import infer_groups
from featurekit.datasets._load import fetch_iq_oth_nccd, load_images
from featurekit.datasets._phantoms import make_phantoms
from featurekit.datasets._read import read_image
from featurekit.datasets._slices import as_images

__all__ = [
    "LUNG_WINDOW",
    "Dataset",
    "FeatureBlock",
    "FeatureTable",
    "as_images",
    "fetch_iq_oth_nccd",
    "infer_groups",
    "load_images",
    "make_phantoms",
    "near_duplicates",
    "read_features",
    "read_image",
    "write_features",
]
