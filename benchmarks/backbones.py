"""Every backbone on one dataset, on the whole slice and on the lung region, by patient.

Each is scored alone, with Shannon selection and the quadratic SVM, beside the untrained LungCFEx24.
With --speed it times extraction instead.
"""

import argparse
import time
from typing import Any

from featurekit import make_model
from featurekit._core.cache import default_location
from featurekit.datasets import Dataset, load_images
from featurekit.evaluation import evaluate
from featurekit.extractors import BACKBONES, TrainedExtractor

CANDIDATES = "vgg16,dinov2,resnet50,inception_v3,texture,untrained,lungcfex24,dcnn,hybrid,xception"


def build(name: str, roi: str, **settings: Any) -> Any:
    if name == "untrained":
        return BACKBONES["lungcfex24"](**settings | {"epochs": 0})
    if name == "texture" and roi == "none":
        settings["region"] = "all"
    return BACKBONES[name](**settings)


def scores(data: Dataset, name: str, roi: str, positive: str) -> str:
    memory = default_location()
    model = make_model(data, backbones=[build(name, roi, memory=memory)], roi=roi, memory=memory)
    result = evaluate(model, data, controls=False).headline
    low, high = result["intervals"]["balanced_accuracy"]
    auc = result["per_class"][positive]["auc"]
    return f"{result['balanced_accuracy']:.3f} ({low:.2f}–{high:.2f}) | {auc:.3f}"


def speed(data: Dataset, name: str) -> str:
    """Features, and images a second from memory with no cache, after compiling."""
    rows = slice(None, None, max(1, len(data) // 64))
    images = list(data.images[rows])
    extractor = build(
        name, "mask", **({"epochs": 0} if isinstance(build(name, "mask"), TrainedExtractor) else {})
    )
    extractor.fit(images, data.labels[rows]).transform(images[:16])
    start = time.perf_counter()
    features = extractor.transform(images)
    return f"{features.shape[1]} | {len(images) / (time.perf_counter() - start):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--backbones", default=CANDIDATES)
    parser.add_argument("--positive", default="malignant")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    data = load_images(options.data)
    for name in options.backbones.split(","):
        try:
            if options.speed:
                cells = speed(data, name)
            else:
                cells = " | ".join(
                    scores(data, name, r, options.positive) for r in ("none", "mask")
                )
        except OSError as error:
            cells = f"not measured: {error}"
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
