"""`follow` and `remeasure`, on a synthetic chest that was scanned twice."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from featurekit import detect, follow, remeasure
from featurekit.cli import main
from featurekit.datasets import (
    Volume,
    load_lesions,
    make_follow_up,
    read_labels,
    read_volume,
    write_volume,
)
from tests.detection.test_exports import save_series

pytestmark = pytest.mark.slow

POINT = ["x_mm", "y_mm", "z_mm"]
EARLIER = [f"earlier_{name}" for name in POINT]


def run(*words):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, words)))
    return stop.value.code


def at_truth(nodules, truth):
    """The row of each true nodule."""
    gaps = np.linalg.norm(truth[POINT].to_numpy()[:, None] - nodules[POINT].to_numpy(), axis=2)
    assert (np.sum(gaps < 3, axis=1) == 1).all()
    return nodules.iloc[np.nanargmin(gaps, axis=1)].reset_index(drop=True)


@pytest.fixture(scope="module")
def scans():
    return make_follow_up()


@pytest.fixture(scope="module")
def folder(scans, tmp_path_factory):
    """Both scans as DICOM, with what the command made of them in growth/."""
    path = tmp_path_factory.mktemp("follow")
    for number, (name, date) in enumerate({"earlier": "20310417", "later": "20320416"}.items()):
        tags = {"StudyDate": date, "StudyInstanceUID": f"2.25.{number + 1}"}
        save_series(path / name, getattr(scans, name), number, PatientName="Roe^Jo", **tags)
    assert run("follow", path / "earlier", path / "later", "--out", path / "growth") == 0
    return path


def clicks(scans, folder, name, rows):
    """A manifest of some of the true nodules of one scan."""
    points = scans.truth.loc[rows, EARLIER if name == "earlier" else POINT]
    return points.set_axis(POINT, axis=1).assign(path=str(folder / name))


def test_each_nodule_gets_its_status_its_sizes_and_its_doubling_time(scans, folder):
    table = pd.read_csv(folder / "growth/growth.csv")
    rows, truth = at_truth(table, scans.truth), scans.truth
    assert rows["status"].tolist() == truth["status"].tolist()
    for name in ("volume_mm3", "earlier_volume_mm3"):
        np.testing.assert_allclose(rows[name].fillna(0), truth[name], rtol=0.06)
    np.testing.assert_allclose(rows[EARLIER], truth[EARLIER], atol=2)
    grown = rows.iloc[0]
    assert grown["days"] == 365 and grown["doubling_days"] == pytest.approx(365, rel=0.1)
    assert grown["doubling_days_low"] < 365 < grown["doubling_days_high"]
    assert rows["calcified"][3:].tolist() == [False, True]
    # The detector's false findings are vessels, which have not changed.
    assert table["status"].isin(["grown", "new", "gone", "shrunk"]).sum() == 3


def test_no_date_or_identity_reaches_an_output(folder):
    for path in (folder / "growth").rglob("*.*"):
        text = path.name + (path.read_text() if path.suffix != ".gz" else "")
        text = "".join(part.partition('"')[2] for part in f'"{text}'.split("base64,"))
        assert not any(
            word in text for word in ("secret", "Roe", "20310", "20320", "2031-", "2032-")
        )


def test_the_page_doubts_the_density_of_nodules_under_two_slices_tall(scans, folder, tmp_path):
    def n_doubted(folder):
        return (folder / "report.html").read_text().count("under two slices tall")

    assert n_doubted(folder / "growth") == 0
    step = round(6 / scans.later.spacing[0])
    affine = scans.later.affine * [step, 1, 1, 1]
    thick = Volume(ndimage.uniform_filter1d(scans.later.array, step, axis=0)[::step], affine)
    found = detect(thick)
    found.save(tmp_path)
    diameters = pd.concat([found.nodules, found.lesser])["mean_diameter_mm"]
    assert n_doubted(tmp_path) == np.sum(diameters < 2 * thick.spacing[0]) > 0


def test_growth_csv_is_a_manifest_of_the_later_scan(folder):
    table, data = (
        pd.read_csv(folder / "growth/growth.csv"),
        load_lesions(folder / "growth/growth.csv", labelled=False),
    )
    assert [lesion.has_mask for lesion in data.images.slices] == table["mask"].notna().tolist()
    assert all(each.patch().is_outline for each in data.images.slices if each.has_mask)


def test_a_folder_with_other_results_or_with_corrections_is_not_replaced(scans, folder, tmp_path):
    given = [clicks(scans, folder, name, [0]) for name in ("later", "earlier")]
    swapped = follow(*given, days=1)
    assert swapped.nodules["status"].tolist() == ["shrunk"]
    assert "the later scan is the older" in swapped.pairs["note"][0]
    with pytest.raises(ValueError, match="holds the results of 1 other pair"):
        swapped.save(folder / "growth")
    assert run("remeasure", folder / "growth", "--out", folder / "growth") == 1


def test_given_nodules_are_followed_and_measured_where_only_one_table_has_them(scans, folder):
    growth = follow(
        clicks(scans, folder, "earlier", [2, 3]), clicks(scans, folder, "later", [0, 1])
    )
    rows = at_truth(growth.nodules, scans.truth[:4])
    assert len(growth.nodules) == 4
    assert rows["status"].tolist() == ["grown", "new", "gone", "stable"]
    assert rows["found_in"].tolist() == ["later", "later", "earlier", "earlier"]


def test_a_place_that_is_out_of_view_is_uncertain_and_not_new(scans, folder, tmp_path):
    heights = scans.earlier.to_index(scans.truth[EARLIER].to_numpy())[:, 0]
    lowest, highest = heights.argmin(), heights.argmax()
    write_volume(scans.earlier.crop(np.s_[int(heights[lowest]) + 8 :, :, :]), tmp_path / "part.nii")
    earlier = clicks(scans, folder, "earlier", [highest]).assign(path=tmp_path / "part.nii")
    growth = follow(earlier, clicks(scans, folder, "later", [lowest]), days=365)
    (row,) = growth.nodules.query("found_in == 'later'").to_dict("records")
    assert row["status"] == "uncertain" and "out of view" in row["note"]
    assert growth.pairs["status"].tolist() == ["limited"]
    growth.save(tmp_path / "out")
    assert "Out of view" in (tmp_path / "out/report.html").read_text()


def test_slices_of_another_thickness_are_named_and_the_change_has_its_interval(
    scans, folder, tmp_path, capsys
):
    blurred = ndimage.uniform_filter1d(scans.later.array, 2, axis=0)[::2]
    write_volume(
        Volume(blurred, scans.later.affine @ np.diag([2, 1, 1, 1])), tmp_path / "thick.nii"
    )
    earlier, later, out = tmp_path / "earlier.csv", tmp_path / "later.csv", tmp_path / "out"
    clicks(scans, folder, "earlier", [0]).to_csv(earlier, index=False)
    clicks(scans, folder, "later", [0]).assign(path="thick.nii").to_csv(later, index=False)
    assert run("follow", earlier, later, "--days", 365, "--out", out) == 0

    (pair,) = pd.read_csv(out / "pairs.csv").itertuples()
    assert pair.status == "limited" and "2 mm thick in the earlier scan and 4 mm" in pair.note
    (nodule,) = pd.read_csv(out / "growth.csv").itertuples()
    assert f"to {nodule.change_high:+.0%})" in capsys.readouterr().out


def test_another_person_is_refused_and_the_cohort_goes_on(scans, folder, tmp_path):
    other = make_follow_up(1)
    other.save(tmp_path)
    other.truth[:1][POINT].assign(path="later.nii.gz").to_csv(tmp_path / "other.csv", index=False)
    for name in ("earlier", "later"):
        clicks(scans, folder, name, [0]).to_csv(tmp_path / f"{name}.csv", index=False)
    paths = [tmp_path / f"{name}.csv" for name in ("earlier", "later", "other")]
    growth = follow(pd.DataFrame({"patient": "=<b>", "path": paths, "day": [0, 100, 300]}))
    assert growth.pairs["status"].tolist() == ["ok", "refused"]
    assert "do not look like one person's" in growth.pairs["note"][1]
    assert growth.nodules["doubling_days"].tolist() == pytest.approx([100], rel=0.1)
    growth.save(tmp_path / "out", images=False)
    page = (tmp_path / "out/report.html").read_text()
    assert "=&lt;b&gt;" in page and "<b>" not in page and "base64" not in page
    assert "'=<b>" in (tmp_path / "out/growth.csv").read_text()


def widen(path, scan, number):
    """Correct a mask, as a person would in a viewer. Returns its new volume."""
    labels = read_labels(path, scan)
    labels[ndimage.binary_dilation(labels == number)] = number
    write_volume(Volume(labels, scan.affine), path)
    return np.sum(labels == number) * np.prod(scan.spacing)


def test_corrections_to_growth_are_measured_again(scans, folder):
    copy = shutil.copytree(folder / "growth", folder / "corrected")
    table = at_truth(pd.read_csv(copy / "growth.csv", dtype={"structure": "Int64"}), scans.truth)
    table = table.drop(index=1).assign(reader=["a", "b", "c", "d"])
    table.to_csv(copy / "growth.csv", index=False)
    later, earlier = read_volume(folder / "later"), read_volume(folder / "earlier")
    volumes = [widen(copy / table["mask"][row], later, table["structure"][row]) for row in (0, 3)]
    before = widen(copy / table["earlier_mask"][3], earlier, table["structure"][3])

    rows = at_truth(remeasure(copy).nodules, scans.truth.drop(index=1))
    assert rows["reader"].tolist() == ["a", "b", "c", "d"]
    assert rows["lesion"].astype(int).tolist() == table["lesion"].tolist()
    assert rows["status"][:2].tolist() == ["grown", "gone"]
    assert rows["volume_mm3"][[0, 2, 3]].tolist() == [*volumes, table["volume_mm3"][4]]
    assert rows["change"][0] == pytest.approx(1, abs=0.15) and "only one mask" in rows["note"][0]
    assert rows["change"][2] == pytest.approx(volumes[1] / before - 1, abs=1e-3)


def test_remeasuring_keeps_a_nodule_found_in_one_scan_and_loses_no_row(scans, folder):
    growth = follow(clicks(scans, folder, "earlier", [3]), clicks(scans, folder, "later", [0, 1]))
    growth.save(out := folder / "partly")
    table = pd.read_csv(out / "growth.csv", dtype={"structure": "Int64"})
    table.loc[table["status"] == "new", "earlier_x_mm"] += 10
    added = table.loc[[0], ["path", "earlier_path", "status"]].assign(lesion=9)
    added[POINT] = scans.truth.loc[[4], POINT].to_numpy()
    pd.concat([table, added]).to_csv(out / "growth.csv", index=False)

    again = remeasure(out).nodules.set_index("lesion")
    before = growth.nodules.set_index(growth.nodules["lesion"].astype(str))
    assert set(again.index) == {*before.index, "9"}
    same = ["status", "found_in"]
    assert again.loc[before.index, same].to_numpy().tolist() == before[same].to_numpy().tolist()
    is_noted = again["note"].str.contains("was not used")
    assert again["status"][is_noted].tolist() == ["new"]


def test_corrections_to_findings_are_measured_again_and_followed(scans, folder):
    found = folder / "found"
    assert run("detect", folder / "later", "--out", found) == 0
    table = at_truth(pd.read_csv(found / "nodules.csv"), scans.truth.loc[[4, 0, 3]])
    volume = widen(found / table["mask"][1], read_volume(folder / "later"), table["structure"][1])
    table.loc[2, "mask"] = None
    table.assign(label=["a", "b", "a"]).to_csv(found / "nodules.csv", index=False)
    assert run("remeasure", found, "--out", folder / "checked") == 0

    again = pd.read_csv(folder / "checked/nodules.csv")
    assert again["volume_from"].tolist() == ["density", "mask", "density"]
    expected = [table["volume_mm3"][0], volume, scans.truth["volume_mm3"][3]]
    assert again["volume_mm3"].tolist() == pytest.approx(expected, rel=0.02)
    assert again[["lesion", "nodule_score"]].equals(table[["lesion", "nodule_score"]])
    assert again["label"].tolist() == ["a", "b", "a"] and again["structure"].tolist() == [1, 2, 3]
    assert f"{volume:,.0f} mm³" in (folder / "checked/report.html").read_text()

    # A table whose rows were all deleted still stands for its scan.
    table[:0].to_csv(found / "nodules.csv", index=False)
    growth = follow(clicks(scans, folder, "earlier", [0]), found)
    assert growth.nodules[["status", "found_in"]].to_numpy().tolist() == [["grown", "earlier"]]


def test_a_scan_without_lungs_is_named(scans):
    water = replace(scans.earlier, array=np.zeros_like(scans.earlier.array))
    with pytest.raises(ValueError, match="the earlier scan: no lungs"):
        follow(water, scans.later, days=1)
