"""The one way to evaluate, behind the command line, the experiments and users' own models."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases, as_labelled
from featurekit._cases.cohort import count_empty_cells
from featurekit._cases.holdout import with_test_set
from featurekit._cases.learnable import check_learnable
from featurekit._cases.plan import Protocol
from featurekit._core.cache import Memory
from featurekit._core.estimators import first_memory, walk
from featurekit._core.probabilities import cross_calibrated
from featurekit._core.provenance import json_ready, provenance
from featurekit._core.text import as_list, option
from featurekit.datasets import feature_names
from featurekit.evaluation._audit.audit import Audit, audit, audit_table
from featurekit.evaluation._audit.columns import column_findings
from featurekit.evaluation._checks import check_not_trained
from featurekit.evaluation._controls import default_backbone, predict_controls
from featurekit.evaluation._findings import with_findings
from featurekit.evaluation._outside import check_rankable, outside_scores
from featurekit.evaluation._paper import predict_held_out
from featurekit.evaluation._ranking import rank_features
from featurekit.evaluation._result import Evaluation, Experiment
from featurekit.evaluation._scoring import score_predictions, with_row_facts
from featurekit.evaluation._setup import Setup, segmenter_of, set_up, with_named_columns
from featurekit.evaluation._sizes import measure_diameters
from featurekit.evaluation._statistics.resampling import N_RESAMPLES
from featurekit.models import ModelInputs
from featurekit.preprocessing import LungSegmenter

logger = logging.getLogger("featurekit")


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
    classes: str | Iterable[Any] | None = None,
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
        Or a path, which is read as what the model takes.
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
    classes : list of classes, or "none", optional
        From least to most suspicious. A patient with several lesions cannot be judged without it,
        unless the classes have the usual names of a `Question`.
    positive : class, optional
        In place of ``classes``: the class to find, which is told from all the rest.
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

    Returns
    -------
    Evaluation
        The figures, the predictions and the findings. Print it for the verdict, or save it.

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
    memory, inputs = memory or first_memory(estimator), ModelInputs.of(estimator)
    if isinstance(X, str | PathLike):
        X = inputs.read_one(X, site, beside=as_list(against))
    as_given = as_labelled(X, y, groups)
    if test is not None:
        as_given = _with_hold_out(as_given, test, protocol.get("split", "given"), unseen, memory)
        protocol["split"] = "given"
    check_learnable(as_given, unseen)
    as_given = with_named_columns(as_given, estimator, clinical, site)

    outside = outside_scores(as_given, against, inputs)
    if outside and protocol.get("split") == "augment-first":
        raise ValueError(f"{option('against')} has no scores for augmented copies")
    setup = set_up(
        estimator,
        as_given,
        Protocol(**protocol),
        positive=positive,
        classes=classes,
        memory=memory,
        n_jobs=n_jobs,
    )
    if outside:
        check_rankable(setup.question, np.unique(setup.cases.labels))
    return run(setup, outside, experiment or Experiment())


def run(setup: Setup, outside: Mapping[str, np.ndarray], experiment: Experiment) -> Evaluation:
    """Predict the test rows with every model and control, and score them and ``outside`` scores."""
    as_given, cases, models, plan = setup.as_given, setup.cases, setup.models, setup.plan
    validator = setup.validator
    protocol, memory = validator.protocol, validator.memory

    # Look at the data.
    parts = list(walk(models.settings))
    segmenter = segmenter_of(parts)
    diameters = measure_diameters(as_given, memory)
    audited = _audit(as_given, cases, memory) if protocol.controls else None
    backbone = protocol.control_backbone
    if protocol.controls and as_given.images is not None and backbone is None:
        backbone = default_backbone(parts, as_given.unit, memory)

    # Extract, select and classify in each fold.
    logger.info("Fitting and testing: %s", plan.description)
    folds = validator.run(models, cases, plan, describe=True)
    predictions = validator.predictions(models, cases, plan, folds)
    tables = [predictions]
    if plan.holdout is not None:
        tables.append(predict_held_out(validator, models, cases, plan))
    of_headline = predictions[predictions["role"] == "headline"]
    tables += cross_calibrated(of_headline, cases.labels, ranked=protocol.sensitivity is None)
    if protocol.controls:
        logger.info("Running the controls")
        tables += predict_controls(
            validator, as_given, cases, plan, segmenter, diameters.mm, backbone
        )

    # Score.
    scores = score_predictions(
        with_row_facts(pd.concat(tables), cases, diameters.mm, outside),
        setup.question,
        classes=np.unique(cases.labels).tolist(),
        specificity=protocol.specificity,
        seed=protocol.seed,
    )
    permutation_test = None
    if protocol.permutations:
        permutation_test = validator.permutation_test(models, cases, plan, folds)

    settings = _settings(setup) | {"control_backbone": backbone} | diameters.to_settings()
    evaluation = Evaluation(
        **vars(scores),
        cases=replace(cases.telling(diameters.messages), X=None, blocks=()),
        plan=plan,
        protocol=protocol,
        folds=folds,
        settings=json_ready(settings),
        provenance=provenance(settings),
        segmenter=segmenter,
        features=rank_features([fold.features for fold in folds]),
        imputed=count_empty_cells(as_given),
        grid={
            selector: {kernel: scores.result(name) for kernel, name in names.items()}
            for selector, names in models.grid.items()
        },
        experiment=experiment,
        no_lungs_found=_count_without_lungs(segmenter, as_given),
        audit=audited,
        permutation_test=permutation_test,
    )
    return with_findings(evaluation)


def _with_hold_out(as_given: Cases, test: Any, split: str, unseen: bool, memory: Memory) -> Cases:
    if split not in ("grouped", "given"):
        raise ValueError(f"a test set cannot be combined with {option('split', split)}")
    held_out = as_labelled(*test) if isinstance(test, tuple | list) else as_labelled(test)
    check_learnable(held_out, unseen)
    return with_test_set(as_given, held_out, memory)


def _audit(as_given: Cases, cases: Cases, memory: Memory) -> Audit:
    """Images are audited under the groups that they came with, to show where those overlap."""
    if as_given.images is None:
        return audit_table(cases)
    audited = audit(as_given.dataset(), memory=memory)
    return replace(audited, findings=column_findings(cases) + audited.findings)


def _settings(setup: Setup) -> dict[str, Any]:
    """The record of the run, for people. Nothing is decided by it."""
    as_given, protocol, choices = setup.as_given, setup.validator.protocol, setup.models.choices
    settings = {
        **vars(protocol),
        "positive": setup.question.named,
        **setup.models.settings,
        "resamples": N_RESAMPLES,
        **as_given.settings,
        **as_given.schema.to_settings(),
        "stored_blocks": {
            b: len(names) for b, names in feature_names(as_given.blocks).items() if names
        },
        "clinical": as_given.clinical,
        "site": as_given.site,
    }
    if isinstance(protocol.cv, list):
        settings["cv"] = "a list"
    if protocol.nested:
        settings["nested_grid"] = {
            "C": sorted({choice.C for choice in choices if choice.C}),
            "k": sorted({choice.k for choice in choices if choice.k}),
        }
    return settings


def _count_without_lungs(segmenter: LungSegmenter | None, as_given: Cases) -> int | None:
    if segmenter is None or segmenter.roi == "none":
        return None
    return int((~segmenter.found(as_given.images)).sum())
