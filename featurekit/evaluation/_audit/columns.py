"""The audit of a table: columns that give the class away, and codes taken for measurements."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.utils import gen_batches

from featurekit._cases.cases import Cases
from featurekit._core.ranges import plausible_range
from featurekit._core.text import counted, listing
from featurekit.evaluation._audit.checks import Finding
from featurekit.selection import ClinicalEncoder

# A copy of a two-class label with one row in twenty wrong has an AUC of 0.95.
_SUSPECT_AUC = 0.94
_SUSPECT_GAP = 0.15  # Between two classes' shares of empty cells.
_CODES = [sign * int(digit * n) for sign in (1, -1) for digit in "789" for n in range(2, 7)]
_CODES += [-1, -7, -8, -9, 9, 98, 997, 998, 9998]


def column_findings(cases: Cases) -> list[Finding]:
    """Warn of columns that alone tell a class from the rest, by their values or by being empty."""
    tables = [] if cases.images is not None else [_numeric_columns(cases)]
    frames = [
        pd.DataFrame(X, columns=names, copy=False) for X, names in tables if not sparse.issparse(X)
    ]
    if cases.clinical:
        frames.append(cases.rows[list(cases.clinical)].reset_index(drop=True))
        encoder = ClinicalEncoder(list(cases.clinical)).fit(cases.rows)
        tables.append((encoder.transform(cases.rows), encoder.get_feature_names_out().tolist()))
    found = [finding for table in tables for finding in _shortcuts(cases, *table)]
    for frame in frames:
        found += _telling_gaps(cases, frame) + _codes(frame.select_dtypes("number"))
    return found


def _telling_gaps(cases: Cases, columns: pd.DataFrame) -> list[Finding]:
    """An imputed cell can be recognised, so a column that is empty in one class tells the class."""
    empty = columns.isna()
    empty = empty.loc[:, empty.any() & ~empty.all()]
    patients = empty.groupby([cases.labels, cases.groups]).mean() > 0.5
    counts, sizes = patients.groupby(level=0).sum(), patients.groupby(level=0).size()
    if empty.empty or len(sizes) < 2:
        return []
    suspects = []
    for name, own in counts.items():
        shares = own / sizes
        pair = [shares.idxmax(), shares.idxmin()]
        if np.ptp(shares) < _SUSPECT_GAP:
            continue
        chance = stats.fisher_exact([own[pair], (sizes - own)[pair]]).pvalue
        if chance * counts.size < 0.02:
            most, least = (f"{shares[each]:.0%} of {str(each)!r}" for each in pair)
            suspects.append(f"{name!r} is empty for {most} and {least}")
    message = (
        f"Whether a cell is filled in tells the class: {listing(suspects, 5, '; ')}. If a column "
        "was recorded because of the diagnosis, remove it."
    )
    return [Finding("missing_shortcut", "warning", message, [])] if suspects else []


def _codes(numbers: pd.DataFrame) -> list[Finding]:
    """Values such as 999 and -9 that lie far from all others in their column."""
    numbers = numbers.loc[:, numbers.max().isin(_CODES) | numbers.min().isin(_CODES)]
    suspects = []
    for name, cells in numbers.items():
        rest = cells[~cells.isin(_CODES)].dropna()
        if rest.nunique() < 2:
            continue
        (low,), (high,) = plausible_range(rest.to_frame())
        # However wide its range, a column that is never negative has no measurement of -9.
        low = max(low, 0 if rest.nunique() > 3 else -1) if rest.min() >= 0 else low
        counts = cells[cells.isin(_CODES) & ~cells.between(low, high)].value_counts()
        if codes := [f"{code:g} in {counted(count, 'row')}" for code, count in counts.items()]:
            others = f"its other values are {rest.min():.4g} to {rest.max():.4g}"
            suspects.append(f"{name!r} holds {' and '.join(codes)}, and {others}")
    message = (
        f"These look like codes for a missing value, and were taken for measurements: "
        f"{listing(suspects, 5, '; ')}. Leave such cells empty."
    )
    return [Finding("missing_code", "warning", message, [])] if suspects else []


def _shortcuts(cases: Cases, X: Any, names: list[str]) -> list[Finding]:
    classes = np.unique(cases.labels)
    if len(classes) < 2 or not names:
        return []
    members = cases.labels == classes[:, None]
    inside, outside = members.sum(axis=1)[:, None], (~members).sum(axis=1)[:, None]
    aucs = np.empty((len(classes), len(names)))
    for batch in gen_batches(len(names), 256):
        values = X[:, batch].toarray() if sparse.issparse(X) else X[:, batch]
        # An empty cell takes the middle rank, which favours no class.
        ranks = pd.DataFrame(values.astype(float)).rank()
        ranks = (ranks + (len(ranks) - ranks.count()) / 2).fillna((len(ranks) + 1) / 2).to_numpy()
        aucs[:, batch] = (members @ ranks - inside * (inside + 1) / 2) / (inside * outside)
    aucs = np.maximum(aucs, 1 - aucs)

    # Among many columns and few patients, some column separates the classes by luck.
    a, b = np.array(
        [[len(set(cases.groups[side])) for side in (rows, ~rows)] for rows in members]
    ).T
    by_luck = 0.5 + stats.norm.isf(0.025 / aucs.size) * np.sqrt((a + b + 1) / (12 * a * b))
    aucs[~(aucs >= np.maximum(_SUSPECT_AUC, by_luck)[:, None])] = 0
    best = aucs.max(axis=0)
    suspects = [
        f"{names[at]!r} (AUC {best[at]:.2f})" for at in np.argsort(-best, kind="stable") if best[at]
    ]
    message = (
        f"A single column nearly gives the class away: {listing(suspects, 5)}. If it was derived "
        "from the label, or is not known at the time of a prediction, remove it."
    )
    return [Finding("column_shortcut", "warning", message, [])] if suspects else []


def _numeric_columns(cases: Cases) -> tuple[Any, list[str]]:
    """The matrix and its columns' names, less label-trained features, which know their rows."""
    if cases.blocks:
        names = np.array([str(name) for block in cases.blocks for name in block.columns])
        fixed = np.concatenate([np.full(len(b.columns), not b.label_trained) for b in cases.blocks])
        return cases.X if fixed.all() else cases.X[:, fixed], names[fixed].tolist()
    if sparse.issparse(cases.X):
        return cases.X.tocsc(), [f"x{at}" for at in range(cases.X.shape[1])]
    frame = cases.X if isinstance(cases.X, pd.DataFrame) else pd.DataFrame(cases.X).add_prefix("x")
    frame = frame.select_dtypes(["number", "bool"])
    return frame.to_numpy(float), list(map(str, frame))
