"""From a point to a mask, to measures, and to a model that cares little where the point was."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.svm import SVC

from featurekit import load_model, make_model, predict, save_model, train
from featurekit.classifiers import KernelSVM
from featurekit.datasets import Dataset, Lesion, Volume, as_frame, load_lesions, make_phantoms
from featurekit.detection import outline
from featurekit.extractors import SizeExtractor
from featurekit.preprocessing import LesionCropper, StretchedCopies

POINT = ["x_mm", "y_mm", "z_mm"]
QUICK = {"n_folds": 2, "controls": False}


def ball(radius, spacing=(1, 0.7, 0.7), flat=False):
    shape = (np.array([1 if flat else 70, 70, 70]) / spacing).round().astype(int).clip(1)
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - shape // 2) * spacing
    inside = np.linalg.norm(offsets, axis=-1) < radius
    hu = np.where(inside, 40, -850) + np.random.default_rng(0).normal(0, 15, shape)
    scan = Volume.from_spacing(hu, spacing)
    return scan, scan.to_patient(shape // 2), inside


@pytest.mark.slow
def test_outlines_of_every_kind_overlap_the_truth(chests):
    for _, mark in chests.marks.iterrows():
        truth = chests.masks[mark["patient"]] == mark["lesion"]
        mask = outline(chests.scans[mark["patient"]], mark[POINT].astype(float) + 1)
        assert mask.dtype == bool and 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.7, (
            mark
        )


@pytest.mark.parametrize(
    "spacing", [(0.6, 0.35), (1, 0.7), (2.5, 0.7), (5, 0.7), (1.5, 1.5), (3.3, 1.4), (2, 2)]
)
@pytest.mark.slow
def test_a_ball_measures_the_same_on_any_grid(spacing):
    spacing = np.array([*spacing, spacing[1]])
    shape = (50 / spacing).astype(int)
    offsets = np.stack(np.indices(shape), axis=-1) - (shape - 1) / 2
    through_slice = [(offsets + np.array([dz, 0, 0])) * spacing for dz in (-1 / 3, 0, 1 / 3)]
    share = np.mean(np.linalg.norm(through_slice, axis=-1) < 10, axis=0)
    volume = Volume.from_spacing(880 * share - 850, spacing)
    mask = outline(volume, volume.to_patient((shape - 1) / 2))
    assert mask.sum() * spacing.prod() == pytest.approx(4 / 3 * np.pi * 10**3, rel=0.2)


def test_plain_lung_has_no_outline():
    scan, point, _ = ball(4)
    with pytest.raises(ValueError, match="plain lung"):
        outline(scan, point + 15)


@pytest.mark.slow
def test_predict_measures_a_mask_by_arithmetic_and_a_point_by_its_outline():
    scan, point, inside = ball(8)
    rows = predict(load_model("lidc"), [Lesion(scan, mask=inside), Lesion(scan, point)]).rows
    expected = [16, 4 / 3 * np.pi * 8**3, 40]
    assert rows.loc[0, ["diameter_mm", "volume_mm3", "mean_hu"]].tolist() == pytest.approx(
        expected, rel=0.04
    )
    assert rows["diameter_mm"][1] == pytest.approx(16, rel=0.25)
    assert rows.loc[1, ["mean_diameter_mm", "volume_mm3"]].tolist() == pytest.approx(
        expected[:2], rel=0.04
    )


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("radius", [2.5, 5, 12])
def test_a_point_that_is_off_is_moved_to_the_middle(flat, radius):
    scan, point, _ = ball(radius, flat=flat)
    (lesion,) = (
        LesionCropper(centre=True).transform([Lesion(scan, np.add(point, (1.6, -1.2, 0)))]).slices
    )
    patch = lesion.patch()
    assert (
        np.linalg.norm(patch.volume.to_patient(patch.centre) - point) < 0.6 and patch.mask is None
    )


@pytest.mark.slow
def test_clicks_on_the_heart_and_the_aorta_are_flagged(chests):
    scan, nodule = chests.scans["chest-000"], chests.marks.loc[0, POINT]
    middle = scan.to_patient([50, 95, 130])
    points = [*np.add(middle, [(10, -22, -40), (16, 28, 20)]), nodule]
    flags = predict(load_model("lidc"), [Lesion(scan, point) for point in points]).rows["flag"]
    assert flags.str.contains("may be no nodule").tolist() == [True, True, False]


@pytest.mark.slow
def test_size_is_the_masks_else_the_columns_else_the_outlines():
    scan, point, inside = ball(8)
    lesions = [Lesion(scan, mask=inside), Lesion(scan, point), Lesion(scan, point)]
    data = Dataset(lesions, rows=pd.DataFrame({"Diameter (mm)": [30, 1.6, None]}))
    assert np.exp(SizeExtractor().transform(data.images)).ravel() == pytest.approx(
        [16, 1.6, 16], rel=0.12
    )
    assert (
        "diameter_mm is 1.6, but its outline measures 1"
        in predict(load_model("lidc"), data).rows["flag"][1]
    )
    with pytest.raises(ValueError, match="no positive number"):
        SizeExtractor().transform(
            Dataset(lesions[1:2], rows=pd.DataFrame({"diameter_mm": ["<4"]})).images
        )


@pytest.mark.slow
def test_points_suffice_for_radiomics_on_request(tmp_path):
    make_phantoms(6, 2, unit="lesion").save(tmp_path)
    points, masks = (load_lesions(tmp_path / f"{name}.csv") for name in ("points", "masks"))
    assert "radiomics" not in dict(make_model(points)[-2].transformer_list)
    save_model(
        train(make_model(points, backbones=["radiomics"]), points, **QUICK), tmp_path / "m.fk"
    )
    assert (
        predict(load_model(tmp_path / "m.fk"), points).rows["predicted"] == points.labels
    ).mean() > 0.8
    with pytest.raises(ValueError, match="mask"):
        predict(train(make_model(masks, backbones=["radiomics"]), masks, **QUICK), points)


@pytest.mark.slow
def test_a_stretched_copy_spans_the_lung_window_and_is_trained_on():
    data = make_phantoms(4, 1, unit="lesion")
    images, _ = StretchedCopies().fit_resample(data.images, data.labels)
    array = images.slices[4].patch().volume.array
    assert (array.min(), array.max()) == (-1350, 150)
    pipeline = make_model(data, backbones=["profile"], classifier=KernelSVM("fine_gaussian"))
    model = train(pipeline, data, augmenter=StretchedCopies(), **QUICK)
    assert len(model.estimator_[-1].machines_["vectors"]) == 8


class WrongCopies(StretchedCopies):
    """Three copies of each row, all with the other label."""

    def fit_resample(self, X, y):
        self.sample_indices_ = np.tile(np.arange(len(y)), 4)
        others = np.where(y == "benign", "malignant", "benign")
        return X[self.sample_indices_], np.r_[y, others, others, others]


@pytest.mark.slow
def test_copies_are_trained_on_with_the_labels_that_their_augmenter_gives():
    data = make_phantoms(6, 1, unit="lesion")
    model = train(make_model(data, backbones=["profile"]), data, augmenter=WrongCopies(), **QUICK)
    assert (model.estimator_.predict(data.images) != data.labels).all()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_linear_svm_keeps_only_its_weights(n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 5)), np.arange(80) % n_classes
    scaled = (X - X.mean(axis=0)) / X.std(axis=0) / 5**0.5
    expected = SVC(kernel="linear", tol=1e-6).fit(scaled, y)
    svm = KernelSVM("linear", tol=1e-6).fit(X, y)
    np.testing.assert_allclose(
        svm.machines_["vectors"], expected.coef_ * (-1 if n_classes == 2 else 1), atol=1e-4
    )
    np.testing.assert_allclose(
        svm.decision_function(X), expected.decision_function(scaled), atol=1e-4
    )


@pytest.mark.parametrize("clinical", [[], ["age"]])
@pytest.mark.slow
def test_a_size_that_was_not_measured_is_predicted_from_the_other_blocks(clinical, tmp_path):
    radii = np.random.default_rng(0).uniform(3, 12, 60)
    lesions = [Lesion(*ball(radius, flat=True)[:2]) for radius in (*radii, 7, 28)]
    # The user's measures are half as large again as any outline.
    rows = pd.DataFrame({"diameter_mm": [*3 * radii, None, None], "age": np.arange(62)})
    data = Dataset(lesions, np.r_[radii > 7, 0, 1], np.arange(62), rows=rows)
    pipeline = make_model(data, backbones=["profile", "size"], clinical=clinical, equal_blocks=True)
    save_model(train(pipeline, data.subset(slice(60)), **QUICK), tmp_path / "m.fk")
    X = as_frame(data, clinical) if clinical else data.images
    for fitted in (
        load_model(tmp_path / "m.fk").estimator_,
        clone(pipeline).fit(X[:60], data.labels[:60]),
    ):
        scaler = dict(fitted[-2].transformer_list)["size"][-1]
        sizes = np.exp(fitted[:-1].transform(X)[:, 104] * scaler.scale_ + scaler.mean_)
        assert sizes[:60] == pytest.approx(3 * radii, rel=1e-4)
        assert sizes[60] == pytest.approx(21, rel=0.12) and sizes[61] > 40


@pytest.mark.slow
@pytest.mark.parametrize("flat", [False, True])
def test_a_cavity_is_outlined_whole_from_its_middle_and_from_its_wall(flat):
    scan, point, _ = ball(10, flat=flat)
    scan.array[ball(8, flat=flat)[2]] = -870
    lesions = [Lesion(scan, point), Lesion(scan, np.add(point, (9, 0, 0)))]
    rows = predict(load_model("lidc"), lesions).rows
    assert rows["diameter_mm"].tolist() == pytest.approx([20, 20], abs=2.5)
    assert not rows["flag_codes"].str.contains("nothing_there").any()


@pytest.mark.slow
@pytest.mark.parametrize("radius", [4, 7, 10, 13])
def test_a_ball_of_calcium_is_not_suspicious(radius):
    scan, point, inside = ball(radius)
    scan.array[inside] += 700
    rows = predict(load_model("lidc"), [Lesion(scan, point), Lesion(scan, mask=inside)]).rows
    assert rows["predicted"].tolist() == ["benign", "benign"]
