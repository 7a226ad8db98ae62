"""VGG16 against timm, and an epoch of LungCFEx24 against PyTorch. Needs torch and timm.

Both sides go from uint8 images in host memory to results in host memory, on the GPU if there is
one. A time is the best of three turns, taken in alternation, after a turn that compiles.
"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import timm
import torch
from torch import nn

from featurekit.datasets import make_phantoms
from featurekit.extractors import LungCFEx24Extractor, VGG16Extractor

ON_CPU = jax.default_backend() == "cpu"
DEVICE = "cpu" if ON_CPU else "cuda"
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False  # float32 means float32 on both sides.

# Operations an image, with a multiply-add as two, as a direct convolution would do them.
VGG_GFLOP = 30.7
LUNG_GFLOP = 0.35  # forward and backward, at 128×128


def phantoms(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    data = make_phantoms(16, 2, size=size)
    rows = np.arange(count) % len(data)
    return np.stack(list(data.images))[rows], np.unique(data.labels, return_inverse=True)[1][rows]


def race(quick: bool, *sides: Callable[[], Any]) -> tuple[list[Any], list[float]]:
    """Each side's result and its least time."""
    results, seconds = [side() for side in sides], [np.inf] * len(sides)
    for _ in range(1 if quick else 3):
        for number, side in enumerate(sides):
            start = time.perf_counter()
            side()
            seconds[number] = min(seconds[number], time.perf_counter() - start)
    return results, seconds


def agreement(ours: np.ndarray, theirs: np.ndarray, limit: float) -> str:
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    if not error < limit:
        raise AssertionError(f"The outputs differ by {error:.1e}; the limit is {limit:.0e}")
    return f"relative error {error:.0e}"


def to_device(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).to(DEVICE)[:, None] / 255


@functools.cache
def timm_vgg16(precision: str) -> nn.Module:
    model = timm.create_model("vgg16.tv_in1k", pretrained=True).features.eval()
    return model.to(DEVICE, getattr(torch, precision), memory_format=torch.channels_last)


@torch.inference_mode()
def timm_features(images: np.ndarray, precision: str) -> np.ndarray:
    mean, deviation = (
        torch.tensor(values, device=DEVICE)[:, None, None]
        for values in (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    )
    features, size = [], 8 if ON_CPU else 128
    for start in range(0, len(images), size):
        x = (to_device(images[start : start + size]) - mean) / deviation
        x = x.to(getattr(torch, precision), memory_format=torch.channels_last)
        grid = nn.functional.adaptive_avg_pool2d(timm_vgg16(precision)(x).float(), 2)
        features.append(grid.permute(0, 2, 3, 1).flatten(1))
    return torch.cat(features).cpu().numpy()


def vgg16(precision: str, quick: bool) -> dict:
    images, _ = phantoms(8 if quick else 32 if ON_CPU else 8192, 224)
    (ours, _), seconds = race(
        quick,
        lambda: VGG16Extractor(precision=precision).transform(images),
        lambda: timm_features(images, precision),
    )
    limit = 1e-4 if precision == "float32" else 1e-2
    return {
        "work": f"VGG16, {precision}, {len(images)} images",
        "peer": f"timm, {precision}, channels-last",
        "ours_s": seconds[0],
        "peer_s": seconds[1],
        "agreement": agreement(ours[:8], timm_features(images[:8], "float32"), limit),
    }


def torch_lungcfex24(arrays: dict[str, np.ndarray]) -> nn.Sequential:
    """The same network, holding the same weights, and also pooling before the ReLU."""
    layers: list[nn.Module] = []
    for number, (channels, filters) in enumerate(itertools.pairwise((1, 32, 64, 128, 256))):
        conv = nn.Conv2d(channels, filters, 3, 1 if number else 2, padding=1, bias=False)
        conv.weight.data = torch.tensor(arrays[f"blocks.{number}.conv.kernel"]).permute(3, 2, 0, 1)
        layers += [conv, nn.BatchNorm2d(filters), nn.MaxPool2d(2), nn.ReLU()]
    dense, head = nn.Linear(256, 4096), nn.Linear(4096, 3)
    for name, layer in (("dense", dense), ("head", head)):
        layer.weight.data = torch.tensor(arrays[f"{name}.kernel"].T.copy())
        nn.init.zeros_(layer.bias)
    layers += [nn.AdaptiveMaxPool2d(1), nn.Flatten(), dense, nn.ReLU(), nn.Dropout(0.5), head]
    return nn.Sequential(*layers).to(DEVICE, memory_format=torch.channels_last)


def torch_epoch(model: nn.Module, images: np.ndarray, labels: np.ndarray) -> float:
    optimiser = torch.optim.Adam(model.train().parameters(), 1e-3, weight_decay=1e-3, fused=True)
    for rows in np.random.default_rng(0).permutation(len(images)).reshape(-1, 32):
        x = to_device(images[rows]).contiguous(memory_format=torch.channels_last)
        loss = nn.functional.cross_entropy(model(x), torch.from_numpy(labels[rows]).to(DEVICE))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss.item()


def lungcfex24(**settings: Any) -> LungCFEx24Extractor:
    return LungCFEx24Extractor(augment=False, schedule="constant", precision="float32", **settings)


def epoch(quick: bool) -> dict:
    images, labels = phantoms(96 if quick else 896, 128)
    untrained = lungcfex24(epochs=0).fit(images, labels)
    model = torch_lungcfex24(untrained.params_)
    with torch.no_grad():
        theirs = model.eval()[:-2](to_device(images[:32])).cpu().numpy()
    _, seconds = race(
        quick,
        lambda: lungcfex24(epochs=1).fit(images, labels),
        lambda: torch_epoch(model, images, labels),
    )
    return {
        "work": f"one epoch of LungCFEx24, {len(images)} images",
        "peer": "PyTorch, float32, channels-last",
        "ours_s": seconds[0],
        "peer_s": seconds[1],
        "agreement": agreement(untrained.transform(images[:32]), theirs, 1e-4) + " before training",
    }


def run(quick: bool) -> list[dict]:
    """One row for each comparison. An AssertionError if the outputs disagree."""
    return [vgg16("float32", quick), vgg16("bfloat16", quick), epoch(quick)]


def ceiling() -> list[dict]:
    """The machine's matrix-multiply rate, and each stage's.

    VGG16 is credited with a direct convolution's operations, so Winograd's can pass the ceiling.
    """
    side, scale = (2048, 1) if ON_CPU else (8192, 128)
    matrix = jax.random.normal(jax.random.key(0), (side, side))
    slices, _ = phantoms(16 * scale, 224)
    images, labels = phantoms(320 * scale, 128)

    def multiply(x: jax.Array) -> jax.Array:
        product = jax.numpy.dot(x, x, precision="highest", preferred_element_type="float32")
        return product.block_until_ready()

    stages = {
        f"matrix multiply, {kind}": (
            2e-9 * side**3,
            functools.partial(multiply, matrix.astype(kind)),
        )
        for kind in ("float32", "bfloat16")
    }
    vgg = VGG16Extractor()
    stages["VGG16"] = VGG_GFLOP * len(slices), lambda: vgg.transform(slices)
    lung = lungcfex24(epochs=1)
    stages["training LungCFEx24"] = LUNG_GFLOP * len(images), lambda: lung.fit(images, labels)
    return [
        {"work": work, "gflops": gflop / race(False, stage)[1][0]}
        for work, (gflop, stage) in stages.items()
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="check agreement on a few images")
    quick = parser.parse_args().quick
    for row in run(quick) + ([] if quick else ceiling()):
        print(row)
