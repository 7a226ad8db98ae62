from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from featurekit.datasets import Dataset, load_images, make_phantoms, read_features
from featurekit.preprocessing import LungSegmenter


@pytest.fixture
def data(tmp_path, png):
    png("a.png", "b.png", "c.png")
    (tmp_path / "m.csv").write_text(
        "File,Class,patient,age,code,Site,digest\n"
        "a.png,x,p,61,007,Oslo,d\nb.png,y,q,,8,Bonn,d\nc.png,y,q,70.5,9,Bonn,d\n"
    )
    return load_images(tmp_path / "m.csv")


def test_a_manifests_other_columns_are_kept(data):
    np.testing.assert_array_equal(data.rows["age"], [61, np.nan, 70.5])
    assert data.rows["code"].tolist() == ["007", "8", "9"]
    assert data.rows["label"].tolist() == data.labels.tolist() == ["x", "y", "y"]
    assert "digest" not in data.rows and data.rows["digest.1"].tolist() == ["d"] * 3
    part = data.subset([2, 0])
    assert part.rows["Site"].to_dict() == {0: "Bonn", 1: "Oslo"}
    assert [image[0, 0] for image in part.images] == [2, 0]


def test_a_feature_tables_other_columns_are_kept(tmp_path):
    (tmp_path / "t.csv").write_text("id,label,site,f\na,x,Oslo,1\nb,y,Bonn,2\n")
    table = read_features(tmp_path / "t.csv")
    assert table.rows["site"].tolist() == ["Oslo", "Bonn"]
    assert repr(table) == "<FeatureTable: 2 rows, 2 labels; features: t (1)>"


def test_attributes_and_rows_cannot_disagree(data):
    changed = replace(data, labels=["u", "v", "w"], groups=None)
    assert changed.rows["label"].tolist() == ["u", "v", "w"]
    assert changed.groups is None and "group" not in changed.rows
    assert data.labels.tolist() == ["x", "y", "y"]
    assert replace(data, rows=data.rows.assign(fold=[0, 1, 1])).folds.tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match="read-only"):
        data.labels[0] = "z"
    with pytest.raises(ValueError, match="3 rows, but the labels"):
        replace(data, labels=["u"])
    assert repr(data) == "<Dataset: 3 rows, 2 labels, 2 groups>"


def test_a_dataset_can_be_made_from_arrays_and_a_frame():
    data = Dataset(np.zeros((2, 8, 8), np.uint8), rows=pd.DataFrame({"label": ["a", "b"]}))
    assert (data.labels.tolist(), data.paths.tolist()) == (["a", "b"], ["0", "1"])


@pytest.mark.parametrize("as_arrays", [False, True])
def test_replaced_masks_are_the_ones_that_models_see(as_arrays):
    data = make_phantoms(2, 1, size=64)
    whole = LungSegmenter().transform(data.images)[1]
    nodules = np.array(list(data.nodules)) > 0
    masked = replace(data, masks=nodules if as_arrays else data.nodules)
    seen = LungSegmenter().transform(masked.subset([1]).images)[0]
    np.testing.assert_array_equal(seen, data.images[1] * nodules[1])
    np.testing.assert_array_equal(masked.masks[1] > 0, nodules[1])
    for unmasked in (data, replace(masked, masks=None)):
        np.testing.assert_array_equal(LungSegmenter().transform(unmasked.images)[1], whole)
