import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from featurekit import load_model, save_model
from featurekit._core.grouping import joined
from featurekit.evaluation import StratifiedGroupSplit
from featurekit.evaluation._cross_validation import shuffle_between_groups


def held_out(y, groups, *args, **settings):
    return [
        test.tolist() for _, test in StratifiedGroupSplit(*args, **settings).split(y, y, groups)
    ]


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
    splits = list(StratifiedGroupSplit(random_state=seed).split(y, y, groups))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(y)))
    for train, test in splits:
        assert len(train) + len(test) == len(y)
        assert not set(groups[train]) & set(groups[test])
        assert set(y[test]) == set(y)


def test_repeats_differ_and_group_names_do_not_matter():
    y, groups = patients(np.random.default_rng(0))
    folds = held_out(y, groups, n_repeats=2)
    assert len(set(map(tuple, folds))) == 10
    assert held_out(y, np.char.mod("p%d", 1000 - groups), n_repeats=2) == folds


def test_a_holdout_takes_its_share_of_each_class():
    y = np.repeat([0, 1], [300, 100])
    (rows,) = held_out(y, np.arange(400) // 2, test_size=0.3)
    assert np.bincount(y[rows]).tolist() == pytest.approx([90, 30], abs=2)


def test_too_few_groups_are_counted():
    y = np.array(["a"] * 12 + ["b"] * 4)
    with pytest.raises(ValueError, match="8 groups; by class, a: 6, b: 2"):
        held_out(y, np.arange(16) // 2)
    assert sorted(map(len, held_out(y, np.arange(16) // 2, every_class=False))) == [2, 2, 4, 4, 4]


def test_scikit_learn_takes_it_and_a_model_can_hold_it(tmp_path):
    groups = np.tile(np.arange(60), 4)
    X, y = np.random.default_rng(0).normal(size=(60, 30))[groups], groups % 2
    model, cv = KNeighborsClassifier(1), StratifiedGroupSplit(3, n_repeats=2)
    scores = cross_val_score(model, X, y, groups=groups, cv=cv)
    assert len(scores) == cv.get_n_splits() == 6
    assert scores.mean() < 0.7 < cross_val_score(model, X, y, cv=3).mean()
    with pytest.raises(ValueError, match="needs y and groups"):
        cross_val_score(model, X, y, cv=cv)
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {"p": [2]}, cv=cv).fit(X, y, groups=groups)
    assert search.best_score_ == pytest.approx(scores.mean())
    save_model(search, tmp_path / "search.fk")
    assert repr(load_model(tmp_path / "search.fk").cv) == repr(cv)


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
