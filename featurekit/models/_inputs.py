"""What a model takes: images, columns of a table by name, or both. And reading data for it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import pandas as pd

from featurekit._core.cells import as_categories, is_empty
from featurekit._core.estimators import walk
from featurekit._core.images import Slice
from featurekit._core.rows import IMAGE
from featurekit._core.text import counted, listing, option
from featurekit.datasets import (
    LUNG_WINDOW,
    Dataset,
    FeatureTable,
    Images,
    as_frame,
    find_column,
    load_sources,
    read_features,
)
from featurekit.preprocessing import LesionCropper, LungSegmenter
from featurekit.selection import ClinicalEncoder, ColumnPicker, ComBat, check_columns

Data = Dataset | FeatureTable


@dataclass(frozen=True)
class ModelInputs:
    """The ``columns`` of the frame that a model takes, if it takes one and not plain images.

    ``categories`` are those that it knows of each clinical column of text. ``unit`` and ``window``
    are those of its images, where it knows them. ``covariates`` are ComBat's, which are
    handed to it from the rows and are no part of the frame.
    """

    columns: list[str]
    clinical: list[str]
    categories: dict[str, list[str]]
    unit: str | None
    window: tuple[float, float] | None
    covariates: list[str]

    @classmethod
    def of(cls, model: Any) -> Self:
        columns: list[str] = []
        clinical: list[str] = []
        covariates: list[str] = []
        categories: dict[str, list[str]] = {}
        unit = getattr(getattr(model, "novelty_", None), "unit_", None)
        for part in walk(model, lambda part: not isinstance(part, ComBat)):
            if isinstance(part, ColumnPicker):
                columns += part.get_feature_names_out().tolist()
            elif isinstance(part, ClinicalEncoder):
                clinical += part.columns
                categories |= getattr(part, "categories_", {})
            elif isinstance(part, ComBat):
                covariates += part.covariate_names()
            elif isinstance(part, LesionCropper | LungSegmenter):
                unit = "lesion" if isinstance(part, LesionCropper) else "slice"
        # scikit-learn's own estimators remember the frame that they were fitted on.
        fitted_on = getattr(getattr(model, "estimator_", model), "feature_names_in_", [])
        columns = [*columns, *clinical] if columns else [*fitted_on, *clinical]
        columns, clinical = list(dict.fromkeys(columns)), list(dict.fromkeys(clinical))
        window = getattr(model, "window_", None)
        return cls(columns, clinical, categories, unit, window, list(dict.fromkeys(covariates)))

    @property
    def takes_images(self) -> bool:
        return not self.columns or IMAGE in self.columns

    def read(
        self, data: Any, site: str | None, beside: Iterable[str] = (), **options: Any
    ) -> list[Data]:
        """The data as the model's own were read: each source of images, or all tables as one.

        The columns ``beside`` are no features, unless the model takes them.
        """
        if isinstance(data, pd.DataFrame) and any(
            isinstance(x, Slice) for x in data.get(IMAGE, ())
        ):
            data = Dataset(data[IMAGE], rows=data.drop(columns=IMAGE))  # It is from as_frame.
        given = list(data) if isinstance(data, list | tuple) else [data]
        if not (given and isinstance(given[0], str | PathLike | pd.DataFrame)):
            if unused := set(options) - {"labelled", "ask"}:
                raise ValueError(f"{listing(map(option, unused))} is for data not yet read")
            return self._in_memory(given)
        if not self.takes_images:
            options.pop("ask", None)
            others = [name for name in (*beside, *self.covariates) if not self._takes(name)]
            not_features = [*self.clinical, *filter(None, [site]), *others]
            return [read_features(given, not_features=not_features, needed=self.columns, **options)]
        options = {"unit": self.unit, "window": self.window or LUNG_WINDOW} | options
        if self.unit not in (None, options["unit"]):
            raise ValueError(f"this model was trained on {self.unit}s: leave out {option('unit')}")
        return list(load_sources(given, **options))

    def _takes(self, name: str) -> bool:
        with suppress(ValueError):
            return bool(find_column(self.columns, name))
        return False

    def _in_memory(self, given: list[Any]) -> list[Data]:
        if not given or isinstance(given[0], FeatureTable) == self.takes_images:
            raise ValueError(f"this model takes {'images' if self.takes_images else 'a table'}")
        if not isinstance(given[0], Data):
            are_stacked = isinstance(given[0], Images) or getattr(given[0], "ndim", 0) == 3
            return [Dataset(given[0] if are_stacked else given)]
        for data in given:
            window = data.settings.get("window", self.window)
            if self.unit == "slice" and self.window not in (None, window):
                message = (
                    "These slices were read through the window %s, and the model's through %s."
                )
                logging.getLogger("featurekit").warning(message, window, self.window)
        return given

    def frame(self, data: Data) -> pd.DataFrame:
        """The model's input. Every column that is missing is listed at once."""
        found = []
        for name in self.clinical:
            with suppress(ValueError):
                find_column(data.rows, name)
                found.append(name)
        check_columns(frame := as_frame(data, found), self.columns)
        return frame[self.columns]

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
