"""Where a locked model meets the steps."""

import numpy as np
import pandas as pd
import pytest

from featurekit import make_model, predict, show, train, validate
from featurekit.datasets import load_lesions, make_phantoms, read_features
from featurekit.report import render
from featurekit.selection import ComBat
from tests.evaluation.test_validate import QUICK, cohort

pytestmark = pytest.mark.slow


def trained(*steps):
    table = read_features(cohort(0), not_features=["age", "sex", "hospital"])
    return train(make_model(table, steps=steps), table, site="hospital", **QUICK)


def test_covariates_are_read_from_a_new_table_and_are_no_features():
    model, new = trained(ComBat(["age", "sex"])), cohort(1)
    found = predict(model, new, explain=True)
    assert set(found.contributions) == {"volume", "noise"}
    assert validate(model, new).headline["auc"] > 0.7
    older = predict(model, new.assign(age=new["age"] + 30 * (new["hospital"] == "east")))
    assert not older.rows["probability_benign"].equals(found.rows["probability_benign"])


def test_a_model_of_lesions_with_a_covariate_still_takes_images(tmp_path, caplog):
    make_phantoms(12, 1, unit="lesion").save(tmp_path / "study")
    path = tmp_path / "study" / "masks.csv"
    rows = pd.read_csv(path).assign(hospital=["north", "north", "south", "south"] * 3)
    rows.assign(age=np.arange(50, 62)).to_csv(path, index=False)
    data = load_lesions(path)
    model = make_model(data, backbones=["profile"], steps=[ComBat("age")])
    model = train(model, data, site="hospital", **QUICK)
    assert show(model).takes.startswith("Lesions")
    assert len(predict(model, path).rows) == 12
    render(validate(model, path))
    assert "heat maps" not in caplog.text


def test_the_card_names_the_steps_and_the_sites():
    card = show(trained(ComBat("age"), "prune"))
    assert card.recipe.endswith("after ComBat, then CorrelationPruner.")
    assert "'hospital': ComBat knows 'east', 'west', and refuses others" in card.takes
    assert card.takes.endswith("covariates: age.")


def test_a_validation_says_when_combat_was_fitted_to_it():
    model, new = trained("combat-adapt"), cohort(1)
    known = repr(validate(model, new))
    assert "without retraining or recalibration" in known and "ComBat did" not in known
    result = validate(model, new.replace({"hospital": {"west": "south"}}))
    assert "ComBat did estimate the site effect of 'south'" in repr(result)
    assert render(result).count("ComBat did estimate") == 2  # In the findings and in the methods.
    assert result.summary["harmonisation"]["adapted_sites"] == ["south"]
    assert sum("ComBat" in warning for warning in result.warnings) == 1


def test_an_incomplete_study_is_not_the_lowest_of_lung_rads():
    model, new = trained(), cohort(1)
    assert validate(model, new.assign(a=np.resize([0, 2, None], len(new))), against="a").against
    with pytest.raises(ValueError, match="category 0"):
        validate(model, new.assign(a=np.resize(["0", "2", "4A"], len(new))), against="a")
