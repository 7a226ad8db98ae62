"""Features of a frozen DINOv2."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from featurekit.extractors._pretrained import PretrainedExtractor, choose_layer
from featurekit.extractors._readout import Output, Readout

if TYPE_CHECKING:
    from flax import nnx

_CLS, _GAP = Output("cls12", 384), Output("block12", 384)
_LAST = Readout((_CLS, _GAP))
_LAYERS = {
    "slice": _LAST,
    "cls": _LAST.only(_CLS),
    "gap": _LAST.only(_GAP),
    "lesion": Readout(
        (Output("block3", 384, "centre"), Output("block6", 384, "centre")),
        size=112,
        n_views=2,
        all_planes=True,
    ),
}


@dataclass(eq=False, repr=False)
class DINOv2Extractor(PretrainedExtractor):
    """Features of DINOv2-small, a vision transformer that was trained without labels.

    Parameters
    ----------
    layer : {"slice", "cls", "gap", "lesion"}
        On the whole slice resized to 224×224: the class token and then the mean of the patches'
        tokens (768 features), or either alone (384). ``"lesion"`` is blocks 3 and 6 at 112×112,
        pooled at the centre and averaged over mirror images and a lesion's planes (768).
    weights : path, dict of arrays or None
        A safetensors file or dict with the names of transformers. None takes
        ``facebook/dinov2-small``.
    precision : {"auto", "float32", "bfloat16"}
        ``"auto"`` is float32.
    batch_size, memory, n_jobs
        As for ``VGG16Extractor``.

    Examples
    --------
    >>> DINOv2Extractor("lesion").get_feature_names_out()[[0, -1]].tolist()
    ['dinov2_0', 'dinov2_767']
    """

    name = "dinov2"
    _cpu_batch = 4

    layer: str = "slice"

    def _readout(self) -> Readout:
        return choose_layer(self.layer, _LAYERS)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"layer": None}  # Layers with one readout share entries.

    def _unused(self) -> tuple[str, ...]:
        from featurekit.extractors._networks.dinov2 import unused_weights

        return unused_weights(self._readout().activations)

    def _network(self) -> nnx.Module:
        from flax import nnx

        from featurekit.extractors._networks.dinov2 import DINOv2

        return DINOv2(self._readout().activations, self._dtype(), nnx.Rngs(0))
