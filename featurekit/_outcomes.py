"""The functions that serve both kinds of outcome: a class, and the time to an event."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from featurekit import evaluation, models, survival
from featurekit.persistence import load_model

_REMARK = """

Notes
-----
For the time to an event, this is `featurekit.survival.{name}`. That is called when ``time`` and
``event`` are given, or when the model was trained with them.
"""
_REMARK_ON_FILES = """
``model`` may also be what `load_model` takes: the path of a model's file, or ``"lidc"``.
"""


def _for_both(for_classes: Callable[..., Any], for_times: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(for_classes)
    def function(*arguments: Any, **options: Any) -> Any:
        first = arguments[0] if arguments else options.get("model")
        if options.get("time") is None and options.get("event") is None:
            options = {name: v for name, v in options.items() if name not in ("time", "event")}
            if not isinstance(first, survival.SurvivalModel):
                return for_classes(*arguments, **options)
        return for_times(*arguments, **options)

    function.__module__ = __name__
    function.__doc__ = inspect.cleandoc(for_classes.__doc__ or "")
    function.__doc__ += _REMARK.format(name=for_times.__name__)
    return function


def _also_from_a_file(of_model: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(of_model)
    def function(model: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(model, str | os.PathLike):
            model = load_model(model)
        return of_model(model, *arguments, **options)

    function.__doc__ = f"{of_model.__doc__}{_REMARK_ON_FILES}"
    return function


make_model = _for_both(models.make_model, survival.make_model)
evaluate = _for_both(evaluation.evaluate, survival.evaluate)
train = _for_both(evaluation.train, survival.train)
validate = _also_from_a_file(_for_both(evaluation.validate, survival.validate))
predict = _also_from_a_file(_for_both(models.predict, survival.predict))
show = _also_from_a_file(_for_both(models.show, survival.show))
