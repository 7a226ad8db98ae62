"""What a result says of itself is true, and its audit names the columns that mislead."""

import numpy as np
import pandas as pd
import pytest

from featurekit import make_model
from featurekit.datasets import read_features
from featurekit.evaluation import EntropySweep, evaluate
from tests.told import codes, message

pytestmark = pytest.mark.slow


def noise(n=200, names=("benign", "malignant")):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, 4))).add_prefix("f")
    return frame.assign(
        patient=np.arange(n), label=rng.choice(names, n), age=rng.integers(40, 86, n)
    )


def run(frame, clinical=(), **options):
    data = read_features(frame, not_features=clinical, **options)
    return evaluate(make_model(data, clinical=clinical), data, n_folds=3)


def test_sensitivity_and_specificity_are_those_of_the_class_to_find():
    result = run(noise())
    found = (lines := result.lines())["predicted"] == lines["label"]
    expected = found.groupby(lines["label"]).mean()
    assert result.headline["sensitivity"] == pytest.approx(expected["malignant"])
    assert result.headline["specificity"] == pytest.approx(expected["benign"])
    assert expected["benign"] != expected["malignant"]
    overall = run(noise(names=("A", "B"))).to_html().partition("Class by class")[0]
    assert "Sensitivity" not in overall and "Balanced accuracy" in overall


@pytest.mark.parametrize("k", [2, 500])
def test_a_selection_that_dropped_nothing_is_not_described(k):
    data = read_features(noise())
    sweep = EntropySweep(make_model(data, k=k), kernels=("linear", "quadratic"), baselines=False)
    page = evaluate(sweep, data, n_folds=3).to_html().partition("Every setting")[0]
    for words in ("entropy selection of", "fuzzy/linear", "chosen at random", "none dropped"):
        assert (words in page) == (k == 2)
    for words in ("All features were kept", "Every feature of"):
        assert (words in page) == (k == 500)


@pytest.mark.parametrize(
    ("name", "is_finer"), [("Study Subject ID", False), ("Patient scan", True)]
)
def test_a_column_of_groups_goes_by_its_last_noun(name, is_finer):
    result = run(noise().rename(columns={"patient": name}), group=name)
    assert ("scans_as_patients" in codes(result)) == is_finer


@pytest.mark.parametrize("share", [1, 0.4])
@pytest.mark.parametrize("kind", ["number", "text", "feature"])
def test_a_column_that_is_filled_in_only_for_cancers_is_named(kind, share):
    frame, rng = noise(), np.random.default_rng(1)
    cells = pd.Series(
        rng.choice(["I", "II", "III"], 200) if kind == "text" else rng.normal(size=200)
    )
    clinical = [] if kind == "feature" else ["stage"]
    is_filled = rng.random(200) < share * 0.99
    result = run(
        frame.assign(stage=cells.where(is_filled & (frame["label"] == "malignant"))), clinical
    )
    assert "'stage'" in message(result, "missing_shortcut").text
    assert "missing_shortcut" not in codes(
        run(frame.assign(stage=cells.where(is_filled)), clinical)
    )


@pytest.mark.parametrize("code", [999, -9, -1, 9999, -99])
@pytest.mark.parametrize("clinical", [["age"], []])
def test_a_code_among_measurements_is_named(code, clinical):
    frame = noise()
    frame.loc[:2, "age"] = code
    assert f"'age' holds {code} in 3 rows, and its other values are 40 to 85" in repr(
        run(frame, clinical)
    )


def test_values_that_only_look_like_codes_are_not():
    frame, rng = noise(), np.random.default_rng(1)
    frame = frame.assign(age=[99, *frame["age"][1:]], side=rng.choice([-1, 0, 1], 200))
    assert "codes for" not in repr(run(frame.assign(count=rng.integers(10, size=200)), ["age"]))


@pytest.mark.parametrize("column", ["case", "ID", "patient"])
def test_ids_of_lesions_do_not_pass_for_patients(column):
    ids = [f"LUNG-{row // 3:03}_n{row % 3 + 1}" for row in range(120)]
    frame = noise(120).drop(columns="patient").assign(**{column: ids})
    with pytest.raises(ValueError, match="'LUNG-000_n1' and 'LUNG-000_n2' differ only at the end"):
        read_features(frame)
    assert len(set(read_features(frame, group=column).groups)) == 120


@pytest.mark.parametrize(
    "form", ["LUNG-{row:03}", "S{site}-{row:03}", "{site:02}_{rank:02}", "R01-{rank}{site}"]
)
def test_ordinary_ids_raise_no_question(form):
    ids = [form.format(row=row, site=row // 30, rank=row % 30) for row in range(120)]
    assert len(read_features(noise(120).drop(columns=["patient", "age"]).assign(case=ids))) == 120
