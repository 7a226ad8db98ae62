"""What a user states of a lesion is either used and shown, or said to be overruled."""

import numpy as np
import pandas as pd
import pytest
import sklearn

import featurekit
from featurekit import make_model, predict, train
from featurekit.cli import main
from featurekit.datasets import (
    Volume,
    as_frame,
    load_lesions,
    make_phantoms,
    read_features,
    write_volume,
)
from featurekit.extractors import ProfileExtractor
from featurekit.preprocessing import LesionCropper
from tests.told import codes

pytestmark = pytest.mark.slow

QUICK = {"n_folds": 2, "controls": False}


@pytest.fixture(scope="module")
def data():
    return make_phantoms(8, 1, unit="lesion")


@pytest.fixture(scope="module")
def model(data):
    return train(make_model(data, backbones=["profile", "size"]), data, **QUICK)


@pytest.fixture(scope="module")
def ball(tmp_path_factory):
    """A row for a ball of 12 mm, and the folder with its masks."""
    folder = tmp_path_factory.mktemp("ball")
    distance = np.linalg.norm(np.indices((61, 61, 61)) - 30, axis=0)
    arrays = {"scan": np.where(distance <= 6, 30, -850), "ball": distance <= 6}
    for name, array in (arrays | {"speck": distance == 0}).items():
        write_volume(
            Volume.from_spacing(array.astype("i2"), (1, 1, 1), (1, 1, 1)), folder / f"{name}.nii"
        )
    return pd.DataFrame({"path": [folder / "scan.nii"], "x_mm": 31, "y_mm": 31, "z_mm": 31}), folder


def flags(prediction):
    return {message.code for message in prediction.flags[0]}


@pytest.mark.parametrize(("stated", "disagrees"), [(6, True), (10, False), (14, False), (24, True)])
def test_a_stated_diameter_is_the_one_shown(model, ball, stated, disagrees):
    found = predict(model, ball[0].assign(diameter_mm=stated))
    assert found.rows.loc[0, "diameter_mm"] == stated
    assert found.rows.loc[0, "diameter_from"] == "column"
    assert ("diameter_disagrees" in flags(found)) == disagrees
    assert "unused_columns" not in codes(found)


def test_a_mask_that_overrules_a_diameter_or_a_point_says_so(model, ball):
    masked = ball[0].assign(mask=ball[1] / "ball.nii")
    plain, sized = predict(model, masked), predict(model, masked.assign(diameter_mm=15))
    assert sized.rows.loc[0, "diameter_mm"] == plain.rows.loc[0, "diameter_mm"]
    assert sized.warnings != plain.warnings
    assert "diameter_overruled" in codes(sized) and "diameter_overruled" not in codes(plain)
    assert "point_overruled" in flags(predict(model, masked.assign(x_mm=45))) - flags(plain)


def test_a_mask_of_one_voxel_is_flagged(data, ball):
    own = make_model(data, backbones=["size"]).fit(data.images, data.labels)
    assert predict(own, ball[0].assign(mask=ball[1] / "speck.nii")).rows.loc[0, "flag"]
    assert not predict(own, ball[0].assign(mask=ball[1] / "ball.nii")).rows.loc[0, "flag"]


def test_a_model_is_taken_by_its_path_or_name_as_the_command_takes_it(model, data, tmp_path):
    featurekit.save_model(model, path := tmp_path / "m.fk")
    pd.testing.assert_frame_equal(predict(path, data).rows, predict(model, data).rows)
    auc = featurekit.validate(model=str(path), data=data).headline["auc"]
    assert auc == featurekit.validate(model, data).headline["auc"]
    assert repr(featurekit.show("lidc")) == repr(featurekit.show(featurekit.load_model("lidc")))


def test_python_and_the_command_crop_a_point_alike(data, tmp_path):
    data.save(tmp_path)
    points = pd.read_csv(tmp_path / "points.csv")
    points.assign(x_mm=points["x_mm"] + 2).to_csv(path := tmp_path / "off.csv", index=False)
    with pytest.raises(SystemExit):
        main(["extract", str(path), "--backbones", "profile", "--out", str(tmp_path / "f.npz")])
    expected = as_frame(read_features(tmp_path / "f.npz"))
    crops = LesionCropper().fit_transform(load_lesions(path).images)
    np.testing.assert_allclose(ProfileExtractor().transform(crops), expected, atol=1e-5)
    np.testing.assert_allclose(as_frame(featurekit.extract(path, backbones=["profile"])), expected)


@pytest.mark.filterwarnings("error:X (has|does not have valid) feature names")
@pytest.mark.parametrize("steps", [[], ["robust", "prune"]])
def test_lesions_score_the_same_where_transformers_return_frames(data, steps):
    def answers():
        pipeline = make_model(data, backbones=["profile", "size", "radiomics"], steps=steps)
        model = train(pipeline, data, n_folds=2)
        model.evaluation_.to_html()
        found = predict(model, data.subset([0, 1]), explain=True).rows
        return [*model.evaluation_.results["auc"], *found["probability_malignant"]]

    expected = answers()
    with sklearn.config_context(transform_output="pandas"):
        np.testing.assert_allclose(answers(), expected, atol=1e-4)
