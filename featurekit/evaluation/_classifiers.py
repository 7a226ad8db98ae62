"""A fold's SVMs and baselines, whose scores are cached under the very features that they get."""

from collections.abc import Callable, Mapping
from typing import Any

import joblib
import numpy as np
import sklearn
from sklearn.base import clone

from featurekit import __version__
from featurekit._core.cache import Cache, Memory
from featurekit._core.fitting import Scored, Sides, score
from featurekit.classifiers import KernelSVM, predict_kernels


def score_kernels(
    svms: Mapping[str, KernelSVM], X: Sides, y: np.ndarray, memory: Memory
) -> dict[str, Scored]:
    """SVMs that differ in their kernel alone, from one Gram matrix."""
    settings = next(iter(svms.values())).get_params()
    del settings["kernel"]
    kernels = list(dict.fromkeys(svm.kernel for svm in svms.values()))

    def compute() -> list[Scored]:
        found = predict_kernels(X[0], y, X[1], kernels=kernels, **settings)
        return [Scored(*found[kernel]) for kernel in kernels]

    if settings["max_iter"] < KernelSVM.max_iter:  # It may give up, and must then warn each time.
        memory = None
    scored = _cached(compute, (kernels, settings), X, y, memory)
    return {name: scored[kernels.index(svm.kernel)] for name, svm in svms.items()}


def score_baseline(classifier: Any, X: Sides, y: np.ndarray, memory: Memory) -> Scored:
    """A stock classifier's scores for the test rows."""

    def compute() -> list[Scored]:
        # A class-weighted forest fails on a label such as "1", which it takes for the number.
        classes, codes = np.unique(y, return_inverse=True)
        with joblib.parallel_config(backend="threading", n_jobs=-1):
            found = score(clone(classifier).fit(X[0], codes), X[1])
        return [found._replace(labels=classes[found.labels])]

    return _cached(compute, classifier, X, y, memory)[0]


def _cached(
    compute: Callable[[], list[Scored]], recipe: Any, X: Sides, y: np.ndarray, memory: Memory
) -> list[Scored]:
    """``compute()``, which depends on nothing but ``recipe``, ``X`` and ``y``."""
    cache = Cache.open(
        memory, "scores", version=1, release=__version__, sklearn=sklearn.__version__
    )
    if cache.folder is None:
        return compute()
    classes, codes = np.unique(y, return_inverse=True)
    key = joblib.hash((recipe, X, codes, classes.tolist()), hash_name="sha1")
    if (entry := cache.load(key)) is None:
        fields = zip(Scored._fields, zip(*compute(), strict=True), strict=True)
        entry = {name: np.stack(each) for name, each in fields if each[0] is not None}
        entry["labels"] = np.searchsorted(classes, entry["labels"])
        cache.save(key, entry)
    entry["labels"] = classes[entry["labels"]]
    return [Scored(*values) for values in zip(*entry.values(), strict=True)]
