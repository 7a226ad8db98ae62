"""``featurekit extract``."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from featurekit._core.estimators import blocks_of, set_memory
from featurekit._core.files import partial_path, writing
from featurekit.cli import _context, recipes
from featurekit.cli._commands import ExtractOptions
from featurekit.cli._output import say
from featurekit.datasets import write_features
from featurekit.evaluation import extract_features
from featurekit.models import ModelInputs, make_model
from featurekit.persistence import load_model

_SUFFIXES = (".npz", ".parquet", ".csv")


def run(options: ExtractOptions) -> None:
    if options.out.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--out {options.out} must end in one of {', '.join(_SUFFIXES)}")
    _context.check_writable(options)
    data, extractors, preprocessing = (
        _from_model(options) if options.model else _by_default(options)
    )
    with (
        _context.workers(options),
        writing(options.out),
        partial_path(options.out.parent) as scratch,
    ):
        scratch.mkdir()
        table = extract_features(
            data,
            extractors,
            preprocessing=preprocessing,
            n_folds=options.folds,
            seed=options.seed,
            memory=_context.memory(options),
            scratch=scratch,
        )
        write_features(table, options.out)
        columns = sum(len(block.columns) for block in table.blocks)
        say(f"Wrote {len(data):,} × {columns:,} features to {options.out}")
        for block in table.blocks:
            if block.label_trained:
                say(f"{block.name} is label-trained, so it has one matrix for each fold.")


def _by_default(options: ExtractOptions) -> tuple[Any, dict[str, Any], Pipeline]:
    """The data, and the default model's blocks and preprocessing. For slices, VGG16 alone."""
    (data,) = _context.load([options.data], options, labelled=False)
    arguments = recipes.model_arguments(options)
    if data.unit == "slice" and not options.backbones:
        arguments["backbones"] = ["vgg16"]
    model = make_model(data, **arguments)
    return data, {name: block["extract"] for name, block in blocks_of(model).items()}, model[:-2]


def _from_model(options: ExtractOptions) -> tuple[Any, dict[str, Any], None]:
    _context.refuse_options(options, "backbones roi recipe epochs", "on a saved model")
    set_memory(model := load_model(str(options.model)), _context.memory(options))
    pipeline, inputs = getattr(model, "estimator_", model), ModelInputs.of(model)
    if inputs.columns:
        raise ValueError(f"{options.model} takes columns of a table, and extract only images")
    if not isinstance(pipeline, Pipeline):
        raise ValueError(f"{options.model} holds no pipeline to take features from")
    (data,) = inputs.read(options.data, None, labelled=False, **_context.reading(options))
    steps = pipeline[:-1] if hasattr(pipeline, "predict") else pipeline
    return data, {"saved_model": FrozenEstimator(steps)}, None
