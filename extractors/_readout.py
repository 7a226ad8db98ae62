"""Which of a frozen network's activations are its features. To know that needs no JAX."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

#: The deviation of the Gaussian as a share of the picture's width: 3 mm of a 45 mm crop.
DEVIATION = 1 / 15


def centre_weights(height: int, width: int) -> np.ndarray:
    """Each position's share of the Gaussian under which a lesion's map is pooled."""
    return np.outer(_gaussian(height), _gaussian(width)).astype(np.float32)


def _gaussian(size: int) -> np.ndarray:
    offsets = (np.arange(size) + 0.5) / size - 0.5
    weights = np.exp(-0.5 * (offsets / DEVIATION) ** 2)
    return weights / weights.sum()


@dataclass(frozen=True)
class Output:
    """One activation of a network, and how it is pooled into features.

    Attributes
    ----------
    activation : str
        The network's name for the activation.
    width : int
        The number of features after pooling.
    pooling : {"mean", "grid", "centre"}
        Average over the whole map, over each of its quarters, or around its centre.
    """

    activation: str
    width: int
    pooling: Literal["mean", "grid", "centre"] = "mean"

    def pool(self, maps: Any) -> Any:
        """Pool a batch of this activation.

        Parameters
        ----------
        maps : JAX array
            The activation of each of n images.

        Returns
        -------
        JAX array of shape (n, width)
            The features.
        """
        from featurekit.extractors._networks.pooling import centre_pool, grid_pool, mean_pool

        return {"mean": mean_pool, "grid": grid_pool, "centre": centre_pool}[self.pooling](maps)


@dataclass(frozen=True)
class Readout:
    """What to read from one pass through a network.

    Attributes
    ----------
    outputs : tuple of Output
        The pooled activations. They lie side by side in the cached vector.
    size : int or None
        The side of the input. None is the checkpoint's.
    n_views : {1, 2, 4, 8}
        How many turns and mirror images to average over.
    all_planes : bool
        Whether to average over a lesion's planes. If False, only the first is read.
    chosen : Output or None
        The one output that gives the features. The others are then only cached with it.
    """

    outputs: tuple[Output, ...]
    #: The side of the input. None is the checkpoint's.
    size: int | None = None
    #: How many turns and mirror images to average over: 1, 2, 4 or 8.
    n_views: int = 1
    #: Whether to average over a lesion's planes, or to read the first alone.
    all_planes: bool = False
    #: The one output that is the features, where the others are only cached with it.
    chosen: Output | None = None

    def only(self, output: Output) -> Self:
        """Choose one output as the features, while still caching them all.

        Parameters
        ----------
        output : Output
            One of ``outputs``.

        Returns
        -------
        Readout
            A copy in which that output is ``chosen``.
        """
        return replace(self, chosen=output)

    @property
    def columns(self) -> slice:
        """Where the features are in the cached vector."""
        widths = [output.width for output in self.outputs]
        if self.chosen is None:
            return slice(0, sum(widths))
        start = sum(widths[: self.outputs.index(self.chosen)])
        return slice(start, start + self.chosen.width)

    @property
    def activations(self) -> list[str]:
        """The names of the activations that are read."""
        return [output.activation for output in self.outputs]
