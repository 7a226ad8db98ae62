"""Inputs that would make a figure mean something else."""

import numpy as np
import pandas as pd
import pytest

from featurekit import make_model, predict, train, validate
from featurekit.datasets import read_features
from featurekit.evaluation import EntropySweep, evaluate, score_predictions
from tests.told import codes

pytestmark = pytest.mark.slow

QUICK = {"n_folds": 2, "controls": False}


def cohort(shares, seed=0):
    """Sixty patients at each site, of whom its share is malignant. Sites shift the features."""
    rng = np.random.default_rng(seed)
    site = np.repeat(list(shares), 60)
    ill = np.concatenate([np.arange(60) < 60 * share for share in shares.values()])
    shift = 3 * pd.factorize(site)[0]
    frame = pd.DataFrame(rng.normal((1.5 * ill + shift)[:, None], size=(len(ill), 4)))
    labels = np.where(ill, "malignant", "benign")
    return frame.add_prefix("f").assign(patient=range(len(ill)), label=labels, centre=site)


def harmonised(frame, step, **options):
    data = read_features(frame, not_features="centre")
    return train(make_model(data, steps=[step]), data, site="centre", **QUICK, **options)


@pytest.fixture(scope="module")
def adapting():
    return harmonised(cohort({"A": 0.5, "B": 0.5}), "combat-adapt", sensitivity=0.95)


def test_a_known_site_in_another_letter_case_is_no_new_site(adapting):
    new = cohort({"A": 0.9}, seed=1)
    expected, found = predict(adapting, new), predict(adapting, new.assign(centre="a"))
    assert not found.adapted_sites
    np.testing.assert_allclose(*(p.rows["probability_malignant"] for p in (found, expected)))


def test_an_adapted_sites_rows_are_flagged_and_promised_no_sensitivity(adapting):
    new = cohort({"A": 0.5, "C": 0.9}, seed=1)
    found = predict(adapting, new)
    assert all(found.rows["flag"][60:])
    is_flagged = found.rows["flag_codes"].str.contains("adapted_site")
    assert is_flagged.tolist() == (new["centre"] == "C").tolist()
    assert "95%" in predict(adapting, new[:60]).rule and "95%" not in found.rule


def test_combat_is_said_to_remove_disease_where_the_site_predicts_the_label(adapting):
    confounded = harmonised(cohort({"A": 0.15, "B": 0.85}), "combat")
    assert any("ComBat" in text for text in confounded.evaluation_.warnings)
    assert "combat_removes_disease" in codes(confounded.evaluation_, "warning")
    assert "combat_removes_disease" not in codes(adapting.evaluation_)


@pytest.mark.parametrize("certain", [0.0, 1.0])
def test_a_probability_of_0_or_1_is_left_out_of_the_slope_and_counted(certain):
    def calibration(risk, ill):
        table = pd.DataFrame({"label": ill.astype(int), "predicted": (risk > 0.5).astype(int)})
        table = table.assign(group=table.index, probability_0=1 - risk, probability_1=risk)
        return score_predictions(table).headline["calibration"]["1"]

    rng = np.random.default_rng(0)
    risk = rng.uniform(0.05, 0.95, 200)
    ill = rng.random(200) < risk
    plain, found = (
        calibration(risk, ill),
        calibration(np.r_[risk, certain], np.r_[ill, not certain]),
    )
    assert (found["slope"], found["intercept"]) == pytest.approx(
        (plain["slope"], plain["intercept"])
    )
    assert (plain["left_out"], found["left_out"]) == (0, 1)
    assert found["brier"] > plain["brier"]


def test_a_models_own_feature_is_no_outside_score():
    frame = cohort({"A": 0.5}).drop(columns="centre")
    data = read_features(frame)
    model = train(make_model(data), data, **QUICK)
    with pytest.raises(ValueError, match=r"f0.*feature|feature.*f0"):
        validate(model, frame, against="f0")
    with pytest.raises(ValueError, match=r"f0.*feature|feature.*f0"):
        evaluate(make_model(data), data, against="f0", **QUICK)


def test_a_report_survives_a_step_that_leaves_each_fold_other_columns():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(60, 30))
    near_copies = shared + rng.normal(0, 0.42, shared.shape)
    frame = pd.DataFrame(np.hstack([shared, near_copies])).add_prefix("f")
    data = read_features(frame.assign(patient=range(60), label=np.arange(60) % 2))
    sweep = EntropySweep(make_model(data, steps=["prune"], k=5), baselines=False)
    assert "Stability" in evaluate(sweep, data, controls=False).to_html()


def test_another_scanner_is_no_other_spelling_and_two_spellings_are_one_new_site():
    model = harmonised(cohort({"Definition AS": 0.5, "1-11": 0.5}), "combat-adapt")
    for name in ("Definition AS+", "11-1"):
        assert list(predict(model, cohort({name: 0.5})).adapted_sites) == [name]
    found = predict(model, cohort({"New": 0.5}).assign(centre=["New", "new"] * 30))
    expected = predict(model, cohort({"New": 0.5})).rows["probability_malignant"]
    np.testing.assert_allclose(found.rows["probability_malignant"], expected)
    assert found.rows["flag_codes"].str.contains("adapted_site").all()
