"""``featurekit evaluate``, and the experiments that are built on it."""

import logging
from collections.abc import Callable
from typing import Any

from featurekit.cli import _context, _survival, _terminal, recipes
from featurekit.cli._commands import EvaluateOptions
from featurekit.datasets import make_phantoms
from featurekit.evaluation import EntropySweep, Experiment, evaluate
from featurekit.report import evaluation_files, write_evaluation

log = logging.getLogger("featurekit")


def _default_recipe(options: EvaluateOptions, data: Any) -> recipes.Recipe:
    return recipes.beside_the_paper(recipes.sweep(options, data), options)


def run(
    options: EvaluateOptions, make_recipe: Callable[..., recipes.Recipe] = _default_recipe
) -> None:
    _context.check_out_folder(options, "evaluate", evaluation_files(options.out))
    _context.refuse_unused(options, "copies")
    if make_recipe is not _default_recipe:
        _context.refuse_options(options, "time event", "in this experiment")
    if _survival.applies(options):
        _survival.evaluate(options)
        return
    data, *test = _context.load_study(
        [options.source, options.data], options, options.test
    ) or _phantoms(options)
    recipe = make_recipe(options, data)
    if not isinstance(recipe.models, EntropySweep):
        of_sweep = "features clinical k rule selector kernel equal_blocks baselines steps"
        _context.refuse_options(options, of_sweep, "in this experiment")
    with _context.workers(options):
        evaluation = evaluate(
            recipe.models,
            data,
            **_context.study_arguments(options),
            test=test[0] if test else None,
            against=_context.against(options),
            split=options.split,
            test_size=options.test_size,
            repeats=options.repeats,
            augmenter=recipe.augmenter,
            specificity=options.specificity,
            permutations=options.permutations,
            experiment=Experiment(
                options.recipe, recipe.published, recipe.not_measured, recipe.departures
            ),
        )
    log.info("Writing the report")
    written = write_evaluation(evaluation, options.out, images=options.images)
    if recipe.after is not None:
        recipe.after(evaluation)
    _terminal.show_evaluation(evaluation, options.verbose)
    _terminal.show_written(written, options.out)


def _phantoms(options: EvaluateOptions) -> list[Any]:
    _context.refuse_options(options, "label group join clinical site test against", "on phantoms")
    log.info("No --data was given, so this runs on synthetic phantoms, not on real scans.")
    return [make_phantoms(40, 2, unit="lesion") if options.unit == "lesion" else make_phantoms()]
