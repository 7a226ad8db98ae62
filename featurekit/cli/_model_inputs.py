"""What a saved model takes: images, columns of a table by name, or both."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from featurekit._core.estimators import walk
from featurekit._core.rows import IMAGE
from featurekit._core.text import counted, listing
from featurekit.datasets import Dataset, FeatureTable, as_frame, find_column
from featurekit.selection import ClinicalEncoder, ColumnPicker
from featurekit.tables import as_categories, is_empty


@dataclass(frozen=True)
class ModelInputs:
    """The ``columns`` of the frame that a model takes, if it takes one and not plain images.

    ``categories`` are those that it knows of each clinical column of text.
    """

    columns: list[str]
    clinical: list[str]
    categories: dict[str, list[str]]

    @classmethod
    def of(cls, model: Any) -> Self:
        columns: list[str] = []
        clinical: list[str] = []
        categories: dict[str, list[str]] = {}
        for part in walk(model):
            if isinstance(part, ColumnPicker):
                columns += part.get_feature_names_out().tolist()
            elif isinstance(part, ClinicalEncoder):
                clinical += part.columns
                categories |= getattr(part, "categories_", {})
        # scikit-learn's own estimators remember the frame that they were fitted on.
        fitted_on = getattr(getattr(model, "estimator_", model), "feature_names_in_", [])
        columns = [*columns, *clinical] if columns else [*fitted_on, *clinical]
        return cls(list(dict.fromkeys(columns)), list(dict.fromkeys(clinical)), categories)

    @property
    def takes_images(self) -> bool:
        return not self.columns or IMAGE in self.columns

    def frame(self, parts: Sequence[Dataset | FeatureTable]) -> pd.DataFrame:
        """The model's input. Every column that is missing is listed at once."""
        frames = []
        for data in parts:
            found = []
            for name in self.clinical:
                with suppress(ValueError):
                    find_column(data.rows, name)
                    found.append(name)
            frame = as_frame(data, found)
            if missing := [name for name in self.columns if name not in frame]:
                raise ValueError(
                    f"the data lack {counted(len(missing), 'column')} that the model needs: "
                    f"{listing(map(repr, missing), 50)}. "
                    "If they are in another table, add it with --join or --features"
                )
            frames.append(frame[self.columns])
        return pd.concat(frames, ignore_index=True)

    def doubts(self, X: pd.DataFrame) -> Iterator[str]:
        """What the model had to make up for."""
        empty = X.isna().sum()
        for name in self.clinical:
            empty[name] = is_empty(X[name]).sum()
        if empty.any():
            columns = listing((f"{name} {count}" for name, count in empty[empty > 0].items()), 5)
            cells = counted(empty.sum(), "empty cell")
            yield f"Filled in from the training data: {cells} ({columns})."
        for name, known in self.categories.items():
            cells = as_categories(X[name]).dropna()
            if len(unseen := cells[~cells.isin(known)]):
                yield (
                    f"In {counted(len(unseen), 'row')}, {name!r} has a category that the model "
                    f"never saw: {listing(map(repr, unseen.unique()), 5)}. It knows "
                    f"{listing(map(repr, known))}."
                )
