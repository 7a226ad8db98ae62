"""The one evaluation engine, behind the command line, the experiments and users' own models."""

import logging
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.cache import Memory
from featurekit.evaluation._audit.audit import audit
from featurekit.evaluation._audit.controls import (
    CONTROLS,
    control_views,
    frozen_backbone,
    run_controls,
)
from featurekit.evaluation._cases import (
    Cases,
    as_cases,
    one_against_rest,
    with_groups,
)
from featurekit.evaluation._findings import design_warnings, headline_sentences, score_findings
from featurekit.evaluation._folds import Runner, prediction_frame
from featurekit.evaluation._holdout import with_test_set
from featurekit.evaluation._inference.calibration import cross_calibrated
from featurekit.evaluation._models import FoldResult, Models, Rows, as_models
from featurekit.evaluation._plan import Plan, Protocol, augmented, make_plan
from featurekit.evaluation._provenance import plain, provenance
from featurekit.evaluation._result import FORMAT, Evaluation
from featurekit.evaluation._statistics.bootstrap import summarise
from featurekit.evaluation._statistics.permutation import permutation_test
from featurekit.preprocessing import LungSegmenter

log = logging.getLogger("featurekit")


def evaluate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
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
    split : {"grouped", "slice", "given", "augment-first"}
        Who is tested: unseen groups (on the data's own folds, if it has them); random slices,
        which is optimistic; the data's own ``test`` rows; or the paper's leaky protocol.
    n_folds, test_size, repeats
        The number of folds, or the share of one hold-out in their place, and how often to redraw.
    test : Dataset or tuple (X, y) or (X, y, groups), optional
        A hold-out. Training rows that overlap it are left out, with a warning.
    augmenter : Augmenter, optional
        Adds copies to each fold's training rows.
    positive, specificity
        Tell one class from the rest, and report its sensitivity at that specificity.
    nested : bool
        Choose among the models by inner grouped folds, and make that choice the headline.
    permutations : int
        How many times to refit with labels shuffled between groups, for a p-value.
    unseen : bool
        For features that a saved model made: your word that it never saw these patients.
    controls : bool
        Run the audit and the controls.
    control_backbone : transformer, optional
        The controls' frozen backbone. By default the estimator's own, or else VGG16.
    memory : path or joblib.Memory, optional
        The cache for groups, masks and controls. By default the estimator's own.
    n_jobs : int, optional
        Folds to run at once, through joblib.
    seed : int

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from featurekit.classifiers import KernelSVM
    >>> X, y = load_iris(return_X_y=True)
    >>> result = evaluate(KernelSVM("linear"), X, y, groups=np.arange(150) // 5)
    >>> float(result.results.loc["control/majority", "balanced_accuracy"].round(2))
    0.33
    """
    models = as_models(estimator) if controls else as_models(estimator).without_controls()
    protocol = Protocol("given" if test is not None else split, n_folds, test_size, repeats, seed)
    parts = models.parts()
    segmenter = next((part for part in parts if isinstance(part, LungSegmenter)), None)
    if memory is None:
        memory = next((part.memory for part in parts if getattr(part, "memory", None)), None)

    cases = as_cases(X, y, groups)
    if test is not None:
        if split not in ("grouped", "given"):
            raise ValueError(f"a test set cannot be combined with split={split!r}")
        held_out = as_cases(*test) if isinstance(test, tuple | list) else as_cases(test)
        cases = with_test_set(cases, held_out, memory)
    if positive is not None:
        cases, positive = one_against_rest(cases, positive), str(positive)
    if cases.from_saved_model and not unseen:
        raise ValueError(
            "these features come from a saved model, which was trained on labels. On its own "
            "training patients they would leak. If it never saw these patients, add --unseen "
            "(unseen=True)."
        )
    _check_request(models, cases, protocol, augmenter, nested, permutations, specificity)
    original, cases = cases, with_groups(cases, memory)
    inputs = models.inputs(cases.X)
    fold_augmenter = augmenter
    if split == "augment-first":
        (cases, inputs), fold_augmenter = augmented(cases, inputs, augmenter), None
    plan = make_plan(cases, protocol)
    tested = np.unique(np.concatenate([split.test for split in plan.splits]))
    if positive is not None and len(set(cases.y[tested])) < 2:
        raise ValueError(f"the test rows must hold both {positive!r} and another class")
    n_groups = len(np.unique(cases.groups))  # type: ignore[arg-type]
    log.info("%d slices in %d groups (%s)", len(cases.y), n_groups, cases.group_source)

    views = backbone = checked = None
    if controls and original.images is not None:
        checked = audit(original.dataset(), memory=memory)
        backbone = frozen_backbone(models, memory) if control_backbone is None else control_backbone
        views = control_views(original.images, segmenter, memory)
        if split == "augment-first":
            views = {k: augmenter.fit_resample(view, original.y)[0] for k, view in views.items()}

    rows = Rows(inputs, cases.y, plan.units, np.arange(len(cases.y)))
    if fold_augmenter is None:
        models = models.prepared(inputs, rows[plan.holdout[0].train] if plan.holdout else None)
    runner = Runner(models, fold_augmenter, nested, seed, n_jobs)
    log.info("Fitting and testing: %s", plan.description)
    folds = runner.run(rows, plan.splits, keep=True)
    frames = _model_predictions(runner, rows, plan, folds)
    if controls:
        log.info("Running the controls")
        frames.append(run_controls(cases, views, backbone, plan, protocol, memory))
    predictions = _labelled(pd.concat(frames), cases)

    classes = np.unique(cases.y).tolist()
    results, differences = summarise(
        predictions, classes, runner.headline, seed=seed, positive=positive, specificity=specificity
    )
    settings = asdict(protocol) | {
        "positive": positive,
        "specificity": specificity,
        "nested": nested,
    }
    settings |= {
        "estimators": models.estimators(),
        "augmenter": augmenter,
        "control_backbone": backbone,
    }
    summary: dict[str, Any] = {
        "format": FORMAT,
        "recipe": "custom",
        "split": protocol.split,
        "group_source": cases.group_source,
        "n_images": len(cases.y),
        "n_groups": n_groups,
        "n_tested": len(tested),
        "classes": [str(name) for name in classes],
        "headline": runner.headline,
        "results": results,
        "differences": differences,
        "no_lungs_found": _fallbacks(segmenter, original),
        "skipped": getattr(X, "skipped", {}) | getattr(test, "skipped", {}),
        "audit": checked and checked.to_dict(),
        "settings": plain(settings),
        **provenance(models, backbone),
    }
    data = None if cases.images is None else cases.dataset()
    evaluation = Evaluation(summary, predictions, folds, data, segmenter, checked)
    if nested:
        summary["nested_choices"] = [fold.choice for fold in folds]
    if permutations:
        observed = evaluation.headline["balanced_accuracy"]
        summary["permutation_test"] = permutation_test(
            runner, rows, cases, protocol, observed, permutations
        )
    _add_words(evaluation, cases, plan)
    return evaluation


def _check_request(
    models: Models,
    cases: Cases,
    protocol: Protocol,
    augmenter: Any,
    nested: bool,
    permutations: int,
    specificity: float,
) -> None:
    if not 0 < specificity < 1:
        raise ValueError(f"specificity must lie between 0 and 1, not {specificity}")
    if augmenter is not None and cases.images is None:
        raise ValueError("only images can be augmented, not a table of features")
    if protocol.split == "augment-first" and augmenter is None:
        raise ValueError("--split augment-first needs copies: add --recipe paper or --copies N")
    if protocol.split == "augment-first" and (nested or permutations):
        raise ValueError(
            "--split augment-first leaks by design, so it has no nested or shuffled form"
        )
    if nested and len(models.names) < 2:
        raise ValueError("nested selection needs several models to choose from")
    if cases.label_trained and not models.label_trained:
        raise ValueError(
            "label-trained features have one matrix for each fold, which an ordinary estimator "
            "cannot follow: evaluate EntropySweep.of_table(...), or the images"
        )
    if models.label_trained and (protocol.split != "grouped" or nested or permutations):
        raise ValueError(
            "these features come from networks trained on the labels, one for each of their own "
            "folds. Any other split would test rows that a network has seen: drop --split, "
            "--nested and --permutations, or evaluate the images."
        )


def _model_predictions(
    runner: Runner, rows: Rows, plan: Plan, folds: list[FoldResult]
) -> list[pd.DataFrame]:
    """The folds' predictions, the calibrated headline, and the paper's 30% where there is one."""
    classes = np.unique(rows.y)
    frame = prediction_frame(classes, plan.splits, folds)
    frames = [frame]
    if folds[0].predictions[runner.headline].probabilities is None:
        calibrated = cross_calibrated(frame[frame["model"] == runner.headline], rows.y)
        frames += [] if calibrated is None else [calibrated]
    if plan.holdout:
        runner = replace(runner, models=runner.models.headline_only())
        held_out = prediction_frame(classes, plan.holdout, runner.run(rows, plan.holdout))
        frames.append(held_out.assign(model="holdout/" + held_out["model"]))
    return frames


def _labelled(frame: pd.DataFrame, cases: Cases) -> pd.DataFrame:
    """Add what is known of each row, and put the controls last."""
    assert cases.groups is not None
    order = {name: i + 1 for i, name in enumerate(CONTROLS)}
    frame = frame.sort_values("model", key=lambda m: m.map(order).fillna(0), kind="stable")
    known = {
        "path": cases.paths,
        "slice": cases.slice_numbers,
        "group": cases.groups,
        "label": cases.y,
    }
    frame = frame.assign(**{name: column[frame.index] for name, column in known.items()})
    first = ["path", "slice", "group", "repeat", "fold", "label", "model", "predicted"]
    return frame[first + [name for name in frame if name not in first]].rename_axis("row")


def _fallbacks(segmenter: LungSegmenter | None, cases: Cases) -> int | None:
    if segmenter is None or segmenter.roi == "none":
        return None
    return int((~segmenter.found(cases.images)).sum())


def _add_words(evaluation: Evaluation, cases: Cases, plan: Plan) -> None:
    summary = evaluation.summary
    warnings, notes = score_findings(summary)
    if summary["no_lungs_found"]:
        notes.append(
            f"No lungs were found in {summary['no_lungs_found']} slices, which were kept whole."
        )
    if cases.splits is not None and summary["split"] != "given" and "test" in cases.splits:
        notes.append("The data come with a test split; --split given scores it as a hold-out.")
    lines = evaluation.predictions[evaluation.predictions["model"] == summary["headline"]]
    groups = lines.groupby("label")["group"].nunique()
    if groups.min() < 5:
        warnings.append(
            f"The class '{groups.idxmin()}' is tested on only {groups.min()} "
            f"group{'s' * int(groups.min() > 1)}, too few for the intervals to be trusted."
        )
    audited = evaluation.audit.warnings if evaluation.audit else []
    summary["sentences"] = headline_sentences(summary, plan)
    summary["warnings"] = design_warnings(summary, plan) + warnings + audited
    summary["notes"] = notes
