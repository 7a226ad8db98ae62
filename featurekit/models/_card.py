"""A model's card: all that someone who has only the file can know of it."""

import textwrap
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from featurekit._core.estimators import blocks_of, walk
from featurekit._core.fitting import flattened
from featurekit._core.question import Question
from featurekit._core.rows import IMAGE
from featurekit._core.text import counted, in_a_sentence, listing
from featurekit.models._calibration import CalibratedModel, question_of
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
    sensitivity : float or None
        What the threshold was set for.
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
    sensitivity: float | None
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
        rows = counted(self.metadata["n_images"], self.question.unit)
        groups = counted(self.metadata["n_groups"], "patient" if has_ids else "group")
        n_sites = self.cohort.get("n_sites")
        sites = f" at {counted(n_sites, 'site')}" if n_sites else ""
        return f"{rows} from {groups}{sites}"

    def __repr__(self) -> str:
        sections = {"Notice": [self.notice]} if self.notice else {}
        sections["Takes"] = [self.takes]
        sections["Made of"] = [self.recipe]
        sections["Answers"] = list(self._answers())
        sections["Trained on"] = list(self._training())
        sections["Cross-validated"] = list(self._figures())
        if self.weights is not None:
            sections["Weights"] = list(_weights(self.weights))
        sections["Versions"] = list(self._versions())
        return "\n\n".join(
            "\n".join([title, *map(_indented, lines or [_UNKNOWN])])
            for title, lines in sections.items()
        )

    def _answers(self) -> Iterator[str]:
        yield f"The classes are {listing(self.classes)}. {self.question.describe('patient')}"
        if self.rule:
            yield self.rule

    def _training(self) -> Iterator[str]:
        if self.trained_on:
            yield self.trained_on
        for name, counts in self.cohort["classes"].items():
            if "groups" in counts:
                yield f"{in_a_sentence(name)}: {counted(counts['rows'], self.question.unit)}"
        columns = list(self.cohort["columns"].items())
        for name, summary in columns[:_SHOWN]:
            if "shares" in summary:
                shares = (f"{value} {share:.0%}" for value, share in summary["shares"].items())
                yield f"{name}: {listing(shares)}"
            elif pd.notna(summary["low"]):
                yield f"{name}: 95% from {summary['low']:.4g} to {summary['high']:.4g}"
        if len(columns) > _SHOWN:
            yield f"and {counted(len(columns) - _SHOWN, 'more column')}"

    def _figures(self) -> Iterator[str]:
        for name, title in figure_titles(self.figures).items():
            estimate, low, high = self.figures[name]
            yield f"{title}: {estimate:.3f} (95% interval {low:.3f} to {high:.3f})"
        if self.beats_chance is False:
            yield NO_BETTER_THAN_CHANCE

    def _versions(self) -> Iterator[str]:
        libraries, digests = self.metadata.get("versions", {}), self.metadata.get("weights", {})
        versions = [f"{name} {version}" for name, version in libraries.items()]
        versions += [f"{name} weights {digest[:12]}" for name, digest in digests.items()]
        if versions:
            yield ", ".join(versions)


