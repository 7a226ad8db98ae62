"""The Cox model, the figures and the selectors' score, against independent answers."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from featurekit.selection import (
    CorrelationPruner,
    FuzzyEntropySelector,
    ShannonEntropySelector,
    fuzzy_gain,
    shannon_gain,
)
from featurekit.survival import CoxModel, SurvivalModel, c_index, kaplan_meier, make_outcome
from featurekit.survival._scoring import score_predictions
from featurekit.survival._statistics import log_rank_p_value, survival_at


def draw(seed, n=60, p=3):
    """With many tied times."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    events, ends = rng.exponential(8 / np.exp(X[:, 0])), rng.exponential(14, n)
    return X, make_outcome(np.ceil(np.minimum(events, ends)), events <= ends)


def as_predictions(y, risks, **columns):
    rows = {"time": y["time"], "event": y["event"].astype(int), "risk": risks, "survival": 0.5}
    rows |= {"place": np.arange(len(y)), "group": np.arange(len(y)), "repeat": 0, "fold": 0}
    rows |= {"model": "model", "role": "headline", "risk_group": "low"}
    return pd.DataFrame(rows | columns)


def count_by_hand(y, risks, strata):
    credits = [
        (np.sign(risks[i] - risks[j]) + 1) / 2
        for i, j in itertools.permutations(range(len(y)), 2)
        if strata[i] == strata[j]
        and y["event"][i]
        and (y["time"][i], 0) < (y["time"][j], 1 - y["event"][j])
    ]
    return np.mean(credits)


@pytest.mark.parametrize("seed", range(4))
def test_c_counts_the_pairs_of_one_fold_and_site_whatever_their_scale(seed):
    X, y = draw(seed)
    risks, folds, sites = X[:, 0].round(1), np.arange(60) % 3, np.arange(60) // 30
    assert c_index(y, risks) == pytest.approx(count_by_hand(y, risks, np.zeros(60)))
    assert c_index(y, -risks) == pytest.approx(1 - c_index(y, risks))

    rescaled = risks * (1 + folds) + 10 * folds
    (found,) = score_predictions(as_predictions(y, rescaled, fold=folds, site=sites), 5, 0).models
    assert found["c_index"] == pytest.approx(count_by_hand(y, risks, folds))
    within = count_by_hand(y, risks, 2 * folds + sites)
    assert found["within_site"]["c_index"] == pytest.approx(within)


def test_the_weighted_figures_are_those_of_scikit_survival():
    """Its answers in 0.28 for these numbers. benchmarks/survival.py asks it afresh."""
    row = np.arange(80)
    y = make_outcome(np.r_[30, 1 + row[1:] * 7 % 23], row % 3 > 0)
    risks = row * 5 % 11 - y["time"] / 3
    predictions = as_predictions(y, risks, survival=1 / (1 + np.exp(risks / 4)))
    (found,) = score_predictions(predictions, 12, 0).models
    metrics = ("c_index", "uno_c_index", "auc", "brier")
    theirs = [0.6801001821, 0.7007791728, 0.7391145593, 0.2197437079]
    assert_allclose([found[name] for name in metrics], theirs, atol=1e-9)


def test_without_censoring_the_auc_is_the_ordinary_one():
    X, y = draw(0)
    y["event"] = True
    (found,) = score_predictions(as_predictions(y, X[:, 0]), 4, 0).models
    assert found["auc"] == pytest.approx(roc_auc_score(y["time"] <= 4, X[:, 0]))
    assert found["brier"] == pytest.approx(0.25)


def test_a_gain_is_paired_and_repeats_do_not_narrow_an_interval():
    X, y = draw(1)
    model = as_predictions(y, X[:, 0], fold=np.arange(60) % 2)
    twin = model.assign(model="control/size", role="control")
    once, control = score_predictions(pd.concat([model, twin]), 5, 0).models
    assert control["gain"]["intervals"]["c_index"] == [0, 0]
    (twice,) = score_predictions(pd.concat([model, model.assign(repeat=1)]), 5, 0).models
    assert_allclose(twice["intervals"]["c_index"], once["intervals"]["c_index"])


@pytest.mark.parametrize("seed", range(4))
def test_curves_and_their_test_are_those_of_statsmodels(seed):
    X, y = draw(seed)
    theirs, curve = SurvfuncRight(y["time"], y["event"]), kaplan_meier(y).query("events > 0")
    assert_allclose(curve["survival"], theirs.surv_prob, atol=1e-9)
    assert curve["at_risk"].tolist() == theirs.n_risk.tolist()
    survival, error = theirs.surv_prob[0], theirs.surv_prob_se[0]
    spread = np.exp(1.959964 * error / (survival * -np.log(survival)))
    assert_allclose(curve[["low", "high"]].iloc[0], survival ** np.array([spread, 1 / spread]))
    is_high = X[:, 0] > 0
    _, p_value = survdiff(y["time"], y["event"], is_high)
    assert log_rank_p_value(y[is_high], y[~is_high]) == pytest.approx(p_value, abs=1e-9)


