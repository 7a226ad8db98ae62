"""Train the models that ship, and write them into featurekit/shipped/.

    python -m training [lungs outliner detector lidc traits] --scans scans.csv --marks marks.csv \\
        --ignore ignore.csv --nodules lidc-3d.csv --lesions lidc-2d.csv \\
        --traits lidc-traits.csv

docs/detection.md and docs/nodules.md name the data. They must allow any use. A run that was stopped
goes on where it was. Weights that have been released never change: first give the new ones a name,
in featurekit/_core/shipped.py.
"""

import argparse
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from featurekit import save_model, train
from featurekit._core.cache import default_location
from featurekit._core.shipped import LUNG_FINDER, OUTLINER, SHIPPED, TRAITS
from featurekit.datasets import list_scans, load_lesions
from training.lidc import NOTICE, HardCopies, lidc_pipeline
from training.lung_labels import labelled_phantoms
from training.lungs import fit_lungs
from training.sources import KEPT_IN, Sources, chests, detector_of, lessons, outliner_of
from training.traits import Rated, fit_traits

PARTS = ("lungs", "outliner", "detector", "lidc", "traits")


def save_weights(weights: Mapping[str, np.ndarray], name: str) -> None:
    (SHIPPED / f"{name}.safetensors").write_bytes(safetensors.numpy.save(dict(weights)))


def train_lungs(sources: Sources) -> None:
    save_weights(fit_lungs([*chests(sources), *labelled_phantoms()], KEPT_IN), LUNG_FINDER)


def train_outliner(sources: Sources) -> None:
    save_weights(outliner_of(sources, range(len(list_scans(sources.scans)))).weights, OUTLINER)


def train_detector(sources: Sources) -> None:
    detector = detector_of(lessons(sources))
    for svm in detector.svms_.values():  # Half the bits are enough, and the rest compress away.
        svm.machines_["vectors"] = svm.machines_["vectors"].astype(np.float16).astype(np.float32)
    save_model(detector, SHIPPED / "detector.fk")


def train_lidc(lesions: Path) -> None:
    data = load_lesions(lesions)
    model = train(lidc_pipeline(data, default_location()), data, augmenter=HardCopies())
    model.notice_ = NOTICE
    print(model.evaluation_)
    save_model(model, SHIPPED / "lidc.fk")


def train_traits(lesions: Path, traits: Path) -> None:
    save_weights(fit_traits(Rated.read(lesions, traits, with_copies=True)), TRAITS)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("featurekit").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--lesions", type=Path, required=True)
    parser.add_argument("--traits", type=Path)
    sources, options = Sources.parsed(parser)
    unknown = set(options.parts) - set(PARTS)
    if unknown:
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PARTS)}")
    if "traits" in options.parts and options.traits is None:
        parser.error("the part traits needs --traits")
    if "lungs" in options.parts:
        train_lungs(sources)
    if "outliner" in options.parts:
        train_outliner(sources)
    if "detector" in options.parts:
        train_detector(sources)
    if "lidc" in options.parts:
        train_lidc(options.lesions)
    if "traits" in options.parts:
        train_traits(options.lesions, options.traits)


if __name__ == "__main__":
    main()
