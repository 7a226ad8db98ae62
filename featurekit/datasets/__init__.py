"""Reading slices, collections of them and feature tables."""

from featurekit._core.images import Images
from featurekit._core.volumes import Volume
from featurekit.datasets._columns.names import find_column
from featurekit.datasets._dataset import Dataset
from featurekit.datasets._features.read import read_features
from featurekit.datasets._features.table import FeatureBlock, FeatureTable, as_frame, feature_names
from featurekit.datasets._features.write import write_features
from featurekit.datasets._follow_up import FollowUp, make_follow_up
from featurekit.datasets._formats.grey import LUNG_WINDOW
from featurekit.datasets._formats.read import read_image
from featurekit.datasets._formats.slices import as_images
from featurekit.datasets._formats.write import write_volume
from featurekit.datasets._join import join_table
from featurekit.datasets._lesions.load import lesion_locators, load_lesions
from featurekit.datasets._lesions.locate import Lesion
from featurekit.datasets._load import as_dataset, fetch_iq_oth_nccd, load_images, load_sources
from featurekit.datasets._masks.read import read_labels, read_mask
from featurekit.datasets._phantoms import make_phantoms
from featurekit.datasets._scans.listing import ListedScan, list_scans
from featurekit.datasets._scans.marks import (
    describe_empty_marks,
    mark_radii,
    read_findings,
    read_marks,
    unlisted_scans,
)
from featurekit.datasets._scans.read import read_volume
from featurekit.datasets._scans.visits import Visit, list_visits
from featurekit.datasets._similarity.duplicates import Fingerprints, near_duplicates
from featurekit.datasets._similarity.groups import infer_groups
from featurekit.datasets._sources.finder import map_classes

__all__ = [
    "LUNG_WINDOW",
    "Dataset",
    "FeatureBlock",
    "FeatureTable",
    "Fingerprints",
    "FollowUp",
    "Images",
    "Lesion",
    "ListedScan",
    "Visit",
    "Volume",
    "as_dataset",
    "as_frame",
    "as_images",
    "describe_empty_marks",
    "feature_names",
    "fetch_iq_oth_nccd",
    "find_column",
    "infer_groups",
    "join_table",
    "lesion_locators",
    "list_scans",
    "list_visits",
    "load_images",
    "load_lesions",
    "load_sources",
    "make_follow_up",
    "make_phantoms",
    "map_classes",
    "mark_radii",
    "near_duplicates",
    "read_features",
    "read_findings",
    "read_image",
    "read_labels",
    "read_marks",
    "read_mask",
    "read_volume",
    "unlisted_scans",
    "write_features",
    "write_volume",
]
