"""Feature matrices to keep, made so that they can be evaluated later without a leak."""

import errno
import math
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.format import open_memmap
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from featurekit import __version__
from featurekit._cases.cases import Cases, as_labelled, with_groups
from featurekit._cases.plan import Plan, Protocol, make_plan
from featurekit._core.cache import Memory
from featurekit._core.estimators import blocks_of, is_stateless, learns_from_labels, walk
from featurekit._core.fitting import fit
from featurekit._core.images import Images
from featurekit._core.provenance import json_ready, weight_digests
from featurekit._core.routing import call
from featurekit._core.text import listing, option
from featurekit.datasets import Dataset, FeatureBlock, FeatureTable, as_dataset
from featurekit.models import ModelInputs, make_model

_CHUNK = 1024


def extract(
    data: Any,
    *,
    backbones: Iterable[Any] | None = None,
    model: Any = None,
    roi: str = "mask",
    recipe: str = "default",
    epochs: int | None = None,
    n_folds: int = 5,
    seed: int = 0,
    memory: Memory = None,
    scratch: str | os.PathLike[str] | None = None,
    **options: Any,
) -> FeatureTable:
    """The features that the default model, or a trained one, takes from images.

    Parameters
    ----------
    data : Dataset, or a path or DataFrame
        The slices or lesions.
    backbones, roi, recipe, epochs
        As for `make_model`, but that slices get VGG16 alone by default.
    model : fitted model, optional
        In place of those: take its master vector. Such features were trained on labels.
    n_folds, seed, memory, scratch
        As for `extract_features`.
    **options
        For data that are yet to be read: those of `load_images`, and ``unit``.

    Returns
    -------
    FeatureTable
        Save it with `write_features`.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> extract(make_phantoms(4, 1, unit="lesion"), backbones=["size"])
    <FeatureTable: 4 rows, 2 labels, 4 groups; features: size (1)>
    """
    if model is not None:
        if (backbones, roi, recipe, epochs) != (None, "mask", "default", None):
            settings = listing(map(option, ("backbones", "roi", "recipe", "epochs")))
            raise ValueError(f"a trained model has its own features: leave out {settings}")
        extractors, preprocessing = {"saved_model": _frozen_features(model)}, None
        data = ModelInputs.of(model).read_one(data, None, labelled=False, **options)
    else:
        data = as_dataset(data, labelled=False, memory=memory, **options)
        if backbones is None and data.unit == "slice":
            backbones = ["vgg16"]
        training: Any = {"recipe": recipe, "epochs": epochs, "seed": seed, "memory": memory}
        pipeline = make_model(data, backbones=backbones, roi=roi, **training)
        extractors = {name: block["extract"] for name, block in blocks_of(pipeline).items()}
        preprocessing = pipeline[:-2]
    return extract_features(
        data,
        extractors,
        preprocessing=preprocessing,
        n_folds=n_folds,
        seed=seed,
        memory=memory,
        scratch=scratch,
    )


def _frozen_features(model: Any) -> FrozenEstimator:
    """All of a fitted model that comes before its classifier."""
    pipeline = getattr(model, "estimator_", model)
    if ModelInputs.of(model).columns:
        raise ValueError("the model takes columns of a table, and extract only images")
    if not isinstance(pipeline, Pipeline):
        raise ValueError("the model holds no pipeline to take features from")
    return FrozenEstimator(pipeline[:-1] if hasattr(pipeline, "predict") else pipeline)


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
    """Run each extractor over ``data``, so that its features can be evaluated later without a leak.

    Parameters
    ----------
    data : Dataset
        Its groups are settled now, while the pixels are at hand.
    extractors : dict of transformers by name
        Unless its tags say that it learns nothing, each is fitted anew for each grouped fold,
        without that fold's rows, and gives one matrix a fold. Wrap a fitted one in
        ``FrozenEstimator`` to use it as it is. If it learnt from labels, its block is then marked
        as a saved model's.
    preprocessing : transformer, optional
        From images to images, before each extractor.
    n_folds, seed
        The folds, unless the data have their own.
    memory : path or joblib.Memory, optional
        The cache for the groups.
    scratch : path, optional
        A folder in which the matrices are memory-mapped files.

    Returns
    -------
    FeatureTable
        A row of features for each image, with the data's labels and groups.
    """
    if data.folds is not None:  # They are stored as text, in which 10 sorts before 2.
        data = replace(data, rows=data.rows.astype({"fold": str}))
    is_labelled = data.labels is not None
    cases = with_groups(
        as_labelled(data, data.labels if is_labelled else np.zeros(len(data))), memory
    )
    plan = cache(lambda: make_plan(cases, Protocol(n_folds=n_folds, seed=seed)))

    blocks: list[FeatureBlock] = []
    for name, extractor in extractors.items():
        images = data.images
        if preprocessing is not None and is_stateless(preprocessing):
            images = preprocessing.transform(images)
        elif preprocessing is not None:
            extractor = make_pipeline(preprocessing, extractor)
        name = _block_name(name, extractor)

        learns = not isinstance(extractor, FrozenEstimator) and not is_stateless(extractor)
        if learns and not is_labelled and learns_from_labels(extractor):
            raise ValueError(
                f"{name} learns from labels, and these slices have none. Choose a frozen "
                "backbone such as vgg16, or take the features of a trained model."
            )
        fitted = [extractor]
        if learns and is_labelled:
            fitted = [_fit_on(extractor, images, cases, split.train) for split in plan().splits]
        path = None if scratch is None else Path(scratch) / f"{len(blocks)}.npy"
        blocks.append(_extract_block(name, fitted, images, cases.facts(), path))

    folds = data.folds
    if folds is None and any(block.label_trained for block in blocks):
        folds = _fold_names(plan(), len(data))
    settings = {
        "featurekit": __version__,
        "preprocessing": preprocessing,
        "extractors": extractors,
        "weights": weight_digests(extractors),
        "skipped": data.skipped,
        **data.settings,
        "unit": data.unit,
    }
    return FeatureTable(
        blocks,
        rows=cases.rows,
        labels=data.labels,
        folds=folds,
        group_source=cases.group_source,
        schema=data.schema,
        settings=json_ready(settings),
        messages=data.messages,
    )


