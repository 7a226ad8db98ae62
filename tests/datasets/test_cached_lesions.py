"""With a cache, an unchanged scan is not decoded to load it, and a changed one always is."""

import os
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK

from featurekit.datasets import load_lesions
from featurekit.datasets._formats.voxels import VoxelFile
from featurekit.datasets._lesions import files
from featurekit.datasets._lesions.files import _to_json
from tests.datasets.test_lesions import scan
from tests.told import codes, message

HU, LABELS, AFFINE = scan()
POINT = "label,x_mm,y_mm,z_mm,path", "a,-20,30,112,"


def overwrite(path, array):
    """Neither the size nor the time tells."""
    if path.suffix == ".nii":
        nibabel.save(nibabel.Nifti1Image(array, AFFINE), path)
    else:
        image = SimpleITK.GetImageFromArray(array.T)
        image.SetSpacing((1, 1, 2))
        image.SetOrigin((-80, -40, 80))
        SimpleITK.WriteImage(image, path)
    for each in path.parent.glob(f"{path.stem}.*"):
        os.utime(each, (1, 1))


@pytest.fixture
def load(tmp_path):
    overwrite(tmp_path / "ct.nii", HU)
    overwrite(tmp_path / "mask.nii", LABELS)

    def load(*lines, memory=tmp_path / "cache", **options):
        (tmp_path / "m.csv").write_text("\n".join(lines))
        return load_lesions(tmp_path / "m.csv", memory=memory, **options)

    return load


@pytest.fixture
def decoded(monkeypatch):
    names, by_number = [], VoxelFile._by_number
    monkeypatch.setattr(
        VoxelFile, "_by_number", lambda file: names.append(file._path.name) or by_number(file)
    )
    return names


@pytest.mark.slow
def test_a_second_load_decodes_nothing_and_says_the_same(load, decoded, tmp_path, monkeypatch):
    lines = (
        "path,label,mask,x_mm,y_mm,z_mm",
        "ct.nii,a,,25,10,136",
        "ct.nii,a,mask.nii,25,10,130",  # Its mask covers the row above.
        "ct.nii,b,,20,-30,112",
    )
    plain = load(*lines, memory=None)
    assert "lesions_at_one_place" in codes(plain)
    assert "(RAS)" in message(plain, "points_miss").text
    load(*lines)
    decoded.clear()
    cached = load(*lines)
    assert not decoded
    pd.testing.assert_frame_equal(cached.rows, plain.rows)
    assert (cached.settings, cached.images.digests) == (plain.settings, plain.images.digests)
    assert not any(b"ct.nii" in path.read_bytes() for path in tmp_path.rglob("*.entry"))

    expected = list(plain.images)
    monkeypatch.setattr(os, "getpid", lambda: -2)  # A new process has no patches.
    np.testing.assert_array_equal(list(cached.images), expected)
    assert decoded.count("ct.nii") == 1


@pytest.mark.parametrize("name", ["ct.nii", "ct.mha", "ct.mhd", "ct.nrrd", "ct.nhdr"])
@pytest.mark.slow
def test_a_rewritten_scan_is_not_served_stale(load, decoded, tmp_path, name):
    lines = POINT[0], POINT[1] + name
    for brighter in (0, 7):
        overwrite(tmp_path / name, HU + np.int16(brighter))
        assert load(*lines).images.slices[0].patch().volume.array.max() == 50 + brighter
    decoded.clear()
    load(*lines)
    assert bool(decoded) == name.endswith(("mhd", "nhdr"))


@pytest.mark.slow
def test_nor_is_a_rewritten_mask_or_another_location(load, tmp_path):
    for labels, value in ((LABELS, 1), (LABELS, 2), ((3 - LABELS) % 3, 2)):
        overwrite(tmp_path / "mask.nii", labels)
        data = load("path,label,mask,structure", f"ct.nii,a,mask.nii,{value}")
        assert data.images.slices[0].patch().mask.sum() == (labels == value).sum()


def test_a_scan_that_changes_as_it_is_read_leaves_no_entry(load, tmp_path, monkeypatch):
    def changed_first(*arguments):
        overwrite(tmp_path / "ct.nii", HU + np.int16(7))
        return cut(*arguments)

    cut = files.Source._cut
    monkeypatch.setattr(files.Source, "_cut", changed_first)
    load(POINT[0], POINT[1] + "ct.nii")
    assert not list(tmp_path.rglob("*.entry"))


@pytest.mark.slow
def test_an_entry_of_a_decoder_that_gave_other_pixels_fails_once(load, tmp_path):
    lines = POINT[0], POINT[1] + "ct.nii"
    lesion = load(*lines).images.slices[0]
    source, (cut,) = lesion._source, lesion._source.cuts()
    source.cache.save(source._key(), {"cuts": _to_json([replace(cut, patch_digest="other")])})
    with pytest.raises(ValueError, match="run again"):
        load(*lines).images[0]
    np.testing.assert_array_equal(load(*lines).images[0], lesion.load())


def test_a_refusal_is_repeated_and_never_stored(load, tmp_path):
    for _ in range(2):
        with pytest.raises(ValueError, match=r"row 2.*outside"):
            load(POINT[0], "a,900,0,0,ct.nii")
    assert not list(tmp_path.rglob("*.entry"))
