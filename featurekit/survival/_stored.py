"""Extracting once, for all folds, the features of images that depend on no other image."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline, make_pipeline

from featurekit._core.estimators import blocks_of, is_stateless, names_out
from featurekit._core.fitting import fit_transform
from featurekit.models import CLINICAL
from featurekit.survival._patients import Patients

#: The column of the rows that says which patient's stored features they have.
PLACE = "stored_place"


class _Stored(BaseEstimator):
    """Stands in for an extractor."""

    __metadata_request__transform: ClassVar = {PLACE: True}

    def __init__(self, values: np.ndarray, names: np.ndarray | None) -> None:
        self.values, self.names = values, names

    def __sklearn_clone__(self) -> Self:
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any, stored_place: Any = None) -> np.ndarray:
        return self.values[stored_place]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray | None:
        return self.names


def with_stored_features(model: Pipeline, patients: Patients, y: np.ndarray) -> Pipeline:
    """The same model for these patients alone. Its rows must have their `PLACE` among them."""
    if patients.cases.images is None:
        return model
    model = clone(model)
    preprocessing = [step for _, step in model.steps[:-2]]
    for name, block in blocks_of(model).items():
        steps = [*preprocessing, block["extract"]]
        if name != CLINICAL and is_stateless(steps):
            fitted, values = fit_transform(make_pipeline(*steps), patients.X, y, patients.facts())
            block.steps[0] = ("extract", _Stored(np.asarray(values), names_out(fitted[-1])))
    return model
