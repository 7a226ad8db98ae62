"""The card of a model of time to event: all that someone who has only the file can know of it."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from featurekit._core.rows import IMAGE
from featurekit._core.text import counted, listing
from featurekit.models import NO_BETTER_THAN_CHANCE, ModelInputs
from featurekit.survival._controls import KNOWS, SITE
from featurekit.survival._endpoint import Endpoint
from featurekit.survival._findings import with_interval
from featurekit.survival._model import SurvivalModel, trained_inputs
from featurekit.survival._predict import describe_answers
from featurekit.survival._recipe import rank_features
from featurekit.survival._scoring import leading

_SHOWN = 15


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalCard:
    """What `show` found. Print it.

    Attributes
    ----------
    takes, rule : str
        What the model is given, and what its answers mean.
    endpoint : Endpoint
    weights : DataFrame or None
        Each named feature's ``log_hazard_ratio`` for one standard deviation, the largest first.
    beats_chance : bool
        Whether it clearly did in cross-validation.
    metadata : dict
        All that `featurekit.load_metadata` gives, with the cross-validated ``results``.
    """

    takes: str
    rule: str
    endpoint: Endpoint
    weights: pd.DataFrame | None
    beats_chance: bool
    metadata: dict[str, Any]

    def __repr__(self) -> str:
        patients = counted(self.metadata["n_patients"], "patient")
        versions = [f"{name} {version}" for name, version in self.metadata["versions"].items()]
        versions += [f"{name} weights {key[:12]}" for name, key in self.metadata["weights"].items()]
        parts = {
            "Takes": [self.takes],
            "Made of": [self.metadata["recipe"]],
            "Answers": [f"The outcome is {self.endpoint}.", self.rule],
            "Trained on": [f"{patients}, of whom {self.metadata['n_events']:,} had the event"],
            "Cross-validated": list(self._figures()),
            "Weights": list(self._weights()),
            "Versions": [", ".join(versions)],
        }
        indent = textwrap.TextWrapper(
            100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
        ).fill
        shown = ([title, *map(indent, lines)] for title, lines in parts.items() if lines)
        return "\n\n".join(map("\n".join, shown))

    def _figures(self) -> Iterator[str]:
        yield self.metadata["sentences"][0]
        for result in self.metadata["results"]:
            own, name = leading(result), result["model"]
            if own["c_index"] is not None and name != SITE:
                subject = f"{KNOWS[name]} alone" if name in KNOWS else "the model"
                where = " within sites" if result["within_site"] else ""
                yield f"Harrell's C{where} of {subject}: {with_interval(own)}"
        if not self.beats_chance:
            yield NO_BETTER_THAN_CHANCE

    def _weights(self) -> Iterator[str]:
        if self.weights is None:
            return
        count = len(self.weights)
        yield "Each is the log hazard ratio for one standard deviation. Above 0 is a higher risk."
        if count > _SHOWN:
            yield f"These are the largest {_SHOWN} of {count:,}:"
        for row in self.weights.head(_SHOWN).itertuples():
            yield f"{row.log_hazard_ratio:+.3f}  {row.feature}"


def show(model: SurvivalModel) -> SurvivalCard:
    """Describe a model of time to event: what it takes, and how well it did.

    Parameters
    ----------
    model : SurvivalModel
        From `train` or `featurekit.load_model`.

    Returns
    -------
    SurvivalCard
        The model's description of itself. Print it to read it.
    """
    inputs = trained_inputs(model)
    return SurvivalCard(
        takes=" ".join(_takes(inputs)),
        rule=describe_answers(model, model.horizon_),
        endpoint=Endpoint(**model.endpoint_),
        weights=rank_features([model.estimator_], model.metadata_.get("category_names", {})),
        beats_chance=model.beats_chance_,
        metadata=model.metadata_,
    )


def _takes(inputs: ModelInputs) -> Iterator[str]:
    features = [name for name in inputs.columns if name not in (IMAGE, *inputs.clinical)]
    if inputs.takes_images:
        yield "Lesions in CT, each given by a point, a box or a mask."
    if features:
        yield f"A table of {counted(len(features), 'feature')}: {listing(features, 20)}."
    if inputs.clinical:
        yield f"Clinical columns: {listing(inputs.clinical, 50)}."