def test_no_survival_is_stated_beyond_the_follow_up():
    X, y = [[1], [3], [2]], make_outcome([1, 2, 3], [1, 1, 0])
    assert survival_at(y, 3)["survival"] == pytest.approx(1 / 3)
    assert np.isnan(survival_at(y, 3.5)["survival"])
    assert np.isnan(CoxModel(1).fit(X, y).survival([0], 3.5)).all()


@pytest.mark.parametrize("seed", range(3))
def test_with_next_to_no_penalty_the_model_is_that_of_statsmodels(seed):
    X, y = draw(seed)
    theirs = PHReg(y["time"], X - X.mean(axis=0), y["event"], ties="breslow").fit()
    ours = CoxModel(penalty=1e-9).fit(X, y)
    assert_allclose(ours.coef_, theirs.params, atol=1e-6)
    times, hazards, _ = theirs.baseline_cumulative_hazard[0]  # Each from just before its time.
    assert_allclose([ours.survival(0, time - 0.5) for time in times], np.exp(-hazards), atol=1e-6)


@pytest.mark.parametrize(("width", "penalty"), [(3, 5), (100, 20)])
def test_the_penalty_balances_the_gradient_of_statsmodels(width, penalty):
    X, y = draw(0, p=width)
    coefficients = CoxModel(penalty).fit(X, y).coef_
    gradient = PHReg(y["time"], X, y["event"], ties="breslow").score(coefficients)
    assert_allclose(gradient, penalty * coefficients, atol=1e-5)


@pytest.mark.parametrize("width", [2, 100])
def test_constant_features_give_everyone_one_risk(width):
    X, y = np.ones((60, width)), draw(0)[1]
    assert not CoxModel().fit(X, y).predict(X).any()


def test_noise_is_shrunk_even_after_a_selector_has_seen_the_outcomes():
    X, y = draw(0, n=120, p=400)
    assert CoxModel().fit(X[:, :3], y).predict(X[:, :3]).std() > 0.6
    noise = X[:, 1:]
    pipeline = make_pipeline(StandardScaler(), ShannonEntropySelector(30), CoxModel())
    honest = SurvivalModel(pipeline).fit(noise, y).estimator_
    assert honest.predict(noise).std() < 0.1 < pipeline.fit(noise, y).predict(noise).std()


def test_the_score_of_two_bins_by_hand():
    # The hazard rises by 1/4, 1/3, 0 and 1, so the first two expect 5/6 of the 3 events.
    X, y = [[1, 7], [2, 7], [3, 7], [4, 7]], make_outcome([1, 2, 3, 4], [1, 1, 0, 1])
    bits = 2 / 3 * np.log2(2 / (5 / 6)) + 1 / 3 * np.log2(1 / (13 / 6))
    assert_allclose(shannon_gain(X, y, n_bins=2), [bits, 0], atol=1e-9)


@pytest.mark.parametrize("gain", [shannon_gain, fuzzy_gain])
def test_the_score_respects_censoring_and_only_ranks_matter(gain):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    events = rng.exponential(np.exp(-X[:, 0] / 2))
    ends = rng.exponential(np.exp(1.5 * X[:, 1]))  # This column only decides who is censored.
    y = make_outcome(np.minimum(events, ends), events <= ends)
    hazard, censoring, noise = scores = gain(X, y)
    assert hazard > 10 * max(censoring, noise)
    assert_allclose(gain(np.exp(X), make_outcome(y["time"] ** 2, y["event"])), scores)


def test_selectors_take_an_outcome_or_say_why_not():
    X, y = draw(0, n=300)
    for kind in (ShannonEntropySelector, FuzzyEntropySelector):
        assert kind(k=1).fit(X, y).get_support().tolist() == [True, False, False]
    assert CorrelationPruner().fit(np.c_[X, X], y).get_support().sum() == 3
    with pytest.raises(ValueError, match="needs classes"):
        ShannonEntropySelector(rule="loop").fit(X, y)
    with pytest.raises(ValueError, match="membership"):
        FuzzyEntropySelector(method="similarity").fit(X, y)
    with pytest.raises(ValueError, match="make_outcome"):
        CoxModel().fit(X, y["time"])
