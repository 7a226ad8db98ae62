"""Write PyTorch's features of two synthetic images, which the parity tests compare with.

    python benchmarks/make_reference.py vgg16.tv_in1k resnet50.a1_in1k inception_v3.tv_in1k \\
        dinov2-small lesion

It needs torch, timm and transformers, and not featurekit. Each
``tests/extractors/reference/<model>.npz`` holds ``images`` (uint8, at the model's input size) and
``gap`` (the mean of the last map). timm's models also have ``grid`` (its means over a 2×2 grid),
VGG has ``fc1`` and ``fc2``, and DINOv2 has ``cls``. ``lesion.npz`` holds ``<name>_images`` and
``<name>``, the features of ``layer="lesion"``, for ``vgg16`` and ``dinov2``.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

FOLDER = Path(__file__).parents[1] / "tests" / "extractors" / "reference"
IMAGENET = {"mean": timm.data.IMAGENET_DEFAULT_MEAN, "std": timm.data.IMAGENET_DEFAULT_STD}


def make_images(size: int) -> np.ndarray:
    """Rings and a patchwork. Neither is symmetric, so swapped axes show."""
    y, x = np.mgrid[:size, :size]
    rings = (np.hypot(y - 0.4 * size, 1.5 * (x - 0.55 * size)) // 9 * 47) % 256
    patches = np.random.default_rng(0).integers(0, 256, (size, size))[y // 11, x // 17]
    return np.stack([rings, patches]).astype(np.uint8)


def normalise(images: np.ndarray, config: dict = IMAGENET) -> torch.Tensor:
    mean, deviation = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    return (torch.tensor(images)[:, None] / 255 - mean) / deviation


def timm_reference(name: str) -> dict[str, np.ndarray]:
    model = timm.create_model(name, pretrained=True).eval()
    images = make_images(model.pretrained_cfg["input_size"][-1])
    maps = model.forward_features(normalise(images, model.pretrained_cfg))
    grid = torch.nn.functional.adaptive_avg_pool2d(maps, 2).permute(0, 2, 3, 1)
    layers = {"gap": maps.mean((2, 3)), "grid": grid}
    if name.startswith("vgg"):
        layers |= {"fc1": model.pre_logits.fc1(maps).relu(), "fc2": model.pre_logits(maps)}
    return {"images": images} | {key: value.flatten(1).numpy() for key, value in layers.items()}


def load_dinov2() -> torch.nn.Module:
    return transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()


def dinov2_reference() -> dict[str, np.ndarray]:
    images = make_images(224)
    tokens = load_dinov2()(normalise(images)).last_hidden_state.numpy()
    return {"images": images, "cls": tokens[:, 0], "gap": tokens[:, 1:].mean(1)}


def at_centre(maps: torch.Tensor) -> torch.Tensor:
    """(n, c, s, s) under a Gaussian of 3 mm, where the map is 45 mm wide."""
    side = maps.shape[-1]
    mm = (torch.arange(side) - (side - 1) / 2) * 45 / side
    weights = torch.exp(-(mm[:, None] ** 2 + mm**2) / (2 * 3**2))
    return (maps * weights).sum((2, 3)) / weights.sum()


def lesion_reference() -> dict[str, np.ndarray]:
    vgg, dinov2 = timm.create_model("vgg16.tv_in1k", pretrained=True).eval(), load_dinov2()

    def vgg_maps(x: torch.Tensor) -> list[torch.Tensor]:
        return [vgg.features[:end](x) for end in (9, 16)]  # Up to the second and third max pool.

    def dinov2_maps(x: torch.Tensor) -> list[torch.Tensor]:
        states = dinov2(x, output_hidden_states=True).hidden_states  # The embeddings come first.
        return [dinov2.layernorm(states[i])[:, 1:].mT.unflatten(2, (8, 8)) for i in (3, 6)]

    arrays = {}
    for name, maps, size, turns in (
        ("vgg16", vgg_maps, 64, (0, 1, 2, 3)),
        ("dinov2", dinov2_maps, 112, (0,)),
    ):
        arrays[f"{name}_images"] = images = make_images(size)
        x = normalise(images)
        views = [side.rot90(turn, (2, 3)) for side in (x, x.flip(3)) for turn in turns]
        features = [torch.hstack([at_centre(each) for each in maps(view)]) for view in views]
        arrays[name] = torch.stack(features).mean(0).numpy()
    return arrays


@torch.inference_mode()
def reference(name: str) -> dict[str, np.ndarray]:
    others = {"dinov2-small": dinov2_reference, "lesion": lesion_reference}
    return others[name]() if name in others else timm_reference(name)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:]:
        np.savez_compressed(FOLDER / f"{name}.npz", **reference(name))
