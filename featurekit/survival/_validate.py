"""Validation: a finished model of time to event, scored on new patients as it is."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from featurekit._cases.cohort import with_cohort
from featurekit._core.cache import Memory
from featurekit._core.estimators import first_memory
from featurekit._core.messages import Message
from featurekit._core.provenance import json_ready, provenance
from featurekit._core.text import counted
from featurekit.models import flag_columns, model_messages
from featurekit.survival._controls import control_input, usable
from featurekit.survival._endpoint import Endpoint, stated_endpoint
from featurekit.survival._evaluate import has_features
from featurekit.survival._findings import findings, in_order
from featurekit.survival._model import SurvivalModel, as_cohort, trained_horizon, trained_inputs
from featurekit.survival._predict import doubts, patient_flags, site_column, sizes_for
from featurekit.survival._reading import read_for_model
from featurekit.survival._result import SurvivalEvaluation
from featurekit.survival._scoring import N_RESAMPLES, score_predictions
from featurekit.survival._study import Study, fingerprints, labelled_by_event, make_study

logger = logging.getLogger("featurekit")
_OTHER_UNITS = 5  # A week has 7 days. Cohorts seldom differ so much in their median time.


def validate(
    model: SurvivalModel,
    data: Any,
    *,
    time: str | None = None,
    event: str | None = None,
    event_value: Any = None,
    horizon: float | None = None,
    site: str | None = None,
    memory: Memory = None,
    **options: Any,
) -> SurvivalEvaluation:
    """Score a finished model on new patients. Nothing is fitted, and its cut and controls stay.

    Where the data mark some patients as ``test``, only those are scored. A patient with exactly the
    features or pixels of a training patient is left out. Rounded features, or another scan of a
    training patient, are not recognised.

    Parameters
    ----------
    model : SurvivalModel
        From `train` or `featurekit.load_model`.
    data : FeatureTable, or Dataset of lesions
        Or a path or DataFrame, which is read as the model's own data were.
    time, event, event_value, horizon, site : optional
        As for `evaluate`. By default they are the model's own. Times must be in its units.
    memory : path or joblib.Memory, optional
        The cache for groups and diameters. By default the model's own.
    **options
        For data that are yet to be read: those of `read_features` or `load_lesions`.

    Returns
    -------
    SurvivalEvaluation
        The figures on these data, with the findings.
    """
    horizon_source = "model" if horizon is None else "given"
    inputs, horizon = trained_inputs(model), trained_horizon(model, horizon)
    endpoint = _endpoint(model, time, event, event_value)
    data = read_for_model(
        inputs, data, endpoint.time, endpoint.event, site or model.site_, **options
    )
    cases, y = labelled_by_event(as_cohort(data, endpoint), endpoint)
    cases = with_cohort(cases, (), site or site_column(model, cases, None))
    X = inputs.frame(data) if inputs.columns else cases.X
    sizes = sizes_for(model, cases, inputs)
    size = None if sizes is None else model.size_
    study = make_study(cases, X, y, endpoint, size, sizes, memory or first_memory(model))

    flags = patient_flags(model, cases, study.patients)
    is_tested, study = _new_test_patients(model, study, inputs.clinical)
    flags = [flags[place] for place in np.flatnonzero(is_tested)]
    patients = study.patients
    if not study.y["event"].any():
        raise ValueError(f"no tested patient had the event. The outcome is {study.endpoint}")

    logger.info("Applying the model to %s", counted(len(patients), "patient"))
    answers = {"model": model.answers(patients.X, horizon, patients.facts())}
    answers["model"] = answers["model"].assign(**flag_columns(flags))
    of_controls = control_input(patients, inputs.clinical)
    for name, control in usable(model.controls_, of_controls).items():
        answers[name] = control.answers(of_controls, horizon)
    predictions = study.predictions(np.arange(len(patients)), answers).assign(repeat=0, fold=0)

    settings = {
        "model": model.metadata_["model"],
        "trained_on": {name: model.metadata_[name] for name in ("n_patients", "n_events")},
        "resamples": N_RESAMPLES,
        "clinical": inputs.clinical,
        "site": cases.site,
        **cases.settings,
        **cases.schema.to_settings(),
    }
    evaluation = SurvivalEvaluation(
        **vars(score_predictions(predictions, horizon, seed=0)),
        predictions=predictions,
        features=None,
        endpoint=study.endpoint,
        horizon=horizon,
        horizon_source=horizon_source,
        size=size,
        design="validation of the locked model",
        is_validation=True,
        recipe=model.metadata_["recipe"],
        settings=json_ready(settings),
        provenance=provenance(model.estimator_),
    )
    messages = [
        *(message for message in study.messages if message.code == "trained_on_all"),
        *findings(evaluation, has_features(model.estimator_)),
        *_unrecognised(model, study),
        *_other_units(model, study),
        *doubts(model, patients, flags),
        *study.messages,
        *model_messages(model),
    ]
    return replace(evaluation, messages=in_order(messages))


def _endpoint(
    model: SurvivalModel, time: str | None, event: str | None, event_value: Any
) -> Endpoint:
    """What training knew of one column's values says nothing of another's."""
    trained = Endpoint(**model.endpoint_)
    if event_value is None and event in (None, trained.event):
        event_value = trained.event_values or None
    return stated_endpoint(time or trained.time, event or trained.event, event_value)


def _new_test_patients(
    model: SurvivalModel, study: Study, clinical: list[str]
) -> tuple[np.ndarray, Study]:
    """Which patients can test the model, and the study of those."""
    is_tested, splits = np.ones(len(study.y), bool), study.patients.cases.splits
    if splits is not None and "test" in splits and (splits != "test").any():
        is_tested = splits == "test"
        count = int((~is_tested).sum())
        text = f"Left out, since they are not marked as test: {counted(count, 'patient')}."
        study = study.subset(is_tested, Message("not_marked_test", "note", text, count=count))

    prints = fingerprints(study.patients, clinical)
    was_trained_on = np.isin(prints, model.fingerprints_) & (prints != 0)
    if was_trained_on.sum() == np.count_nonzero(prints) > 0:
        text = (
            "This is no validation: the model was trained on these very patients, so every figure "
            "here flatters it."
        )
        study = replace(
            study, messages=[Message("trained_on_all", "result", text), *study.messages]
        )
    elif not prints.any():
        text = (
            "The model has too few features to recognise its own training patients. If any of "
            "them are here, every figure flatters it."
        )
        unchecked = Message("training_unchecked", "warning", text)
        study = replace(study, messages=[*study.messages, unchecked])
    elif was_trained_on.any():
        others = counted(int(was_trained_on.sum()), "patient")
        text = f"Left out, since the model was trained on them: {others}."
        study = study.subset(~was_trained_on, Message("trained_on", "warning", text))
        is_tested[is_tested.copy()] = ~was_trained_on
    return is_tested, study


def _unrecognised(model: SurvivalModel, study: Study) -> Iterator[Message]:
    """The training patients whom no fingerprint shows."""
    if any(message.code == "trained_on_all" for message in study.messages):
        return
    here = {
        "n_patients": len(study.y),
        "n_events": study.y["event"].sum(),
        "median_time": np.median(study.y["time"]),
    }
    if all(value == model.metadata_[name] for name, value in here.items()):
        text = (
            "These data have as many patients and events as the training data, and the same "
            "median time. If they are the same patients, this is no validation."
        )
        yield Message("looks_trained_on", "warning", text)
    text = (
        "Check yourself that none of these patients was used in training. One whose features "
        "were rounded, or who was scanned again, is not recognised."
    )
    yield Message("check_for_training_patients", "note", text)


def _other_units(model: SurvivalModel, study: Study) -> Iterator[Message]:
    here, trained = float(np.median(study.y["time"])), model.metadata_["median_time"]
    if max(here, trained) > _OTHER_UNITS * min(here, trained):
        text = (
            f"The times may be in other units than in training: their median is {here:.4g} here, "
            f"and was {trained:.4g} there. If so, Harrell's C is still right, but every figure "
            "at the horizon is wrong."
        )
        yield Message("other_time_units", "warning", text)
