"""The audit of a table: single columns that all but give the class away."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.utils import gen_batches

from featurekit._cases.cases import Cases
from featurekit._core.text import listing
from featurekit.evaluation._audit.checks import Finding
from featurekit.selection import ClinicalEncoder

# A copy of a two-class label with one row in twenty wrong has an AUC of 0.95.
_SUSPECT_AUC = 0.94


def column_findings(cases: Cases) -> list[Finding]:
    """Warn of columns that alone tell a class from the rest, beyond what chance explains."""
    tables = [] if cases.images is not None else [_numeric_columns(cases)]
    if cases.clinical:
        encoder = ClinicalEncoder(list(cases.clinical)).fit(cases.rows)
        tables.append((encoder.transform(cases.rows), encoder.get_feature_names_out().tolist()))
    return [finding for table in tables for finding in _shortcuts(cases, *table)]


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