def show(model: Any) -> Card:
    """Describe a fitted model: what it takes, what it was trained on, and how well it did.

    Parameters
    ----------
    model : fitted classifier
        As from `train` or `load_model`.

    Returns
    -------
    Card
        The model's description of itself. Print it to read it.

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
    question, linear = question_of(model, unit), Linear.of(model)
    weights = linear.weights() if linear else None
    return Card(
        takes=" ".join([_takes(inputs, unit), *_for_combat(model, inputs)]),
        recipe=_recipe(model),
        rule=model.describe(question.unit) if isinstance(model, CalibratedModel) else "",
        question=question,
        classes=[str(name) for name in model.classes_],
        threshold=getattr(model, "threshold_", None),
        sensitivity=model.sensitivity if isinstance(model, CalibratedModel) else None,
        cohort=metadata.get("cohort") or _older_cohort(model),
        figures=_cross_validated(metadata.get("cross_validated", []), question.positive),
        weights=None if weights is None or weights.empty else weights,
        notice=getattr(model, "notice_", ""),
        beats_chance=getattr(model, "beats_chance_", None),
        metadata=metadata,
    )


def main_figures(result: Any, calibrated: Any, positive: str | None) -> dict[str, Any]:
    """Pick the figures that a card shows.

    Parameters
    ----------
    result : ModelResult
        The model's entry in an evaluation.
    calibrated : ModelResult
        The entry of its probabilities, which gives the Brier score.
    positive : str or None
        The class to find.

    Returns
    -------
    dict
        Each known figure as (estimate, low, high), by its key.
    """
    of_positive = result["per_class"].get(positive, {})  # Older files give only the mean overall.
    calibration = calibrated.get("calibration") or {}
    figures = {
        "auc_within_site": _with_bounds(result.get("within_site"), "auc"),
        "auc": _with_bounds(result, "auc"),
        "sensitivity": _with_bounds(of_positive, "sensitivity"),
        "specificity": _with_bounds(of_positive, "specificity"),
        "balanced_accuracy": _with_bounds(result, "balanced_accuracy"),
        "brier": _with_bounds(calibration.get(positive), "brier"),
    }
    return {name: figure for name, figure in figures.items() if figure is not None}


def _with_bounds(figures: Any, metric: str) -> tuple[float, ...] | None:
    """A figure and the bounds of its interval, if all three are known."""
    if not figures or metric not in figures.get("intervals", ()):
        return None
    values = [figures[metric], *figures["intervals"][metric]]
    return tuple(values) if pd.notna(values).all() else None


def figure_titles(names: Container[str]) -> dict[str, str]:
    """Give the titles of a card's figures, in the order in which they are shown.

    Parameters
    ----------
    names : container of str
        The figures' keys. If the AUC within sites is among them, the others are called pooled.

    Returns
    -------
    dict
        Each figure's title, by its key.
    """
    titles, prefix = {}, ""
    if "auc_within_site" in names:
        titles, prefix = {"auc_within_site": "AUC within sites"}, "pooled "
    return titles | {name: prefix + title for name, title in _TITLES.items() if name in names}


def _cross_validated(results: list[Any], positive: str | None) -> dict[str, Any]:
    if not results:
        return {}
    by_role = {result.get("role"): result for result in results}
    headline = by_role.get("headline", results[0])
    return main_figures(headline, by_role.get("calibrated", headline), positive)


def _older_cohort(model: Any) -> dict[str, Any]:
    """What its check of ranges knows. The frequencies of format 2 were not those of training."""
    columns, ranges = {}, getattr(model, "ranges_", None)
    if ranges is not None:
        _, lows, highs, _ = ranges.marks_.tolist()
        for name, low, high in zip(ranges.columns_, lows, highs, strict=True):
            if pd.notna(low):
                columns[name] = {"low": low, "high": high}
    return {"classes": {}, "n_sites": None, "columns": columns}


def _takes(inputs: ModelInputs, unit: str) -> str:
    features = [name for name in inputs.columns if name not in (IMAGE, *inputs.clinical)]
    parts = []
    if inputs.takes_images and unit == "lesion":
        parts.append("Lesions in CT, each given by a point, a box or a mask.")
    elif inputs.takes_images and inputs.window:
        centre, width = inputs.window
        parts.append(f"CT slices, in a window at {centre:g} HU, {width:g} HU wide.")
    elif inputs.takes_images:
        parts.append("CT slices.")
    if features:
        parts.append(f"A table of {counted(len(features), 'feature')}: {listing(features, 20)}.")
    if inputs.clinical:
        parts.append(f"The clinical columns {listing(inputs.clinical, 50)}.")
    return " ".join(parts)


def _for_combat(model: Any, inputs: ModelInputs) -> Iterator[str]:
    fitted = (part for part in walk(model) if isinstance(part, ComBat) and hasattr(part, "sites_"))
    combat = next(fitted, None)
    if combat is None:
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
    _, classifier = flattened(fitted)
    kernel = getattr(classifier, "kernel", None)

    text = type(classifier).__name__
    if isinstance(kernel, str):
        text += f" with a {kernel} kernel"
    if blocks:
        text += f", on the blocks {listing(blocks)}"
    if steps:
        text += f", after {', then '.join(steps)}"
    return f"{text}."


def _weights(weights: pd.DataFrame) -> Iterator[str]:
    for (first, second), pair in weights.groupby(["towards", "rather_than"]):
        shown = f" (the largest {_SHOWN} of {len(pair):,})" if len(pair) > _SHOWN else ""
        classes = f"{in_a_sentence(first)} rather than {in_a_sentence(second)}"
        yield f"Above 0 speaks for {classes}{shown}:"
        for row in pair.head(_SHOWN).itertuples():
            yield f"{row.weight:+.3f}  {row.feature}"


def _indented(line: str) -> str:
    return textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ")
