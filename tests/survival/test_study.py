"""Evaluating, training, validating and predicting, from Python."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featurekit
from featurekit import load_metadata, load_model, save_model, survival
from featurekit.datasets import make_phantoms, read_features
from featurekit.survival import evaluate, predict, read_cohort, train, validate

COLUMNS = {"time": "days", "event": "died"}
QUICK = COLUMNS | {"n_folds": 3, "controls": False}
FIXTURES = Path(__file__).parent.parent / "fixtures"


def codes(result):
    return [message.code for message in result.messages]


@pytest.fixture(scope="module")
def trained(cohort):
    return train(None, cohort(), clinical=["age", "stage"], n_folds=3, horizon=365, **COLUMNS)


def test_the_first_sentence_says_whether_the_features_add_anything(cohort, trained):
    result = trained.evaluation_
    assert codes(result)[0] == "features_add"
    names = ["model", "control/size", "control/clinical", "control/size+clinical"]
    assert result.results.index.tolist() == names
    assert_allclose(result.results["gain"][1:], result.c_index - result.results["c_index"][1:])

    only_size = evaluate(None, cohort(of_size=1.2, of_texture=0), n_folds=3, **COLUMNS)
    assert only_size.beats_chance
    assert codes(only_size)[0] == "features_add_nothing"


def test_a_patients_own_outcome_never_reaches_their_answer(cohort):
    frame = cohort().assign(fold=np.arange(120) % 3)
    other = frame.copy()
    in_first = frame["fold"] == 0
    other.loc[in_first, ["days", "died"]] = frame.loc[in_first, ["days", "died"]].to_numpy()[::-1]
    answers = []
    for table in (read_cohort(each, **COLUMNS) for each in (frame, other)):
        model = survival.make_model(table, k=3, **COLUMNS)
        found = evaluate(model, table, horizon=365, **COLUMNS).predictions
        answers.append(found.query("fold == 0")[["risk", "risk_group", "survival"]])
    assert_frame_equal(*answers)


def test_folds_balance_the_events_and_keep_copies_together(cohort):
    frame = cohort()
    copies = frame[:10].assign(patient=frame["patient"] + "b").dropna()
    table = read_cohort(pd.concat([frame, copies], ignore_index=True), group="patient", **COLUMNS)
    result = evaluate(None, table, **QUICK)
    tested = result.tested
    assert tested.groupby(tested["patient"].str.rstrip("b"))["fold"].nunique().max() == 1
    assert np.ptp(tested.groupby("fold")["event"].sum()) <= 2
    assert "linked_patients" in codes(result)


def test_a_patient_is_judged_by_their_largest_lesion(cohort):
    frame = cohort()
    smaller = cohort(seed=1).assign(**frame[["patient", "days", "died"]])
    smaller["diameter_mm"] = frame["diameter_mm"] / 2
    both = evaluate(None, pd.concat([smaller, frame], ignore_index=True), **QUICK)
    assert (both.n_patients, both.n_rows) == (120, 240)
    assert_allclose(both.predictions["risk"], evaluate(None, frame, **QUICK).predictions["risk"])

    smaller.loc[3, "days"] += 1
    with pytest.raises(ValueError, match=r"one time and one event.*P0x003"):
        evaluate(None, pd.concat([smaller, frame], ignore_index=True), **QUICK)


def test_without_sizes_a_patient_has_the_mean_of_their_rows(cohort):
    frame = cohort().drop(columns="diameter_mm")
    shifts = np.random.default_rng(0).normal(size=120)
    halves = [frame.assign(texture=frame["texture"] + sign * shifts) for sign in (1, -1)]
    both = evaluate(None, pd.concat(halves, ignore_index=True), **QUICK)
    alone = evaluate(None, frame, **QUICK)
    assert_allclose(both.predictions["risk"], alone.predictions["risk"], atol=1e-6)
    assert "no_size_control" in codes(both)


def test_features_that_only_tell_the_site_score_nothing_within_sites(cohort):
    frame = cohort(n=200, of_texture=0)
    is_north = np.arange(200) % 2
    frame = frame.assign(centre=is_north, texture=frame["texture"] + 9 * is_north)
    frame["days"] = np.ceil(frame["days"] / (1 + 9 * is_north))
    result = evaluate(None, frame, site="centre", n_folds=3, **COLUMNS)
    assert result.headline["c_index"] > 0.62
    assert result.summary["c_index"] == result.headline["within_site"]["c_index"] < 0.56
    assert "site_predicts" in codes(result)
    assert "centre" not in set(result.features["feature"])
    by_site = evaluate(None, frame, site="centre", split="site", **COLUMNS).tested
    assert by_site.groupby("fold")["site"].nunique().tolist() == [1, 1]


def test_where_everyone_had_the_event_folds_balance_the_times(cohort):
    tested = evaluate(None, cohort().query("died == 1"), **QUICK).tested
    is_early = tested["time"] < tested["time"].median()
    assert is_early.groupby(tested["fold"]).sum().tolist() == [13, 13, 13]


@pytest.mark.parametrize("reading", [{"label": "died"}, {"labelled": False}, {"label": "stage"}])
def test_time_and_event_are_no_features_however_the_table_was_read(cohort, reading):
    table = read_features(cohort(), **reading)
    result = featurekit.evaluate(featurekit.make_model(table, **COLUMNS), table, **QUICK)
    assert not {"days", "died"} & set(result.features["feature"])
    assert result.c_index == evaluate(None, cohort(), **QUICK).c_index


def test_a_pipeline_of_ones_own_finds_its_columns_by_name(cohort):
    model = train(make_pipeline(StandardScaler(), survival.CoxModel(2)), cohort(), **QUICK)
    new, names = cohort(seed=1), cohort().select_dtypes("number").columns.drop(["days", "died"])
    y = survival.make_outcome(cohort()["days"], cohort()["died"])
    plain = make_pipeline(StandardScaler(), survival.CoxModel(2)).fit(cohort()[names], y)
    assert_allclose(
        predict(model, new.iloc[:, ::-1]).patients["risk"], plain.predict(new[names]), atol=1e-6
    )


def test_a_model_that_takes_the_time_is_refused(cohort):
    table = read_features(cohort(), label="died")
    model = featurekit.make_model(table, classifier=survival.CoxModel())
    with pytest.raises(ValueError, match="takes 'days' for a feature"):
        evaluate(model, table, **QUICK)
    with pytest.raises(ValueError, match="gives the time, so it cannot be clinical"):
        evaluate(None, table, clinical=["days"], **QUICK)
    with pytest.raises(ValueError, match="needs time= and event="):
        featurekit.evaluate(model, table)


def test_other_spellings_of_the_outcome_are_no_features(cohort):
    frame = cohort()
    with pytest.raises(ValueError, match="'t2' puts the patients in the order of their times"):
        evaluate(None, frame.assign(t2=frame["days"] / 30.4), **QUICK)
    with pytest.raises(ValueError, match="'PFS_months' is named as follow-up"):
        evaluate(None, frame.assign(PFS_months=frame["noise_0"] ** 2), **QUICK)
    result = evaluate(None, frame.assign(well=1 - frame["died"]), **QUICK)
    assert "well" not in set(result.features["feature"])
    nearly = frame.assign(well=frame["died"] + frame["noise_0"] / 5)
    assert "column_shortcut" in codes(evaluate(None, nearly, **QUICK))


@pytest.mark.parametrize(
    ("name", "of_event", "of_censored"),
    [
        *((name, 0, 1) for name in ("alive", "CNSR", "NoEvent", "censored_event", "alive5y")),
        ("status", 2, 1),
        ("status", "Dead", "Alive"),
    ],
)
def test_an_event_is_never_read_upside_down(cohort, name, of_event, of_censored):
    frame = cohort()
    frame[name] = frame.pop("died").map({1: of_event, 0: of_censored})
    with pytest.raises(ValueError, match="Name the value that means the event, with event_value="):
        evaluate(None, frame, **QUICK | {"event": name})
    result = evaluate(None, frame, event_value=of_event, **QUICK | {"event": name})
    assert result.tested.sort_values("place")["event"].tolist() == cohort()["died"].tolist()
    with pytest.raises(ValueError, match="is never 'gone'"):
        evaluate(None, frame, event_value="gone", **QUICK | {"event": name})


def test_faulty_times_are_refused_by_row(cohort, tmp_path):
    frame = cohort().astype({"days": object})
    frame.loc[[2, 5, 7], "days"] = [None, -3, ">60"]
    frame.to_csv(tmp_path / "all.csv", index=False)
    frame[["patient", "days", "died"]][::-1].to_csv(tmp_path / "patients.csv", index=False)
    with pytest.raises(ValueError, match=r"(?s)all.csv.*empty in row 4.*row 7.*'>60', in row 9"):
        read_cohort(tmp_path / "all.csv", **COLUMNS)
    features = frame.drop(columns=["days", "died"])
    with pytest.raises(ValueError, match=r"(?s)patients.csv.*empty in row 119"):
        read_cohort(features, join=tmp_path / "patients.csv", **COLUMNS)
    with pytest.raises(ValueError, match="negative in P0x005"):
        evaluate(None, read_features(frame.drop(index=7), label="died"), **QUICK)


@pytest.mark.parametrize(
    "name", ["survival_days", "Survival.time", "OSMonths", "follow-up", "Time"]
)
def test_a_run_on_classes_stops_at_follow_up_time(cohort, name):
    table = read_features(cohort().rename(columns={"days": name}), label="died")
    for command in (featurekit.evaluate, featurekit.train):
        with pytest.raises(ValueError, match=r"named as follow-up.*time= and event=.*exclude="):
            command(featurekit.make_model(table), table)


def test_only_whole_words_name_follow_up_time(cohort):
    names = {"noise_0": "kurtosis", "noise_1": "time_to_peak", "noise_2": "survivin_level"}
    table = read_features(cohort().rename(columns=names), label="died", exclude=["days"])
    result = featurekit.evaluate(featurekit.make_model(table), table, n_folds=2, controls=False)
    assert set(names.values()) <= set(result.features["feature"])


def test_a_saved_model_answers_as_before_and_names_no_patient(cohort, trained, tmp_path):
    save_model(trained, tmp_path / "model.fk")
    loaded, new = load_model(tmp_path / "model.fk"), cohort(seed=2)
    found = featurekit.predict(loaded, new.drop(columns=["days", "died"]).iloc[:, ::-1]).patients
    assert_frame_equal(found, predict(trained, new).patients)
    assert found["risk"].corr(new["texture"]) > 0.8
    assert (predict(loaded, new, horizon=900).patients["survival"] < found["survival"]).all()
    with pytest.raises(ValueError, match="longest follow-up in training"):
        predict(loaded, new, horizon=5000)
    assert (predict(loaded, cohort()).patients["risk_group"] == "high").sum() == 60
    assert "P0x0" not in str(load_metadata(tmp_path / "model.fk"))
    card = featurekit.show(loaded)
    assert card.weights["feature"][0] == "texture"
    assert f"{trained.evaluation_.c_index:.3f}" in repr(card)


def test_patients_whom_the_model_cannot_judge_are_flagged(cohort, trained):
    new = cohort(seed=2)[:6]
    new.loc[0, "age"], new.loc[1, "stage"] = 999, "IV"
    new.loc[2, new.filter(like="noise").columns] = np.nan
    flags = predict(trained, new).patients["flag_codes"].tolist()
    assert flags == ["out_of_range", "unseen_category", "mostly_empty", "", "", ""]


def test_validation_fits_nothing_and_leaves_out_training_patients(cohort, trained):
    new = cohort(seed=2)
    result = featurekit.validate(trained, new)
    answers = predict(trained, new).patients
    y = survival.make_outcome(new["days"], new["died"])
    assert result.c_index == pytest.approx(survival.c_index(y, answers["risk"]))
    assert result.tested["risk_group"].tolist() == answers["risk_group"].tolist()
    assert codes(result)[0] == "features_add"
    assert result.log_rank_p_value < 0.001

    mixed = validate(trained, pd.concat([cohort()[:30], new], ignore_index=True))
    assert (mixed.n_patients, mixed.c_index) == (120, result.c_index)
    assert "trained_on" in codes(mixed)
    assert codes(validate(trained, cohort()))[0] == "trained_on_all"
    in_months = validate(trained, new.assign(months=new.pop("days") / 30), time="months")
    assert {"other_time_units", "beyond_follow_up"} <= set(codes(in_months))


def test_a_few_pairs_that_are_all_right_prove_nothing(cohort, trained):
    new = cohort(seed=2)[:4].assign(texture=[2.1, 0.9, -0.8, -2.2], days=[9, 99, 500, 900], died=1)
    result = validate(trained, new)
    assert (result.c_index, result.headline["n_pairs"]) == (1, 6)
    assert (codes(result)[0], result.beats_chance) == ("too_few_pairs", False)


def test_train_leaves_the_test_patients_to_validate(cohort):
    frame = cohort().assign(split=["train"] * 80 + ["test"] * 40)
    model = train(None, frame, horizon=365, **QUICK)
    held_out = evaluate(None, frame, split="given", horizon=365, **COLUMNS)
    assert model.metadata_["n_patients"] == 80
    assert_allclose(validate(model, frame).tested["risk"], held_out.tested["risk"])


def test_lesions_give_what_their_extracted_features_give():
    data = make_phantoms(16, 2, unit="lesion")
    patient = pd.factorize(data.groups)[0]
    data.rows["days"], data.rows["died"] = 50 + patient * 37 % 400, (patient % 5 > 0).astype(int)
    model = survival.make_model(data, backbones=["profile", "size"], k=4, **COLUMNS)
    folds = evaluate(model, data, n_folds=2, **COLUMNS).tested

    table = featurekit.extract(data, backbones=["profile", "size"])
    table.rows[["days", "died"]] = data.rows[["days", "died"]]
    sizes = pd.Series(np.exp(table.blocks[1].values[:, 0]))
    assert_allclose(folds.sort_values("place")["size"], sizes.groupby(patient).max(), atol=1e-3)
    of_table = survival.make_model(table, k=4, normal_scores=False, **COLUMNS)
    stored = evaluate(of_table, table, n_folds=2, **COLUMNS).tested
    assert_allclose(folds["risk"], stored["risk"], atol=1e-3)

    with pytest.raises(ValueError, match="trained on classes"):
        survival.make_model(data, backbones=["lungcfex24"], **COLUMNS)
    with pytest.raises(ValueError, match="these are slices"):
        survival.make_model(make_phantoms(2, 1), **COLUMNS)


def test_the_pinned_model_gives_what_it_gave():
    model = load_model(FIXTURES / "survival-model-format-4.fk")
    pinned = pd.read_csv(FIXTURES / "survival-model-format-4.csv")
    found = predict(model, pinned.drop(columns=["risk", "survival"])).patients
    assert_allclose(found[["risk", "survival"]], pinned[["risk", "survival"]], atol=1e-8)
    result = validate(model, pinned)
    assert result.results.index[-1] == "control/size+clinical"
    assert codes(result)[0] == "trained_on_all"
    assert "Weights" in repr(featurekit.show(model))


def test_a_time_that_only_some_patients_have_is_no_feature(cohort):
    frame = cohort()
    with pytest.raises(ValueError, match="whether 'ended' is empty tells who had the event"):
        evaluate(None, frame.assign(ended=frame["days"].where(frame["died"] == 1)), **QUICK)
    with pytest.raises(ValueError, match="'ended' puts the patients in the order of their times"):
        evaluate(None, frame.assign(ended=frame["days"].where(frame.index % 2 == 0)), **QUICK)


def test_predict_knows_the_column_of_patients_and_flags_a_lesion_without_a_size(cohort):
    table = read_cohort(cohort().rename(columns={"patient": "who"}), group="who", **COLUMNS)
    model = train(None, table, **QUICK)
    new = cohort(6, seed=1).assign(who=list("aabbcc")).drop(columns="patient")
    new.loc[2, "diameter_mm"] = np.nan
    found = predict(model, new).patients
    assert found["n_rows"].tolist() == [2, 2, 2]
    assert found["flag_codes"].str.contains("unsized_lesion").tolist() == [False, True, False]
    assert len(predict(model, cohort(6, seed=1)).patients) == 6


def test_a_patient_is_not_both_trained_on_and_tested(cohort):
    frame = cohort().assign(split="train")
    again = frame[:1].assign(split="test", texture=0.5)
    with pytest.raises(ValueError, match="only some of the rows of P0x000 are marked as test"):
        train(None, pd.concat([frame, again], ignore_index=True), **QUICK)


def test_a_model_that_cannot_recognise_its_patients_says_so(cohort):
    frame = cohort(n_noise=0)
    assert "training_unchecked" in codes(validate(train(None, frame, **QUICK), frame))


def test_the_training_table_is_suspected_even_after_it_was_rounded(cohort, trained):
    assert "looks_trained_on" in codes(validate(trained, cohort().round(3)))
    assert "looks_trained_on" not in codes(validate(trained, cohort()))
    partly = pd.concat([cohort()[:30].round(3), cohort(seed=2)], ignore_index=True)
    found = codes(validate(trained, partly))
    assert "looks_trained_on" not in found
    assert "check_for_training_patients" in found


def test_the_horizon_changes_no_fit_and_its_source_is_stated(cohort, trained):
    frame = cohort()
    default, given = (evaluate(None, frame, horizon=time, **QUICK) for time in (None, 100))
    median = frame.query("died == 1")["days"].median()
    assert default.horizon == pytest.approx(median, rel=0.05)
    unchanged = ["patient", "fold", "risk", "risk_group"]
    assert_frame_equal(default.predictions[unchanged], given.predictions[unchanged])
    assert default.messages[0] == given.messages[0]

    results = [default, given, validate(trained, cohort(seed=2))]
    assert [each.summary["horizon_source"] for each in results] == ["median", "given", "model"]
    assert "median time of the events" in repr(default)


def test_categories_are_shown_as_they_were_written(cohort, trained, tmp_path):
    stages = {"stage=I", "stage=II", "stage=III"}
    assert stages <= set(trained.evaluation_.features["feature"])
    save_model(trained, tmp_path / "model.fk")
    assert stages <= set(featurekit.show(load_model(tmp_path / "model.fk")).weights["feature"])
    assert "'IVa'" in predict(trained, cohort(6, seed=2).assign(stage="IVa")).patients["flag"][0]

    status = np.where(cohort()["died"], "Dead", ["Alive", "Lost"] * 60)
    frame = cohort().assign(died=status)
    assert "'Alive', 'Lost'" in repr(evaluate(None, frame, event_value="dead", **QUICK))


@pytest.mark.parametrize(("time", "label"), [("$days^$", "Time ($days^$)"), ("日数", "Time")])
def test_the_chart_names_the_column_of_times_if_it_can(cohort, tmp_path, time, label):
    frame = cohort().rename(columns={"days": time})
    evaluate(None, frame, **QUICK | {"time": time}).save(tmp_path)
    chart = (tmp_path / "report-charts" / "survival.svg").read_text(encoding="utf-8")
    assert f"<!-- {label} -->" in chart
