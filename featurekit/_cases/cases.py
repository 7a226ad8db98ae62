"""The rows of a study, and the groups that tie them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from featurekit._core.cache import Memory
from featurekit._core.cells import as_texts, is_empty
from featurekit._core.grouping import joined
from featurekit._core.images import Images, Slice
from featurekit._core.lesions import unit_of
from featurekit._core.messages import Message
from featurekit._core.question import plain_name
from featurekit._core.rows import RowTable, make_rows
from featurekit._core.schema import Schema
from featurekit._core.text import option
from featurekit.datasets import (
    Dataset,
    FeatureBlock,
    FeatureTable,
    Fingerprints,
    as_frame,
    as_images,
    feature_names,
    infer_groups,
)

UNKNOWN_SITE = "(not given)"
_MOST_NUMBERED = 15  # Classes.


@dataclass(frozen=True, eq=False, repr=False)
class Cases(RowTable):
    """What models see (``X``), and the rows, indexed by their place in the whole evaluation.

    ``images`` is None for a table. ``blocks`` are those of a `FeatureTable`, side by side in ``X``.
    ``clinical`` and ``site`` name columns of ``rows``. ``of_slices`` holds for slices, and for the
    features that featurekit extracted from them. ``settings`` only records how all was read, and
    ``messages`` are those of the readers.
    """

    X: Any
    rows: pd.DataFrame
    group_source: str | None = None
    images: Images | None = None
    blocks: Sequence[FeatureBlock] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    clinical: Sequence[str] = ()
    site: str | None = None
    schema: Schema = field(default_factory=Schema)
    unit: str = "row"
    of_slices: bool = False
    messages: Sequence[Message] = ()

    @property
    def by_patient(self) -> bool:
        """Whether the groups are patients, for all that their source says."""
        is_other = self.schema.groups_scans or "group" in self.schema.name("group").lower()
        return not is_other and self.group_source not in (None, "inferred", "rows", "volume")

    @property
    def sites(self) -> np.ndarray | None:
        """Each row's site, as text."""
        if self.site is None:
            return None
        cells = as_texts(self.rows[self.site])
        return cells.str.strip().mask(is_empty(cells), UNKNOWN_SITE).to_numpy(str)

    @property
    def has_named_columns(self) -> bool:
        """Whether a model may take numbers by name: features, or clinical columns."""
        return bool(self.blocks or self.clinical) or isinstance(self.X, pd.DataFrame)

    @property
    def label_trained(self) -> bool:
        return any(block.label_trained for block in self.blocks)

    def assign(self, **columns: Any) -> Self:
        """The same cases, with these columns of ``rows`` set."""
        return replace(self, rows=self.rows.assign(**columns))

    def subset(self, rows: np.ndarray) -> Self:
        """Some rows of ``X`` and ``rows``, for a model."""
        X = self.X.iloc[rows] if hasattr(self.X, "iloc") else self.X[rows]
        return replace(self, X=X, rows=self.rows.iloc[rows], images=None)

    def facts(self) -> pd.DataFrame:
        """The columns that a step may request: all but the label's. ``site`` is the named one."""
        labels = ["label", *self.schema.columns.get("label", ())]
        facts = self.rows.drop(columns=labels, errors="ignore")
        return facts if self.site is None else facts.assign(site=self.sites)

    def frame(self) -> pd.DataFrame:
        """``X`` and the clinical columns as from `as_frame`, for a model that goes by names."""
        if isinstance(self.X, Images) or self.X.ndim == 3:
            frame = as_frame(Dataset(self.X))
        else:
            X = self.X.toarray() if sparse.issparse(self.X) else self.X
            frame = pd.DataFrame(X, columns=self.feature_names(), copy=False).reset_index(drop=True)
        return pd.concat([frame, self.rows[list(self.clinical)].reset_index(drop=True)], axis=1)

    def feature_names(self) -> list[Any]:
        """The names of a table's columns."""
        if self.blocks:
            return [name for names in feature_names(self.blocks).values() for name in names]
        if isinstance(self.X, pd.DataFrame):
            return list(self.X)
        return [f"x{at}" for at in range(self.X.shape[1])]

    def telling(self, messages: Iterable[Message]) -> Self:
        """The same cases, with further messages."""
        return replace(self, messages=[*self.messages, *messages])

    def in_fold(self, fold: int) -> Self:
        """With the label-trained features of the network that never saw ``fold``."""
        return replace(self, X=_matrix(self.blocks, fold)) if self.label_trained else self

    def dataset(self) -> Dataset:
        """The same rows, for the audit and the report's pictures."""
        return Dataset(self.images, rows=self.rows, group_source=self.group_source)


