"""The size of each lesion: the ruler that a model must beat."""

from collections.abc import Mapping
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
from featurekit.datasets import find_column
from featurekit.evaluation._statistics.breakdown import by_column
from featurekit.evaluation._statistics.metrics import Scoring

_EDGES = (0, 6, 10, 20, np.inf)
_BANDS = ("under 6 mm", "6 to 10 mm", "10 to 20 mm", "20 mm or more")


def measure_diameters(cases: Cases, memory: Memory) -> tuple[np.ndarray | None, dict[str, int]]:
    """Each lesion's diameter, and how many came from a mask, from the column and from the image.

    Slices have none, and stored features of lesions only those of a full column.
    """
    if cases.unit != "lesion":
        return None, {}
    given = _given(cases.rows)
    if cases.images is None:
        return (None, {}) if np.isnan(given).any() else (given, {"column": len(given)})
    from featurekit.extractors import SizeExtractor

    ruler = SizeExtractor(memory=memory)
    diameters = np.exp(ruler.transform(cases.images)[:, 0], dtype=float).round(4)
    return diameters, pd.Series(
        [each.size_source for each in as_lesions(cases.images, "control/size")]
    ).value_counts().to_dict()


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


def ruler_lines(
    ruler: Mapping[str, Any], diameters: np.ndarray, classes: list[str]
) -> pd.DataFrame:
    """The predictions of a control from `fit_ruler`."""
    scores = np.outer(np.log(diameters), ruler["slopes"]) + ruler["offsets"]
    lines = pd.DataFrame(scores, columns=[f"score_{name}" for name in classes])
    predicted = np.array(classes)[scores.argmax(axis=1)]
    return lines.assign(predicted=predicted, model="control/size", role="control")


def by_size(predictions: pd.DataFrame, scoring: Scoring) -> dict[str, dict[str, Any]]:
    """For each band of size, its ``rows`` by class, and figures for ``headline`` and ``size``."""
    if DIAMETER not in predictions:
        return {}
    lines = predictions.assign(band=pd.cut(predictions[DIAMETER], _EDGES, False, _BANDS))
    headline = lines[lines["role"] == "headline"]
    models = {"headline": headline, "size": lines[lines["model"] == "control/size"]}
    figures = {name: by_column(own, "band", scoring) for name, own in models.items()}
    tested = headline[~headline.index.duplicated()]
    return {
        band: {name: own.get(band) for name, own in figures.items()}
        | {"rows": {str(c): int((rows["label"] == c).sum()) for c in scoring.classes}}
        for band, rows in tested.groupby("band", observed=True)
    }
