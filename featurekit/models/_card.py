"""A model's card: all that someone who has only the file can know of it."""

import textwrap
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from featurekit._core.estimators import blocks_of, walk
from featurekit._core.question import Question
from featurekit._core.rows import IMAGE
from featurekit._core.text import counted, listing
from featurekit.models._calibration import CalibratedModel
from featurekit.models._inputs import ModelInputs
from featurekit.models._predict import NO_BETTER_THAN_CHANCE
from featurekit.models._weights import Linear
from featurekit.selection import ComBat, CorrelationPruner

_SHOWN = 15
_UNKNOWN = "The file does not say."
_TITLES = {
    "auc": "AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "balanced_accuracy": "balanced accuracy",
    "brier": "Brier score",
}


@dataclass(frozen=True, eq=False, repr=False)
class Card:
    """What `show` found. Print it. An older file, or a model of your own, leaves parts empty.

    Attributes
    ----------
    takes, recipe, rule : str
        What the model is given, what it is made of, and how it chooses a label.
    question, classes, threshold
    cohort : dict
        Counts for each of the ``classes``, ``n_sites``, and the ranges of some ``columns``.
    figures : dict
        The cross-validated figures, each as (estimate, low, high).
    weights : DataFrame or None
        For a linear model: each named feature's ``weight``, ``towards`` one class.
    notice : str
        What every output must say of the model.
    beats_chance, metadata
        Whether it clearly did in cross-validation, and all that `load_metadata` gives.
    """

    takes: str
    recipe: str
    rule: str
    question: Question
    classes: list[str]
    threshold: float | None
    cohort: dict[str, Any]
    figures: dict[str, tuple[float, float, float]]
    weights: pd.DataFrame | None
    notice: str
    beats_chance: bool | None
    metadata: dict[str, Any]

    @property
    def trained_on(self) -> str:
        """As in ``120 lesions from 80 groups at 3 sites``. Empty if the model does not say."""
        if "n_images" not in self.metadata or "n_groups" not in self.metadata:
            return ""
        has_ids = self.metadata.get("group_source") not in ("inferred", "rows", "volume", None)
        text = counted(self.metadata["n_images"], self.question.unit)
        text += f" from {counted(self.metadata['n_groups'], 'patient' if has_ids else 'group')}"
        return text + (f" at {counted(n, 'site')}" if (n := self.cohort.get("n_sites")) else "")

    def __repr__(self) -> str:
        versions = [f"{name} {v}" for name, v in self.metadata.get("versions", {}).items()]
        versions += [f"{n} weights {d[:12]}" for n, d in self.metadata.get("weights", {}).items()]
        parts = {
            "Notice": [self.notice] if self.notice else None,
            "Takes": [self.takes],
            "Made of": [self.recipe],
            "Answers": [
                f"The classes are {listing(self.classes)}. {self.question.describe('patient')}",
                *filter(None, [self.rule]),
            ],
            "Trained on": list(self._training()),
            "Cross-validated": list(self._figures()),
            "Weights": None if self.weights is None else list(_weights(self.weights)),
            "Versions": [", ".join(versions)] if versions else [],
        }
        return "\n\n".join(
            "\n".join([title, *map(_indented, lines or [_UNKNOWN])])
            for title, lines in parts.items()
            if lines is not None
        )

    def _training(self) -> Iterator[str]:
        if self.trained_on:
            yield self.trained_on
        for name, counts in self.cohort["classes"].items():
            if "groups" in counts:
                yield f"{name}: {counted(counts['rows'], self.question.unit)}"
        for name, own in list(columns := self.cohort["columns"].items())[:_SHOWN]:
            if "shares" in own:
                yield f"{name}: {listing(f'{c} {share:.0%}' for c, share in own['shares'].items())}"
            elif pd.notna(own["low"]):
                yield f"{name}: 95% from {own['low']:.4g} to {own['high']:.4g}"
        if len(columns) > _SHOWN:
            yield f"and {counted(len(columns) - _SHOWN, 'more column')}"

    def _figures(self) -> Iterator[str]:
        for name, title in figure_titles(self.figures).items():
            yield "{}: {:.3f} (95% interval {:.3f} to {:.3f})".format(title, *self.figures[name])
        if self.beats_chance is False:
            yield NO_BETTER_THAN_CHANCE


def show(model: Any) -> Card:
    """Describe a fitted model: what it takes, what it was trained on, and how well it did.

    Examples
    --------
    >>> from featurekit import make_model, train
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(6, 2, unit="lesion")
    >>> model = train(make_model(data, backbones=["profile"]), data, n_folds=2, controls=False)
    >>> show(model).trained_on
    '12 lesions from 6 patients'
    """
    if not hasattr(model, "predict") or not hasattr(model, "classes_"):
        raise ValueError(
            f"expected a fitted classifier, as from load_model, not a {type(model).__name__}"
        )
    inputs, metadata = ModelInputs.of(model), getattr(model, "metadata_", {})
    unit = (inputs.unit or "slice") if inputs.takes_images else "row"
    question = getattr(model, "question_", None) or Question.settle(unit, model.classes_)
    weights = linear.weights() if (linear := Linear.of(model)) else None
    return Card(
        takes=" ".join([_takes(inputs, unit), *_for_combat(model, inputs)]),
        recipe=_recipe(model),
        rule=model.describe(question.unit) if isinstance(model, CalibratedModel) else "",
        question=question,
        classes=[str(name) for name in model.classes_],
        threshold=getattr(model, "threshold_", None),
        cohort=metadata.get("cohort") or _older_cohort(model),
        figures=_cross_validated(metadata.get("cross_validated", []), question.positive),
        weights=None if weights is None or weights.empty else weights,
        notice=getattr(model, "notice_", ""),
        beats_chance=getattr(model, "beats_chance_", None),
        metadata=metadata,
    )


