"""Time to event: prognosis from the same features, with censored patients kept."""

from featurekit.survival._card import SurvivalCard, show
from featurekit.survival._cox import CoxModel
from featurekit.survival._endpoint import Endpoint, make_outcome
from featurekit.survival._evaluate import evaluate, train
from featurekit.survival._model import SurvivalModel, make_model
from featurekit.survival._predict import Prognosis, predict
from featurekit.survival._reading import read_cohort
from featurekit.survival._result import SurvivalEvaluation
from featurekit.survival._statistics import c_index, kaplan_meier
from featurekit.survival._validate import validate

__all__ = [
    "CoxModel",
    "Endpoint",
    "Prognosis",
    "SurvivalCard",
    "SurvivalEvaluation",
    "SurvivalModel",
    "c_index",
    "evaluate",
    "kaplan_meier",
    "make_model",
    "make_outcome",
    "predict",
    "read_cohort",
    "show",
    "train",
    "validate",
]
