"""Checking the trees in a loaded model, whose indices scikit-learn follows without a check."""

from typing import Any

import numpy as np
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.neighbors import BallTree, KDTree
from sklearn.tree._tree import TREE_LEAF, Tree

from featurekit._core.estimators import walk


def check_trees(model: Any) -> None:
    """Raise ValueError if a tree in ``model`` would read outside its arrays, or never end."""
    for part in walk(model):
        held = list(vars(part).values())
        if isinstance(part, BaseGradientBoosting):  # It goes straight to its members' nodes.
            held += [member.tree_ for member in np.ravel(getattr(part, "estimators_", []))]
        sound = [_is_decision_tree(t, part.n_features_in_) for t in held if isinstance(t, Tree)]
        sound += [_is_search_tree(t) for t in held if isinstance(t, KDTree | BallTree)]
        if isinstance(part, BaseHistGradientBoosting):
            stages = getattr(part, "_predictors", [])
            sound += [_is_histogram_tree(tree, part) for stage in stages for tree in stage]
        if not all(sound):
            raise ValueError(f"a tree of its {type(part).__name__} has impossible indices")


def _is_decision_tree(tree: Any, n_features: int) -> bool:
    if not 0 < tree.node_count == tree.capacity or tree.n_features != n_features:
        return False
    children = np.column_stack([tree.children_left, tree.children_right])
    splits = tree.children_left != TREE_LEAF
    return (
        _is_tree(children, splits)
        and _within(tree.feature[splits], n_features)
        and tree.compute_node_depths().max() - 1 <= tree.max_depth
    )


def _is_histogram_tree(tree: Any, owner: Any) -> bool:
    nodes = tree.nodes
    splits = nodes["is_leaf"] == 0
    by_category = nodes[splits & (nodes["is_categorical"] != 0)]
    return (
        _is_tree(np.column_stack([nodes["left"], nodes["right"]]), splits)
        and _within(nodes["feature_idx"][splits], owner.n_features_in_)
        and _within(by_category["bitset_idx"], len(tree.raw_left_cat_bitsets))
        and tree.raw_left_cat_bitsets.shape[1] == 8  # 256 bits
        and owner._bin_mapper.is_categorical_[by_category["feature_idx"]].all()
    )


def _is_search_tree(tree: Any) -> bool:
    """Node ``i`` holds a range of ``order``, and its children are ``2i + 1`` and ``2i + 2``."""
    points, order, nodes, bounds, _, _, count, *_ = tree.__getstate__()
    return (
        0 < count == len(nodes)
        and bounds.shape == (2 if isinstance(tree, KDTree) else 1, count, points.shape[1])
        and np.array_equal(np.sort(order), np.arange(len(points)))
        and _within(np.r_[nodes["idx_start"], nodes["idx_end"]], len(points) + 1)
        and _within(2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2, count)
    )


def _is_tree(children: np.ndarray, splits: np.ndarray) -> bool:
    """Whether each node but the first has one parent, which comes before it."""
    return (
        len(splits) > 0
        and np.array_equal(np.sort(children[splits], axis=None), np.arange(1, len(splits)))
        and bool((children[splits].min(axis=1) > np.flatnonzero(splits)).all())
    )


def _within(indices: np.ndarray, stop: int) -> bool:
    return bool(((indices >= 0) & (indices < stop)).all())
