"""An evaluation's stages: settle the question, predict in folds, and score the predictions."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from featurekit._cases.cases import Cases, one_against_rest, with_groups
from featurekit._cases.cohort import count_empty_cells, with_cohort
from featurekit._cases.sites import check_ids_across_sites
from featurekit._core.cache import Memory
from featurekit._core.estimators import is_finished, walk
from featurekit._core.grouping import numbered
from featurekit._core.images import Images
from featurekit._core.lesions import DIAMETER, as_lesions
from featurekit._core.masks import have_empty_masks, have_masks
from featurekit._core.probabilities import cross_calibrated
from featurekit._core.question import Question, check_sensitivity, count_mixed
from featurekit._core.splits import TooFewGroups
from featurekit._core.text import counted, listing, option
from featurekit.evaluation._audit.audit import Audit, audit, audit_table
from featurekit.evaluation._audit.columns import column_findings
from featurekit.evaluation._audit.controls import CONTROLS, default_backbone, run_controls
from featurekit.evaluation._models import Models
from featurekit.evaluation._outside import check_rankable
from featurekit.evaluation._paper import PaperTrial
from featurekit.evaluation._plan import Protocol
from featurekit.evaluation._provenance import json_ready, provenance
from featurekit.evaluation._ranking import rank_features
from featurekit.evaluation._result import Evaluation, Experiment
from featurekit.evaluation._scoring import score_predictions
from featurekit.evaluation._sizes import measure_diameters
from featurekit.evaluation._statistics.outside import AGAINST
from featurekit.evaluation._statistics.permutation import permutation_test
from featurekit.evaluation._statistics.resampling import N_RESAMPLES
from featurekit.evaluation._sweep import as_models
from featurekit.evaluation._trial import Trial
from featurekit.models import ModelInputs
from featurekit.preprocessing import LungSegmenter

log = logging.getLogger("featurekit")
_COMMON = 0.2  # The share of a class's points that may miss.
_NO_LESION = re.compile(r"\bnormal|background|\bno[nt]?[\W_]?(nodule|lesion)", re.I)


@dataclass(frozen=True, repr=False)
class Study:
    """A trial that is ready to run, with the ``cases`` and their groups as they were given."""

    cases: Cases
    grouped: Cases
    question: Question
    protocol: Protocol
    trial: Trial
    memory: Memory

    @classmethod
    def prepare(
        cls,
        estimator: Any,
        cases: Cases,
        protocol: Protocol,
        positive: Any,
        memory: Memory,
        n_jobs: int | None,
    ) -> Self:
        """Settle the models, the groups, the question and the splits, or say what is wrong."""
        models = replace(as_models(estimator, cases, protocol), memory=memory)
        models = models if protocol.controls else models.without("control")
        _check_request(models, cases, protocol)
        grouped = settle_groups(cases, memory)
        question = _question(grouped, None if positive is None else str(positive))
        check_sensitivity(protocol.sensitivity, question, np.unique(cases.labels))
        kind = PaperTrial if protocol.split == "augment-first" else Trial
        try:
            trial = kind.prepare(models, grouped, protocol, n_jobs)
        except TooFewGroups as error:
            if not (name := cases.schema.name("group")):
                raise
            advice = f"If {name!r} is not the patient, use {option('group')}."
            raise TooFewGroups(f"{error} {advice}") from None
        if question.is_named and len(set(trial.cases.labels[trial.plan.tested])) < 2:
            raise ValueError(
                f"the test rows must hold both {question.positive!r} and another class"
            )
        trial = replace(trial, positive=question.positive)
        return cls(cases, grouped, question, protocol, trial, memory)

    def run(
        self, experiment: Experiment | None = None, outside: Mapping[str, np.ndarray] | None = None
    ) -> Evaluation:
        """Fit and test every model and control, and score them and any ``outside`` scores."""
        cases, trial, protocol = self.cases, self.trial, self.protocol
        if outside:
            check_rankable(self.question, np.unique(cases.labels))
        parts = list(walk(trial.models.settings))
        segmenter = next((clone(part) for part in parts if isinstance(part, LungSegmenter)), None)
        diameters, diameter_sources = measure_diameters(cases, self.memory)
        audited = self._audit() if protocol.controls else None
        backbone = protocol.control_backbone
        if protocol.controls and cases.images is not None and backbone is None:
            backbone = default_backbone(parts, cases.unit, self.memory)

        log.info("Fitting and testing: %s", trial.plan.description)
        folds = trial.run(describe=True)
        frames = [trial.predictions(folds)]
        headline = frames[0].query("role == 'headline'")
        frames += cross_calibrated(headline, trial.cases.labels, protocol.sensitivity is None)
        if protocol.controls:
            log.info("Running the controls")
            frames += run_controls(trial, cases.images, segmenter, diameters, backbone, self.memory)
        predictions = with_row_facts(pd.concat(frames), trial.cases, diameters, outside or {})

        scores = score_predictions(
            predictions,
            self.question,
            classes=np.unique(cases.labels).tolist(),
            specificity=protocol.specificity,
            seed=protocol.seed,
        )
        settings = self._settings() | {"control_backbone": backbone}
        settings |= {"diameters": diameter_sources} if diameter_sources else {}
        return Evaluation(
            **vars(scores),
            features=rank_features([fold.features for fold in folds]),
            imputed=count_empty_cells(cases),
            folds=folds,
            grid={
                selector: {kernel: scores.result(name) for kernel, name in names.items()}
                for selector, names in trial.models.grid.items()
            },
            cases=replace(trial.cases, X=None, blocks=()),
            plan=trial.plan,
            protocol=protocol,
            experiment=experiment or Experiment(),
            settings=json_ready(settings),
            provenance=provenance(settings),
            segmenter=segmenter,
            no_lungs_found=_count_without_lungs(segmenter, cases),
            audit=audited,
            permutation_test=permutation_test(trial, folds) if protocol.permutations else None,
        )

    def _audit(self) -> Audit:
        """Images are audited under the groups that they came with, to show where those overlap."""
        if self.cases.images is None:
            return audit_table(self.grouped)
        found = audit(self.cases.dataset(), memory=self.memory)
        return replace(found, findings=column_findings(self.grouped) + found.findings)

    def _settings(self) -> dict[str, Any]:
        """The record of the run, for people. Nothing is decided by it."""
        cases, models = self.cases, self.trial.models
        settings = vars(self.protocol) | {"positive": self.question.named, **models.settings}
        settings |= {"resamples": N_RESAMPLES, **cases.settings, **cases.schema.to_settings()}
        settings |= {"clinical": cases.clinical, "site": cases.site}
        if isinstance(self.protocol.cv, list):
            settings["cv"] = "a list"
        if self.protocol.nested:
            tried = {name: {getattr(choice, name) for choice in models.choices} for name in "Ck"}
            settings["nested_grid"] = {name: sorted(own - {None}) for name, own in tried.items()}
        return settings


def check_learnable(cases: Cases, unseen: bool) -> None:
    """Refuse rows that would leak, or that do not show what their labels are about."""
    if not unseen and any(block.from_saved_model for block in cases.blocks):
        raise ValueError(
            "these features come from a saved model, which was trained on labels. On its own "
            "training patients they would leak. If it never saw these patients, add "
            f"{option('unseen', True)}."
        )
    masked = cases.images if cases.images is not None and have_masks(cases.images) else Images([])
    if (empty := np.flatnonzero(have_empty_masks(masked))).size:
        raise ValueError(
            f"the masks of {len(empty)} slices are empty, the first in row {empty[0]}. Such a "
            "slice would be measured whole: leave them out with data.subset(rows)"
        )
    if cases.images is not None and cases.unit == "lesion":
        _check_points(cases, cases.images)


def _check_points(cases: Cases, images: Images) -> None:
    """A model of points that miss would learn the lung, or tell it from lesions."""
    misses = pd.Series([lesion.shows_nothing for lesion in as_lesions(images, "The check")])
    for name, own in misses.groupby(cases.labels):
        if own.sum() >= 3 and own.mean() > _COMMON and not _NO_LESION.search(str(name)):
            raise ValueError(
                f"{own.sum():,} of the {len(own):,} points of the class {str(name)!r} show no "
                f"lesion. {cases.settings.get('misses', '')} Mend the locations, or give masks. A "
                "class that is meant to hold no lesion must be called normal or no_nodule"
            )


def check_not_trained(estimator: Any) -> None:
    """Refuse a finished model, whose figures would be those of another that was fitted here."""
    if any(map(is_finished, walk(estimator, lambda part: not isinstance(part, FrozenEstimator)))):
        raise ValueError(
            "this model is already trained, and would be fitted anew on these data, so the figures "
            "would not be its own. To test it as it is, call validate(model, data). "
            "To refit its recipe, pass clone(model)"
        )


def ask_of(
    cases: Cases, estimator: Any, clinical: Iterable[str], site: str | None, positive: Any
) -> Cases:
    """The cases, with the columns that the user or the model names and the classes to tell."""
    clinical = [clinical] if isinstance(clinical, str) else list(clinical)
    inputs = ModelInputs.of(estimator)
    if cases.blocks or cases.images is not None:  # A DataFrame is handed on as it is.
        clinical += inputs.clinical
    cases = with_cohort(cases, clinical, site)
    if cases.site in inputs.columns and cases.site not in cases.clinical:
        raise ValueError(
            f"the model takes the site {cases.site!r} for a feature: read the table with "
            + option("not_features", [cases.site])
        )
    return cases if positive is None else one_against_rest(cases, str(positive))


def check_class_to_find(question: Question, classes: np.ndarray) -> None:
    """A patient is judged by their most suspicious lesion, so one class must be the disease."""
    if question.unit == "lesion" and len(classes) == 2 and not question.ranks(classes).any():
        raise ValueError(
            "a patient is judged by their most suspicious lesion, and the names do not say whether "
            f"that is {' or '.join(map(repr, classes.tolist()))}: name the class to find with "
            + option("positive")
        )


def _question(cases: Cases, named: str | None) -> Question:
    classes = np.unique(cases.labels)
    is_mixed, has_lesions = count_mixed(cases.rows) > 0, "lesion" in cases.rows
    question = Question.settle(cases.unit, classes, named, is_mixed, has_lesions)
    if cases.rows["group"].duplicated().any():
        check_class_to_find(question, classes)
    return question


def settle_groups(cases: Cases, memory: Memory) -> Cases:
    """The cases with their groups settled, under nobody's name."""
    check_ids_across_sites(cases)
    cases = with_groups(cases, memory)
    if cases.schema.holds_names:
        cases = cases.assign(group=numbered(cases.groups))
    rows, groups = counted(len(cases), cases.unit), counted(len(set(cases.groups)), "group")
    log.info("%s in %s (%s)", rows, groups, cases.group_source)
    return cases


