"""Stock classifiers, which a reviewer expects to see beside any other."""

from typing import Any

import joblib
import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from featurekit._core.cache import Cache, Memory
from featurekit._core.fitting import Scored, Sides, score


def make_baselines(seed: int) -> dict[str, Any]:
    """Ridge logistic regression and a random forest, class-weighted and otherwise as they come."""
    logistic = LogisticRegression(class_weight="balanced", max_iter=1000)
    return {
        "baseline/logistic_regression": make_pipeline(StandardScaler(), logistic),
        "baseline/random_forest": RandomForestClassifier(
            class_weight="balanced", random_state=seed
        ),
    }


def score_baseline(classifier: Any, features: Sides, y: np.ndarray, memory: Memory) -> Scored:
    """The test rows' scores. They are cached, since a forest takes longer than all the SVMs."""
    X_train, X_test = features
    # A class-weighted forest fails on a label such as "1", which it takes for the number.
    classes, codes = np.unique(y, return_inverse=True)
    cache = Cache.open(memory, "baselines", version=1, sklearn=sklearn.__version__)
    key = joblib.hash((classifier, X_train, codes, X_test)) if cache.folder else ""
    if (found := cache.load(key)) is None:
        with joblib.parallel_config(backend="threading", n_jobs=-1):
            fitted = clone(classifier).fit(X_train, codes)
        found = score(fitted, X_test)._asdict()
        cache.save(key, found)
    return Scored(**found)._replace(labels=classes[found["labels"]])
