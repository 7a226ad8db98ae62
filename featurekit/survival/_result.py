"""The result of evaluating or validating a model of time to event."""

import os
import pkgutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from featurekit._core.messages import Message, texts
from featurekit._core.provenance import json_ready
from featurekit.survival._controls import KNOWS
from featurekit.survival._endpoint import Endpoint
from featurekit.survival._patients import describe_size
from featurekit.survival._scoring import Figures, Scores, leading
from featurekit.survival._statistics import RANKING_METRICS

FORMAT = 1
# A few pairs can all be right by chance, and then so is every resample of them.
FEWEST_EVENTS, _FEWEST_PAIRS = 10, 50


@dataclass(frozen=True, repr=False, kw_only=True)
class SurvivalEvaluation(Scores):
    """What `evaluate` or `validate` found. Print it for the verdict.

    Attributes
    ----------
    predictions : DataFrame
        For each model and tested patient: the ``time`` and ``event``, the ``fold``, and the
        ``risk``, ``risk_group`` and ``survival`` of `SurvivalModel.answers`.
    models : list of dict
        The figures of the model, and then of each control with the model's ``gain`` over it.
    sites : dict
        The model's figures at each site.
    curves : DataFrame
        The `kaplan_meier` curve of each ``risk_group``.
    calibration : DataFrame
        The ``predicted`` and ``observed`` survival at the horizon: of all, and of each bin.
    log_rank_p_value : float or None
        Between the two groups, if one model judged all patients.
    features : DataFrame or None
        Each feature's ``log_hazard_ratio`` for one standard deviation, as a mean over the folds.
    endpoint : Endpoint
    horizon : float
        The time at which survival is stated and scored.
    horizon_source : {"given", "median", "model"}
        Whether the user gave it, it is the median time of the events, or it is the model's own.
    size : str or None
        The column of sizes.
    design : str
        How patients were tested.
    is_validation : bool
        Whether a finished model was scored as it is.
    recipe, settings, provenance
        The model in sentences, all its settings, and the versions of the libraries.
    messages : list of Message
        The first is the verdict.
    """

    predictions: pd.DataFrame
    features: pd.DataFrame | None
    endpoint: Endpoint
    horizon: float
    horizon_source: str
    size: str | None
    design: str
    is_validation: bool
    recipe: str
    settings: dict[str, Any]
    provenance: dict[str, Any]
    messages: list[Message] = field(default_factory=list)

    @property
    def headline(self) -> Figures:
        """The model's own figures."""
        return self.models[0]

    @property
    def controls(self) -> list[Figures]:
        """Those of the controls."""
        return self.models[1:]

    @property
    def c_index(self) -> float:
        """The model's Harrell's C: within sites, where there are several."""
        return leading(self.headline)["c_index"]

    @property
    def can_tell(self) -> bool:
        """Whether there are enough events and pairs of patients for a verdict."""
        has_pairs = leading(self.headline)["n_pairs"] >= _FEWEST_PAIRS
        return has_pairs and self.n_events >= FEWEST_EVENTS

    @property
    def beats_chance(self) -> bool:
        """Whether there are, and the interval of `c_index` lies above 0.5."""
        return self.can_tell and leading(self.headline)["intervals"]["c_index"][0] > 0.5

    @property
    def tested(self) -> pd.DataFrame:
        """The model's predictions, with each patient's first only."""
        return self.predictions.drop_duplicates("place")

    @property
    def n_patients(self) -> int:
        """How many were tested."""
        return len(self.tested)

    @property
    def n_events(self) -> int:
        """How many of them had the event."""
        return int(self.tested["event"].sum())

    @property
    def n_rows(self) -> int:
        """How many lesions or rows they have."""
        return int(self.tested["n_rows"].sum())

    @property
    def size_in_words(self) -> str:
        """What was taken for the size of a lesion."""
        return describe_size(self.size)

    @property
    def rule(self) -> str:
        """How a patient's several rows became one."""
        if self.size is None:
            return "For a patient with several rows, each feature was averaged over those rows."
        return "A patient with several lesions was judged by the largest."

    @property
    def titles(self) -> dict[str, str]:
        """What to call each model."""
        alone = {name: f"{knows.capitalize()} alone" for name, knows in KNOWS.items()}
        return {each["model"]: alone.get(each["model"], "The model") for each in self.models}

    @property
    def results(self) -> pd.DataFrame:
        """A row for each model, with the ends of each interval. It leads as `c_index` does."""
        lines = {}
        for result in self.models:
            figures = {metric: (leading(result), metric) for metric in RANKING_METRICS}
            figures["brier"] = (result, "brier")
            if "gain" in result:
                figures["gain"] = (leading(result["gain"]), "c_index")
            line: dict[str, float] = {}
            for name, (own, metric) in figures.items():
                low, high = own["intervals"][metric]
                line |= {name: own[metric], f"{name}_low": low, f"{name}_high": high}
            lines[result["model"]] = line
        return pd.DataFrame.from_dict(lines, orient="index").rename_axis("model")

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of results.json."""
        summary = {
            "outcome": "time_to_event",
            "format": FORMAT,
            "c_index": self.c_index,
            "c_index_interval": leading(self.headline)["intervals"]["c_index"],
            "is_within_sites": bool(self.sites),
            "endpoint": asdict(self.endpoint),
            "horizon": self.horizon,
            "horizon_source": self.horizon_source,
            "size": self.size,
            "design": self.design,
            "n_patients": self.n_patients,
            "n_events": self.n_events,
            "n_rows": self.n_rows,
            "sentences": texts(self.messages, "result"),
            "warnings": texts(self.messages, "warning"),
            "notes": texts(self.messages, "note"),
            "messages": [{"code": m.code, "level": m.level, "text": m.text} for m in self.messages],
            "results": self.models,
            "sites": self.sites,
            "calibration": self.calibration.to_dict("records"),
            "log_rank_p_value": self.log_rank_p_value,
            "recipe": self.recipe,
            "settings": self.settings,
        }
        return json_ready(summary | self.provenance)

    def save(self, out: str | os.PathLike[str]) -> list[Path]:
        """Write the results and the report, as `featurekit.report.write_survival` does.

        Parameters
        ----------
        out : path
            A folder.

        Returns
        -------
        list of Path
            The files that were written.
        """
        return pkgutil.resolve_name("featurekit.report:write_survival")(self, out)

    def __repr__(self) -> str:
        table = self.results.filter([*RANKING_METRICS, "gain"]).round(3)
        return "\n".join([*map(str, self.messages), "", repr(table)])
