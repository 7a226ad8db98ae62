"""How well ``infer_groups`` recovers known patients: the tables of docs/audit.md.

    python -m benchmarks.groups [--data DATA] [--large]

DATA is the folder that FEATUREKIT_DATA names for the tests. --large adds 20,000 phantom slices.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from sklearn.metrics.cluster import pair_confusion_matrix

from benchmarks._tables import in_fresh_process
from featurekit.datasets import as_images, infer_groups, load_images, make_phantoms


def scores(truth: Any, found: np.ndarray) -> str:
    """The number of groups, the largest, and pair recall and precision where they are defined."""
    cells = [f"{len(set(found)):,}", f"{np.bincount(found).max():,}", "", ""]
    if truth is not None and (pairs := pair_confusion_matrix(truth, found))[1].any():
        cells[2:] = [f"{pairs[1, 1] / max(1, total.sum()):.2f}" for total in (pairs[1], pairs.T[1])]
    return " | ".join(cells)


def numbered(images: Sequence[np.ndarray]) -> np.ndarray:
    """The groups of the images as files that are numbered straight through."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/img_{row}.png" for row in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            cv2.imwrite(path, image)
        return infer_groups(paths)


def phantoms(*counts: int, size: int = 256) -> str:
    data = make_phantoms(*counts, size=size, random_state=11)
    return scores(data.groups, infer_groups(data.images))


def real_sets(data: Path) -> Iterator[str]:
    series = load_images(data / "dicom", labelled=False)
    strangers = sorted((data / "lung-masks/images").iterdir())
    sets = {"dicom": (series.images, series.groups), "lung-masks": (strangers, None)}
    for name, column in {"lidc-2d": "patient", "iq-oth-nccd": "group", "chest-ct": ""}.items():
        table = pd.read_csv(data / f"{name}.csv")
        sets[name] = [data / path for path in table["path"]], table.get(column)
    for name, (images, truth) in sets.items():
        yield f"{name} | {scores(truth, infer_groups(images))}"
        yield f"{name}, as arrays | {scores(truth, infer_groups(list(as_images(images))))}"
    yield f"lung-masks, numbered | {scores(None, numbered(list(as_images(strangers))))}"


def thinned_series(data: Path) -> Iterator[str]:
    """Two real series among 53 strangers: each one's pair recall, and the strangers' groups."""
    strangers = list(as_images(sorted((data / "lung-masks/images").iterdir())))
    whole = [load_images(data / f"scans/{name}/ct").images for name in ("lung1-001", "ibsi")]
    rng = np.random.default_rng(0)
    kept = {f"every {step}": [scan[::step] for scan in whole] for step in (1, 3, 5, 10)}
    kept["a random fifth"] = [scan[rng.permutation(len(scan)) < len(scan) / 5] for scan in whole]
    for name, scans in kept.items():
        images, cells = [*scans[0], *scans[1], *strangers], []
        for found in (infer_groups(images), numbered(images)):
            *parts, rest = np.split(found, np.cumsum([len(scan) for scan in scans]))
            recalls = [((p[:, None] == p).sum() - len(p)) / (len(p) * (len(p) - 1)) for p in parts]
            cells.append(f"{recalls[0]:.2f}, {recalls[1]:.2f} | {len(set(rest))}")
        yield f"{name} | {' | '.join(cells)}"


def lines(data: Path | None, large: bool) -> Iterator[str]:
    yield f"100 × 4 phantoms | {phantoms(100, 4)}"
    yield f"100 × 2 phantoms, 64×64 | {phantoms(100, 2, size=64)}"
    if large:
        cells, peak = in_fresh_process(lambda: phantoms(5000, 4, size=128))
        yield f"5,000 × 4 phantoms, 128×128 | {cells} | {peak:.1f} GB"
    if data is not None:
        yield from real_sets(data)
        yield from thinned_series(data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--large", action="store_true")
    for line in lines(**vars(parser.parse_args())):
        print(f"| {line} |", flush=True)
