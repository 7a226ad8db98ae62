"""Reading a whole chest, against SimpleITK; and the memory that a hundred of them take."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from benchmarks._tables import in_fresh_process, timed
from featurekit.datasets import load_images, load_lesions, read_volume

SCAN = "scans/lung1-001"


def with_simpleitk(folder: Path) -> np.ndarray:
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(names))


def run(data: Path | None, quick: bool) -> Iterator[dict[str, Any]]:
    if data is None:
        raise SystemExit("scans needs --data")
    folder, ours, peer = data / SCAN / "ct", [], []
    for _ in range(1 if quick else 7):
        volume, seconds = timed(read_volume, folder)
        array, peer_seconds = timed(with_simpleitk, folder)
        np.testing.assert_array_equal(volume.array, array)
        ours.append(seconds)
        peer.append(peer_seconds)
    yield {
        "work": f"`read_volume`, {len(array)} DICOM slices",
        "ours_s": np.median(ours),
        "peer": "SimpleITK's series reader",
        "peer_s": np.median(peer),
        "agreement": "equal",
    }


def count_rows(manifest: Path, as_lesions: bool) -> tuple[int, float]:
    data, seconds = timed(load_lesions if as_lesions else load_images, manifest)
    return len(data), seconds


def scale(data: Path | None, quick: bool) -> Iterator[dict[str, Any]]:
    if data is None:
        return
    scan, count = (data / SCAN).absolute(), 2 if quick else 100
    with tempfile.TemporaryDirectory() as work:
        for number in range(count):
            Path(work, f"{number}").symlink_to(scan / "ct")
        for unit, header, cells in (
            ("slices", "", ""),
            ("lesions", ",mask,structure", f",{scan}/rtstruct.dcm,GTV-1"),
        ):
            lines = [f"path,label,patient{header}", *(f"{n},a,p{n}{cells}" for n in range(count))]
            (manifest := Path(work, "scans.csv")).write_text("\n".join(lines))
            (rows, seconds), peak = in_fresh_process(count_rows, manifest, unit == "lesions")
            work_done = f"loading {count} chests as {unit}"
            yield {"work": work_done, "seconds": seconds, "peak_gb": peak, "note": f"{rows} rows"}
