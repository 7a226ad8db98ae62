"""The entropy paper's table: a model with each selector and each kernel."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product
from typing import Any

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from featurekit._cases.cases import Cases, as_cases
from featurekit._cases.cohort import with_cohort
from featurekit._cases.plan import Protocol
from featurekit._core.estimators import blocks_of, walk
from featurekit._core.text import listing, option
from featurekit.classifiers import KERNELS, KernelSVM
from featurekit.datasets import FeatureTable
from featurekit.evaluation._models import Choice, Extraction, Model, ModelSet, Role, Selection
from featurekit.models import CLINICAL, ModelInputs, assemble, make_model
from featurekit.preprocessing import LungSegmenter
from featurekit.selection import (
    ClinicalEncoder,
    ColumnPicker,
    FuzzyEntropySelector,
    ShannonEntropySelector,
)
from featurekit.survival import CoxModel

# What nested cross-validation tries: these values of C, and the selector's own k and any less.
_NESTED_C = (1.0, 0.1, 10.0)
_NESTED_K = (100, 20)
_ENTROPIES = {ShannonEntropySelector: "shannon", FuzzyEntropySelector: "fuzzy"}
_SHARED = "sweep"  # The name of the one extraction that all of a sweep's models have.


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

    def pipeline(self, data: Any = None, clinical: Iterable[str] = ()) -> Pipeline:
        """Return the headline model as an unfitted pipeline.

        Parameters
        ----------
        data : Dataset or FeatureTable, optional
            The data that the pipeline is to take. They are needed if the sweep was given a dict of
            blocks, because the default model depends on the data.
        clinical : names of columns
            The clinical columns to add to such blocks.

        Returns
        -------
        Pipeline
            The steps of the headline, ending in its SVM.
        """
        if data is None and isinstance(self.model, FeatureTable):
            data = self.model
        cases = None if data is None else with_cohort(as_cases(data), clinical, None)
        extraction = Extraction(self._pipeline(cases))
        headline = next(model for model in self._table(extraction) if model.role == "headline")
        return ModelSet({_SHARED: extraction}, [headline]).unfitted(headline)

    def models(self, cases: Cases, protocol: Protocol) -> ModelSet:
        """List every variant, and the models that the headline is compared with.

        `evaluate` calls this. You need it only to extend the sweep.

        Parameters
        ----------
        cases : Cases
            The data, as `evaluate` holds them.
        protocol : Protocol
            The run's settings, of which the seed and the augmenter matter here.

        Returns
        -------
        ModelSet
            The models, with the extraction that they share.
        """
        pipeline = self._pipeline(cases)
        _check_takes_clinical(pipeline, cases)
        extraction = Extraction(pipeline)
        table = list(self._table(extraction))
        headline = next(model for model in table if model.role == "headline")
        has_baselines = not self._are_slices(cases) if self.baselines is None else self.baselines
        baselines = _baselines(protocol.seed) if has_baselines else {}

        selectors = self._selectors(extraction)
        grid = {name: {kernel: f"{name}/{kernel}" for kernel in self.kernels} for name in selectors}
        settings = {
            "preprocessing": [step for _, step in extraction.preprocessing],
            "blocks": {name: _without_selector(block) for name, block in extraction.blocks.items()},
            "selectors": selectors,
            "classifier": headline.classifier,
            "baselines": baselines,
            "grid": grid,
        }
        models = ModelSet(
            extractions={_SHARED: extraction},
            models=[*table, *_comparisons(headline, extraction, baselines)],
            choices=dict(self._choices(extraction, headline.classifier, cases)),
            grid=grid,
            settings={"sweep": settings},
        )
        return models if protocol.augmenter is None else _segmenting_first(models, cases)

    def _pipeline(self, cases: Cases | None) -> Pipeline:
        """``model`` as a pipeline."""
        model = self.model
        if isinstance(model, Mapping | FeatureTable):
            if cases is None:
                raise ValueError("the default model depends on the data: call pipeline(data)")
            if self._has_own_blocks():
                as_seen = replace(cases, of_slices=self._are_slices(cases))
                model = assemble(as_seen, self.model, ShannonEntropySelector())
            else:
                model = make_model(cases)
        if not Extraction(model).blocks or not isinstance(model[-1], KernelSVM):
            raise ValueError("a sweep's pipeline must end in a master vector and a KernelSVM")
        return model

    def _has_own_blocks(self) -> bool:
        return isinstance(self.model, Mapping) and bool(self.model)

    def _are_slices(self, cases: Cases) -> bool:
        """Blocks of the user's own get the model of slices, unless they are of lesions."""
        return cases.unit != "lesion" if self._has_own_blocks() else cases.of_slices

    def _selectors(self, extraction: Extraction) -> Mapping[str, Any]:
        """Each row of the table, by name: one selector for all blocks, or a dict of them."""
        if self.selectors:
            return self.selectors
        by_block = extraction.selectors
        first = next(iter(by_block.values()), ShannonEntropySelector())
        are_alike = len(set(map(repr, by_block.values()))) <= 1
        if type(first) not in _ENTROPIES or not are_alike:
            return {"selector": by_block}
        shared = ShannonEntropySelector().get_params(deep=False)
        settings = {name: getattr(first, name) for name in shared}
        selectors = {_ENTROPIES[type(first)]: first}
        for kind, name in _ENTROPIES.items():
            selectors.setdefault(name, kind(**settings))
        return selectors

    def _table(self, extraction: Extraction) -> Iterator[Model]:
        """The model of each selector and kernel."""
        svm, selectors = extraction.classifier, self._selectors(extraction)
        headline_kernel = svm.kernel if svm.kernel in self.kernels else self.kernels[0]
        headline = f"{next(iter(selectors))}/{headline_kernel}"
        for selector_name, selector in selectors.items():
            selection = _selection(selector_name, selector, extraction)
            for kernel in self.kernels:
                name = f"{selector_name}/{kernel}"
                role: Role = "headline" if name == headline else "candidate"
                yield Model(name, role, _SHARED, selection, clone(svm).set_params(kernel=kernel))

    def _choices(
        self, extraction: Extraction, svm: KernelSVM, cases: Cases
    ) -> Iterator[tuple[Choice, Model]]:
        """Each selector's models under each k and C, with the kernel of ``svm`` first."""
        kernels = sorted(self.kernels, key=lambda kernel: kernel != svm.kernel)
        for name, selector in self._selectors(extraction).items():
            selections = _selections_by_size(name, selector, extraction, cases)
            for kernel, k, C in product(kernels, selections, _NESTED_C):
                choice = Choice(f"{name}/{kernel}", C, k)
                classifier = clone(svm).set_params(kernel=kernel, C=C)
                yield choice, Model(str(choice), "candidate", _SHARED, selections[k], classifier)


