"""The models of an evaluation, each as its three stages: extraction, selection and a classifier.

Models that name the same extraction, or the same selection, share that work in each fold.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

from featurekit._cases.cases import Cases
from featurekit._core.estimators import blocks_of, is_stateless, walk
from featurekit._core.fitting import Steps, fit, is_plain_pipeline, transform, with_parts
from featurekit.models import CLINICAL
from featurekit.preprocessing import LungSegmenter
from featurekit.selection import ClinicalEncoder, ColumnPicker

#: Why a model was run. A ``candidate`` competes with the ``headline``, an ``ablation`` is the
#: headline on one block, a ``baseline`` is a stock classifier on all features, and ``holdout`` is
#: the headline on the rows that the paper set aside.
Role = Literal[
    "headline",
    "candidate",
    "ablation",
    "baseline",
    "calibrated",
    "holdout",
    "control",
    "leaky control",
]
CONTROL_ROLES = ("control", "leaky control")


@dataclass(frozen=True)
class Choice:
    """What an inner cross-validation can choose: a model, and for a sweep its ``C`` and ``k``.

    Attributes
    ----------
    model : str
        The model's name, such as ``"shannon/linear"``.
    C : float or None
        The SVM's penalty. It is None outside a sweep.
    k : int or None
        The number of features kept in each block, where the selector keeps a fixed number.
    """

    model: str
    C: float | None = None
    k: int | None = None

    def __str__(self) -> str:
        settings = {"C": self.C, "k": self.k}
        given = [f"{name} = {value:g}" for name, value in settings.items() if value]
        return ", ".join([self.model, *given])


@dataclass(frozen=True, repr=False)
class Selection:
    """How the columns of each block are chosen."""

    name: str
    #: The step ``select`` of each block. A block that is not named here keeps every column.
    selectors: Mapping[str, Any] = field(default_factory=dict)
    #: Whether each block's step ``scale`` follows.
    is_scaled: bool = True
    #: The name of another selection. This one then keeps as many columns, drawn at random.
    random_like: str | None = None

    def steps(self, name: str, block: Pipeline) -> Steps:
        """The steps of a block that follow its extraction, under this selection."""
        steps = []
        for step_name, step in block.steps[len(extracting_steps(block)) :]:
            if step_name == "select":
                if name in self.selectors:
                    steps.append((step_name, self.selectors[name]))
            elif step_name != "scale" or self.is_scaled:
                steps.append((step_name, step))
        return steps


@dataclass(frozen=True, repr=False)
class StoredFeatures:
    """A block's fitted extractor, and its features for every row of the evaluation."""

    extractor: Any
    values: np.ndarray | pd.DataFrame


@dataclass(frozen=True, repr=False)
class Extraction:
    """The way from the data to features, as some estimator takes it.

    A pipeline with a master vector has ``preprocessing`` and then ``blocks``. Any other pipeline
    has only preprocessing, which is all its steps but the last. A bare classifier has neither.
    """

    estimator: Any
    #: The blocks that no fold needs to extract again.
    stored: Mapping[str, StoredFeatures] = field(default_factory=dict)

    @cached_property
    def blocks(self) -> dict[str, Pipeline]:
        return blocks_of(self.estimator) if is_plain_pipeline(self.estimator) else {}

    @property
    def preprocessing(self) -> Steps:
        if not is_plain_pipeline(self.estimator):
            return []
        return self.estimator.steps[: -2 if self.blocks else -1]

    @property
    def classifier(self) -> Any:
        """The estimator's own."""
        return self.estimator[-1] if is_plain_pipeline(self.estimator) else self.estimator

    @property
    def selectors(self) -> dict[str, Any]:
        """The estimator's own, for each block that has one."""
        return {
            name: block["select"]
            for name, block in self.blocks.items()
            if "select" in block.named_steps
        }

    def input(self, cases: Cases) -> Any:
        """What the estimator is given: a frame if it finds its columns by name, and else ``X``."""
        if cases.clinical or (cases.blocks and self._goes_by_names):
            return cases.frame()
        return cases.X

    @cached_property
    def _goes_by_names(self) -> bool:
        return any(
            isinstance(part, ColumnPicker | ClinicalEncoder) for part in walk(self.estimator)
        )

    def union(self, blocks: Mapping[str, Steps]) -> FeatureUnion:
        """The estimator's union, with these steps as its blocks."""
        branches = [(name, with_parts(self.blocks[name], steps)) for name, steps in blocks.items()]
        return with_parts(self.estimator[-2], branches)

    def pipeline(self, preprocessing: Steps, union: FeatureUnion | None, classifier: Any) -> Any:
        """The estimator, with these parts in place of its own."""
        if not is_plain_pipeline(self.estimator):
            return classifier
        steps = list(preprocessing)
        if union is not None:
            steps.append((self.estimator.steps[-2][0], union))
        return with_parts(self.estimator, [*steps, (self.estimator.steps[-1][0], classifier)])

    def with_stored_features(self, cases: Cases, train: Cases, train_networks: bool) -> Self:
        """Extract, for all ``cases`` at once, the blocks of images that learn nothing."""
        stored = {}
        for name, block in self.blocks.items():
            steps = [*(step for _, step in self.preprocessing), block["extract"]]
            if name != CLINICAL and (train_networks or is_stateless(steps)):
                fitted = fit(make_pipeline(*steps), self.input(train), train.labels, train.facts())
                values = transform(fitted, self.input(cases), cases.facts())
                # A frame stays one, so that the next step learns its names.
                if not isinstance(values, pd.DataFrame):
                    values = np.asarray(values)
                stored[name] = StoredFeatures(fitted[-1], values)
        return replace(self, stored=stored)


