"""The methods paragraph is for a paper."""

from dataclasses import replace

from sklearn.datasets import load_iris

from featurekit.classifiers import KernelSVM
from featurekit.evaluation import Message, evaluate
from featurekit.report._methods import methods


def test_it_states_what_was_assumed_and_gives_no_advice():
    evaluation = evaluate(KernelSVM(), *load_iris(return_X_y=True), controls=False)
    told = [
        Message("assumed_for_lesions", "note", "Any words at all."),
        Message("assumed_offset", "note", "An offset. See rows 2, 3."),
        Message("unused_columns", "note", "For you it was assumed that this is advice."),
    ]
    text = methods(replace(evaluation, messages=[*evaluation.messages, *told]))
    assert "Any words at all." in text and "Hounsfield units" in text
    assert "See rows" not in text and "advice" not in text