def main_figures(result: Any, calibrated: Any, positive: str | None) -> dict[str, Any]:
    """A card's ``figures``, from the entries of a model and of its probabilities in a result."""
    own = result["per_class"].get(positive, {})  # Older files give the classes' mean overall.
    sources = {
        "auc_within_site": (result.get("within_site"), "auc"),
        "auc": (result, "auc"),
        "sensitivity": (own, "sensitivity"),
        "specificity": (own, "specificity"),
        "balanced_accuracy": (result, "balanced_accuracy"),
        "brier": ((calibrated.get("calibration") or {}).get(positive), "brier"),
    }
    found = {
        name: (entry[metric], *entry["intervals"][metric])
        for name, (entry, metric) in sources.items()
        if entry and metric in entry.get("intervals", ())
    }
    return {name: three for name, three in found.items() if pd.notna(list(three)).all()}


def figure_titles(names: Container[str]) -> dict[str, str]:
    """What to call those figures, in their order. Beside one within sites, the rest are pooled."""
    pooled = "pooled " if "auc_within_site" in names else ""
    titles = {"auc_within_site": "AUC within sites"} | {n: pooled + t for n, t in _TITLES.items()}
    return {name: title for name, title in titles.items() if name in names}


def _cross_validated(results: list[Any], positive: str | None) -> dict[str, Any]:
    if not results:
        return {}
    by_role = {result.get("role"): result for result in results}
    headline = by_role.get("headline", results[0])
    return main_figures(headline, by_role.get("calibrated", headline), positive)


def _older_cohort(model: Any) -> dict[str, Any]:
    """What its check of ranges knows. The frequencies of format 2 were not those of training."""
    columns = {}
    if (ranges := getattr(model, "ranges_", None)) is not None:
        marks = zip(ranges.columns_, *ranges.marks_[1:3].tolist(), strict=True)
        columns = {name: {"low": low, "high": high} for name, low, high in marks if low == low}
    return {"classes": {}, "n_sites": None, "columns": columns}


def _takes(inputs: ModelInputs, unit: str) -> str:
    features = [name for name in inputs.columns if name not in (IMAGE, *inputs.clinical)]
    parts = []
    if inputs.takes_images and unit == "lesion":
        parts.append("Lesions in CT, each given by a point, a box or a mask.")
    elif inputs.takes_images:
        window = "{:g} HU, {:g} HU wide".format(*inputs.window) if inputs.window else ""
        parts.append(f"CT slices{window and f', in a window at {window}'}.")
    if features:
        parts.append(f"A table of {counted(len(features), 'feature')}: {listing(features, 20)}.")
    if inputs.clinical:
        parts.append(f"The clinical columns {listing(inputs.clinical, 50)}.")
    return " ".join(parts)


def _for_combat(model: Any, inputs: ModelInputs) -> Iterator[str]:
    fitted = (part for part in walk(model) if isinstance(part, ComBat) and hasattr(part, "sites_"))
    if (combat := next(fitted, None)) is None:
        return
    column = getattr(model, "site_", None) or "site"
    others = "estimates the effect of any other from its rows" if combat.adapt else "refuses others"
    yield (
        f"Each row's site, as in the column {column!r}: ComBat knows "
        f"{listing(map(repr, combat.sites_), 20)}, and {others}."
    )
    if inputs.covariates:
        yield f"ComBat's covariates: {listing(inputs.covariates, 50)}."


def _recipe(model: Any) -> str:
    fitted = model.estimator_ if isinstance(model, CalibratedModel) else model
    blocks = next(filter(None, map(blocks_of, walk(fitted))), {})
    steps = dict.fromkeys(
        type(part).__name__
        for part in walk(fitted)
        if isinstance(part, ComBat | CorrelationPruner) or hasattr(part, "icc_")
    )
    while hasattr(fitted := getattr(fitted, "best_estimator_", fitted), "steps"):
        fitted = fitted.steps[-1][1]
    kernel = getattr(fitted, "kernel", None)
    text = type(fitted).__name__ + (f" with a {kernel} kernel" if isinstance(kernel, str) else "")
    text += f", on the blocks {listing(blocks)}" if blocks else ""
    return f"{text}, after {', then '.join(steps)}." if steps else f"{text}."


def _weights(weights: pd.DataFrame) -> Iterator[str]:
    for (first, second), own in weights.groupby(["towards", "rather_than"]):
        shown = f" (the largest {_SHOWN} of {len(own):,})" if len(own) > _SHOWN else ""
        yield f"Above 0 speaks for {first} rather than {second}{shown}:"
        yield from (f"{row.weight:+.3f}  {row.feature}" for row in own.head(_SHOWN).itertuples())


def _indented(line: str) -> str:
    return textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ")
