"""``evaluate``, ``train``, ``validate`` and ``predict``, for the time to an event."""

import logging
from typing import Any

from featurekit import survival
from featurekit._core.outputs import Outputs
from featurekit._core.text import counted
from featurekit.cli import _context, _terminal, recipes
from featurekit.cli._commands import EvaluateOptions, PredictOptions, TrainOptions, ValidateOptions
from featurekit.cli._options import SelectionOptions
from featurekit.cli._output import say
from featurekit.persistence import save_model
from featurekit.survival import SurvivalEvaluation, SurvivalModel

log = logging.getLogger("featurekit")
_FOR_TIMES = "time event event_value horizon size"
_FOR_CLASSES = (
    "label classes positive map_class sensitivity specificity kernel baselines nested permutations "
    "against copies recipe roi every epochs explain outlines"
)
_SHOWN = 40


def applies(options: Any, model: Any = None) -> bool:
    """Whether this run is about time to event. The options of the other kind are refused."""
    if model is None:
        is_about_time = bool(options.time or options.event)
        without = "without --time and --event"
    else:
        is_about_time = isinstance(model, SurvivalModel)
        without = "on a model of classes"
    if is_about_time:
        _context.refuse_options(options, _FOR_CLASSES, "on time to event")
    else:
        _context.refuse_options(options, _FOR_TIMES, without)
    return is_about_time


def evaluate(options: EvaluateOptions) -> None:
    if options.test:
        raise ValueError(
            "--test has no effect on time to event: train a model, and validate it on that set"
        )
    if options.split in ("slice", "augment-first"):
        raise ValueError(f"--split {options.split} is for classes of slices")
    data = _read([options.source, options.data], options)
    with _context.workers(options):
        evaluation = survival.evaluate(
            _model(options, data),
            data,
            split=options.split,
            test_size=options.test_size,
            repeats=options.repeats,
            **_study_arguments(options),
        )
    _write(evaluation, options)


def train(options: TrainOptions, outputs: Outputs) -> None:
    data = _read([options.data], options)
    with _context.workers(options):
        model = survival.train(_model(options, data), data, **_study_arguments(options))
    with outputs.replacing([options.out]):
        save_model(model, options.out, embed_weights=options.embed_weights)
    _show(model.evaluation_, options.verbose)
    patients = counted(model.metadata_["n_patients"], "patient")
    say(f"\nWrote {options.out}, which was fitted on all {patients}.")
    say(survival.show(model).rule)


def validate(model: SurvivalModel, sources: list[str], options: ValidateOptions) -> None:
    evaluation = survival.validate(
        model,
        sources,
        site=options.site,
        memory=_context.memory(options),
        **_endpoint(options),
        **_context.reading(options),
    )
    _write(evaluation, options)


def predict(model: SurvivalModel, sources: list[str], options: PredictOptions) -> None:
    found = survival.predict(
        model, sources, horizon=options.horizon, site=options.site, **_context.reading(options)
    )
    (written,) = found.save(options.out)

    shown = found.patients.filter(["patient", "lesion", "risk", "risk_group", "survival", "flag"])
    if not any(shown["flag"]):
        shown = shown.drop(columns="flag")
    title = "Patients" + (f" (the first {_SHOWN} of {len(shown):,})" if len(shown) > _SHOWN else "")
    _terminal.show_table(title, list(shown), shown.head(_SHOWN).itertuples(index=False))
    say(f"\n{found.rule}")
    _terminal.show_messages(found.messages)
    say(f"\nWrote {written}. For research only: this is not a prognosis for anyone's care.")


def _read(sources: list[str | None], options: SelectionOptions) -> Any:
    if not options.time or not options.event:
        raise ValueError(
            "give both --time, the column of times, and --event, the column that tells an event "
            "from the end of follow-up"
        )
    given = _context.given_once(sources, options)
    if not given and not options.features:
        raise ValueError("give a manifest of lesions as DATA, or a table with --features")
    if options.unit == "slice":
        raise ValueError("time to event is for lesions and for tables: leave out --unit slice")
    reading = _context.reading(options) | {"unit": "lesion" if given else "row"}
    return survival.read_cohort(
        given[0] if given else options.features,
        memory=_context.memory(options),
        **_columns(options),
        **reading,
    )


def _model(options: SelectionOptions, data: Any) -> Any:
    if options.rule == "loop":
        raise ValueError("--rule loop needs classes: use k or mean")
    arguments = recipes.model_arguments(options) | _columns(options)
    return survival.make_model(data, selector=recipes.selector(options), **arguments)


def _columns(options: SelectionOptions) -> dict[str, Any]:
    """Those that are no features."""
    named = {name: getattr(options, name) for name in ("time", "event", "site")}
    return named | {"clinical": _context.names(options.clinical)}


def _endpoint(options: SelectionOptions | ValidateOptions) -> dict[str, Any]:
    named = {name: getattr(options, name) for name in ("time", "event", "horizon")}
    return named | {"event_value": options.event_value or None}


def _study_arguments(options: SelectionOptions) -> dict[str, Any]:
    plain = {
        name: getattr(options, name) for name in ("size", "site", "controls", "unseen", "seed")
    }
    return (
        plain | _endpoint(options) | {"n_folds": options.folds, "memory": _context.memory(options)}
    )


def _write(evaluation: SurvivalEvaluation, options: EvaluateOptions | ValidateOptions) -> None:
    log.info("Writing the report")
    written = evaluation.save(options.out)
    _show(evaluation, options.verbose)
    _terminal.show_written(written, options.out)


def _show(evaluation: SurvivalEvaluation, verbose: bool) -> None:
    """The verdict, the warnings, and one table."""
    _terminal.show_verdict(evaluation.messages, verbose)
    rows = []
    # Within sites, the site alone is always at chance.
    for name, line in evaluation.results.drop(index="control/site", errors="ignore").iterrows():
        rows.append(
            [
                evaluation.titles[name],
                _with_interval(line, "c_index"),
                line["uno_c_index"],
                line["auc"],
                _with_interval(line, "gain", "+"),
            ]
        )
    header = [
        "",
        "Harrell's C (95%)",
        "Uno's C",
        f"AUC at {evaluation.horizon:g}",
        "model's gain in C",
    ]
    _terminal.show_table("Within sites" if evaluation.sites else "Models", header, rows)
    _terminal.show_what_is_hidden(evaluation.messages, verbose, has_tables=False)


def _with_interval(line: Any, name: str, sign: str = "") -> str:
    figures = {name: line.get(name, float("nan"))}
    figures["intervals"] = {name: (line.get(f"{name}_low"), line.get(f"{name}_high"))}
    return _terminal.with_interval(figures, name, sign)
