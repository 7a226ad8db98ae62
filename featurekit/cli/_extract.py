"""``featurekit extract``."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from featurekit._core.files import partial_path, writing
from featurekit.cli import _context, recipes
from featurekit.cli._model_inputs import ModelInputs
from featurekit.cli._options import ExtractOptions
from featurekit.cli._output import say
from featurekit.cli._predict import open_model, with_model_unit
from featurekit.datasets import write_features
from featurekit.evaluation import extract_features
from featurekit.experiments import entropy_svm

_SUFFIXES = (".npz", ".parquet", ".csv")


def run(options: ExtractOptions) -> None:
    if options.out.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"--out {options.out} must end in one of {', '.join(_SUFFIXES)}")
    _context.check_writable(options.out, options.data, options.model)
    steps: list[Any] = []
    metadata: dict[str, Any] = {}
    if options.model is None:
        options = _context.with_unit(options, options.data)
        is_lesion = options.unit == "lesion"
        default = entropy_svm.default_backbones(options) if is_lesion else "vgg16"
        names = recipes.backbone_names(options, default)
        extractors = {name: recipes.backbone(name, options) for name in names}
        steps = list(entropy_svm.preprocessing(options).values())
    else:
        _context.refuse_options(options, "backbones roi recipe epochs", "on a saved model")
        model, metadata = open_model(options.model, options)
        options = with_model_unit(options, model, metadata)
        pipeline = getattr(model, "estimator_", model)
        if ModelInputs.of(model).columns:
            raise ValueError(f"{options.model} takes columns of a table, and extract only images")
        if not isinstance(pipeline, Pipeline):
            raise ValueError(f"{options.model} holds no pipeline to take features from")
        extractors = {
            "saved_model": FrozenEstimator(
                pipeline[:-1] if hasattr(pipeline, "predict") else pipeline
            )
        }
    data = _context.load(
        options.data, options, labelled=False, default_window=metadata.get("window")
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
            preprocessing=make_pipeline(*steps) if steps else None,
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
