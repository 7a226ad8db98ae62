"""The outcome of an evaluation, and what results.json holds."""

import os
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._cases.plan import Plan, Protocol
from featurekit._core.files import atomic_path
from featurekit._core.messages import Message, texts
from featurekit._core.provenance import json_ready
from featurekit.datasets import Dataset
from featurekit.evaluation._audit.audit import Audit
from featurekit.evaluation._cohort import acquisition, flow
from featurekit.evaluation._fold import FoldResult
from featurekit.evaluation._harmonisation import summarise_harmonisation
from featurekit.evaluation._scoring import Scores
from featurekit.evaluation._statistics.bootstrap import ModelResult
from featurekit.evaluation._statistics.breakdown import cohort_table
from featurekit.models import Card
from featurekit.preprocessing import LungSegmenter

FORMAT = 1


@dataclass(frozen=True)
class Experiment:
    """How a run relates to a paper.

    Attributes
    ----------
    recipe : str
        The recipe's name, which heads the report.
    published : dict
        The accuracy that the paper reports, by the name of the model.
    not_measured : dict
        For each of the paper's models that was not run, the reason.
    departures : list of str
        How the run differs from the paper's. Each becomes a warning.
    """

    recipe: str = "custom"
    published: Mapping[str, float] = field(default_factory=dict)
    not_measured: Mapping[str, str] = field(default_factory=dict)
    departures: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Locked:
    """What a validation knows beside its figures."""

    card: Card
    #: The training cohort beside the new one.
    shift: pd.DataFrame
    #: Those of `predict`.
    messages: list[Message]
    #: How many rows it flagged.
    flagged: int
    #: The labels that count as ``not X``.
    merged: list[str]
    looks_trained_on: bool
    #: The fitted estimator's class and parameters, in the form that settings have.
    estimator: dict[str, Any]
    #: Whether it has selectors, and none of them dropped a feature.
    kept_everything: bool

    def to_dict(self) -> dict[str, Any]:
        card = self.card
        return {
            "notice": card.notice,
            "threshold": card.threshold,
            "trained_on": card.trained_on,
            "cross_validated": card.figures,
            "versions": card.metadata.get("versions", {}),
            "flagged": self.flagged,
            "shift": self.shift.to_dict("records"),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Scores):
    """What :func:`evaluate` or :func:`validate` found: its `Scores`, and how they came about.

    Printing it gives the headline and any warnings.

    Attributes
    ----------
    question, classes, predictions, models, differences, leads, sites, size_bands, against
        The figures, as in `Scores`.
    segmenter : LungSegmenter or None
        The model's lung segmenter, with which the report draws its masks.
    no_lungs_found : int or None
        The number of slices in which that segmenter found no lungs.
    audit : Audit or None
        The audit of the data, if one was run.
    permutation_test : dict or None
        With ``permutations``: the ``p_value``, and the scores under shuffled labels as ``null``.
    messages : list of Message
        What the figures mean: the results in words, then the warnings, then the notes.
    features : DataFrame or None
        The contents of features.csv, where the headline's features have names.
    imputed : dict
        The number of empty cells in each column that has any.
    folds : list of FoldResult
        Each fold's training curves and selections. The first holds its fitted headline model.
    grid : dict
        A sweep's results by selector and kernel. Empty for other models.
    cases, plan, protocol, experiment
        The rows with the groups that were used, their splits, and what was asked for.
    settings, provenance : dict
        Every estimator's parameters; and the versions, the device and the weights' digests.
    locked : Locked or None
        In a validation: the model's ``card``, and the ``shift`` between the cohorts.
    """

    cases: Cases
    plan: Plan
    protocol: Protocol
    folds: list[FoldResult]
    settings: dict[str, Any]
    provenance: dict[str, Any]
    segmenter: LungSegmenter | None
    messages: list[Message] = field(default_factory=list)
    features: pd.DataFrame | None = None
    imputed: dict[str, int] = field(default_factory=dict)
    grid: dict[str, dict[str, ModelResult]] = field(default_factory=dict)
    experiment: Experiment = field(default_factory=Experiment)
    no_lungs_found: int | None = None
    audit: Audit | None = None
    permutation_test: dict[str, Any] | None = None
    locked: Locked | None = None

    @cached_property
    def data(self) -> Dataset | None:
        """The slices, with the groups that were used. None for a table."""
        return None if self.cases.images is None else self.cases.dataset()

    @cached_property
    def class_frequencies(self) -> dict[str, float] | None:
        """The frequencies at which the ``calibrated`` model's probabilities hold, if it was run."""
        if not any(result["role"] == "calibrated" for result in self.models):
            return None
        labels = self.lines()["label"].astype(str)
        return {name: float((labels == name).mean()) for name in self.classes}

    @property
    def cohort(self) -> pd.DataFrame:
        """The groups, rows and rows of each class: at each site, and last in the whole."""
        return cohort_table(self.cases, self.classes)

    @property
    def flow(self) -> dict[str, int]:
        """The rows that were ``read``, those left out by the reason, and the ``tested``."""
        return flow(self.cases, self.plan)

    @cached_property
    def acquisition(self) -> list[dict[str, Any]]:
        """The settings of the scans at each site, as far as their files state them."""
        return acquisition(self.cases)

    @cached_property
    def harmonisation(self) -> dict[str, Any] | None:
        """With ComBat: the ``adapted_sites``, and how well the site could be told."""
        return summarise_harmonisation([fold.harmonised for fold in self.folds if fold.harmonised])

    @cached_property
    def kept_whole(self) -> dict[str, bool]:
        """For each block that has a selector, whether the headline kept all of it in every fold."""
        described = [fold.features for fold in self.folds if fold.features is not None]
        if not described:
            return {}
        blocks = pd.concat(described).dropna(subset="k").groupby("block", sort=False)
        return {str(name): bool(features["kept"].all()) for name, features in blocks}

    @cached_property
    def kept_everything(self) -> bool:
        """Whether there were selectors, and none dropped a feature in any fold."""
        if not self.kept_whole or not all(self.kept_whole.values()):
            return False
        selections = (blocks for fold in self.folds for blocks in fold.selection.values())
        return all(kept.is_kept.all() for blocks in selections for kept in blocks.values())

    @cached_property
    def duplicates(self) -> set[str]:
        """The models that only repeat another, since nothing was dropped. No page lists them."""
        if not self.kept_everything:
            return set()
        other_selectors = list(self.grid.values())[1:]
        names = {result["model"] for row in other_selectors for result in row.values()}
        return names | {"control/random_features", "control/all_features"}

    @property
    def distinct_grid(self) -> dict[str, dict[str, ModelResult]]:
        """``grid``, with one selector alone where none dropped anything."""
        return dict(list(self.grid.items())[: 1 if self.kept_everything else None])

    def beats_chance(self, model: str | None = None) -> bool:
        """Tell whether a model is clearly better than chance.

        It is judged by the figure that `deciding` names.

        Parameters
        ----------
        model : str, optional
            The model's name. By default the headline.

        Returns
        -------
        bool
            True if the whole 95% interval lies above chance.
        """
        figures = self.headline if model is None else self.result(model)
        figures, metric = self.deciding(figures)
        chance = 0.5 if metric == "auc" else figures["chance"]
        return bool(figures["intervals"][metric][0] > chance)

    def deciding(self, entry: Any) -> tuple[Any, str]:
        """Pick the figure by which a model is judged.

        That is usually balanced accuracy. With sites it is the AUC within sites, because pooling
        the sites flatters a model. It is the AUC if the threshold was set for a sensitivity, which
        gives up balanced accuracy on purpose. It is also the AUC for a locked model, whose
        threshold may not suit the new data.

        Parameters
        ----------
        entry : dict
            One of ``models``, or one of ``differences``.

        Returns
        -------
        tuple of (dict, str)
            The figures to read, and the name of the metric among them.
        """
        if entry["within_site"]:
            return entry["within_site"], "auc"
        by_rank = self.protocol.sensitivity or (self.locked and pd.notna(self.headline["auc"]))
        return entry, "auc" if by_rank else "balanced_accuracy"

    @property
    def warnings(self) -> list[str]:
        """The reasons to doubt the headline."""
        return texts(self.messages, "warning")

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of results.json, made anew on each use."""
        summary = {
            "format": FORMAT,
            "recipe": self.experiment.recipe,
            "split": "locked" if self.locked else self.protocol.split,
            "group_source": self.cases.group_source,
            "n_images": len(self.cases),
            "n_groups": self.cases.rows["group"].nunique(),
            "n_tested": len(self.plan.tested),
            "classes": self.classes,
            "question": asdict(self.question),
            "headline": self.headline["model"],
            "results": self.models,
            "differences": self.differences,
            "leads": self.leads,
            "sites": self.sites,
            "size_bands": self.size_bands,
            "against": self.against,
            "flow": self.flow,
            "acquisition": self.acquisition,
            "by_fold": self.by_fold.to_dict("records"),
            "predictive_values": self.predictive_values,
            "imputed": self.imputed,
            "class_frequencies": self.class_frequencies,
            "no_lungs_found": self.no_lungs_found,
            "skipped": self.cases.skipped,
            "audit": self.audit and self.audit.to_dict(),
            "settings": self.settings,
            **self.provenance,
            "messages": [asdict(message) for message in self.messages],
            "sentences": texts(self.messages, "result"),
            "warnings": self.warnings,
            "notes": texts(self.messages, "note"),
            "published": dict(self.experiment.published),
            "not_measured": dict(self.experiment.not_measured),
        }
        if self.protocol.nested:
            choices = [fold.choice for fold in self.folds if fold.choice]
            summary["nested_choices"] = [choice.model for choice in choices]
            summary["nested_settings"] = [asdict(choice) for choice in choices]
        if self.locked:
            summary["locked"] = self.locked.to_dict()
        if self.permutation_test:
            summary["permutation_test"] = self.permutation_test
        if self.harmonisation:
            summary["harmonisation"] = self.harmonisation
        return json_ready(summary)

    def __repr__(self) -> str:
        return "\n".join(str(message) for message in self.messages if message.level != "note")

    # The report lies above evaluation, so these two shortcuts to it find it by name, when called.

    def to_html(self, path: str | os.PathLike[str] | None = None, *, images: bool = True) -> str:
        """Return the report as one page that opens offline.

        Parameters
        ----------
        path : path, optional
            A file to write the page to. Any file of that name is replaced.
        images : bool
            If False, every picture of a patient is left out.

        Returns
        -------
        str
            The page's HTML.
        """
        page = pkgutil.resolve_name("featurekit.report:render")(self, images=images)
        if path is not None:
            with atomic_path(path) as partial:
                partial.write_text(page, encoding="utf-8")
        return page

    def save(self, out: str | os.PathLike[str], *, images: bool = True) -> list[Path]:
        """Write the results and the report into a folder, as `write_evaluation` does.

        Parameters
        ----------
        out : path
            The folder. It is made if it does not exist.
        images : bool
            If False, every picture of a patient is left out of the report.

        Returns
        -------
        list of Path
            The files that were written in ``out`` itself.
        """
        return pkgutil.resolve_name("featurekit.report:write_evaluation")(self, out, images=images)
