"""Reading slices, collections of them and feature tables."""

from featurekit.datasets._dataset import Dataset
from featurekit.datasets._load import load_images
from featurekit.datasets._read import read_image
from featurekit.datasets._slices import as_images

__all__ = ["Dataset", "as_images", "load_images", "read_image"]
