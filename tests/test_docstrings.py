"""Public functions, classes and methods describe their parameters and what they return.

Ruff checks the form of a docstring. It cannot tell which names a package exports from its private
modules, so their content is checked here.
"""

import configparser
import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, get_origin

import pytest

SETUP = configparser.ConfigParser()
SETUP.read(Path(__file__).parent.parent / "setup.cfg")
PACKAGES = [name for name in SETUP["options"]["packages"].split() if "._" not in name]


def public_objects(package: str) -> Iterator[tuple[str, Any]]:
    """Each exported function and class, and the public methods that each class itself defines."""
    module = importlib.import_module(package)
    for name in getattr(module, "__all__", ()):
        exported = getattr(module, name)
        if inspect.isclass(exported):
            yield name, exported
            for attribute in vars(exported):
                # scikit-learn generates the methods that request metadata.
                if not re.fullmatch(r"_.*|set_\w+_request", attribute):
                    member = getattr(exported, attribute, None)
                    if inspect.isfunction(member) or inspect.ismethod(member):
                        yield f"{name}.{attribute}", member
        elif inspect.isfunction(inspect.unwrap(exported)):
            yield name, exported


def sections(docstring: str) -> dict[str, str]:
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}$", inspect.cleandoc(docstring), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def entries(section: str) -> set[str]:
    """The names in lines such as ``a, b : int``."""
    heads = re.findall(r"^(\S.*?)(?: : .*)?$", section, flags=re.MULTILINE)
    return {name.strip("\\* ") for head in heads for name in head.split(",")}


def faults(documented: Any) -> Iterator[str]:
    if not documented.__doc__:
        yield "has no docstring"
        return
    found = sections(documented.__doc__)
    described = entries(found.get("Parameters", "") + found.get("Other Parameters", ""))
    if dataclasses.is_dataclass(documented) or hasattr(documented, "_fields"):
        described |= entries(found.get("Attributes", ""))  # A record's fields are its parameters.

    is_class = inspect.isclass(documented)
    if is_class and "__init__" not in vars(documented) and not hasattr(documented, "_fields"):
        return  # Its parameters are those of its base class.
    signature = inspect.signature(documented)
    for name, parameter in signature.parameters.items():
        has_help = get_origin(parameter.annotation) is Annotated  # An option of a command.
        if name not in {*described, "self"} and not name.startswith("_") and not has_help:
            yield f"does not describe {name}"
    returns_something = not is_class and signature.return_annotation not in (None, "None")
    if returns_something and not found.keys() & {"Returns", "Yields"}:
        yield "has no Returns"


@pytest.mark.parametrize("package", [*PACKAGES, "featurekit.tables"])
def test_public_names_describe_their_parameters_and_results(package):
    found = [f"{name} {fault}" for name, each in public_objects(package) for fault in faults(each)]

    assert not found, "\n".join(found)
