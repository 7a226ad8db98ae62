"""``featurekit validate`` and ``featurekit show``."""

from featurekit._outcomes import show
from featurekit.cli import _context, _survival, _terminal
from featurekit.cli._commands import ShowOptions, ValidateOptions
from featurekit.cli._output import say
from featurekit.evaluation import validate
from featurekit.report import evaluation_files, write_evaluation


def run(options: ValidateOptions) -> None:
    sources = [*filter(None, [options.data]), *map(str, options.features or [])]
    if not sources:
        raise ValueError("give the labelled data as DATA, or a table with --features")
    _context.check_out_folder(options, "validate", evaluation_files(options.out, "validate"))
    model = _context.load_classifier(options)
    if _survival.applies(options, model):
        _survival.validate(model, sources, options)
        return
    evaluation = validate(
        model,
        sources,
        site=options.site,
        against=_context.against(options),
        memory=_context.memory(options),
        **_context.class_order(options),
        **_context.reading(options),
    )
    written = write_evaluation(evaluation, options.out, images=options.images)
    _terminal.show_evaluation(evaluation, options.verbose)
    _terminal.show_written(written, options.out)


def show_card(options: ShowOptions) -> None:
    say(show(options.model))
