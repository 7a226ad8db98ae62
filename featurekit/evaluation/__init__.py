"""Evaluation that keeps patients apart and says what a figure is worth."""

from featurekit._core.splits import StratifiedGroupSplit
from featurekit.evaluation._audit.audit import Audit, audit
from featurekit.evaluation._audit.controls import CONTROLS
from featurekit.evaluation._engine import evaluate
from featurekit.evaluation._features import extract_features
from featurekit.evaluation._inference.calibration import CalibratedModel
from featurekit.evaluation._inference.explain import Explanation, explain
from featurekit.evaluation._inference.novelty import NoveltyCheck
from featurekit.evaluation._models import CONTROL_ROLES, Choice
from featurekit.evaluation._result import Evaluation, Experiment
from featurekit.evaluation._statistics.bootstrap import ModelResult
from featurekit.evaluation._statistics.compare import compare
from featurekit.evaluation._sweep import EntropySweep

__all__ = [
    "CONTROLS",
    "CONTROL_ROLES",
    "Audit",
    "CalibratedModel",
    "Choice",
    "EntropySweep",
    "Evaluation",
    "Experiment",
    "Explanation",
    "ModelResult",
    "NoveltyCheck",
    "StratifiedGroupSplit",
    "audit",
    "compare",
    "evaluate",
    "explain",
    "extract_features",
]
