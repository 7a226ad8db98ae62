"""Train the outliner, the detector and the model lidc, and write them into featurekit/shipped/.

    python -m training [outliner detector lidc] --scans scans.csv --marks marks.csv \\
        --ignore ignore.csv --nodules lidc-3d.csv --lesions lidc-2d.csv

docs/detection.md names the data. They must allow any use.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import safetensors.numpy

from featurekit import make_model, save_model, train
from featurekit._core.cache import default_location
from featurekit._core.shipped import SHIPPED
from featurekit.classifiers import KernelSVM
from featurekit.datasets import list_scans, load_lesions
from featurekit.detection import NoduleDetector
from featurekit.preprocessing import StretchedCopies
from training.sources import Sources, lessons, outliner_of

NOTICE = (
    "The model lidc predicts how suspicious radiologists would rate a nodule, not its pathology. "
    "It is no diagnosis."
)


def train_outliner(sources: Sources) -> None:
    outliner = outliner_of(sources, range(len(list_scans(sources.scans))))
    safetensors.numpy.save_file(dict(outliner.weights), SHIPPED / "outliner.safetensors")


def train_detector(sources: Sources) -> None:
    detector = NoduleDetector().fit_lessons(lessons(sources))
    for svm in detector.svms_.values():  # Half the bits are enough, and the rest compress away.
        svm.machines_["vectors"] = svm.machines_["vectors"].astype(np.float16).astype(np.float32)
    save_model(detector, SHIPPED / "detector.fk")


def train_lidc(lesions: Path) -> None:
    """The default model, with a stretched copy of each lesion. With twice the rows, C is halved."""
    data = load_lesions(lesions)
    svm = KernelSVM("linear", C=0.5, class_weight="balanced", standardise=False)
    pipeline = make_model(data, classifier=svm, memory=default_location())
    model = train(pipeline, data, augmenter=StretchedCopies())
    model.notice_ = NOTICE
    print(model.evaluation_)
    save_model(model, SHIPPED / "lidc.fk")


def main() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("featurekit").setLevel(logging.INFO)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["outliner", "detector", "lidc"])
    parser.add_argument("--lesions", type=Path, required=True)
    sources, options = Sources.parsed(parser)
    if "outliner" in options.parts:
        train_outliner(sources)
    if "detector" in options.parts:
        train_detector(sources)
    if "lidc" in options.parts:
        train_lidc(options.lesions)


if __name__ == "__main__":
    main()
