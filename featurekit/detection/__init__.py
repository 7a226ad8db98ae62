"""Finding the lungs and the nodules in a whole scan, outlining them, and scoring a detector."""

from featurekit.detection._detect import Detection, as_detector, detect
from featurekit.detection._detector import NoduleDetector
from featurekit.detection._froc import Froc, froc
from featurekit.detection._lung_mask import find_lungs
from featurekit.detection._outline import outline
from featurekit.detection._remeasure import remeasure_findings
from featurekit.detection._scans import each_scan
from featurekit.detection._search import Searched, search_visit

__all__ = [
    "Detection",
    "Froc",
    "NoduleDetector",
    "Searched",
    "as_detector",
    "detect",
    "each_scan",
    "find_lungs",
    "froc",
    "outline",
    "remeasure_findings",
    "search_visit",
]
