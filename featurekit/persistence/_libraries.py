"""Opening a model under other versions of the libraries than those that saved it."""

import inspect
import json
import math
import re
import zipfile
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from scipy.interpolate import BSpline
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from featurekit._core.estimators import is_union, walk
from featurekit.selection import ClinicalEncoder

# Those whose objects a file can hold. A network is saved as plain arrays.
_LIBRARIES = ("scikit-learn", "skops", "numpy", "scipy")
_VERSION = re.compile(r"\d[\w.+!]{0,40}")


def installed_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def saved_versions(header: Mapping[str, Any], archive: zipfile.ZipFile) -> dict[str, str]:
    """The header's versions. An older file has only those that skops and scikit-learn left."""
    found = dict(header.get("libraries", {}))

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if "_skops_version" in node:
            found["skops"] = node["_skops_version"]
        if isinstance(stamp := node.get("_sklearn_version"), dict):
            found["scikit-learn"] = str(stamp.get("content")).strip('"')
        return node

    if not found:
        json.loads(archive.read("schema.json"), object_hook=note)
    # They are quoted in a command for the user to run.
    return {name: found[name] for name in _LIBRARIES if _VERSION.fullmatch(found.get(name, ""))}


def version_advice(saved: Mapping[str, str]) -> str:
    """Sentences on how the libraries here differ from the ``saved`` ones. Empty if they do not."""
    here = installed_versions()
    if not (names := [name for name in saved if saved[name] != here[name]]):
        return ""
    then, now = (", ".join(f"{name} {v[name]}" for name in names) for v in (saved, here))
    pins = " ".join(f"{name}=={saved[name]}" for name in names)
    return (
        f" It was saved under {then}, and this environment has {now}. Fit it again here, or open "
        f"it in an environment with those versions: pip install {pins}"
    )


def flatten_splines(model: Any) -> None:
    """Replace SciPy's splines, whose insides change with its version, by their arguments."""
    for part in walk(model):
        if isinstance(part, SplineTransformer) and hasattr(part, "bsplines_"):
            part.bsplines_ = [(s.t, s.c, s.k, s.extrapolate) for s in part.bsplines_]


def renew(model: Any) -> None:
    """Give the libraries' objects in a loaded model the state that the installed versions expect.

    This covers all that ``featurekit train`` saves. It reads only documented attributes.
    """
    for part in walk(model):
        if isinstance(part, SplineTransformer) and hasattr(part, "bsplines_"):
            part.bsplines_ = [BSpline(*s) if isinstance(s, tuple) else s for s in part.bsplines_]
    for part in _renewable(model):
        for name, parameter in inspect.signature(type(part)).parameters.items():
            if parameter.default is not parameter.empty:
                vars(part).setdefault(name, parameter.default)
        # To fit one of these on what it learnt teaches it the same again.
        if hasattr(part, "statistics_"):
            part.fit(part.statistics_[None])
        elif hasattr(part, "categories_"):
            part.fit(part.categories_[0][:, None])


def not_renewed(model: Any) -> list[str]:
    """The names of scikit-learn's estimators in ``model`` that :func:`renew` cannot vouch for."""
    renewed = set(map(id, _renewable(model)))
    kinds = {type(part) for part in walk(model) if id(part) not in renewed}
    return sorted(kind.__name__ for kind in kinds if kind.__module__.startswith("sklearn."))


def _renewable(model: Any) -> list[Any]:
    parts = list(walk(model))
    clinical = walk([part for part in parts if isinstance(part, ClinicalEncoder)])
    return [
        *(part for part in parts if type(part) is Pipeline or is_union(part) or _only_fills(part)),
        *(part for part in clinical if type(part) is OneHotEncoder),
    ]


def _only_fills(part: Any) -> bool:
    """Whether this is an imputer that has learnt nothing but one value for each column's NaNs.

    A constant is stored as an object, and fitting on objects would turn a number into text.
    """
    values = getattr(part, "statistics_", ())
    return (
        type(part) is SimpleImputer
        and part.strategy in ("mean", "median", "most_frequent", "constant")
        and (part.strategy != "constant" or all(isinstance(value, str) for value in values))
        and isinstance(part.missing_values, float)
        and math.isnan(part.missing_values)
        and part.keep_empty_features
        and not part.add_indicator
        and not hasattr(part, "feature_names_in_")
    )
