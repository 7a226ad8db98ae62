"""Which of a frozen network's activations are its features. To know that needs no JAX."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self


@dataclass(frozen=True)
class Output:
    """One activation, pooled to ``width`` features."""

    activation: str
    width: int
    pooling: Literal["mean", "grid", "centre"] = "mean"

    def pool(self, maps: Any) -> Any:
        from featurekit.extractors._networks.pooling import centre_pool, grid_pool, mean_pool

        return {"mean": mean_pool, "grid": grid_pool, "centre": centre_pool}[self.pooling](maps)


@dataclass(frozen=True)
class Readout:
    """What one pass through a network gives: ``outputs``, side by side in the cached vector."""

    outputs: tuple[Output, ...]
    #: The side of the input. None is the checkpoint's.
    size: int | None = None
    #: How many of `views` to average over: 1, 2, 4 or 8.
    n_views: int = 1
    #: Whether to average over a lesion's planes, or to read the first alone.
    all_planes: bool = False
    #: The one output that is the features, where the others are only cached with it.
    chosen: Output | None = None

    def only(self, output: Output) -> Self:
        """The same pass, of which ``output`` alone is the features."""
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
