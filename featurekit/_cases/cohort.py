"""The columns that a cohort study names: the clinical ones, and the site."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.cells import as_variable, site_key
from featurekit._core.grouping import same_partition
from featurekit._core.rows import COLUMNS, IMAGE
from featurekit._core.text import as_list, listing, option
from featurekit.datasets import find_column

_NO_FEATURES = {IMAGE, "id", "lesion", *(name for names in COLUMNS.values() for name in names)}
_NO_FEATURES -= set(COLUMNS["spacings"])
_MANY_CATEGORIES = 20


def with_cohort(cases: Cases, clinical: Iterable[str], site: str | None) -> Cases:
    """Find the named columns, take them out of the features, and check and type them."""
    clinical = as_list(clinical)
    if not clinical and site is None:
        return cases
    features = [] if cases.images is not None else cases.feature_names()
    known = dict.fromkeys(name for name in (*cases.rows, *features) if isinstance(name, str))
    clinical = list(dict.fromkeys(find_column(known, name) for name in clinical))
    site = None if site is None else find_column(known, site)
    cases = moved_to_rows(cases, [name for name in features if name in (*clinical, site)])
    cases = replace(cases, clinical=clinical, site=site)
    if cases.sites is not None:
        _check_sites(cases, cases.sites)
    # The site keeps its spelling, by which results name it.
    typed = {name: _checked(cases, name) for name in clinical}
    if site in typed:
        typed[site] = cases.rows[site].where(typed[site].notna()).astype("category")
    return replace(cases, rows=pd.DataFrame(dict(cases.rows.items()) | typed))


def moved_to_rows(cases: Cases, names: Sequence[str]) -> Cases:
    """The cases, with these features taken out of ``X`` and put among the ``rows``."""
    if not names:
        return cases
    if cases.label_trained:
        raise ValueError(
            f"beside label-trained features, keep {listing(names)} out of the features when they "
            "are read: read_features(..., not_features=...)"
        )
    moved = np.isin(np.array(cases.feature_names(), object), names)
    frame = pd.DataFrame(cases.X, copy=False).reset_index(drop=True)
    rows = dict(cases.rows.items()) | dict(frame.loc[:, moved].set_axis(names, axis=1).items())
    blocks = [
        block.without({c for c in block.columns if c in names or f"{block.name}:{c}" in names})
        for block in cases.blocks
    ]
    X = cases.X.loc[:, ~moved] if isinstance(cases.X, pd.DataFrame) else cases.X[:, ~moved]
    return replace(cases, X=X, rows=pd.DataFrame(rows), blocks=blocks)


def _checked(cases: Cases, name: str) -> pd.Series:
    """A clinical column as numbers or categories, unless it would leak or says nothing."""
    roles = [role for role, names in cases.schema.columns.items() if name in names]
    if roles or name in _NO_FEATURES:
        raise ValueError(f"{name!r} gives the {(roles or [name])[0]}, so it cannot be clinical")
    cells = as_variable(cases.rows[name])
    filled = cells.dropna()
    if filled.empty:
        raise ValueError(f"the clinical column {name!r} is empty")
    if "split" in cases.rows:
        empty = cells.isna().groupby(cases.rows["split"]).all()
        if empty.any():
            raise ValueError(f"the clinical column {name!r} is empty in all {empty.idxmax()} rows")
    could_tell = "label" in cases.rows and len(filled) >= 10 and filled.nunique() > 1
    if could_tell and same_partition(filled, cases.rows["label"][cells.notna()]):
        raise ValueError(f"the clinical column {name!r} is the label under another name")
    owners = cases.rows.get("group", cases.rows["path"])[cells.notna()].nunique()
    if cells.dtype == "category" and filled.nunique() > max(_MANY_CATEGORIES, owners / 2):
        raise ValueError(
            f"the clinical column {name!r} holds {filled.nunique():,} different texts, as ids, "
            "dates and notes do: give it as numbers, or as a few categories"
        )
    return cells


def _check_sites(cases: Cases, sites: np.ndarray) -> None:
    """Results name each site, and one spelled in two ways would be tested after training on it."""
    names, owners = pd.Series(np.unique(sites)), cases.rows.get("group", cases.rows["path"])
    if len(names) > max(_MANY_CATEGORIES, owners.nunique() / 2) or (
        len(names) == owners.nunique() and re.search("patient|name", str(cases.site), re.I)
    ):
        raise ValueError(
            f"the column {cases.site!r} has {len(names):,} values, and seems to name patients: "
            f"give {option('site')} that of hospitals or scanners"
        )
    alike = names.map(site_key).duplicated(keep=False)
    if alike.any():
        raise ValueError(
            f"these sites differ only in spelling: {listing(map(repr, names[alike]))}. "
            "Give each site one name"
        )


def count_empty_cells(cases: Cases) -> dict[str, int]:
    """For each clinical column or stored feature that has empty cells, how many, most first."""
    counts = dict(cases.rows[list(cases.clinical)].isna().sum())
    if cases.blocks:
        counts |= dict(zip(cases.feature_names(), np.isnan(cases.X).sum(axis=0), strict=True))
    return {name: int(n) for name, n in sorted(counts.items(), key=lambda item: -item[1]) if n}
