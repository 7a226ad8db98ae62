"""Joining a training set and a test set, so that whatever they share can be found."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from featurekit._cases.cases import Cases
from featurekit._core.cache import Memory
from featurekit._core.grouping import joined
from featurekit._core.images import Images
from featurekit._core.rows import make_rows
from featurekit._core.text import option
from featurekit.datasets import infer_groups

# Sources whose ids mean the same in two datasets. The others are numbered afresh on each load.
_NAMED_BY_USER = {"given", "manifest", "folders", "table"}


def with_test_set(train: Cases, test: Cases, memory: Memory) -> Cases:
    """Stack two sets of cases, marked ``train`` and ``test``, with groups that span both."""
    if train.label_trained or test.label_trained:
        raise ValueError(
            "label-trained features hold only under their own folds: drop the test set"
        )
    unseen = set(test.labels.tolist()) - set(train.labels.tolist())
    if unseen:
        raise ValueError(
            f"the test set has classes {sorted(unseen)} that the training set lacks; it has "
            f"{np.unique(train.labels).tolist()}. Rename them with {option('class_map')}."
        )
    if (train.images is None) != (test.images is None):
        raise ValueError("the training and test sets must both be images or both be tables")
    images = None
    if train.images is not None and test.images is not None:
        images = Images(train.images.slices + test.images.slices)
    lazy = isinstance(train.X, Images) or isinstance(test.X, Images)
    groups, source = _groups(train, test, images, memory)
    rows = pd.concat([train.rows.assign(split="train"), test.rows.assign(split="test")])
    of_test = [replace(each, text=f"In the test set: {each.text}") for each in test.messages]
    return replace(
        train,
        X=images if lazy else _stacked(train, test),
        rows=make_rows(len(rows), rows, groups=groups, folds=None, links=None),
        images=images,
        group_source=source,
        schema=test.schema.with_columns(train.schema.columns),
        skipped=train.skipped | test.skipped,
        messages=[*train.messages, *of_test],
    )


def _columns(cases: Cases) -> list[Any]:
    if isinstance(cases.X, pd.DataFrame):
        return list(cases.X)
    return [column for block in cases.blocks for column in block.columns]


def _stacked(train: Cases, test: Cases) -> Any:
    """Both matrices, with named columns matched by name."""
    X, ours, theirs = test.X, _columns(train), _columns(test)
    if ours != theirs:
        odd = set(ours) ^ set(theirs) or {name for name in ours if ours.count(name) > 1}
        if odd:
            raise ValueError(
                "the training and test sets must have the same columns, each once; these are "
                f"missing or repeated: {sorted(map(str, odd))[:10]}"
            )
        order = [theirs.index(name) for name in ours]
        X = X.iloc[:, order] if isinstance(X, pd.DataFrame) else X[:, order]
    if isinstance(train.X, pd.DataFrame):
        return pd.concat([train.X, pd.DataFrame(X, columns=train.X.columns)])
    return (sparse.vstack if sparse.issparse(train.X) else np.concatenate)([train.X, X])


def _groups(
    train: Cases, test: Cases, images: Images | None, memory: Memory
) -> tuple[np.ndarray, str | None]:
    shared_ids = {train.group_source, test.group_source} <= _NAMED_BY_USER
    groups = np.concatenate(
        [
            np.char.add(
                "" if shared_ids or part.group_source == "volume" else f"{side}-",
                (np.arange(len(part)) if part.groups is None else part.groups).astype(str),
            )
            for side, part in {"train": train, "test": test}.items()
        ]
    )
    if train.links is not None and test.links is not None:
        for ours, theirs in zip(train.links.T, test.links.T, strict=True):
            # One id on every training file is an anonymiser's, and tells nothing.
            if len(set(ours)) > 1:
                both = np.concatenate([ours, theirs])
                groups = joined(
                    groups, np.where(np.isin(both, np.intersect1d(ours, theirs)), both, "")
                )
    if not shared_ids and images is not None:
        inferred = infer_groups(images, memory=memory)
        if not {train.group_source, test.group_source} <= {*_NAMED_BY_USER, "dicom"}:
            return joined(groups, inferred), "inferred"
        groups = _under_test_names(groups, inferred, len(train))
    return groups, train.group_source if test.group_source else None


def _under_test_names(groups: np.ndarray, inferred: np.ndarray, n_train: int) -> np.ndarray:
    """Take a training patient who looks like a tested one for them, under another anonymiser's id.

    The tested patients have real ids, so no likeness merges two of them.
    """
    tested = dict(zip(inferred[n_train:], groups[n_train:], strict=True))
    pairs = zip(groups[:n_train], inferred[:n_train], strict=True)
    names = {group: tested[alike] for group, alike in pairs if alike in tested}
    return np.array([*(names.get(group, group) for group in groups[:n_train]), *groups[n_train:]])