def as_cases(X: Any, y: Any = None, groups: Any = None) -> Cases:
    """Gather a ``Dataset``, a ``FeatureTable``, images or a table. ``y`` and ``groups`` win."""
    if isinstance(X, FeatureTable):
        cases = Cases(
            _matrix(X.blocks),
            X.rows,
            X.group_source,
            blocks=X.blocks,
            settings={"features": X.settings},
            schema=X.schema,
            unit=X.unit,
            of_slices=X.from_slices,
            messages=X.messages,
        )
    elif isinstance(X, Dataset):
        cases = Cases(
            X.images,
            X.rows,
            X.group_source,
            images=X.images,
            skipped=X.skipped,
            settings=X.settings,
            schema=X.schema,
            messages=X.messages,
        )
    elif (images := _images_in(X)) is not None:
        # A user's own first step may expect the stacked array that they passed.
        X = X if getattr(X, "ndim", 1) == 3 else images
        data = Dataset(images)
        cases = Cases(X, data.rows, data.group_source, images)
    else:
        if not isinstance(X, pd.DataFrame):
            X = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        cases = Cases(X, make_rows(X.shape[0]))
    if cases.images is not None:
        unit = unit_of(cases.images)
        cases = replace(cases, unit=unit, of_slices=unit == "slice")

    given = {name: v for name, v in {"labels": y, "groups": groups}.items() if v is not None}
    columns = {r: names for r, names in cases.schema.columns.items() if f"{r}s" not in given}
    is_given = groups is not None or ("group" in cases.rows and cases.group_source is None)
    return replace(
        cases,
        rows=make_rows(len(cases), cases.rows, **given),
        group_source="given" if is_given else cases.group_source,
        schema=replace(cases.schema, columns=columns),
    )


def as_labelled(X: Any, y: Any = None, groups: Any = None) -> Cases:
    """As `as_cases`, to learn from: each row needs a label, and gets a digest that tells copies."""
    cases = as_cases(X, y, groups)
    if cases.labels is None:
        raise ValueError("there are no labels: give y, or data that were read with their labels")
    for name, empty in cases.rows.filter(["label", "group"]).isna().items():
        if empty.any():
            raise ValueError(
                f"{empty.sum()} of the {name}s are missing, the first in row {empty.argmax()}"
            )
    classes = pd.Series(cases.rows["label"].unique())
    has_many = len(classes) > max(_MOST_NUMBERED, len(cases) / 20)
    if has_many and pd.to_numeric(classes, errors="coerce").notna().all():
        raise ValueError(
            f"the label {cases.schema.name('label') or 'y'!r} has {len(classes):,} different "
            "numbers, so it is a measurement and not a class. Cut it into classes, or name another "
            f"column with {option('label')}"
        )
    if cases.images is not None:
        return cases.assign(digest=cases.images.digests)
    return cases if "digest" in cases.rows else cases.assign(digest=_row_digests(cases.X))


def _matrix(blocks: Sequence[FeatureBlock], fold: int = 0) -> np.ndarray:
    return np.hstack([b.values[fold] if b.label_trained else b.values for b in blocks])


def _images_in(X: Any) -> Images | None:
    """``X`` as images, or None if it is a table."""
    if isinstance(X, Images):
        return X
    if isinstance(X, pd.DataFrame) or sparse.issparse(X) or not len(X):
        return None
    first = next(iter(X))
    is_image = isinstance(first, str | os.PathLike | Slice) or np.ndim(first) == 2
    return as_images(X) if is_image else None


def _row_digests(X: Any) -> np.ndarray:
    """Equal for copies of a row. Rows with few distinct values can be equal by chance."""
    if not X.shape[1]:
        return np.char.mod("row-%d", np.arange(X.shape[0]))
    if sparse.issparse(X):
        digests = np.array([str(hash((r.indices.tobytes(), r.data.tobytes()))) for r in X])
    else:
        X = pd.DataFrame(X)
        digests = pd.util.hash_pandas_object(X, index=False).to_numpy().astype(str)
    for row in np.flatnonzero(pd.Series(digests).duplicated(keep=False)):
        if len(set(X[[row]].data if sparse.issparse(X) else X.iloc[row].dropna())) < 5:
            digests[row] = f"row-{row}"
    return digests


def one_against_rest(cases: Cases, positive: str) -> Cases:
    """Keep the class ``positive`` and pool the others as ``not <positive>``."""
    labels = cases.labels.astype(str)
    is_positive = np.array([plain_name(label) == plain_name(positive) for label in labels])
    if not is_positive.any():
        classes = np.unique(labels).tolist()
        raise ValueError(f"there is no class {positive!r}; the classes are {classes}")
    return cases.assign(label=np.where(is_positive, positive, f"not {positive}"))


def with_groups(cases: Cases, memory: Memory) -> Cases:
    """Settle the groups: the given ids, else inferred ones, joined wherever they share a copy."""
    groups, source = cases.groups, cases.group_source or "rows"
    if groups is None and cases.images is not None:
        inferred = infer_groups(cases.images, memory=memory)
        groups, source = np.char.mod("inferred-%03d", inferred), "inferred"
    elif groups is None:
        groups = np.char.mod("row-%d", np.arange(len(cases)))
    links = []
    if cases.images is not None:
        prints = Fingerprints.of(cases.images, memory)
        links = [] if source == "inferred" else [prints.lookalikes()[1]]
        # Marked in the digests, so that a feature file knows its blank slices too.
        cases = cases.assign(digest=np.where(prints.blank[prints.index], "blank", cases.digests))
    groups = joined(groups, np.where(cases.digests == "blank", "", cases.digests), *links)
    return replace(cases.assign(group=groups.astype(str)), group_source=source)
