"""Fitting the outliner's perceptrons."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import ndimage
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from featurekit._core.cavities import without_cavities
from featurekit._core.diameter import estimate_diameter
from featurekit._core.patches import Patch
from featurekit.preprocessing._outliner import Outliner
from featurekit.preprocessing._rays import Fan, directions, into_lesion
from training.samples import middle_slice

_SAMPLES_A_FAN = 110
Examples = dict[str, list[tuple[np.ndarray, np.ndarray]]]  # Each network's features and labels.


def examples_of(patches: Iterable[Patch], rng: np.random.Generator) -> Examples:
    """A patch with a mask is a lesion, and one without is normal.

    Each is also seen as one slice.
    """
    found: Examples = {
        f"{kind}.{task}": [] for kind in ("flat", "volume") for task in ("edge", "doubt")
    }
    for patch in patches:
        flat = middle_slice(patch)
        for view in map(without_cavities, (patch, flat, flat.stretched())):
            kind = "flat" if view.is_flat else "volume"
            for missed_by in (0.15, 0.7) if view.mask is not None else (0,):
                fan = Fan.cast(view, _click(view, missed_by, rng))
                if view.mask is not None:
                    found[f"{kind}.edge"].append(_edge_examples(fan, rng))
                if missed_by < 0.5:
                    found[f"{kind}.doubt"].append(
                        (fan.shape_features()[None], np.array([view.mask is None]))
                    )
    return found


def fit_outliner(examples: Iterable[Examples], lesions: Iterable[Patch], seed: int = 0) -> Outliner:
    """The networks of the rays, and then that of the voxels on the outlines which those give."""
    examples, weights = list(examples), {}
    for name in examples[0]:
        weights |= _fit(name, [pair for own in examples for pair in own[name]], seed)
    rng, outliner, pairs = np.random.default_rng(seed), Outliner(weights), []
    for patch in (each for each in lesions if each.mask is not None and not each.is_flat):
        voxels = outliner(replace(patch, centre=patch.indices(_click(patch, 0.3, rng)))).voxels
        features, inside = voxels.features(), patch.mask[voxels.box][voxels.are_near]
        chosen = rng.choice(len(inside), _SAMPLES_A_FAN * 2) if len(inside) else []
        pairs.append((features[chosen], inside[chosen]))
    return Outliner(weights | _fit("volume.voxel", pairs, seed))


def _fit(name: str, pairs: list[tuple[np.ndarray, np.ndarray]], seed: int) -> dict[str, np.ndarray]:
    X, y = map(np.concatenate, zip(*pairs, strict=True))
    mean, scale = X.mean(axis=0), X.std(axis=0) + 1e-3
    network = (
        MLPClassifier((48,), alpha=1, max_iter=80)
        if name.endswith("doubt")
        else MLPClassifier((64, 32), batch_size=512, max_iter=12, learning_rate_init=2e-3)
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.set_params(random_state=seed).fit((X - mean) / scale, y)
    layers = list(zip(network.coefs_, network.intercepts_, strict=True))
    first, bias = layers[0]
    layers[0] = first / scale[:, None], bias - (mean / scale) @ first
    return {
        f"{name}.{at}.{part}": np.ascontiguousarray(values, np.float32)
        for at, layer in enumerate(layers)
        for part, values in zip(("weights", "bias"), layer, strict=True)
    }


def _click(patch: Patch, missed_by: float, rng: np.random.Generator) -> np.ndarray:
    """Up to that share of the radius from the centre. A poor one is first moved as any click is."""
    if patch.mask is None:
        return np.zeros(3)
    offset = rng.choice(directions(patch.is_flat)) * rng.random() * missed_by
    if missed_by < 0.5:
        return offset * estimate_diameter(patch) / 2
    return into_lesion(patch, offset * (estimate_diameter(patch) / 2 + 2))


def _edge_examples(fan: Fan, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    patch = fan.patch
    assert patch.mask is not None
    offsets = fan.origin + directions(patch.is_flat)[:, None] * fan.distances[:, None]
    where = np.moveaxis(patch.indices(offsets), -1, 0)
    inside = ndimage.map_coordinates(
        patch.mask.view(np.uint8), where, np.float32, 1, "grid-constant"
    )
    chosen = rng.choice(inside.size, _SAMPLES_A_FAN, replace=False)
    return fan.sample_features().reshape(inside.size, -1)[chosen], inside.ravel()[chosen] > 0.5
