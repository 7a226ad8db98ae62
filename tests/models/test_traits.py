"""A nodule's traits and measures in the table of `predict`, and the outlines that it writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from featurekit import load_model, predict
from featurekit.cli import main
from featurekit.datasets import Lesion, read_mask, write_volume
from featurekit.models import MEASURES, lesion_measures
from tests.fixtures.make_steps_model import study
from tests.preprocessing.test_density import CENTRE, LUNG, ellipsoid, scanned

PINNED = Path(__file__).parents[1] / "fixtures" / "density-model-format-4.fk"


def ball(diameter, hu):
    return scanned(LUNG + (hu - LUNG) * ellipsoid(diameter))


def test_each_kind_of_ball_gets_its_traits():
    part_solid = scanned(LUNG + 350 * ellipsoid(18) + 530 * ellipsoid(8))
    scans = [ball(10, 30), ball(12, -620), part_solid, ball(6, 800), ball(22, 1100), ball(24, 60)]
    table = lesion_measures([Lesion(scan, CENTRE) for scan in scans])
    assert table["texture"].tolist() == ["solid", "non-solid", "part-solid", *["solid"] * 3]
    assert table["calcified"].tolist() == [False, False, False, True, True, False]
    assert table["solid_diameter_mm"].tolist() == pytest.approx([10, 0, 8, 6, 22, 24], abs=1.2)


def test_a_mask_keeps_its_own_volume_and_a_miss_has_no_measures():
    scan = ball(10, 30)
    generous = scan.array > -780
    lesions = [Lesion(scan, CENTRE), Lesion(scan, mask=generous), Lesion(scan, CENTRE + 13)]
    table = lesion_measures(lesions)
    assert table["volume_from"].tolist() == ["density", "mask", ""]
    assert table["volume_mm3"][0] == pytest.approx(np.pi / 6 * 1000, rel=0.04)
    assert table["volume_mm3"][1] == pytest.approx(generous.sum() * 0.49, abs=1)
    assert table["mean_diameter_mm"][:2].tolist() == pytest.approx([10, 10], abs=0.3)
    assert table.loc[2, ["volume_mm3", "mass_mg", "calcified"]].isna().all()
    assert list(lesion_measures(lesions[2:])) == [*MEASURES, "diameter_from"]


@pytest.mark.slow
def test_a_saved_model_of_densities_keeps_its_answers():
    found = predict(load_model(PINNED), study()).rows["probability_malignant"]
    np.testing.assert_allclose(found, np.load(PINNED.with_suffix(".npy")), atol=2e-3)


@pytest.mark.slow
def test_predict_writes_the_outline_and_the_picture_of_a_click(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scan = ball(10, 900)
    write_volume(scan, "scan.nii.gz")
    clicks = pd.DataFrame([CENTRE, CENTRE + 13], columns=["x_mm", "y_mm", "z_mm"])
    clicks.assign(path="scan.nii.gz").to_csv("clicks.csv", index=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["predict", str(PINNED), "clicks.csv", "--outlines"])

    mask, picture = sorted(Path("predicted-outlines").glob("0*"))
    inside = read_mask(mask, scan)
    assert scan.array[inside].mean() == pytest.approx(
        pd.read_csv("predicted.csv")["mean_hu"][0], 0.01
    )
    assert inside[scan.array > 100].all()
    assert Image.open(picture).size == (606, 400)  # Three planes, in both windows.
