"""Giving a model from an older file what a new one holds. Its probabilities stay as they were."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.estimators import blocks_of, walk
from featurekit._core.question import Question, usual_order
from featurekit._core.text import as_list
from featurekit.classifiers import KernelSVM
from featurekit.models import CalibratedModel, NoveltyCheck, RangeCheck
from featurekit.preprocessing import LesionCropper
from featurekit.selection import ClinicalEncoder, ColumnPicker, NormalScores

_DEVIATIONS = 6  # Where only a column's mean and standard deviation are known.


def to_format_3(model: Any) -> None:
    """Formats 1 and 2 gave the most probable class, had no ranges, and kept rows in linear SVMs."""
    for part in walk(model):
        if isinstance(part, KernelSVM):
            part.forget_rows()
        if isinstance(part, LesionCropper):
            part.centre = getattr(part, "centre", False)  # It had no such parameter, and did not.
        if isinstance(part, CalibratedModel) and hasattr(part, "classes_"):
            part.class_weights_ = np.full(len(part.classes_), 1 / len(part.classes_))
            part.ranges_, part.beats_chance_ = _ranges(part.estimator_), None
    if {"sentences", "settings", "window"} <= set(getattr(model, "metadata_", ())):
        _take_from_metadata(model)


def to_format_4(model: Any) -> None:
    """Format 3 had another Laplacian, and did not store the order of the classes.

    That order is left open unless the file says it.
    """
    for part in walk(model):
        if type(part).__name__ == "RadiomicsExtractor" and "log" in as_list(part.filters or ()):
            part.filters = ["sampled_log" if f == "log" else f for f in as_list(part.filters)]
        if isinstance(part, CalibratedModel) and hasattr(part, "question_"):
            question, classes = part.question_, part.classes_
            order = usual_order(classes)
            if question.is_named:
                order = Question.settle(question.unit, classes, question.positive).order
            part.question_ = replace(question, order=order)


def name_shipped_weights(model: Any) -> None:
    """A file that names none is from when there was one outliner.

    Its detector found the lungs by a threshold, and gets the first network in place of that.
    """
    for part in walk(model):
        kind, attributes = type(part).__name__, vars(part)
        if kind in ("LesionCropper", "SizeExtractor", "NoduleDetector"):
            attributes.setdefault("outliner", "outliner-1")
        if kind == "NoduleDetector":
            attributes.setdefault("lung_finder", "lungs-1")
        if isinstance(part, NoveltyCheck):
            attributes.setdefault("outliner_", "outliner-1")


def _take_from_metadata(model: Any) -> None:
    """What ``featurekit train`` knew of a model was in the header alone."""
    settings, highest = model.metadata_["settings"], model.metadata_.get("pool_by_highest")
    unit = "row" if model.novelty_ is None else settings.get("unit", "slice")
    named = settings.get("positive")
    positive = highest or Question.settle(unit, model.classes_, named).positive
    model.question_ = Question(unit, positive, "highest" if highest else "mean", bool(named))
    model.window_, model.site_ = tuple(model.metadata_["window"]), settings.get("site")
    for result in model.metadata_.get("cross_validated", [])[:1]:
        lowest, _ = result["intervals"]["balanced_accuracy"]
        model.beats_chance_ = lowest > 1 / len(model.classes_)


def _ranges(pipeline: Any) -> RangeCheck | None:
    """From the quantiles that a table's features keep, and the scales of clinical columns."""
    samples, scales = dict[str, Any](), dict[str, Any]()
    for block in blocks_of(pipeline).values():
        parts = {type(part): part for part in walk(block)}
        if ColumnPicker in parts and NormalScores in parts:
            quantiles = parts[NormalScores].quantiles_.T
            samples |= dict(zip(parts[ColumnPicker].columns, quantiles, strict=True))
        elif encoder := parts.get(ClinicalEncoder):
            own = encoder.pipelines_.items()
            scales |= {name: steps[-1] for name, steps in own if name not in encoder.categories_}
    if not samples and not scales:
        return None
    check = RangeCheck().fit(pd.DataFrame(samples))
    means, deviations = ([getattr(s, n)[0] for s in scales.values()] for n in ("mean_", "scale_"))
    check.columns_ += list(scales)
    check.low_ = np.r_[check.low_, means - _DEVIATIONS * np.array(deviations)]
    check.high_ = np.r_[check.high_, means + _DEVIATIONS * np.array(deviations)]
    check.marks_ = np.hstack([check.marks_, np.full((4, len(scales)), np.nan)])
    return check
