"""From options to the parts that every experiment needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from featurekit._core.estimators import learns_from_labels
from featurekit.cli._context import memory
from featurekit.cli._options import EvaluateOptions, ModelOptions
from featurekit.datasets import lesion_locators
from featurekit.evaluation import Evaluation
from featurekit.preprocessing import Augmenter

# Frozen networks pool their middle layers at the lesion, and a crop needs no large input.
_FOR_LESIONS: dict[str, dict[str, Any]] = {
    "vgg16": {"layer": "lesion"},
    "dinov2": {"layer": "lesion"},
    "lungcfex24": {"input_size": 64},
}


@dataclass
class Recipe:
    """What an experiment evaluates.

    ``models`` and ``augmenter`` are as for ``evaluate``, and the next three as in ``Experiment``.
    ``after`` may write more files.
    """

    models: Any
    augmenter: Augmenter | None = None
    published: dict[str, float] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)
    departures: list[str] = field(default_factory=list)
    after: Callable[[Evaluation], None] | None = None


def backbone(name: str, options: ModelOptions, **settings: Any) -> Any:
    """The extractor called ``name``, with the cache, unit, seed and recipe of ``options``."""
    from featurekit.extractors import BACKBONES

    if name not in BACKBONES:
        raise ValueError(f"there is no backbone {name!r}; choose from {', '.join(BACKBONES)}")
    kind: Any = BACKBONES[name]
    if options.unit == "lesion":
        settings = _FOR_LESIONS.get(name, {}) | settings
    if not learns_from_labels(kind()):
        return kind(memory=memory(options), **settings)
    settings |= {"memory": memory(options), "random_state": options.seed}
    settings |= {} if options.epochs is None else {"epochs": options.epochs}
    return kind.paper(**settings) if options.recipe == "paper" else kind(**settings)


def backbone_names(options: ModelOptions, default: str) -> list[str]:
    """The names in ``--backbones``, each once."""
    return list(dict.fromkeys(n.strip().lower() for n in (options.backbones or default).split(",")))


def has_masks(options: ModelOptions) -> bool:
    """Whether every lesion will have a mask, as phantoms do."""
    source = getattr(options, "source", None) or getattr(options, "data", None)
    return source is None or "mask" in lesion_locators(source)


def augmenter(options: EvaluateOptions, default: int = 0) -> Augmenter | None:
    """Balancing by copies, if it was asked for. Otherwise the models weight their classes."""
    copies = default if options.copies is None else options.copies
    return Augmenter(copies, random_state=options.seed) if copies else None


def fewer_epochs(options: ModelOptions, published: int) -> list[str]:
    """A departure to report, if the paper's recipe runs for fewer epochs than the paper."""
    if options.recipe == "paper" and options.epochs is not None and options.epochs < published:
        return [f"Scaled down: {options.epochs} epochs where the paper has {published}."]
    return []
