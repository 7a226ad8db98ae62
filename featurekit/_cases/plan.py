"""Turning a request such as ``split="grouped"`` into the splits to run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurekit._cases.cases import UNKNOWN_SITE, Cases
from featurekit._core.checks import check_choice, check_count
from featurekit._core.splits import Indices, StratifiedGroupSplit, make_splits, splits_of_folds
from featurekit._core.text import counted, listing, option


@dataclass(frozen=True)
class Protocol:
    """How rows are divided and models judged: the further arguments of `evaluate`.

    Parameters
    ----------
    split : {"grouped", "site", "slice", "given", "augment-first"}
        Who is tested: unseen groups (on the data's own folds, if it has them); each site in turn;
        random slices, which is optimistic; the data's own ``test`` rows; or the paper's leaky
        protocol.
    n_folds, test_size, repeats
        The number of folds, or the share of one hold-out in their place, and how often to redraw.
    cv : splitter or list of (training rows, test rows), optional
        Your own splits, in place of those four options. One that divides a group is refused.
    seed : int
    augmenter : Augmenter, optional
        Adds copies to each fold's training rows.
    nested : bool
        Choose among the models by inner grouped folds, and make that choice the headline. For a
        sweep, or a model from `make_model`, they choose the selector, the kernel, ``C`` and ``k``.
    sensitivity : float, optional
        In each fold, set every model's threshold so that it finds this share of the class to find,
        by a cross-validation of that fold's training rows.
    specificity : float
        Report the sensitivity of the class to find at this.
    permutations : int
        How many times to refit with labels shuffled between groups, for a p-value.
    controls : bool
        Run the audit and the controls.
    control_backbone : transformer, optional
        The controls' frozen backbone. By default the estimator's own, or else VGG16. For lesions it
        is texture, which looks at a crop's surroundings and not only at its centre.
    """

    split: str = "grouped"
    n_folds: int = 5
    test_size: float | None = None
    repeats: int = 1
    cv: Any = None
    seed: int = 0
    augmenter: Any = None
    nested: bool = False
    sensitivity: float | None = None
    specificity: float = 0.9
    permutations: int = 0
    controls: bool = True
    control_backbone: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.cv, int) and self.n_folds == Protocol.n_folds:
            vars(self).update(cv=None, n_folds=self.cv)
        elif isinstance(self.cv, Iterable):
            vars(self).update(cv=list(self.cv))
        check_choice("split", self.split, ("grouped", "site", "slice", "given", "augment-first"))
        check_count("repeats", self.repeats)
        if not 0 < self.specificity < 1:
            raise ValueError(f"specificity must lie between 0 and 1, not {self.specificity}")
        if self.cv is not None and (self.split != "grouped" or self.sets_folds):
            raise ValueError(
                "cv sets the splits: leave out split, n_folds, test_size, repeats and test"
            )

    @property
    def sets_folds(self) -> bool:
        """Whether the folds' number, size or repeats are other than by default."""
        return (self.n_folds, self.test_size, self.repeats) != (Protocol.n_folds, None, 1)

    @property
    def fold_augmenter(self) -> Any:
        """What adds copies within each fold. Under the paper's protocol they are there already."""
        return None if self.split == "augment-first" else self.augmenter


@dataclass(frozen=True, repr=False)
class Split:
    """The training and test rows of one fold."""

    train: np.ndarray
    test: np.ndarray
    fold: int = 0
    repeat: int = 0


@dataclass(frozen=True, repr=False)
class Plan:
    """The splits of an evaluation."""

    splits: list[Split]
    #: For each row, the id that never crosses a split. Inner splits respect it too.
    units: np.ndarray
    description: str
    #: How many rows were kept out of training, since the user's own split divided their group.
    purged: int = 0
    #: Whether the splits were given, and not drawn to suit the labels.
    is_fixed: bool = False
    #: Under the paper's protocol: the rows that the folds divide, and those that it sets aside.
    holdout: Split | None = None

    @property
    def trained(self) -> np.ndarray:
        """The rows that some split trains on."""
        return np.unique(np.concatenate([split.train for split in self.splits]))

    @property
    def tested(self) -> np.ndarray:
        """The rows that some split tests."""
        return np.unique(np.concatenate([split.test for split in self.splits]))


def draw_splits(
    y: np.ndarray,
    units: np.ndarray,
    n_folds: int,
    seed: int,
    test_size: float | None = None,
    repeats: int = 1,
) -> list[Split]:
    """Stratified folds, or hold-outs, of whole ``units``."""
    drawn = StratifiedGroupSplit(n_folds, test_size, repeats, seed).split(y, y, units)
    per_repeat = n_folds if test_size is None else 1
    return [
        Split(train, test, fold=number % per_repeat, repeat=number // per_repeat)
        for number, (train, test) in enumerate(drawn)
    ]


def make_plan(cases: Cases, protocol: Protocol) -> Plan:
    """Plan the splits of ``cases``, whose groups are settled."""
    y = cases.labels
    if len(np.unique(y)) < 2:
        raise ValueError(f"at least two classes are needed, but every label is {str(y[0])!r}")
    level = "patient-level" if cases.by_patient else "group-level"
    if protocol.split == "site":
        return _given_plan(cases, *_site_splits(cases, protocol), is_fixed=True)
    if protocol.cv is not None:
        pairs = make_splits(protocol.cv, cases.X, y, cases.groups)
        description = f"{len(pairs)} given {level} splits"
        return _given_plan(cases, pairs, description, is_fixed=isinstance(protocol.cv, list))
    if protocol.split == "given" or (protocol.split == "grouped" and cases.folds is not None):
        return _given_plan(cases, *_own_splits(cases, protocol), is_fixed=True)

    by_group, size = protocol.split == "grouped", protocol.test_size
    units = cases.groups if by_group else cases.digests
    splits = draw_splits(y, units, protocol.n_folds, protocol.seed, size, protocol.repeats)

    description = f"{size:.0%} hold-out" if size else f"{protocol.n_folds}-fold cross-validation"
    if by_group:
        description = f"{level} {description}"
    else:
        description += f" with {cases.unit}s split at random"
    if size:
        description = f"a {description}"
    if protocol.repeats > 1:
        description += f", repeated {protocol.repeats} times"
    return Plan(splits, units, description)


def _own_splits(cases: Cases, protocol: Protocol) -> tuple[list[Indices], str]:
    """The hold-out or the folds that the data come with, and what to call them."""
    if protocol.repeats > 1 or protocol.test_size is not None:
        raise ValueError("the data's own folds or hold-out cannot be repeated or resized")
    if protocol.split == "given" and cases.splits is not None and "test" in cases.splits:
        is_test = cases.splits == "test"
        return [(np.flatnonzero(~is_test), np.flatnonzero(is_test))], "the given hold-out"
    if cases.folds is None:
        raise ValueError(
            f"{option('split', 'given')} needs a test folder, a split column with 'test', or "
            + option("test")
        )
    pairs = splits_of_folds(cases.folds)
    return pairs, f"cross-validation on the {len(pairs)} given folds"


def _site_splits(cases: Cases, protocol: Protocol) -> tuple[list[Indices], str]:
    """Each site against the others. One that holds all of a class can only be trained on."""
    sites = cases.sites
    if sites is None:
        raise ValueError(
            f"{option('split', 'site')} needs the site's column: name it with {option('site')}"
        )
    if protocol.sets_folds:
        others = listing(map(option, ("n_folds", "repeats", "test_size")))
        raise ValueError(f"the sites are the folds: leave out {others}")
    unknown = int((sites == UNKNOWN_SITE).sum())
    if unknown:
        raise ValueError(
            f"{cases.site!r} is empty for {counted(unknown, cases.unit)}, which may come from a "
            "site that is tested. Fill it in, or give them a site of their own, such as 'other'"
        )
    y, groups = cases.labels, cases.groups
    pairs = []
    for train, test in splits_of_folds(sites):
        unrelated = train[~np.isin(groups[train], groups[test])]
        if set(y[unrelated]) == set(y):
            pairs.append((train, test))
    if not pairs:
        raise ValueError(
            "no site can be left out so that the others still hold every class. "
            f"The sites in {cases.site!r} are: {listing(np.unique(sites))}"
        )
    return pairs, f"leave-one-site-out cross-validation over {counted(len(pairs), 'site')}"


def _given_plan(cases: Cases, pairs: Iterable[Indices], description: str, is_fixed: bool) -> Plan:
    """Training rows that share a group with a test row go. A row tested again starts a repeat."""
    y, groups = cases.labels, cases.groups
    splits: list[Split] = []
    is_purged, is_tested = np.zeros(len(y), bool), np.zeros(len(y), bool)
    fold = repeat = 0
    for train, test in pairs:
        is_related = np.isin(groups[train], groups[test])
        is_purged[train[is_related]] = True
        train = train[~is_related]
        missing = np.setdiff1d(y, y[train]).tolist()
        if missing:
            problem = f"{description} leaves no training rows of {missing} in fold {len(splits)}"
            if is_related.any():
                problem += f", once the {is_related.sum()} related to its test rows are left out"
            raise ValueError(problem)
        if is_tested[test].any():
            is_tested[:] = False
            fold, repeat = 0, repeat + 1
        splits.append(Split(train, test, fold, repeat))
        is_tested[test] = True
        fold += 1
    return Plan(splits, groups, description, int(is_purged.sum()), is_fixed)
