"""What a reader needs in order to repeat an evaluation."""

import platform
import sys
from importlib.metadata import version
from typing import Any

import numpy as np

import featurekit
from featurekit._core.estimators import walk

_LIBRARIES = ("scikit-learn", "numpy", "scipy", "jax", "flax", "optax", "scikit-image")
_NO_EFFECT_ON_RESULTS = {"memory", "n_jobs", "verbose"}
_MOST_VALUES = 100


def provenance(estimators: Any) -> dict[str, Any]:
    """Versions, the device, and the digest of each set of pretrained weights."""
    versions = {"featurekit": featurekit.__version__, "python": platform.python_version()}
    jax = sys.modules.get("jax")
    return {
        "versions": versions | {name: version(name) for name in _LIBRARIES},
        "device": jax.devices()[0].device_kind if jax else "cpu",
        "weights": weight_digests(estimators),
    }


def weight_digests(estimators: Any) -> dict[str, str]:
    """The digest of each set of pretrained weights in ``estimators``, by backbone."""
    pretrained = (part for part in walk(estimators) if hasattr(part, "weights_digest"))
    return {part.name: part.weights_digest() for part in pretrained}


def _shortened(parameter: Any) -> Any:
    """A table's thousands of columns are named in features.csv, and not among the settings."""
    is_long = isinstance(parameter, list) and len(parameter) > _MOST_VALUES
    if is_long and all(isinstance(item, str) for item in parameter):
        return f"list of {len(parameter)} names"
    return parameter


def json_ready(value: Any) -> Any:
    """``value`` as strict JSON: estimators become their class and parameters, NaN becomes null."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        params = value.get_params(deep=False)
        if hasattr(value, "for_the_record"):  # A hub's model, as any machine would name it.
            params |= value.for_the_record()
        kept = {
            name: _shortened(item)
            for name, item in params.items()
            if name not in _NO_EFFECT_ON_RESULTS
        }
        return {"class": type(value).__name__, **json_ready(kept)}
    if isinstance(value, dict):
        return {str(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, np.ndarray):
        is_short = value.size <= _MOST_VALUES
        return json_ready(value.tolist()) if is_short else f"array of shape {value.shape}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return None
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__qualname__", None) or str(value)
