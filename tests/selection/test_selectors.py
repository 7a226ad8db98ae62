import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from featurekit.selection import FuzzyEntropySelector, ShannonEntropySelector, make_master_vector

both = pytest.mark.parametrize("Selector", [ShannonEntropySelector, FuzzyEntropySelector])
PLANTED = [7, 31, 64, 90]


@pytest.fixture
def planted():
    """Four informative columns among noise, constant and nearly dead ones."""
    rng = np.random.default_rng(0)
    y = rng.choice(3, 300, p=[0.15, 0.35, 0.5])
    X = rng.normal(size=(300, 100))
    X[:, :5] = 2.5
    X[:, 10:30] *= 1000 * (rng.random((300, 20)) < 0.01)
    X[:, PLANTED] += 3 * np.c_[y == 0, y == 1, y == 2, y]
    return X, y


@parametrize_with_checks(
    [
        ShannonEntropySelector(),
        ShannonEntropySelector(rule="loop", cv=2, max_rounds=1),
        FuzzyEntropySelector(k=2),
        FuzzyEntropySelector(rule="mean", method="similarity"),
    ]
)
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@both
def test_planted_columns_are_found(Selector, planted):
    selector = Selector(k=4).fit(*planted)
    assert selector.get_support(indices=True).tolist() == PLANTED
    assert not selector.scores_[:5].any()


@both
def test_equal_scores_keep_column_order(Selector):
    y = np.arange(30) % 3
    X = np.c_[np.zeros(30), np.tile(np.c_[y, -y], 20)]
    assert Selector(k=3).fit(X, y).get_support(indices=True).tolist() == [1, 2, 3]


@both
def test_a_large_k_keeps_every_column(Selector, planted):
    assert Selector(k=500).fit(*planted).get_support().all()


def test_mean_rule(planted):
    selector = ShannonEntropySelector(rule="mean").fit(*planted)
    assert_array_equal(selector.get_support(), selector.scores_ > selector.scores_.mean())


@pytest.mark.parametrize("rule", ["mean", "loop"])
def test_equally_good_columns_are_all_kept(rule):
    y = np.arange(30) % 3
    assert ShannonEntropySelector(rule=rule).fit(np.c_[y, y, y], y).get_support().all()


def test_loop_stops_at_the_first_low_error(planted):
    selector = ShannonEntropySelector(rule="loop").fit(*planted)
    assert selector.errors_[-1] < 0.1 and (selector.errors_[:-1] >= 0.1).all()
    assert selector.get_support()[PLANTED].all()


def test_loop_keeps_its_best_round_when_none_is_low_enough(planted):
    selector = ShannonEntropySelector(rule="loop", max_error=0, max_rounds=4).fit(*planted)
    assert len(selector.errors_) == 4 and selector.errors_.argmin() < 3
    expected = np.arange(100)
    for _ in range(selector.errors_.argmin() + 1):
        expected = expected[selector.scores_[expected] > selector.scores_[expected].mean()]
    assert_array_equal(selector.get_support(indices=True), expected)


def test_loop_error_is_at_chance_on_noise():
    """Columns chosen on all the rows would bring the inner error near zero."""
    X, y = np.random.default_rng(0).normal(size=(60, 3000)), np.arange(60) % 2
    selector = ShannonEntropySelector(rule="loop", n_bins=2, max_rounds=3).fit(X, y)
    assert selector.errors_.min() > 0.3


def test_loop_is_routed_groups_and_keeps_them_apart():
    rng = np.random.default_rng(0)
    groups = np.tile(np.arange(30), 6)
    X, y = rng.normal(size=(30, 40))[groups], groups % 2
    selector = ShannonEntropySelector(rule="loop", estimator=KNeighborsClassifier(1), max_rounds=1)
    assert selector.fit(X, y).errors_[0] == 0
    union = make_master_vector({"only": StandardScaler()}, selector)
    with config_context(enable_metadata_routing=True):
        make_pipeline(union, KNeighborsClassifier()).fit(X, y, groups=groups)
    assert union["only"]["select"].errors_[0] > 0.25


def test_a_splitter_that_cuts_through_groups_is_refused(planted):
    with pytest.raises(ValueError, match="groups on both sides"):
        ShannonEntropySelector(rule="loop", cv=KFold(3)).fit(*planted, groups=np.arange(300) % 9)


@pytest.mark.parametrize("settings", [{"k": 0}, {"rule": "best"}, {"max_rounds": 0}])
def test_bad_settings_are_named(settings, planted):
    with pytest.raises(ValueError, match=next(iter(settings))):
        ShannonEntropySelector(**settings).fit(*planted)


class ToyExtractor(TransformerMixin, BaseEstimator):
    name = "toy"

    def __init__(self, start=0):
        self.start = start

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X[:, self.start : self.start + 50]

    def get_feature_names_out(self, input_features=None):
        return np.array([f"toy_{i}" for i in range(50)], dtype=object)


@pytest.mark.parametrize(
    ("extractors", "names", "columns"),
    [
        ([ToyExtractor()], ["toy_7", "toy_31"], [7, 31]),
        (
            [ToyExtractor(), ToyExtractor(50)],
            ["toy-1__toy_7", "toy-1__toy_31", "toy-2__toy_14", "toy-2__toy_40"],
            PLANTED,
        ),
    ],
)
def test_master_vector_selects_from_each_backbone(extractors, names, columns, planted):
    union = make_master_vector(extractors, ShannonEntropySelector(k=2))
    assert type(union) is FeatureUnion
    assert_array_equal(union.fit_transform(*planted), planted[0][:, columns])
    assert union.get_feature_names_out().tolist() == names


def test_master_vector_tells_other_transformers_apart(planted):
    union = make_master_vector([StandardScaler(), MinMaxScaler()], ShannonEntropySelector(k=1))
    names = union.fit(*planted).get_feature_names_out()
    assert names.tolist() == ["standardscaler__x90", "minmaxscaler__x90"]


@pytest.mark.slow
def test_table_stages_load_no_image_or_network_library():
    code = """
import sys, featurekit.selection
assert not {"jax", "keras", "cv2", "featurekit.classifiers"} & set(sys.modules)
from featurekit.classifiers import KernelSVM
assert not {"jax", "keras", "cv2"} & set(sys.modules)
KernelSVM().fit([[0], [1]], [0, 1]).predict([[2]])
assert "jax" not in sys.modules or "jax_plugins" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
