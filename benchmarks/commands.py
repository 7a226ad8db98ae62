"""How long whole commands keep a user waiting, and the memory that they take. Needs Linux.

    python -m benchmarks.commands DATA [labels cached click many] [--cache FOLDER] [--repeats N]

DATA holds lidc-2d.csv and scans/lung1-001. "cached" and "many" share a cache of lidc-2d's
features, which a first run fills. Each time is a median.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
import pandas as pd

from benchmarks._tables import timed
from featurekit._core.cache import cache_root, default_location
from featurekit.datasets import load_lesions

EXPERIMENT = Path(__file__).absolute().parents[1] / "experiments" / "entropy_svm.py"
LIBRARIES = "import pandas, sklearn.svm, matplotlib.pyplot"
CLICK = "82.4,-198.8,-456.8"  # In the tumour of lung1-001.
TIMES = 10


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s | {self.cpu_seconds:.1f} s of CPU | {self.peak_gb:.2f} GB"


def python(*arguments: Any) -> Cost:
    """What a new process and its helpers cost. Its output is shown only if it fails."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output)
        with ThreadPoolExecutor(1) as thread:
            ending, together = thread.submit(os.wait4, process.pid, 0), 0
            while not wait([ending], timeout=0.1).done:
                together = max(together, resident_bytes(process.pid))
        seconds = time.perf_counter() - start
        _, status, usage = ending.result()
        if status:
            output.seek(0)
            raise SystemExit(output.read())
    peak = max(together, usage.ru_maxrss * 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1e9)


def resident_bytes(process: int | str, kind: str = "VmRSS") -> int:
    """The memory of a process, and that of its children but for the libraries that they share."""
    try:
        status = Path(f"/proc/{process}/status").read_text()
        lists = Path(f"/proc/{process}/task").glob("*/children")
        children = [child for path in lists for child in path.read_text().split()]
    except OSError:  # It, or one of its threads, has just ended.
        return 0
    own = sum(int(line.split()[1]) for line in status.splitlines() if line.startswith(kind))
    return 1024 * own + sum(resident_bytes(child, "RssAnon") for child in children)


def median(costs: Any) -> Cost:
    return Cost(*np.median(costs, axis=0))


def labels(options: argparse.Namespace, work: Path) -> Iterator[str]:
    """Balls in a phantom of a chest's size, each with a label of its own and a point."""
    for count in (5, 10, 20):
        hu, marks = np.full((512, 512, 130), -850, np.int16), np.zeros((512, 512, 130), np.uint8)
        hu[:80] = 40
        centres = [(130 + n % 5 * 80, 100 + n // 5 * 100, 20 + 4 * n) for n in range(count)]
        x, y, z = np.ogrid[-8:9, -8:9, -4:5]
        ball = tuple(np.argwhere(x**2 + y**2 + (2 * z) ** 2 <= 64).T - [[8], [8], [4]])
        for value, centre in enumerate(centres, 1):
            voxels = tuple(steps + at for steps, at in zip(ball, centre, strict=True))
            hu[voxels], marks[voxels] = 40, value
        for name, array in {"ct": hu, "mask": marks}.items():
            image = nibabel.Nifti1Image(array, np.diag([-0.7, -0.7, 1.4, 1]))
            nibabel.save(image, work / f"{name}.nii.gz")
        rows = pd.DataFrame(np.multiply(centres, (0.7, 0.7, 1.4)), columns=["x_mm", "y_mm", "z_mm"])
        rows = rows.assign(path=str(work / "ct.nii.gz"), mask=str(work / "mask.nii.gz"), label="a")
        start = time.process_time()
        seconds = np.median([timed(load_lesions, rows)[1] for _ in range(options.repeats)])
        cpu = (time.process_time() - start) / options.repeats
        yield f"{count} points in one label image | {seconds:.1f} s | {cpu:.1f} s of CPU"


def experiment(options: argparse.Namespace, manifest: Path, work: Path) -> Cost:
    given = "--data", manifest, "--unit", "lesion", "--cache", options.cache, "--out", work / "out"
    return python(EXPERIMENT, *given)


def cached(options: argparse.Namespace, work: Path) -> Iterator[str]:
    manifest = options.data / "lidc-2d.csv"
    experiment(options, manifest, work)
    pairs = [
        (python("-c", LIBRARIES), experiment(options, manifest, work))
        for _ in range(options.repeats)
    ]
    imports, runs = map(median, zip(*pairs, strict=True))
    yield f"`{LIBRARIES}` | {imports}"
    yield f"lidc-2d, cached | {runs} | {runs.seconds / imports.seconds:.1f} times that"


def click(options: argparse.Namespace, work: Path) -> Iterator[str]:
    """No click finds its features cached. Later ones find the weights checked and compiled."""
    manifest, root = work / "click.csv", cache_root(work)
    manifest.write_text(f'path,x_mm,y_mm,z_mm\n"{options.data}/scans/lung1-001/ct",{CLICK}\n')
    costs = []
    for _ in range(1 + options.repeats):
        command = "predict", "lidc", manifest, "--cache", work, "--out", work / "answer.csv"
        costs.append(python("-m", "featurekit", *command))
        for folder in root.iterdir():
            if not folder.name.startswith(("programs", "weights-")):
                shutil.rmtree(folder)
    yield f"`predict`, the first click ever | {costs[0]}"
    yield f"`predict`, a later click | {median(costs[1:])}"


def many(options: argparse.Namespace, work: Path) -> Iterator[str]:
    """Each lesion as that of ten patients, so that its features are cached."""
    rows, copies = pd.read_csv(options.data / "lidc-2d.csv"), []
    for number in range(TIMES):
        (work / f"{number}").symlink_to(options.data)
        names = {name: f"{number}/" + rows[name] for name in ("path", "patient", "lesion")}
        copies.append(rows.assign(**names))
    pd.concat(copies).to_csv(manifest := work / "many.csv", index=False)
    for folder in cache_root(options.cache).glob("scores-*"):  # Or no SVM would be fitted.
        shutil.rmtree(folder)
    yield f"{TIMES * len(rows):,} lesions | {experiment(options, manifest, work)}"


def main() -> None:
    parts = {part.__name__: part for part in (labels, cached, click, many)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--cache", type=Path, default=default_location())
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(parts)}")
    for name in options.parts:
        with tempfile.TemporaryDirectory() as work:
            for line in parts[name](options, Path(work)):
                print(f"| {line} |", flush=True)


if __name__ == "__main__":
    main()
