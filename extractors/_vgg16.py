"""Features of a frozen VGG16."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from flax import nnx

from featurekit.extractors._networks.vgg16 import VGG16
from featurekit.extractors._networks.winograd import WinogradConv
from featurekit.extractors._pretrained import PretrainedExtractor
from featurekit.extractors._runtime import device

_WIDTHS = {"grid": 2048, "gap": 512, "fc1": 4096, "fc2": 4096}


@dataclass(eq=False, repr=False)
class VGG16Extractor(PretrainedExtractor):
    """Features of VGG16 with ImageNet weights, on the whole slice resized to 224×224.

    Parameters
    ----------
    layer : {"grid", "gap", "fc1", "fc2"}
        The last 7×7×512 map averaged over a 2×2 grid (2048 features) or over all of it (512), or
        a dense layer after its ReLU (4096).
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

    def _n_features(self) -> int:
        if self.layer not in _WIDTHS:
            raise ValueError(f"layer must be one of {list(_WIDTHS)}, not {self.layer!r}")
        return _WIDTHS[self.layer]

    def _dense(self) -> int:
        return {"fc1": 1, "fc2": 2}.get(self.layer, 0)

    def _columns(self) -> slice:
        return slice(-512, None) if self.layer == "gap" else super()._columns()

    def _settings(self) -> dict[str, Any]:
        self._n_features()
        return super()._settings() | {"dense": self._dense()}

    def _unused(self) -> tuple[str, ...]:
        return ("pre_logits.fc1", "pre_logits.fc2", "head.")[self._dense() :]

    def _network(self) -> VGG16:
        return VGG16(self._dense(), self._dtype(), nnx.Rngs(0))

    def _pretrained(self) -> nnx.Module:
        network: Any = super()._pretrained()
        if device.on_cpu() and self._dtype() == np.float32:
            network.image_by_image = True
            for key in set(network.features) - {"0"}:  # Three channels would not repay it.
                network.features[key] = WinogradConv(network.features[key])
        return network
