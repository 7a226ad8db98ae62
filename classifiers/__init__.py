"""Support vector machines with five preset kernels, and a classifier over a trained network."""

from typing import TYPE_CHECKING, Any

from ._kernels import KERNELS
from ._svm import KernelSVM
from ._sweep import cross_val_predict_kernels, predict_kernels

if TYPE_CHECKING:
    from ._network import NetworkClassifier

__all__ = [
    "KERNELS",
    "KernelSVM",
    "NetworkClassifier",
    "cross_val_predict_kernels",
    "predict_kernels",
]


def __getattr__(name: str) -> Any:
    if name == "NetworkClassifier":  # imported on use, since it loads JAX
        from ._network import NetworkClassifier

        return NetworkClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
