"""How well a trait that says nothing about disease, such as a slice's size, tells the class."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.stats import hypergeom
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier


def shortcut_score(
    traits: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> dict[str, Any] | None:
    """Predict ``labels`` from ``traits`` (n, k) with a small tree, on groups that it has not seen.

    Returns the ``balanced_accuracy``, its ``chance`` level, the ``limit`` that chance rarely
    passes, and each class's ``recall``. None if there are too few classes or groups to tell.
    """
    classes = np.unique(labels)
    per_class = np.array([len(np.unique(groups[labels == name])) for name in classes])
    if len(classes) < 2 or per_class.max() < 2:
        return None
    if np.ptp(traits, axis=0).any():
        tree = DecisionTreeClassifier(
            max_leaf_nodes=8, min_weight_fraction_leaf=0.02, class_weight="balanced", random_state=0
        )
        folds = GroupKFold(min(5, len(np.unique(groups))))
        right = cross_val_predict(tree, traits, labels, groups=groups, cv=folds) == labels
        recall = np.array([right[labels == name].mean() for name in classes])
    else:
        recall = np.full(len(classes), 1 / len(classes))
    # A guess is right or wrong for a whole group at a time, so the error counts groups.
    chance = 1 / len(classes)
    error = np.sqrt(np.sum(chance * (1 - chance) / per_class)) / len(classes)
    return {
        "balanced_accuracy": float(recall.mean()),
        "chance": chance,
        "limit": float(chance + max(0.1, 3.5 * error)),
        "recall": dict(zip(map(str, classes), recall.tolist(), strict=True)),
    }


def telltale(odd: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> str | None:
    """The class that nearly all the ``odd`` rows belong to, if chance does not explain that.

    A trait that only a few slices have barely moves an accuracy, yet gives those slices away.
    It must span three groups, since the slices of one patient share a class anyway.
    """
    if len(np.unique(groups[odd])) < 3:
        return None
    names, counts = np.unique(labels[odd], return_counts=True)
    name, count = names[counts.argmax()], counts.max()
    by_chance = hypergeom.sf(count - 1, len(labels), np.sum(labels == name), odd.sum())
    return str(name) if count >= 0.9 * odd.sum() and by_chance < 0.001 else None