def extracting_steps(block: Pipeline) -> Steps:
    """The steps of a block that come before it selects or scales."""
    for place, (name, _) in enumerate(block.steps):
        if name in ("select", "scale"):
            return block.steps[:place]
    return block.steps


@dataclass(frozen=True, repr=False)
class Model:
    """One line of the results."""

    name: str
    role: Role
    #: The name of its `Extraction`.
    extraction: str
    selection: Selection
    classifier: Any
    #: The one block that it takes. By default it takes all.
    only_block: str | None = None


@dataclass(frozen=True, repr=False)
class ModelSet:
    """The models that are evaluated on the same folds."""

    extractions: Mapping[str, Extraction]
    models: Sequence[Model]
    #: What nested cross-validation chooses from. Of equals it takes the first.
    choices: Mapping[Choice, Model] = field(default_factory=dict)
    #: The names of a sweep's models, by selector and kernel.
    grid: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: What the result records of the models.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The segmenters that were taken out to be applied before any copies, by parameter name.
    segmenters: Mapping[str, LungSegmenter] = field(default_factory=dict)

    @classmethod
    def of(cls, estimators: Mapping[str, Any], roles: Mapping[str, Role]) -> Self:
        """Estimators by name, which share nothing. Those without a role are candidates."""
        extractions = {name: Extraction(estimator) for name, estimator in estimators.items()}
        models = [
            Model(
                name=name,
                role=roles.get(name, "candidate"),
                extraction=name,
                selection=Selection(name, extraction.selectors),
                classifier=extraction.classifier,
            )
            for name, extraction in extractions.items()
        ]
        return cls(extractions, models)

    @property
    def headline(self) -> Model:
        return next(model for model in self.models if model.role == "headline")

    def only(self, models: Iterable[Model]) -> Self:
        """These models in place of its own, with the features that were stored."""
        return replace(self, models=list(models), grid={})

    def without(self, role: Role) -> Self:
        """Less the models that have this role. The grid goes with the candidates."""
        models = [model for model in self.models if model.role != role]
        return self.only(models) if role == "candidate" else replace(self, models=models)

    def with_headline(self, chosen: Model) -> Self:
        """With one of its ``choices`` as the headline, and the earlier one as a candidate."""
        others = [
            replace(model, role="candidate") if model.role == "headline" else model
            for model in self.models
            if model.name != chosen.name
        ]
        return replace(self, models=[replace(chosen, role="headline"), *others])

    def with_stored_features(
        self, cases: Cases, train: Cases, train_networks: bool = False
    ) -> Self:
        """Do the extraction that all folds share. With ``train_networks``, that is all of it."""
        if cases.images is None:
            return self
        extractions = {
            name: extraction.with_stored_features(cases, train, train_networks)
            for name, extraction in self.extractions.items()
        }
        return replace(self, extractions=extractions)

    def unfitted(self, model: Model) -> Any:
        """A model that takes all its blocks, as an ordinary estimator."""
        extraction = self.extractions[model.extraction]
        blocks = {
            name: [*extracting_steps(block), *model.selection.steps(name, block)]
            for name, block in extraction.blocks.items()
        }
        union = extraction.union(blocks) if blocks else None
        estimator = extraction.pipeline(extraction.preprocessing, union, model.classifier)
        whole = self.with_segmenters(clone(estimator))
        return clone(whole)  # The segmenters were fitted.

    def with_segmenters(self, estimator: Any) -> Any:
        """Put back into an estimator the segmenters that were taken out."""
        return estimator.set_params(**self.segmenters) if self.segmenters else estimator

    def segmented(self, cases: Cases) -> Any:
        """The images as the segmenter that was taken out shows them. Without one, as they are."""
        segmenter = next(iter(self.segmenters.values()), None)
        return cases.X if segmenter is None else segmenter.transform(cases.X)
