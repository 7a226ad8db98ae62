"""Xception (Chollet, 2017), from ``keras.applications``."""

import os
import socket
from pathlib import Path

from featurekit._core.cache import Memory
from featurekit.extractors._keras import KerasExtractor

FILE_NAME = "xception_weights_tf_dim_ordering_tf_kernels_notop.h5"
_URL = f"https://storage.googleapis.com/tensorflow/keras-applications/xception/{FILE_NAME}"
_MD5 = "b0042744bf5b25fce3cb969f33bebb97"
_HOW = (
    f"Save {_URL} in a folder and set FEATUREKIT_WEIGHTS to that folder, or pass the file as "
    "weights=."
)


class XceptionExtractor(KerasExtractor):
    """The 2048 pooled features of Xception, on the whole slice resized to 299×299.

    Parameters
    ----------
    layer : str, int or None
        None is the last map.
    weights : path or None
        A Keras weights file of Xception without its top. None takes that of ImageNet from the
        folder that ``FEATUREKIT_WEIGHTS`` names, or else downloads it. If it cannot be had,
        ``fit``, ``transform`` and ``weights_digest`` raise OSError.
    size, batch_size, memory, n_jobs
        As for ``KerasExtractor``.

    Examples
    --------
    >>> XceptionExtractor("block13_pool").get_params()["layer"]
    'block13_pool'
    """

    name = "xception"
    model, preprocess, include_top = "Xception", "auto", False

    def __init__(
        self,
        layer: str | int | None = None,
        *,
        size: int | None = None,
        weights: str | os.PathLike[str] | None = None,
        batch_size: int | None = None,
        memory: Memory = None,
        n_jobs: int | None = None,
    ) -> None:
        self.layer = layer
        self.size = size
        self.weights = weights
        self.batch_size = batch_size
        self.memory = memory
        self.n_jobs = n_jobs

    def _weights_file(self) -> Path:
        # Left to Keras, the whole network would be built before the download could fail.
        return super()._weights_file() or _imagenet_file()


def _imagenet_file() -> Path:
    from featurekit.extractors._networks.keras_models import import_keras

    if folder := os.environ.get("FEATUREKIT_WEIGHTS"):
        path = Path(folder).expanduser() / FILE_NAME
        if not path.is_file():
            raise FileNotFoundError(f"FEATUREKIT_WEIGHTS is set, but {path} is missing. {_HOW}")
        return path
    get_file, timeout = import_keras().utils.get_file, socket.getdefaulttimeout()
    socket.setdefaulttimeout(timeout or 10)  # Keras sets none, and would hang behind a firewall.
    try:
        return Path(get_file(FILE_NAME, _URL, cache_subdir="models", file_hash=_MD5))
    except Exception as error:  # Keras reports a failed download as a bare Exception.
        raise OSError(f"Could not download Xception's ImageNet weights. {_HOW}") from error
    finally:
        socket.setdefaulttimeout(timeout)
