"""From a command line to a command, and from an error to one clear message."""

from __future__ import annotations

import atexit
import gc
import inspect
import logging
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.models import ArgumentInfo

import featurekit
from featurekit._core.text import SPELLING
from featurekit.cli import _commands, _growth_options, _options
from featurekit.cli._output import (
    OnlyOnce,
    PrintableFormatter,
    as_flag,
    printable,
    spell_out_what_cannot_be_encoded,
)

if TYPE_CHECKING:
    from featurekit.cli.recipes import Recipe

_COMMANDS = {
    "detect": (_commands.DetectOptions, "_detect:run"),
    "follow": (_growth_options.FollowOptions, "_follow:run"),
    "remeasure": (_growth_options.RemeasureOptions, "_follow:run_again"),
    "evaluate": (_commands.EvaluateOptions, "_evaluate:run"),
    "train": (_commands.TrainOptions, "_train:run"),
    "validate": (_commands.ValidateOptions, "_validate:run"),
    "predict": (_commands.PredictOptions, "_predict:run"),
    "show": (_commands.ShowOptions, "_validate:show_card"),
    "compare": (_commands.CompareOptions, "_compare:run"),
    "audit": (_commands.AuditOptions, "_inspect:audit_data"),
    "extract": (_commands.ExtractOptions, "_extract:run"),
    "segment": (_commands.SegmentOptions, "_inspect:segment_data"),
    "cache": (_commands.CacheCommandOptions, "_cache:run"),
}


def main(args: list[str] | None = None) -> None:
    """Run the ``featurekit`` command, and exit with its status.

    Parameters
    ----------
    args : list of str, optional
        The words after ``featurekit``. By default those of the command line.
    """
    app = _new_app()
    app.callback()(_featurekit)
    for name, (options, target) in _COMMANDS.items():
        app.command(name, no_args_is_help=name not in ("evaluate", "cache"))(
            _command(options, target)
        )
    app(args, prog_name="featurekit")


def run_experiment(
    recipe: Callable[[Any, Any], Recipe],
    description: str | None,
    options: type[_commands.EvaluateOptions] = _commands.EvaluateOptions,
) -> None:
    """Run ``featurekit evaluate`` as a script, with models of your own.

    Parameters
    ----------
    recipe : callable
        It is called as ``recipe(options, data)``, and returns the ``Recipe`` that names the models.
    description : str or None
        The text of the script's ``--help``.
    options : type
        `EvaluateOptions`, or a dataclass that extends it with options of the script's own.
    """
    app = _new_app()
    app.command(help=description)(_command(options, "_evaluate:run", recipe))
    app()


def _new_app() -> typer.Typer:
    # Or Python spends a tenth of a short run, and a second at its end, searching for garbage.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"featurekit {featurekit.__version__}")
        raise typer.Exit


def _featurekit(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Find and classify lung nodules in CT, and learn what a score is worth. For research only.

    \b
    featurekit detect scans/ --out found/
    featurekit follow 2025/ 2026/ --out growth/
    featurekit predict lidc clicks.csv
    featurekit evaluate nodules.csv --unit lesion --out out/
    featurekit train nodules.csv --unit lesion --out model.fk
    featurekit validate model.fk other-hospital.csv --out external/
    """


def _command(options: type, target: str, *extra: Any) -> Callable[..., None]:
    """A function with the fields of ``options`` as parameters, which imports ``target`` on use."""

    def command(**values: Any) -> None:
        log, handler = logging.getLogger("featurekit"), logging.StreamHandler()
        spell_out_what_cannot_be_encoded()
        handler.setFormatter(PrintableFormatter())
        handler.addFilter(OnlyOnce())
        log.setLevel(logging.INFO)
        log.handlers, log.propagate = [handler], False
        spelling = SPELLING.set(as_flag)
        try:
            pkgutil.resolve_name(f"featurekit.cli.{target}")(options(**values), *extra)
        except (ValueError, OSError, ImportError) as error:
            typer.echo(printable(f"Error: {error}"), err=True)
            raise typer.Exit(1) from error
        except KeyboardInterrupt:
            typer.echo("Stopped. The same command goes on from what is cached.", err=True)
            raise typer.Exit(130) from None
        finally:
            log.handlers, log.propagate = [], True
            SPELLING.reset(spelling)

    signature = inspect.signature(options)
    signature = signature.replace(parameters=sorted(signature.parameters.values(), key=_place))
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    command.__doc__ = options.__doc__
    return command


def _place(parameter: inspect.Parameter) -> tuple[int, bool]:
    """Where a parameter stands in the help. Arguments keep their order, and come first."""
    setting = next(iter(getattr(parameter.annotation, "__metadata__", ())), None)
    if isinstance(setting, ArgumentInfo):
        return -1, False
    panel = getattr(setting, "rich_help_panel", None)
    rank = _options.PANELS.index(panel) if panel in _options.PANELS else 0
    return rank, parameter.name not in _options.LEADING
