"""Support vector machines with five preset kernels, and a classifier over a trained network."""

from typing import TYPE_CHECKING, Any

from featurekit.classifiers._kernels import KERNELS
from featurekit.classifiers._svm import KernelSVM
from featurekit.classifiers._sweep import cross_val_predict_kernels, predict_kernels

if TYPE_CHECKING:
    from featurekit.classifiers._network import NetworkClassifier

__all__ = [
    "KERNELS",
    "KernelSVM",
    "NetworkClassifier",
    "cross_val_predict_kernels",
    "predict_kernels",
]


def __getattr__(name: str) -> Any:
    if name == "NetworkClassifier":  # imported on use, since it loads JAX
        from featurekit.classifiers._network import NetworkClassifier

        return NetworkClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
