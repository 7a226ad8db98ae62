"""``featurekit evaluate``, and the experiments that are built on it."""

import logging
from collections.abc import Callable

from featurekit.cli import _context, _terminal
from featurekit.cli._options import EvaluateOptions
from featurekit.cli._output import say
from featurekit.cli.recipes import Recipe
from featurekit.datasets import Dataset, FeatureTable, make_phantoms
from featurekit.evaluation import EntropySweep, Experiment, evaluate
from featurekit.experiments import entropy_svm

log = logging.getLogger("featurekit")


def run(
    options: EvaluateOptions, make_recipe: Callable[[EvaluateOptions], Recipe] = entropy_svm.recipe
) -> None:
    _context.check_writable(options.out, folder=True)
    _context.refuse_unused(options, "test copies")
    options = _context.with_unit(options, options.source, options.data)
    recipe = make_recipe(options)
    if not isinstance(recipe.models, EntropySweep):
        of_sweep = "features clinical k rule selector kernel equal_blocks baselines"
        _context.refuse_options(options, of_sweep, "in this experiment")
    data = _load(options)
    with _context.workers(options):
        evaluation = evaluate(
            recipe.models,
            data,
            clinical=_context.clinical(options),
            site=options.site,
            split=options.split,
            n_folds=options.folds,
            test_size=options.test_size,
            repeats=options.repeats,
            test=None
            if options.test is None
            else _context.load(options.test, options, beside=[options.source, options.data]),
            augmenter=recipe.augmenter,
            positive=options.positive,
            specificity=options.specificity,
            nested=options.nested,
            permutations=options.permutations,
            unseen=options.unseen,
            controls=options.controls,
            memory=_context.memory(options),
            seed=options.seed,
            experiment=Experiment(
                options.recipe, recipe.published, recipe.not_measured, recipe.departures
            ),
        )
    log.info("Writing the report")
    written = evaluation.save(options.out, images=options.images)
    if recipe.after is not None:
        recipe.after(evaluation)
    _terminal.show_evaluation(evaluation)
    *most, last = (path.name for path in written)
    say(f"\nWrote {', '.join(most)} and {last} to {options.out}")


def _load(options: EvaluateOptions) -> Dataset | FeatureTable:
    data = _context.load_study([options.source, options.data], options, options.test)
    if data is not None:
        return data
    _context.refuse_options(options, "label group join clinical site", "on phantoms")
    log.info("No --data was given, so this runs on synthetic phantoms, not on real scans.")
    return make_phantoms(40, 2, unit="lesion") if options.unit == "lesion" else make_phantoms()
