"""Reading the columns of outside scores, such as Brock's or Lung-RADS."""

from collections.abc import Iterable, Sized

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.cells import as_measurements, as_numbers, as_texts, is_empty
from featurekit._core.question import Question
from featurekit._core.text import option
from featurekit.datasets import find_column

# A category of Lung-RADS. The modifier S tells of another finding, and not of the nodule.
_LUNG_RADS = r"^([0-4])([ABX]?)S?$"
_LETTERS = {"": 0, "A": 0.1, "B": 0.2, "X": 0.3}


def outside_scores(cases: Cases, names: str | Iterable[str]) -> dict[str, np.ndarray]:
    """Each named column as numbers, by the name that the data give it. An empty cell is NaN."""
    features, found = cases.feature_names() if cases.blocks else [], {}
    for name in [names] if isinstance(names, str) else names:
        name = find_column(dict.fromkeys([*cases.rows, *features]), name)
        cells = cases.rows[name] if name in cases.rows else cases.frame()[name]
        if is_empty(cells).all():
            raise ValueError(f"the column {name!r} is empty")
        found[name] = _as_ranks(cells)
    return found


def _as_ranks(cells: pd.Series) -> np.ndarray:
    parts = as_texts(cells).str.strip().str.upper().str.extract(_LUNG_RADS)
    if not (parts[0].notna() | is_empty(cells)).all():
        if as_numbers(cells).isna().all():
            raise ValueError(
                f"the column {cells.name!r} holds no numbers or Lung-RADS categories: number its "
                "values, from the least to the most suspicious"
            )
        return as_measurements(cells).to_numpy(float)
    if (parts[0] == "0").any() and parts[1].str.len().any():  # Without letters, it may be a rating.
        raise ValueError(
            f"the column {cells.name!r} has Lung-RADS category 0, an incomplete study, which is "
            "not the least suspicious: leave those cells empty"
        )
    return parts[0].astype(float).to_numpy() + parts[1].map(_LETTERS).to_numpy(float)


def check_rankable(question: Question, classes: Sized) -> None:
    """One score orders rows by one class, and we must know which."""
    if question.positive is None or len(classes) != 2:
        raise ValueError(
            f"{option('against')} takes a score for one class against the rest: evaluate or train "
            f"the model with {option('positive')}"
        )
