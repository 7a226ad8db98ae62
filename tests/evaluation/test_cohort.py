"""Clinical columns, sites, named features and the choices of nested cross-validation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from featurekit import make_model
from featurekit.datasets import FeatureBlock, FeatureTable, as_frame, make_phantoms
from featurekit.evaluation import EntropySweep, evaluate
from featurekit.preprocessing import Augmenter
from featurekit.selection import NormalScores, ShannonEntropySelector, shannon_gain
from tests.told import codes, message

pytestmark = pytest.mark.slow

N = 120
Y = np.arange(N) // 2 % 2
CLINICAL = ["age", "ward"]


def cohort(width=8, signal=1.5, **columns):
    """Two rows a patient. ``f0`` and the age are higher in class 1, and ``f1`` in class 0."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, width))
    X[:, :2] += signal * np.outer(Y, [1, -1])
    rows = {"age": rng.normal(60 + 20 * Y, 10), "ward": rng.choice(["a", "b", "c"], N)}
    rows["centre"] = np.array(["x", "y", "z"])[np.arange(N) // 40]
    block = FeatureBlock("t", [f"f{at}" for at in range(width)], X)
    rows = pd.DataFrame(rows | columns)
    return FeatureTable(
        [block], rows=rows, labels=Y, groups=np.arange(N) // 2, group_source="given"
    )


def with_gaps(table):
    table.blocks[0].values[[3, 50, 99], 0] = np.nan
    table.rows.loc[[7, 70], ["age", "ward"]] = np.nan, ""
    return table


def sweep(k=3, **settings):
    settings = {"kernels": ("linear",), "baselines": False} | settings
    return EntropySweep({}, {"shannon": ShannonEntropySelector(k)}, **settings)


@pytest.fixture(scope="module")
def study():
    table = with_gaps(cohort())
    return table, evaluate(sweep(), table, clinical=CLINICAL, site="Centre", n_folds=3)


def test_the_sweep_equals_its_pipeline_which_finds_columns_by_name(study):
    table, result = study
    X, split = as_frame(table, CLINICAL), result.plan.splits[0]
    model = sweep().pipeline(table, CLINICAL).fit(X.iloc[split.train], Y[split.train])
    scores = model.decision_function(X.iloc[split.test, ::-1])
    assert_allclose(scores, result.lines().loc[split.test, "score_1"], atol=1e-6)
    assert result.summary["imputed"] == {"f0": 3, "age": 2, "ward": 2}


def test_no_imputer_encoder_or_scaler_is_fitted_on_a_test_row(monkeypatch):
    """Whatever each was shown must stay the same when the test rows change beyond recognition."""
    seen = []
    for kind in (SimpleImputer, OneHotEncoder, StandardScaler, NormalScores):

        def spy(self, X, *args, real=kind.fit, **kwargs):
            seen.append((type(self), len(X), str(np.asarray(X).tolist())))
            return real(self, X, *args, **kwargs)

        monkeypatch.setattr(kind, "fit", spy)

    def fits(table):
        seen.clear()
        cv = [(np.arange(80), np.arange(80, N))]
        evaluate(sweep(baselines=True), table, clinical=CLINICAL, cv=cv, controls=False)
        return list(seen)

    other = with_gaps(cohort())
    other.blocks[0].values[80:] += 1000
    other.rows.loc[80:, ["age", "ward"]] = 5000.0, "new"
    first = fits(with_gaps(cohort()))
    assert first == fits(other)
    assert len({kind for kind, _, _ in first}) == 4 and {rows for _, rows, _ in first} == {80}


def test_one_clinical_column_is_not_drowned_by_many_features():
    table = cohort(width=400, signal=0)
    equal, plain = (
        evaluate(
            replace(sweep(400), model=make_model(table, clinical="age", equal_blocks=on)),
            table,
            n_folds=3,
            controls=False,
        )
        for on in (None, False)
    )
    assert equal.headline["auc"] > 0.85 and plain.headline["auc"] < 0.7
    assert "alone/clinical" in message(equal, "fusion_adds_little").text
    assert "'t'" in message(equal, "block_kept_whole").text


def test_features_are_listed_by_name(study):
    table, result = study
    features = result.features.set_index("feature")
    assert set(features.index[:3]) == {"age", "f0", "f1"}
    assert features.loc[["f0", "f1", "age"], "higher_in"].tolist() == ["1", "0", "1"]
    assert features.loc["ward=b", "block"] == "clinical"
    assert features.query("block == 't'")["share_kept"].sum() == pytest.approx(3)
    f1 = table.blocks[0].values[:, [1]]
    scores = [shannon_gain(f1[split.train], Y[split.train]) for split in result.plan.splits]
    assert features.loc["f1", "entropy_score"] == pytest.approx(np.mean(scores))
    assert "block_kept_whole" not in codes(result)


def test_the_features_of_ones_own_pipeline_are_listed_too(tmp_path):
    model = make_pipeline(StandardScaler(), SelectKBest(k=2), LogisticRegression())
    result = evaluate(model, cohort(), n_folds=2, controls=False)
    kept = result.features.query("share_kept == 1").sort_values("feature")
    assert kept[["block", "feature", "higher_in"]].to_numpy().tolist() == [
        ["t", "f0", "1"],
        ["t", "f1", "0"],
    ]

    (tmp_path / "features.csv").write_text("the user's own")
    result.save(tmp_path)
    assert (tmp_path / "features.csv").read_text() == "the user's own"
    assert len(pd.read_csv(tmp_path / "features-ranked.csv")) == 8


def test_figures_by_site_by_fold_and_by_class_recompute_from_the_predictions(study):
    _, result = study
    lines, summary = result.lines(), result.summary
    assert list(summary["sites"]) == ["x", "y", "z"]
    for key, figures in (("site", summary["sites"]), ("fold", summary["by_fold"])):
        for name, own in lines.groupby(key):
            assert figures[name]["auc"] == pytest.approx(roc_auc_score(own.label, own.score_1))
            expected = balanced_accuracy_score(own.label, own.predicted)
            assert figures[name]["balanced_accuracy"] == pytest.approx(expected)
    ppv, npv = (precision_score(lines.label, lines.predicted, pos_label=c) for c in (1, 0))
    expected = {"prevalence": 0.5, "ppv": ppv, "npv": npv}
    found = summary["predictive_values"]["1"]
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert result.cohort.loc["y"].tolist() == [20, 40, 20, 20]
    assert not any("site" in warning for warning in result.warnings)


def test_a_site_that_predicts_the_label_is_caught_and_leaving_it_out_removes_the_gain():
    rng, site = np.random.default_rng(1), np.arange(N) // 10
    y = (rng.random(N) < np.where(site % 2, 0.95, 0.05)).astype(int)
    table = replace(cohort(width=40, signal=0, centre=site), labels=y, groups=np.arange(N))
    table.blocks[0].values[:] += 2 * rng.normal(size=(12, 40))[site]  # Each site's signature.
    mixed, unseen = (
        evaluate(sweep(40), table, site="centre", split=s) for s in ("grouped", "site")
    )
    assert "site_predicts_class" in codes(mixed, "warning")
    assert mixed.headline["auc"] > 0.85 and unseen.headline["auc"] < 0.6
    assert unseen.lines().groupby("fold")["site"].nunique().tolist() == [1] * 12


def test_a_patient_of_two_sites_a_tiny_site_and_one_with_a_whole_class():
    sites = np.array(["big"] * 60 + ["other"] * 49 + ["tiny"] + ["rare"] * 10)
    table = replace(cohort(centre=sites), labels=np.where(sites == "rare", 2, Y))
    result = evaluate(sweep(), table, site="centre", split="site")
    for split in result.plan.splits:
        assert not set(table.groups[split.train]) & set(table.groups[split.test])
        assert not set(sites[split.train]) & set(sites[split.test])
    assert list(result.sites) == ["big", "other", "tiny"]
    assert result.summary["sites"]["tiny"]["auc"] is None
    assert message(result, "patients_at_several_sites").text in result.to_html()
    assert "rare" in message(result, "sites_not_tested").text


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"clinical": "weight"}, "no column 'weight'.*join="),
        ({}, {"clinical": "label"}, "cannot be clinical"),
        ({"event": np.where(Y, "yes", "no")}, {"clinical": "event"}, "label under another name"),
        ({"age": [">89", *range(N - 1)]}, {"clinical": "age"}, "numbers, but also '>89'"),
        ({"age": [f"{n % 40} y" for n in range(N)]}, {"clinical": "age"}, "but also '0 y'"),
        ({"size": ["pending", "1.5"] * 60}, {"clinical": "size"}, "but also 'pending'"),
        ({"note": [f"n{n}" for n in range(N)]}, {"clinical": "note"}, "120 different texts"),
        ({}, {"split": "site"}, "name it with site="),
        ({"centre": ["A", "a ", "b"] * 40}, {"site": "centre"}, "differ only in spelling"),
        ({"centre": ["a", "", "b"] * 40}, {"site": "centre", "split": "site"}, "empty for 40 rows"),
        ({"centre": Y}, {"site": "centre", "split": "site"}, "no site can be left out"),
    ],
)
def test_what_is_refused(columns, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(sweep(), cohort(**columns), **options)


def test_a_feature_that_is_named_as_clinical_or_as_the_site_leaves_its_block():
    table = cohort()
    table.blocks[0].values[:, 7] = np.arange(N) // 60
    result = evaluate(sweep(), table, clinical="f0", site="f7", n_folds=2, controls=False)
    blocks = result.features.set_index("feature")["block"].to_dict()
    assert blocks == {f"f{at}": "t" for at in range(1, 7)} | {"f0": "clinical"}
    assert list(result.sites) == ["0", "1"]


def test_an_outside_table_gets_the_linear_headline_and_baselines_and_ours_does_not():
    table, models = cohort(), EntropySweep({}, sweep().selectors, kernels=("linear", "quadratic"))
    result = evaluate(models, table, test_size=0.3, controls=False)
    assert result.headline["model"] == "shannon/linear"
    (split,) = result.plan.splits
    scores = (
        NormalScores().fit(table.blocks[0].values[split.train]).transform(table.blocks[0].values)
    )
    forest = RandomForestClassifier(class_weight="balanced", random_state=0)
    expected = forest.fit(scores[split.train], Y[split.train]).predict_proba(scores[split.test])
    assert_allclose(result.lines("baseline/random_forest")["probability_1"], expected[:, 1])
    assert result.result("baseline/logistic_regression")["role"] == "baseline"

    ours = replace(table, settings={"extractors": {"t": {}}})
    found = evaluate(models, ours, test_size=0.3, controls=False).results.index
    assert found.tolist() == ["shannon/linear", "shannon/quadratic"]
    assert make_model(ours)[-1].kernel == "quadratic"


def test_nested_folds_choose_c_and_k_and_the_choice_is_what_is_scored():
    table = cohort(width=300, signal=2)
    result = evaluate(sweep(300), table, nested=True, n_folds=2, controls=False)
    choices, X = result.summary["nested_settings"], as_frame(table)
    assert [choice["k"] for choice in choices] == [20, 20]
    assert result.features["share_kept"].sum() == pytest.approx(20)
    for choice, split in zip(choices, result.plan.splits, strict=True):
        model = EntropySweep(table, sweep(choice["k"]).selectors).pipeline()
        model.set_params(kernelsvm__C=choice["C"]).fit(X.iloc[split.train], Y[split.train])
        found = result.lines("nested").loc[split.test, "score_1"]
        assert_allclose(found, model.decision_function(X.iloc[split.test]), atol=1e-6)
    assert "C = 0.1, 1 or 10 and k = 20, 100 or 300" in result.to_html()


def test_images_with_clinical_columns_give_the_same_as_their_pipeline():
    data = make_phantoms(12, 1, size=48)
    data = replace(data, rows=data.rows.assign(age=[np.nan, *range(50, 61)]))
    models = replace(sweep(), model=make_model(data, backbones=["texture"], clinical="age"))
    options = {"clinical": "age", "n_folds": 2, "controls": False}
    swept, plain = (evaluate(m, data, **options) for m in (models, models.pipeline(data, ["age"])))
    for ours, theirs in (("shannon/linear", "model"), ("alone/clinical", "alone/clinical")):
        found, expected = swept.lines(ours), plain.lines(theirs)
        assert_allclose(found.filter(like="score_"), expected.filter(like="score_"), atol=1e-4)
    pd.testing.assert_frame_equal(swept.features.iloc[:3, :2], plain.features.iloc[:3, :2])
    copied = evaluate(models, data, augmenter=Augmenter(3), **options)
    assert len(copied.lines("alone/clinical")) == 12
