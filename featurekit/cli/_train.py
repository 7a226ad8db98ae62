"""``featurekit train``."""

import logging

from featurekit.cli import _context, _terminal
from featurekit.cli._options import TrainOptions
from featurekit.cli._output import say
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
    _context.check_writable(options.out, options.data)
    sweep = entropy_svm.sweep(options).headline_only()
    data = _context.load(options.data, options)
    if data.splits is not None and "test" in data.splits:
        log.warning("The %d slices marked as test are left out.", (data.splits == "test").sum())
        data = data.subset(data.splits != "test")
    with _context.workers(options):
        evaluation = evaluate(
            sweep,
            data,
            n_folds=options.folds,
            positive=options.positive,
            controls=options.controls,
            memory=_context.memory(options),
            seed=options.seed,
        )
        log.info("Fitting on every slice")
        model = CalibratedModel(sweep.pipeline(), cv=options.folds, random_state=options.seed)
        model.fit_from(evaluation)
    summary = evaluation.summary
    metadata = {key: summary[key] for key in _SAVED}
    metadata |= {"window": _context.window(options), "cross_validated": summary["results"]}
    metadata["pool_by_highest"] = evaluation.settings["pool_by_highest"]
    save_model(model, options.out, metadata=metadata, embed_weights=options.embed_weights)
    _terminal.show_evaluation(evaluation)
    shares = zip(model.classes_, model.class_frequencies_, strict=True)
    frequencies = ", ".join(f"{name} {share:.0%}" for name, share in shares)
    say(
        f"\nWrote {options.out}, which labels slices as {summary['headline']} does. "
        f"Its probabilities assume these class frequencies: {frequencies}."
    )
