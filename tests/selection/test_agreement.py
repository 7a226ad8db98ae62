import numpy as np
import pandas as pd
import pytest

from featurekit.selection import icc

# Shrout and Fleiss (1979): four judges' ratings of six targets.
JUDGES = np.array([[9, 6, 8, 7, 10, 6], [2, 1, 4, 1, 5, 2], [5, 3, 6, 2, 6, 4], [8, 2, 8, 6, 9, 7]])


@pytest.mark.parametrize(
    ("form", "published"), [("one-way", 0.17), ("agreement", 0.29), ("consistency", 0.71)]
)
def test_the_worked_example_of_shrout_and_fleiss(form, published):
    assert round(icc(*JUDGES, form=form), 2) == published


def test_each_column_has_its_own_whatever_its_unit_and_a_constant_has_none():
    tables = [np.c_[own, 1e9 - 3 * own, JUDGES[0], np.full(6, 0.1)] for own in JUDGES]
    np.testing.assert_allclose(icc(*tables), [icc(*JUDGES), icc(*JUDGES), 1, np.nan])


def test_it_is_the_share_of_the_variance_that_subjects_explain():
    rng = np.random.default_rng(0)
    repeats = rng.normal(0, 2, 20_000) + rng.normal(0, 1, (3, 20_000))
    assert icc(*repeats) == pytest.approx(4 / 5, abs=0.01)


def test_frames_are_matched_by_their_labels():
    first = pd.DataFrame({"a": JUDGES[0], "b": JUDGES[1]}, list("uvwxyz"))
    assert icc(first, first.iloc[::-1, ::-1]).to_dict() == pytest.approx({"a": 1, "b": 1})
    assert icc(first["a"], first["a"][::-1]) == pytest.approx(1)
    with pytest.raises(ValueError, match="same rows and columns"):
        icc(first, first.rename(index={"u": "t"}))


@pytest.mark.parametrize(
    ("repeats", "words"),
    [
        ([JUDGES], "argument of its own"),
        ([[1, 2], [1, 2, 3]], "one shape"),
        ([[1, 2], [1, np.nan]], "a number for each"),
        ([[1], [2]], "two or more"),
    ],
)
def test_what_has_no_icc_is_refused(repeats, words):
    with pytest.raises(ValueError, match=words):
        icc(*repeats)
