"""Model files under other versions of the libraries than those that saved them."""

import json
import warnings
import zipfile
from pathlib import Path
from shutil import copy

import numpy as np
import pandas as pd
import pytest
import scipy
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, SplineTransformer

from featurekit import load_model, save_model
from featurekit.cli import main

FIXTURES = Path(__file__).parent / "fixtures"
X, Y = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30) % 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fk"


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def change(path, member, edit):
    """Call ``edit`` on each object in one of the file's JSON members."""
    contents = members(path)
    contents[member] = json.dumps(
        json.loads(contents[member], object_hook=lambda n: (edit(n), n)[1])
    )
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def age(path, version="1.2.3"):
    """Make the file one that another scikit-learn saved."""
    change(
        path,
        "featurekit.json",
        lambda n: "scikit-learn" in n and n.update({"scikit-learn": version}),
    )
    change(
        path, "schema.json", lambda n: n.get("_sklearn_version", {}).update(content=f'"{version}"')
    )


def test_the_header_records_the_libraries(path):
    save_model(FunctionTransformer(), path)
    found = json.loads(members(path)["featurekit.json"])["libraries"]
    modules = {"scikit-learn": sklearn, "scipy": scipy, "numpy": np}
    assert found.items() >= {name: m.__version__ for name, m in modules.items()}.items()


@pytest.mark.parametrize("has_record", [True, False])
def test_a_forest_that_cannot_be_built_names_both_versions(has_record, path):
    def drop_an_argument(node):
        if node.get("__class__") == "Tree":
            node["__reduce__"]["args"]["content"].pop()

    save_model(RandomForestClassifier(2, random_state=0).fit(X, Y), path)
    age(path)
    change(path, "schema.json", drop_an_argument)
    if not has_record:
        change(path, "featurekit.json", lambda node: node.pop("libraries", None))
    advice = rf"scikit-learn 1\.2\.3.*scikit-learn {sklearn.__version__}.* scikit-learn==1\.2\.3$"
    with pytest.raises(ValueError, match=advice):
        load_model(path)


def test_a_forest_that_can_be_built_gives_one_warning(path):
    save_model(RandomForestClassifier(2, random_state=0).fit(X, Y), path)
    age(path)
    with pytest.warns(UserWarning, match=r"RandomForestClassifier.*scikit-learn 1\.2\.3") as caught:
        load_model(path)
    assert len(caught) == 1


def test_a_file_cannot_add_to_the_command_that_is_advised(path):
    save_model(FunctionTransformer(), path)
    age(path, "1.2.3 another-package")
    change(path, "schema.json", lambda node: node.pop("__loader__", None))
    with pytest.raises(ValueError, match=r"may be damaged\.$"):
        load_model(path)


@pytest.mark.parametrize("extrapolation", ["constant", "continue", "periodic"])
def test_splines_are_saved_without_any_of_scipy_s_objects(extrapolation, path):
    model = SplineTransformer(extrapolation=extrapolation).fit(X)
    save_model(model, path)
    assert b"scipy" not in members(path)["schema.json"]
    assert_array_equal(load_model(path).transform(3 * X), model.transform(3 * X))


def test_a_model_opens_where_scikit_learn_has_new_parameters_and_private_attributes(path):
    def forget(node):
        if str(node.get("__module__")).startswith("sklearn."):
            state = node["content"]["content"]
            for name in [name for name in state if name[0] == "_" or name == "verbose"]:
                del state[name]

    copy(FIXTURES / "table-model-format-2.fk", path)
    age(path)
    change(path, "schema.json", forget)
    frame = pd.read_csv(FIXTURES / "table-model-format-2.csv")
    with warnings.catch_warnings(action="error"):
        model = load_model(path)
    assert_allclose(model.predict_proba(frame)[:, 1], frame["expected"], atol=1e-6)


@pytest.mark.slow
def test_train_saves_nothing_that_a_later_scikit_learn_would_put_in_doubt(path, tmp_path):
    table = pd.DataFrame(X + Y[:, None], columns=list("abc")).assign(label=Y, patient=range(30))
    table["age"], table["sex"] = [np.nan, *range(40, 69)], ["f", "m", None] * 10
    table.to_csv(tmp_path / "table.csv", index=False)
    options = ["--clinical=age,sex", "--normal-scores", "--folds=2", "--no-controls"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["train", f"--features={tmp_path / 'table.csv'}", f"--out={path}", *options])
    expected = load_model(path).predict_proba(table)
    age(path)
    with warnings.catch_warnings(action="error"):
        model = load_model(path)
    assert_array_equal(model.predict_proba(table), expected)
    assert b"scipy" not in members(path)["schema.json"]


def test_a_file_cannot_name_a_function_as_its_random_generator(path):
    """skops called whatever this named, before 0.15."""

    def forge(node):
        if node.get("content") == '"PCG64"':
            node["content"] = '"seed"'

    save_model(FunctionTransformer(kw_args={"rng": np.random.default_rng(0)}), path)
    change(path, "schema.json", forge)
    with pytest.raises(ValueError, match=r"numpy\.random\.seed.*does not trust"):
        load_model(path)


@pytest.mark.parametrize(("dtype", "value"), [(float, None), (float, -1.5), (object, None)])
def test_a_constant_imputer_keeps_its_value(dtype, value, path):
    gappy = np.array([[1, np.nan], [np.nan, 2]], dtype)
    model = SimpleImputer(strategy="constant", fill_value=value, keep_empty_features=True)
    save_model(model.fit(gappy), path)
    assert_array_equal(load_model(path).transform(gappy), model.transform(gappy), strict=True)
