"""Validation: a finished model's answers on new data, scored as an evaluation's are."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from featurekit._cases.cases import Cases, as_labelled
from featurekit._cases.cohort import with_cohort
from featurekit._core.cache import Memory
from featurekit._core.estimators import first_memory, walk
from featurekit._core.lesions import DIAMETER
from featurekit._core.question import Question, count_mixed
from featurekit._core.text import listing, option
from featurekit.datasets import Dataset, FeatureTable, find_column
from featurekit.evaluation._cohort import shift, summarise_cohort, traits
from featurekit.evaluation._harmonisation import Harmonised
from featurekit.evaluation._models import FoldResult
from featurekit.evaluation._outside import check_rankable, outside_scores
from featurekit.evaluation._plan import Plan, Protocol, Split
from featurekit.evaluation._provenance import json_ready, provenance
from featurekit.evaluation._result import Evaluation, Experiment, Locked
from featurekit.evaluation._scoring import score_predictions
from featurekit.evaluation._sizes import measure_diameters, ruler_lines
from featurekit.evaluation._statistics.resampling import N_RESAMPLES
from featurekit.evaluation._study import settle_groups, with_row_facts
from featurekit.models import ModelInputs, Prediction, predict, show
from featurekit.preprocessing import LungSegmenter


def validate(
    model: Any,
    data: Any,
    *,
    site: str | None = None,
    against: str | Iterable[str] = (),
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
    memory : path or joblib.Memory, optional
        The cache for groups and diameters. By default the model's own.
    **options
        For data that are yet to be read: those of `load_images` or `read_features`. ``class_map``
        gives the classes the model's names, for any data.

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
    against = [against] if isinstance(against, str) else list(against)
    own_site = getattr(model, "site_", None)
    data = _read(inputs, data, site or own_site, against, options)
    n_given = len(data)
    if data.splits is not None and "test" in data.splits:
        data = data.subset(data.splits == "test")

    cases, merged = _with_classes(as_labelled(data), card.classes, card.question)
    outside = outside_scores(cases, against)
    if outside:
        check_rankable(card.question, card.classes)
    cases = settle_groups(with_cohort(cases, (), site or _site_if_any(cases, own_site)), memory)
    found = predict(model, data, site=cases.site if cases.site in data.rows else None)
    question = found.question
    if count_mixed(cases.rows) and question.positive and question.unit != "slice":
        question = replace(question, pooling="highest")  # As `evaluate` would settle it.

    diameters, sources = measure_diameters(cases, memory)
    frames = [_lines(model, found, card.classes)]
    if diameters is not None and (ruler := card.metadata.get("ruler")):
        frames.append(ruler_lines(ruler, diameters, card.classes).assign(flag=""))
    elif diameters is not None and _has_order(question, card.classes):
        outside = {DIAMETER: diameters} | outside
    lines = pd.concat(frames).assign(repeat=0, fold=0)
    lines = with_row_facts(lines, cases, diameters, outside)
    if card.notice:
        lines["note"] = card.notice
    scores = score_predictions(lines, question, classes=card.classes)

    stored = card.cohort["columns"]
    X = inputs.frame(data).filter(list(stored)) if inputs.columns else None
    texts = [name for name, figures in stored.items() if "shares" in figures]
    cohort = summarise_cohort(cases, traits(cases, diameters, X), texts)
    protocol = Protocol(split="given", controls=False)
    settings = {"model": card.metadata.get("settings") or model, "resamples": N_RESAMPLES}
    settings |= {"seed": protocol.seed, **cases.settings, **cases.schema.to_settings()}
    settings |= {"clinical": inputs.clinical, "site": cases.site}
    settings |= {"diameters": sources} if sources else {}
    harmonised = Harmonised(list(found.adapted_sites), None) if found.adapted_sites else None
    everyone = Split(np.arange(0), np.arange(len(cases)))
    return Evaluation(
        **vars(scores),
        features=None,
        imputed={},
        folds=[FoldResult(model=None if inputs.columns else model, harmonised=harmonised)],
        grid={},
        cases=replace(cases, X=None, blocks=()),
        plan=Plan([everyone], cases.groups, "validation of the locked model", is_fixed=True),
        protocol=protocol,
        experiment=Experiment(),
        settings=json_ready(settings),
        provenance=provenance(model),
        segmenter=next((clone(p) for p in walk(model) if isinstance(p, LungSegmenter)), None),
        no_lungs_found=None,
        audit=None,
        permutation_test=None,
        locked=Locked(
            card,
            shift(card.cohort, cohort),
            found.warnings,
            flagged=int((found.rows["flag"] != "").sum()),
            not_test=n_given - len(data),
            merged=merged,
            looks_trained_on=card.cohort["classes"] == cohort["classes"]
            and _agree(card.cohort["columns"], json_ready(cohort["columns"])),
        ),
    )


def _read(
    inputs: ModelInputs, data: Any, site: str | None, against: list[str], options: dict[str, Any]
) -> Dataset | FeatureTable:
    is_read = isinstance(data, Dataset | FeatureTable)
    class_map = options.pop("class_map", {}) if is_read or not inputs.takes_images else {}
    data, *others = inputs.read(data, site, beside=against, **options)
    if others:
        raise ValueError("validate takes one source of images: list them all in a manifest")
    if not class_map or data.labels is None:
        return data

    def renamed(name: str) -> str:
        matches = (new for old, new in class_map.items() if name == old or fnmatchcase(name, old))
        return next(matches, name)

    return replace(data, rows=data.rows.assign(label=data.rows["label"].astype(str).map(renamed)))


def _with_classes(cases: Cases, classes: list[str], question: Question) -> tuple[Cases, list[str]]:
    """The cases under the model's classes, and the labels that it takes for ``not X``."""
    known = {name.removesuffix(".0"): name for name in classes}  # A table's 1.0 is read as 1.
    labels = pd.Series(cases.labels.astype(str)).map(
        lambda name: known.get(name.removesuffix(".0"), name)
    )
    unknown, positive = sorted(set(labels) - set(classes)), str(question.positive)
    # Where no row is X, it may be among the other labels under another name.
    if unknown and not (f"not {positive}" in classes and positive in set(labels)):
        raise ValueError(
            f"the data have classes that the model lacks: {listing(map(repr, unknown))}. It has "
            f"{listing(map(repr, classes))}. Rename them with {option('class_map')}"
        )
    return cases.assign(label=labels.mask(labels.isin(unknown), f"not {positive}")), unknown


def _site_if_any(cases: Cases, name: str | None) -> str | None:
    with suppress(ValueError):
        if name and cases.rows[find_column(cases.rows, name)].nunique() > 1:
            return name
    return None


def _lines(model: Any, found: Prediction, classes: list[str]) -> pd.DataFrame:
    """The answers as predictions. The highest score is the model's label, as in a fold."""
    lines = found.rows.filter(regex="^(predicted$|flag$|score_|probability_)")
    lines = lines.astype({"predicted": str}).assign(model="model", role="headline")
    if (probabilities := lines.filter(regex="^probability_").to_numpy()).size:
        scores = probabilities * getattr(model, "class_weights_", 1)
        lines[[f"score_{name}" for name in classes]] = scores
    return lines[sorted(lines, key=lambda name: not name.startswith("score_"))]


def _has_order(question: Question, classes: list[str]) -> bool:
    """Whether the class to find is by its name the worse of two, and so the larger."""
    ranks = Question("lesion").ranks(classes)
    return len(classes) == 2 and bool(ranks.any()) and classes[ranks.argmax()] == question.positive


def _agree(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return bool(old) and all(new.get(name) == figures for name, figures in old.items())
