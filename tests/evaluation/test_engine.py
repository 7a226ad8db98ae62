import json
from dataclasses import FrozenInstanceError
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn import get_config, metrics
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from featurekit import load_model, save_model
from featurekit.classifiers import KernelSVM
from featurekit.datasets import FeatureBlock, FeatureTable, read_features
from featurekit.evaluation import (
    CalibratedModel,
    StratifiedGroupSplit,
    _cross_validation,
    compare,
    evaluate,
)
from featurekit.tables import read_csv
from tests.told import codes, message

GROUPS = np.arange(120) // 4
Y = np.array(["a", "b", "=c"])[GROUPS % 3]


def table(signal=1.0, seed=0):
    """Column 0 holds the group, far too faintly to matter."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 6)) + rng.normal(size=(30, 6))[GROUPS] / 2
    X[:, 1:4] += signal * 2 * np.eye(3)[GROUPS % 3]
    X[:, 0] = GROUPS * 1e-9
    return X


def groups_in(X):
    return set(np.rint(np.asarray(X)[:, 0] * 1e9).astype(int))


class Witness(LogisticRegression):
    """Records how many of the groups that it scores it was trained on."""

    overlaps: ClassVar = []

    def fit(self, X, y):
        self.seen_ = groups_in(X)
        return super().fit(X, y)

    def decision_function(self, X):
        self.overlaps.append(len(self.seen_ & groups_in(X)))
        return super().decision_function(X)


class GroupSpy(TransformerMixin, BaseEstimator):
    __metadata_request__fit: ClassVar = {"groups": True}
    calls: ClassVar = []

    def fit(self, X, y, groups=None):
        self.calls.append((groups_in(X), set(groups.astype(int))))
        return self

    def transform(self, X):
        return X


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(Witness(), {"C": [0.1, 1]}, cv=3),
        GridSearchCV(Witness(), {"C": [0.1, 1]}, cv=KFold(3, shuffle=True)),
        make_pipeline(GroupSpy(), CalibratedClassifierCV(Witness(), ensemble=False)),
        GridSearchCV(GridSearchCV(Witness(), {"C": [1]}, cv=2), {"refit": [True]}, cv=2),
        StackingClassifier([("w", Witness())], cv=2),
        CalibratedModel(Witness(), cv=3),
    ],
)
@pytest.mark.slow
def test_no_inner_split_parts_a_group(model):
    Witness.overlaps.clear()
    order = np.random.default_rng(0).permutation(120)
    evaluate(model, table()[order], Y[order], groups=GROUPS[order], n_folds=2, controls=False)
    assert len(Witness.overlaps) > 6
    assert not any(Witness.overlaps)


def test_steps_get_the_groups_of_their_own_rows_without_the_global_flag():
    GroupSpy.calls.clear()
    evaluate(make_pipeline(GroupSpy(), KernelSVM()), table(), Y, groups=GROUPS)
    assert [len(seen) for seen, _ in GroupSpy.calls] == [24] * 5
    assert all(seen == given for seen, given in GroupSpy.calls)
    assert not get_config()["enable_metadata_routing"]


def test_predictions_equal_cross_val_predict_on_the_same_folds():
    X = pd.DataFrame(table())
    result = evaluate(LogisticRegression(), X, GROUPS % 3, groups=GROUPS)
    lines = result.predictions.query("model == 'model'").sort_index()
    cv = [(np.flatnonzero(lines.fold != f), np.flatnonzero(lines.fold == f)) for f in range(5)]
    expected = cross_val_predict(LogisticRegression(), X, GROUPS % 3, cv=cv, method="predict_proba")
    np.testing.assert_allclose(lines.filter(like="probability_"), expected)


@pytest.mark.slow
def test_every_figure_can_be_recomputed_from_the_files(tmp_path):
    evaluate(KernelSVM(), table(), Y, groups=GROUPS, repeats=2).save(tmp_path)
    summary = json.loads((tmp_path / "results.json").read_text())
    predictions = read_csv(tmp_path / "predictions.csv")
    assert [r["model"] for r in summary["results"]] == [
        "model",
        "calibrated/model",
        "control/majority",
    ]
    assert list(predictions)[:8] == "path slice group repeat fold label model predicted".split()  # noqa: SIM905
    for result in summary["results"]:
        repeats = [
            x for _, x in predictions[predictions.model == result["model"]].groupby("repeat")
        ]
        assert [len(x) for x in repeats] == [120, 120]
        balanced = [metrics.balanced_accuracy_score(x.label, x.predicted) for x in repeats]
        auc = [metrics.roc_auc_score(x.label == "=c", x["score_=c"].astype(float)) for x in repeats]
        assert result["balanced_accuracy"] == pytest.approx(np.mean(balanced))
        assert result["per_class"]["=c"]["auc"] == pytest.approx(np.mean(auc))


@pytest.mark.slow
def test_a_slice_split_rewards_memory_and_says_so():
    X = np.random.default_rng(0).normal(size=(30, 8))[GROUPS] + table(0)[:, 1:2] / 20
    grouped, by_slice = (
        evaluate(KNeighborsClassifier(1), X, Y, groups=GROUPS, split=split)
        for split in ("grouped", "slice")
    )
    assert by_slice.headline["accuracy"] > 0.95 > 0.6 > grouped.headline["accuracy"]
    assert "optimistic" in str(by_slice)
    assert "at_chance" in codes(grouped, "warning")


@pytest.mark.parametrize("split", ["grouped", "slice"])
@pytest.mark.slow
def test_duplicates_share_a_fold_whatever_their_ids(split):
    X = table()
    X[60:] = X[:60]
    result = evaluate(KernelSVM(), X, Y, groups=GROUPS, split=split)
    folds = result.predictions.query("model == 'model'").sort_index()["fold"].to_numpy()
    assert (folds[:60] == folds[60:]).all()


def test_a_holdout_loses_its_relatives_from_training():
    X = table()
    Witness.overlaps.clear()
    result = evaluate(
        Witness(), X[:90], Y[:90], groups=GROUPS[:90], test=(X[90:], Y[90:], GROUPS[90:])
    )
    assert set(Witness.overlaps) == {0}
    assert result.predictions.query("model == 'model'").index.tolist() == list(range(90, 120))
    assert "split_overlaps" in codes(result) and result.plan.purged == 2


def test_one_class_against_the_rest():
    result = evaluate(KernelSVM(), table(), Y, groups=GROUPS, positive="a")
    lines = result.predictions.query("model == 'model'")
    assert result.summary["classes"] == ["a", "not a"]
    assert result.headline["sensitivity"] == pytest.approx(
        (lines.query("label == 'a'").predicted == "a").mean()
    )
    assert result.headline["auc"] > 0.8


@pytest.mark.slow
def test_nested_choice_is_made_without_the_test_rows():
    models = {"blind": KernelSVM("fine_gaussian", C=1e-6), "good": Witness()}
    Witness.overlaps.clear()
    result = evaluate(models, table(), Y, groups=GROUPS, nested=True)
    assert len(Witness.overlaps) >= 5 * 4
    assert not any(Witness.overlaps)
    assert result.summary["headline"] == "nested"
    chosen = result.summary["nested_choices"]
    for fold, name in zip(result.folds, chosen, strict=True):
        assert (fold.predictions["nested"].labels == fold.predictions[name].labels).all()
    assert chosen.count("good") >= 4


@pytest.mark.slow
def test_the_permutation_test_tells_signal_from_none():
    real, none = (
        evaluate(KernelSVM("linear"), table(signal), Y, groups=GROUPS, permutations=19).summary[
            "permutation_test"
        ]
        for signal in (1, 0)
    )
    assert real["p_value"] == 1 / 20 < none["p_value"]
    assert np.mean(real["null"]) == pytest.approx(1 / 3, abs=0.07)


def test_a_fold_is_calibrated_on_the_other_folds_alone():
    lines = evaluate(KernelSVM(), table(), Y == "a", groups=GROUPS).predictions
    raw, calibrated = (lines[lines.model == m] for m in ("model", "calibrated/model"))
    margin = 2 * raw[["score_True"]].to_numpy()
    expected = LogisticRegression(C=10, tol=1e-8).fit(
        margin[raw.fold != 0], raw.label[raw.fold != 0]
    )
    own = calibrated[calibrated.fold == 0]
    np.testing.assert_allclose(
        own.probability_True, expected.predict_proba(margin[raw.fold == 0])[:, 1], atol=1e-3
    )
    assert calibrated.predicted.equals(raw.predicted)


@pytest.mark.parametrize("class_weight", ["balanced", None])
def test_probabilities_change_no_label_and_hold_at_the_training_prevalence(class_weight):
    rng = np.random.default_rng(0)

    def draw(n, share):
        y = (rng.random(n) < share).astype(int)
        return rng.normal(size=(n, 2)) + 1.2 * y[:, None], y

    model = CalibratedModel(LogisticRegression(class_weight=class_weight)).fit(*draw(2000, 0.05))
    share = model.class_frequencies_[1]
    assert share == pytest.approx(0.05, rel=0.25)
    assert model.threshold_ == pytest.approx(0.05 if class_weight else 0.5, rel=0.25)
    X, y = draw(200_000, 0.05)
    assert (model.predict(X) == model.estimator_.predict(X)).all()
    stated = model.predict_proba(X)[:, 1]
    for low in (0, 0.2, 0.4):
        rows = (low < stated) & (stated < low + 0.2)
        assert y[rows].mean() == pytest.approx(stated[rows].mean(), abs=0.06)


def test_a_tie_of_votes_goes_as_in_the_svm():
    rng = np.random.default_rng(0)
    model = CalibratedModel(KernelSVM("linear")).fit(rng.normal(size=(120, 6)), Y)
    X = rng.normal(size=(2000, 6))
    labels = model.estimator_.predict(X)
    assert (labels != model.classes_[model.estimator_.decision_function(X).argmax(axis=1)]).any()
    assert (model.predict(X) == labels).all()


def test_calibration_cannot_turn_wrong_answers_into_right_ones():
    # The two folds disagree on what the feature means, so each is answered wholly wrongly.
    y, fold = np.arange(40) % 2, np.arange(40) // 20
    X = (y ^ fold)[:, None] + np.random.default_rng(0).normal(0, 0.01, (40, 1))
    paths, numbers = np.arange(40).astype(str), np.zeros(40, int)
    data = FeatureTable([FeatureBlock("x", ["x"], X)], paths, numbers, labels=y, folds=fold)
    results = evaluate(KernelSVM("linear"), data).results
    assert results.loc["model", "accuracy"] == 0
    assert results.loc["calibrated/model", "accuracy"] <= 0.5


def test_a_model_that_memorises_is_calibrated_to_doubt():
    X = np.random.default_rng(0).normal(size=(30, 40))[GROUPS] + table(0)[:, 1:2] / 20
    model = CalibratedModel(KernelSVM()).fit(X, Y, groups=GROUPS)
    new = np.random.default_rng(1).normal(size=(50, 40))
    probabilities = model.predict_proba(new)
    assert probabilities.max(axis=1).mean() < 0.6
    weighted = probabilities * model.class_weights_
    assert (model.predict(new) == model.classes_[weighted.argmax(axis=1)]).all()


@pytest.mark.slow
def test_compare(tmp_path):
    good = evaluate(KernelSVM("linear"), table(), Y, groups=GROUPS)
    poor = evaluate(KernelSVM("linear"), table(0), Y, groups=GROUPS, seed=1)
    good.save(tmp_path / "good")
    poor.save(tmp_path / "poor")
    found = compare(tmp_path / "good", tmp_path / "poor")
    gap = good.headline["balanced_accuracy"] - poor.headline["balanced_accuracy"]
    assert found["difference"]["balanced_accuracy"] == pytest.approx(gap)
    assert found["p_value"] < 0.01
    assert compare(tmp_path / "good", tmp_path / "good")["p_value"] == 1
    evaluate(KernelSVM(), table()[:90], Y[:90], groups=GROUPS[:90]).save(tmp_path / "fewer")
    with pytest.raises(ValueError, match="30 of 120 are in only one"):
        compare(tmp_path / "good", tmp_path / "fewer")


@pytest.mark.slow
def test_a_failed_save_leaves_the_earlier_results(tmp_path, monkeypatch):
    evaluate(KernelSVM(), table(), Y, groups=GROUPS).save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    monkeypatch.setattr("featurekit.report._files.write_csv", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        evaluate(KernelSVM(), table(0), Y, groups=GROUPS).save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "random"}, "split must be one of"),
        ({"split": "given"}, "needs a test folder"),
        ({"split": "augment-first"}, "needs copies"),
        ({"positive": "d"}, "no class 'd'"),
        ({"groups": GROUPS[:5]}, "120 rows"),
        ({"groups": np.where(GROUPS == 3, np.nan, GROUPS)}, "4 of the groups are missing"),
        ({"test_size": 30}, "between 0 and 1"),
        ({"nested": True}, "several models"),
        ({"cv": KFold(3, shuffle=True, random_state=0)}, "groups on both sides"),
        ({"cv": [(np.arange(61), np.arange(61, 120))]}, "1 groups on both sides"),
        ({"cv": [(np.flatnonzero(Y != "a"), np.flatnonzero(Y == "a"))]}, "no training rows"),
        ({"cv": GroupKFold(3), "repeats": 2}, "cv sets the splits"),
        ({"test": (table()[:1], ["z"])}, "that the training set lacks"),
    ],
)
def test_bad_requests(settings, message):
    with pytest.raises(ValueError, match=message):
        evaluate(KernelSVM(), table(), Y, **{"groups": GROUPS, **settings})


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(SelectFromModel(RidgeClassifierCV()), KernelSVM()),
        make_pipeline(TargetEncoder(), KernelSVM()),
        AdaBoostClassifier(n_estimators=10),
    ],
)
@pytest.mark.slow
def test_everyday_estimators_learn(model):
    result = evaluate({1: model}, table(2).round(), Y, groups=GROUPS, controls=False)
    assert result.headline["accuracy"] > 0.7


def test_a_calibrated_search_can_be_saved(tmp_path):
    model = CalibratedModel(GridSearchCV(KernelSVM(), {"C": [1]}, cv=2), cv=2).fit(
        table(), Y, GROUPS
    )
    save_model(model, tmp_path / "m.fk")
    assert (
        load_model(tmp_path / "m.fk").predict_proba(table()) == model.predict_proba(table())
    ).all()


@pytest.mark.slow
def test_a_test_table_is_matched_by_column_name_and_patient(tmp_path):
    frame = pd.DataFrame(table(), columns=list("uvwxyz")).assign(label=GROUPS % 3, patient=GROUPS)
    frame[:90].to_csv(tmp_path / "train.csv", index=False)
    results = []
    for columns in (list(frame), list(frame)[::-1]):
        frame.loc[90:, columns].to_csv(tmp_path / "test.csv", index=False)
        train, test = (read_features(tmp_path / f"{name}.csv") for name in ("train", "test"))
        results.append(evaluate(KernelSVM(), train, test=test))
    assert results[0].predictions.equals(results[1].predictions)
    assert "split_overlaps" in codes(results[0]) and results[0].plan.purged == 2
    with pytest.raises(ValueError, match=r"missing or repeated: \['z'\]"):
        evaluate(KernelSVM(), frame[list("xyz")], Y, test=(frame[list("xy")], Y))


@pytest.mark.slow
def test_equal_rows_of_a_few_flags_are_no_copies():
    result = evaluate(KernelSVM(), (table()[:, 1:4] > 1).astype(int), Y, groups=GROUPS)
    assert result.summary["n_groups"] == 30


def test_repeated_holdouts_have_intervals():
    result = evaluate(KernelSVM(), table(), Y, groups=GROUPS, test_size=0.3, repeats=3)
    low, high = result.headline["intervals"]["balanced_accuracy"]
    assert 1 / 3 < low < result.headline["balanced_accuracy"] < high


def test_one_test_patient_a_class_proves_nothing():
    result = evaluate(KernelSVM(), table(), Y, groups=GROUPS, test_size=0.05)
    low, high = result.headline["intervals"]["balanced_accuracy"]
    assert low < 1 / 3 and high > 0.9
    assert "few_groups_tested" in codes(result, "warning")


def test_results_of_format_1_still_open():
    folder = Path(__file__).parents[1] / "fixtures" / "results-format-1"
    found = compare(folder, folder, second_model="control/majority")
    stored = json.loads((folder / "results.json").read_text())["results"]
    assert found["first"]["auc"] == pytest.approx(stored[0]["auc"])
    assert found["second"]["balanced_accuracy"] == 0.5


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.slow
def test_your_own_splitter_gives_what_scikit_learn_gives(as_list):
    cv, model = GroupKFold(4), LogisticRegression()
    given = cv.split(table(), Y, GROUPS.astype(str)) if as_list else cv
    result = evaluate(model, table(), Y, groups=GROUPS, cv=given, permutations=2)
    expected = cross_val_predict(model, table(), Y, groups=GROUPS.astype(str), cv=cv)
    assert result.lines().sort_index().predicted.tolist() == expected.tolist()
    assert result.lines().fold.nunique() == 4


@pytest.mark.slow
def test_a_repeated_splitter_is_counted_in_repeats():
    cv = StratifiedGroupSplit(3, n_repeats=2)
    ours = evaluate(KernelSVM(), table(), Y, groups=GROUPS, cv=cv)
    same = evaluate(KernelSVM(), table(), Y, groups=GROUPS, n_folds=3, repeats=2)
    assert ours.predictions.equals(same.predictions)


@pytest.mark.slow
def test_a_role_is_not_read_from_a_name():
    models = {"control/mine": KernelSVM(), "calibrated/other": KernelSVM("linear")}
    result = evaluate(models, table(), Y, groups=GROUPS)
    roles = ["headline", "candidate", "calibrated", "control"]
    assert [model["role"] for model in result.models] == roles
    assert [lead["control"] for lead in result.differences] == ["control/majority"]


@pytest.mark.slow
def test_a_result_cannot_be_patched():
    result = evaluate(KernelSVM(), table(), Y)
    result.summary["warnings"].clear()
    assert result.summary["warnings"][0] == message(result, "no_groups").text
    with pytest.raises(FrozenInstanceError):
        result.models = []


@pytest.mark.slow
def test_results_and_their_folders_compare_alike(tmp_path):
    first, second = (evaluate(KernelSVM(), table(s), GROUPS % 3, groups=GROUPS) for s in (1, 0))
    first.save(tmp_path / "first")
    second.save(tmp_path / "second")
    expected = compare(tmp_path / "first", tmp_path / "second")
    assert compare(first, second) == compare(tmp_path / "first", second) == expected


@pytest.mark.slow
def test_a_subclass_keeps_its_own_folds_and_a_column_may_have_any_name():
    class Mine(CalibratedModel):
        pass

    X = pd.DataFrame(table(2), columns=["skipped", "links", "rows", "blocks", "images", "label"])
    result = evaluate(Mine(KernelSVM(), cv=2), X, Y, groups=GROUPS)
    assert result.headline["accuracy"] > 0.8
    assert result.folds[0].model.cv == 2


def test_slow_folds_give_an_estimate_of_the_rest(monkeypatch, caplog):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2
    for seconds in (1, 120):
        monkeypatch.setattr(
            _cross_validation, "perf_counter", iter(seconds * np.array([0, 1, 2, 4])).__next__
        )
        with caplog.at_level("INFO", "featurekit"):
            evaluate(LogisticRegression(), X, y, controls=False)
    assert [message for message in caplog.messages if "will take" in message] == [
        f"Fold {done} of 5 is done. The rest will take up to about {minutes} min."
        for done, minutes in [(1, 8), (2, 6), (4, 2)]
    ]
