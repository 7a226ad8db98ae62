"""Features of a frozen ResNet-50."""

from __future__ import annotations

from typing import TYPE_CHECKING

from featurekit.extractors._pretrained import PretrainedExtractor
from featurekit.extractors._readout import Output, Readout

if TYPE_CHECKING:
    from flax import nnx


class ResNet50Extractor(PretrainedExtractor):
    """The 2048 pooled features of ResNet-50, on the whole slice resized to 224×224.

    Parameters
    ----------
    weights : path, dict of arrays or None
        A safetensors file or dict with timm's names. None takes ``timm/resnet50.a1_in1k``.
    precision, batch_size, memory, n_jobs
        As for ``VGG16Extractor``.

    Examples
    --------
    >>> ResNet50Extractor().get_feature_names_out()[-1]
    'resnet50_2047'
    """

    name = "resnet50"
    _cpu_batch = 4

    def _readout(self) -> Readout:
        return Readout((Output("layer4", 2048),))

    def _unused(self) -> tuple[str, ...]:
        return ("fc.",)

    def _network(self) -> nnx.Module:
        from featurekit.extractors._networks.resnet50 import ResNet50

        return ResNet50(self._dtype())

    def _speed_up(self, network: nnx.Module) -> nnx.Module:
        from featurekit.extractors._networks.folding import fold_norms

        return fold_norms(network)
