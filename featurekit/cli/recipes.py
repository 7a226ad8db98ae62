"""From options to the parts that every experiment needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from featurekit.cli._commands import EvaluateOptions
from featurekit.cli._context import memory, names
from featurekit.cli._options import ModelOptions, SelectionOptions
from featurekit.evaluation import EntropySweep, Evaluation
from featurekit.models import is_hub_name, make_backbone, make_model
from featurekit.preprocessing import Augmenter
from featurekit.selection import FuzzyEntropySelector, ShannonEntropySelector

# The entropy paper's copies for each class, its epochs, and its accuracies.
_COPIES, _EPOCHS = 4000, 50
_PUBLISHED = {
    "shannon/quadratic": 0.9592,
    "shannon/fine_gaussian": 0.8854,
    "fuzzy/quadratic": 0.9445,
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
    """The extractor of slices called ``name``, with the cache, seed and recipe of ``options``."""
    return make_backbone(name, "slice", **_training(options), **settings)


def model_arguments(options: ModelOptions) -> dict[str, Any]:
    """The options, as the arguments of `make_model`."""
    backbones = [name if is_hub_name(name) else name.lower() for name in names(options.backbones)]
    arguments = {"backbones": backbones or None, "roi": options.roi, **_training(options)}
    if isinstance(options, SelectionOptions):
        arguments |= {"classifier": options.kernel, "clinical": names(options.clinical)}
        arguments |= {"equal_blocks": options.equal_blocks, "normal_scores": options.normal_scores}
        arguments["steps"] = names(options.steps and options.steps.lower())
    return arguments


def _training(options: ModelOptions) -> dict[str, Any]:
    chosen = {"recipe": options.recipe, "epochs": options.epochs, "seed": options.seed}
    return chosen | {"memory": memory(options)}


def selector(options: SelectionOptions) -> Any:
    """The entropy selector that the options ask for."""
    kind = ShannonEntropySelector if options.selector == "shannon" else FuzzyEntropySelector
    return kind(options.k, rule=options.rule)


def sweep(options: SelectionOptions, data: Any) -> EntropySweep:
    """What ``evaluate`` and ``train`` run: the default model, under both entropies."""
    model = make_model(data, selector=selector(options), **model_arguments(options))
    return EntropySweep(model, baselines=options.baselines)


def beside_the_paper(models: EntropySweep, options: EvaluateOptions) -> Recipe:
    """A sweep with its copies and, under the paper's recipe, the published figures."""
    if options.recipe != "paper":
        return Recipe(models, augmenter(options))
    departures = fewer_epochs(options, _EPOCHS)
    if options.copies is not None and options.copies < _COPIES:
        departures.append(
            f"Scaled down: {options.copies:,} slices a class where the paper has {_COPIES:,}."
        )
    return Recipe(models, augmenter(options, _COPIES), _PUBLISHED, departures=departures)


def augmenter(options: EvaluateOptions, default: int = 0) -> Augmenter | None:
    """Balancing by copies, if it was asked for. Otherwise the models weight their classes."""
    copies = default if options.copies is None else options.copies
    return Augmenter(copies, random_state=options.seed) if copies else None


def fewer_epochs(options: ModelOptions, published: int) -> list[str]:
    """A departure to report, if the paper's recipe runs for fewer epochs than the paper."""
    if options.recipe == "paper" and options.epochs is not None and options.epochs < published:
        return [f"Scaled down: {options.epochs} epochs where the paper has {published}."]
    return []
