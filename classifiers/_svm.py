"""One SVM with a preset kernel."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from featurekit.classifiers._kernels import check_kernels
from featurekit.classifiers._machines import (
    FLOATS,
    Machines,
    apply_machines,
    as_weights,
    fit_machines,
    pair_margins,
)


@dataclass(eq=False, repr=False)
class KernelSVM(ClassifierMixin, BaseEstimator):
    """A one-against-one SVM that standardises its features and applies a preset kernel.

    Parameters
    ----------
    kernel : str
        For P features: ``"linear"``, x·z / P; ``"quadratic"``, (1 + x·z / P)²; or
        ``"fine_gaussian"``, ``"medium_gaussian"`` and ``"coarse_gaussian"``, exp(−γ‖x − z‖²)
        with γ = 16/P, 1/P and 1/(16P).
    C : float
        The cost of a row on the wrong side of the margin.
    class_weight : None, "balanced" or dict
        Multiplies ``C`` for each class.
    solver : "auto", "libsvm" or "smo"
        ``"auto"`` is the JAX solver, ``"smo"``, on a GPU, past ``memory_gb``, or for a pair of
        classes with over 7,000 rows. Otherwise it is libsvm.
    tol, max_iter
        libsvm's stopping tolerance, and the steps after which a solver gives up with a warning.
    memory_gb : float
        The most to spend on kernel values. Past it, their rows are computed on demand.
    standardise : bool
        If False, features keep their relative scales: all are centred and divided by one number,
        which makes their mean variance 1.

    Attributes
    ----------
    classes_ : (n_classes,)
    n_iter_ : (n_pairs,) solver steps for each pair of classes
    machines_ : dict of arrays
        The scaling, support vectors, coefficients and intercepts. Under the linear kernel the
        ``vectors`` are no training rows, but the weights of each pair, positive for its first
        class.

    Examples
    --------
    >>> svm = KernelSVM("quadratic").fit([[-3], [0], [0.5], [3]], ["far", "near", "near", "far"])
    >>> svm.predict([[0.2], [-4]]).tolist()
    ['near', 'far']
    """

    kernel: str = "quadratic"
    _: KW_ONLY
    C: float = 1.0
    class_weight: Any = None
    solver: str = "auto"
    tol: float = 1e-3
    max_iter: int = 10_000_000
    memory_gb: float = 4.0
    standardise: bool = True

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to ``X`` (n_rows, n_features). A weight of 2 counts a row twice, in scaling too."""
        settings = self.get_params()
        kernels = check_kernels([settings.pop("kernel")])
        table, labels = validate_data(self, X, y, dtype=FLOATS)
        machines = fit_machines(table, labels, kernels, sample_weight, **settings)
        self.classes_ = machines.classes
        self.n_iter_ = machines.n_iter[0]
        self.machines_ = machines._asdict()
        self.forget_rows()
        return self

    def forget_rows(self) -> None:
        """Keep only the weights of a linear SVM. Other kernels need their support vectors."""
        if hasattr(self, "machines_") and tuple(self.machines_["kernels"]) == ("linear",):
            self.machines_ = as_weights(Machines(**self.machines_))._asdict()

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the class that wins most pairs; in a tie the first, as ``SVC`` does."""
        return apply_machines(*self._inputs(X))[0][0]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return (n_rows, n_classes) pairs won, give or take a third for their margins.

        With two classes, return the (n_rows,) margin, which is positive for ``classes_[1]``.
        """
        scores = apply_machines(*self._inputs(X))[0][1]
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def pair_margins(self, X: ArrayLike) -> np.ndarray:
        """Return (n_rows, n_pairs) margins for classes (0, 1), (0, 2) ... positive for the first.

        Unlike the votes in ``decision_function``, these change smoothly with ``X``.
        """
        return pair_margins(*self._inputs(X))[0]

    def _inputs(self, X: ArrayLike) -> tuple[Machines, np.ndarray]:
        check_is_fitted(self, "machines_")
        return Machines(**self.machines_), validate_data(self, X, dtype=FLOATS, reset=False)