def _block_name(name: str, extractor: Any) -> str:
    """The name marks the features of a fitted model that learnt from labels."""
    frozen = [part for part in walk(extractor) if isinstance(part, FrozenEstimator)]
    if learns_from_labels(frozen) and not name.startswith("saved_model"):
        return f"saved_model-{name}"
    return name


def _fit_on(extractor: Any, images: Images, cases: Cases, rows: np.ndarray) -> Any:
    return fit(extractor, images[rows], cases.labels[rows], cases.facts().iloc[rows])


def _fold_names(plan: Plan, n_rows: int) -> np.ndarray:
    """Each row's fold, with leading zeros so that the names sort as the numbers do."""
    names, digits = np.empty(n_rows, object), len(str(len(plan.splits) - 1))
    for split in plan.splits:
        names[split.test] = str(split.fold).zfill(digits)
    return names.astype(str)


def _extract_block(
    name: str, fitted: list[Any], images: Images, facts: pd.DataFrame, path: Path | None
) -> FeatureBlock:
    """One matrix for each of ``fitted``, or a single one if they are all the same."""
    columns = _column_names(name, fitted, images, facts)
    values = _empty((len(fitted), len(images), len(columns)), path)
    for matrix, transformer in zip(values, fitted, strict=True):
        _fill(matrix, transformer, images, facts)
    # A transformer without tags may turn out to have learnt nothing.
    is_one = len(fitted) == 1 or (not learns_from_labels(fitted) and (values == values[0]).all())
    return FeatureBlock(name, columns, values[0] if is_one else values)


def _column_names(name: str, fitted: list[Any], images: Images, facts: pd.DataFrame) -> list[str]:
    try:
        names = {tuple(transformer.get_feature_names_out()) for transformer in fitted}
        widths = set(map(len, names))
    except AttributeError:
        firsts = (call(each, "transform", images[:1], rows=facts[:1]) for each in fitted)
        names, widths = set(), {first.shape[1] for first in firsts}
    if len(widths) > 1:
        raise ValueError(f"{name} gives another number of features in each fold: select afterwards")
    if len(names) == 1:
        return list(names.pop())
    # A selector keeps other columns in each fold, so no one fold's names would be true.
    return [f"{name}_{place}" for place in range(widths.pop())]


def _empty(shape: tuple[int, ...], path: Path | None) -> np.ndarray:
    if path is None:
        return np.empty(shape, np.float32)
    if shutil.disk_usage(path.parent).free < 4 * math.prod(shape):
        # Writing to a mapped file on a full disk would kill the process without a word.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(path))
    return open_memmap(path, "w+", np.float32, shape)


def _fill(matrix: np.ndarray, transformer: Any, images: Images, facts: pd.DataFrame) -> None:
    if hasattr(transformer, "iter_features"):
        for row, vector in transformer.iter_features(images):
            matrix[row] = vector
    else:
        for start in range(0, len(images), _CHUNK):
            rows = slice(start, start + _CHUNK)
            matrix[rows] = call(transformer, "transform", images[rows], rows=facts.iloc[rows])
