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
    return {p.name: p.weights_digest() for p in walk(estimators) if hasattr(p, "weights_digest")}


def json_ready(value: Any) -> Any:
    """``value`` as strict JSON: estimators become their class and parameters, NaN becomes null."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        params = value.get_params(deep=False)
        kept = {name: item for name, item in params.items() if name not in _NO_EFFECT_ON_RESULTS}
        return {"class": type(value).__name__, **json_ready(kept)}
    if isinstance(value, dict):
        return {str(key): json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, np.ndarray):
        return json_ready(value.tolist()) if value.size <= 100 else f"array of shape {value.shape}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return None
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__qualname__", None) or str(value)
