"""The one evaluation engine, behind the command line, the experiments and users' own models."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from featurekit._core.cache import Memory
from featurekit._core.estimators import first_memory, walk
from featurekit._core.grouping import holds_names, numbered
from featurekit._core.images import Images
from featurekit._core.masks import have_empty_masks, have_masks
from featurekit._core.pooling import class_to_find, count_mixed
from featurekit._core.splits import TooFewGroups
from featurekit._core.text import counted
from featurekit.evaluation._audit.audit import Audit, audit, audit_table
from featurekit.evaluation._audit.columns import column_findings
from featurekit.evaluation._audit.controls import CONTROLS, default_backbone, run_controls
from featurekit.evaluation._cases import Cases, as_cases, one_against_rest, with_groups
from featurekit.evaluation._cohort import count_empty_cells, with_cohort
from featurekit.evaluation._holdout import with_test_set
from featurekit.evaluation._models import CONTROL_ROLES, Models, as_models
from featurekit.evaluation._paper import PaperTrial
from featurekit.evaluation._plan import Protocol
from featurekit.evaluation._provenance import json_ready, provenance
from featurekit.evaluation._ranking import rank_features
from featurekit.evaluation._result import Evaluation, Experiment
from featurekit.evaluation._sizes import DIAMETER, by_size, measure_diameters
from featurekit.evaluation._statistics.bootstrap import N_RESAMPLES, summarise
from featurekit.evaluation._statistics.breakdown import by_column
from featurekit.evaluation._statistics.permutation import permutation_test
from featurekit.evaluation._statistics.probabilities import cross_calibrated
from featurekit.evaluation._trial import Trial
from featurekit.preprocessing import LungSegmenter

log = logging.getLogger("featurekit")


def evaluate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    clinical: str | Iterable[str] = (),
    site: str | None = None,
    cv: Any = None,
    split: str = "grouped",
    n_folds: int = 5,
    test_size: float | None = None,
    repeats: int = 1,
    test: Any = None,
    augmenter: Any = None,
    positive: Any = None,
    specificity: float = 0.9,
    nested: bool = False,
    permutations: int = 0,
    unseen: bool = False,
    controls: bool = True,
    control_backbone: Any = None,
    memory: Memory = None,
    n_jobs: int | None = None,
    seed: int = 0,
    experiment: Experiment | None = None,
) -> Evaluation:
    """Cross-validate by patient, and say what the figures are worth.

    Parameters
    ----------
    estimator : classifier, dict of classifiers by name, or EntropySweep
        Refitted whole in each fold. Groups reach every step and inner split that can use them.
        Of several, the first is the headline.
    X : Dataset, FeatureTable, images or table
    y, groups : array-like of shape (n,), optional
        Taken from ``X`` where it has them. Images without groups get inferred ones.
    clinical : names of columns of ``X.rows``, or of its features
        A sweep makes them a block of their own. Any other estimator is given a DataFrame as from
        `as_frame`, in which they follow the features or the column ``image``.
    site : name of such a column
        Adds the figures of each site, and a control that knows only the site.
    cv : splitter or list of (training rows, test rows), optional
        Your own splits, in place of the next four options. One that divides a group is refused.
    split : {"grouped", "site", "slice", "given", "augment-first"}
        Who is tested: unseen groups (on the data's own folds, if it has them); each site in turn;
        random slices, which is optimistic; the data's own ``test`` rows; or the paper's leaky
        protocol.
    n_folds, test_size, repeats
        The number of folds, or the share of one hold-out in their place, and how often to redraw.
    test : Dataset or tuple (X, y) or (X, y, groups), optional
        A hold-out. Training rows that overlap it are left out, with a warning.
    augmenter : Augmenter, optional
        Adds copies to each fold's training rows.
    positive, specificity
        Tell one class from the rest, and report its sensitivity at that specificity.
    nested : bool
        Choose among the models by inner grouped folds, and make that choice the headline. A sweep
        also chooses ``C`` and ``k``.
    permutations : int
        How many times to refit with labels shuffled between groups, for a p-value.
    unseen : bool
        For features that a saved model made: your word that it never saw these patients.
    controls : bool
        Run the audit and the controls.
    control_backbone : transformer, optional
        The controls' frozen backbone. By default the estimator's own, or else VGG16. For lesions it
        is texture, which looks at a crop's surroundings and not only at its centre.
    memory : path or joblib.Memory, optional
        The cache for groups, masks and controls. By default the estimator's own.
    n_jobs : int, optional
        Folds to run at once, through joblib.
    seed : int
    experiment : Experiment, optional
        The published figures to show beside these, and how this run departs from the paper's.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from featurekit.classifiers import KernelSVM
    >>> X, y = load_iris(return_X_y=True)
    >>> result = evaluate(KernelSVM("linear"), X, y, groups=np.arange(150) // 5)
    >>> float(result.results.loc["control/majority", "balanced_accuracy"].round(2))
    0.33
    """
    if test is not None and split not in ("grouped", "given"):
        raise ValueError(f"a test set cannot be combined with split={split!r}")
    if isinstance(cv, int):
        cv, n_folds = None, cv
    protocol = Protocol(
        split=split if test is None else "given",
        n_folds=n_folds,
        test_size=test_size,
        repeats=repeats,
        seed=seed,
        cv=list(cv) if isinstance(cv, Iterable) else cv,
        positive=None if positive is None else str(positive),
        specificity=specificity,
        nested=nested,
    )
    models = as_models(estimator) if controls else as_models(estimator).without_controls()
    parts = list(walk(models.settings()))
    segmenter = next((clone(part) for part in parts if isinstance(part, LungSegmenter)), None)
    memory = memory or first_memory(parts)

    clinical = [clinical] if isinstance(clinical, str) else list(clinical)
    cases = _gather(as_cases(X, y, groups), test, unseen, memory)
    cases = with_cohort(cases, clinical, site)
    cases = cases if protocol.positive is None else one_against_rest(cases, protocol.positive)
    models = models.for_data(cases)
    _check_request(models, cases, protocol, augmenter, permutations)
    grouped = _grouped(cases, memory)
    trial = _prepare(models, grouped, protocol, augmenter, n_jobs)

    diameters, diameter_sources = measure_diameters(cases)
    audited = _audit(cases, grouped, memory) if controls else None
    backbone = None
    if controls and cases.images is not None:
        is_given = control_backbone is not None
        backbone = control_backbone if is_given else default_backbone(parts, cases.unit, memory)
    log.info("Fitting and testing: %s", trial.plan.description)
    folds = trial.run(keep=True)
    frames = [trial.predictions(folds)]
    frames += cross_calibrated(frames[0].query("role == 'headline'"), trial.cases.labels)
    if controls:
        log.info("Running the controls")
        frames += run_controls(trial, cases.images, segmenter, diameters, backbone, memory)
    predictions = _with_row_facts(pd.concat(frames), trial.cases, diameters)

    classes, is_mixed = np.unique(cases.labels).tolist(), count_mixed(grouped.rows) > 0
    highest = protocol.positive if is_mixed else None
    if cases.unit == "lesion":  # One ill lesion makes its patient ill.
        highest = protocol.positive or class_to_find(classes)
    results, leads = summarise(predictions, classes, protocol, is_mixed, highest)
    controlled = {result["model"] for result in results if result["role"] in CONTROL_ROLES}
    settings = vars(protocol) | models.settings() | {"resamples": N_RESAMPLES}
    settings |= {"pool_by_highest": highest}
    settings |= {"augmenter": augmenter, "control_backbone": backbone, **cases.settings}
    settings |= {"clinical": cases.clinical, "site": cases.site}
    settings |= {"diameters": diameter_sources} if diameter_sources else {}
    if protocol.nested:
        tried = {name: {getattr(choice, name) for choice in models.choices()} for name in "Ck"}
        settings["nested_grid"] = {name: sorted(own - {None}) for name, own in tried.items()}
    return Evaluation(
        models=results,
        differences=[lead for lead in leads if lead["control"] in controlled],
        leads={lead["control"]: lead for lead in leads if lead["control"] not in controlled},
        sites=by_column(predictions.query("role == 'headline'"), "site", classes, protocol),
        size_bands=by_size(predictions, classes, protocol),
        features=rank_features([fold.features for fold in folds]),
        imputed=count_empty_cells(cases),
        predictions=predictions.drop(columns="role"),
        folds=folds,
        cases=replace(trial.cases, X=None, blocks=()),
        plan=trial.plan,
        protocol=protocol,
        experiment=experiment or Experiment(),
        settings=json_ready(settings | {"cv": "a list" if isinstance(cv, Iterable) else cv}),
        provenance=provenance(settings),
        segmenter=segmenter,
        no_lungs_found=_count_without_lungs(segmenter, cases),
        audit=audited,
        permutation_test=permutation_test(trial, folds, permutations) if permutations else None,
    )


def _gather(cases: Cases, test: Any, unseen: bool, memory: Memory) -> Cases:
    """The training and any test rows as one set."""
    blocks = list(cases.blocks)
    if test is not None:
        held_out = as_cases(*test) if isinstance(test, tuple | list) else as_cases(test)
        if cases.label_trained or held_out.label_trained:
            raise ValueError(
                "label-trained features hold only under their own folds: drop the test set"
            )
        cases, blocks = with_test_set(cases, held_out, memory), [*blocks, *held_out.blocks]
    if not unseen and any(block.from_saved_model for block in blocks):
        raise ValueError(
            "these features come from a saved model, which was trained on labels. On its own "
            "training patients they would leak. If it never saw these patients, add --unseen "
            "(unseen=True)."
        )
    masked = cases.images if cases.images is not None and have_masks(cases.images) else Images([])
    if (empty := np.flatnonzero(have_empty_masks(masked))).size:
        raise ValueError(
            f"the masks of {len(empty)} slices are empty, the first in row {empty[0]}. Such a "
            "slice would be measured whole: leave them out with data.subset(rows)"
        )
    return cases


def _grouped(cases: Cases, memory: Memory) -> Cases:
    """The cases with their groups settled, under nobody's name."""
    cases = with_groups(cases, memory)
    if holds_names(cases.settings["columns"]):
        cases = cases.assign(group=numbered(cases.groups))
    rows, groups = counted(len(cases), cases.unit), counted(len(set(cases.groups)), "group")
    log.info("%s in %s (%s)", rows, groups, cases.group_source)
    return cases


def _prepare(
    models: Models, cases: Cases, protocol: Protocol, augmenter: Any, n_jobs: int | None
) -> Trial:
    kind = PaperTrial if protocol.split == "augment-first" else Trial
    try:
        return kind.prepare(models, cases, protocol, augmenter, n_jobs)
    except TooFewGroups as error:
        if not (names := cases.settings["columns"].get("group")):
            raise
        raise TooFewGroups(f"{error} If {names[0]!r} is not the patient, use --group.") from None


def _audit(cases: Cases, grouped: Cases, memory: Memory) -> Audit:
    """Images are audited under the groups that they came with, to show where those overlap."""
    if cases.images is None:
        return audit_table(grouped)
    found = audit(cases.dataset(), memory=memory)
    return replace(found, findings=column_findings(grouped) + found.findings)


def _check_request(
    models: Models, cases: Cases, protocol: Protocol, augmenter: Any, permutations: int
) -> None:
    refits = protocol.nested or permutations
    if augmenter is not None and cases.images is None:
        raise ValueError("only images can be augmented, not a table of features")
    if protocol.split == "augment-first" and cases.unit == "lesion":
        raise ValueError("--split augment-first replays the paper, which classifies slices")
    if protocol.split == "augment-first" and refits:
        raise ValueError(
            "--split augment-first leaks by design, and has no nested or shuffled form"
        )
    if protocol.nested and len(models.choices()) < 2:
        raise ValueError("nested selection needs several models to choose from")
    if taken := set(models.names) & {*CONTROLS, "nested", f"calibrated/{models.names[0]}"}:
        raise ValueError(
            f"evaluate gives the name {taken.pop()!r} to a model of its own: rename yours"
        )
    if cases.label_trained and (protocol.split != "grouped" or protocol.cv is not None or refits):
        raise ValueError(
            "these features come from networks trained on the labels, one for each of their own "
            "folds. Any other split would test rows that a network has seen: drop --split, "
            "--nested and --permutations, or evaluate the images."
        )


def _with_row_facts(
    frame: pd.DataFrame, cases: Cases, diameters: np.ndarray | None
) -> pd.DataFrame:
    """Add what names each row, its label and its size, and nothing else. The controls go last."""
    order = {name: at for at, name in enumerate(CONTROLS, 1)}
    places = frame["model"].map(order).fillna(0), frame["role"] == "holdout"
    frame = frame.iloc[np.lexsort(places[::-1])]
    facts = cases.rows.filter(["path", "slice", "group", "label", "lesion"])
    facts = facts if cases.site is None else facts.assign(site=cases.sites)
    facts = facts if diameters is None else facts.assign(**{DIAMETER: diameters})
    frame = frame.assign(**{name: c.to_numpy()[frame.index] for name, c in facts.items()})
    first = ["path", "slice", "group", "repeat", "fold", "label", "model", "predicted"]
    return frame[first + [name for name in frame if name not in first]].rename_axis("row")


def _count_without_lungs(segmenter: LungSegmenter | None, cases: Cases) -> int | None:
    if segmenter is None or segmenter.roi == "none":
        return None
    return int((~segmenter.found(cases.images)).sum())
