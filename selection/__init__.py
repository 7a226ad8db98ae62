"""Entropy scores, selectors and fusion, for any numeric table."""

from featurekit.selection._fusion import make_master_vector
from featurekit.selection._scores import fuzzy_gain, shannon_gain
from featurekit.selection._selectors import FuzzyEntropySelector, ShannonEntropySelector

__all__ = [
    "FuzzyEntropySelector",
    "ShannonEntropySelector",
    "fuzzy_gain",
    "make_master_vector",
    "shannon_gain",
]
