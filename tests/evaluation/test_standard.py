"""The textbook intervals and the calibration, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from featurekit.evaluation import compare, evaluate, score_predictions
from featurekit.evaluation._statistics.calibration import calibration, net_benefit
from featurekit.evaluation._statistics.standard import Terms

Z = stats.norm.ppf(0.975)


def table(ill, risk, groups=None, **others):
    return pd.DataFrame(
        {
            "label": np.where(ill, "yes", "no"),
            "predicted": np.where(risk >= 0.5, "yes", "no"),
            "group": np.arange(len(ill)) if groups is None else groups,
            "probability_yes": risk,
            "probability_no": 1 - risk,
            **others,
        }
    )


def draw(seed, n=(40, 35), most_rows=1, distance=1.4):
    """Two scores with ties. Most of a row's noise is its patient's."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(sum(n)), rng.integers(1, most_rows + 1, sum(n)))
    ill = groups >= n[0]
    noise = 0.8 * rng.normal(size=sum(n))[groups] + 0.6 * rng.normal(size=len(ill))
    own = distance * (ill - 0.5) + noise
    return ill, special.expit(own).round(2), (own + rng.normal(size=len(ill))).round(), groups


def pairs(ill, scores):
    return (np.sign(scores[ill, None] - scores[~ill]) + 1) / 2


@pytest.mark.parametrize("seed", range(3))
def test_delong_on_paper(seed):
    ill, risk, other, _ = draw(seed)
    found = score_predictions(table(ill, risk, against_other=other))
    psi = np.array([pairs(ill, risk), pairs(ill, other)])
    aucs = psi.mean((1, 2))
    covariance = np.cov(psi.mean(2)) / ill.sum() + np.cov(psi.mean(1)) / (~ill).sum()
    reach = Z * np.sqrt(covariance[0, 0]) / (aucs[0] * (1 - aucs[0]))
    expected = special.expit(special.logit(aucs[0]) + np.array([-reach, reach]))
    assert found.headline["intervals"]["auc"] == pytest.approx(expected)

    lead = found.against["other"]["difference"]
    gap, error = aucs[0] - aucs[1], np.sqrt([1, -1] @ covariance @ [1, -1])
    assert found.against["other"]["score"]["auc"] == pytest.approx(roc_auc_score(ill, other))
    assert lead["intervals"]["auc"] == pytest.approx([gap - Z * error, gap + Z * error])
    assert lead["auc_p_value"] == pytest.approx(2 * stats.norm.sf(abs(gap) / error))
    assert lead["methods"]["auc"] == found.headline["methods"]["auc"] == "DeLong"


def test_obuchowski_on_paper():
    ill, risk, _, groups = draw(0, most_rows=4)
    ill = ill & (np.random.default_rng(0).random(len(ill)) < 0.7)  # Some have both labels.
    psi, (rows_ill, rows_well) = pairs(ill, risk), (ill.sum(), (~ill).sum())
    m, n = (np.bincount(groups[side], minlength=75) for side in (ill, ~ill))
    x = np.bincount(groups[ill], psi.mean(1), 75) - m * psi.mean()
    y = np.bincount(groups[~ill], psi.mean(0), 75) - n * psi.mean()
    i10, i01 = (m > 0).sum(), (n > 0).sum()
    s10, s01 = i10 / (i10 - 1) / rows_ill * x @ x, i01 / (i01 - 1) / rows_well * y @ y
    expected = s10 / rows_ill + s01 / rows_well + 2 * (75 / 74 * x @ y) / rows_ill / rows_well
    lines = table(ill, risk, groups, score_yes=risk, score_no=-risk, repeat=0)
    terms = Terms(lines, ["yes", "no"], pd.RangeIndex(75))
    assert terms.variance(terms.figures["auc"].terms) == pytest.approx(expected)
    assert terms.interval("auc").method == "Obuchowski"


def mid_p(hits, n):
    def above(p, level):
        return stats.binom.sf(hits, n, p) + stats.binom.pmf(hits, n, p) / 2 - level

    return [optimize.brentq(above, 0, 1, (level,)) for level in (0.025, 0.975)]


def test_proportions_are_exact_and_copies_of_rows_add_no_certainty():
    ill = np.arange(100) < 40
    lines = table(ill, np.where((np.arange(100) < 33) | (np.arange(100) >= 88), 0.9, 0.1))
    once = score_predictions(lines).headline["per_class"]["yes"]
    counts = {"sensitivity": (33, 40), "specificity": (48, 60), "ppv": (33, 45), "npv": (48, 55)}
    copies = score_predictions(pd.concat([lines] * 5)).headline["per_class"]["yes"]
    for metric, (hits, n) in counts.items():
        assert once[metric] == pytest.approx(hits / n)
        assert once["intervals"][metric] == pytest.approx(mid_p(hits, n))
        assert copies["intervals"][metric] == pytest.approx(mid_p(hits, n), abs=0.012)
        assert (once["methods"][metric], copies["methods"][metric]) == ("exact", "cluster-robust")