def _check_request(models: Models, cases: Cases, protocol: Protocol) -> None:
    refits = protocol.nested or protocol.permutations or protocol.sensitivity
    replay = option("split", "augment-first")
    if protocol.augmenter is not None and cases.images is None:
        raise ValueError("only images can be augmented, not a table of features")
    if protocol.split == "augment-first" and cases.unit == "lesion":
        raise ValueError(f"{replay} replays the paper, which classifies slices")
    if protocol.split == "augment-first" and refits:
        raise ValueError(f"{replay} leaks by design, and has no nested, shuffled or tuned form")
    if protocol.nested and len(models.choices) < 2:
        raise ValueError("nested selection needs several models to choose from")
    names = {choice.model for choice in models.choices}
    if taken := names & {*CONTROLS, "nested", f"calibrated/{models.headline}"}:
        raise ValueError(
            f"evaluate gives the name {taken.pop()!r} to a model of its own: rename yours"
        )
    if cases.label_trained and (protocol.split != "grouped" or protocol.cv is not None or refits):
        raise ValueError(
            "these features come from networks trained on the labels, one for each of their own "
            "folds. Any other split would test rows that a network has seen: drop "
            f"{listing(map(option, ('split', 'nested', 'permutations', 'sensitivity')))}, or "
            "evaluate the images."
        )


def with_row_facts(
    frame: pd.DataFrame, cases: Cases, diameters: np.ndarray | None, outside: Mapping[str, Any]
) -> pd.DataFrame:
    """Add what names each row, its label, its size and ``outside`` scores. Controls go last."""
    order = {name: at for at, name in enumerate(CONTROLS, 1)}
    places = frame["model"].map(order).fillna(0), frame["role"] == "holdout"
    frame = frame.iloc[np.lexsort(places[::-1])]
    facts = cases.rows.filter(["path", "slice", "group", "label", "lesion"])
    facts = facts if cases.site is None else facts.assign(site=cases.sites)
    facts = facts if diameters is None else facts.assign(**{DIAMETER: diameters})
    facts = facts.assign(**{AGAINST + name: values for name, values in outside.items()})
    frame = frame.assign(**{name: c.to_numpy()[frame.index] for name, c in facts.items()})
    first = ["path", "slice", "group", "repeat", "fold", "label", "model", "predicted"]
    return frame[first + [name for name in frame if name not in first]].rename_axis("row")


def _count_without_lungs(segmenter: LungSegmenter | None, cases: Cases) -> int | None:
    if segmenter is None or segmenter.roi == "none":
        return None
    return int((~segmenter.found(cases.images)).sum())
