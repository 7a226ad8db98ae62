"""The entropy paper's table: a model with each selector and each kernel."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product
from typing import Any, Self

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline

from featurekit._cases.cases import Cases, as_cases
from featurekit._cases.cohort import with_cohort
from featurekit._core.estimators import blocks_of, walk
from featurekit._core.rows import IMAGE
from featurekit._core.text import listing
from featurekit.classifiers import KERNELS, KernelSVM
from featurekit.datasets import FeatureTable
from featurekit.evaluation._baselines import make_baselines
from featurekit.evaluation._models import RANDOM_FEATURES, Choice, Models, Role
from featurekit.evaluation._plan import Protocol
from featurekit.evaluation._variants import (
    selectors_of,
    with_blocks,
    with_classifier,
    with_selectors,
    without_steps,
)
from featurekit.models import CLINICAL, ModelInputs, assemble, make_model
from featurekit.preprocessing import LungSegmenter
from featurekit.selection import (
    BlockScaler,
    ClinicalEncoder,
    ColumnPicker,
    FuzzyEntropySelector,
    NormalScores,
    ShannonEntropySelector,
)

# What nested cross-validation tries: these values of C, and the selector's own k and any less.
_COSTS, _SIZES = (1.0, 0.1, 10.0), (100, 20)
_ENTROPIES = {ShannonEntropySelector: "shannon", FuzzyEntropySelector: "fuzzy"}


@dataclass(eq=False, repr=False)
class EntropySweep(BaseEstimator):
    """A model with every selector and every kernel, for :func:`evaluate` or `train`.

    Each variant gives what it would as a pipeline, but all share each fold's features, and a
    selector's kernels share one Gram matrix. Beside the ``selector/kernel`` models come
    ``alone/<block>``, and the controls that keep random columns or all of them.

    Parameters
    ----------
    model : Pipeline
        One that ends in a master vector and a `KernelSVM`, as from `make_model`. A dict of
        transformers, or a `FeatureTable`, stands for the default model of those blocks.
    selectors : dict of transformers, optional
        The first is the headline's. A value may itself be a dict, with a selector for each block.
        By default the model's own and, if all its blocks have one by entropy, the other entropy.
    kernels : tuple of str
        The headline keeps the model's kernel, or has the first of these if they lack it.
    baselines : bool, optional
        Also run logistic regression and a random forest on all features: by default, unless the
        data are slices.
    """

    model: Any
    selectors: Mapping[str, Any] | None = None
    _: KW_ONLY
    kernels: tuple[str, ...] = KERNELS
    baselines: bool | None = None

    @classmethod
    def of_table(cls, table: FeatureTable, selectors: Mapping[str, Any], **settings: Any) -> Self:
        """A sweep of the default model for whichever table is evaluated."""
        return cls(table, selectors, **settings)

    def pipeline(self, data: Any = None, clinical: Iterable[str] = ()) -> Pipeline:
        """The headline as an unfitted pipeline. Blocks need the ``data`` that they are to take."""
        data = self.model if data is None and isinstance(self.model, FeatureTable) else data
        model = self._model(None if data is None else with_cohort(as_cases(data), clinical, None))
        return clone(with_selectors(model, next(iter(self._selectors(model).values()))))

    def models(self, cases: Cases, protocol: Protocol) -> Models:
        """Every variant, as an ordinary pipeline."""
        model = self._model(cases)
        selectors = self._selectors(model)
        _check_clinical(model, cases)
        estimators, choices = {}, dict[Choice, Pipeline]()
        for name, selector in selectors.items():
            selecting = with_selectors(model, selector)
            for kernel in self.kernels:
                estimators[f"{name}/{kernel}"] = _with_svm(selecting, kernel=kernel)
            choices |= self._choices(name, selecting, cases)
        headline = f"{next(iter(selectors))}/{model[-1].kernel}"

        has_baselines = (
            not self._as_seen(cases).of_slices if self.baselines is None else self.baselines
        )
        baselines = make_baselines(protocol.seed) if has_baselines else {}
        others = _comparisons(estimators[headline], baselines)
        grid = {name: {kernel: f"{name}/{kernel}" for kernel in self.kernels} for name in selectors}
        settings = _recorded(model) | {"selectors": selectors, "baselines": baselines, "grid": grid}
        first, has_copies = next(iter(settings["preprocessing"]), None), bool(protocol.augmenter)
        return Models(
            estimators | {name: other for name, (_, other) in others.items()},
            headline,
            roles={name: role for name, (role, _) in others.items()},
            choices=choices,
            grid=grid,
            before_copies=first if has_copies and isinstance(first, LungSegmenter) else None,
            settings={"sweep": settings},
        )

    def _model(self, cases: Cases | None) -> Pipeline:
        model: Any = self.model
        if isinstance(model, Mapping | FeatureTable):
            if cases is None:
                raise ValueError("the default model depends on the data: call pipeline(data)")
            if isinstance(model, Mapping) and model:
                model = assemble(self._as_seen(cases), model, ShannonEntropySelector())
            else:
                model = make_model(cases)
        if not blocks_of(model) or not isinstance(model[-1], KernelSVM):
            raise ValueError("a sweep's pipeline must end in a master vector and a KernelSVM")
        kernel = model[-1].kernel if model[-1].kernel in self.kernels else self.kernels[0]
        return _with_svm(model, kernel=kernel)

    def _as_seen(self, cases: Cases) -> Cases:
        """Blocks of the user's own get the model of slices, unless they are of lesions."""
        has_own = isinstance(self.model, Mapping) and self.model
        return replace(cases, of_slices=cases.unit != "lesion") if has_own else cases

    def _selectors(self, model: Pipeline) -> Mapping[str, Any]:
        if self.selectors:
            return self.selectors
        own = selectors_of(model)
        first = next(iter(own.values()), ShannonEntropySelector())
        if type(first) not in _ENTROPIES or len(set(map(repr, own.values()))) > 1:
            return {"selector": own}
        shared = {n: getattr(first, n) for n in ShannonEntropySelector().get_params(deep=False)}
        others = {
            name: kind(**shared) for kind, name in _ENTROPIES.items() if kind is not type(first)
        }
        return {_ENTROPIES[type(first)]: first} | others

    def _choices(self, name: str, model: Pipeline, cases: Cases) -> dict[Choice, Pipeline]:
        """One selector's models under each k and C, with the headline's kernel first."""
        by_size: dict[int | None, Pipeline] = {None: model}
        selector, *rest = [*selectors_of(model).values()] or [None]
        if getattr(selector, "rule", None) == "k" and all(each is selector for each in rest):
            widest = max((len(block.columns) for block in cases.blocks), default=selector.k)
            by_size = {selector.k: model}
            for k in (k for k in _SIZES if k < min(selector.k, widest)):
                by_size[k] = with_selectors(model, clone(selector).set_params(k=k))
        kernels = sorted(self.kernels, key=lambda kernel: kernel != model[-1].kernel)
        return {
            Choice(f"{name}/{kernel}", C, k): _with_svm(by_size[k], kernel=kernel, C=C)
            for kernel, k, C in product(kernels, by_size, _COSTS)
        }


