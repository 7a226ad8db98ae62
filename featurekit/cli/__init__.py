"""The ``featurekit`` command. Nothing heavy is imported before a command runs."""

from featurekit.cli._app import main, run_experiment
from featurekit.cli._options import EvaluateOptions

__all__ = ["EvaluateOptions", "main", "run_experiment"]
