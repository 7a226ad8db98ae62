"""Loading and extracting ten times as many slices: the time should be linear, the memory flat."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from featurekit.datasets import make_phantoms

USUAL = 1097


def write_slices(folder: Path, n: int) -> None:
    """Distinct 512×512 JPEGs, so that neither the cache nor duplicates spare any work."""
    data = make_phantoms(30, 4, size=512)
    assert data.labels is not None
    for i in range(n):
        row, turn = i % len(data), i // len(data)
        path = folder / data.labels[row] / f"patient{turn}-{row // 4}" / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), np.roll(data.images[row], divmod(turn, 10), (0, 1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbones", default="vgg16")
    backbones = parser.parse_args().backbones
    for n in (USUAL, 10 * USUAL):
        with tempfile.TemporaryDirectory() as work:
            write_slices(Path(work, "scans"), n)
            command = f"-m featurekit extract scans --cache cache --backbones {backbones}"
            start = time.perf_counter()
            process = subprocess.Popen([sys.executable, *command.split()], cwd=work)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit("featurekit extract failed")
            seconds = time.perf_counter() - start
            print(f"{n} slices: {seconds:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
