"""A PyTorch backbone as a function from grey pictures to features, on the GPU if there is one."""

import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from featurekit._core.text import listing
from featurekit.extractors._hub.building import Backbone
from featurekit.extractors._readout import centre_weights
from featurekit.extractors._runtime.extraction import note_smaller_batches


class UnknownLayer(ValueError):
    """The model has no module of this name."""


class _AllRead(Exception):
    """Ends a pass once the last of the layers has been read."""


class HubNetwork:
    """``layers`` are names of modules, ``"lesion"``, or None for the model's own pooled output.

    Attributes
    ----------
    size : (int, int)
        That of the pictures that it takes.
    n_features, batch_size : int
    """

    def __init__(
        self,
        backbone: Backbone,
        layers: Sequence[str] | Literal["lesion"] | None,
        is_centred: bool,
        precision: str,
    ) -> None:
        self._device = torch.accelerator.current_accelerator(True) or torch.device("cpu")
        self._backbone, self.is_centred = backbone, is_centred
        self._is_half = precision == "bfloat16"
        self._layers = _middle(backbone.stages) if layers == "lesion" else list(layers or ())
        _check_layers(self._layers, backbone)
        backbone.module.eval().requires_grad_(False).to(self._device)
        self._scale, self._offset = (
            self._on_device(values[:, None, None]) for values in (backbone.scale, backbone.offset)
        )
        self._lock = threading.Lock()  # The hooks on the module are those of one pass.
        self._most_rows = math.inf
        self.size, self.batch_size = backbone.size, 8 if self._device.type == "cpu" else 128

        noise = np.random.default_rng(0).integers(256, size=(1, *self.size), dtype=np.uint8)
        first, second = self(noise), self(noise)
        if np.linalg.norm(first - second) > 1e-3 * np.linalg.norm(first):
            raise ValueError("it gives other features each time, as a masked autoencoder does")
        self.n_features = first.shape[1]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """(n, h, w) uint8 to (n, features) float32. A batch that is too large is halved."""
        if len(pixels) > self._most_rows:
            return np.concatenate([self(half) for half in np.array_split(pixels, 2)])
        try:
            return self._run(pixels)
        except torch.OutOfMemoryError:
            if len(pixels) == 1:
                raise
        self._most_rows = -(-len(pixels) // 2)
        note_smaller_batches(self._most_rows)
        return self(pixels)

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        with (
            self._lock,
            torch.inference_mode(),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            torch.autocast(self._device.type, torch.bfloat16, enabled=self._is_half),
        ):
            grey = torch.from_numpy(pixels).to(self._device)[:, None]
            inputs = grey * self._scale + self._offset
            if self.is_centred:
                inputs = torch.cat([inputs, inputs.flip(3)])
            features = self._read_layers(inputs) if self._layers else self._backbone.pooled(inputs)
            by_view = features.float().unflatten(0, (-1, len(pixels)))
            return by_view.mean(0).cpu().numpy()

    def _read_layers(self, inputs: torch.Tensor) -> torch.Tensor:
        pooled: dict[str, torch.Tensor] = {}

        def read(name: str, module: torch.nn.Module, arguments: Any, output: Any) -> None:
            if name not in pooled:
                values = output if isinstance(output, torch.Tensor) else output[0]
                pooled[name] = self._pool(values.float())
            if len(pooled) == len(set(self._layers)):
                raise _AllRead

        with ExitStack() as hooks, suppress(_AllRead):
            for name in self._layers:
                layer = self._backbone.module.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(partial(read, name)))
            self._backbone.pooled(inputs)
        unused = [name for name in self._layers if name not in pooled]
        if unused:
            raise UnknownLayer(f"the model never calls {unused[0]!r}. {_stages_of(self._backbone)}")
        return torch.hstack([pooled[name] for name in self._layers])

    def _pool(self, values: torch.Tensor) -> torch.Tensor:
        """A vector stays as it is. A map, or the tokens of the patches, are averaged."""
        if values.ndim == 2:
            return values.clone()  # The next layer may work in place.
        maps = self._as_maps(values)
        if not self.is_centred:
            return maps.mean((1, 2))
        weights = self._on_device(centre_weights(*maps.shape[1:3]))
        return (maps * weights[..., None]).sum((1, 2))

    def _as_maps(self, values: torch.Tensor) -> torch.Tensor:
        """As (n, h, w, channels). Any class and register tokens come first, and are left out."""
        ratio = self.size[0] / self.size[1]
        if values.ndim == 3:
            width = int(math.sqrt(values.shape[1] / ratio) + 1e-6)
            height = round(width * ratio)
            return values[:, -height * width :].unflatten(1, (height, width))
        # The two axes in space have the proportions of the picture.
        _, first, second, third = values.shape
        if_last, if_first = abs(first / second - ratio), abs(second / third - ratio)
        says_last = getattr(self._backbone.module, "output_fmt", "") == "NHWC"
        has_channels_last = says_last if if_last == if_first else if_last < if_first
        return values if has_channels_last else values.movedim(1, -1)

    def _on_device(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)


def _middle(stages: list[str]) -> list[str]:
    """Those a quarter and half of the way through: of VGG16 and DINOv2, the ones that we read."""
    if not stages:
        raise UnknownLayer("the model has no list of stages: name its layers")
    ends = dict.fromkeys(math.ceil(len(stages) / parts) for parts in (4, 2))
    return [stages[end - 1] for end in ends]


def _check_layers(layers: list[str], backbone: Backbone) -> None:
    known = dict(backbone.module.named_modules(remove_duplicate=False))
    for name in layers:
        if name not in known:
            raise UnknownLayer(f"the model has no layer {name!r}. {_stages_of(backbone)}")


def _stages_of(backbone: Backbone) -> str:
    return f"Its stages are {listing(backbone.stages, 40)}, and any module in them will do too."
