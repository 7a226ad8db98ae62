"""Evaluation that keeps patients apart and says what a figure is worth."""

from featurekit._cases.plan import Protocol
from featurekit._core.messages import Message
from featurekit._core.question import Question
from featurekit._core.splits import StratifiedGroupSplit
from featurekit.evaluation._audit.audit import Audit, audit
from featurekit.evaluation._compare import compare
from featurekit.evaluation._controls import CONTROLS
from featurekit.evaluation._evaluate import evaluate
from featurekit.evaluation._extract import extract, extract_features
from featurekit.evaluation._fold import KeptFeatures
from featurekit.evaluation._models import CONTROL_ROLES, Choice
from featurekit.evaluation._outside import AGAINST
from featurekit.evaluation._ranking import RANKING_COLUMNS
from featurekit.evaluation._result import Evaluation, Experiment
from featurekit.evaluation._scoring import Scores, score_predictions
from featurekit.evaluation._statistics.bootstrap import ModelResult
from featurekit.evaluation._sweep import EntropySweep
from featurekit.evaluation._train import train
from featurekit.evaluation._validate import validate
from featurekit.models import (
    CalibratedModel,
    Explanation,
    NoveltyCheck,
    RangeCheck,
    SizedUnion,
    explain,
)

__all__ = [
    "AGAINST",
    "CONTROLS",
    "CONTROL_ROLES",
    "RANKING_COLUMNS",
    "Audit",
    "CalibratedModel",
    "Choice",
    "EntropySweep",
    "Evaluation",
    "Experiment",
    "Explanation",
    "KeptFeatures",
    "Message",
    "ModelResult",
    "NoveltyCheck",
    "Protocol",
    "Question",
    "RangeCheck",
    "Scores",
    "SizedUnion",
    "StratifiedGroupSplit",
    "audit",
    "compare",
    "evaluate",
    "explain",
    "extract",
    "extract_features",
    "score_predictions",
    "train",
    "validate",
]
