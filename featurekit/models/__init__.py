"""What a model is: the default one, its probabilities and checks, and its answers."""

from featurekit.models._calibration import CalibratedModel
from featurekit.models._card import Card, figure_titles, main_figures, show
from featurekit.models._default import CLINICAL, assemble, is_hub_name, make_backbone, make_model
from featurekit.models._explain import Explanation, explain
from featurekit.models._flags import (
    flag_columns,
    lesion_flags,
    may_be_no_nodule,
    overruled_diameters,
)
from featurekit.models._inputs import ModelInputs
from featurekit.models._measures import MEASURES, lesion_measures
from featurekit.models._novelty import NoveltyCheck
from featurekit.models._patients import Pooling
from featurekit.models._predict import NO_BETTER_THAN_CHANCE, Prediction, model_messages, predict
from featurekit.models._ranges import RangeCheck
from featurekit.models._sizes import SizedUnion
from featurekit.models._traits import nodule_traits

__all__ = [
    "CLINICAL",
    "MEASURES",
    "NO_BETTER_THAN_CHANCE",
    "CalibratedModel",
    "Card",
    "Explanation",
    "ModelInputs",
    "NoveltyCheck",
    "Pooling",
    "Prediction",
    "RangeCheck",
    "SizedUnion",
    "assemble",
    "explain",
    "figure_titles",
    "flag_columns",
    "is_hub_name",
    "lesion_flags",
    "lesion_measures",
    "main_figures",
    "make_backbone",
    "make_model",
    "may_be_no_nodule",
    "model_messages",
    "nodule_traits",
    "overruled_diameters",
    "predict",
    "show",
]
