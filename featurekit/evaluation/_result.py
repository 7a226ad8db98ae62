"""The outcome of an evaluation, and its files."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.files import atomic_path, partial_path, put_in_place, writing
from featurekit.datasets import Dataset
from featurekit.evaluation import _findings
from featurekit.evaluation._audit.audit import Audit
from featurekit.evaluation._cases import Cases
from featurekit.evaluation._models import FoldResult
from featurekit.evaluation._plan import Plan, Protocol
from featurekit.evaluation._provenance import json_ready
from featurekit.evaluation._ranking import COLUMNS
from featurekit.evaluation._statistics.bootstrap import Figures, ModelResult
from featurekit.evaluation._statistics.breakdown import by_fold, cohort_table, predictive_values
from featurekit.evaluation._statistics.metrics import METRICS
from featurekit.evaluation._statistics.probabilities import fit_slope, scores_of
from featurekit.preprocessing import LungSegmenter
from featurekit.tables import write_csv

FORMAT = 1


@dataclass(frozen=True)
class Experiment:
    """How a run relates to a paper.

    ``published`` maps a model to the paper's accuracy, and ``not_measured`` to the reason why it
    is absent. ``departures`` say how the run differs from the paper's, and join the warnings.
    """

    recipe: str = "custom"
    published: Mapping[str, float] = field(default_factory=dict)
    not_measured: Mapping[str, str] = field(default_factory=dict)
    departures: Sequence[str] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What :func:`evaluate` found. Printing it gives the headline and any warnings.

    Attributes
    ----------
    models, differences : list of dict
        Each model's ``role`` and figures, and the headline's paired lead over each control.
    leads : dict
        Its paired lead over each block alone and each baseline, by their names.
    sites : dict
        The headline's figures at each tested site.
    size_bands : dict
        For lesions, the headline's figures and those of size alone, within bands of diameter.
    features : DataFrame or None
        The contents of features.csv, where the headline's features have names.
    imputed : dict
        The number of empty cells in each column that has any.
    predictions : DataFrame
        The contents of predictions.csv, indexed by the row of the data.
    folds : list of FoldResult
        Each fold's training curves and selections. The first holds its fitted headline model.
    cases, plan, protocol, experiment
        The rows with the groups that were used, their splits, and what was asked for.
    settings, provenance : dict
        Every estimator's parameters; and the versions, the device and the weights' digests.
    """

    models: list[ModelResult]
    differences: list[dict[str, Any]]
    leads: dict[str, dict[str, Any]]
    sites: dict[str, Figures]
    size_bands: dict[str, dict[str, Any]]
    features: pd.DataFrame | None
    imputed: dict[str, int]
    predictions: pd.DataFrame
    folds: list[FoldResult]
    cases: Cases
    plan: Plan
    protocol: Protocol
    experiment: Experiment
    settings: dict[str, Any]
    provenance: dict[str, Any]
    segmenter: LungSegmenter | None
    no_lungs_found: int | None
    audit: Audit | None
    permutation_test: dict[str, Any] | None

    @cached_property
    def data(self) -> Dataset | None:
        """The slices, with the groups that were used. None for a table."""
        return None if self.cases.images is None else self.cases.dataset()

    @property
    def classes(self) -> list[str]:
        return [str(name) for name in np.unique(self.cases.labels)]

    @property
    def results(self) -> pd.DataFrame:
        """The main figures, one row for each model and control."""
        return pd.DataFrame(self.models).set_index("model")[list(METRICS)]

    @property
    def headline(self) -> ModelResult:
        """All the figures of the model that was fixed in advance."""
        return next(result for result in self.models if result["role"] == "headline")

    @property
    def grid(self) -> dict[str, dict[str, ModelResult]]:
        """A sweep's results by selector and kernel. Empty for other models."""
        names = self.settings.get("sweep", {}).get("grid", {})
        return {s: {k: self.result(name) for k, name in row.items()} for s, row in names.items()}

    @cached_property
    def class_frequencies(self) -> dict[str, float] | None:
        """The frequencies at which the ``calibrated`` model's probabilities hold, if it was run."""
        if not any(result["role"] == "calibrated" for result in self.models):
            return None
        lines, classes = self.lines(), np.unique(self.cases.labels).tolist()
        _, shares = fit_slope(scores_of(lines, classes), lines["label"].to_numpy())
        return dict(zip(self.classes, shares.tolist(), strict=True))

    @property
    def cohort(self) -> pd.DataFrame:
        """The groups, rows and rows of each class: at each site, and last in the whole."""
        return cohort_table(self.cases)

    @property
    def by_fold(self) -> pd.DataFrame:
        """The headline's figures in each fold."""
        classes = np.unique(self.cases.labels).tolist()
        return by_fold(self.lines(), classes, self.protocol.positive)

    @property
    def predictive_values(self) -> dict[str, dict[str, float]]:
        """For each class against the rest: ``ppv`` and ``npv``, at the tested ``prevalence``."""
        return predictive_values(self.lines(), self.classes)

    @property
    def warnings(self) -> list[str]:
        """The reasons to doubt the headline."""
        return _findings.warnings(self)

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of results.json, made anew on each use."""
        summary = {
            "format": FORMAT,
            "recipe": self.experiment.recipe,
            "split": self.protocol.split,
            "group_source": self.cases.group_source,
            "n_images": len(self.cases),
            "n_groups": self.cases.rows["group"].nunique(),
            "n_tested": len(self.plan.tested),
            "classes": self.classes,
            "headline": self.headline["model"],
            "results": self.models,
            "differences": self.differences,
            "leads": self.leads,
            "sites": self.sites,
            "size_bands": self.size_bands,
            "by_fold": self.by_fold.to_dict("records"),
            "predictive_values": self.predictive_values,
            "imputed": self.imputed,
            "class_frequencies": self.class_frequencies,
            "no_lungs_found": self.no_lungs_found,
            "skipped": self.cases.skipped,
            "audit": self.audit and self.audit.to_dict(),
            "settings": self.settings,
            **self.provenance,
            "sentences": _findings.sentences(self),
            "warnings": self.warnings,
            "notes": _findings.notes(self),
            "published": dict(self.experiment.published),
            "not_measured": dict(self.experiment.not_measured),
        }
        if self.protocol.nested:
            choices = [fold.choice for fold in self.folds if fold.choice]
            summary["nested_choices"] = [choice.model for choice in choices]
            summary["nested_settings"] = [asdict(choice) for choice in choices]
        if self.permutation_test:
            summary["permutation_test"] = self.permutation_test
        return json_ready(summary)

    def result(self, model: str) -> ModelResult:
        """All the figures of one model, with intervals, per class and per group."""
        return {result["model"]: result for result in self.models}[model]

    def lines(self, model: str | None = None) -> pd.DataFrame:
        """One model's rows of ``predictions``: by default the headline's."""
        return self.predictions[self.predictions["model"] == (model or self.headline["model"])]

    def __repr__(self) -> str:
        return "\n".join([*_findings.sentences(self), *(f"Warning: {w}" for w in self.warnings)])

    def to_html(self, path: str | os.PathLike[str] | None = None, *, images: bool = True) -> str:
        """Return the report as one offline page, and write it to ``path`` if that is given.

        ``images=False`` leaves every picture of a patient out.
        """
        from featurekit.report import render

        page = render(self, images=images)
        if path is not None:
            with atomic_path(path) as partial:
                partial.write_text(page, encoding="utf-8")
        return page

    def save(self, out: str | os.PathLike[str], *, images: bool = True) -> list[Path]:
        """Write results.json, predictions.csv, features.csv and report.html into ``out``.

        Earlier files are replaced only once all the new ones are complete. Returns their paths,
        which differ from those names where another program has the earlier table open.
        """
        out = Path(out)
        ranking = _ranking_path(out)
        contents: dict[Path, str | pd.DataFrame] = {
            out / "results.json": json.dumps(self.summary, indent=2, ensure_ascii=False) + "\n",
            out / "report.html": self.to_html(images=images),
            out / "predictions.csv": self.predictions,
        }
        if self.features is not None:
            contents[ranking] = self.features
        with writing(out), ExitStack() as stack:
            partials = {p: stack.enter_context(partial_path(out, p.suffix)) for p in contents}
            for path, content in contents.items():
                with writing(path):
                    if isinstance(content, str):
                        partials[path].write_text(content, encoding="utf-8")
                    else:
                        write_csv(content, partials[path])
            written = [put_in_place(partial, path) for path, partial in partials.items()]
        if self.features is None and _is_ranking(ranking):
            _remove_earlier(ranking)
        return written


def _remove_earlier(path: Path) -> None:
    try:
        path.unlink()
    except PermissionError:
        logging.getLogger("featurekit").warning(
            "Cannot remove %s, which may be open in another program. It is an earlier run's.", path
        )


def _ranking_path(out: Path) -> Path:
    """features.csv, unless that is the user's own file: it is a likely name for their features."""
    path = out / "features.csv"
    return out / "features-ranked.csv" if path.exists() and not _is_ranking(path) else path


def _is_ranking(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(200).strip() == ",".join(COLUMNS).encode()
