"""The lungs of whole, partial and sick chests, and what is said of those that were not searched."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from benchmarks import edits
from featurekit import detect
from featurekit._core.shipped import LUNG_FINDER
from featurekit.datasets import Volume, read_mask, read_volume, write_volume
from featurekit.detection import find_lungs
from featurekit.detection._chest import Chest
from featurekit.detection._grids import resampled
from featurekit.detection._limits import limits_of
from featurekit.detection._lungs import Lungs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scan(chests):
    return chests.scans["chest-000"]


@pytest.fixture(scope="module")
def lungs(scan):
    """By a threshold, which is exact enough in a phantom: the air that the body encloses."""
    pieces, _ = ndimage.label(scan.array < -450)
    air = (pieces > 0) & ~np.isin(pieces, pieces[:, [0, -1]])
    inside = np.array([ndimage.binary_fill_holes(plane) for plane in air])
    return (inside * np.where(np.arange(air.shape[2]) < 130, 1, 2)).astype(np.uint8)


def limits(scan):
    return "; ".join(limits_of(Chest.of(scan, Lungs.of(scan, LUNG_FINDER))))


@pytest.mark.parametrize("edit", edits.EDITS)
def test_each_lung_is_found_on_its_own_side(scan, lungs, edit):
    edited, truth = edits.EDITS[edit](scan, lungs)
    found = find_lungs(edited)
    for side in np.unique(truth)[1:]:
        assert np.mean(found[truth == side] == side) > 0.88
    assert np.count_nonzero(found) < 1.25 * np.count_nonzero(truth)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("as it is", "^$"),
        ("100 HU of noise", "^$"),
        ("the lungs cut out", "^$"),
        ("the right side only", "the left lung.* was not searched"),
        ("the left side only", "the right lung.* was not searched"),
        (
            "80 mm of its height",
            r"cut off at the bottom and the top.* roughly [3-6]0% .* out of view",
        ),
        ("dense backs", r"[1-4]\d% of the right lung is too dense.*[1-4]\d% of the left"),
        ("upside down", "upside down"),
        ("lying on one side", "lie on one side"),
    ],
)
def test_what_was_not_searched_is_said(scan, lungs, edit, words):
    assert re.search(words, limits(edits.EDITS[edit](scan, lungs)[0]))


def test_a_narrow_field_is_said(scan, lungs):
    assert "edge of the field" in limits(edits.small_field(scan, lungs, 160)[0])


def test_an_impossible_size_is_said(scan):
    assert "as no adult's are" in limits(Volume(scan.array, scan.affine @ np.diag([0.5, 1, 1, 1])))
    with pytest.raises(ValueError, match="correct the size of its voxels"):
        find_lungs(Volume(scan.array, scan.affine * [[10], [10], [10], [1]]))


def test_a_table_is_no_lung(scan, lungs):
    array = np.pad(scan.array, [(0, 0), (0, 40), (0, 0)], constant_values=-1000)
    array[:, 183:215], array[:, 185:213, 2:-2] = 100, -900
    assert not find_lungs(replace(scan, array=array))[:, 180:].any()


@pytest.mark.parametrize(("edit", "side"), [(edits.right_only, "right"), (edits.left_only, "left")])
def test_a_finding_in_the_only_lung_has_its_side(chests, edit, side):
    scan = chests.scans["chest-001"]
    found = detect(edit(scan, find_lungs(scan))[0])
    assert set(found.nodules["side"]) == {side} and found.scans["status"][0] == "limited"
    assert all(each.place.startswith(side) for each in found.examined[0].findings)


def test_sides_and_thirds_are_those_of_the_marks(chests, found):
    for (_, row), finding in zip(
        found.nodules.loc[[0]].iterrows(), found.examined[0].findings, strict=False
    ):
        assert row["side"] == ("right" if row["x_mm"] < 0 else "left")
        height = chests.scans["chest-000"].to_index(finding.point)[0]
        assert row["slice"] == round(height)
        assert {"lower": height < 42, "middle": 33 < height < 70, "upper": height > 60}[
            finding.third
        ]


def test_a_mask_of_lobes_takes_the_place_of_the_network(scan, lungs, chests, tmp_path):
    """This one leaves out the left lung, and has a coarser grid."""
    lobes = np.where(lungs == 1, np.digitize(np.arange(len(lungs)), [35, 60])[:, None, None] + 3, 0)
    coarse = Volume(lobes[:, ::2, ::2].astype(np.uint8), scan.affine @ np.diag([1, 2, 2, 1]))
    write_volume(coarse, tmp_path / "lobes" / "one.nii.gz")
    write_volume(scan, tmp_path / "scans" / "one.nii.gz")
    found = detect(tmp_path / "scans", lungs=tmp_path / "lobes")
    assert set(found.nodules["side"]) == {"right"} and "left lung" in found.scans["note"][0]
    assert (
        found.nodules["lobe"].tolist()
        == (np.digitize(found.nodules["slice"], [35, 60]) + 3).tolist()
    )
    assert not found.examined[0].lungs().array[..., 135:].any()

    write_volume(scan, tmp_path / "scans" / "two.nii.gz")
    with pytest.raises(ValueError, match=r"has no mask for .*two"):
        detect(tmp_path / "scans", lungs=tmp_path / "lobes")
    with pytest.raises(ValueError, match="is one mask, and there are 2 scans"):
        detect(tmp_path / "scans", lungs=tmp_path / "lobes" / "one.nii.gz")


def test_the_lungs_that_were_searched_are_written(found, scan, tmp_path):
    found.save(tmp_path)
    table = pd.read_csv(tmp_path / "scans.csv")
    written = find_lungs(scan)
    np.testing.assert_array_equal(found.examined[0].lungs().array, written)
    assert (tmp_path / table["lungs"][0]).is_file()
    assert table["searched_litres"][0] == pytest.approx((written > 0).sum() * 2e-6, rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_resampling_keeps_each_value_in_its_place(seed):
    rng = np.random.default_rng(seed)
    scan = Volume.from_spacing(
        np.zeros((30, 50, 60)), tuple(rng.uniform(0.6, 4, 3)), tuple(rng.normal(0, 99, 3))
    )
    slope, middle = rng.normal(size=3), scan.to_patient([15, 25, 30])

    def ramp(volume):
        indices = np.moveaxis(np.indices(volume.array.shape), 0, -1)
        return (volume.to_patient(indices) - middle) @ slope

    even = resampled(replace(scan, array=ramp(scan)), 2)
    assert even.spacing == pytest.approx((2, 2, 2))
    np.testing.assert_allclose(even.array[3:-3, 3:-3, 3:-3], ramp(even)[3:-3, 3:-3, 3:-3], atol=0.4)


def test_real_lungs_agree_with_a_radiotherapists(real_data):
    scan = read_volume(real_data / "scans/lung1-001/ct")
    outlines = real_data / "scans/lung1-001/rtstruct.dcm"
    found = find_lungs(scan) * ~read_mask(outlines, scan, "GTV-1")  # They leave the tumour out.
    for side, name in ((1, "Lung-Right"), (2, "Lung-Left")):
        truth = read_mask(outlines, scan, name)
        assert 2 * (truth & (found == side)).sum() / (truth.sum() + (found == side).sum()) > 0.94
