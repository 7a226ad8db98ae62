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
    """A support vector machine that standardises its features and applies a preset kernel.

    With more than two classes, one machine is fitted for each pair of classes, and they vote.

    Parameters
    ----------
    kernel : str
        For P features: ``"linear"``, x·z / P; ``"quadratic"``, (1 + x·z / P)²; or
        ``"fine_gaussian"``, ``"medium_gaussian"`` and ``"coarse_gaussian"``, exp(−γ‖x − z‖²) with γ
        = 16/P, 1/P and 1/(16P).
    C : float
        The cost of a row on the wrong side of the margin.
    class_weight : None, "balanced" or dict
        Multiplies ``C`` for each class.
    solver : {"auto", "libsvm", "smo"}
        ``"smo"`` is featurekit's own solver, in JAX. ``"auto"`` takes it if the kernel values would
        exceed ``memory_gb``, or if a pair of classes has over 7,000 rows. Otherwise ``"auto"``
        takes libsvm, even where there is a GPU.
    tol : float
        The tolerance at which the solver stops, as in libsvm.
    max_iter : int
        The number of steps after which the solver gives up, with a warning.
    memory_gb : float
        The most memory to spend on kernel values. If they need more, they are computed on demand.
    standardise : bool
        If False, the features keep their relative scales. They are centred, and all divided by one
        number that makes their mean variance 1.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps for each pair of classes.
    machines_ : dict of arrays
        The scaling, support vectors, coefficients and intercepts. Under the linear kernel,
        ``vectors`` holds each pair's weights in place of training rows. They are positive for the
        pair's first class.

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
        """Fit the scaling, and a machine for each pair of classes.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The training rows.
        y : array-like of shape (n_rows,)
            The class of each row.
        sample_weight : array-like of shape (n_rows,), optional
            A weight of 2 counts a row twice, in the scaling too.

        Returns
        -------
        self
            The fitted estimator.
        """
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
        """Predict the class of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_rows,)
            The class that wins the most pairs. In a tie it is the first, as in ``SVC``.
        """
        return apply_machines(*self._inputs(X))[0][0]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Score each row for each class.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            With two classes, the margin, which is positive for ``classes_[1]``. With more, the
            number of pairs that each class won. The margins move that number by up to a third.
        """
        scores = apply_machines(*self._inputs(X))[0][1]
        return scores[:, 1] if len(self.classes_) == 2 else scores

    def pair_margins(self, X: ArrayLike) -> np.ndarray:
        """Compute the margin of each pair of classes.

        Unlike the votes in ``decision_function``, the margins change smoothly with ``X``.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            The features.

        Returns
        -------
        ndarray of shape (n_rows, n_pairs)
            The pairs are in the order (0, 1), (0, 2) and so on. A margin is positive for the first
            class of its pair.
        """
        return pair_margins(*self._inputs(X))[0]

    def _inputs(self, X: ArrayLike) -> tuple[Machines, np.ndarray]:
        check_is_fitted(self, "machines_")
        return Machines(**self.machines_), validate_data(self, X, dtype=FLOATS, reset=False)
