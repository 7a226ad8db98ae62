"""Classify lung CT lesions and slices with deep features, entropy selection and SVMs."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

# Each function's module. They are imported on use, since scikit-learn takes a second to load.
_HOMES = {
    "audit": "evaluation",
    "compare": "evaluation",
    "detect": "detection",
    "evaluate": "_outcomes",
    "extract": "evaluation",
    "follow": "growth",
    "load_metadata": "persistence",
    "load_model": "persistence",
    "make_model": "_outcomes",
    "predict": "_outcomes",
    "remeasure": "growth",
    "save_model": "persistence",
    "segment": "report",
    "show": "_outcomes",
    "train": "_outcomes",
    "validate": "_outcomes",
}
__all__ = list(_HOMES)
__version__ = "0.4.0"

# Left alone, JAX gives each process 75% of the GPU, and the second worker finds none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# NumPy and SciPy each bring an OpenBLAS, whose idle threads spin for a tenth of a second on the
# cores that the other one and libsvm need. This makes it 2**18 cycles, if they are not loaded yet.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")

# In a checkout, extractors/, selection/, classifiers/ and experiments/ lie beside this folder.
_root = Path(__file__).parent.parent
if (_root / "setup.cfg").is_file():
    __path__.append(str(_root))


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"featurekit.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
