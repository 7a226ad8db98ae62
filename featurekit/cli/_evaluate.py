"""``featurekit evaluate``, and the experiments that are built on it."""

import logging
from collections.abc import Callable

from featurekit.cli import _context, _terminal
from featurekit.cli._options import EvaluateOptions
from featurekit.cli._output import say
from featurekit.cli.recipes import Recipe
from featurekit.datasets import Dataset, FeatureTable, make_phantoms, read_features
from featurekit.evaluation import EntropySweep, Experiment, evaluate
from featurekit.experiments import entropy_svm

log = logging.getLogger("featurekit")


def run(
    options: EvaluateOptions, make_recipe: Callable[[EvaluateOptions], Recipe] = entropy_svm.recipe
) -> None:
    _context.check_writable(options.out, folder=True)
    if options.features:
        for_images = "test backbones copies epochs recipe roi map_class window every skip_bad"
        _context.refuse_options(options, for_images, "on --features")
    else:
        _context.refuse_options(options, "id unseen", "without --features")
    recipe = make_recipe(options)
    if not isinstance(recipe.models, EntropySweep):
        _context.refuse_options(options, "features k rule selector kernel", "in this experiment")
    data = _load(options)
    with _context.workers(options):
        evaluation = evaluate(
            recipe.models,
            data,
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
    evaluation.save(options.out, images=options.images)
    if recipe.after is not None:
        recipe.after(evaluation)
    _terminal.show_evaluation(evaluation)
    say(f"\nWrote results.json, predictions.csv and report.html to {options.out}")


def _load(options: EvaluateOptions) -> Dataset | FeatureTable:
    sources = [source for source in (options.source, options.data) if source is not None]
    if len(sources) + bool(options.features) > 1:
        raise ValueError("give the data once: as DATA, as --data or as --features")
    if options.features:
        return read_features(
            options.features, label=options.label, group=options.group, id=options.id
        )
    if sources:
        return _context.load(sources[0], options, beside=[options.test])
    _context.refuse_options(options, "label group", "on phantoms")
    log.info("No --data was given, so this runs on synthetic phantoms, not on real scans.")
    return make_phantoms()
