"""Robustness, harmonisation and pruning in the default model, from the folds to a saved file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from featurekit import make_model, predict, train
from featurekit._core.estimators import blocks_of
from featurekit.cli import main
from featurekit.datasets import make_phantoms, read_features
from featurekit.evaluation import RANKING_COLUMNS, EntropySweep, evaluate
from featurekit.extractors import RadiomicsExtractor, RobustFeatures, _robust
from featurekit.persistence import load_model, save_model
from featurekit.selection import ComBat, CorrelationPruner, _combat, _redundancy
from tests.fixtures.make_steps_model import study

pytestmark = pytest.mark.slow

PINNED = Path(__file__).parents[1] / "fixtures" / "steps-model-format-3.fk"
QUICK = {"site": "hospital", "n_folds": 2, "controls": False}


@pytest.fixture
def frame():
    """Three hospitals shift every feature. ``twin`` repeats ``signal``, a little less well."""
    rng, row = np.random.default_rng(0), np.arange(120)
    X = rng.normal(size=(120, 6)) + 4 * rng.normal(size=(3, 6))[row % 3]
    frame = pd.DataFrame(X, columns=["signal", *"abcde"])
    frame["signal"] += 3 * (row % 2)
    frame["twin"], frame["patient"] = frame["signal"] ** 3, [f"p{at:03}" for at in row]
    frame["diagnosis"] = np.where(row % 2, "malignant", "benign")
    return frame.assign(hospital=np.array(["north", "south", "west"])[row % 3])


def table_of(frame):
    return read_features(frame, not_features=["hospital"])


def test_names_stand_for_steps_and_robustness_comes_first():
    model = make_model("lesion", backbones=["ibsi"], steps=["prune", "robust", ComBat(["age"])])
    block = blocks_of(model)["ibsi"]
    assert [type(step) for step in block[:3]] == [RobustFeatures, CorrelationPruner, ComBat]
    assert block[0].extractor.families == "all"
    assert model[0].outline  # Points get masks, as they do for radiomics.


@pytest.mark.parametrize(
    ("unit", "steps", "words"),
    [
        ("lesion", "purne", "no step 'purne'; choose from robust"),
        ("lesion", ["combat", "combat-adapt"], "twice"),
        ("slice", ["robust"], "these are slices"),
    ],
)
def test_steps_that_cannot_be_are_refused(unit, steps, words):
    with pytest.raises(ValueError, match=words):
        make_model(unit, steps=steps)


def test_no_step_learns_from_a_test_row(monkeypatch, tmp_path):
    """What each step's maths is given is traced back to rows, by their features."""
    data, seen = (
        study(),
        {"perturbed": [], "icc": [], "pooled_fit": [], "site_effect": [], "representatives": []},
    )

    def spy(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a: seen[name].append(a[0]) or function(*a))

    for module, name in zip([_robust, _robust, _combat, _combat, _redundancy], seen, strict=True):
        spy(module, name)
    steps = ["robust", "prune", "combat"]
    model = make_model(data, backbones=["radiomics"], steps=steps, memory=tmp_path)
    result = evaluate(EntropySweep(model, kernels=("linear",)), data, **QUICK)

    features = RadiomicsExtractor().transform(data.images)
    assert len(np.unique(features, axis=0)) == 24
    trained = [data.images[split.train].slices for split in result.plan.splits]
    expected = [each.patch_digest for own in trained for each in list(own) * 4]
    assert [each.patch_digest for each in seen["perturbed"]] == expected
    for fold, split in enumerate(result.plan.splits):
        for name in ("icc", "representatives", "pooled_fit"):
            assert len(seen[name]) == 2
            for column in seen[name][fold].T:
                assert (features[split.train] == column[:, None]).all(axis=0).any()
    assert sum(map(len, seen["site_effect"])) == sum(len(s.train) for s in result.plan.splits)


def test_features_csv_has_each_icc_and_what_a_feature_stands_for(tmp_path):
    data = study()
    model = make_model(data, backbones=["radiomics"], steps=["robust", "prune"], memory=tmp_path)
    result = evaluate(model, data, **QUICK)
    for _ in range(2):  # The second run must know the first one's file for its own.
        result.save(tmp_path / "out", images=False)
    assert not (tmp_path / "out/features-ranked.csv").exists()
    features = pd.read_csv(tmp_path / "out/features.csv")
    assert list(features) == [*RANKING_COLUMNS, "icc", "stands_for"]
    features = features.set_index("feature")

    robust = RobustFeatures(RadiomicsExtractor(memory=tmp_path))
    iccs = pd.DataFrame([robust.fit(data.images[s.train]).icc_ for s in result.plan.splits])
    own = features.loc[robust.all_feature_names()]
    assert len(features) == 53
    assert_allclose(own["icc"], iccs.mean(), atol=1e-3)
    assert (iccs.max() < 0.8).any() and not own["share_kept"][(iccs.max() < 0.8).array].any()
    assert (features["share_kept"][features["stands_for"].notna()] > 0).all()


