"""Entropy scores, selectors and fusion, for any numeric table."""

from ._fusion import make_master_vector
from ._scores import fuzzy_gain, shannon_gain
from ._selectors import FuzzyEntropySelector, ShannonEntropySelector

__all__ = [
    "FuzzyEntropySelector",
    "ShannonEntropySelector",
    "fuzzy_gain",
    "make_master_vector",
    "shannon_gain",
]
