import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from featurekit.classifiers import KernelSVM
from featurekit.selection import BlockScaler, ClinicalEncoder, ColumnPicker, NormalScores


@pytest.mark.parametrize("step", [NormalScores(), BlockScaler()], ids=repr)
def test_scikit_learns_checks(step):
    check_estimator(step, on_skip=None)


def test_normal_scores_are_the_normal_quantiles_of_mean_ranks():
    X = np.random.default_rng(0).lognormal(size=(90, 3)).round(1)
    expected = stats.norm.ppf((stats.rankdata(X, axis=0) - 0.5) / 90)
    assert_allclose(NormalScores().fit_transform(X), expected, atol=1e-9)
    assert_allclose(NormalScores().fit(X).transform([[1e9] * 3]), stats.norm.ppf(89.5 / 90))


def test_blocks_of_any_width_weigh_the_same_in_the_svm():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    blocks = [rng.normal(y[:, None], size=(60, 1)), rng.normal(5, 100, size=(60, 40))]
    X = np.hstack([BlockScaler().fit_transform(block) for block in blocks])
    by_hand = np.hstack([stats.zscore(block) / np.sqrt(2 * block.shape[1]) for block in blocks])
    expected = SVC(kernel="linear", tol=1e-6).fit(by_hand, y).decision_function(by_hand)
    svm = KernelSVM("linear", standardise=False, tol=1e-6).fit(X, y)
    assert_allclose(svm.decision_function(X), expected, atol=1e-3)


def test_a_block_in_float32_stays_so_and_loses_nothing_to_a_large_mean():
    X = np.random.default_rng(0).normal(1e5, size=(60, 4)).astype(np.float32)
    scaled = BlockScaler().fit_transform(X)
    assert scaled.dtype == np.float32
    assert_allclose(scaled, stats.zscore(X.astype(float)) / 2, atol=1e-6)


TRAINING = pd.DataFrame(
    {
        "age": ["50", "NA", "70", "54"],
        "stage": ["1", "3a", " 3A", ""],
        "smoking": ["none"] * 3 + ["a"],
    }
)


def test_each_clinical_column_has_one_share_and_empty_cells_get_the_usual_value():
    encoder = ClinicalEncoder(list(TRAINING)).fit(TRAINING)
    X = pd.DataFrame(encoder.transform(TRAINING), columns=encoder.get_feature_names_out())
    assert list(X) == ["age", "stage=1", "stage=3a", "smoking=a", "smoking=none"]
    assert_allclose(X.var(ddof=0), [1, 0.5, 0.5, 0.5, 0.5])
    assert_allclose(X["age"], stats.zscore([50, 54, 70, 54]))
    assert X["stage=3a"].gt(0).tolist() == [False, True, True, True]


def test_new_rows_keep_the_training_columns_types_and_may_have_new_categories():
    encoder = ClinicalEncoder(["age", "stage"]).fit(TRAINING)
    known, unseen = encoder.transform(pd.DataFrame({"stage": [1.0, 4.0], "age": [50, 50]}))
    assert_allclose(known, encoder.transform(TRAINING)[0])
    assert (unseen[1:] < 0).all()
    with pytest.raises(ValueError, match="'age' holds numbers, but also 'old'"):
        encoder.transform(TRAINING.assign(age="old"))


def test_missing_columns_are_listed():
    with pytest.raises(ValueError, match=r"lack 2 columns.*'a', 'b'"):
        ColumnPicker(["a", "age", "b"]).transform(TRAINING)
