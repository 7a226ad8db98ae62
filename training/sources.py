"""The data of the shipped models, and the slow work on them, which benchmarks share."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import joblib
import numpy as np

from featurekit._core.cache import default_location
from featurekit._core.patches import Patch
from featurekit.datasets import Dataset, list_scans, load_lesions
from featurekit.detection import NoduleDetector
from featurekit.detection._learning import Lesson
from featurekit.detection._marks import marks_of
from featurekit.detection._pasting import dealt
from featurekit.preprocessing._outliner import Outliner
from training.lung_labels import as_lungs, labelled_chest
from training.outliner import Examples, examples_of, fit_outliner
from training.samples import normal_patches, pasted_patches

KEPT_IN = default_location() / "training"  # Clear it when code changes.
_KEPT = joblib.Memory(KEPT_IN, verbose=0)


@dataclass(frozen=True)
class Sources:
    """Manifests: of whole ``scans`` with their patients, and of ``nodules`` with masks."""

    scans: Path
    marks: Path
    ignore: Path
    nodules: Path

    @classmethod
    def parsed(cls, parser: argparse.ArgumentParser) -> tuple[Self, argparse.Namespace]:
        for name in cls.__annotations__:
            parser.add_argument(f"--{name}", type=Path, required=True)
        options = parser.parse_args()
        return cls(*(getattr(options, name) for name in cls.__annotations__)), options

    def pool(self) -> Dataset:
        """The nodules to paste, less those of the scans' own patients."""
        data = load_lesions(self.nodules)
        return data.subset(~np.isin(data.groups, [scan.patient for scan in list_scans(self.scans)]))


@_KEPT.cache
def chests(sources: Sources) -> list[np.ndarray]:
    """Each scan with the labels of its lungs."""
    scans = list_scans(sources.scans)
    marks = marks_of(scans, sources.marks, sources.ignore)
    return [labelled_chest(scan.read(), own) for scan, own in zip(scans, marks, strict=True)]


@_KEPT.cache
def lessons(sources: Sources) -> list[list[Lesson]]:
    """For each scan, the detector's labelled candidates."""
    return NoduleDetector(copies=5, n_jobs=-1).lessons(
        sources.scans, sources.marks, sources.ignore, sources.pool()
    )


def detector_of(scans: list[list[Lesson]]) -> NoduleDetector:
    """The detector that these lessons teach. Their false findings are far more than a scan's."""
    return NoduleDetector(false_per_scan=2.5).fit_lessons(scans)


@_KEPT.cache
def patches(sources: Sources, at: int) -> dict[str, list[Patch]]:
    """One scan's ``pasted`` lesions and ``normal`` tissue, and its nodules' ``real`` crops."""
    scans, rng = list_scans(sources.scans), np.random.default_rng(at)
    scan, marks = scans[at].read(), marks_of(scans, sources.marks, sources.ignore)[at]
    real, lungs = dealt(sources.pool(), len(scans))[at], as_lungs(chests(sources)[at], scan)
    pasted = list(pasted_patches(scan, lungs, marks, real, rng))
    return {"pasted": pasted, "normal": list(normal_patches(scan, lungs, marks, rng)), "real": real}


@_KEPT.cache
def outliner_examples(sources: Sources, at: int) -> Examples:
    own = [patch for kind in patches(sources, at).values() for patch in kind]
    return examples_of(own, np.random.default_rng(at))


def outliner_of(sources: Sources, places: Sequence[int]) -> Outliner:
    """The outliner that these scans teach."""
    lesions = (patch for at in places for own in patches(sources, at).values() for patch in own)
    return fit_outliner((outliner_examples(sources, at) for at in places), lesions)
