"""The list of whole scans that `detect` works through."""

import numpy as np
import pytest

from featurekit.datasets import list_scans, read_volume
from tests.told import logged


@pytest.mark.parametrize("number", [2, None])
@pytest.mark.slow
def test_series_that_share_a_folder_and_a_number_are_told_apart(series, tmp_path, number):
    (flat := tmp_path / "flat").mkdir()
    for hu in (-800, 40):
        folder = series(f"{hu}", np.full((6, 16, 16), hu), SeriesNumber=number, PatientID=f"p{hu}")
        for file in folder.iterdir():
            file.rename(flat / f"{hu}-{file.name}")

    scans = list_scans([flat, flat])

    assert [scan.read().array.mean() for scan in scans] == [40, -800]
    assert [read_volume(s.path, series=s.series).array.mean() for s in scans] == [40, -800]


def test_a_missing_slice_is_filled_and_noted(series, caplog):
    places = [0, 1, 2, 3, 4, 6, 7]
    folder = series("gap", np.ones((7, 16, 16)) * np.c_[places][:, None] * 10, places=places)

    (scan,) = list_scans(folder)
    volume = scan.read()

    assert volume.spacing[0] == 2
    assert volume.array[:, 0, 0].tolist() == [0, 10, 20, 30, 40, 40, 60, 70]
    assert "4 mm" in logged(caplog, "uneven_slices")[0]
