"""From options to models: the parts that experiments share, and the entropy paper's recipe."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from featurekit.cli._context import memory
from featurekit.cli._options import EvaluateOptions, ModelOptions, SelectionOptions
from featurekit.evaluation import EntropySweep, Evaluation
from featurekit.preprocessing import Augmenter, Enhancer, LungSegmenter
from featurekit.selection import FuzzyEntropySelector, ShannonEntropySelector

PAPER_COPIES = 4000
PUBLISHED = {
    "shannon/quadratic": 0.9592,
    "shannon/fine_gaussian": 0.8854,
    "fuzzy/quadratic": 0.9445,
}


@dataclass
class Recipe:
    """What an experiment evaluates.

    ``models`` is whatever ``evaluate`` takes. ``published`` maps a model to its paper's accuracy,
    and ``not_measured`` to the reason why it is absent. ``departures`` say how the run differs
    from the paper's. ``after`` may write more files.
    """

    models: Any
    augmenter: Augmenter | None = None
    published: dict[str, float] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)
    departures: list[str] = field(default_factory=list)
    after: Callable[[Evaluation], None] | None = None


def backbone(name: str, options: ModelOptions, **settings: Any) -> Any:
    """The extractor called ``name``, with the cache, seed, epochs and recipe of ``options``."""
    from featurekit.extractors import BACKBONES

    if name not in BACKBONES:
        raise ValueError(f"there is no backbone {name!r}; choose from {', '.join(BACKBONES)}")
    kind: Any = BACKBONES[name]
    if not kind.learns:
        return kind(memory=memory(options), **settings)
    settings |= {"memory": memory(options), "random_state": options.seed}
    settings |= {} if options.epochs is None else {"epochs": options.epochs}
    return kind.paper(**settings) if options.recipe == "paper" else kind(**settings)


def backbone_names(options: ModelOptions, default: str) -> list[str]:
    """The names in ``--backbones``, each once."""
    return list(dict.fromkeys(n.strip().lower() for n in (options.backbones or default).split(",")))


def preprocessing(options: ModelOptions) -> dict[str, Any]:
    """The entropy recipe's ``segmenter`` and ``enhancer``."""
    paper = options.recipe == "paper"
    segmenter = LungSegmenter(options.roi, size=256 if paper else None, memory=memory(options))
    return {"segmenter": segmenter, "enhancer": Enhancer() if paper else None}


def selectors(options: SelectionOptions) -> dict[str, Any]:
    """Both selectors, the headline's first."""
    kinds = {"shannon": ShannonEntropySelector, "fuzzy": FuzzyEntropySelector}
    names = sorted(kinds, key=lambda name: name != options.selector)
    return {name: kinds[name](k=options.k, rule=options.rule) for name in names}


def augmenter(options: EvaluateOptions, default: int = 0) -> Augmenter | None:
    """Balancing by copies, if it was asked for. Otherwise the models weight their classes."""
    copies = default if options.copies is None else options.copies
    return Augmenter(copies, random_state=options.seed) if copies else None


def fewer_epochs(options: ModelOptions, published: int) -> list[str]:
    """A departure to report, if the paper's recipe runs for fewer epochs than the paper."""
    if options.recipe == "paper" and options.epochs is not None and options.epochs < published:
        return [f"Scaled down: {options.epochs} epochs where the paper has {published}."]
    return []


def sweep(options: SelectionOptions) -> EntropySweep:
    """Segment, extract, select by both entropies, fuse, and classify with five kernels."""
    return EntropySweep.of_extractors(
        [backbone(name, options) for name in backbone_names(options, "lungcfex24,vgg16")],
        selectors(options),
        headline_kernel=options.kernel,
        seed=options.seed,
        **preprocessing(options),
    )


def entropy_svm(options: EvaluateOptions) -> Recipe:
    """The recipe of ``featurekit evaluate``, after Ishtiaq et al. (2025)."""
    if options.recipe != "paper":
        return Recipe(sweep(options), augmenter(options))
    departures = fewer_epochs(options, 50)
    if options.copies is not None and options.copies < PAPER_COPIES:
        departures.append(
            f"Scaled down: {options.copies:,} slices a class where the paper has {PAPER_COPIES:,}."
        )
    return Recipe(
        sweep(options), augmenter(options, PAPER_COPIES), PUBLISHED, departures=departures
    )
