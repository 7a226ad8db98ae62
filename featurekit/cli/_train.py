"""``featurekit train``."""

import logging
from dataclasses import replace

from featurekit.cli import _context, _terminal
from featurekit.cli._options import TrainOptions
from featurekit.cli._output import say
from featurekit.datasets import as_frame
from featurekit.evaluation import CalibratedModel, evaluate
from featurekit.experiments import entropy_svm
from featurekit.persistence import save_model

log = logging.getLogger("featurekit")

# The rest of a summary can name files and groups, which must not travel with a model.
_SAVED = (
    "classes",
    "class_frequencies",
    "n_images",
    "n_groups",
    "group_source",
    "sentences",
    "settings",
    "versions",
    "weights",
)


def run(options: TrainOptions) -> None:
    inputs = [*(options.features or []), *(options.join or [])]
    _context.check_writable(options.out, options.data, *inputs)
    _context.refuse_unused(options, "embed_weights")
    options = _context.with_unit(options, options.data)
    sweep = entropy_svm.sweep(options, on_images=not options.features)
    if (data := _context.load_study([options.data], options)) is None:
        raise ValueError("give the images to train on as DATA, or a table with --features")
    if data.splits is not None and "test" in data.splits:
        log.warning("The %d rows marked as test are left out.", (data.splits == "test").sum())
        data = data.subset(data.splits != "test")
    clinical = _context.clinical(options)
    by_name = bool(clinical or options.features)
    if by_name:
        as_frame(data)  # Label-trained features are refused now, not after the evaluation.
    pipeline = sweep.pipeline(data, clinical)
    only = replace(sweep, selectors=dict([next(iter(sweep.selectors.items()))]))
    only = replace(only, kernels=(pipeline[-1].kernel,), alone=bool(clinical), controls=False)
    with _context.workers(options):
        evaluation = evaluate(
            only,
            data,
            clinical=clinical,
            site=options.site,
            unseen=options.unseen,
            n_folds=options.folds,
            positive=options.positive,
            controls=options.controls,
            memory=_context.memory(options),
            seed=options.seed,
        )
        cases = evaluation.cases
        log.info("Fitting on every %s", cases.unit)
        X = as_frame(replace(data, rows=cases.rows), cases.clinical) if by_name else None
        model = CalibratedModel(pipeline, cv=options.folds, random_state=options.seed)
        model.fit_from(evaluation, X)
    summary = evaluation.summary
    metadata = {key: summary[key] for key in _SAVED}
    metadata["settings"].pop("features", None)  # How a feature file was made names files too.
    metadata |= {"window": _context.window(options), "cross_validated": summary["results"]}
    metadata["pool_by_highest"] = evaluation.settings["pool_by_highest"]
    save_model(model, options.out, metadata=metadata, embed_weights=options.embed_weights)
    _terminal.show_evaluation(evaluation)
    shares = zip(model.classes_, model.class_frequencies_, strict=True)
    frequencies = ", ".join(f"{name} {share:.0%}" for name, share in shares)
    say(
        f"\nWrote {options.out}, which labels {cases.unit}s as {summary['headline']} does. "
        f"Its probabilities assume these class frequencies: {frequencies}."
    )
