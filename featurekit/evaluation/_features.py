"""Feature matrices to keep, made so that they can be evaluated later without a leak."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from featurekit import __version__
from featurekit._core.cache import Memory
from featurekit._core.images import Images
from featurekit.datasets import Dataset, FeatureBlock, FeatureTable
from featurekit.evaluation._cases import as_cases, with_groups
from featurekit.evaluation._inner import fit_grouped
from featurekit.evaluation._plan import Protocol, make_plan
from featurekit.evaluation._provenance import plain, weight_digests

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

    An extractor that learns from labels is trained once for each grouped fold, without that fold's
    rows, and gives one matrix a fold. Groups are settled now, while the pixels are at hand. With a
    ``scratch`` folder, the matrices are memory-mapped files in it.
    """
    learners = [name for name, e in extractors.items() if getattr(e, "learns", False)]
    if learners and data.labels is None:
        raise ValueError(
            f"{learners[0]} learns from labels, and these slices have none. Choose a frozen "
            "backbone such as vgg16, or pass a trained model with --model."
        )
    labels = np.zeros(len(data)) if data.labels is None else data.labels
    cases = with_groups(as_cases(data, labels), memory)
    plan = make_plan(cases, Protocol(n_folds=n_folds, seed=seed)) if learners else None
    images = data.images if preprocessing is None else preprocessing.transform(data.images)

    blocks: list[FeatureBlock] = []
    for name, extractor in extractors.items():
        per_fold = plan is not None and name in learners
        fitted = [extractor]
        if plan is not None and per_fold:
            fitted = [
                fit_grouped(extractor, images[s.train], labels[s.train], plan.units[s.train])
                for s in plan.splits
            ]
        columns = list(fitted[0].get_feature_names_out())
        shape = (len(fitted), len(images), len(columns))
        values = (
            np.empty(shape, np.float32)
            if scratch is None
            else open_memmap(Path(scratch) / f"{len(blocks)}.npy", "w+", np.float32, shape)
        )
        for matrix, transformer in zip(values, fitted, strict=True):
            _fill(matrix, transformer, images)
        blocks.append(FeatureBlock(name, columns, values if per_fold else values[0]))

    folds = data.folds
    if plan is not None and folds is None:
        folds = np.empty(len(data), object)
        for split in plan.splits:
            folds[split.test] = str(split.fold).zfill(len(str(n_folds - 1)))
    settings = {"featurekit": __version__, "preprocessing": preprocessing, "extractors": extractors}
    settings |= {"weights": weight_digests(list(extractors.values())), "skipped": data.skipped}
    return FeatureTable(
        blocks=blocks,
        paths=data.paths,
        slice_numbers=data.slice_numbers,
        labels=data.labels,
        groups=cases.groups,
        group_source=cases.group_source,
        digests=cases.digests,
        folds=None if folds is None else folds.astype(str),
        splits=data.splits,
        settings=plain(settings),
    )


def _fill(matrix: np.ndarray, transformer: Any, images: Images) -> None:
    if hasattr(transformer, "iter_features"):
        for row, vector in transformer.iter_features(images):
            matrix[row] = vector
    else:
        for start in range(0, len(images), _CHUNK):
            matrix[start : start + _CHUNK] = transformer.transform(images[start : start + _CHUNK])
