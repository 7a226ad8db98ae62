"""The figures of docs/detection.md.

    python -m benchmarks.detection [held-out masses outlines speed] --scans scans.csv \\
        --marks marks.csv --ignore ignore.csv --nodules lidc-3d.csv --masses masses.csv \\
        --all-marked lidc.csv

The tables are those of `python -m training`. masses.csv lists further scans, each of which has one
mass among the marks. lidc.csv lists those of scans.csv in which every nodule is marked.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from featurekit import detect
from featurekit._core.cache import default_location
from featurekit._core.diameter import estimate_diameter
from featurekit._core.lesions import POINT
from featurekit.datasets import list_scans
from featurekit.detection._examine import examine
from featurekit.detection._froc import froc_of
from featurekit.detection._marks import marks_of
from featurekit.detection._studies import studies_of
from featurekit.preprocessing._rays import directions
from training.samples import middle_slice
from training.sources import Sources, detector_of, lessons, outliner_of, patches

FOLDS = 4
SIZES = [0, 6, 10, 20, 30, np.inf]


def held_out(sources: Sources, all_marked: Path) -> None:
    """Scans are left out in folds, and with them the patients whose nodules were pasted in.

    Real nodules and false findings are counted in the scans in which all nodules are marked.
    """
    scans, taught = list_scans(sources.scans), lessons(sources)
    marks = marks_of(scans, sources.marks, sources.ignore)
    studies, counted = studies_of(scans, marks), {scan.patient for scan in list_scans(all_marked)}
    found, pasted = {}, []
    for fold in range(FOLDS):
        others = [own for at, own in enumerate(taught) if at % FOLDS != fold]
        detector = detector_of(others).set_params(memory=default_location())
        for at in range(fold, len(scans), FOLDS):
            if scans[at].patient in counted:
                found[at] = examine(studies[at], detector).candidates
            for lesson in taught[at][1:]:
                listed = detector.rank(lesson.candidates).query("nodule_score >= 0.5")
                hits = lesson.marks.hits(listed[POINT].to_numpy()).any(axis=0)
                pasted += [
                    (each.diameter, each.kind, each.place, hit)
                    for each, hit in zip(lesson.pasted, hits[-len(lesson.pasted) :], strict=True)
                ]
    froc = froc_of(list(found.values()), [marks[at] for at in found])
    print(froc, froc.sensitivities, sep="\n")
    table = pd.DataFrame(pasted, columns=["mm", "kind", "place", "found"])
    table["size"] = pd.cut(table["mm"], SIZES, right=False)
    for figure in ("mean", "size"):
        print(table.pivot_table("found", "kind", "size", figure, observed=True).round(2))
    print("From 6 mm:", table.query("mm >= 6").groupby("kind")["found"].agg(["mean", "size"]))
    large = table.query("mm >= 40")
    for by in (["place"], ["kind", "place"]):
        print("From 40 mm:", large.groupby(by)["found"].agg(["mean", "size"]))
    small = table.query("6 <= mm < 30")
    print("From 6 to 30 mm:", small.groupby("place")["found"].agg(["mean", "size"]))


def masses(sources: Sources, manifest: Path) -> None:
    scans = list_scans(manifest)
    found = detect(scans, memory=default_location())
    for at, marks in enumerate(marks_of(scans, sources.marks, None)):
        own = found.nodules[found.nodules.index == at]
        hits = own[marks.hits(own[POINT].to_numpy(float))[:, 0]]
        print(f"{scans[at].patient}: marked as {marks.nodules[0, 3]:.0f} mm, {len(own)} listed")
        print(hits[["lesion", "diameter_mm", "volume_mm3", "nodule_score"]].to_string(index=False))


def outlines(sources: Sources) -> None:
    """In four folds of scans, from a point a tenth of the diameter off centre, or 1 mm."""
    places, rng, rows = np.arange(len(list_scans(sources.scans))), np.random.default_rng(0), []
    for fold in range(4):
        outliner = outliner_of(sources, places[places % 4 != fold].tolist())
        for at in places[fold::4].tolist():
            for kind, patch in ((k, p) for k, own in patches(sources, at).items() for p in own):
                for view, own in {"volume": patch, "slice": middle_slice(patch)}.items():
                    if own.mask is None:
                        rows.append(
                            {"kind": kind, "view": view, "flagged": outliner(own).is_doubtful}
                        )
                        continue
                    diameter = estimate_diameter(own)
                    offset = rng.choice(directions(own.is_flat)) * max(diameter / 10, 1)
                    found = outliner(replace(own, centre=own.indices(offset), mask=None))
                    sizes = found.mask.sum(), own.mask.sum()
                    rows.append(
                        {
                            "kind": "pasted mass" if kind == "pasted" and diameter >= 30 else kind,
                            "view": view,
                            "flagged": found.is_doubtful,
                            "dice": 2 * (found.mask & own.mask).sum() / sum(sizes),
                            "volume": abs(sizes[0] / sizes[1] - 1),
                            "diameter": abs(
                                estimate_diameter(replace(own, mask=found.mask)) - diameter
                            ),
                        }
                    )
    figures = {
        "flagged": ["size", "mean"],
        "dice": "mean",
        "volume": "median",
        "diameter": "median",
    }
    print(pd.DataFrame(rows).groupby(["view", "kind"]).agg(figures).round(3))


def speed(*manifests: Path) -> None:
    """The whole command for each scan in turn, with one cache that is empty at the start.

    So the first scan pays for compiling the networks, as a user's first does.
    """
    with tempfile.TemporaryDirectory() as work:
        scans = (scan for manifest in manifests for scan in list_scans(manifest))
        for number, scan in enumerate(scans):
            folders = ["--cache", f"{work}/cache", "--out", f"{work}/{number}"]
            command = [sys.executable, "-m", "featurekit", "detect", scan.path, *folders]
            start = time.perf_counter()
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            seconds, gb = time.perf_counter() - start, usage.ru_maxrss / 1e6
            print(f"{scan.patient}: {seconds:.1f} s, {gb:.2f} GB, status {status}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["held-out", "masses", "outlines", "speed"])
    parser.add_argument("--masses", type=Path, required=True)
    parser.add_argument("--all-marked", type=Path, required=True)
    sources, options = Sources.parsed(parser)
    parts = {
        "held-out": lambda: held_out(sources, options.all_marked),
        "masses": lambda: masses(sources, options.masses),
        "outlines": lambda: outlines(sources),
        "speed": lambda: speed(sources.scans, options.masses),
    }
    for name in options.parts:
        parts[name]()


if __name__ == "__main__":
    main()
