"""An epoch of each trained network against the same network in PyTorch. Needs torch.

Neither side augments. Our time is that of a whole ``fit``, which also makes the first weights.
"""

from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

from benchmarks._torch import DEVICE, agreement, phantoms, race, to_device
from featurekit.extractors import (
    DCNNExtractor,
    HybridExtractor,
    LungCFEx24Extractor,
    VGG16Extractor,
)

PLAIN: dict[str, Any] = {"augment": False, "schedule": "constant", "precision": "float32"}
Arrays = dict[str, np.ndarray]


def conv(arrays: Arrays, name: str, **options: int) -> nn.Conv2d:
    kernel = torch.tensor(arrays[f"{name}.kernel"]).permute(3, 2, 0, 1)
    filters, channels, side, _ = kernel.shape
    return holding(
        kernel, nn.Conv2d(channels, filters, side, bias=f"{name}.bias" in arrays, **options)
    )


def dense(arrays: Arrays, name: str) -> nn.Linear:
    kernel = torch.tensor(arrays[f"{name}.kernel"])
    return holding(kernel.T, nn.Linear(*kernel.shape))


def holding(kernel: torch.Tensor, layer: Any) -> Any:
    layer.weight.data.copy_(kernel)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def conv_norm(arrays: Arrays, name: str, stride: int = 1) -> list[nn.Module]:
    layer = conv(arrays, f"{name}.conv", stride=stride, padding=1)
    return [layer, nn.BatchNorm2d(layer.out_channels)]


def lungcfex24(arrays: Arrays) -> tuple[nn.Module, nn.Module]:
    """The layers up to the features, and those after them. As ours, it pools before the ReLU."""
    body = nn.Sequential()
    for number in range(4):
        body.extend(conv_norm(arrays, f"blocks.{number}", 1 if number else 2))
        body.extend([nn.MaxPool2d(2), nn.ReLU()])
    body.extend([nn.AdaptiveMaxPool2d(1), nn.Flatten(), dense(arrays, "dense"), nn.ReLU()])
    return body, nn.Sequential(nn.Dropout(0.5), dense(arrays, "head"))


def dcnn(arrays: Arrays) -> tuple[nn.Module, nn.Module]:
    body = nn.Sequential()
    for number in range(3):
        body.extend([conv(arrays, f"convs.{number}"), nn.MaxPool2d(2), nn.ReLU()])
    by_channel = arrays["dense.kernel"].reshape(25, 64, -1).swapaxes(0, 1).reshape(1600, -1)
    body.extend([nn.Flatten(), dense({"dense.kernel": by_channel}, "dense"), nn.ReLU()])
    return body, dense(arrays, "head")


def hybrid(arrays: Arrays) -> tuple[nn.Module, nn.Module]:
    head = dense(arrays, "dense"), nn.ReLU(), nn.BatchNorm1d(512), nn.Dropout(0.4)
    return HybridBody(arrays), nn.Sequential(*head, dense(arrays, "head"))


class HybridBody(nn.Module):
    """The U-Net++, pooled, beside what stands in for VGG16's features."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        self.nodes = nn.ModuleDict()
        for name in (f"x{i}{j}" for i in range(5) for j in range(5 - i)):
            first, second = (
                conv_norm(arrays, f"unet.nodes.{name}.{n}") for n in ("first", "second")
            )
            self.nodes[name] = nn.Sequential(*first, nn.ReLU(True), *second, nn.ReLU(True))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x: dict[tuple[int, int], torch.Tensor] = {}
        for j in range(5):
            for i in range(5 - j):
                if j:
                    below = nn.functional.interpolate(x[i + 1, j - 1], scale_factor=2)
                    joined = torch.cat([*(x[i, k] for k in range(j)), below], 1)
                else:
                    joined = nn.functional.max_pool2d(x[i - 1, 0], 2) if i else image
                x[i, j] = self.nodes[f"x{i}{j}"](joined)
        return torch.hstack([image.flatten(1)[:, :512], x[0, 4].mean((2, 3))])


def first_pixels(_: VGG16Extractor, images: Any) -> np.ndarray:
    """Stands in for the frozen VGG16, which runs once an image and not once an epoch."""
    return np.stack([image.ravel()[:512] for image in images]) / np.float32(255)


def torch_epoch(model: nn.Module, images: np.ndarray, labels: np.ndarray, batch: int) -> float:
    optimiser = torch.optim.Adam(model.train().parameters(), 1e-3, fused=True)
    for rows in np.random.default_rng(0).permutation(len(images)).reshape(-1, batch):
        x = to_device(images[rows]).contiguous(memory_format=torch.channels_last)
        loss = nn.functional.cross_entropy(model(x), torch.from_numpy(labels[rows]).to(DEVICE))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss.item()


def epoch(name: str, extractor: Any, side: int, peer: Any, quick: bool) -> dict:
    batch = extractor.batch_size
    images, labels = phantoms(batch * (3 if quick else round(896 / batch)), side)
    ours = extractor.set_params(epochs=0).fit(images, labels).transform(images[:32])
    model = nn.Sequential(*peer(extractor.params_)).to(DEVICE, memory_format=torch.channels_last)
    with torch.no_grad():
        theirs = model.eval()[0](to_device(images[:32])).cpu().numpy()
    _, seconds = race(
        quick,
        lambda: extractor.set_params(epochs=1).fit(images, labels),
        lambda: torch_epoch(model, images, labels, batch),
    )
    return {
        "work": f"one epoch of {name}, {len(images)} images",
        "peer": "PyTorch, float32, channels-last",
        "ours_s": seconds[0],
        "peer_s": seconds[1],
        "agreement": agreement(ours, theirs, 1e-4) + " before training",
    }


@mock.patch.object(VGG16Extractor, "transform", first_pixels)
def run(quick: bool) -> list[dict]:
    """One row for each network. An AssertionError if the features disagree."""
    return [
        epoch("LungCFEx24", LungCFEx24Extractor(**PLAIN), 128, lungcfex24, quick),
        epoch("the DCNN", DCNNExtractor(**PLAIN), 64, dcnn, quick),
        epoch("the light hybrid", HybridExtractor(**PLAIN), 48, hybrid, quick),
    ]
