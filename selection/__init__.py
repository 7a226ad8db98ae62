"""Entropy scores, selectors and fusion, and the steps that make any table ready for them."""

from featurekit._core.agreement import icc
from featurekit.selection._columns import ClinicalEncoder, ColumnPicker, check_columns
from featurekit.selection._combat import ComBat, adaptation_warnings, adapted_sites
from featurekit.selection._fusion import make_master_vector
from featurekit.selection._redundancy import CorrelationPruner
from featurekit.selection._scaling import BlockScaler, NormalScores
from featurekit.selection._scores import fuzzy_gain, shannon_gain
from featurekit.selection._selectors import FuzzyEntropySelector, ShannonEntropySelector

__all__ = [
    "BlockScaler",
    "ClinicalEncoder",
    "ColumnPicker",
    "ComBat",
    "CorrelationPruner",
    "FuzzyEntropySelector",
    "NormalScores",
    "ShannonEntropySelector",
    "adaptation_warnings",
    "adapted_sites",
    "check_columns",
    "fuzzy_gain",
    "icc",
    "make_master_vector",
    "shannon_gain",
]