def test_the_result_says_how_well_the_site_can_be_told(frame):
    table = table_of(frame)
    result = evaluate(make_model(table, steps=["prune", "combat"]), table, **QUICK)
    found = result.summary["harmonisation"]["site_told"]
    for svm in ("linear", "gaussian"):
        assert found[f"{svm}_before"] > 0.9 and found[f"{svm}_after"] < 0.5
    assert found["chance"] == pytest.approx(1 / 3)
    assert f"{found['linear_after']:.1%} after it" in (page := result.to_html())
    assert "ComBat harmonisation" in page and "ComBat estimated" not in page
    features = result.features.set_index("feature")
    assert (
        "twin" in features.loc["signal", "stands_for"] and features.loc["twin", "share_kept"] == 0
    )


def test_a_site_that_is_left_out_needs_the_users_word_and_is_reported(frame):
    table, settings = table_of(frame), {"site": "hospital", "split": "site", "controls": False}
    with pytest.raises(ValueError, match="steps='combat-adapt'"):
        evaluate(make_model(table, steps=["combat"]), table, **settings)
    result = evaluate(make_model(table, steps=["combat-adapt"]), table, **settings)
    assert any("effect of 'north', 'south', 'west'" in text for text in result.warnings)
    assert result.summary["harmonisation"]["site_told"] is None


@pytest.mark.parametrize("step", ["combat", "combat-adapt"])
def test_a_saved_model_on_known_sites_new_sites_and_single_rows(frame, step, tmp_path):
    known, new = frame.query("hospital != 'west'"), frame.query("hospital == 'west'")
    table = table_of(known)
    pipeline = make_model(table, steps=[step], normal_scores=False)
    save_model(train(pipeline, table, **QUICK), tmp_path / "model.fk")
    model, column = load_model(tmp_path / "model.fk"), "probability_malignant"
    whole = predict(model, known)
    assert not any("ComBat" in text for text in whole.warnings)
    assert_allclose(predict(model, known.iloc[[5]]).rows[column], whole.rows[column][5], rtol=1e-5)
    with pytest.raises(ValueError, match="requests the column 'site'"):
        predict(model, known.drop(columns="hospital"))
    with pytest.raises(ValueError, match="not on the site 'west'"):
        predict(model, new if step == "combat" else new.iloc[:1])
    if step == "combat-adapt":
        found = predict(model, new)
        assert (found.rows["predicted"] == new["diagnosis"].to_numpy()).mean() > 0.8
        assert any("effect of 'west'" in text for text in found.warnings)


def test_a_covariate_reaches_combat_in_a_saved_model(frame, tmp_path):
    frame["age"] = np.random.default_rng(1).uniform(40, 80, len(frame))
    table = read_features(frame, not_features=["hospital", "age"])
    model = train(make_model(table, steps=[ComBat(["age"])]), table, **QUICK)
    save_model(model, tmp_path / "model.fk")
    found = predict(load_model(tmp_path / "model.fk"), frame).rows
    pd.testing.assert_frame_equal(found, predict(model, table).rows)


def test_the_pinned_model_gives_what_it_gave():
    data = study()
    with np.load(PINNED.with_suffix(".npz")) as pinned:
        found = predict(load_model(PINNED), data).rows["probability_malignant"]
        assert_allclose(found, pinned["probabilities"], atol=1e-4)
        features = RadiomicsExtractor(families="all").transform(data.images[:2])
        assert_allclose(features, pinned["features"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("number", [3, 4])
def test_a_model_keeps_the_laplacian_that_it_was_fitted_on(number, tmp_path):
    path, data = PINNED.with_name(f"filtered-model-format-{number}.fk"), study()
    save_model(load_model(path), tmp_path / "again.fk")
    with np.load(path.with_suffix(".npz")) as pinned:
        for model in map(load_model, (path, tmp_path / "again.fk")):
            assert model.question_.order == ("benign", "malignant")
            assert_allclose(
                model.estimator_.decision_function(data.images), pinned["scores"], atol=1e-4
            )
            found = predict(model, data).rows["probability_malignant"]
            assert_allclose(found, pinned["probabilities"], atol=1e-4)


def test_the_command_takes_steps_and_the_whole_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_phantoms(6, 1, unit="lesion").save("study")
    options = "--backbones ibsi,size --steps robust,prune --folds 2 --no-controls --no-baselines"
    with pytest.raises(SystemExit) as stop:
        main(f"evaluate study/masks.csv --unit lesion {options} --no-images --out out".split())
    assert stop.value.code == 0
    features = pd.read_csv("out/features.csv")
    assert features["block"].value_counts().to_dict() == {"ibsi": 210, "size": 1}
    assert {"icc", "stands_for"} <= set(features)
