"""Run featurekit and its peers in turn, check that they agree, and print the ratios.

    python -m benchmarks --data DATA [svm entropy networks dinov2 training segmentation ceiling]
    python -m benchmarks --data DATA [scans scale tables]

DATA holds features-8400x1000.npz (else a synthetic table stands in).
Everything runs on the GPU where JAX has one. "scans" needs scans/lung1-001 there.
Radiomics has commands of its own: benchmarks.radiomics and benchmarks.steps.
benchmarks.host times whole runs.
"""

import argparse
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

NETWORKS = ("networks", "dinov2", "training")
PEERS = ("svm", "entropy", *NETWORKS, "segmentation")
PARTS = (*PEERS, "scans", "ceiling", "scale", "tables")
AT_SCALE = "{work} | {seconds:.1f} s | {peak_gb:.2f} GB | {note}"


def lines(part: str, data: Path | None, quick: bool) -> Iterator[str]:
    if part in (*PEERS, "scans"):
        others = dict.fromkeys(NETWORKS, (quick,)) | {"segmentation": ()}
        arguments = others.get(part, (data, quick))
        for row in import_module(f"benchmarks.{part}").run(*arguments):
            ours, peer = row["ours_s"], row["peer_s"]
            times = f"{peer:.3g} s | {peer / ours:.2f}×" if peer else "– | –"
            yield f"{row['work']} | {ours:.3g} s | {row['peer']} | {times} | {row['agreement']}"
    elif part == "ceiling":
        for row in import_module("benchmarks.networks").ceiling():
            yield f"{row['work']} | {row['gflops']:.0f} GFLOP/s"
    elif part == "scale":
        for name in ("entropy", "svm", "scans"):
            for row in import_module(f"benchmarks.{name}").scale(data, quick):
                yield AT_SCALE.format(**row)
    else:
        yield from map(AT_SCALE.format_map, import_module("benchmarks.large_tables").scale(quick))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"default: {' '.join(PEERS)} ceiling")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--quick", action="store_true", help="check agreement on small inputs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PARTS)}")
    for part in options.parts or (*PEERS, "ceiling"):
        for line in lines(part, options.data, options.quick):
            print(f"| {line} |", flush=True)


if __name__ == "__main__":
    main()
