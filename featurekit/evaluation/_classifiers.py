"""A fold's SVMs and baselines, whose scores are cached under the very features that they get."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import joblib
import numpy as np
import sklearn
from sklearn.base import clone

from featurekit import __version__
from featurekit._core.cache import Cache, Memory
from featurekit._core.fitting import Scored, score
from featurekit.classifiers import KernelSVM, predict_kernels


class Features(NamedTuple):
    """What a step takes or gives in one fold: for the training rows, and for any test rows."""

    train: Any = None
    test: Any = None


def score_kernels(
    svms: Mapping[str, KernelSVM], X: Features, y: np.ndarray, memory: Memory
) -> dict[str, Scored]:
    """SVMs that differ in their kernel alone, from one Gram matrix."""
    settings = next(iter(svms.values())).get_params()
    del settings["kernel"]
    kernels = list(dict.fromkeys(svm.kernel for svm in svms.values()))

    def compute() -> list[Scored]:
        answers = predict_kernels(X.train, y, X.test, kernels=kernels, **settings)
        return [Scored(*answers[kernel]) for kernel in kernels]

    if settings["max_iter"] < KernelSVM.max_iter:  # It may give up, and must then warn each time.
        memory = None
    by_kernel = dict(zip(kernels, _cached(compute, (kernels, settings), X, y, memory), strict=True))
    return {name: by_kernel[svm.kernel] for name, svm in svms.items()}


def score_baseline(classifier: Any, X: Features, y: np.ndarray, memory: Memory) -> Scored:
    """A stock classifier's scores for the test rows."""

    def compute() -> list[Scored]:
        # A class-weighted forest fails on a label such as "1", which it takes for the number.
        classes, codes = np.unique(y, return_inverse=True)
        with joblib.parallel_config(backend="threading", n_jobs=-1):
            scored = score(clone(classifier).fit(X.train, codes), X.test)
        return [scored._replace(labels=classes[scored.labels])]

    return _cached(compute, classifier, X, y, memory)[0]


def _cached(
    compute: Callable[[], list[Scored]], settings: Any, X: Features, y: np.ndarray, memory: Memory
) -> list[Scored]:
    """``compute()``, which depends on nothing but ``settings``, ``X`` and ``y``."""
    cache = Cache.open(
        memory, "scores", version=1, release=__version__, sklearn=sklearn.__version__
    )
    if cache.folder is None:
        return compute()
    classes, codes = np.unique(y, return_inverse=True)
    key = joblib.hash((settings, tuple(X), codes, classes.tolist()), hash_name="sha1")
    entry = cache.load(key)
    if entry is None:
        entry = _as_arrays(compute(), classes)
        cache.save(key, entry)
    probabilities = entry.get("probabilities", [None] * len(entry["labels"]))
    return list(map(Scored, classes[entry["labels"]], entry["scores"], probabilities))


def _as_arrays(models: list[Scored], classes: np.ndarray) -> dict[str, np.ndarray]:
    """The models' answers as stacked numbers, which the cache can hold."""
    arrays = {
        "labels": np.searchsorted(classes, np.stack([scored.labels for scored in models])),
        "scores": np.stack([scored.scores for scored in models]),
    }
    probabilities = [each.probabilities for each in models if each.probabilities is not None]
    if probabilities:
        arrays["probabilities"] = np.stack(probabilities)
    return arrays
