"""Training: an evaluation, and then one fit on every row."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from featurekit._cases.cases import Cases, as_labelled, with_groups
from featurekit._core.cache import Memory
from featurekit._core.estimators import first_memory
from featurekit._core.lesions import DIAMETER
from featurekit._core.probabilities import scores_of
from featurekit._core.rows import IMAGE
from featurekit.datasets import Dataset, FeatureTable, as_frame
from featurekit.evaluation._cohort import summarise_cohort, traits
from featurekit.evaluation._plan import Protocol
from featurekit.evaluation._provenance import json_ready
from featurekit.evaluation._result import Evaluation
from featurekit.evaluation._sizes import fit_ruler
from featurekit.evaluation._study import (
    Study,
    ask_of,
    check_class_to_find,
    check_learnable,
    check_not_trained,
)
from featurekit.evaluation._sweep import EntropySweep
from featurekit.models import CalibratedModel, ModelInputs
from featurekit.selection import ColumnPicker

log = logging.getLogger("featurekit")
_MOST_SUMMARISED = 200  # Columns.
# The rest of a summary can name files and groups, which must not travel with a model.
_SAVED = (
    "classes",
    "question",
    "n_images",
    "n_groups",
    "group_source",
    "sentences",
    "settings",
    "versions",
    "weights",
)


def train(
    model: Any,
    data: Any,
    *,
    positive: Any = None,
    sensitivity: float | None = None,
    site: str | None = None,
    nested: bool = False,
    augmenter: Any = None,
    n_folds: int = 5,
    controls: bool = True,
    unseen: bool = False,
    memory: Memory = None,
    seed: int = 0,
) -> CalibratedModel:
    """Cross-validate a model by patient, calibrate it on those scores, and fit it on everything.

    The result is ready for `predict` and `save_model`. Print its ``evaluation_`` to see what it is
    worth. Rows that the data mark as ``test`` are left out, with all other rows of their patients.

    Parameters
    ----------
    model : classifier or EntropySweep
        As from `make_model`. One of your own takes clinical columns through a `ClinicalEncoder`.
        Of a sweep, the headline is trained.
    data : Dataset or FeatureTable
        Or a path or DataFrame, which is read as what the model takes.
    sensitivity : float, optional
        Set the threshold to find this share of the class to find, by the out-of-fold scores. The
        figures are those of setting it anew in each fold.
    nested : bool
        Choose the selector, the kernel, ``C`` and ``k`` by inner folds of all rows. The figures are
        those of making that choice anew in each fold.
    positive, site, augmenter, n_folds, controls, unseen, memory, seed
        As for `evaluate`.

    Examples
    --------
    >>> from featurekit import make_model
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(6, 2, unit="lesion")
    >>> model = train(make_model(data, backbones=["profile"]), data, n_folds=2, controls=False)
    >>> model.question_.positive
    'malignant'
    """
    check_not_trained(model)
    if not isinstance(data, Dataset | FeatureTable):
        data, *others = ModelInputs.of(model).read(data, site)
        if others:
            raise ValueError("train takes one source of images: list them all in a manifest")
    memory = memory or first_memory(model)
    if data.splits is not None and "test" in data.splits:
        data = _without_test_patients(data, memory)
    if isinstance(data, FeatureTable):
        as_frame(data)  # Label-trained features are refused now, not after the evaluation.
    cases = ask_of(as_labelled(data), model, (), site, positive)
    check_learnable(cases, unseen)
    if isinstance(model, Mapping):
        model = {name: _by_name(each, cases) for name, each in model.items()}
    elif not isinstance(model, EntropySweep):
        model = _by_name(model, cases)

    protocol = Protocol(
        augmenter=augmenter,
        n_folds=n_folds,
        nested=nested,
        sensitivity=sensitivity,
        controls=controls,
        seed=seed,
    )
    study = Study.prepare(model, cases, protocol, positive, memory, None)
    if cases.unit == "lesion":
        check_class_to_find(study.question, np.unique(cases.labels))
    trial = replace(study.trial, models=study.trial.models.without("candidate"))
    evaluation = replace(study, trial=trial).run()
    estimator, lines = trial.models.estimators[trial.models.headline], evaluation.lines()
    if nested:  # Each fold's choice has scores on a scale of its own, so the last is run again.
        log.info("On all rows, the inner folds choose %s", choice := trial.choose(trial.cases))
        estimator = trial.models.choices[choice]
        again = replace(
            trial,
            models=trial.models.only({"chosen": estimator}),
            protocol=Protocol(augmenter=augmenter),
        )
        lines = again.predictions(again.run())

    log.info("Fitting on every %s", cases.unit)
    settings: Any = {"sensitivity": sensitivity, "positive": study.question.positive}
    trained = CalibratedModel(clone(estimator), cv=n_folds, random_state=seed, **settings)
    trained.calibrate(
        trial.fit(estimator),
        scores_of(lines, np.unique(cases.labels).tolist(), ranked=sensitivity is None),
        cases.labels[lines.index],
        cases,
    )
    tells_only_sites = cases.site is not None and evaluation.headline["within_site"] is None
    trained.beats_chance_ = evaluation.beats_chance() and not tells_only_sites
    trained.question_, trained.site_ = study.question, cases.site
    trained.window_ = data.settings.get("window") if isinstance(data, Dataset) else None
    trained.evaluation_, trained.metadata_ = evaluation, _metadata(trained, evaluation)
    trained.metadata_ |= _for_validation(trained, evaluation, trial.cases)
    if nested:
        trained.metadata_["chosen"] = str(choice)
    return trained


def _without_test_patients(data: Dataset | FeatureTable, memory: Memory) -> Dataset | FeatureTable:
    """A model that saw a patient cannot be tested on them, whichever of their rows it saw."""
    groups, is_test = with_groups(as_labelled(data), memory).groups, data.splits == "test"
    is_related = np.isin(groups, groups[is_test])
    if is_related.all():
        raise ValueError("every row is marked as test, or shares a group or a picture with one")
    others = int((is_related & ~is_test).sum())
    also = f", and so are {others:,} that share a group or a picture with them" if others else ""
    log.warning("The %d rows marked as test are left out%s.", is_test.sum(), also)
    return data.subset(~is_related)


def _by_name(model: Any, cases: Cases) -> Any:
    """A model of a table must find its columns again, in whatever order new data have them."""
    if cases.blocks and not ModelInputs.of(model).columns:
        return make_pipeline(ColumnPicker(cases.feature_names()), model)
    return model


def _for_validation(model: CalibratedModel, evaluation: Evaluation, cases: Cases) -> dict[str, Any]:
    """What new data are compared with: a summary of these, and the control of size."""
    inputs, lines, diameters, X = ModelInputs.of(model), evaluation.lines(), None, None
    if DIAMETER in lines:
        diameters = lines[DIAMETER].groupby(level=0).first().to_numpy()
    if inputs.columns:
        best = [] if evaluation.features is None else evaluation.features["feature"]
        names = dict.fromkeys([*inputs.clinical, *best, *inputs.columns])
        taken = set(inputs.columns) - {IMAGE}
        X = cases.frame()[[name for name in names if name in taken][:_MOST_SUMMARISED]]
    texts = {*inputs.categories, *([] if X is None else X.select_dtypes("category"))}
    cohort = summarise_cohort(cases, traits(cases, diameters, X), texts)
    ruler = None if diameters is None else fit_ruler(diameters, cases.labels)
    return json_ready({"cohort": cohort, "ruler": ruler})


def _metadata(model: CalibratedModel, evaluation: Evaluation) -> dict[str, Any]:
    summary = evaluation.summary
    summary["settings"].pop("features", None)  # How a feature file was made names files too.
    frequencies = dict(zip(evaluation.classes, model.class_frequencies_.tolist(), strict=True))
    return {key: summary[key] for key in _SAVED} | {
        "window": model.window_,
        "class_frequencies": frequencies,
        "class_weights": dict(zip(evaluation.classes, model.class_weights_.tolist(), strict=True)),
        "threshold": model.threshold_,
        "cross_validated": summary["results"],
    }
