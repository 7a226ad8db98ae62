"""Features of a frozen VGG16."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from featurekit.extractors._pretrained import PretrainedExtractor, choose_layer
from featurekit.extractors._readout import Output, Readout
from featurekit.extractors._runtime import device

if TYPE_CHECKING:
    from flax import nnx

_GRID, _GAP = Output("pool5", 2048, "grid"), Output("pool5", 512)
_LAST_MAP = Readout((_GRID, _GAP))
_LAYERS = {
    "grid": _LAST_MAP.only(_GRID),
    "gap": _LAST_MAP.only(_GAP),
    "fc1": Readout((Output("fc1", 4096),)),
    "fc2": Readout((Output("fc2", 4096),)),
    "lesion": Readout(
        (Output("block2", 128, "centre"), Output("block3", 256, "centre")),
        size=64,
        n_views=8,
        all_planes=True,
    ),
}


@dataclass(eq=False, repr=False)
class VGG16Extractor(PretrainedExtractor):
    """Features of VGG16 with ImageNet weights.

    Parameters
    ----------
    layer : {"grid", "gap", "fc1", "fc2", "lesion"}
        On the whole slice resized to 224×224: the last 7×7×512 map averaged over a 2×2 grid (2048
        features) or over all of it (512), or a dense layer after its ReLU (4096). ``"lesion"`` is
        blocks 2 and 3 at 64×64, pooled at the centre and averaged over the eight turns and mirror
        images and over a lesion's planes (384).
    weights : path, dict of arrays or None
        A safetensors file or dict with timm's names. None takes ``timm/vgg16.tv_in1k`` from the
        folder that ``FEATUREKIT_WEIGHTS`` names, or else from Hugging Face.
    precision : {"auto", "float32", "bfloat16"}
        ``"auto"`` is float32 on a CPU and bfloat16 on a GPU.
    batch_size : int or None
        None suits the device.
    memory : path, joblib.Memory or None
        Where to cache each image's features.
    n_jobs : int or None
        Worker processes. One process already uses every core and device of its machine.

    Examples
    --------
    >>> VGG16Extractor("gap").get_feature_names_out()[[0, -1]].tolist()
    ['vgg16_0', 'vgg16_511']
    """

    name = "vgg16"
    _half_is_close = True

    layer: str = "grid"

    def _readout(self) -> Readout:
        return choose_layer(self.layer, _LAYERS)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"layer": None}  # Layers with one readout share entries.

    def _unused(self) -> tuple[str, ...]:
        from featurekit.extractors._networks.vgg16 import unused_weights

        return unused_weights(self._readout().activations)

    def _network(self) -> nnx.Module:
        from flax import nnx

        from featurekit.extractors._networks.vgg16 import VGG16

        return VGG16(self._readout().activations, self._dtype(), nnx.Rngs(0))

    def _speed_up(self, network: Any) -> nnx.Module:
        from featurekit.extractors._networks.winograd import WinogradConv

        if device.on_cpu() and self._dtype() == np.float32:
            large = network.image_by_image = self.layer != "lesion"
            fewest = 64 if large else 128  # Fewer channels would not repay Winograd's transforms.
            for key, conv in list(network.features.items()):
                if conv.in_features >= fewest:
                    network.features[key] = WinogradConv(conv)
        return network
