"""Outside scores, such as Brock's or Lung-RADS: reading them, and comparing with the headline."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.cells import as_measurements, as_numbers, as_texts, is_empty
from featurekit._core.lesions import DIAMETER, as_lesions
from featurekit._core.question import Question
from featurekit._core.text import as_list, option
from featurekit.datasets import find_column
from featurekit.evaluation._statistics.bootstrap import describe, difference, only_auc, within_sites
from featurekit.evaluation._statistics.intervals import Resampled
from featurekit.evaluation._statistics.metrics import Scoring
from featurekit.evaluation._statistics.resampling import GroupBootstrap, is_cross_validated
from featurekit.models import ModelInputs

#: In a table of predictions, what comes before the name of an outside score.
AGAINST = "against_"
# A category of Lung-RADS. The modifier S tells of another finding, and not of the nodule.
_LUNG_RADS = r"^(?P<number>[0-4])(?P<letter>[ABX]?)S?$"
_LETTERS = {"": 0, "A": 0.1, "B": 0.2, "X": 0.3}


def outside_scores(
    cases: Cases, names: str | Iterable[str], inputs: ModelInputs, is_fitted: bool = False
) -> dict[str, np.ndarray]:
    """Each named column as numbers, by the name that the data give it. An empty cell is NaN.

    A model that ``is_fitted`` takes only its own ``inputs``. Any other may take every feature.
    """
    features = cases.feature_names() if cases.blocks else []
    scores = {}
    for given in as_list(names):
        name = find_column(dict.fromkeys([*cases.rows, *features]), given)
        if name in features and not is_fitted:
            raise ValueError(
                "an outside score is not to be fitted: read the table with "
                + option("not_features", [name])
            )
        if name in cases.clinical or inputs.takes_column(name) or _is_size(name, cases, inputs):
            raise ValueError(
                f"{name!r} is one of the model's own features, and so is no outside score: leave "
                f"it out of {option('against')}"
            )
        cells = cases.rows[name] if name in cases.rows else cases.frame()[name]
        if is_empty(cells).all():
            raise ValueError(f"the column {name!r} is empty")
        scores[name] = _as_ranks(cells)
    return scores


def _is_size(name: str, cases: Cases, inputs: ModelInputs) -> bool:
    """Whether this is the column from which the model takes some lesions' diameters."""
    if not inputs.takes_size or cases.images is None or name.casefold() != DIAMETER:
        return False
    return any(lesion.size_source == "column" for lesion in as_lesions(cases.images, "The model"))


def _as_ranks(cells: pd.Series) -> np.ndarray:
    categories = as_texts(cells).str.strip().str.upper().str.extract(_LUNG_RADS)
    number, letter = categories["number"], categories["letter"]
    is_lung_rads = (number.notna() | is_empty(cells)).all()
    if not is_lung_rads:
        if as_numbers(cells).isna().all():
            raise ValueError(
                f"the column {cells.name!r} holds no numbers or Lung-RADS categories: number its "
                "values, from the least to the most suspicious"
            )
        return as_measurements(cells).to_numpy(float)
    if (number == "0").any() and letter.str.len().any():  # Without letters, it may be a rating.
        raise ValueError(
            f"the column {cells.name!r} has Lung-RADS category 0, an incomplete study, which is "
            "not the least suspicious: leave those cells empty"
        )
    return number.astype(float).to_numpy() + letter.map(_LETTERS).to_numpy(float)


def check_rankable(question: Question, classes: Sized) -> None:
    """One score orders rows by one class, and we must know which."""
    if question.positive is None or len(classes) != 2:
        raise ValueError(
            f"{option('against')} takes a score for one class against the rest: name that class "
            f"with {option('positive')}"
        )


def compare_outside_scores(predictions: pd.DataFrame, scoring: Scoring) -> dict[str, Any]:
    """For each outside score: its AUC, the headline's, and the ``difference``, on the same rows.

    ``rows`` counts those that have the score. ``within_site`` has the three figures again.
    """
    comparisons = {}
    for column in predictions:
        if not str(column).startswith(AGAINST):
            continue
        name, scored = column.removeprefix(AGAINST), predictions.dropna(subset=column)
        if scored["label"].nunique() < 2:
            raise ValueError(f"the rows that have a value of {name!r} do not hold both classes")
        n_rows = int(scored.groupby("repeat").size().max())
        comparisons[name] = {"rows": n_rows, **_compare(scored, column, scoring)}
    return comparisons


def _compare(headline: pd.DataFrame, column: str, scoring: Scoring) -> dict[str, Any]:
    classes, values = scoring.classes, headline[column].to_numpy(float)
    outside = headline.copy()  # It has no labels of its own, so only its AUC is read.
    for name in classes:
        outside[f"score_{name}"] = values if name == scoring.question.positive else -values
    bootstrap = GroupBootstrap(headline, is_cross_validated(headline), scoring.seed)

    pooled = _aucs(Resampled(headline, classes, bootstrap), Resampled(outside, classes, bootstrap))
    ours = within_sites(headline, classes, bootstrap)
    theirs = within_sites(outside, classes, bootstrap)
    return pooled | {"within_site": _aucs(ours, theirs) if ours and theirs else None}


def _aucs(headline: Resampled, outside: Resampled) -> dict[str, Any]:
    return {
        "headline": only_auc(describe(headline)),
        "score": only_auc(describe(outside)),
        "difference": difference(headline, outside, ["auc"]),
    }
