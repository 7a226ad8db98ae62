import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy, rankdata
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import mutual_info_score

from featurekit.selection import fuzzy_gain, shannon_gain

both = pytest.mark.parametrize("gain", [shannon_gain, fuzzy_gain])


def bits(*shares):
    return entropy(shares, base=2)


def column(*values):
    return np.array(values)[:, None]


def test_shannon_on_paper():
    # Bins aaab and abbb.
    score = shannon_gain(column(1, 2, 3, 4, 5, 6, 7, 8), list("aaababbb"), n_bins=2)
    assert_allclose(score, 1 - bits(3, 1))


def test_shannon_counts_classes_equally():
    # Each a weighs 1/12 and each b 3/12, so the bins hold 4/12 of a, and 2/12 of a with 6/12 of b.
    score = shannon_gain(column(1, 2, 3, 4, 5, 6, 7, 8), list("aaaaaabb"), n_bins=2)
    assert_allclose(score, 1 - 8 / 12 * bits(2, 6))


def test_fuzzy_on_paper():
    # The low set holds the four rows by 1, 2/3, 1/3 and 0, so a by 5/3 and b by 1/3.
    assert_allclose(fuzzy_gain(column(1, 2, 30, 400), list("aabb"), n_bins=2), 1 - bits(5, 1))


def test_luukka_on_paper():
    # Scaled to 0, 1/2, 1/2, 1 with class means 1/4 and 3/4: each similarity is 1/4 or 3/4.
    X = np.array([[2, 7, 0], [4, 7, 0], [4, 7, 9], [6, 7, 9]])
    assert_allclose(fuzzy_gain(X, list("aabb"), method="similarity"), [1 - bits(1, 3), 0, 1])


def test_shannon_is_mutual_information_of_quantile_bins():
    X, y = np.random.default_rng(0).normal(size=(240, 5)), np.arange(240) % 3
    bins = [np.digitize(x, np.quantile(x, np.arange(1, 8) / 8)) for x in X.T]
    assert_allclose(shannon_gain(X, y), [mutual_info_score(b, y) / np.log(2) for b in bins])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int16])
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_scores_equal_the_plain_formulas(seed, dtype):
    rng = np.random.default_rng(seed)
    n_rows, n_bins = rng.integers(5, 300), rng.integers(2, 12)
    X = rng.normal(size=(n_rows, 12)) * 10.0 ** rng.integers(-1, 4, 12)
    X[:, :4] = X[:, :4].round()  # ties, and zeros of both signs
    X[:, 4:8] = X[:, 4:8].clip(min=0)
    X, y = X.astype(dtype), np.r_[0, 1, 2, rng.choice(3, n_rows - 3, p=[0.1, 0.3, 0.6])]
    weights = np.eye(3)[y] / np.bincount(y) / 3

    def gain(memberships):
        joint = memberships.T @ weights
        return np.log2(3) - sum(row.sum() * bits(*row) for row in joint if row.any())

    ranks = rankdata(X.astype(float), axis=0).T - 1
    hard = [gain(np.eye(n_bins)[((r + 0.5) * n_bins // n_rows).astype(int)]) for r in ranks]
    places = ranks[..., None] / (n_rows - 1) * (n_bins - 1)
    soft = [gain((1 - abs(place - np.arange(n_bins))).clip(min=0)) for place in places]
    assert_allclose(shannon_gain(X, y, n_bins=n_bins), hard, atol=1e-10)
    assert_allclose(fuzzy_gain(X, y, n_bins=n_bins), soft, atol=1e-10)


@both
def test_equal_values_share_a_bin_whatever_the_row_order(gain):
    X = np.array([[3.0, 0.0]] * 8 + [[3.0, -0.0]] * 8)
    assert gain(X, [0] * 8 + [1] * 8).tolist() == [0, 0]


@both
def test_rare_values_count_at_either_end(gain):
    rare, y = np.arange(100) < 5, np.arange(100) < 10
    high, low = gain(np.c_[rare, ~rare], y)
    assert high == pytest.approx(low) and high > 0.3


@both
def test_values_that_float32_would_merge_stay_apart(gain):
    x, y = np.arange(32.0), np.arange(32) // 16
    plain, offset = gain(np.c_[x, 1e12 + x], y)
    assert plain == offset > 0.8


@both
def test_a_wide_table_scores_as_its_columns_do_and_is_left_unchanged(gain):
    X, y = np.random.default_rng(0).normal(size=(600, 1800)).astype("f4"), np.arange(600) % 2
    X.flags.writeable = False
    some = [0, 53, 54, 1746, 1747, 1799]
    assert_allclose(gain(X, y)[some], gain(X[:, some], y))


@both
def test_select_k_best_takes_the_scores(gain):
    y = np.arange(40) % 2
    X = np.c_[np.ones(40), np.arange(40), y]
    assert_array_equal(SelectKBest(gain, k=1).fit(X, y).get_support(), [False, False, True])


@pytest.mark.parametrize(
    ("X", "y", "settings", "message"),
    [
        (column(1, np.nan), [0, 1], {}, "NaN"),
        (column(1, 2), ["a", "a"], {}, "one class, 'a'"),
        (column(1, 2), [0.5, 1.5], {}, "continuous"),
        (column(1, 2), [0, 1], {"n_bins": 1}, "n_bins"),
        (column(1, 2), [0, 1], {"method": "luka"}, "'luka'"),
    ],
)
def test_bad_input_is_named(X, y, settings, message):
    with pytest.raises(ValueError, match=message):
        fuzzy_gain(X, y, **settings)
