"""Pages and pictures for people to look at."""

from featurekit.report._charts import write_comparison_plot
from featurekit.report._detection import check_same_batch, detection_files, write_detection
from featurekit.report._files import evaluation_files, write_evaluation
from featurekit.report._growth import growth_files, write_growth
from featurekit.report._outlines import write_outlines
from featurekit.report._page import render
from featurekit.report._pictures import explained_captions, write_explanations
from featurekit.report._segment import Segmented, segment
from featurekit.report._segmentation import overlay, write_segmentations, write_view3d
from featurekit.report._survival import write_survival

__all__ = [
    "Segmented",
    "check_same_batch",
    "detection_files",
    "evaluation_files",
    "explained_captions",
    "growth_files",
    "overlay",
    "render",
    "segment",
    "write_comparison_plot",
    "write_detection",
    "write_evaluation",
    "write_explanations",
    "write_growth",
    "write_outlines",
    "write_segmentations",
    "write_survival",
    "write_view3d",
]
