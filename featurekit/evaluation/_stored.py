"""How a sweep gets the blocks of a feature table: from its matrix, or by name from a DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline

from featurekit.datasets import FeatureBlock, feature_names
from featurekit.selection import ColumnPicker, NormalScores


@dataclass(frozen=True)
class StoredBlock:
    """A block's place among all of them side by side, and its columns' names."""

    place: slice
    names: list[str]

    def reader(self, *, by_name: bool, impute: bool, normal_scores: bool) -> Pipeline:
        """The unfitted steps that take this block's columns and make them ready."""
        by_place = ColumnTransformer([("stored", "passthrough", self.place)])
        steps: list[Any] = [ColumnPicker(self.names) if by_name else by_place]
        steps += [SimpleImputer(strategy="median", keep_empty_features=True)] * impute
        return make_pipeline(*steps, *[NormalScores()] * normal_scores)


def stored_blocks(blocks: Sequence[FeatureBlock]) -> dict[str, StoredBlock]:
    """Those of a table's blocks that have any columns."""
    found, start = {}, 0
    for block, names in feature_names(blocks).items():
        if names:
            found[block] = StoredBlock(slice(start, start := start + len(names)), names)
    return found
