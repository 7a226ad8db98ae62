"""The commands on DICOM studies: series, neutral ids, and text burnt into pixels."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import pytest

from featurekit.datasets import make_phantoms

pytestmark = pytest.mark.slow

TEMPLATE = Path(__file__).parents[1] / "fixtures/input-cases/unsigned_12bit.dcm"
QUICK = "--backbones texture --folds 2 --no-controls"


def write_studies(root, **tags):
    """Six patients of two classes, each with two series of two slices."""
    data = make_phantoms(9, 4, size=96)
    for row in np.flatnonzero(data.labels != "normal"):
        patient, series, place = row // 4, row % 4 // 2, row % 2
        file = pydicom.dcmread(TEMPLATE)
        file.set_pixel_data((data.images[row] * 4.5).astype("u2"), "MONOCHROME2", 12)
        file.update({"PatientID": f"{patient}", "SeriesInstanceUID": f"1.2.{patient}.{series}"})
        file.update({"ImagePositionPatient": [0, 0, int(5 * place)], **tags})
        (folder := Path(root, data.labels[row], f"p{patient}", f"s{series}")).mkdir(
            0o777, True, True
        )
        file.save_as(folder / f"{place}.dcm")


def test_each_series_is_predicted_and_drawn_and_a_patient_keeps_their_id(run):
    write_studies("scans")
    run("train scans", QUICK)
    run("predict model.fk scans/benign/p0 scans/malignant/p1")
    slices, groups, scans = (
        pd.read_csv(f"predicted{end}.csv") for end in ("", "-groups", "-scans")
    )
    assert groups["folders"][0] == "scans/benign/p0/s0; scans/benign/p0/s1"
    assert scans["group"].tolist() == groups["group"].repeat(2).tolist()
    means = slices.groupby("volume_id", sort=False)["probability_benign"].mean()
    np.testing.assert_allclose(scans["probability_benign"], means)
    run("predict model.fk scans/malignant/p1/s1 --every 2")
    assert pd.read_csv("predicted-groups.csv")["group"].tolist() == [groups["group"][1]]
    run("segment scans/benign/p0 --view3d")
    assert len(list(Path("masks").glob("view3d-*.html"))) == 2


def test_no_figure_depends_on_the_key(run, monkeypatch):
    write_studies("scans")
    runs = []
    for key in "ab":
        monkeypatch.setenv("FEATUREKIT_KEY", key)
        run("evaluate scans --no-images", QUICK)
        results = json.loads(Path("out/results.json").read_text())["results"]
        runs.append((results[0]["intervals"], set(pd.read_csv("out/predictions.csv")["group"])))
    for metric, interval in runs[0][0].items():
        assert runs[1][0][metric] == pytest.approx(interval)
    assert not runs[0][1] & runs[1][1]


@pytest.mark.parametrize("marked", ["NO", "YES"])
def test_an_image_with_burnt_in_text_is_never_shown(run, marked):
    write_studies("scans", BurnedInAnnotation=marked)
    run("evaluate scans", QUICK)
    run("train scans", QUICK)
    run("predict model.fk scans/benign/p0/s0/0.dcm --explain")
    run("segment scans/benign/p0 --stages --view3d", status=int(marked == "YES"))
    drawn = [
        re.search("data:image/jpeg", Path("out/report.html").read_text()),
        *(list(Path().glob(p)) for p in ("*-explained/*", "masks/overlays/*", "masks/stages/*")),
        list(Path("masks").glob("*.html")),
    ]
    assert [bool(each) for each in drawn] == [marked == "NO"] * 5
