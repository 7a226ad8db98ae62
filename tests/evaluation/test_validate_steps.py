"""Where a locked model meets the steps."""

import numpy as np
import pandas as pd

from featurekit import make_model, predict, show, train, validate
from featurekit.datasets import load_lesions, make_phantoms, read_features
from featurekit.selection import ComBat
from tests.evaluation.test_validate import QUICK, cohort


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


def test_a_model_of_lesions_with_a_covariate_still_takes_images(tmp_path):
    make_phantoms(12, 1, unit="lesion").save(tmp_path / "study")
    path = tmp_path / "study" / "masks.csv"
    rows = pd.read_csv(path).assign(hospital=["north", "north", "south", "south"] * 3)
    rows.assign(age=np.arange(50, 62)).to_csv(path, index=False)
    data = load_lesions(path)
    model = make_model(data, backbones=["profile"], steps=[ComBat("age")])
    model = train(model, data, site="hospital", **QUICK)
    assert show(model).takes.startswith("Lesions")
    assert len(predict(model, path).rows) == 12
