"""The size of each lesion: the ruler that a model must beat."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from featurekit._cases.cases import Cases
from featurekit._core.cache import Memory
from featurekit._core.cells import as_measurements
from featurekit._core.fitting import score
from featurekit._core.lesions import DIAMETER, as_lesions
from featurekit._core.messages import Message
from featurekit._core.shipped import OUTLINER
from featurekit._core.text import counted
from featurekit.datasets import find_column
from featurekit.evaluation._statistics.breakdown import by_column
from featurekit.evaluation._statistics.metrics import Scoring
from featurekit.models import overruled_diameters

_EDGES = (0, 6, 10, 20, np.inf)
_BANDS = ("under 6 mm", "6 to 10 mm", "10 to 20 mm", "20 mm or more")


@dataclass(frozen=True, repr=False)
class Diameters:
    """Each lesion's diameter, where every row has one."""

    mm: np.ndarray | None = None
    #: How many came from a ``mask``, from the ``column`` and from the ``image``.
    sources: Mapping[str, int] = field(default_factory=dict)
    messages: Sequence[Message] = ()

    def to_settings(self) -> dict[str, Any]:
        return {"diameters": self.sources} if self.sources else {}


def measure_diameters(cases: Cases, memory: Memory, outliner: str = OUTLINER) -> Diameters:
    """Slices have no diameters, and stored features of lesions only those of a full column."""
    if cases.unit != "lesion":
        return Diameters()
    given = _given(cases.rows)
    if cases.images is None:
        return Diameters() if np.isnan(given).any() else Diameters(given, {"column": len(given)})
    from featurekit.extractors import SizeExtractor

    ruler = SizeExtractor(outliner=outliner, memory=memory)
    logarithms = np.asarray(ruler.transform(cases.images))[:, 0]
    diameters = np.exp(logarithms, dtype=float).round(4)
    lesions = as_lesions(cases.images, "control/size")
    sources = Counter(lesion.size_source for lesion in lesions)
    messages = overruled_diameters(lesions, diameters)
    if sources["image"]:
        text = (
            f"The diameters of {counted(sources['image'], 'lesion')} are those of automatic "
            "outlines. To use your own, give masks or a diameter_mm column."
        )
        messages.append(Message("outlined_diameters", "note", text))
    return Diameters(diameters, dict(sources.most_common()), messages)


def _given(rows: pd.DataFrame) -> np.ndarray:
    try:
        name = find_column(rows, DIAMETER)
    except ValueError:
        return np.full(len(rows), np.nan)
    diameters = as_measurements(rows[name]).to_numpy()
    if (diameters <= 0).any():
        raise ValueError(f"{name!r} holds {np.nanmin(diameters):g}: leave an unknown size empty")
    return diameters


def make_ruler() -> Pipeline:
    """The control that knows only the logarithm of the diameter."""
    return make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))


def fit_ruler(diameters: np.ndarray, y: np.ndarray) -> dict[str, list[float]]:
    """That control as a model file keeps it: each class's score is a line in the log diameter."""
    ruler = make_ruler().fit(np.log(diameters)[:, None], y)
    at_0, at_1 = score(ruler, np.array([[0.0], [1.0]])).scores
    return {"slopes": (at_1 - at_0).tolist(), "offsets": at_0.tolist()}


def predict_by_ruler(
    ruler: Mapping[str, Any], diameters: np.ndarray, classes: list[str]
) -> pd.DataFrame:
    """The predictions of a control from `fit_ruler`."""
    scores = np.outer(np.log(diameters), ruler["slopes"]) + ruler["offsets"]
    predictions = pd.DataFrame(scores, columns=[f"score_{name}" for name in classes])
    predicted = np.array(classes)[scores.argmax(axis=1)]
    return predictions.assign(predicted=predicted, model="control/size", role="control")


def by_size(predictions: pd.DataFrame, scoring: Scoring) -> dict[str, dict[str, Any]]:
    """For each band of size, its ``rows`` by class, and figures for ``headline`` and ``size``."""
    if DIAMETER not in predictions:
        return {}
    bands = pd.cut(predictions[DIAMETER], _EDGES, right=False, labels=_BANDS)
    predictions = predictions.assign(band=bands)
    headline = predictions[predictions["role"] == "headline"]
    of_headline = by_column(headline, "band", scoring)
    of_size = by_column(predictions[predictions["model"] == "control/size"], "band", scoring)

    figures = {}
    tested_once = headline[~headline.index.duplicated()]
    for band, rows in tested_once.groupby("band", observed=True):
        counts = {str(name): int((rows["label"] == name).sum()) for name in scoring.classes}
        figures[band] = {
            "headline": of_headline.get(band),
            "size": of_size.get(band),
            "rows": counts,
        }
    return figures
