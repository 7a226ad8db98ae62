"""From a table of predictions, whoever made it, to figures. Nothing is fitted here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from featurekit._core.checks import check_choice
from featurekit._core.question import Question, count_mixed
from featurekit._core.text import listing
from featurekit.evaluation._models import CONTROL_ROLES
from featurekit.evaluation._outside import check_rankable
from featurekit.evaluation._sizes import by_size
from featurekit.evaluation._statistics.bootstrap import Figures, ModelResult, summarise
from featurekit.evaluation._statistics.breakdown import by_column, by_fold, predictive_values
from featurekit.evaluation._statistics.calibration import net_benefit
from featurekit.evaluation._statistics.metrics import METRICS, Scoring
from featurekit.evaluation._statistics.outside import AGAINST, against


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """What `score_predictions` found.

    Attributes
    ----------
    question : Question
    classes : list of str
    predictions : DataFrame
        What was scored. In an evaluation that is predictions.csv, indexed by the row of the data.
    models, differences : list of dict
        Each model's ``role`` and figures, and the headline's paired lead over each control.
    leads : dict
        Its paired lead over each block alone and each baseline, by their names.
    sites : dict
        The headline's figures at each tested site.
    size_bands : dict
        For lesions, the headline's figures and those of size alone, within bands of diameter.
    against : dict
        For each outside score: its AUC, the headline's on the same rows, and their ``difference``.
    """

    question: Question
    classes: list[str]
    predictions: pd.DataFrame
    models: list[ModelResult]
    differences: list[dict[str, Any]]
    leads: dict[str, dict[str, Any]]
    sites: dict[str, Figures]
    size_bands: dict[str, dict[str, Any]]
    against: dict[str, dict[str, Any]]

    @property
    def results(self) -> pd.DataFrame:
        """The main figures, one row for each model and control."""
        table = pd.DataFrame(self.models).set_index("model")[list(METRICS)]
        if self.headline["within_site"]:
            table["auc_within_site"] = [(m["within_site"] or {}).get("auc") for m in self.models]
        return table

    @property
    def headline(self) -> ModelResult:
        """All the figures of the model that was fixed in advance."""
        return next(result for result in self.models if result["role"] == "headline")

    @property
    def by_fold(self) -> pd.DataFrame:
        """The headline's figures in each fold."""
        return by_fold(_as_text(self.lines()), self.classes, self.question.positive)

    @property
    def predictive_values(self) -> dict[str, dict[str, Any]]:
        """For each class against the rest: ``ppv`` and ``npv``, at the tested ``prevalence``."""
        return predictive_values(self.lines(), self.headline)

    @property
    def with_probabilities(self) -> ModelResult | None:
        """The figures of the headline's probabilities: its own, or those of its calibrated form."""
        own = (m for m in self.models if m["role"] in ("headline", "calibrated"))
        return next((model for model in own if model["calibration"]), None)

    @property
    def net_benefit(self) -> pd.DataFrame | None:
        """The decision curve of the class to find. Without probabilities, that of the labels."""
        positive, model = self.question.positive, self.with_probabilities
        lines = _as_text(self.lines(model["model"] if model else None))
        if positive is None or lines["label"].nunique() < 2:
            return None
        risk = lines[f"probability_{positive}"] if model else lines["predicted"] == positive
        return net_benefit(lines, (lines["label"] == positive).to_numpy(), risk.to_numpy(float))

    @property
    def has_overall_sensitivity(self) -> bool:
        """Of two classes with none to find, the mean sensitivity is only the mean specificity."""
        return self.question.positive is not None or len(self.classes) > 2

    def result(self, model: str) -> ModelResult:
        """All the figures of one model, with intervals, per class and per group."""
        return {result["model"]: result for result in self.models}[model]

    def lines(self, model: str | None = None) -> pd.DataFrame:
        """One model's rows of ``predictions``: by default the headline's."""
        return self.predictions[self.predictions["model"] == (model or self.headline["model"])]

    def __repr__(self) -> str:
        return repr(self.results)


def score_predictions(
    predictions: pd.DataFrame,
    question: Question | None = None,
    *,
    classes: Sequence[Any] | None = None,
    specificity: float = 0.9,
    seed: int = 0,
) -> Scores:
    """Compute the figures of `evaluate`, with their intervals, from predictions alone.

    Parameters
    ----------
    predictions : DataFrame
        ``label``; ``predicted``; ``group``, the patient; and ``score_<class>`` or
        ``probability_<class>`` for each class. It may have ``fold``, ``repeat``, ``site``,
        ``lesion`` and ``diameter_mm`` too. Several values of ``model`` each need their ``role``.
        A column ``against_<name>`` is an outside score, which is higher for the class to find.
    question : Question, optional
        Such as a model's ``question_``. By default it is settled as in `evaluate`.
    classes : list, optional
        By default those that ``label`` and ``predicted`` hold.
    specificity, seed
        Where the sensitivity of the class to find is read, and the seed of the intervals.

    Examples
    --------
    >>> table = pd.DataFrame({"label": list("aabb"), "predicted": list("abbb"), "group": range(4)})
    >>> table["score_a"], table["score_b"] = [3, -1, -2, -3], [-3, 1, 2, 3]
    >>> score_predictions(table).headline["balanced_accuracy"]
    0.75
    """
    predictions, names = _completed(predictions, classes)
    lines = _as_text(predictions)
    is_mixed = count_mixed(lines) > 0
    question = question or Question.settle("row", names, None, is_mixed, "lesion" in lines)
    check_choice("the class to find", question.positive or names[0], names)
    if any(str(name).startswith(AGAINST) for name in lines):
        check_rankable(question, names)
    scoring = Scoring(names, question, specificity, seed)
    models, leads = summarise(lines, scoring, is_mixed)
    controls = {result["model"] for result in models if result["role"] in CONTROL_ROLES}
    return Scores(
        question,
        names,
        predictions.drop(columns="role"),
        models,
        differences=[lead for lead in leads if lead["control"] in controls],
        leads={lead["control"]: lead for lead in leads if lead["control"] not in controls},
        sites=by_column(lines[lines["role"] == "headline"], "site", scoring),
        size_bands=by_size(lines, scoring),
        against=against(lines[lines["role"] == "headline"], scoring),
    )


def _completed(
    table: pd.DataFrame, classes: Sequence[Any] | None
) -> tuple[pd.DataFrame, list[str]]:
    """The table with every column that has a default, and its classes."""
    _check_filled(table, ["label", "predicted", "group"])
    seen = _as_text(table)[["label", "predicted"]].stack()
    classes = sorted(set(seen)) if classes is None else [str(name) for name in classes]
    kind = "score_" if f"score_{classes[0]}" in table else "probability_"
    _check_filled(table, [kind + name for name in classes])
    if "role" not in table and "model" in table and table["model"].nunique() > 1:
        raise ValueError("there are several models: give the rows of one, or a column of roles")
    defaults = {"model": "model", "role": "headline", "repeat": 0, "fold": 0}
    defaults |= {f"score_{name}": table[kind + name] for name in classes}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    return table, classes


def _check_filled(table: pd.DataFrame, names: list[str]) -> None:
    if faulty := [name for name in names if name not in table or table[name].isna().any()]:
        raise ValueError(f"the predictions need a value in every row of {listing(faulty)}")


def _as_text(lines: pd.DataFrame) -> pd.DataFrame:
    return lines.astype({"label": str, "predicted": str, "group": str})
