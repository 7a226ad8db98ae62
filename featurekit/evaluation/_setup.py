"""All that is settled before anything is fitted: groups, question, models and splits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from featurekit._cases.cases import Cases, one_against_rest
from featurekit._cases.cohort import with_cohort
from featurekit._cases.groups import settle_groups
from featurekit._cases.learnable import named_as_follow_up
from featurekit._cases.plan import Plan, Protocol, make_plan
from featurekit._core.cache import Memory
from featurekit._core.estimators import walk
from featurekit._core.messages import collecting
from featurekit._core.question import Question, check_sensitivity, count_mixed, plain_name
from featurekit._core.splits import TooFewGroups
from featurekit._core.text import as_list, listing, option
from featurekit.evaluation import _paper
from featurekit.evaluation._checks import check_models, check_protocol
from featurekit.evaluation._cross_validation import CrossValidator
from featurekit.evaluation._models import ModelSet
from featurekit.evaluation._sweep import as_models
from featurekit.models import ModelInputs
from featurekit.preprocessing import LungSegmenter


@dataclass(frozen=True, repr=False)
class Setup:
    """An evaluation that is ready to run."""

    #: The rows as they were given, whose groups may be missing or overlap.
    as_given: Cases
    #: The rows as the folds take them: in settled groups, and under the paper's protocol copied.
    cases: Cases
    question: Question
    models: ModelSet
    plan: Plan
    validator: CrossValidator


def set_up(
    estimator: Any,
    as_given: Cases,
    protocol: Protocol,
    *,
    positive: Any,
    classes: Any,
    memory: Memory,
    n_jobs: int | None = None,
    judges_new_patients: bool = False,
) -> Setup:
    """Settle an evaluation, or say what is wrong with it. Then extract what all folds share.

    A model that ``judges_new_patients`` needs the order of its classes even if no patient here has
    several lesions.
    """
    check_protocol(protocol, as_given)
    labels_as_given = np.unique(as_given.labels)
    if positive is not None:
        as_given = one_against_rest(as_given, str(positive))
    models = as_models(estimator, as_given, protocol)
    if not protocol.controls:
        models = models.without("control")
    check_models(models, protocol)

    cases = settle_groups(as_given, memory)
    question = _settle_question(cases, labels_as_given, positive, classes, judges_new_patients)
    check_sensitivity(protocol.sensitivity, question, np.unique(cases.labels))

    cases = replace(cases, X=models.segmented(cases))
    if protocol.split == "augment-first":
        cases = _paper.with_copies(cases, protocol)
    with collecting(quiet=False) as messages:
        plan = _plan(cases, protocol)
    if question.is_named and len(set(cases.labels[plan.tested])) < 2:
        raise ValueError(f"the test rows must hold both {question.positive!r} and another class")

    if protocol.split == "augment-first":
        models = _paper.with_trained_networks(models, cases, plan)
    elif protocol.augmenter is None:  # Each fold has copies of its own.
        models = models.with_stored_features(cases, cases.subset(plan.trained))
    validator = CrossValidator(protocol, question.positive, memory, n_jobs)
    return Setup(as_given, cases.telling(messages), question, models, plan, validator)


def with_named_columns(
    cases: Cases, estimator: Any, clinical: str | Iterable[str], site: str | None
) -> Cases:
    """The cases, with the clinical columns that the user or the model names, and the site."""
    clinical, inputs = as_list(clinical), ModelInputs.of(estimator)
    if cases.blocks or cases.images is not None:  # A DataFrame is handed on as it is.
        clinical += inputs.clinical
    cases = with_cohort(cases, clinical, site)
    if cases.site in inputs.columns and cases.site not in cases.clinical:
        raise ValueError(
            f"the model takes the site {cases.site!r} for a feature: read the table with "
            + option("not_features", [cases.site])
        )
    _check_no_follow_up(cases, inputs)
    return cases


def _check_no_follow_up(cases: Cases, inputs: ModelInputs) -> None:
    """Those who died were followed for less time, so that time would pass for the best feature."""
    if cases.images is not None:
        return
    features = [name for name in cases.feature_names() if name in inputs.columns]
    suspects = named_as_follow_up(features if inputs.columns else cases.feature_names())
    if suspects:
        raise ValueError(
            f"the feature {listing(map(repr, suspects))} is named as follow-up, which is not known "
            "at the time of the scan and gives an outcome away. To predict the time to an event, "
            f"give {option('time')} and {option('event')}. To predict classes, read the table with "
            f"{option('exclude', suspects)}. If it is known at the time of the scan, rename it"
        )


def segmenter_of(estimators: Any) -> LungSegmenter | None:
    """An unfitted copy of the first one among them, for the controls and the report."""
    segmenters = (part for part in walk(estimators) if isinstance(part, LungSegmenter))
    return next(map(clone, segmenters), None)


def _settle_question(
    cases: Cases,
    labels_as_given: np.ndarray,
    positive: Any,
    order: Any,
    judges_new_patients: bool,
) -> Question:
    """The question. Where a patient is to be judged by their worst row, ask for what that takes."""
    classes, is_mixed = np.unique(cases.labels), count_mixed(cases.rows) > 0
    named = None if positive is None else str(positive)
    has_lesions = "lesion" in cases.rows
    question = Question.settle(cases.unit, classes, named, is_mixed, has_lesions, order)
    if named is not None:
        rest = [plain_name(label) for label in labels_as_given]
        question = replace(question, rest=tuple(name for name in rest if name != plain_name(named)))

    has_several_rows = cases.rows["group"].duplicated().any()
    if question.unit == "lesion":
        needs_order = has_several_rows or (judges_new_patients and cases.unit == "lesion")
    else:
        needs_order = judges_new_patients and is_mixed and question.unit != "slice"
    if needs_order and len(classes) > 1:
        question.check_order_is_known(classes)
    return question


def _plan(cases: Cases, protocol: Protocol) -> Plan:
    try:
        if protocol.split == "augment-first":
            return _paper.plan_inside_training_rows(cases, protocol)
        return make_plan(cases, protocol)
    except TooFewGroups as error:
        column = cases.schema.name("group")
        if not column:
            raise
        advice = f"If {column!r} is not the patient, use {option('group')}."
        raise TooFewGroups(f"{error} {advice}") from None
