import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from featurekit.selection import ComBat


@pytest.fixture
def sites():
    """Features without and with the effects of three sites, and each row's site."""
    rng, at = np.random.default_rng(0), np.arange(900) % 3
    clean = rng.normal(size=(900, 12))
    X = clean * rng.uniform(0.5, 2, (3, 12))[at] + rng.normal(0, 3, (3, 12))[at]
    return clean, X, np.array(list("abc"))[at]


def likeness(X, clean):
    return min(np.corrcoef(a, b)[0, 1] for a, b in zip(X.T, clean.T, strict=True))


@pytest.mark.parametrize("name", ["harmonised", "harmonised-with-covariate"])
@pytest.mark.slow
def test_it_equals_neurocombat_in_r(real_data, name):
    X, expected = (pd.read_csv(real_data / f"references/combat/{n}.csv").T for n in ("input", name))
    columns = {"sex": [1, 0] * 5} if "covariate" in name else {}
    found = ComBat(list(columns)).fit_transform(X, site=np.repeat([1, 2], 5), **columns)
    assert_allclose(found, expected, atol=1e-3, rtol=0)


def test_new_rows_of_known_sites_are_restored_each_by_itself(sites):
    clean, X, site = sites
    combat = ComBat(adapt=True).fit(X[:600], site=site[:600])
    found = combat.transform(X[600:], site=site[600:])
    assert likeness(X[600:], clean[600:]) < 0.5 and likeness(found, clean[600:]) > 0.98
    assert_allclose(combat.transform(X[[607]], site=site[[607]]), found[[7]])


def test_the_label_and_a_features_unit_change_nothing(sites):
    clean, X, site = sites
    units = 10.0 ** np.arange(-6, 6)
    found = ComBat().fit_transform(X * units, clean[:, 0] > 0, site=site)
    assert_allclose(found / units, ComBat().fit_transform(X, site=site), atol=1e-6)


def test_a_covariate_keeps_its_effect_though_the_sites_differ_in_it(sites):
    _, X, site = sites
    rng = np.random.default_rng(1)
    age = rng.normal(50 + 20 * (site == "a"), 5)
    sex = rng.choice(["f", "m"], 900).astype(object)
    X, sex[0] = X + 0.5 * age[:, None], None
    kept = ComBat(["age", "sex"]).fit_transform(X, site=site, age=age, sex=sex)
    assert_allclose(np.polyfit(age, kept, 1)[0], 0.5, atol=0.03)
    assert np.polyfit(age, ComBat().fit_transform(X, site=site), 1)[0].max() < 0.2


def test_a_new_site_is_adapted_to_only_if_asked_and_only_from_a_batch(sites):
    clean, X, site = sites
    old, new = site != "c", site == "c"
    with pytest.raises(ValueError, match=r"not on the site 'c'.*combat-adapt"):
        ComBat().fit(X[old], site=site[old]).transform(X[new], site=site[new])
    combat = ComBat(adapt=True).fit(X[old], site=site[old])
    assert likeness(combat.transform(X, site=site), clean) > 0.98
    assert combat.sites_ == ["a", "b"]
    with pytest.raises(ValueError, match="from 1 patient:"):
        combat.transform(X[:3], site=site[:3])
    with pytest.raises(ValueError, match="from 2 patients:"):
        combat.transform(X[new], site=site[new], groups=np.arange(300) % 2)


@pytest.mark.filterwarnings("error")
def test_one_site_one_column_and_columns_without_spread(sites):
    _, X, site = sites
    assert_allclose(ComBat().fit_transform(X, site=["a"] * 900), X, atol=0.01)
    alone = pd.Series(ComBat().fit_transform(X[:, :1], site=site)[:, 0]).groupby(site)
    assert_allclose(alone.mean(), X[:, 0].mean())
    assert np.ptp(alone.std().to_numpy()) < 1e-9
    odd = np.c_[np.full(900, 0.1), site == "a", X[:, 0] * (site == "a"), X]
    found = ComBat().fit_transform(odd, site=site)
    assert np.isfinite(found).all()
    assert_allclose(found[:, :2], [[0.1, 1 / 3]] * 900)


def test_sites_are_the_same_as_numbers_and_as_text():
    combat = ComBat().fit([[1], [3], [11], [13]], site=[1.0, 1.0, 2.0, 2.0])
    assert_allclose(combat.transform([[12], [2]], site=["2", "1"]), 7)


@pytest.mark.parametrize(
    ("covariates", "columns", "words"),
    [
        ((), {}, "each row's site"),
        ((), {"site": ["a", "a", None, "b"]}, "empty in 1 row"),
        ((), {"site": list("aaab")}, "has one of 'b'"),
        ((), {"site": list("aabb"), "age": range(4)}, "name it in covariates"),
        ("age", {"site": list("aabb")}, "covariate 'age'"),
        ("age", {"site": list("aabb"), "age": [5, 5, 7, 7]}, "follows from the site"),
    ],
)
def test_what_it_cannot_fit_is_refused(covariates, columns, words):
    with pytest.raises(ValueError, match=words):
        ComBat(covariates).fit([[1], [2], [4], [8]], **columns)


def test_scikit_learn_routes_to_it_inside_a_search(sites):
    clean, X, site = sites
    model = make_pipeline(ComBat(["age"]), LogisticRegression())
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {}, cv=2, error_score="raise")
        search.fit(X, clean[:, 0] > 0, site=site, age=np.arange(900) % 7)
    assert search.best_score_ > 0.93
