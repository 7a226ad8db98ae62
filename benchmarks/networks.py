"""VGG16 against timm, and how near the networks come to the ceiling. Needs torch and timm."""

import functools

import jax
import numpy as np
import timm
import torch
from torch import nn

from benchmarks._torch import DEVICE, ON_CPU, agreement, normalised, phantoms, race
from benchmarks.training import PLAIN
from featurekit.extractors import LungCFEx24Extractor, VGG16Extractor

# Operations an image, with a multiply-add as two, as a direct convolution would do them.
VGG_GFLOP = 30.7
LUNG_GFLOP = 0.35  # forward and backward, at 128×128


@functools.cache
def timm_vgg16(precision: str) -> nn.Module:
    model = timm.create_model("vgg16.tv_in1k", pretrained=True).features.eval()
    return model.to(DEVICE, getattr(torch, precision), memory_format=torch.channels_last)


@torch.inference_mode()
def timm_features(images: np.ndarray, precision: str) -> np.ndarray:
    features, size = [], 8 if ON_CPU else 128
    for start in range(0, len(images), size):
        x = normalised(images[start : start + size])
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


def run(quick: bool) -> list[dict]:
    """One row for each comparison. An AssertionError if the outputs disagree."""
    return [vgg16("float32", quick), vgg16("bfloat16", quick)]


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
    lung = LungCFEx24Extractor(epochs=1, **PLAIN)
    stages["training LungCFEx24"] = LUNG_GFLOP * len(images), lambda: lung.fit(images, labels)
    return [
        {"work": work, "gflops": gflop / race(False, stage)[1][0]}
        for work, (gflop, stage) in stages.items()
    ]
