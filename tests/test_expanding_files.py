"""Small files that would take much memory."""

import gzip
import io
import json
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import nibabel
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import pytest
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier

from featurekit import load_metadata, load_model, save_model
from featurekit.datasets import load_images, read_features, read_image
from featurekit.tables import read_table

CASES = Path(__file__).parent / "fixtures" / "input-cases"
ROWS = [["id", "label", "size"], ["p", "a", 1.5], ["q", "b", 2]]
VOLUME = nibabel.Nifti1Image(np.arange(48, dtype=np.uint8).reshape(4, 4, 3), np.eye(4))


def assert_refused(read, path):
    with pytest.raises(ValueError, match=f"{path.name}.*over the limit"):
        read(path)


def repack(path, changes, declared=None, method=zipfile.ZIP_DEFLATED):
    """Change an archive's members, or only the sizes that it declares for them."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
        for name, size in (declared or {}).items():
            archive.getinfo(name).file_size = size


def workbook(path, cells):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


@pytest.mark.parametrize("place", ["A200000", "XFD300"])
@pytest.mark.slow
def test_a_stray_space_in_a_workbook_costs_no_memory(place, tmp_path):
    read_features(workbook(tmp_path / "plain.xlsx", {}))
    path = workbook(tmp_path / "t.xlsx", {place: " "})
    tracemalloc.start()
    table = read_features(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.blocks[0].values.tolist() == [[1.5], [2]]
    assert peak < 10**7


def test_a_workbook_keeps_its_row_numbers_and_an_error_is_no_value(tmp_path):
    path = workbook(tmp_path / "t.xlsx", {"A900": "r", "B900": "a", "C900": "#DIV/0!"})
    assert np.isnan(read_features(path).blocks[0].values[-1, 0])
    assert read_table(path, lambda name: name == "label").index[-1] == 900


@pytest.mark.slow
def test_a_workbook_of_too_much_xml_or_too_many_cells(tmp_path):
    path = workbook(tmp_path / "t.xlsx", {})
    repack(path, {}, {"xl/styles.xml": 60_000_000})
    assert_refused(read_features, path)
    header = {f"{openpyxl.utils.get_column_letter(at)}1": at for at in range(4, 8000)}
    assert_refused(read_features, workbook(path, header | {f"A{n}": n for n in range(4, 5000)}))


def test_a_csv_with_one_endless_line(tmp_path):
    (tmp_path / "t.csv").write_text("label,size\n" + "a,1\n" * 4000 + "," * 9000)
    assert_refused(read_features, tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((15_000, 10_000), "<f4"),
        ((15_000, 10_000), "|u1"),
        ((2, 10**6), "<f4"),
        ((10**9, 0), "<f4"),
    ],
)
def test_an_npz_is_refused_from_its_headers(shape, dtype, tmp_path):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    np.savez(path := tmp_path / "t.npz", y=[0, 1])
    repack(path, {"X.npy": buffer.getvalue()})
    assert_refused(read_features, path)


def test_an_npz_whose_declared_size_would_not_hold(tmp_path):
    np.savez(path := tmp_path / "t.npz", X=np.eye(2), y=[0, 1])
    repack(path, {}, method=zipfile.ZIP_BZIP2)
    with pytest.raises(ValueError, match="another method than Deflate"):
        read_features(path)


@pytest.mark.slow
def test_sparse_features_that_compress_well_load(tmp_path):
    X = np.eye(2000, dtype=np.float32)
    np.savez_compressed(path := tmp_path / "t.npz", X=X, y=np.arange(2000) % 2)
    assert X.nbytes > 300 * path.stat().st_size
    np.testing.assert_array_equal(read_features(path).blocks[0].values, X)


@pytest.mark.slow
def test_parquet_of_one_repeated_number(tmp_path):
    zeros = pa.array(np.zeros(500_000))
    pq.write_table(pa.table({f"f{n}": zeros for n in range(130)}), tmp_path / "t.parquet")
    assert_refused(read_features, tmp_path / "t.parquet")


@pytest.mark.parametrize("is_category", [False, True])
@pytest.mark.slow
def test_parquet_of_one_repeated_text(is_category, tmp_path):
    notes = pa.DictionaryArray.from_arrays(np.zeros(30_000, np.int32), ["a" * 20_000])
    pq.write_table(pa.table({"note": notes}), tmp_path / "t.parquet", store_schema=is_category)
    assert_refused(read_features, tmp_path / "t.parquet")


def test_parquet_with_categories_loads(tmp_path):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"label": "category"})
    frame.to_parquet(tmp_path / "t.parquet")
    assert read_features(tmp_path / "t.parquet").labels.tolist() == ["a", "b"]


def test_a_nifti_with_a_long_tail_or_header_or_too_many_bytes(tmp_path):
    path, whole = tmp_path / "scan.nii.gz", VOLUME.to_bytes()
    path.write_bytes(gzip.compress(whole + bytes(1000)))
    assert len(load_images(path)) == 3
    for data in (
        whole + bytes(2**25),
        whole[:108] + struct.pack("<f", 2**32) + whole[112:],  # The offset of the voxels
        whole[:42] + struct.pack("<3h", *[1024] * 3) + whole[48:70] + b"\x40\0\x40\0" + whole[74:],
    ):
        path.write_bytes(gzip.compress(data, 1))
        assert_refused(load_images, path)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_a_big_endian_nifti_with_an_extension_is_read_as_a_plain_one(kind, tmp_path):
    image = kind(VOLUME.dataobj, np.eye(4), kind.header_class(endianness=">"), dtype=np.int16)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"a note" * 200))
    nibabel.save(image, tmp_path / "odd.nii.gz")
    nibabel.save(VOLUME, tmp_path / "plain.nii")
    odd, plain = (load_images(tmp_path / name).images for name in ("odd.nii.gz", "plain.nii"))
    assert odd.digests == plain.digests


@pytest.mark.slow
def test_a_deflated_dicom(tmp_path):
    data, path = pydicom.dcmread(CASES / "signed.dcm"), tmp_path / "a.dcm"
    data.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    data.save_as(path, enforce_file_format=True)
    np.testing.assert_array_equal(read_image(path), read_image(CASES / "signed.dcm"))
    start = path.read_bytes()[: 144 + struct.unpack_from("<I", path.read_bytes(), 140)[0]]
    stream = zlib.compressobj(wbits=-15)
    zeros = stream.compress(bytes(10**7)) + stream.flush(zlib.Z_FULL_FLUSH)
    path.write_bytes(start + zeros * 55)
    assert_refused(read_image, path)


@pytest.fixture
def model(tmp_path):
    save_model(KNeighborsClassifier(1).fit(np.eye(2), [0, 1]), tmp_path / "model.fk")
    return tmp_path / "model.fk"


def member(path, suffix):
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith(suffix))
        return name, archive.read(name)


@pytest.mark.parametrize("load", [load_model, load_metadata])
@pytest.mark.parametrize(
    ("suffix", "size"), [(".npy", 6e8), ("schema.json", 6e7), ("featurekit.json", 6e7)]
)
def test_a_model_that_declares_too_much(load, suffix, size, model):
    repack(model, {}, {member(model, suffix)[0]: int(size)})
    assert_refused(load, model)


def add_attributes(path, count, node, content):
    """Give the model ``count`` more attributes, which are all built from one new member."""
    schema = json.loads(member(path, "schema.json")[1])
    schema["content"]["content"] |= {f"more{n}": node | {"file": "more"} for n in range(count)}
    repack(path, {"more": content, "schema.json": json.dumps(schema)})


def test_a_model_whose_sparse_matrix_declares_too_much(model, tmp_path):
    sparse.save_npz(inner := tmp_path / "inner.npz", sparse.eye(2))
    repack(inner, {}, {"data.npy": 600_000_000})
    node = {"__class__": "dtype", "__module__": "numpy", "__loader__": "SparseMatrixNode"}
    add_attributes(model, 1, node | {"type": "scipy"}, inner.read_bytes())
    assert_refused(load_model, model)


def test_a_model_that_builds_many_arrays_from_one_member(model):
    np.save(buffer := io.BytesIO(), np.zeros(10**6))
    node = {"__class__": "ndarray", "__module__": "numpy", "__loader__": "NdArrayNode"}
    add_attributes(model, 70, node | {"type": "numpy"}, buffer.getvalue())
    assert_refused(load_model, model)


def test_a_model_that_would_compress_too_well_is_saved_so_that_it_loads(model, monkeypatch):
    monkeypatch.setattr("featurekit.persistence._file.MARKUP", 10**5)
    monkeypatch.setattr("featurekit._core.expansion.limit.__defaults__", (10**5,))
    save_model(KNeighborsClassifier(1).fit(np.zeros((2, 10**5)), [0, 1]), model)
    assert load_model(model).n_features_in_ == 10**5


@pytest.mark.parametrize("suffix", [".npy", "schema.json", "featurekit.json", "styles.xml"])
@pytest.mark.slow
def test_a_member_that_holds_more_than_it_declares(suffix, model, tmp_path):
    path, load = model, load_model
    if suffix.endswith(".xml"):
        path, load = workbook(tmp_path / "t.xlsx", {}), read_features
    name, content = member(path, suffix)
    repack(path, {name: content + bytes(40_000_000)}, {name: len(content)})
    tracemalloc.start()
    with pytest.raises(ValueError, match="damaged"):
        load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7
