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


class BadLayer(ValueError):
    """The model has no module of this name, or its output cannot be pooled."""


class _AllRead(Exception):
    """Ends a pass once the last of the layers has been read."""


class HubNetwork:
    """``layers`` are names of modules, ``"lesion"``, or None for the model's own pooled output.

    Attributes
    ----------
    size : (int, int)
        That of the pictures that it takes.
    layers : list of str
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
        self.layers = _middle(backbone.stages) if layers == "lesion" else list(layers or ())
        _check_layers(self.layers, backbone)
        backbone.module.eval().requires_grad_(False).to(self._device)
        self._scale, self._offset = (
            self._on_device(values[:, None, None]) for values in (backbone.scale, backbone.offset)
        )
        self._lock = threading.Lock()  # The hooks on the module are those of one pass.
        self._most_rows = math.inf
        self.size, self.batch_size = backbone.size, 8 if self._device.type == "cpu" else 128

        noise = np.random.default_rng(0).integers(256, size=(2, *self.size), dtype=np.uint8)
        in_company, alone = self(noise)[0], self(noise[:1])[0]
        if np.linalg.norm(in_company - alone) > 0.05 * np.linalg.norm(alone):
            raise ValueError("it gives other features each time, as a masked autoencoder does")
        self.n_features = len(alone)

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
            torch.no_grad(),  # What a library caches in inference mode would break its training.
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
            torch.autocast(self._device.type, torch.bfloat16, enabled=self._is_half),
        ):
            grey = torch.from_numpy(pixels).to(self._device)[:, None]
            inputs = grey * self._scale + self._offset
            if self.is_centred:
                inputs = torch.cat([inputs, inputs.flip(3)])
            features = self._read_layers(inputs) if self.layers else self._backbone.pooled(inputs)
            by_view = features.float().unflatten(0, (-1, len(pixels)))
            return by_view.mean(0).cpu().numpy()

    def _read_layers(self, inputs: torch.Tensor) -> torch.Tensor:
        pooled: dict[str, torch.Tensor] = {}

        def read(name: str, module: torch.nn.Module, arguments: Any, output: Any) -> None:
            if name not in pooled:
                values = output if isinstance(output, torch.Tensor) else output[0]
                if len(values) != len(inputs) or values.ndim not in (2, 3, 4):
                    raise BadLayer(
                        f"{name!r} gives no vector, tokens or map for each picture, as inside a "
                        "block that works on windows: read the whole block"
                    )
                pooled[name] = self._pool(name, values.float())
            if len(pooled) == len(set(self.layers)):
                raise _AllRead

        with ExitStack() as hooks, suppress(_AllRead):
            for name in self.layers:
                layer = self._backbone.module.get_submodule(name)
                hooks.enter_context(layer.register_forward_hook(partial(read, name)))
            self._backbone.pooled(inputs)
        unused = [name for name in self.layers if name not in pooled]
        if unused:
            raise BadLayer(f"the model never calls {unused[0]!r}. {_stages_of(self._backbone)}")
        return torch.hstack([pooled[name] for name in self.layers])

    def _pool(self, name: str, values: torch.Tensor) -> torch.Tensor:
        """A vector stays as it is. A map, or the tokens of the patches, are averaged."""
        if values.ndim == 2:
            return values.clone()  # The next layer may work in place.
        maps = self._patches(values) if values.ndim == 3 else self._channels_last(name, values)
        if not self.is_centred:
            return maps.mean((1, 2))
        weights = self._on_device(centre_weights(*maps.shape[1:3]))
        return (maps * weights[..., None]).sum((1, 2))

    def _patches(self, tokens: torch.Tensor) -> torch.Tensor:
        """As a map, (n, h, w, channels). Class and register tokens come first, and are left out."""
        if self.is_centred and type(self._backbone.module).__name__.startswith("Hiera"):
            raise BadLayer("its tokens are not in the order of their places: use pooling='mean'")
        height, width = (side // self._backbone.patch_side for side in self.size)
        if not 0 <= tokens.shape[1] - height * width < height * width:  # A coarser stage.
            ratio = self.size[0] / self.size[1]
            width = int(math.sqrt(tokens.shape[1] / ratio) + 1e-6)
            height = round(width * ratio)
        return tokens[:, -height * width :].unflatten(1, (height, width))

    def _channels_last(self, name: str, maps: torch.Tensor) -> torch.Tensor:
        """The two axes in space are those that have the proportions of the picture."""
        ratio, (_, first, second, third) = self.size[0] / self.size[1], maps.shape
        if_last, if_first = abs(first / second - ratio), abs(second / third - ratio)
        if if_last != if_first:
            return maps if if_last < if_first else maps.movedim(1, -1)
        module = self._backbone.module
        kinds = {type(part).__name__ for part in module.get_submodule(name).modules()}
        if name in self._backbone.stages and getattr(module, "output_fmt", "") == "NHWC":
            return maps
        if name in self._backbone.stages or ("Conv2d" in kinds and "Linear" not in kinds):
            return maps.movedim(1, -1)
        raise BadLayer(
            f"{name!r} has as many channels as rows, so its axes are unclear: give another size"
        )

    def _on_device(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)


def _middle(stages: list[str]) -> list[str]:
    """Those a quarter and half of the way through: of VGG16 and DINOv2, the ones that we read."""
    if not stages:
        raise BadLayer("the model has no list of stages: name its layers")
    ends = dict.fromkeys(math.ceil(len(stages) / parts) for parts in (4, 2))
    return [stages[end - 1] for end in ends]


def _check_layers(layers: list[str], backbone: Backbone) -> None:
    known = dict(backbone.module.named_modules(remove_duplicate=False))
    for name in layers:
        if name not in known:
            raise BadLayer(f"the model has no layer {name!r}. {_stages_of(backbone)}")


def _stages_of(backbone: Backbone) -> str:
    return f"Its stages are {listing(backbone.stages, 40)}, and any module in them will do too."
