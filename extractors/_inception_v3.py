"""Features of a frozen Inception V3."""

from __future__ import annotations

from typing import TYPE_CHECKING

from featurekit.extractors._pretrained import PretrainedExtractor
from featurekit.extractors._readout import Output, Readout

if TYPE_CHECKING:
    from flax import nnx


class InceptionV3Extractor(PretrainedExtractor):
    """The 2048 pooled features of Inception V3, on the whole slice resized to 299×299.

    Parameters
    ----------
    weights : path, dict of arrays or None
        A safetensors file or dict with timm's names. None takes ``timm/inception_v3.tv_in1k``.
    precision, batch_size, memory, n_jobs
        As for ``VGG16Extractor``.

    Examples
    --------
    >>> InceptionV3Extractor().get_feature_names_out()[-1]
    'inception_v3_2047'
    """

    name = "inception_v3"
    _cpu_batch = 2

    def _readout(self) -> Readout:
        return Readout((Output("Mixed_7c", 2048),))

    def _unused(self) -> tuple[str, ...]:
        return ("fc.", "AuxLogits.")

    def _network(self) -> nnx.Module:
        from featurekit.extractors._networks.inception_v3 import InceptionV3

        return InceptionV3(self._dtype())

    def _speed_up(self, network: nnx.Module) -> nnx.Module:
        from featurekit.extractors._networks.folding import fold_norms

        return fold_norms(network)
