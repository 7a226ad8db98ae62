"""The audit of a table: columns that give the class away, and codes taken for measurements."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.utils import gen_batches

from featurekit._cases.cases import Cases
from featurekit._core.messages import Message
from featurekit._core.ranges import plausible_range
from featurekit._core.text import counted, listing
from featurekit.selection import ClinicalEncoder

# A copy of a two-class label with one row in twenty wrong has an AUC of 0.95.
_SUSPECT_AUC = 0.94
_SUSPECT_GAP = 0.15  # Between two classes' shares of empty cells.
_CODES = [sign * int(digit * n) for sign in (1, -1) for digit in "789" for n in range(2, 7)]
_CODES += [-1, -7, -8, -9, 9, 98, 997, 998, 9998]


@dataclass(frozen=True, repr=False)
class _Numbers:
    """A matrix, dense or sparse, and its columns' names."""

    values: Any
    names: list[str]


def column_findings(cases: Cases) -> list[Message]:
    """Warn of columns that alone tell a class from the rest, by their values or by being empty."""
    encoded, as_given = [], []
    if cases.images is None:
        features = _numeric_columns(cases)
        encoded.append(features)
        if not sparse.issparse(features.values):
            as_given.append(pd.DataFrame(features.values, columns=features.names, copy=False))
    if cases.clinical:
        encoder = ClinicalEncoder(list(cases.clinical)).fit(cases.rows)
        names = encoder.get_feature_names_out().tolist()
        encoded.append(_Numbers(encoder.transform(cases.rows), names))
        as_given.append(cases.rows[list(cases.clinical)].reset_index(drop=True))

    found: list[Message] = []
    for numbers in encoded:
        found += _shortcuts(cases, numbers)
    for columns in as_given:
        found += _telling_gaps(cases, columns)
        found += _codes(columns.select_dtypes("number"))
    return found


def _telling_gaps(cases: Cases, columns: pd.DataFrame) -> Iterator[Message]:
    """An imputed cell can be recognised, so a column that is empty in one class tells the class."""
    is_empty = columns.isna()
    is_empty = is_empty.loc[:, is_empty.any() & ~is_empty.all()]
    by_patient = is_empty.groupby([cases.labels, cases.groups]).mean() > 0.5
    by_class = by_patient.groupby(level=0)
    counts, sizes = by_class.sum(), by_class.size()
    if is_empty.empty or len(sizes) < 2:
        return
    suspects = []
    for name, n_empty in counts.items():
        shares = n_empty / sizes
        if np.ptp(shares) < _SUSPECT_GAP:
            continue
        extremes = [shares.idxmax(), shares.idxmin()]
        p_value = stats.fisher_exact([n_empty[extremes], (sizes - n_empty)[extremes]]).pvalue
        if p_value * counts.size < 0.02:
            most, least = (f"{shares[each]:.0%} of {str(each)!r}" for each in extremes)
            suspects.append(f"{name!r} is empty for {most} and {least}")
    if suspects:
        text = (
            f"Whether a cell is filled in tells the class: {listing(suspects, 5, '; ')}. If a "
            "column was recorded because of the diagnosis, remove it."
        )
        yield Message("missing_shortcut", "warning", text)


def _codes(numbers: pd.DataFrame) -> Iterator[Message]:
    """Values such as 999 and -9 that lie far from all others in their column."""
    numbers = numbers.loc[:, numbers.max().isin(_CODES) | numbers.min().isin(_CODES)]
    suspects = []
    for name, cells in numbers.items():
        others = cells[~cells.isin(_CODES)].dropna()
        if others.nunique() < 2:
            continue
        (low,), (high,) = plausible_range(others.to_frame())
        if others.min() >= 0:  # However wide its range, such a column has no measurement of -9.
            low = max(low, 0 if others.nunique() > 3 else -1)
        counts = cells[cells.isin(_CODES) & ~cells.between(low, high)].value_counts()
        codes = [f"{code:g} in {counted(count, 'row')}" for code, count in counts.items()]
        if codes:
            usual = f"its other values are {others.min():.4g} to {others.max():.4g}"
            suspects.append(f"{name!r} holds {' and '.join(codes)}, and {usual}")
    if suspects:
        text = (
            "These look like codes for a missing value, and were taken for measurements: "
            f"{listing(suspects, 5, '; ')}. Leave such cells empty."
        )
        yield Message("missing_code", "warning", text)


def _shortcuts(cases: Cases, numbers: _Numbers) -> Iterator[Message]:
    classes = np.unique(cases.labels)
    if len(classes) < 2 or not numbers.names:
        return
    members = cases.labels == classes[:, None]
    aucs = _aucs(members, numbers)

    # Among many columns and few patients, some column separates the classes by luck.
    inside = np.array([len(set(cases.groups[rows])) for rows in members])
    outside = np.array([len(set(cases.groups[~rows])) for rows in members])
    standard_error = np.sqrt((inside + outside + 1) / (12 * inside * outside))
    by_luck = 0.5 + stats.norm.isf(0.025 / aucs.size) * standard_error
    is_suspect = aucs >= np.maximum(_SUSPECT_AUC, by_luck)[:, None]

    best = np.where(is_suspect, aucs, 0).max(axis=0)
    best_first = np.argsort(-best, kind="stable")[: np.count_nonzero(best)]
    suspects = [f"{numbers.names[place]!r} (AUC {best[place]:.2f})" for place in best_first]
    if suspects:
        text = (
            f"A single column nearly gives the class away: {listing(suspects, 5)}. If it was "
            "derived from the label, or is not known at the time of a prediction, remove it."
        )
        yield Message("column_shortcut", "warning", text)


def _aucs(members: np.ndarray, numbers: _Numbers) -> np.ndarray:
    """Each column's AUC for each class against the rest, turned to be 0.5 or more."""
    inside, outside = members.sum(axis=1)[:, None], (~members).sum(axis=1)[:, None]
    aucs = np.empty((len(members), len(numbers.names)))
    for batch in gen_batches(len(numbers.names), 256):
        values = numbers.values[:, batch]
        if sparse.issparse(values):
            values = values.toarray()
        ranks = pd.DataFrame(values.astype(float)).rank()
        # An empty cell takes the middle rank, which favours no class.
        n_empty = len(ranks) - ranks.count()
        ranks = (ranks + n_empty / 2).fillna((len(ranks) + 1) / 2).to_numpy()
        aucs[:, batch] = (members @ ranks - inside * (inside + 1) / 2) / (inside * outside)
    return np.maximum(aucs, 1 - aucs)


def _numeric_columns(cases: Cases) -> _Numbers:
    """A table's numbers, less label-trained features, which know their rows."""
    if cases.blocks:
        names = np.array([str(name) for block in cases.blocks for name in block.columns])
        is_fixed = np.array([not b.label_trained for b in cases.blocks for _ in b.columns], bool)
        values = cases.X if is_fixed.all() else cases.X[:, is_fixed]
        return _Numbers(values, names[is_fixed].tolist())
    if sparse.issparse(cases.X):
        return _Numbers(cases.X.tocsc(), cases.feature_names())
    frame = cases.X if isinstance(cases.X, pd.DataFrame) else pd.DataFrame(cases.X).add_prefix("x")
    frame = frame.select_dtypes(["number", "bool"])
    return _Numbers(frame.to_numpy(float), list(map(str, frame)))
