"""Finding the lungs and the nodules in a whole scan, outlining them, and scoring a detector."""

from featurekit.detection._detect import Detection, detect
from featurekit.detection._detector import NoduleDetector
from featurekit.detection._froc import Froc, froc
from featurekit.detection._lung_mask import find_lungs
from featurekit.detection._outline import outline

__all__ = ["Detection", "Froc", "NoduleDetector", "detect", "find_lungs", "froc", "outline"]
