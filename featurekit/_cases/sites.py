"""Patients' ids that each site numbered by itself."""

import re

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.cells import as_texts, is_empty
from featurekit._core.messages import warn
from featurekit._core.text import option

_SITE = re.compile(r"(site|cent(re|er)|hospital|institution|cohort)[\W_]?(id|no|name|code)?", re.I)
_LOBE = re.compile(r"lobe|\b(?:[rl][uml]l|left|right|upper|lower)\b", re.I)  # The site of a lesion.


def check_ids_across_sites(cases: Cases) -> None:
    """Stop where each site counts its patients afresh, so that one id may be two strangers.

    The same people may also have been scanned at both. That is taken to be so if their lesions are
    numbered across the sites. Or else no label may contradict it, and where nearly all ids are
    shared, the user must have named the patients' column.
    """
    if cases.groups is None or _numbers_lesions_by_patient(cases.rows):
        return
    features = cases.feature_names() if cases.blocks else []
    names = [name for name in (*cases.rows, *features) if _SITE.fullmatch(str(name))]
    for name in dict.fromkeys([*filter(None, [cases.site]), *names]):
        cells = cases.rows[name] if name in cases.rows else cases.frame()[name]
        rows = cases.rows.filter(["group", "label"]).assign(site=as_texts(cells).to_numpy())
        rows = rows[~is_empty(cells).to_numpy()].astype({"group": str})
        shared, share = _shared_running_ids(rows)
        if len(shared) < 3 or share <= 0.5 or rows["site"].str.contains(_LOBE).any():
            continue
        column = cases.schema.name("group") or "group"
        found = (
            f"ids in {column!r} start afresh at each value of {name!r}, and {len(shared):,} are "
            "found at several"
        )
        if not _labels_agree(rows[rows["group"].isin(shared)]):
            remedy = "add a column lesion that numbers each one's lesions"
        elif share > 0.8 and not (cases.schema.is_group_named or cases.group_source == "given"):
            remedy = f"say so with {option('group', column)}"
        else:
            warn("ids_at_several_sites", f"The {found}. Each is taken for one patient.")
            continue
        raise ValueError(
            f"the {found}, which would merge strangers. If they are different people, put the site "
            f"into each id, as in A-1. If they are the same, {remedy}"
        )


def _numbers_lesions_by_patient(rows: pd.DataFrame) -> bool:
    """Strangers under one id would each have a lesion 1."""
    if "lesion" not in rows:
        return False
    return rows["lesion"].duplicated().any() and not rows.duplicated(["group", "lesion"]).any()


def _shared_running_ids(rows: pd.DataFrame) -> tuple[np.ndarray, float]:
    """The ids found at several sites that count theirs up, and their largest share of one's."""
    pairs = rows[["site", "group"]].drop_duplicates()
    numbers = pd.to_numeric(pairs["group"].str.extract(r"^\D*(\d+)$")[0]).groupby(pairs["site"])
    pairs = pairs[
        numbers.transform("max") - numbers.transform("min") < 4 * numbers.transform("size")
    ]
    is_shared = pairs["group"].duplicated(keep=False)
    return pairs["group"][is_shared].unique(), is_shared.groupby(pairs["site"]).mean().max()


def _labels_agree(rows: pd.DataFrame) -> bool:
    if "label" not in rows:
        return True
    labels = rows.groupby(["group", "site"])["label"].agg(frozenset)
    return bool((labels.groupby("group").nunique() == 1).mean() >= 0.9)
