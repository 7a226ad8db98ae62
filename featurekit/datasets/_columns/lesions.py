"""Which column says which lesion a row is."""

import re

import pandas as pd

from featurekit.datasets._columns.names import name_key
from featurekit.datasets._columns.roles import Sources

_LESION = re.compile(r"(lesion|nodule)(id|no|nr|number)?")


def names_lesions(name: str) -> bool:
    """Whether a column of this name says which lesion a row is."""
    return name_key(name) == "lesion" or (
        name_key(name) != "nodule" and bool(_LESION.fullmatch(name_key(name)))
    )


def with_lesions(rows: pd.DataFrame, text: pd.DataFrame, sources: Sources) -> pd.DataFrame:
    """Add the table's column of lesions, if it has one, and note it in ``sources``."""
    names = [name for name in text if names_lesions(name) and all(text[name])]
    if not names or names[0] in sources.get("label", ()):
        return rows
    sources["lesion"] = names[:1]
    return rows.assign(lesion=text[names[0]])
