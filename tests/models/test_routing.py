"""Any column of the rows reaches a step that requests it."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from featurekit import make_model, predict, train
from featurekit.classifiers import KernelSVM
from featurekit.datasets import make_phantoms, read_features
from featurekit.evaluation import CalibratedModel, EntropySweep, evaluate, extract_features

pytestmark = pytest.mark.slow


class SiteSpy(TransformerMixin, BaseEstimator):
    """The first feature tells each row's site and age, so the columns can be checked against it."""

    __metadata_request__fit: ClassVar = {"site": True, "age": True}
    __metadata_request__transform: ClassVar = {"site": True}
    calls: ClassVar = []

    def fit(self, X, y=None, site=None, age=None):
        assert (np.asarray(X)[:, 0] % 100).tolist() == age.tolist()
        self.calls.append(("fit", len(X)))
        return self

    def transform(self, X, site=None):
        assert np.where(np.asarray(X)[:, 0] < 100, "north", "south").tolist() == site.tolist()
        self.calls.append(("transform", len(X)))
        return X


class InASearch(SiteSpy):
    def fit_transform(self, X, y=None, site=None, age=None):
        return self.fit(X, y, site, age).transform(X, site)


class Cheat(TransformerMixin, BaseEstimator):
    __metadata_request__transform: ClassVar = {"diagnosis": True}

    def fit(self, X, y=None):
        return self

    def transform(self, X, diagnosis=None):
        return (diagnosis == "ill")[:, None]


@pytest.fixture
def table():
    rng, row = np.random.default_rng(0), np.arange(40)
    frame = pd.DataFrame({"patient": row // 2, "diagnosis": np.where(row // 2 % 2, "ill", "well")})
    frame["hospital"], frame["age"] = rng.choice(["north", "south"], 40), rng.integers(30, 90, 40)
    frame["code"], frame["f"] = frame["age"] + 100 * (frame["hospital"] == "south"), rng.random(40)
    SiteSpy.calls.clear()
    return read_features(frame, not_features=["age", "hospital"])


def default(table):
    return make_model(table, steps=[SiteSpy()], normal_scores=False)


@pytest.mark.parametrize(
    "make",
    [
        lambda _: make_pipeline(SiteSpy(), KernelSVM()),
        lambda _: CalibratedModel(make_pipeline(SiteSpy(), KernelSVM()), cv=2),
        lambda _: GridSearchCV(
            make_pipeline(InASearch(), KernelSVM()), {}, cv=2, error_score="raise"
        ),
        default,
        lambda table: EntropySweep(default(table)),
    ],
)
def test_a_step_gets_its_own_rows_columns_in_fit_and_transform(table, make):
    evaluate(make(table), table, site="hospital", n_folds=2, controls=False)
    assert {("fit", 20), ("transform", 20)} <= set(SiteSpy.calls)
    assert ("fit", 40) not in SiteSpy.calls
    assert not get_config()["enable_metadata_routing"]


def test_a_sweep_fits_a_shared_step_once_a_fold(table):
    evaluate(EntropySweep(default(table)), table, site="hospital", n_folds=2)
    assert SiteSpy.calls.count(("fit", 20)) == 2


def test_they_reach_it_in_train_and_predict_too(table):
    model = train(default(table), table, site="hospital", n_folds=2, controls=False)
    predict(model, table.subset([5, 1, 30]))
    assert ("fit", 40) in SiteSpy.calls and SiteSpy.calls[-1] == ("transform", 3)
    with pytest.raises(ValueError, match="SiteSpy requests the column 'site'"):
        predict(model, pd.DataFrame({"code": [50], "f": [0.5]}))


def test_a_missing_column_is_named_and_the_label_is_no_ones_to_request(table):
    for step, name in ((SiteSpy(), "site"), (Cheat(), "diagnosis")):
        with pytest.raises(ValueError, match=f"requests the column '{name}'"):
            evaluate(make_pipeline(step, KernelSVM()), table, n_folds=2)


def test_extraction_routes_them_too():
    class Ages(TransformerMixin, BaseEstimator):
        __metadata_request__transform: ClassVar = {"age": True}

        def fit(self, X, y=None):
            return self

        def transform(self, X, age=None):
            return age[:, None]

    data = make_phantoms(6, 1, size=32)
    data.rows["age"] = ages = [50, 61, 72, 53, 64, 75]
    assert extract_features(data, {"a": Ages()}, n_folds=2).blocks[0].values[:, 0].tolist() == ages