def _without_selector(block: Pipeline) -> dict[str, Any]:
    return {name: step for name, step in block.steps if name != "select"}


def _selection(name: str, selector: Any, extraction: Extraction) -> Selection:
    """One selector for every block that selects. A dict gives each block its own."""
    if isinstance(selector, Mapping):
        return Selection(name, {block: selector[block] for block in extraction.selectors})
    return Selection(name, dict.fromkeys(extraction.selectors, selector))


def _selections_by_size(
    name: str, selector: Any, extraction: Extraction, cases: Cases
) -> dict[int | None, Selection]:
    """The selection under its own ``k``, and under any smaller one that is to be tried."""
    selection = _selection(name, selector, extraction)
    if not selection.selectors:
        return {None: selection}
    first, *others = selection.selectors.values()
    if getattr(first, "rule", None) != "k" or any(other is not first for other in others):
        return {None: selection}
    selections = {first.k: selection}
    widest = max((len(block.columns) for block in cases.blocks), default=first.k)
    for k in _NESTED_K:
        if k < min(first.k, widest):
            smaller = clone(first).set_params(k=k)
            selections[k] = _selection(f"{name}, k = {k}", smaller, extraction)
    return selections


def _baselines(seed: int) -> dict[str, Any]:
    """Ridge logistic regression and a random forest, class-weighted and otherwise as they come."""
    logistic = LogisticRegression(class_weight="balanced", max_iter=1000)
    forest = RandomForestClassifier(class_weight="balanced", random_state=seed)
    return {
        "baseline/logistic_regression": make_pipeline(StandardScaler(), logistic),
        "baseline/random_forest": forest,
    }


