"""Hospitals: figures within them, and ids that each one numbered by itself."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from featurekit import make_model, predict, train
from featurekit.datasets import read_features
from featurekit.evaluation import compare, evaluate, score_predictions
from tests.told import codes, message

pytestmark = pytest.mark.slow


def confounded(seed, n=240, signal=0):
    """Noise, with an offset for each scanner and more cancer where that is high."""
    rng = np.random.default_rng(seed)
    site = rng.integers(4, size=n)
    ill = rng.random(n) < np.array([0.15, 0.35, 0.65, 0.85])[site]
    frame = pd.DataFrame(rng.normal(size=(n, 10)) + site[:, None]).add_prefix("f")
    frame["f0"] += signal * ill
    labels = np.where(ill, "malignant", "benign")
    return frame.assign(patient=np.arange(n), label=labels, hospital=np.array(list("ABCD"))[site])


def run(frame, **options):
    data = read_features(frame, not_features=["hospital"])
    return evaluate(make_model(data), data, site="hospital", **options)


@pytest.mark.parametrize("split", ["grouped", "site"])
def test_the_auc_within_sites_leads_and_is_that_over_pairs_from_one_site(split):
    result = run(confounded(0), split=split)
    aucs, pairs = [], []
    for _, own in result.lines().groupby("site"):
        aucs.append(roc_auc_score(own["label"], own["score_malignant"]))
        pairs.append(own["label"].value_counts().prod())
    within = result.summary["results"][0]["within_site"]
    assert within["auc"] == pytest.approx(np.average(aucs, weights=pairs))
    assert within["intervals"]["auc"][0] < 0.5 < within["intervals"]["auc"][1]
    assert result.headline["auc"] > 0.65
    first = result.summary["sentences"][0]
    assert first.startswith(f"Within sites, the model reaches an AUC of {within['auc']:.3f}")
    assert f"With sites pooled, its AUC is {result.headline['auc']:.3f}" in first
    assert "at_chance" in codes(result, "warning")
    assert {"site_predicts_class", "pooling_flatters"} & set(codes(result, "warning"))
    assert result.result("control/site")["within_site"]["auc"] == 0.5
    assert "number clear" not in result.to_html()


def test_noise_seldom_beats_chance_within_sites():
    results = [run(confounded(seed, 160), split="site", controls=False) for seed in range(30)]
    low, high = np.transpose([r.headline["within_site"]["intervals"]["auc"] for r in results])
    assert ((low > 0.5) | (high < 0.5)).sum() <= 3
    assert sum(r.headline["intervals"]["auc"][0] > 0.5 for r in results) >= 10


def test_true_signal_shows_within_sites_and_in_comparisons(tmp_path):
    good, poor = run(confounded(0, signal=2)), run(confounded(0))
    assert good.beats_chance() and "number clear" in good.to_html()
    poor.save(tmp_path)
    gap = good.headline["within_site"]["auc"] - poor.headline["within_site"]["auc"]
    found = compare(good, tmp_path)["difference"]["within_site"]
    assert found["auc"] == pytest.approx(gap) and 0 < found["intervals"]["auc"][0] < gap


def test_labels_are_shuffled_within_sites():
    test = run(confounded(0), permutations=9, controls=False).permutation_test
    assert np.mean(test["null"]) > 0.6 and test["p_value"] > 0.1


def test_three_classes_and_a_site_of_one_class():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(90, 3)), columns=["score_a", "score_b", "score_c"])
    table = table.assign(label=rng.choice(list("abc"), 90), predicted="a", group=range(90))
    table = table.assign(site=np.arange(90) // 30)
    table.loc[60:, "label"] = "a"
    found = score_predictions(table).headline["within_site"]["per_class"]
    for name in "abc":
        wins = [
            np.greater.outer(
                *(
                    own[f"score_{name}"][side].to_numpy()
                    for side in (own.label == name, own.label != name)
                )
            ).ravel()
            for _, own in table.groupby("site")
        ]
        assert found[name]["auc"] == pytest.approx(np.concatenate(wins).mean())


def test_sites_that_each_hold_one_class_are_said_to_prove_nothing():
    frame = confounded(0)
    result = run(frame.assign(hospital=frame["label"].str[0]))
    assert result.headline["within_site"] is None
    assert result.summary["sentences"][0].startswith("With sites pooled")
    assert message(result, "one_class_a_site").text in result.to_html()
    data = read_features(frame.assign(hospital=frame["label"].str[0]))
    assert not train(make_model(data), data, site="hospital", controls=False).beats_chance_


@pytest.mark.parametrize("site", ["hospital", None])
@pytest.mark.parametrize("group", ["patient", None])
@pytest.mark.parametrize("first", [1, 101])
def test_ids_that_start_afresh_at_each_site_merge_no_strangers(site, group, first):
    frame = confounded(0)
    numbered = frame.assign(patient=frame.groupby("hospital").cumcount() + first)
    data = read_features(numbered, group=group)
    with pytest.raises(ValueError, match="start afresh at each value of 'hospital'"):
        evaluate(make_model(data), data, site=site)


def test_predict_pools_no_strangers_and_the_same_people_can_be_stated():
    frame = confounded(0, 40).assign(hospital="A")
    twice = pd.concat([frame, frame.assign(hospital="B", f0=frame["f0"] + 1)])
    data = read_features(twice, group="patient")
    model = train(make_model(data), data, controls=False)
    assert model.metadata_["n_groups"] == 40
    with pytest.raises(ValueError, match="would merge strangers"):
        predict(model, twice)


@pytest.mark.parametrize(
    "column", [{"site": ["RUL", "LLL"] * 60}, {"site": ["a", "b"] * 60, "lesion": [1, 2] * 60}]
)
def test_a_patients_lesions_may_lie_at_several_sites(column):
    data = read_features(
        confounded(0, 120).drop(columns="hospital").assign(patient=np.arange(120) // 2, **column)
    )
    assert evaluate(make_model(data), data, controls=False).summary["n_groups"] == 60


def test_a_hold_out_is_told_by_those_who_were_tested():
    frame = confounded(0).assign(patient=np.arange(240))
    frame = pd.concat([frame, frame.assign(f0=frame["f0"] + 1)])
    is_test = frame["hospital"] == "B"
    result = run(frame.assign(split=np.where(is_test, "test", "train")), split="given")
    assert f"on {is_test.sum()} rows from {is_test.sum() // 2} patients." in repr(result)
    assert "never saw it" in result.to_html() and "may have been trained" not in result.to_html()
