"""Classify lung CT lesions and slices with deep features, entropy selection and SVMs."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

__all__ = ["load_metadata", "load_model", "save_model"]
__version__ = "0.2.0"

# Left alone, JAX gives each process 75% of the GPU, and the second worker finds none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# In a checkout, extractors/, selection/, classifiers/ and experiments/ lie beside this folder.
_root = Path(__file__).parent.parent
if (_root / "setup.cfg").is_file():
    __path__.append(str(_root))


def __getattr__(name: str) -> Any:
    if name in __all__:  # imported on use, since scikit-learn takes a second to load
        return getattr(import_module("featurekit.persistence"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