def _comparisons(
    headline: Model, extraction: Extraction, baselines: Mapping[str, Any]
) -> Iterator[Model]:
    """The models that show what fusion, selection and the SVM are worth."""
    for block in extraction.blocks:
        if len(extraction.blocks) > 1 or block not in extraction.selectors:
            yield replace(headline, name=f"alone/{block}", role="ablation", only_block=block)
    if extraction.selectors:
        at_random = Selection("control/random_features", random_like=headline.selection.name)
        for selection in (at_random, Selection("control/all_features")):
            yield replace(headline, name=selection.name, role="control", selection=selection)
    as_extracted = Selection("baseline/all_features", is_scaled=False)
    for name, classifier in baselines.items():
        yield Model(name, "baseline", _SHARED, as_extracted, classifier)


def _segmenting_first(models: ModelSet, cases: Cases) -> ModelSet:
    """If the pipeline starts by segmenting, take that out: it is done once, before any copies."""
    pipeline = models.extractions[_SHARED].estimator
    containers = Pipeline | FeatureUnion | ColumnPicker
    first = next(part for part in walk(pipeline) if not isinstance(part, containers))
    if not isinstance(first, LungSegmenter) or cases.images is None:
        return models
    # Beside clinical columns, each block has a segmenter of its own.
    places = [name for name, part in pipeline.get_params().items() if type(part) is type(first)]
    rest = clone(pipeline).set_params(**dict.fromkeys(places, "passthrough"))
    segmenters = dict.fromkeys(places, clone(first).fit(cases.images))
    return replace(models, extractions={_SHARED: Extraction(rest)}, segmenters=segmenters)


def as_models(estimator: Any, cases: Cases, protocol: Protocol) -> ModelSet:
    """Take a sweep, an estimator, or a dict of them by name."""
    if protocol.nested and blocks_of(estimator) and isinstance(estimator[-1], KernelSVM):
        estimator = EntropySweep(estimator, baselines=False)
    if isinstance(estimator, EntropySweep):
        return estimator.models(cases, protocol)

    given = estimator if isinstance(estimator, Mapping) else {"model": estimator}
    for each in given.values() or [None]:
        _check_estimator(each, cases)
    estimators = {str(name): clone(each) for name, each in given.items()}
    roles: dict[str, Role] = {next(iter(estimators)): "headline"}
    ablations = {}
    if cases.clinical and f"alone/{CLINICAL}" not in estimators:
        svm = KernelSVM("linear", class_weight="balanced", standardise=False)
        ablations[f"alone/{CLINICAL}"] = make_pipeline(ClinicalEncoder(list(cases.clinical)), svm)
        roles[f"alone/{CLINICAL}"] = "ablation"

    models = ModelSet.of(estimators | ablations, roles)
    choices = {Choice(model.name): model for model in models.models if model.name in estimators}
    return replace(models, choices=choices, settings={"estimators": estimators})


def _check_estimator(estimator: Any, cases: Cases) -> None:
    if any(isinstance(part, CoxModel) for part in walk(estimator)):
        raise ValueError(f"a Cox model needs {option('time')} and {option('event')}")
    if not hasattr(estimator, "__sklearn_tags__") or not is_classifier(estimator):
        raise ValueError(f"expected a classifier, or a dict of them by name, not {estimator!r}")
    if cases.label_trained and not blocks_of(estimator):
        raise ValueError(
            "label-trained features have one matrix for each fold, which an ordinary estimator "
            "cannot follow: evaluate make_model(table), or the images"
        )
    _check_takes_clinical(estimator, cases)


def _check_takes_clinical(estimator: Any, cases: Cases) -> None:
    if not blocks_of(estimator):
        return
    unused = set(cases.clinical) - set(ModelInputs.of(estimator).columns)
    if unused:
        raise ValueError(f"the model does not take {listing(sorted(unused))}: tell make_model")
