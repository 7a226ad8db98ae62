"""The methods paragraph is for a paper."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from featurekit import make_model, train, validate
from featurekit.classifiers import KernelSVM
from featurekit.datasets import read_features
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


@pytest.fixture(scope="module")
def table():
    rng, ill = np.random.default_rng(0), np.arange(60) % 2
    frame = pd.DataFrame(rng.normal(ill[:, None], size=(60, 4))).add_prefix("f")
    frame = frame.assign(patient=np.arange(60), label=ill, age=rng.normal(60, 9, 60))
    return read_features(frame, not_features=["age"])


def test_a_validation_names_every_step_in_the_words_of_an_evaluation(table):
    svm = KernelSVM("quadratic", C=3, standardise=False)
    unfitted = make_model(table, clinical=["age"], k=2, classifier=svm, steps=["prune"])
    model = train(unfitted, table, n_folds=2, controls=False)
    for text in (methods(model.evaluation_), methods(validate(model, table))):
        for words in (
            "imputed by its median",
            "normal scores",
            "Spearman correlation",
            "Shannon entropy selection of up to 2 features",
            "standardised, and the blocks were scaled to the same total variance",
            "SVM (C = 3), with a quadratic kernel",
        ):
            assert words in text
        assert "KernelSVM" not in text


def test_a_validation_names_no_selection_that_dropped_nothing(table):
    model = train(make_model(table), table, n_folds=2, controls=False)
    text = methods(validate(model, table))
    assert "All features were kept" in text and "entropy" not in text


def test_a_validation_describes_the_model_that_was_fitted_and_no_default(table):
    own = make_pipeline(SimpleImputer(), StandardScaler(), KernelSVM("linear", C=0.5))
    text = methods(validate(train(own, table, n_folds=2, controls=False), table))
    assert "imputation by the mean, then standardisation, then a linear SVM (C = 0.5)" in text
    assert "median" not in text and "entropy" not in text


def test_the_names_of_columns_are_among_the_findings_and_not_in_the_methods(table):
    evaluation = evaluate(KernelSVM(), table, n_folds=2, controls=False)
    assert "'patient' as the group" in repr(evaluation)
    assert "on 60 rows from 60 patients." in methods(evaluation)
    assert "as the group" not in methods(evaluation)


def test_only_over_two_classes_are_told_apart_in_pairs(table):
    two = evaluate(make_model(table), table, n_folds=2, controls=False)
    three = evaluate(KernelSVM(), *load_iris(return_X_y=True), controls=False)
    assert "an SVM" in methods(two) and "one-against-one" not in methods(two)
    assert "one-against-one" in methods(three)


@pytest.mark.parametrize(
    ("sensitivity", "words"),
    [
        (0.9, "a sensitivity of 90% by cross-validation of the training data"),
        (None, "The threshold was set on the training data, to give the same labels"),
    ],
)
def test_a_validation_says_which_data_gave_the_threshold(table, sensitivity, words):
    model = train(make_model(table), table, n_folds=2, controls=False, sensitivity=sensitivity)
    assert words in methods(validate(model, table))
