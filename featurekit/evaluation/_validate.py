"""Validation: a finished model's answers on new data, scored as an evaluation's are."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin

from featurekit._cases.cases import Cases, as_labelled
from featurekit._cases.cohort import with_cohort
from featurekit._cases.groups import settle_groups
from featurekit._cases.plan import Plan, Protocol, Split
from featurekit._core.cache import Memory
from featurekit._core.estimators import first_memory, walk
from featurekit._core.lesions import DIAMETER
from featurekit._core.messages import Message
from featurekit._core.provenance import json_ready, provenance
from featurekit._core.question import Question, count_mixed, plain_name, usual_order
from featurekit._core.text import as_list, counted, listing, option
from featurekit.datasets import Dataset, FeatureTable, find_column, map_classes
from featurekit.evaluation._cohort import shift, summarise_cohort, traits
from featurekit.evaluation._findings import with_findings
from featurekit.evaluation._fold import FoldResult
from featurekit.evaluation._harmonisation import Harmonised
from featurekit.evaluation._outside import outside_scores
from featurekit.evaluation._result import Evaluation, Locked
from featurekit.evaluation._scoring import score_predictions, with_row_facts
from featurekit.evaluation._setup import segmenter_of
from featurekit.evaluation._sizes import measure_diameters, predict_by_ruler
from featurekit.evaluation._statistics.resampling import N_RESAMPLES
from featurekit.models import CalibratedModel, Card, ModelInputs, Prediction, predict, show


def validate(
    model: Any,
    data: Any,
    *,
    site: str | None = None,
    against: str | Iterable[str] = (),
    classes: str | Iterable[Any] | None = None,
    positive: Any = None,
    memory: Memory = None,
    **options: Any,
) -> Evaluation:
    """Score a finished model on labelled data. Nothing is fitted, and its threshold stays.

    Where the data mark some rows as ``test``, which `train` leaves out, only those are scored. A
    model that was made with ``combat-adapt`` does estimate a new site's effect, and says so.

    Parameters
    ----------
    model : fitted classifier
        From `train` or `load_model`.
    data : Dataset or FeatureTable
        Or a path or DataFrame, which is read as the model's own data were.
    site : str, optional
        The column of sites. By default the model's own, if it holds several here.
    against : names of columns
        Outside scores to compare with, each higher for the class to find. They are taken as is.
    classes, positive
        As for `predict`: the order of the classes, for a model that does not know it.
    memory : path or joblib.Memory, optional
        The cache for groups and diameters. By default the model's own.
    **options
        For data that are yet to be read: those of `load_images` or `read_features`. ``class_map``
        gives the classes the model's names, for any data.

    Returns
    -------
    Evaluation
        The figures on these data. Its ``locked`` compares them with the training data.

    Examples
    --------
    >>> from featurekit import make_model, train
    >>> from featurekit.datasets import make_phantoms
    >>> old, new = (make_phantoms(6, 2, unit="lesion", random_state=seed) for seed in (0, 1))
    >>> model = train(make_model(old, backbones=["profile"]), old, n_folds=2, controls=False)
    >>> validate(model, new).results.index.tolist()
    ['model', 'control/size']
    """
    card, inputs, memory = show(model), ModelInputs.of(model), memory or first_memory(model)
    trained_site = getattr(model, "site_", None)
    data = _only_test_rows(_read(inputs, data, site or trained_site, as_list(against), options))
    cases, merged = _with_model_classes(as_labelled(data), card)
    outside = outside_scores(cases, against, inputs, is_fitted=True)
    cases = with_cohort(cases, (), site or _site_if_several(cases, trained_site))
    cases = settle_groups(cases, memory)

    # Predict.
    site = cases.site if cases.site in data.rows else None
    prediction = predict(model, data, site=site, classes=classes, positive=positive)
    question = _question(prediction.question, cases, card.classes)
    diameters = measure_diameters(cases, memory, inputs.outliner)
    tables = [_as_predictions(model, prediction, card.classes)]
    ruler = card.metadata.get("ruler")
    if diameters.mm is not None and ruler:
        tables.append(predict_by_ruler(ruler, diameters.mm, card.classes).assign(flag=""))
    elif diameters.mm is not None and _is_larger_worse(question, card.classes):
        outside = {DIAMETER: diameters.mm} | outside

    # Score.
    predictions = pd.concat(tables).assign(repeat=0, fold=0)
    predictions = with_row_facts(predictions, cases, diameters.mm, outside)
    if card.notice:
        predictions["note"] = card.notice
    scores = score_predictions(predictions, question, classes=card.classes)

    protocol = Protocol(split="given", controls=False)
    settings = {
        "model": card.metadata.get("settings") or model,
        "resamples": N_RESAMPLES,
        "seed": protocol.seed,
        **cases.settings,
        **cases.schema.to_settings(),
        "clinical": inputs.clinical,
        "site": cases.site,
        **diameters.to_settings(),
    }
    harmonised = Harmonised(prediction.adapted_sites) if prediction.adapted_sites else None
    everyone = Split(train=np.arange(0), test=np.arange(len(cases)))
    columns = inputs.frame(data) if inputs.columns else None
    evaluation = Evaluation(
        **vars(scores),
        cases=replace(cases.telling(diameters.messages), X=None, blocks=()),
        plan=Plan([everyone], cases.groups, "validation of the locked model", is_fixed=True),
        protocol=protocol,
        folds=[FoldResult(model=None if inputs.columns else model, harmonised=harmonised)],
        settings=json_ready(settings),
        provenance=provenance(model),
        segmenter=segmenter_of(model),
        locked=_beside_training(model, card, prediction, merged, cases, diameters.mm, columns),
    )
    return with_findings(evaluation)


def _read(
    inputs: ModelInputs, data: Any, site: str | None, against: list[str], options: dict[str, Any]
) -> Dataset | FeatureTable:
    """The data, with their classes renamed. Only a reader of images does that by itself."""
    reads_images = inputs.takes_images and not isinstance(data, Dataset | FeatureTable)
    class_map = {} if reads_images else options.pop("class_map", {})
    data = inputs.read_one(data, site, beside=against, **options)
    if not class_map or data.labels is None:
        return data
    return replace(data, labels=map_classes(data.labels.astype(str), class_map))


def _only_test_rows(data: Dataset | FeatureTable) -> Dataset | FeatureTable:
    """Where some rows are marked as test, `train` would have used the others."""
    if data.splits is None or "test" not in data.splits or (data.splits == "test").all():
        return data
    count = int((data.splits != "test").sum())
    text = f"Left out, since they are not marked as test: {counted(count, data.unit)}."
    left_out = Message("not_marked_test", "note", text, count=count)
    return replace(data.subset(data.splits == "test"), messages=[*data.messages, left_out])


def _with_model_classes(cases: Cases, card: Card) -> tuple[Cases, list[str]]:
    """The cases under the model's classes, and the labels that it takes for ``not X``."""
    by_label = {plain_name(name): name for name in card.classes}
    labels = pd.Series(cases.labels).map(plain_name)
    others = sorted(set(labels) - set(by_label))
    merged = [label for label in others if _was_merged(label, card.question)]
    unknown = [label for label in others if label not in merged]
    if unknown:
        known = dict.fromkeys([*card.classes, *card.question.rest])
        raise ValueError(
            f"the data have classes that the model never saw: {listing(map(repr, unknown))}. It "
            f"knows {listing(map(repr, known))}. Give each one of those names with "
            f"{option('class_map')}, or leave its rows out"
        )
    by_label |= dict.fromkeys(merged, f"not {card.question.positive}")
    return cases.assign(label=labels.map(by_label).to_numpy()), merged


