"""Patients' ids that each site numbered by itself."""

import logging
import re

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.cells import as_texts, is_empty
from featurekit._core.text import option

_SITE = re.compile(r"(site|cent(re|er)|hospital|institution|cohort)[\W_]?(id|no|name|code)?", re.I)


def check_ids_across_sites(cases: Cases) -> None:
    """Stop where two sites count their patients from 1, so that one id may be two strangers.

    The same people may also have been scanned at both. That is taken to be so if no label
    contradicts it, and either many were not or the user named the patients' column.
    """
    if cases.groups is None:
        return
    features = cases.feature_names() if cases.blocks else []
    names = [name for name in (*cases.rows, *features) if _SITE.fullmatch(str(name))]
    for name in dict.fromkeys([*filter(None, [cases.site]), *names]):
        cells = cases.rows[name] if name in cases.rows else cases.frame()[name]
        rows = cases.rows.filter(["group", "label"]).assign(site=as_texts(cells).to_numpy())
        rows = rows[~is_empty(cells).to_numpy()].astype({"group": str})
        shared, share = _shared_running_ids(rows)
        if len(shared) < 3 or share <= 0.5:
            continue
        column = cases.schema.name("group") or "group"
        found = (
            f"ids in {column!r} start afresh at each value of {name!r}, and {len(shared):,} are "
            "found at several"
        )
        is_stated = cases.schema.is_group_named or cases.group_source == "given"
        if not _labels_agree(rows[rows["group"].isin(shared)]) or (share > 0.8 and not is_stated):
            raise ValueError(
                f"the {found}, which would merge strangers. Put the site into each id, as in A-1. "
                "If they are the same people, with the same labels, say so with "
                + option("group", column)
            )
        if share > 0.8:
            logging.getLogger("featurekit").warning("The %s. Each is taken for one patient.", found)


def _shared_running_ids(rows: pd.DataFrame) -> tuple[np.ndarray, float]:
    """The ids found at several sites that count from the start, and their share of one's own."""
    pairs = rows[["site", "group"]].drop_duplicates()
    numbers = pd.to_numeric(pairs["group"].str.extract(r"^\D*(\d+)$")[0])
    pairs = pairs[numbers.groupby(pairs["site"]).transform("min") % 1000 <= 5]
    is_shared = pairs["group"].duplicated(keep=False)
    return pairs["group"][is_shared].unique(), is_shared.groupby(pairs["site"]).mean().max()


def _labels_agree(rows: pd.DataFrame) -> bool:
    if "label" not in rows:
        return True
    labels = rows.groupby(["group", "site"])["label"].agg(frozenset)
    return bool((labels.groupby("group").nunique() == 1).mean() >= 0.9)