def as_models(estimator: Any, cases: Cases, protocol: Protocol) -> Models:
    """Take a sweep, an estimator, or a dict of them by name."""
    if protocol.nested and blocks_of(estimator) and isinstance(estimator[-1], KernelSVM):
        estimator = EntropySweep(estimator, baselines=False)
    if isinstance(estimator, EntropySweep):
        return estimator.models(cases, protocol)
    named = estimator if isinstance(estimator, Mapping) else {"model": estimator}
    for model in named.values() or [None]:
        if not hasattr(model, "__sklearn_tags__") or not is_classifier(model):
            raise ValueError(f"expected a classifier, or a dict of them by name, not {model!r}")
        if cases.label_trained and not blocks_of(model):
            raise ValueError(
                "label-trained features have one matrix for each fold, which an ordinary estimator "
                "cannot follow: evaluate make_model(table), or the images"
            )
        _check_clinical(model, cases)
    named = {str(name): clone(model) for name, model in named.items()}  # A step may work in place.
    alone = {}
    if cases.clinical and f"alone/{CLINICAL}" not in named:
        svm = KernelSVM("linear", class_weight="balanced", standardise=False)
        alone[f"alone/{CLINICAL}"] = make_pipeline(ClinicalEncoder(list(cases.clinical)), svm)
    return Models(
        named | alone,
        next(iter(named)),
        roles=dict.fromkeys(alone, "ablation"),
        choices={Choice(name): model for name, model in named.items()},
        settings={"estimators": named},
    )


def _check_clinical(model: Any, cases: Cases) -> None:
    if blocks_of(model) and (unused := set(cases.clinical) - set(ModelInputs.of(model).columns)):
        raise ValueError(f"the model does not take {listing(sorted(unused))}: tell make_model")


def _with_svm(model: Pipeline, **settings: Any) -> Pipeline:
    return with_classifier(model, clone(model[-1]).set_params(**settings))


def _comparisons(model: Pipeline, baselines: Mapping[str, Any]) -> dict[str, tuple[Role, Pipeline]]:
    """The models that the headline is compared with, and their roles."""
    blocks, selectors = blocks_of(model), selectors_of(model)
    others: dict[str, tuple[Role, Pipeline]] = {
        f"alone/{name}": ("ablation", with_blocks(model, {name: block}))
        for name, block in blocks.items()
        if len(blocks) > 1 or name not in selectors
    }
    if selectors:
        others[RANDOM_FEATURES] = "control", model  # Each fold draws its own.
        others["control/all_features"] = "control", without_steps(model, "select")
    unselected = without_steps(model, "select", "scale")
    return others | {n: ("baseline", with_classifier(unselected, b)) for n, b in baselines.items()}


def _recorded(model: Pipeline) -> dict[str, Any]:
    """The model by its parts, as the result's settings and its Methods give it."""
    preprocessing, blocks, stored = [step for _, step in model.steps[:-2]], {}, {}
    between: dict[str, Any] = {}
    for name, block in blocks_of(model).items():
        extractor = block["extract"]
        picker = extractor[0] if isinstance(extractor, Pipeline) else None
        if isinstance(picker, ColumnPicker) and picker.columns == IMAGE:
            _, *preprocessing, blocks[name] = (step for _, step in extractor.steps)
        elif isinstance(picker, ColumnPicker):
            stored[name] = len(picker.columns)
        elif not isinstance(extractor, ClinicalEncoder):
            blocks[name] = extractor
        between |= {n: step for n, step in block.steps if n not in ("extract", "select", "scale")}
    kinds = {type(part) for part in walk(model)}
    return {
        "preprocessing": preprocessing,
        "blocks": blocks,
        "stored_blocks": stored,
        "normal_scores": NormalScores in kinds,
        "steps": list(between.values()),
        "equal_blocks": BlockScaler in kinds,
        "classifier": model[-1],
    }