def _was_merged(label: str, question: Question) -> bool:
    """Whether training counted this label as the other class of a named one to find."""
    if not question.is_named:
        return False
    if question.rest:
        return label in question.rest
    # A file of format 3 does not say which they were. A usual name below its class is safe.
    return usual_order([label, question.positive]) == (label, question.positive)


def _site_if_several(cases: Cases, name: str | None) -> str | None:
    """The model's own column of sites, if these data have it and it varies."""
    with suppress(ValueError):
        if name and cases.rows[find_column(cases.rows, name)].nunique() > 1:
            return name
    return None


def _question(question: Question, cases: Cases, classes: list[str]) -> Question:
    """The model's question. Patients of mixed labels are judged as `evaluate` would judge them."""
    if question.unit != "slice" and count_mixed(cases.rows) and question.ranks(classes).any():
        question.check_order_is_known(classes)
        return replace(question, pooling="highest")
    return question


def _as_predictions(model: Any, prediction: Prediction, classes: list[str]) -> pd.DataFrame:
    """The answers as a fold would give them, in which the highest score is the model's label."""
    answers = prediction.rows.filter(regex="^(predicted$|flag$|flag_codes$|score_|probability_)")
    answers = answers.astype({"predicted": str}).assign(model="model", role="headline")
    probabilities = answers.filter(regex="^probability_").to_numpy()
    if probabilities.size:
        weighted = probabilities * getattr(model, "class_weights_", 1)
        answers[[f"score_{name}" for name in classes]] = weighted
    scores = answers.filter(regex="^score_")
    return scores.join(answers.drop(columns=scores.columns))


def _is_larger_worse(question: Question, classes: list[str]) -> bool:
    """Whether the class to find is by its usual name the worse of two, and so the larger."""
    order = usual_order(classes) or ()
    return len(order) == 2 and order[1] == question.positive


def _beside_training(
    model: Any,
    card: Card,
    prediction: Prediction,
    merged: list[str],
    cases: Cases,
    diameters: np.ndarray | None,
    columns: pd.DataFrame | None,
) -> Locked:
    """Summarise these rows as `train` did its own, and compare the two."""
    trained = card.cohort["columns"]
    categorical = [name for name, summary in trained.items() if "shares" in summary]
    if columns is not None:
        columns = columns.filter(list(trained))
    cohort = summarise_cohort(cases, traits(cases, diameters, columns), categorical)

    new = json_ready(cohort["columns"])
    has_same_columns = bool(trained) and all(new.get(name) == trained[name] for name in trained)
    fitted = model.estimator_ if isinstance(model, CalibratedModel) else model
    selectors = [part for part in walk(fitted) if isinstance(part, SelectorMixin)]
    return Locked(
        card=card,
        shift=shift(card.cohort, cohort),
        messages=prediction.messages,
        flagged=sum(map(bool, prediction.flags)),
        merged=merged,
        looks_trained_on=has_same_columns and card.cohort["classes"] == cohort["classes"],
        estimator=json_ready(fitted),
        kept_everything=bool(selectors) and all(map(_keeps_everything, selectors)),
    )


def _keeps_everything(selector: SelectorMixin) -> bool:
    """One that is only a parameter of a fitted step was never fitted, and tells nothing."""
    return hasattr(selector, "n_features_in_") and bool(selector.get_support().all())
