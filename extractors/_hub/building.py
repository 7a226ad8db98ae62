"""From a model's files to a PyTorch module, out of the installed library's own classes.

Both libraries can be told by a config file to fetch more, unpickle a file or run a hub's code. So
neither is shown the model's folder: each gets the tensors, and the settings without those entries.
"""

import inspect
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from featurekit._core.text import listing
from featurekit.extractors._hub.files import CONFIG, PROCESSOR, ModelFiles

_UNSAFE_KEY = re.compile(
    r"_.*|.*_implementation|use_kernels|auto_map|custom_pipelines|transformers_weights"
    r"|checkpoint_path|pretrained|pretrained_cfg.*|use_pretrained_backbone|backbone"
)
_OTHER_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")  # Which timm takes for an architecture.
# What timm needs to know of a checkpoint. The rest says where to find it.
_OF_TIMM = ("input_size", "fixed_input_size", "mean", "std", "first_conv", "classifier")


@dataclass(frozen=True, eq=False)
class Backbone:
    """A module, and the input that it expects: grey levels times ``scale``, plus ``offset``."""

    module: torch.nn.Module
    #: From a batch of inputs to the model's own pooled features.
    pooled: Callable[[torch.Tensor], torch.Tensor]
    #: The names of its stages or blocks, in order.
    stages: list[str]
    size: tuple[int, int]
    #: One value for each channel.
    scale: np.ndarray
    offset: np.ndarray

    @property
    def patch_side(self) -> int:
        """That of the squares into which its first convolution cuts a picture, or else 1."""
        convolutions = (part for part in self.module.modules() if isinstance(part, torch.nn.Conv2d))
        first = next(convolutions, None)
        return first.stride[0] if first and first.kernel_size == first.stride else 1


def build(files: ModelFiles, side: int | None) -> Backbone:
    """The model, for pictures of this side or else of its own size."""
    tensors: dict[str, torch.Tensor] = {}
    for name in files.weight_files:
        tensors |= safetensors.torch.load(files.content(name))
    builder = _of_timm if files.library == "timm" else _of_transformers
    with torch.random.fork_rng(devices=[]):  # To initialise a module draws the user's numbers.
        backbone = builder(files, tensors, side)
    if side is not None and side % backbone.patch_side:  # It would not see the picture's edge.
        raise ValueError(f"size must be a multiple of its patches' {backbone.patch_side} pixels")
    return backbone


def _of_timm(files: ModelFiles, tensors: dict[str, torch.Tensor], side: int | None) -> Backbone:
    import timm

    config = files.settings(CONFIG)
    architecture, stated = config["architecture"], config.get("pretrained_cfg", config)
    if architecture not in timm.list_models():
        raise ValueError(f"timm {timm.__version__} has no architecture {architecture!r}")
    described = {name: stated[name] for name in _OF_TIMM if name in stated}
    # With the checkpoint's own number of classes, timm refuses weights that do not fit.
    described["num_classes"] = config.get("num_classes", stated.get("num_classes", 0))
    arguments = {"in_chans": described.get("input_size", [3])[0]}
    arguments |= _safe(config.get("model_args") or {})
    if side is not None and described.get("fixed_input_size"):
        arguments["img_size"] = side
    module = timm.models.model_entrypoint(architecture)(
        pretrained=True, pretrained_cfg=described | {"state_dict": tensors}, **arguments
    )
    module.reset_classifier(0)

    data = timm.data.resolve_model_data_config(module)
    mean, deviation = np.array(data["mean"]), np.array(data["std"])
    stages = [stage["module"] for stage in getattr(module, "feature_info", [])]
    names = {name for name, _ in module.named_modules()}
    return Backbone(
        module,
        pooled=module,
        stages=stages if stages and set(stages) <= names else _stages(module),
        size=(side, side) if side else tuple(data["input_size"][1:]),
        scale=1 / (255 * deviation),
        offset=-mean / deviation,
    )


def _of_transformers(
    files: ModelFiles, tensors: dict[str, torch.Tensor], side: int | None
) -> Backbone:
    import transformers

    with tempfile.TemporaryDirectory() as folder, _without_reports():
        for name in (CONFIG, PROCESSOR):
            Path(folder, name).write_text(json.dumps(_safe(files.settings(name))))
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        if hasattr(config, "quantization_config"):
            raise ValueError("its weights are quantised")
        module, report = transformers.MODEL_MAPPING[type(config)].from_pretrained(
            None, config=config, state_dict=tensors, dtype=torch.float32, output_loading_info=True
        )
    # A classifier's checkpoint may lack the pooler of its backbone, which would then be random.
    missing = sorted(report["missing_keys"])
    lacking = [name for name in missing if not name.startswith("pooler.")]
    if lacking:
        raise ValueError(f"its weights lack {listing(lacking, 3)}")
    module = getattr(module, "vision_model", module)  # Of a model of pictures and texts.
    option = "interpolate_pos_encoding"
    takes_any_size = side is not None and option in inspect.signature(module.forward).parameters
    options = {option: True} if takes_any_size else {}

    def pooled(inputs: torch.Tensor) -> torch.Tensor:
        outputs = module(pixel_values=inputs, **options)
        if not missing and getattr(outputs, "pooler_output", None) is not None:
            return outputs.pooler_output.flatten(1)
        last = outputs.last_hidden_state
        if last.ndim == 4:
            return last.mean((2, 3))
        has_class_token = math.isqrt(last.shape[1]) ** 2 < last.shape[1]
        return last[:, 0] if has_class_token else last.mean(1)

    black, white = _black_and_white(processor, getattr(config, "num_channels", 3))
    size = (side, side) if side else black.shape[1:]
    black, white = (each[:, each.shape[1] // 2, each.shape[2] // 2] for each in (black, white))
    return Backbone(module, pooled, _stages(module), size, (white - black) / 255, black)


def _black_and_white(processor: Any, channels: int) -> np.ndarray:
    """What the processor makes of both, which tells its size and all of its normalisation."""
    pictures = [np.full((256, 256, channels), level, np.uint8) for level in (0, 255)]
    inputs = processor(pictures, return_tensors="pt", input_data_format="channels_last")
    return inputs["pixel_values"].double().numpy()


def _stages(module: torch.nn.Module) -> list[str]:
    """The members of the first list of two or more modules that each hold others."""
    for name, part in module.named_modules():
        is_list = isinstance(part, torch.nn.ModuleList | torch.nn.Sequential)
        if is_list and len(part) > 1 and all(any(True for _ in each.children()) for each in part):
            return [f"{name}.{key}" for key, _ in part.named_children()]
    return []


def _safe(settings: Any) -> Any:
    if isinstance(settings, dict):
        kept = (key for key in settings if not _UNSAFE_KEY.fullmatch(key))
        return {key: _safe(settings[key]) for key in kept}
    if isinstance(settings, str) and settings.lower().startswith(_OTHER_SOURCES):
        raise ValueError(f"its settings refer to another model, {settings!r}")
    return list(map(_safe, settings)) if isinstance(settings, list) else settings


@contextmanager
def _without_reports() -> Iterator[None]:
    """transformers would print a bar, and a table of the classifier's weights that it left out."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()
