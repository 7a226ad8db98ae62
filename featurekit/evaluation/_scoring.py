"""From a table of predictions, whoever made it, to figures. Nothing is fitted here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.checks import check_choice
from featurekit._core.lesions import DIAMETER
from featurekit._core.question import Question, count_mixed
from featurekit._core.text import listing
from featurekit.evaluation._controls import CONTROLS
from featurekit.evaluation._models import CONTROL_ROLES
from featurekit.evaluation._outside import AGAINST, check_rankable, compare_outside_scores
from featurekit.evaluation._sizes import by_size
from featurekit.evaluation._statistics.bootstrap import Figures, ModelResult, summarise
from featurekit.evaluation._statistics.breakdown import by_column, by_fold, predictive_values
from featurekit.evaluation._statistics.calibration import net_benefit
from featurekit.evaluation._statistics.metrics import METRICS, Scoring

_FIRST_COLUMNS = ["path", "slice", "group", "repeat", "fold", "label", "model", "predicted"]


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
        forms = (model for model in self.models if model["role"] in ("headline", "calibrated"))
        return next((model for model in forms if model["calibration"]), None)

    @property
    def net_benefit(self) -> pd.DataFrame | None:
        """The decision curve of the class to find. Without probabilities, that of the labels."""
        positive, model = self.question.positive, self.with_probabilities
        rows = _as_text(self.lines(model["model"] if model else None))
        if positive is None or rows["label"].nunique() < 2:
            return None
        risk = rows[f"probability_{positive}"] if model else rows["predicted"] == positive
        is_ill = (rows["label"] == positive).to_numpy()
        return net_benefit(rows, is_ill, risk.to_numpy(float))

    @property
    def has_overall_sensitivity(self) -> bool:
        """Of two classes with none to find, the mean sensitivity is only the mean specificity."""
        return self.question.positive is not None or len(self.classes) > 2

    def result(self, model: str) -> ModelResult:
        """Return all the figures of one model.

        Parameters
        ----------
        model : str
            Its name, as in the index of `results`.

        Returns
        -------
        ModelResult
            Its figures with their intervals: overall, for each class and by group.
        """
        return {result["model"]: result for result in self.models}[model]

    def lines(self, model: str | None = None) -> pd.DataFrame:
        """Return one model's predictions.

        Parameters
        ----------
        model : str, optional
            Its name. By default the headline.

        Returns
        -------
        DataFrame
            Its rows of ``predictions``: one for each tested row in each repeat.
        """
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
        All classes, in any order. By default those that ``label`` and ``predicted`` hold.
    specificity, seed
        Where the sensitivity of the class to find is read, and the seed of the intervals.

    Returns
    -------
    Scores
        Each model's figures, with their intervals.

    Examples
    --------
    >>> table = pd.DataFrame({"label": list("aabb"), "predicted": list("abbb"), "group": range(4)})
    >>> table["score_a"], table["score_b"] = [3, -1, -2, -3], [-3, 1, 2, 3]
    >>> score_predictions(table).headline["balanced_accuracy"]
    0.75
    """
    predictions, classes = _completed(predictions, classes)
    as_text = _as_text(predictions)
    is_mixed = count_mixed(as_text) > 0
    if question is None:
        question = Question.settle("row", classes, None, is_mixed, "lesion" in as_text)
        if "lesion" in as_text and question.order is None and _has_several_lesions(as_text):
            raise ValueError(
                "a patient is judged by their most suspicious lesion, and nothing says which class "
                "that is: give question=Question.settle('lesion', classes, order=...)"
            )
    check_choice("the class to find", question.positive or classes[0], classes)
    if any(str(name).startswith(AGAINST) for name in as_text):
        check_rankable(question, classes)

    scoring = Scoring(classes, question, specificity, seed)
    models, differences = summarise(as_text, scoring, is_mixed)
    controls = {result["model"] for result in models if result["role"] in CONTROL_ROLES}
    headline = as_text[as_text["role"] == "headline"]
    return Scores(
        question,
        classes,
        predictions.drop(columns="role"),
        models,
        differences=[each for each in differences if each["control"] in controls],
        leads={each["control"]: each for each in differences if each["control"] not in controls},
        sites=by_column(headline, "site", scoring),
        size_bands=by_size(as_text, scoring),
        against=compare_outside_scores(headline, scoring),
    )


def with_row_facts(
    predictions: pd.DataFrame,
    cases: Cases,
    diameters: np.ndarray | None,
    outside: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    """Add what names each row, its label, its size and ``outside`` scores. Controls go last."""
    places = {name: place for place, name in enumerate(CONTROLS, 1)}
    place_of_control = predictions["model"].map(places).fillna(0)
    predictions = predictions.iloc[np.lexsort((predictions["role"] == "holdout", place_of_control))]

    facts = cases.rows.filter(["path", "slice", "group", "label", "lesion"])
    if cases.site is not None:
        facts["site"] = cases.sites
    if diameters is not None:
        facts[DIAMETER] = diameters
    for name, values in outside.items():
        facts[AGAINST + name] = values
    for name, column in facts.items():
        predictions[name] = column.to_numpy()[predictions.index]

    others = [name for name in predictions if name not in _FIRST_COLUMNS]
    return predictions[_FIRST_COLUMNS + others].rename_axis("row")


def _completed(
    predictions: pd.DataFrame, classes: Sequence[Any] | None
) -> tuple[pd.DataFrame, list[str]]:
    """The predictions with every column that has a default, and their classes."""
    _check_filled(predictions, ["label", "predicted", "group"])
    if classes is None:
        classes = sorted(set(_as_text(predictions)[["label", "predicted"]].stack()))
    names = [str(name) for name in classes]
    unknown = sorted(set(_as_text(predictions)[["label", "predicted"]].stack()) - set(names))
    if unknown:
        raise ValueError(f"{listing(map(repr, unknown))} is not among the classes {listing(names)}")
    kind = "score" if f"score_{names[0]}" in predictions else "probability"
    _check_filled(predictions, [f"{kind}_{name}" for name in names])
    if "role" not in predictions and "model" in predictions and predictions["model"].nunique() > 1:
        raise ValueError("there are several models: give the rows of one, or a column of roles")

    defaults = {"model": "model", "role": "headline", "repeat": 0, "fold": 0}
    defaults |= {f"score_{name}": predictions[f"{kind}_{name}"] for name in names}
    missing = {name: value for name, value in defaults.items() if name not in predictions}
    return predictions.assign(**missing), names


def _check_filled(predictions: pd.DataFrame, names: list[str]) -> None:
    faulty = [name for name in names if name not in predictions or predictions[name].isna().any()]
    if faulty:
        raise ValueError(f"the predictions need a value in every row of {listing(faulty)}")


def _has_several_lesions(predictions: pd.DataFrame) -> bool:
    return bool(predictions.duplicated(["model", "repeat", "group"]).any())


def _as_text(predictions: pd.DataFrame) -> pd.DataFrame:
    return predictions.astype({"label": str, "predicted": str, "group": str})