def test_too_few_patients_keep_the_bootstrap_and_its_test_goes_with_its_interval():
    for seed in range(4):
        ill, risk, other, groups = draw(seed, (60, 29), most_rows=3)
        found = score_predictions(table(ill, risk, groups, against_other=other))
        lead = found.against["other"]["difference"]
        assert {*found.headline["methods"].values(), lead["methods"]["auc"]} == {"bootstrap"}
        assert (lead["intervals"]["auc"][0] > 0) == (lead["auc_p_value"] < 0.05)


@pytest.mark.parametrize("most_rows", [1, 10])
@pytest.mark.slow
def test_thirty_patients_a_class_are_covered(most_rows):
    truths = {"auc": stats.norm.cdf(1.4 / np.sqrt(2)), "sensitivity": stats.norm.cdf(0.7)}
    held = []
    for seed in range(400):
        ill, risk, _, groups = draw(seed, (30, 30), most_rows)
        lines = table(ill, risk, groups, score_yes=risk, score_no=-risk, repeat=0)
        terms = Terms(lines, ["yes", "no"], pd.RangeIndex(60), "yes")
        bounds = {key: terms.interval(key).bounds for key in truths}
        held.append([bounds[key][0] <= truth <= bounds[key][1] for key, truth in truths.items()])
    assert np.mean(held, axis=0) == pytest.approx(0.95, abs=0.027)


def test_an_outside_score_is_compared_within_sites_and_where_it_has_values():
    ill, _, other, _ = draw(0, (80, 80))
    site = np.random.default_rng(1).random(160) < np.where(ill, 0.8, 0.2)
    risk = special.expit(9 * site + np.random.default_rng(2).normal(size=160))  # Sees only sites.
    other[::10] = np.nan
    entry = score_predictions(table(ill, risk, site=site, against_x=other)).against["x"]
    has = ~np.isnan(other)
    for side, scores in {"headline": risk, "score": other}.items():
        own = [pairs(ill[has & at], scores[has & at]).ravel() for at in (site, ~site)]
        assert entry["within_site"][side]["auc"] == pytest.approx(np.concatenate(own).mean())
        assert entry[side]["auc"] == pytest.approx(roc_auc_score(ill[has], scores[has]))
    assert entry["rows"] == 144 and entry["within_site"]["difference"]["intervals"]["auc"][1] < 0


@pytest.mark.slow
def test_compare_tests_the_auc_of_a_hold_out_as_delong_does():
    ill, risk, other, _ = draw(0, (150, 150))
    X, folds = np.c_[risk, other], {"cv": [(np.arange(0, 300, 2), np.arange(1, 300, 2))]}
    runs = [evaluate(LogisticRegression(), X[:, [at]], ill, **folds) for at in (0, 1)]
    found = compare(*runs)
    psi = pairs(ill[1::2], risk[1::2]) - pairs(ill[1::2], other[1::2])
    error = np.sqrt((psi.mean(0).var(ddof=1) + psi.mean(1).var(ddof=1)) / 75)
    assert found["auc_p_value"] == pytest.approx(2 * stats.norm.sf(abs(psi.mean()) / error))


def test_a_cross_validated_difference_is_wider_than_delongs_but_not_twice():
    ill, risk, other, _ = draw(0, (100, 100), distance=2.5)
    lines = table(ill, risk, against_x=other)
    held_out, folded = (
        np.ptp(score_predictions(own).against["x"]["difference"]["intervals"]["auc"])
        for own in (lines, lines.assign(fold=np.arange(200) % 5))
    )
    assert np.sqrt(2) < folded / held_out < 1.5


def test_calibration_equals_scikit_learns():
    ill, risk, _, groups = draw(0, (120, 60), most_rows=3)
    risk = risk.clip(0.01, 0.99)
    found = score_predictions(table(ill, risk, groups)).headline["calibration"]["yes"]
    odds = special.logit(risk)
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(odds[:, None], ill).coef_.item()
    intercept = optimize.brentq(lambda a: (special.expit(odds + a) - ill).sum(), -9, 9)
    expected = {"brier": brier_score_loss(ill, risk), "slope": slope, "intercept": intercept}
    for metric, value in expected.items():
        low, high = found["intervals"][metric]
        assert low < found[metric] == pytest.approx(value, abs=1e-5) and value < high
    assert found["intervals"]["intercept"][1] < 0  # A third are ill, where it says half.


@pytest.mark.parametrize("risk", [[0.3] * 4, [0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1]])
def test_a_slope_that_nothing_bounds_is_not_given(risk):
    lines = table(np.arange(4) > 1, np.array(risk, float), fold=0, repeat=0)
    assert np.isnan(calibration(lines, ["yes", "no"])["yes"]["slope"])


def test_net_benefit_on_paper():
    ill, risk = np.array([True, True, False, False]), np.array([0.9, 0.1, 0.3, 0.1])
    row = net_benefit(table(ill, risk, fold=0, repeat=0), ill, risk).loc[0.2]
    low, high = stats.ttest_1samp([1, 0, -0.25, 0], 0).confidence_interval()
    assert row.tolist() == pytest.approx([0.75 / 4, low, high, 1.5 / 4, 0])
