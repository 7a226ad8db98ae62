"""What an estimator is made of, and what its parts declare that they do."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakSet

import numpy as np
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from featurekit._core.cache import Memory

_FINISHED: WeakSet[Any] = WeakSet()


def walk(value: Any, descend: Callable[[Any], bool] = lambda _: True) -> Iterator[Any]:
    """Yield each estimator in ``value`` once, outermost first: parameters and fitted parts alike.

    What an estimator holds is passed over unless ``descend(estimator)``.
    """
    stack, seen = [value], set()
    while stack:
        if id(item := stack.pop()) in seen:
            continue
        seen.add(id(item))
        if hasattr(item, "get_params") and not isinstance(item, type):
            yield item
            children = list(vars(item).values()) if descend(item) else []
        elif isinstance(item, dict):
            children = list(item.values())
        elif isinstance(item, list | tuple):
            children = list(item)
        elif isinstance(item, np.ndarray):
            children = np.asarray(item).ravel().tolist() if item.dtype == object else []
        else:
            children = [] if callable(item) else list(getattr(item, "__dict__", {}).values())
        stack += reversed(children)


def best_of(model: Any) -> Any:
    """The estimator that a fitted search chose. Any other is returned as it is."""
    return getattr(model, "best_estimator_", model)


def is_union(step: Any) -> bool:
    """Whether it is scikit-learn's union or ours, which also fills in sizes. Others may do more."""
    return type(step) is FeatureUnion or (
        isinstance(step, FeatureUnion) and hasattr(step, "fit_sizes")
    )


def is_plain_union(step: Any) -> bool:
    """Whether it is such a union, and each of its branches is an estimator."""
    return is_union(step) and not any(isinstance(part, str) for _, part in step.transformer_list)


def blocks_of(model: Any) -> dict[str, Pipeline]:
    """The branches of the master vector before a pipeline's classifier. Empty if it has none."""
    union: Any = model[-2] if type(model) is Pipeline and len(model) > 1 else None
    branches = dict(union.transformer_list) if is_union(union) else {}
    are_blocks = all(type(b) is Pipeline and b.steps[0][0] == "extract" for b in branches.values())
    return branches if are_blocks else {}


def names_out(transformer: Any, given: Any = None) -> np.ndarray | None:
    """The names of a fitted transformer's columns, or None if some step does not say."""
    if isinstance(transformer, Pipeline):  # Steps from images to images have no names to give.
        for _, step in transformer.steps:
            given = given if step in (None, "passthrough") else names_out(step, given)
        return given
    try:
        names = transformer.get_feature_names_out(given)
    except (AttributeError, ValueError, TypeError):
        return None
    return None if names is None else np.asarray(names, object)


def learns_from_labels(estimator: Any) -> bool:
    """Whether the tags of any part say that it needs ``y``."""
    parts = (part for part in walk(estimator) if hasattr(part, "__sklearn_tags__"))
    return any(get_tags(part).target_tags.required for part in parts)


def is_stateless(estimator: Any) -> bool:
    """Whether the tags of every step say that ``fit`` learns nothing, with or without labels."""
    steps = (part for part in walk(estimator) if not isinstance(part, Pipeline | FeatureUnion))
    declared = (hasattr(s, "__sklearn_tags__") and not get_tags(s).requires_fit for s in steps)
    return all(declared) and not learns_from_labels(estimator)


def mark_finished(model: Any) -> None:
    """Note that this very object came from a file. A clone of it is an ordinary estimator."""
    parts = walk(model, lambda part: hasattr(part, "estimator_"))
    _FINISHED.update(
        part for part in parts if hasattr(part, "predict") and hasattr(part, "classes_")
    )


def is_finished(model: Any) -> bool:
    """Whether it came from `train` or from a file."""
    return hasattr(model, "question_") or any(model is each for each in _FINISHED)


def first_memory(estimator: Any) -> Memory:
    """The cache of the first part that has one."""
    return next((part.memory for part in walk(estimator) if getattr(part, "memory", None)), None)


def set_memory(estimator: Any, memory: Memory) -> None:
    """Give a cache to each part that takes images. A ``Pipeline``'s own cache can go stale."""
    for part in walk(estimator):
        if "memory" in vars(part) and get_tags(part).input_tags.three_d_array:
            part.memory = memory
