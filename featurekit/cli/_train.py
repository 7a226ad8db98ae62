"""``featurekit train``."""

from featurekit.cli import _context, _survival, _terminal, recipes
from featurekit.cli._commands import TrainOptions
from featurekit.cli._output import say
from featurekit.evaluation import train
from featurekit.persistence import save_model


def run(options: TrainOptions) -> None:
    outputs = _context.check_out_file(options, "train")
    _context.refuse_unused(options, "embed_weights")
    if _survival.applies(options):
        _survival.train(options, outputs)
        return
    if not (loaded := _context.load_study([options.data], options)):
        raise ValueError("give the images to train on as DATA, or a table with --features")
    with _context.workers(options):
        sweep = recipes.sweep(options, loaded[0])
        model = train(sweep, loaded[0], **_context.study_arguments(options))
    with outputs.replacing([options.out]):
        save_model(model, options.out, embed_weights=options.embed_weights)

    _terminal.show_evaluation(model.evaluation_, options.verbose)
    name = model.metadata_.get("chosen", model.evaluation_.headline["model"])
    say(f"\nWrote {options.out}, with the model {name}. {model.describe(model.question_.unit)}")
