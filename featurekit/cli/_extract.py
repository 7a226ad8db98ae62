"""``featurekit extract``."""

from typing import Any

from featurekit._core.estimators import set_memory
from featurekit._core.files import partial_path, writing
from featurekit.cli import _context, recipes
from featurekit.cli._commands import ExtractOptions
from featurekit.cli._output import say
from featurekit.datasets import write_features
from featurekit.evaluation import extract
from featurekit.persistence import load_model

_SUFFIXES = (".npz", ".parquet", ".csv")


def run(options: ExtractOptions) -> None:
    out = options.out
    if out.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--out {out} must end in one of {', '.join(_SUFFIXES)}")
    outputs = _context.check_out_file(options, "extract")
    arguments = recipes.model_arguments(options)
    data: Any = options.data
    if options.model:
        _context.refuse_options(options, "backbones roi recipe epochs", "on a saved model")
        model = load_model(options.model)
        set_memory(model, _context.memory(options))
        arguments |= {"model": model, **_context.reading(options)}
    else:
        (data,) = _context.load([data], options, labelled=False)

    with _context.workers(options), writing(out), partial_path(out.parent) as scratch:
        scratch.mkdir()
        table = extract(data, n_folds=options.folds, scratch=scratch, **arguments)
        with outputs.replacing([out]):
            write_features(table, out)
    n_columns = sum(len(block.columns) for block in table.blocks)
    say(f"Wrote {len(table):,} × {n_columns:,} features to {out}")
    for block in table.blocks:
        if block.label_trained:
            say(f"{block.name} is label-trained, so it has one matrix for each fold.")
