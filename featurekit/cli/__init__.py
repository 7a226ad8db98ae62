"""The ``featurekit`` command. Nothing heavy is imported before a command runs."""

from featurekit.cli._app import main, run_experiment
from featurekit.cli._commands import EvaluateOptions
from featurekit.cli._options import ModelOptions, SelectionOptions

__all__ = ["EvaluateOptions", "ModelOptions", "SelectionOptions", "main", "run_experiment"]
