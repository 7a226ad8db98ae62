"""Feature matrices to keep, made so that they can be evaluated later without a leak."""

import errno
import math
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.format import open_memmap
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from featurekit import __version__
from featurekit._cases.cases import as_labelled, with_groups
from featurekit._core.cache import Memory
from featurekit._core.estimators import is_stateless, learns_from_labels, walk
from featurekit._core.fitting import Fitter
from featurekit._core.images import Images
from featurekit._core.routing import call
from featurekit.datasets import Dataset, FeatureBlock, FeatureTable
from featurekit.evaluation._plan import Protocol, make_plan
from featurekit.evaluation._provenance import json_ready, weight_digests

_CHUNK = 1024


def extract_features(
    data: Dataset,
    extractors: Mapping[str, Any],
    *,
    preprocessing: Any = None,
    n_folds: int = 5,
    seed: int = 0,
    memory: Memory = None,
    scratch: str | os.PathLike[str] | None = None,
) -> FeatureTable:
    """Run each extractor over ``data``, for ``write_features``.

    Unless its tags say that it learns nothing, an extractor is fitted anew for each grouped fold,
    without that fold's rows, and gives one matrix a fold. Wrap a fitted one in ``FrozenEstimator``
    to use it as it is: if it learnt from labels, its block is marked as a saved model's. Groups are
    settled now, while the pixels are at hand. With a ``scratch`` folder, the matrices are
    memory-mapped files in it.
    """
    if data.folds is not None:  # They are stored as text, in which 10 sorts before 2.
        data = replace(data, rows=data.rows.astype({"fold": str}))
    labels = np.zeros(len(data)) if data.labels is None else data.labels
    cases = with_groups(as_labelled(data, labels), memory)
    blocks: list[FeatureBlock] = []
    folds, facts = data.folds, cases.facts()
    for name, extractor in extractors.items():
        images = data.images
        if preprocessing is not None and is_stateless(preprocessing):
            images = preprocessing.transform(images)
        elif preprocessing is not None:
            extractor = make_pipeline(preprocessing, extractor)
        frozen = [part for part in walk(extractor) if isinstance(part, FrozenEstimator)]
        if learns_from_labels(frozen) and not name.startswith("saved_model"):
            name = f"saved_model-{name}"

        fitted, is_supervised = [extractor], learns_from_labels(extractor)
        if not isinstance(extractor, FrozenEstimator) and not is_stateless(extractor):
            if data.labels is not None:
                plan = make_plan(cases, Protocol(n_folds=n_folds, seed=seed))
                training = (split.train for split in plan.splits)
                fitted = [
                    Fitter(labels[t], facts.iloc[t]).fit(extractor, (images[t],)) for t in training
                ]
            elif is_supervised:
                raise ValueError(
                    f"{name} learns from labels, and these slices have none. Choose a frozen "
                    "backbone such as vgg16, or take the features of a trained model."
                )
        path = None if scratch is None else Path(scratch) / f"{len(blocks)}.npy"
        columns, values = _extract(name, fitted, images, facts, path)
        # A transformer without tags may turn out to have learnt nothing.
        if len(fitted) == 1 or (not is_supervised and (values == values[0]).all()):
            values = values[0]
        elif folds is None:
            folds = np.empty(len(data), object)
            for split in plan.splits:
                folds[split.test] = str(split.fold).zfill(len(str(n_folds - 1)))
        blocks.append(FeatureBlock(name, columns, values))

    settings = {"featurekit": __version__, "preprocessing": preprocessing, "extractors": extractors}
    settings |= {"weights": weight_digests(extractors), "skipped": data.skipped, **data.settings}
    settings |= {"unit": data.unit}
    return FeatureTable(
        blocks,
        rows=cases.rows,
        labels=data.labels,
        folds=None if folds is None else folds.astype(str),
        group_source=cases.group_source,
        schema=data.schema,
        settings=json_ready(settings),
    )


def _extract(
    name: str, fitted: list[Any], images: Images, facts: pd.DataFrame, path: Path | None
) -> tuple[list[str], np.ndarray]:
    """The columns' names, and one matrix for each of ``fitted``."""
    try:
        names = {tuple(transformer.get_feature_names_out()) for transformer in fitted}
    except AttributeError:
        firsts = (call(each, "transform", images[:1], rows=facts[:1]) for each in fitted)
        names = {tuple(f"{name}_{i}" for i in range(first.shape[1])) for first in firsts}
    if len(widths := set(map(len, names))) > 1:
        raise ValueError(f"{name} gives another number of features in each fold: select afterwards")
    shape = len(fitted), len(images), widths.pop()
    if path is not None and shutil.disk_usage(path.parent).free < 4 * math.prod(shape):
        # Writing to a mapped file on a full disk would kill the process without a word.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(path))
    values = (
        np.empty(shape, np.float32) if path is None else open_memmap(path, "w+", np.float32, shape)
    )
    for matrix, transformer in zip(values, fitted, strict=True):
        _fill(matrix, transformer, images, facts)
    # A selector keeps other columns in each fold, so no one fold's names would be true.
    return list(names.pop()) if len(names) == 1 else [
        f"{name}_{i}" for i in range(shape[2])
    ], values


def _fill(matrix: np.ndarray, transformer: Any, images: Images, facts: pd.DataFrame) -> None:
    if hasattr(transformer, "iter_features"):
        for row, vector in transformer.iter_features(images):
            matrix[row] = vector
    else:
        for start in range(0, len(images), _CHUNK):
            some = slice(start, start + _CHUNK)
            matrix[some] = call(transformer, "transform", images[some], rows=facts.iloc[some])
