"""Turning a request such as ``split="grouped"`` into the splits to run."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from featurekit._core.splits import StratifiedGroupSplit, splits_of_folds
from featurekit.evaluation._cases import Cases

SPLITS = ("grouped", "slice", "given", "augment-first")


@dataclass(frozen=True)
class Split:
    """The training and test rows of one fold."""

    train: np.ndarray
    test: np.ndarray
    fold: int = 0
    repeat: int = 0


def grouped_folds(
    y: Any, groups: Any, n_folds: int, seed: int = 0, repeats: int = 1
) -> list[Split]:
    drawn = StratifiedGroupSplit(n_folds, None, repeats, seed).split(y, y, groups)
    return [Split(*rows, i % n_folds, i // n_folds) for i, rows in enumerate(drawn)]


def grouped_holdouts(
    y: Any, groups: Any, size: float, seed: int = 0, repeats: int = 1
) -> list[Split]:
    drawn = StratifiedGroupSplit(2, size, repeats, seed).split(y, y, groups)
    return [Split(*rows, 0, i) for i, rows in enumerate(drawn)]


@dataclass(frozen=True)
class Protocol:
    """How rows are divided into training and test rows."""

    split: str = "grouped"
    n_folds: int = 5
    test_size: float | None = None
    repeats: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.split not in SPLITS:
            raise ValueError(f"split must be one of {', '.join(SPLITS)}, not {self.split!r}")
        if self.repeats < 1:
            raise ValueError(f"repeats must be at least 1, not {self.repeats}")


@dataclass(frozen=True)
class Plan:
    """The splits of an evaluation.

    ``units`` are the ids that never cross a split, which inner splits respect too. ``purged``
    counts the rows kept out of training because the user's own split parted them from their group.
    ``holdout`` is the paper's 70/30 split, inside whose larger part its folds lie.
    """

    splits: list[Split]
    units: np.ndarray
    description: str
    purged: int = 0
    holdout: list[Split] = field(default_factory=list)


def make_plan(cases: Cases, protocol: Protocol) -> Plan:
    """Plan the splits of ``cases``, whose groups are settled."""
    assert cases.groups is not None
    y, seed = cases.y, protocol.seed
    if len(np.unique(y)) < 2:
        raise ValueError(f"at least two classes are needed, but every label is {str(y[0])!r}")
    if protocol.split == "given" or (protocol.split == "grouped" and cases.folds is not None):
        return _given_plan(cases, protocol)
    if protocol.split == "augment-first":
        units = np.arange(len(y))
        holdout = grouped_holdouts(y, units, protocol.test_size or 0.3, seed)
        rows = holdout[0].train
        splits = [
            replace(split, train=rows[split.train], test=rows[split.test])
            for split in grouped_folds(y[rows], rows, protocol.n_folds, seed, protocol.repeats)
        ]
        description = (
            f"{protocol.n_folds}-fold cross-validation inside a random {len(rows) / len(y):.0%} "
            "of the augmented slices"
        )
        return Plan(splits, units, description, holdout=holdout)

    grouped = protocol.split == "grouped"
    units = cases.groups if grouped else cases.digests
    if protocol.test_size is None:
        splits = grouped_folds(y, units, protocol.n_folds, seed, protocol.repeats)
        description = f"{protocol.n_folds}-fold cross-validation"
    else:
        splits = grouped_holdouts(y, units, protocol.test_size, seed, protocol.repeats)
        description = f"a {protocol.test_size:.0%} hold-out"
    description += " with each group on one side" if grouped else " with slices split at random"
    if protocol.repeats > 1:
        description += f", repeated {protocol.repeats} times"
    return Plan(splits, units, description)


def _given_plan(cases: Cases, protocol: Protocol) -> Plan:
    """The user's own folds or hold-out. Test rows stay; their relatives leave the training rows."""
    assert cases.groups is not None
    if protocol.repeats > 1 or protocol.test_size is not None:
        raise ValueError("the data's own folds or hold-out cannot be repeated or resized")
    if protocol.split == "given" and cases.splits is not None and (cases.splits == "test").any():
        splits = [
            Split(np.flatnonzero(cases.splits != "test"), np.flatnonzero(cases.splits == "test"))
        ]
        description = "the given hold-out"
    elif cases.folds is not None:
        splits = [Split(*rows, i) for i, rows in enumerate(splits_of_folds(cases.folds))]
        description = f"cross-validation on the {len(splits)} given folds"
    else:
        raise ValueError("--split given needs a test folder, a split column with 'test', or --test")

    purged: set[int] = set()
    for i, split in enumerate(splits):
        related = np.isin(cases.groups[split.train], cases.groups[split.test])
        purged.update(split.train[related].tolist())
        splits[i] = replace(split, train=split.train[~related])
        if missing := set(cases.y.tolist()) - set(cases.y[splits[i].train].tolist()):
            raise ValueError(
                f"{description} leaves no training rows of {sorted(missing)} in fold {i}"
                + (
                    f", once the {related.sum()} that share a group or a picture with its test "
                    "rows are left out"
                    if related.any()
                    else ""
                )
            )
    return Plan(splits, cases.groups, description, purged=len(purged))


def augmented(cases: Cases, X: Any, augmenter: Any) -> tuple[Cases, Any]:
    """Add copies before any split, as the paper did. ``X`` is what the models see of ``cases``."""
    assert cases.groups is not None and cases.images is not None
    copies, y = augmenter.fit_resample(X, cases.y)
    source = augmenter.sample_indices_
    images = cases.images[source]  # The report shows a copy by its source.
    paths, numbers, digests = cases.paths, cases.slice_numbers, cases.digests
    groups = cases.groups[source]
    return Cases(
        images,
        y,
        groups,
        cases.group_source,
        paths[source],
        numbers[source],
        digests[source],
        images,
    ), copies
