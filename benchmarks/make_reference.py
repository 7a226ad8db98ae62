"""Write timm's features of two synthetic images, which the parity tests compare with.

    python benchmarks/make_reference.py vgg16.tv_in1k resnet50.a1_in1k inception_v3.tv_in1k

It needs torch and timm, and not featurekit. Each ``tests/extractors/reference/<model>.npz`` holds
``images`` (uint8, at the model's input size), ``gap`` and ``grid`` (the last map averaged over all
of it and over a 2×2 grid), and for VGG also ``fc1`` and ``fc2``.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch

FOLDER = Path(__file__).parents[1] / "tests" / "extractors" / "reference"


def make_images(size: int) -> np.ndarray:
    """Rings and a patchwork. Neither is symmetric, so swapped axes show."""
    y, x = np.mgrid[:size, :size]
    rings = (np.hypot(y - 0.4 * size, 1.5 * (x - 0.55 * size)) // 9 * 47) % 256
    patches = np.random.default_rng(0).integers(0, 256, (size, size))[y // 11, x // 17]
    return np.stack([rings, patches]).astype(np.uint8)


@torch.inference_mode()
def reference(name: str) -> dict[str, np.ndarray]:
    model = timm.create_model(name, pretrained=True).eval()
    config = model.pretrained_cfg
    images = make_images(config["input_size"][-1])
    mean, deviation = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    maps = model.forward_features((torch.tensor(images)[:, None] / 255 - mean) / deviation)
    grid = torch.nn.functional.adaptive_avg_pool2d(maps, 2).permute(0, 2, 3, 1)
    layers = {"gap": maps.mean((2, 3)), "grid": grid}
    if name.startswith("vgg"):
        layers |= {"fc1": model.pre_logits.fc1(maps).relu(), "fc2": model.pre_logits(maps)}
    return {"images": images} | {key: value.flatten(1).numpy() for key, value in layers.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        np.savez_compressed(FOLDER / f"{name}.npz", **reference(name))
