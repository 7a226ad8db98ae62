"""The one way to evaluate, behind the command line, the experiments and users' own models."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from featurekit._cases.cases import as_labelled
from featurekit._cases.holdout import with_test_set
from featurekit._core.cache import Memory
from featurekit._core.estimators import first_memory
from featurekit._core.text import option
from featurekit.evaluation._outside import outside_scores
from featurekit.evaluation._plan import Protocol
from featurekit.evaluation._result import Evaluation, Experiment
from featurekit.evaluation._study import Study, ask_of, check_learnable, check_not_trained


def evaluate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    test: Any = None,
    clinical: str | Iterable[str] = (),
    site: str | None = None,
    against: str | Iterable[str] = (),
    positive: Any = None,
    unseen: bool = False,
    memory: Memory = None,
    n_jobs: int | None = None,
    experiment: Experiment | None = None,
    **protocol: Any,
) -> Evaluation:
    """Cross-validate by patient, and say what the figures are worth.

    Parameters
    ----------
    estimator : classifier, dict of classifiers by name, or EntropySweep
        Refitted whole in each fold. Groups reach every step and inner split that can use them, and
        any column of the rows reaches a step that requests it. The first is the headline.
    X : Dataset, FeatureTable, images or table
    y, groups : array-like of shape (n,), optional
        Taken from ``X`` where it has them. Images without groups get inferred ones.
    test : Dataset or tuple (X, y) or (X, y, groups), optional
        A hold-out. Training rows that overlap it are left out, with a warning.
    clinical : names of columns of ``X.rows``, or of its features
        The estimator is then given a DataFrame as from `as_frame`, in which they follow the
        features or the column ``image``. A model from `make_model` knows its own.
    site : name of such a column
        Adds the figures of each site, and a control that knows only the site.
    against : names of columns of ``X.rows``
        Outside scores to compare with, each higher for the class to find. They are taken as is.
    positive : class, optional
        The class to find, which is told from all the rest. Lesions of two classes need it, unless
        one's name plainly says that it is healthy or no patient has several.
    unseen : bool
        For features that a saved model made: your word that it never saw these patients.
    memory : path or joblib.Memory, optional
        The cache for groups, masks, controls and SVMs' scores. By default the estimator's own.
    n_jobs : int, optional
        Folds to run at once, through joblib.
    experiment : Experiment, optional
        The published figures to show beside these, and how this run departs from the paper's.
    **protocol
        ``split``, ``n_folds``, ``cv``, ``nested``, ``seed`` and the rest of `Protocol`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from featurekit.classifiers import KernelSVM
    >>> X, y = load_iris(return_X_y=True)
    >>> result = evaluate(KernelSVM("linear"), X, y, groups=np.arange(150) // 5)
    >>> float(result.results.loc["control/majority", "balanced_accuracy"].round(2))
    0.33
    """
    check_not_trained(estimator)
    memory, cases = memory or first_memory(estimator), as_labelled(X, y, groups)
    if test is not None:
        if protocol.get("split", "grouped") not in ("grouped", "given"):
            raise ValueError(
                f"a test set cannot be combined with {option('split', protocol['split'])}"
            )
        held_out = as_labelled(*test) if isinstance(test, tuple | list) else as_labelled(test)
        check_learnable(held_out, unseen)
        lost = {name: held_out.settings.get(name) for name in ("joins", "empty_masks")}
        lost = {name: cases.settings.get(name, 0 * own) + own for name, own in lost.items() if own}
        cases, protocol["split"] = with_test_set(cases, held_out, memory), "given"
        cases = replace(cases, settings=cases.settings | lost)
    check_learnable(cases, unseen)
    cases = ask_of(cases, estimator, clinical, site, positive)
    outside = outside_scores(cases, against)
    if fused := [name for name in outside if name not in cases.rows]:
        raise ValueError(
            "an outside score is not to be fitted: read the table with "
            + option("not_features", fused)
        )
    if outside and protocol.get("split") == "augment-first":
        raise ValueError(f"{option('against')} has no scores for augmented copies")
    study = Study.prepare(estimator, cases, Protocol(**protocol), positive, memory, n_jobs)
    return study.run(experiment, outside)
