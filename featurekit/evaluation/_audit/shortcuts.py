"""How well a trait that says nothing about disease, such as a slice's size, tells the class."""

from typing import Any

import numpy as np
from scipy.stats import hypergeom
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier


def shortcut_score(
    traits: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> dict[str, Any] | None:
    """Predict ``labels`` from ``traits`` (n, k) with a small tree, on groups that it has not seen.

    Returns the ``balanced_accuracy`` with its ``chance`` level and the ``limit`` that chance
    rarely passes; the ``best_class``, with its ``recall`` and the ``false_alarms`` among other
    slices; and whether either is ``beyond_chance``. None with too few classes or groups.
    """
    classes, y = np.unique(labels, return_inverse=True)
    members = y == np.arange(len(classes))[:, None]
    sizes = np.array([len(np.unique(groups[rows])) for rows in members])
    if len(classes) < 2 or sizes.max() < 2:
        return None
    predicted = np.zeros_like(y)
    if np.ptp(traits, axis=0).any():
        tree = DecisionTreeClassifier(
            max_leaf_nodes=8, min_weight_fraction_leaf=0.02, class_weight="balanced", random_state=0
        )
        folds = GroupKFold(min(5, len(np.unique(groups))))
        predicted = cross_val_predict(tree, traits, y, groups=groups, cv=folds)
    recall = np.array([np.mean(predicted[rows] == k) for k, rows in enumerate(members)])
    alarms = np.array([np.mean(predicted[~rows] == k) for k, rows in enumerate(members)])
    best = np.argmax(recall - alarms)

    # A guess is right or wrong for a whole group at a time, so standard errors count groups.
    chance = 1 / len(classes)
    variance = chance * (1 - chance)
    overall_error = np.sqrt(np.sum(variance / sizes)) / len(classes)
    best_error = np.sqrt(variance / sizes[best] + variance / (sizes.sum() - sizes[best]))
    limit = chance + max(0.1, 3.5 * overall_error)
    one_class = recall[best] - alarms[best] > max(0.3, 4 * best_error)
    return {
        "balanced_accuracy": float(recall.mean()),
        "chance": chance,
        "limit": float(limit),
        "best_class": str(classes[best]),
        "recall": float(recall[best]),
        "false_alarms": float(alarms[best]),
        "beyond_chance": bool(recall.mean() > limit or one_class),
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
