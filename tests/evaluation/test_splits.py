import numpy as np
import pytest

from featurekit._core.grouping import joined
from featurekit.evaluation._splits import grouped_folds, grouped_holdouts
from featurekit.evaluation._statistics.permutation import shuffle_between_groups


def patients(rng):
    n_classes = rng.integers(2, 5)
    labels = np.concatenate([np.full(rng.integers(5, 12), c) for c in range(n_classes)])
    groups = np.repeat(np.arange(len(labels)), rng.integers(1, 40, len(labels)))
    y = labels[groups]
    y[groups == 0] = rng.integers(0, 2, (groups == 0).sum()).clip(
        max=np.arange((groups == 0).sum())
    )
    order = rng.permutation(len(y))
    return y[order], groups[order]


@pytest.mark.parametrize("seed", range(25))
def test_folds_part_the_rows_keep_groups_whole_and_hold_every_class(seed):
    y, groups = patients(np.random.default_rng(seed))
    splits = grouped_folds(y, groups, 5, seed)
    assert sorted(np.concatenate([s.test for s in splits])) == list(range(len(y)))
    for split in splits:
        assert len(split.train) + len(split.test) == len(y)
        assert not set(groups[split.train]) & set(groups[split.test])
        assert set(y[split.test]) == set(y)


def test_repeats_differ_and_group_names_do_not_matter():
    y, groups = patients(np.random.default_rng(0))
    splits = grouped_folds(y, groups, 5, repeats=2)
    assert not {tuple(s.test) for s in splits[:5]} & {tuple(s.test) for s in splits[5:]}
    renamed = grouped_folds(y, np.char.mod("p%d", 1000 - groups), 5, repeats=2)
    assert [s.test.tolist() for s in renamed] == [s.test.tolist() for s in splits]


def test_a_holdout_takes_its_share_of_each_class():
    y = np.repeat([0, 1], [300, 100])
    (split,) = grouped_holdouts(y, np.arange(400) // 2, 0.3)
    assert np.bincount(y[split.test]).tolist() == pytest.approx([90, 30], abs=2)


def test_too_few_groups_are_counted():
    y = np.array(["a"] * 12 + ["b"] * 4)
    with pytest.raises(ValueError, match="8 groups; by class, a: 6, b: 2"):
        grouped_folds(y, np.arange(16) // 2, 5)


def test_shuffles_move_whole_groups():
    groups = np.repeat(np.arange(20), np.arange(1, 21))
    y = groups % 2
    shuffled = shuffle_between_groups(y, groups, np.random.default_rng(0))
    labels = [set(shuffled[groups == g]) for g in range(20)]
    assert labels.count({0}) == labels.count({1}) == 10
    assert (shuffled != y).any()


def test_links_are_followed_through_chains():
    names, ties = np.array([5, 5, 1, 1, 2, 3]), np.array([*"abbcdc"])
    assert joined(names, ties).tolist() == [5, 5, 5, 5, 2, 5]
