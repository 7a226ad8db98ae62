"""Cross-validating a model of time to event, and training one."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from featurekit._cases.cohort import with_cohort
from featurekit._cases.learnable import check_learnable
from featurekit._cases.plan import Plan, Protocol, Split, make_plan
from featurekit._core.cache import Memory
from featurekit._core.checks import check_choice
from featurekit._core.estimators import first_memory
from featurekit._core.messages import Message
from featurekit._core.provenance import json_ready, provenance
from featurekit._core.rows import IMAGE
from featurekit._core.text import as_list, counted, listing, option
from featurekit.datasets import Dataset, FeatureTable
from featurekit.models import ModelInputs, NoveltyCheck, RangeCheck
from featurekit.selection import ColumnPicker, adaptation_warnings, adapted_sites
from featurekit.survival import _leaks
from featurekit.survival._controls import SITE, control_input, make_controls
from featurekit.survival._endpoint import Endpoint, stated_endpoint
from featurekit.survival._findings import findings, in_order
from featurekit.survival._model import SurvivalModel, as_cohort, check_model, make_model
from featurekit.survival._patients import find_size, read_sizes, take
from featurekit.survival._reading import read_cohort, read_for_model
from featurekit.survival._recipe import category_names, describe_model, rank_features
from featurekit.survival._result import FEWEST_EVENTS, SurvivalEvaluation
from featurekit.survival._scoring import N_RESAMPLES, score_predictions
from featurekit.survival._stored import PLACE, with_stored_features
from featurekit.survival._study import Study, fingerprints, labelled_by_event, make_study

logger = logging.getLogger("featurekit")
# The rest of a summary can name files and sites, which must not travel with a model.
_SAVED = ("outcome", "design", "n_patients", "n_events", "n_rows", "sentences", "results")
_SAVED_PROVENANCE = ("versions", "weights")


@dataclass(frozen=True, repr=False)
class _Setup:
    """A model, and the study that it is to learn from."""

    model: Pipeline
    study: Study
    window: tuple[float, float] | None
    #: As from `category_names`.
    category_names: dict[str, str]


@dataclass(frozen=True, repr=False)
class _Fold:
    predictions: pd.DataFrame
    fitted: Pipeline
    adapted_sites: list[str]


def evaluate(
    model: Pipeline | None,
    data: Any,
    *,
    time: str,
    event: str,
    event_value: Any = None,
    horizon: float | None = None,
    size: str | None = None,
    clinical: str | Iterable[str] = (),
    site: str | None = None,
    split: str = "grouped",
    n_folds: int = 5,
    test_size: float | None = None,
    repeats: int = 1,
    controls: bool = True,
    unseen: bool = False,
    memory: Memory = None,
    seed: int = 0,
) -> SurvivalEvaluation:
    """Cross-validate a model of time to event by patient, beside size and the clinical columns.

    Parameters
    ----------
    model : Pipeline or None
        One that ends in a `CoxModel`. None stands for that of `make_model`.
    data : FeatureTable, or Dataset of lesions
        Or a path or DataFrame, which is read as what the model takes, or else as a table.
    time, event : str
        Their columns. Neither is ever a feature.
    event_value : value or list of values, optional
        What the column ``event`` holds for an event. By default that is 1, and all else is 0.
    horizon : float, optional
        The time of the AUC and the calibration, and the last that Uno's C counts. By default the
        median time of the events, to two significant digits. Nothing that is fitted depends on it.
    size : str, optional
        The column of volumes or diameters. It gives the control of size, and each patient's largest
        lesion. By default lesions are measured, and a table's column is found by a usual name.
    clinical : names of columns
        For the default model. One from `make_model` knows its own.
    site : str, optional
        The column of sites. The result then leads with the figures within sites.
    split : {"grouped", "site", "given"}
        Who is tested: all patients in folds, each site in turn, or the rows marked as ``test``.
    n_folds, test_size, repeats
        The number of folds, or the share of one hold-out in their place, and how often to redraw.
    controls : bool
        Also fit the models of size, of the clinical columns and of the site.
    unseen, memory, seed
        As for classes, in `featurekit.evaluate`.

    Returns
    -------
    SurvivalEvaluation
        The figures, the predictions and the findings. Print it for the verdict, or save it.

    Examples
    --------
    >>> mm = np.random.default_rng(0).uniform(5, 60, 90)
    >>> days = np.random.default_rng(1).exponential(20_000 / mm)
    >>> frame = pd.DataFrame({"diameter_mm": mm, "days": days.clip(max=900), "died": days < 900})
    >>> evaluate(None, frame, time="days", event="died").results.index.tolist()
    ['model', 'control/size']
    """
    check_choice("split", split, ("grouped", "site", "given"))
    protocol = Protocol(split, n_folds, test_size, repeats, seed=seed, controls=controls)
    endpoint = stated_endpoint(time, event, event_value)
    setup = _set_up(model, data, endpoint, size, as_list(clinical), site, unseen, memory, seed)
    return _cross_validate(setup, protocol, horizon)


def train(
    model: Pipeline | None,
    data: Any,
    *,
    time: str,
    event: str,
    event_value: Any = None,
    horizon: float | None = None,
    size: str | None = None,
    clinical: str | Iterable[str] = (),
    site: str | None = None,
    n_folds: int = 5,
    controls: bool = True,
    unseen: bool = False,
    memory: Memory = None,
    seed: int = 0,
) -> SurvivalModel:
    """Cross-validate a model of time to event, and then fit it on every patient.

    Patients who are marked as ``test`` are left out, for `validate`.

    Parameters
    ----------
    model, data, time, event, event_value, size, clinical, site
        As for `evaluate`.
    horizon : float, optional
        As for `evaluate`. It is also the time at which `predict` states survival by default.
    n_folds, controls, unseen, memory, seed
        As for `evaluate`.

    Returns
    -------
    SurvivalModel
        Ready for `predict`, `validate` and `featurekit.save_model`. Print its ``evaluation_`` to
        see what it is worth.
    """
    endpoint = stated_endpoint(time, event, event_value)
    setup = _set_up(model, data, endpoint, size, as_list(clinical), site, unseen, memory, seed)
    setup = replace(setup, study=_without_test_patients(setup.study))
    protocol = Protocol(n_folds=n_folds, seed=seed, controls=controls)
    evaluation = _cross_validate(setup, protocol, horizon)

    logger.info("Fitting on every patient")
    study, patients = setup.study, setup.study.patients
    rows = patients.facts().assign(**{PLACE: np.arange(len(patients))})
    trained = SurvivalModel(clone(setup.model)).fit(patients.X, study.y, rows)
    clinical = list(patients.cases.clinical)
    of_controls = control_input(patients, clinical)
    trained.controls_ = {
        name: control.fit(of_controls, study.y)
        for name, control in _controls(study, protocol).items()
        if name != SITE
    }
    trained.endpoint_ = asdict(study.endpoint)
    trained.horizon_, trained.size_ = evaluation.horizon, study.size
    trained.site_, trained.window_ = patients.cases.site, setup.window
    trained.group_ = patients.cases.schema.name("group") or None
    images = patients.cases.images
    trained.novelty_ = None if images is None else NoveltyCheck().fit(images)
    trained.ranges_ = RangeCheck().fit(patients.X) if isinstance(patients.X, pd.DataFrame) else None
    trained.fingerprints_ = np.sort(fingerprints(patients, clinical))
    trained.beats_chance_ = evaluation.beats_chance
    trained.evaluation_ = evaluation

    summary = evaluation.summary
    trained.metadata_ = {name: summary[name] for name in (*_SAVED, *_SAVED_PROVENANCE)} | {
        "endpoint": summary["endpoint"],
        "horizon": evaluation.horizon,
        "median_time": float(np.median(study.y["time"])),
        "recipe": describe_model(setup.model, [trained.estimator_]),
        "category_names": setup.category_names,
        "model": summary["settings"]["model"],
    }
    return trained


def _set_up(
    model: Pipeline | None,
    data: Any,
    endpoint: Endpoint,
    size: str | None,
    clinical: list[str],
    site: str | None,
    unseen: bool,
    memory: Memory,
    seed: int,
) -> _Setup:
    """Read and check all that a model is to learn from."""
    columns: Any = {"time": endpoint.time, "event": endpoint.event, "site": site}
    if model is not None:
        check_model(model)
    if not isinstance(data, Dataset | FeatureTable):
        data = _read(model, data, clinical, columns)
    if model is None:
        model = make_model(data, clinical=clinical, memory=memory, seed=seed, **columns)
    elif isinstance(data, FeatureTable) and not ModelInputs.of(model).columns:
        # A model of a table must find its columns again, in whatever order new data have them.
        features = with_cohort(as_cohort(data, endpoint), clinical, site).feature_names()
        model = Pipeline([("columns", ColumnPicker(features)), *model.steps])
    inputs, memory = ModelInputs.of(model), memory or first_memory(model)
    data = inputs.read_one(data, site)  # This checks that they are what the model takes.

    cases, y = labelled_by_event(as_cohort(data, endpoint), endpoint)
    rows_as_written = cases.rows
    cases = with_cohort(cases, [*inputs.clinical, *clinical], site)
    _check_columns(inputs, cases.schema.columns, cases.clinical, cases.site)
    check_learnable(cases, unseen)

    size = find_size(cases, size)
    sizes = read_sizes(cases, size, memory, inputs.outliner)
    X = cases.X
    if inputs.columns:
        X = cases.frame()
        X = X[[name for name in inputs.columns if name in X]]  # The model lists any that it lacks.
    study = make_study(cases, X, y, endpoint, size, sizes, memory)
    if inputs.columns:
        imputed = (replace(each, level="note") for each in inputs.doubts(study.patients.X))
        messages = [*_leaks.check_values(study.patients.X, study.y), *imputed]
        study = replace(study, messages=[*study.messages, *messages])
    window = data.settings.get("window") if isinstance(data, Dataset) else None
    return _Setup(model, study, window, category_names(cases, rows_as_written))


def _read(
    model: Pipeline | None, source: Any, clinical: list[str], columns: dict[str, Any]
) -> Dataset | FeatureTable:
    """As what the model takes. One that does not say is given a table."""
    inputs = ModelInputs.of(model)
    if inputs.columns or inputs.unit:
        return read_for_model(inputs, source, **columns)
    return read_cohort(source, clinical=clinical, **columns)


def _check_columns(
    inputs: ModelInputs, roles: Mapping[str, list[str]], clinical: Iterable[str], site: str | None
) -> None:
    """Refuse a model that takes what it must not, or that leaves out what was asked for."""
    features = [name for name in inputs.columns if name not in (IMAGE, *inputs.clinical)]
    forbidden = [name for name in (*roles["time"], *roles["event"], site) if name in features]
    if forbidden:
        raise ValueError(
            f"the model takes {listing(map(repr, forbidden))} for a feature: give make_model the "
            "time, the event and any site"
        )
    unused = [name for name in clinical if name not in inputs.clinical]
    if unused:
        raise ValueError(f"the model does not take {listing(unused)}: tell make_model")
    _leaks.check_names(features)


def _without_test_patients(study: Study) -> Study:
    cases = study.patients.cases
    if cases.splits is None or "test" not in cases.splits:
        return study
    is_related = np.isin(cases.groups, cases.groups[cases.splits == "test"])
    count = int(is_related.sum())
    text = f"Left out, since they are marked as test: {counted(count, 'patient')}."
    return study.subset(~is_related, Message("test_rows_left_out", "note", text, count=count))


def _cross_validate(setup: _Setup, protocol: Protocol, horizon: float | None) -> SurvivalEvaluation:
    model, study, patients = setup.model, setup.study, setup.study.patients
    plan = _plan(study, protocol)
    horizon_source = "median" if horizon is None else "given"
    horizon = _horizon(study, horizon)
    stored = with_stored_features(model, patients, study.y)
    controls = _controls(study, protocol)

    logger.info("Fitting and testing: %s", plan.description)
    folds = Parallel()(
        delayed(_run_fold)(stored, controls, study, split, horizon) for split in plan.splits
    )
    predictions = pd.concat([fold.predictions for fold in folds], ignore_index=True)
    fitted = [fold.fitted for fold in folds]
    settings = {
        "model": model,
        **{name: getattr(protocol, name) for name in ("split", "test_size", "repeats", "seed")},
        "n_splits": len(plan.splits),
        "penalties": [pipeline[-1].penalty_ for pipeline in fitted],
        "resamples": N_RESAMPLES,
        "clinical": patients.cases.clinical,
        "site": patients.cases.site,
        **patients.cases.settings,
        **patients.cases.schema.to_settings(),
    }
    evaluation = SurvivalEvaluation(
        **vars(score_predictions(predictions, horizon, protocol.seed)),
        predictions=predictions,
        features=rank_features(fitted, setup.category_names),
        endpoint=study.endpoint,
        horizon=horizon,
        horizon_source=horizon_source,
        size=study.size,
        design=plan.description,
        is_validation=False,
        recipe=describe_model(model, fitted),
        settings=json_ready(settings),
        provenance=provenance(model),
    )
    adapted = sorted({site for fold in folds for site in fold.adapted_sites})
    messages = [
        *findings(evaluation, has_features(model)),
        *adaptation_warnings(adapted),
        *_left_out_of_training(plan),
        *study.messages,
    ]
    return replace(evaluation, messages=in_order(messages))


def has_features(model: Pipeline) -> bool:
    """Whether it takes anything but clinical columns."""
    inputs = ModelInputs.of(model)
    return not inputs.columns or len(inputs.columns) > len(inputs.clinical)


def _controls(study: Study, protocol: Protocol) -> dict[str, SurvivalModel]:
    if not protocol.controls:
        return {}
    controls = make_controls(study.patients, study.patients.cases.clinical)
    if protocol.split == "site":  # Each fold tests one site, which its control never saw.
        controls.pop(SITE, None)
    return controls


def _plan(study: Study, protocol: Protocol) -> Plan:
    """Folds that share out the events. With few censored patients, they share out the times."""
    y, cases = study.y, study.patients.cases
    n_events = int(y["event"].sum())
    if n_events < FEWEST_EVENTS:
        raise ValueError(
            f"only {n_events} of the {counted(len(y), 'patient')} had the event, and a model "
            f"needs {FEWEST_EVENTS} or more. The outcome is {study.endpoint}"
        )
    if len(y) - n_events < protocol.n_folds:
        cases = cases.assign(label=np.where(y["time"] < np.median(y["time"]), "early", "late"))
    return make_plan(cases, protocol)


def _horizon(study: Study, horizon: float | None) -> float:
    """The default comes from all patients. It only says when to score, so no fit may take it."""
    times = study.y["time"]
    if horizon is None:
        later_events = times[study.y["event"] & (times > 0)]
        if not len(later_events):
            raise ValueError(f"every event has the time 0 in {study.endpoint.time!r}")
        return float(f"{np.median(later_events):.2g}")
    if not 0 < horizon < times.max():
        raise ValueError(
            f"{option('horizon')} must lie above 0 and below the longest follow-up, which is "
            f"{times.max():g} in the units of {study.endpoint.time!r}"
        )
    return float(horizon)


def _run_fold(
    model: Pipeline, controls: dict[str, SurvivalModel], study: Study, split: Split, horizon: float
) -> _Fold:
    """The only place where training and test patients meet. The latter only pass through."""
    patients, train, test = study.patients, split.train, split.test
    rows = patients.facts().assign(**{PLACE: np.arange(len(patients))})
    fitted = SurvivalModel(model).fit(take(patients.X, train), study.y[train], rows.iloc[train])
    answers = {"model": fitted.answers(take(patients.X, test), horizon, rows.iloc[test])}

    X = control_input(patients, patients.cases.clinical)
    for name, control in controls.items():
        control = clone(control).fit(X.iloc[train], study.y[train])
        answers[name] = control.answers(X.iloc[test], horizon)
    predictions = study.predictions(test, answers).assign(repeat=split.repeat, fold=split.fold)
    return _Fold(predictions, fitted.estimator_, adapted_sites(fitted, rows.iloc[test]))


def _left_out_of_training(plan: Plan) -> Iterator[Message]:
    if plan.purged:
        text = (
            "Left out of training, since they share a row with a tested patient: "
            f"{counted(plan.purged, 'patient')}."
        )
        yield Message("purged", "warning", text, count=plan.purged)
