"""Training: an evaluation, and then one fit on every row."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline

from featurekit._cases.cases import Cases, as_labelled, with_groups
from featurekit._cases.learnable import check_learnable
from featurekit._cases.plan import Protocol
from featurekit._core.cache import Memory
from featurekit._core.estimators import first_memory
from featurekit._core.lesions import DIAMETER
from featurekit._core.messages import keeps_messages, note
from featurekit._core.probabilities import scores_of
from featurekit._core.provenance import json_ready
from featurekit._core.rows import IMAGE
from featurekit.datasets import Dataset, FeatureTable, as_frame
from featurekit.evaluation._checks import check_not_trained
from featurekit.evaluation._cohort import summarise_cohort, traits
from featurekit.evaluation._evaluate import run
from featurekit.evaluation._result import Evaluation, Experiment
from featurekit.evaluation._setup import set_up, with_named_columns
from featurekit.evaluation._sizes import fit_ruler
from featurekit.evaluation._sweep import EntropySweep
from featurekit.models import CalibratedModel, ModelInputs
from featurekit.selection import ColumnPicker

logger = logging.getLogger("featurekit")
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
    classes: str | Iterable[Any] | None = None,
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
    classes, positive, site, augmenter, n_folds, controls, unseen, memory, seed
        As for `evaluate`. A model of lesions always needs the order of its classes.

    Returns
    -------
    featurekit.models.CalibratedModel
        The model, fitted on every row. Its cross-validation is in ``evaluation_``.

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
        data = ModelInputs.of(model).read_one(data, site)
    memory = memory or first_memory(model)
    if data.splits is not None and "test" in data.splits:
        data = _without_test_patients(data, memory)
    if isinstance(data, FeatureTable):
        _check_is_one_matrix(data)
    given = as_labelled(data)
    check_learnable(given, unseen)
    given = with_named_columns(given, model, (), site)

    protocol = Protocol(
        augmenter=augmenter,
        n_folds=n_folds,
        nested=nested,
        sensitivity=sensitivity,
        controls=controls,
        seed=seed,
    )
    setup = set_up(
        _by_name(model, given),
        given,
        protocol,
        positive=positive,
        classes=classes,
        memory=memory,
        judges_new_patients=True,
    )
    setup = replace(setup, models=setup.models.without("candidate"))
    evaluation = run(setup, {}, Experiment())

    models, cases, validator = setup.models, setup.cases, setup.validator
    chosen, predictions, choice = models.headline, evaluation.lines(), None
    if nested:  # Each fold's choice has scores on a scale of its own, so one is run for all.
        choice = validator.choose(models, cases)
        logger.info("On all rows, the inner folds choose %s", choice)
        chosen = models.choices[choice]
        predictions = validator.untuned().predict(models.only([chosen]), cases, setup.plan)

    logger.info("Fitting on every %s", cases.unit)
    trained = CalibratedModel(
        models.unfitted(chosen),
        cv=n_folds,
        random_state=seed,
        sensitivity=sensitivity,
        positive=setup.question.positive,
    )
    scores = scores_of(predictions, np.unique(cases.labels).tolist(), ranked=sensitivity is None)
    fitted = validator.fit(models, chosen, cases)
    trained.calibrate(fitted, scores, cases.labels[predictions.index], setup.as_given)

    tells_only_sites = cases.site is not None and evaluation.headline["within_site"] is None
    trained.beats_chance_ = evaluation.beats_chance() and not tells_only_sites
    trained.question_ = setup.question
    trained.site_ = cases.site
    trained.window_ = data.settings.get("window") if isinstance(data, Dataset) else None
    trained.evaluation_ = evaluation
    trained.metadata_ = _metadata(trained, evaluation) | _for_validation(trained, evaluation, cases)
    if choice is not None:
        trained.metadata_["chosen"] = str(choice)
    return trained


def _check_is_one_matrix(table: FeatureTable) -> None:
    """Label-trained features have one for each fold. Say so now, not after the evaluation."""
    as_frame(table)


@keeps_messages
def _without_test_patients(data: Dataset | FeatureTable, memory: Memory) -> Dataset | FeatureTable:
    """A model that saw a patient cannot be tested on them, whichever of their rows it saw."""
    groups, is_test = with_groups(as_labelled(data), memory).groups, data.splits == "test"
    is_related = np.isin(groups, groups[is_test])
    if is_related.all():
        raise ValueError("every row is marked as test, or shares a group or a picture with one")
    text = f"The {is_test.sum()} rows marked as test are left out"
    n_others = int((is_related & ~is_test).sum())
    if n_others:
        text += f", and so are {n_others:,} that share a group or a picture with them"
    note("test_rows_left_out", f"{text}.", count=int(is_related.sum()))
    return data.subset(~is_related)


def _by_name(model: Any, cases: Cases) -> Any:
    """A model of a table must find its columns again, in whatever order new data have them."""
    if isinstance(model, Mapping):
        return {name: _by_name(each, cases) for name, each in model.items()}
    if isinstance(model, EntropySweep) or not cases.blocks or ModelInputs.of(model).columns:
        return model
    return make_pipeline(ColumnPicker(cases.feature_names()), model)


def _for_validation(model: CalibratedModel, evaluation: Evaluation, cases: Cases) -> dict[str, Any]:
    """What new data are compared with: a summary of these, and the control of size."""
    inputs, predictions = ModelInputs.of(model), evaluation.lines()
    diameters, ruler = None, None
    if DIAMETER in predictions:
        diameters = predictions[DIAMETER].groupby(level=0).first().to_numpy()
        ruler = fit_ruler(diameters, cases.labels)

    columns, categorical = None, set(inputs.categories)
    if inputs.columns:
        best = [] if evaluation.features is None else evaluation.features["feature"]
        taken = set(inputs.columns) - {IMAGE}
        names = [name for name in (*inputs.clinical, *best, *inputs.columns) if name in taken]
        columns = cases.frame()[list(dict.fromkeys(names))[:_MOST_SUMMARISED]]
        categorical.update(columns.select_dtypes("category"))
    cohort = summarise_cohort(cases, traits(cases, diameters, columns), categorical)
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
