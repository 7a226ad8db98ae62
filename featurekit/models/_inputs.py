"""What a model takes: images, columns of a table by name, or both. And reading data for it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Self

import pandas as pd

from featurekit._core.cells import as_categories, is_empty
from featurekit._core.estimators import walk
from featurekit._core.images import Slice
from featurekit._core.messages import Message, log
from featurekit._core.rows import IMAGE
from featurekit._core.shipped import OUTLINER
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
    """What a model takes.

    Attributes
    ----------
    columns : list of str
        Those of the frame that it takes. Empty if it takes plain images.
    clinical : list of str
        The clinical ones among them.
    categories : dict
        The categories that it knows of each clinical column of text.
    unit, window
        Those of its images, where it knows them.
    covariates : list of str
        ComBat's, which are handed to it from the rows and are no part of the frame.
    takes_size : bool
        Whether a lesion's diameter is one of its features.
    outliner : str
        The name of the weights with which it outlines a point.
    """

    columns: list[str]
    clinical: list[str]
    categories: dict[str, list[str]]
    unit: str | None
    window: tuple[float, float] | None
    covariates: list[str]
    takes_size: bool
    outliner: str

    @classmethod
    def of(cls, model: Any) -> Self:
        """Find out what a model takes, from its parts.

        Parameters
        ----------
        model : estimator
            A model, fitted or not.

        Returns
        -------
        ModelInputs
            Its inputs.
        """
        picked, clinical, covariates = list[str](), list[str](), list[str]()
        categories: dict[str, list[str]] = {}
        unit = getattr(getattr(model, "novelty_", None), "unit_", None)
        of_novelty = getattr(getattr(model, "novelty_", None), "outliner_", OUTLINER)
        parts = list(walk(model, lambda part: not isinstance(part, ComBat)))
        for part in parts:
            if isinstance(part, ColumnPicker):
                picked += part.get_feature_names_out().tolist()
            elif isinstance(part, ClinicalEncoder):
                clinical += part.columns
                categories |= getattr(part, "categories_", {})
            elif isinstance(part, ComBat):
                covariates += part.covariate_names()
            elif isinstance(part, LesionCropper):
                unit = "lesion"
            elif isinstance(part, LungSegmenter):
                unit = "slice"
        fitted_units = (part.unit_ for part in parts if hasattr(part, "unit_"))
        # scikit-learn's own estimators remember the frame that they were fitted on.
        fitted_on = getattr(getattr(model, "estimator_", model), "feature_names_in_", [])
        return cls(
            columns=list(dict.fromkeys([*(picked or fitted_on), *clinical])),
            clinical=list(dict.fromkeys(clinical)),
            categories=categories,
            unit=unit or next(fitted_units, None),
            window=getattr(model, "window_", None),
            covariates=list(dict.fromkeys(covariates)),
            takes_size=any(getattr(part, "name", None) == "size" for part in parts),
            outliner=next((p.outliner for p in parts if hasattr(p, "outliner")), of_novelty),
        )

    @property
    def takes_images(self) -> bool:
        return not self.columns or IMAGE in self.columns

    def takes_column(self, name: str) -> bool:
        """Tell whether the model takes a column.

        Parameters
        ----------
        name : str
            The column's name, in any spelling that a reader would accept for it.

        Returns
        -------
        bool
            True if it is one of the model's inputs.
        """
        try:
            return bool(find_column(self.columns, name))
        except ValueError:
            return False

    def read(
        self, data: Any, site: str | None, beside: Iterable[str] = (), **options: Any
    ) -> list[Data]:
        """Read data in the way that the model's own were read.

        Parameters
        ----------
        data : path, DataFrame, Dataset or FeatureTable, or a list of them
            The new data.
        site : str or None
            The column of sites, if there is one.
        beside : names of columns
            Further columns that are no features, unless the model takes them.
        **options
            For data that are yet to be read: those of `load_images` or `read_features`.

        Returns
        -------
        list of Dataset or FeatureTable
            One for each source of images, or one for all the tables together.
        """
        if _is_frame_of_images(data):
            data = Dataset(data[IMAGE], rows=data.drop(columns=IMAGE))
        sources = list(data) if isinstance(data, list | tuple) else [data]
        are_unread = bool(sources) and isinstance(sources[0], str | PathLike | pd.DataFrame)
        if not are_unread:
            unused = sorted(set(options) - {"labelled", "ask"})
            if unused:
                raise ValueError(f"{listing(map(option, unused))} is for data not yet read")
            return self._in_memory(sources)

        if self.takes_images:
            options = {"unit": self.unit, "window": self.window or LUNG_WINDOW} | options
            if self.unit not in (None, options["unit"]):
                raise ValueError(
                    f"this model was trained on {self.unit}s: leave out {option('unit')}"
                )
            return list(load_sources(sources, **options))

        options.pop("ask", None)
        others = [name for name in (*beside, *self.covariates) if not self.takes_column(name)]
        not_features = [*self.clinical, *filter(None, [site]), *others]
        return [read_features(sources, not_features=not_features, needed=self.columns, **options)]

    def read_one(
        self, data: Any, site: str | None, beside: Iterable[str] = (), **options: Any
    ) -> Data:
        """Read data that must be a single source.

        Parameters
        ----------
        data, site, beside, **options
            As for `read`.

        Returns
        -------
        Dataset or FeatureTable
            The data.
        """
        first, *others = self.read(data, site, beside, **options)
        if others:
            raise ValueError("give one source of images: list them all in a manifest")
        return first

    def _in_memory(self, sources: list[Any]) -> list[Data]:
        if not sources or isinstance(sources[0], FeatureTable) == self.takes_images:
            raise ValueError(f"this model takes {'images' if self.takes_images else 'a table'}")
        first = sources[0]
        if not isinstance(first, Data):
            are_stacked = isinstance(first, Images) or getattr(first, "ndim", 0) == 3
            return [Dataset(first if are_stacked else sources)]
        return [self._with_window_checked(data) for data in sources]

    def _with_window_checked(self, data: Data) -> Data:
        window = data.settings.get("window", self.window)
        if self.unit != "slice" or self.window in (None, window):
            return data
        text = (
            f"These slices were read through the window {window}, and the model's through "
            f"{self.window}."
        )
        message = Message("other_window", "warning", text)
        log(message)
        return replace(data, messages=[*data.messages, message])

    def frame(self, data: Data) -> pd.DataFrame:
        """Build the model's input. If columns are missing, one error lists them all.

        Parameters
        ----------
        data : Dataset or FeatureTable
            As from `read`.

        Returns
        -------
        DataFrame
            The columns that the model takes, in its order.
        """
        present = []
        for name in self.clinical:
            with suppress(ValueError):
                find_column(data.rows, name)
                present.append(name)
        frame = as_frame(data, present)
        check_columns(frame, self.columns)
        return frame[self.columns]

    def doubts(self, X: pd.DataFrame) -> Iterator[Message]:
        """Say what the model has to make up for in its input.

        Parameters
        ----------
        X : DataFrame
            As from `frame`.

        Yields
        ------
        Message
            A warning on any empty cells, and on categories that training never saw.
        """
        n_empty = X.isna().sum()
        for name in self.clinical:
            n_empty[name] = is_empty(X[name]).sum()
        if n_empty.any():
            columns = listing((f"{name} {n}" for name, n in n_empty[n_empty > 0].items()), 5)
            cells = counted(n_empty.sum(), "empty cell")
            text = f"Filled in from the training data: {cells} ({columns})."
            yield Message("imputed", "warning", text)

        for name, known in self.categories.items():
            cells = as_categories(X[name]).dropna()
            unseen = cells[~cells.isin(known)]
            if len(unseen):
                text = (
                    f"In {counted(len(unseen), 'row')}, {name!r} has a category that the model "
                    f"never saw: {listing(map(repr, unseen.unique()), 5)}. It knows "
                    f"{listing(map(repr, known))}."
                )
                yield Message("unseen_category", "warning", text)


def _is_frame_of_images(data: Any) -> bool:
    """Whether it is what `as_frame` makes of a dataset."""
    return isinstance(data, pd.DataFrame) and any(isinstance(x, Slice) for x in data.get(IMAGE, ()))
