import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.utils.estimator_checks import check_estimator

from featurekit.selection import CorrelationPruner, shannon_gain


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_no_two_kept_are_alike_and_each_dropped_one_has_a_better_partner(seed):
    rng, y = np.random.default_rng(seed), np.arange(80) % 2
    sources = rng.normal(size=(80, 200)) + rng.random(200) * y[:, None]
    X = sources[:, rng.integers(200, size=600)] + rng.normal(size=(80, 600)) * rng.random(600) / 2
    pruner = CorrelationPruner().fit(X * rng.choice([-1, 1], 600), y)
    kept, stand_in, alike = pruner.get_support(), pruner.representatives_, abs(spearmanr(X)[0])
    assert 200 < kept.sum() < 500
    assert np.triu(alike[kept][:, kept], 1).max() <= 0.9
    assert kept[stand_in].all() and (alike[stand_in, np.arange(600)] > 0.9).all()
    assert (pruner.scores_[stand_in] >= pruner.scores_).all()


def test_the_best_by_entropy_stays_wherever_it_stands():
    rng, size = np.random.default_rng(0), np.arange(1.0, 65)
    X = pd.DataFrame({"blurred": size + rng.normal(0, 2, 64), "size": size, "cube": -(size**3)})
    X["constant"], y = 1, size > 32
    X.loc[[29, 34], "blurred"] = 45, 20
    assert shannon_gain(X, y)[0] < 1
    assert CorrelationPruner().fit(X, y).get_feature_names_out().tolist() == ["size", "constant"]
    assert CorrelationPruner(1).fit(X, y).representatives_.tolist() == [0, 1, 1, 3]
    with pytest.raises(ValueError, match="threshold"):
        CorrelationPruner(90).fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_is_an_ordinary_estimator():
    check_estimator(CorrelationPruner())
