"""One SVM with a preset kernel."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ._kernels import check_kernels
from ._machines import FLOATS, Machines, apply_machines, fit_machines


class KernelSVM(ClassifierMixin, BaseEstimator):
    """A one-against-one SVM on standardised features, with one of five preset kernels."""

    def __init__(
        self,
        kernel: str = "quadratic",
        *,
        C: float = 1.0,
        class_weight: Any = None,
        solver: str = "auto",
        tol: float = 1e-3,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        settings = self.get_params()
        kernels = check_kernels([settings.pop("kernel")])
        table, labels = validate_data(self, X, y, dtype=FLOATS)
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        machines = fit_machines(table, labels, kernels, sample_weight=weights, **settings)
        self.classes_ = machines.classes
        self.machines_ = machines._asdict()
        return self

    def _apply(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        table = validate_data(self, X, dtype=FLOATS, reset=False)
        return apply_machines(Machines(**self.machines_), table, [self.kernel])[0]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        scores = self._apply(X)[1]
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._apply(X)[0]
