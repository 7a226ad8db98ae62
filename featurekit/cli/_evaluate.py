"""``featurekit evaluate``, and the experiments that are built on it."""

import logging
from collections.abc import Callable

from featurekit.cli import _context, _terminal, recipes
from featurekit.cli._options import EvaluateOptions
from featurekit.cli.recipes import Recipe
from featurekit.datasets import Dataset, FeatureTable, make_phantoms, read_features
from featurekit.evaluation import EntropySweep, evaluate

log = logging.getLogger("featurekit")


def run(
    options: EvaluateOptions, make_recipe: Callable[[EvaluateOptions], Recipe] = recipes.entropy_svm
) -> None:
    _context.check_writable(options.out, folder=True)
    sources = [source for source in (options.source, options.data) if source is not None]
    if len(sources) + bool(options.features) > 1:
        raise ValueError("give the data once: as DATA, as --data or as --features")
    data: Dataset | FeatureTable
    if options.features:
        if make_recipe is not recipes.entropy_svm:
            raise ValueError("this experiment trains on images; use featurekit evaluate --features")
        data, recipe = _table_and_recipe(options)
    else:
        _context.refuse_options(options, "label group id unseen", "without --features")
        if make_recipe is not recipes.entropy_svm:
            _context.refuse_options(options, "k rule selector kernel", "in this experiment")
        recipe = make_recipe(options)
        if not sources:
            log.info("No --data was given, so this runs on synthetic phantoms, not on real scans.")
        data = _context.load(sources[0], options) if sources else make_phantoms()

    with _context.workers(options):
        evaluation = evaluate(
            recipe.models,
            data,
            split=options.split,
            n_folds=options.folds,
            test_size=options.test_size,
            repeats=options.repeats,
            test=None if options.test is None else _context.load(options.test, options),
            augmenter=recipe.augmenter,
            positive=options.positive,
            specificity=options.specificity,
            nested=options.nested,
            permutations=options.permutations,
            unseen=options.unseen,
            controls=options.controls,
            memory=_context.memory(options),
            seed=options.seed,
        )
    summary = evaluation.summary
    summary |= {"recipe": options.recipe, "published": recipe.published}
    summary["not_measured"] = recipe.not_measured
    summary["warnings"] += recipe.departures
    if isinstance(data, FeatureTable):
        summary["settings"]["features"] = data.settings
    else:
        summary["settings"] |= {"window": _context.window(options), "every": options.every}

    _terminal.show_evaluation(evaluation)
    log.info("Writing the report")
    evaluation.save(options.out, images=options.images)
    if recipe.after is not None:
        recipe.after(evaluation)
    print(f"\nWrote results.json, predictions.csv and report.html to {options.out}")


def _table_and_recipe(options: EvaluateOptions) -> tuple[FeatureTable, Recipe]:
    for_images = "test backbones copies epochs recipe roi map_class window every skip_bad"
    _context.refuse_options(options, for_images, "on --features")
    assert options.features is not None
    table = read_features(options.features, label=options.label, group=options.group, id=options.id)
    if table.labels is None:
        raise ValueError(f"{options.features[0]} has no labels; name their column with --label")
    models = EntropySweep.of_table(
        table, recipes.selectors(options), headline_kernel=options.kernel, seed=options.seed
    )
    return table, Recipe(models)
