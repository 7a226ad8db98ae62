import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from featurekit.datasets import as_images, load_images, make_phantoms
from featurekit.evaluation import audit
from featurekit.evaluation._audit.shortcuts import shortcut_score


@pytest.fixture(scope="module")
def data():
    return make_phantoms(30, 2, size=96)


def by_code(data, **options):
    return {finding.code: finding for finding in audit(data, **options).findings}


def altered(data, rows, change):
    images = list(data.images)
    for row in np.arange(len(data))[rows]:
        images[row] = change(images[row])
    return replace(data, images=as_images(images))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_clean_phantoms_give_no_finding(seed):
    found = audit(make_phantoms(18 + 3 * seed, 3, size=64 + 32 * seed, random_state=seed))
    assert found.findings == []
    assert str(found).splitlines()[0].endswith("with no warnings.")


@pytest.mark.slow
def test_counts_and_where_the_groups_came_from(data):
    found = json.loads(json.dumps(audit(data).to_dict(), allow_nan=False))
    assert (found["n_images"], found["n_groups"], found["group_source"]) == (60, 30, "phantom")
    assert found["classes"]["benign"] == {"slices": 20, "distinct": 20, "groups": 10, "no_lungs": 0}
    assert found["shortcuts"]["size"]["balanced_accuracy"] == pytest.approx(1 / 3)
    given = audit(data, groups=np.arange(60) // 6)
    assert (given.n_groups, given.group_source) == (10, "given")
    assert [finding.code for finding in given.findings] == ["mixed_groups"]


def test_unlabelled_data_without_groups():
    data = replace(make_phantoms(3, 4).subset([*range(12), 0]), labels=None, groups=None)
    found = audit(data)
    assert (found.n_groups, found.group_source, found.classes) == (3, "inferred", {})
    assert [(finding.code, finding.rows) for finding in found.findings] == [
        ("exact_duplicates", [0, 12])
    ]
    assert "3 groups (inferred)" in str(found) and "1 exact duplicate," in str(found)


@pytest.mark.slow
def test_copies_across_labels_groups_and_splits(data):
    copied = altered(data, [2], lambda _: data.images[0][:, ::-1])
    splits = np.where(np.arange(60) % 10 < 2, "test", "train")
    found = by_code(replace(copied, splits=splits))
    across = [f"duplicates_across_{what}" for what in ("labels", "groups", "splits")]
    assert {code: finding.rows for code, finding in found.items()} == {
        code: [0, 2] for code in ["near_duplicates", *across]
    }
    assert data.paths[2] in found["duplicates_across_labels"].text


def test_a_neighbouring_slice_under_another_label(data):
    neighbour = data.images[0]
    neighbour[46:49, 46:49] -= 25
    found = by_code(altered(data, [2], lambda _: neighbour))
    assert {code: finding.rows for code, finding in found.items()} == {
        "lookalikes_across_labels": [0, 2]
    }


@pytest.mark.slow
def test_a_split_that_cuts_a_patient_or_lacks_a_class(data):
    found = by_code(replace(data, splits=np.where(np.arange(60) < 3, "test", "train")))
    assert found["groups_across_splits"].rows == [2, 3]
    assert "no slice of 'normal'" in found["missing_classes"].text
    assert "groups_across_folds" in by_code(replace(data, folds=np.array(["0", "1"] * 30)))


@pytest.mark.slow
def test_a_size_that_only_a_few_patients_of_one_class_have(data):
    def widen(image):
        return cv2.resize(image, (120, 96))

    rows = np.flatnonzero(data.labels == "malignant")[:8]
    finding = by_code(altered(data, rows, widen))["size_shortcut"]
    assert "8 of the 8 slices that are not 96×96 are 'malignant'" in finding.text
    assert finding.rows == rows.tolist()
    assert not by_code(altered(data, slice(12), widen))


@pytest.mark.slow
def test_format_and_window_shortcuts(data):
    normal = data.labels == "normal"
    paths = np.where(normal, np.char.replace(data.paths, ".png", ".JPEG"), data.paths)
    assert list(by_code(replace(data, paths=paths))) == ["format_shortcut"]
    found = by_code(altered(data, normal, lambda image: image // 2))
    assert set(found) == {"intensity_shortcut", "window_shortcut"}
    assert found["window_shortcut"].rows == np.flatnonzero(normal).tolist()


@pytest.mark.slow
def test_a_trait_of_the_patient_alone_is_rarely_called_a_shortcut():
    rng, groups = np.random.default_rng(0), np.arange(120) // 4
    traits = [rng.normal(size=(30, 2))[groups] for _ in range(100)]
    assert sum(shortcut_score(t, groups % 3, groups)["beyond_chance"] for t in traits) <= 2


@pytest.mark.slow
def test_failed_segmentations_warn_only_if_they_follow_the_class(data):
    def fill(image):
        return cv2.ellipse(image, (48, 45), (40, 28), 0, 0, 360, 185, -1)

    assert by_code(altered(data, [0, 2, 4], fill))["no_lungs"].level == "note"
    rows = np.flatnonzero(data.labels == "benign")[::2]
    finding = by_code(altered(data, rows, fill))["segmentation_shortcut"]
    assert finding.rows == rows.tolist() and "(10 of class 'benign')" in finding.text


def test_small_and_lopsided_data_get_notes(data):
    lopsided = data.subset((data.labels == "normal") | (np.arange(60) < 2))
    assert set(by_code(lopsided)) == {"few_groups", "imbalance"}
    assert audit(data.subset([0])).shortcuts == {}


def test_bad_input_is_named(data):
    with pytest.raises(FileNotFoundError, match="scans"):
        audit("scans/")
    with pytest.raises(ValueError, match="60 rows, but the groups"):
        audit(data, groups=[1, 2])
    with pytest.raises(ValueError, match="row 59"):
        audit(data, groups=[1] * 59 + [None])


@pytest.mark.slow
def test_the_known_traits_of_iq_oth_nccd(real_data):
    found = by_code(load_images(real_data / "iq-oth-nccd.csv"))
    assert "43 exact duplicates" in found["exact_duplicates"].text
    assert "60 of the 61 slices that are not 512×512" in found["size_shortcut"].text
    assert "Bengin case (34)" in found["lookalikes_across_labels"].text
    assert "Normal case (87)" in found["lookalikes_across_labels"].text
    assert "2 of the 72 groups" in found["mixed_groups"].text


@pytest.mark.slow
def test_the_known_traits_of_chest_ct(real_data):
    found = by_code(load_images(real_data / "chest-ct.csv"))
    assert "153 exact duplicates" in found["exact_duplicates"].text
    assert "215 of class 'normal' hold 66 distinct" in found["exact_duplicates"].text
    assert "22 pictures" in found["duplicates_across_splits"].text
    assert "1 picture," in found["duplicates_across_labels"].text
    assert "'normal'" in found["window_shortcut"].text
    assert "folder_names" in found
