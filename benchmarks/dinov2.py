"""DINOv2 on lesions against transformers, cut to the same six blocks. Needs torch, transformers."""

import numpy as np
import torch
import transformers

from benchmarks._torch import DEVICE, ON_CPU, agreement, normalised, phantoms, race
from featurekit.extractors import DINOv2Extractor


@torch.inference_mode()
def torch_features(model: torch.nn.Module, crops: np.ndarray) -> np.ndarray:
    """Blocks 3 and 6 under a Gaussian of 3 mm, averaged over each crop and its mirror image."""
    mm = (torch.arange(8, device=DEVICE) - 3.5) * 45 / 8
    weights = (-(mm[:, None] ** 2 + mm**2) / (2 * 3**2)).flatten().softmax(0)
    features, size = [], 8 if ON_CPU else 128
    for start in range(0, len(crops), size):
        x = normalised(crops[start : start + size])
        states = model(torch.cat([x, x.flip(3)]), output_hidden_states=True).hidden_states
        pooled = torch.hstack([weights @ model.layernorm(states[i])[:, 1:] for i in (3, 6)])
        features.append(pooled.unflatten(0, (2, -1)).mean(0))
    return torch.cat(features).cpu().numpy()


def run(quick: bool) -> list[dict]:
    """One row. An AssertionError if the features disagree."""
    crops, _ = phantoms(8 if quick else 96 if ON_CPU else 8192, 112)
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small", use_kernels=False)
    model = model.eval().to(DEVICE)
    del model.encoder.layer[6:]
    features, seconds = race(
        quick,
        lambda: DINOv2Extractor("lesion").transform(crops),
        lambda: torch_features(model, crops),
    )
    return [
        {
            "work": f"DINOv2 on lesions, {len(crops)} crops",
            "peer": "transformers, float32",
            "ours_s": seconds[0],
            "peer_s": seconds[1],
            "agreement": agreement(*features, 1e-5),
        }
    ]
