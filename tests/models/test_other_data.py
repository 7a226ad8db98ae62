"""Data of another kind than a model's own are refused or flagged."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from featurekit import load_model, make_model, predict, save_model, train
from featurekit.classifiers import KernelSVM
from featurekit.datasets import (
    Lesion,
    Volume,
    load_lesions,
    make_phantoms,
    read_features,
    read_volume,
)
from featurekit.evaluation import RangeCheck, evaluate
from featurekit.extractors import FunctionExtractor, LungCFEx24Extractor, TextureExtractor
from featurekit.report import explained_captions, write_explanations
from tests.told import codes, logged, message

pytestmark = pytest.mark.slow

QUICK = {"n_folds": 2, "controls": False}
FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASE = FIXTURES / "release-0.2.0"


@pytest.fixture(scope="module")
def model():
    data = make_phantoms(8, 2, unit="lesion")
    return train(make_model(data, backbones=["profile"]), data, **QUICK)


def lung(level=30, radius=5, shape=(24, 96, 96), centre=(6, 30, 20), wall=None):
    """A scan of 1 mm pixels and 2 mm slices, with one nodule or cavity."""
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - centre) * (2, 1, 1)
    distance = np.linalg.norm(offsets, axis=-1)
    hu = np.where((distance < radius) & (distance >= radius - (wall or radius)), level, -850)
    return (hu + np.random.default_rng(0).normal(0, 25, shape)).astype("i2")


def save(path, hu):
    """With the middle of a slice of 96 pixels at x = y = 0."""
    affine = np.diag([-1.0, -1, 2, 1])
    affine[:2, 3] = 47.5
    nibabel.save(nibabel.Nifti1Image(hu.T, affine), path)
    return str(path)


def test_a_model_of_volumes_refuses_single_slices(model):
    flat = Lesion(Volume.from_spacing(lung(shape=(1, 60, 60), centre=(0, 30, 30)), (2, 1, 1)))
    for each in (model, load_model(RELEASE / "lesions.fk")):
        with pytest.raises(ValueError, match="trained on volumes, and 1 of these 1 lesions"):
            predict(each, [flat])


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ({"x_mm": 27.5, "y_mm": 17.5, "z_mm": 12}, "(RAS)"),
        ({"col": 20, "row": 30, "slice": 17}, "slices counted from the head"),
        ({"col": 30, "row": 20, "slice": 6}, "rows and columns swapped"),
        ({"x_min": 0.16, "y_min": 0.26, "x_max": 0.26, "y_max": 0.36, "slice": 6}, "as fractions"),
        ({"col": 80, "row": 40, "slice": 12}, None),
    ],
)
def test_a_point_in_plain_lung_is_told_and_flagged(model, tmp_path, caplog, location, cause):
    manifest = pd.DataFrame([{"path": save(tmp_path / "ct.nii", lung()), **location}])
    data = load_lesions(manifest, labelled=False)
    assert "row 1" in logged(caplog, "points_miss")[0]
    assert cause in caplog.text if cause else "would hit" not in caplog.text
    for each in (model, load_model(RELEASE / "lesions.fk")):
        found = predict(each, data)
        assert found.rows["flag_codes"][0] == found.patients["flag_codes"][0] == "nothing_there"


def test_a_lesion_in_memory_is_told_too(tmp_path, caplog):
    Lesion(read_volume(save(tmp_path / "ct.nii", lung())), point=(27.5, 17.5, 12))
    assert "(RAS)" in caplog.text


@pytest.mark.parametrize(
    "nodule",
    [
        {"level": -720, "radius": 6},
        {"level": -600, "radius": 30},
        {"radius": 12, "wall": 3},
        {"radius": 28, "wall": 4},
        {"radius": 2, "centre": (12, 48, 50)},
    ],
    ids=["faint", "wide ground glass", "cavity", "large cavity", "small and just missed"],
)
def test_ground_glass_and_cavities_pass(nodule):
    hu = lung(**{"centre": (12, 48, 48)} | nodule)
    assert not Lesion(Volume.from_spacing(hu, (2, 1, 1)), point=(48, 48, 24)).shows_nothing


@pytest.mark.parametrize("name", ["lidc-2d.csv", "lidc-3d-points.csv"])
def test_few_real_nodules_are_taken_for_plain_lung(real_data, name):
    lesions = load_lesions(real_data / name).images.slices
    assert np.mean([lesion.shows_nothing for lesion in lesions]) <= 0.02


def test_training_stops_where_many_points_miss(tmp_path):
    paths = [save(tmp_path / f"{n}.nii", lung(radius=4 + n / 4)) for n in range(12)]
    sign = np.tile([1, -1], 6)
    rows = pd.DataFrame({"path": paths, "x_mm": 27.5 * sign, "y_mm": 17.5 * sign, "z_mm": 12})
    rows["patient"], model = np.arange(12), make_model("lesion", backbones=["profile"])
    for function in (train, evaluate):
        with pytest.raises(ValueError, match=r"6 of the 6 points of the class 'benign'.*RAS"):
            function(model, load_lesions(rows.assign(label=["benign", "malignant"] * 6)), **QUICK)
    rows = rows.assign(label=["no_nodule", "nodule"] * 6, x_mm=rows["x_mm"] + np.arange(12) / 12)
    assert "plain lung" in " ".join(evaluate(model, load_lesions(rows), **QUICK).warnings)


def test_an_identity_affine_gives_no_scale(model, tmp_path):
    crop = lung(radius=10, shape=(1, 71, 71), centre=(0, 35, 35))
    for name, hu in {"flat": crop, "deep": lung(shape=(20, 40, 40), centre=(10, 20, 20))}.items():
        nibabel.save(nibabel.Nifti1Image(hu.T, np.eye(4)), tmp_path / f"{name}.nii")

    def load(name, **columns):
        return load_lesions(
            pd.DataFrame([{"path": str(tmp_path / name), **columns}]), labelled=False
        )

    assumed = load("flat.nii")
    assert assumed.images.slices[0].patch().volume.spacing[1:] == pytest.approx((0.7, 0.7))
    assert "the affine is the identity" in message(assumed, "assumed_for_lesions").text
    given = load("flat.nii", pixel_mm=0.5)
    assert given.images.slices[0].patch().volume.spacing[1:] == pytest.approx((0.5, 0.5))
    assert given.messages == []
    with pytest.raises(ValueError, match=r"affine is the identity.*pixel_mm"):
        load("deep.nii")
    assert "assumed_for_lesions" in codes(predict(model, load("deep.nii", pixel_mm=1)))


def cohort(n, seed):
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < 0.5
    frame = pd.DataFrame(rng.normal(size=(n, 20))).add_prefix("f")
    frame["volume"], frame["age"] = rng.lognormal(5 + ill), rng.normal(60 + 6 * ill, 8).round()
    return frame.assign(patient=np.arange(n), label=np.where(ill, "malignant", "benign"))


def test_a_table_is_checked_by_column():
    data, new = read_features(old := cohort(150, 0)), cohort(150, 1)
    model = train(make_model(data, clinical=["age"]), data, **QUICK)
    assert (predict(model, new).rows["flag"] == "").all()
    flags = predict(model, new.assign(age=[999, -9, *new["age"][2:]])).rows["flag"]
    assert flags[0] == f"age is 999; the highest in training was {old['age'].max():g}"
    assert flags[1] == f"age is -9; the lowest in training was {old['age'].min():g}"
    assert (flags[2:] == "").all()
    for factor in (1000, 1 / 1000, 20):
        flags = predict(model, new.assign(volume=factor * new["volume"])).patients["flag_codes"]
        assert flags.str.startswith("other_units").all()
    assert "volume is" in predict(model, new[:1].assign(volume=2e6)).rows["flag"][0]


def test_codes_and_a_few_patients_in_other_units_are_flagged():
    rng = np.random.default_rng(0)
    old = pd.DataFrame({"packs": rng.integers(60, size=200), "sex": rng.integers(2, size=200)})
    check = RangeCheck().fit(old.assign(mm=rng.uniform(4, 30, 200)))
    flags = check.flags(pd.DataFrame({"packs": [-9, 5], "sex": [1, 2], "mm": 9}))
    assert [flag[:8] for flag in flags] == ["packs is", "sex is 2"]
    assert all("other units" in flag for flag in check.flags(old[:4].assign(mm=[1, 2, 2.5, 3])))


def test_a_released_model_of_a_table_is_checked_too():
    model = load_model(RELEASE / "cohort.fk")
    new = pd.DataFrame({f"f{n}": [1.5, 1.5, 1.5 + 1e6 * (n == 2)] for n in range(5)})
    flags = predict(model, new.assign(age=[60, 999, 60], sex="f", patient=list("abc"))).rows["flag"]
    assert [flag[:10] for flag in flags] == ["", "age is 999", "f2 is 1e+0"]
    pinned = load_model(FIXTURES / "ranges-format-3.fk").flags(pd.DataFrame({"age": [91, 999]}))
    assert pinned == ["", "age is 999; the highest in training was 85"]


@pytest.mark.parametrize("n", [30, 200])
@pytest.mark.parametrize("kind", ["normal", "lognormal", "exponential", "uniform", "poisson"])
def test_values_of_the_same_kind_are_seldom_flagged(kind, n):
    values = getattr(np.random.default_rng(0), kind)(size=(n + 400, 50))
    old, new = pd.DataFrame(values[:n]), pd.DataFrame(values[n:])
    assert np.mean([bool(flag) for flag in RangeCheck().fit(old).flags(new)]) < 3 / n


def test_a_lesions_picture_has_its_name_answer_flag_and_scale(model, tmp_path):
    rows = pd.DataFrame(
        [
            {
                "path": save(tmp_path / "ct.nii", lung()),
                "col": 80,
                "row": 40,
                "slice": 12,
                "lesion": "RUL",
            }
        ]
    )
    found = predict(model, rows, explain=True)
    (caption,) = explained_captions(found)
    assert caption.startswith("ct.nii, lesion RUL: ") and "Flag: no lesion at this point" in caption
    assert f"malignant {found.rows['probability_malignant'][0]:.2f}" in caption
    (path,) = write_explanations(found.images, found.explanations, ["ct"], tmp_path, [caption])
    is_yellow = (np.asarray(Image.open(path))[:512, :512] == (255, 255, 0)).all(axis=2)
    assert is_yellow.sum(axis=1).max() == pytest.approx(512 * 10 / 45, abs=3)
    assert "lesion_share" not in found.rows and "of the heat" not in model.evaluation_.to_html()


def brightness(images):
    return images.mean(axis=(1, 2))[:, None]


@pytest.mark.parametrize(
    "extractor",
    [
        FunctionExtractor(brightness, name="brightness", version=1),
        TextureExtractor(region="all"),
        LungCFEx24Extractor(epochs=0),
    ],
    ids=["function", "texture", "trained"],
)
def test_a_pipeline_fitted_on_lesions_reads_a_manifest_as_lesions(extractor, tmp_path):
    make_phantoms(6, 2, unit="lesion").save(tmp_path)
    manifest = tmp_path / "masks.csv"  # By default, this lists slices with their masks.
    data = load_lesions(manifest)
    search = GridSearchCV(make_pipeline(extractor, KernelSVM()), {}, cv=2)
    save_model(search.fit(data.images, data.labels), tmp_path / "model.fk")

    model = load_model(tmp_path / "model.fk", functions={"brightness": brightness})
    rows = predict(model, manifest).rows
    assert rows["predicted"].tolist() == search.predict(data.images).tolist()
    assert "mean_diameter_mm" in rows
    with pytest.raises(ValueError, match="trained on lesions"):
        predict(model, manifest, unit="slice")
