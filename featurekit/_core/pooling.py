"""From the rows of a group to one answer for it. Evaluation and prediction pool alike."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

_HEALTHY = re.compile(r"(no|not|non)\b|benign|control|healthy|neg|normal|well|0$|false$", re.I)


def pool(
    scores: pd.DataFrame, groups: Any, classes: Sequence[Any], highest: str | None = None
) -> pd.DataFrame:
    """Each group's ``scores``, one column a class, and the ``predicted`` class. No label is used.

    They are the mean over its rows, or those of the row that scores ``highest`` for that class.

    >>> scores = pd.DataFrame({"score_no": [0.9, 0.8, 0.4], "score_yes": [0.1, 0.2, 0.6]})
    >>> [pool(scores, [7, 7, 7], ["no", "yes"], rule).predicted[7] for rule in (None, "yes")]
    ['no', 'yes']
    """
    scores = scores.reset_index(drop=True)
    by_group = scores.groupby(np.asarray(groups), sort=False)
    if highest is None:
        pooled = by_group.mean()
    else:
        best = by_group[scores.columns[list(classes).index(highest)]].idxmax()
        pooled = scores.loc[best].set_axis(best.index)
    return pooled.assign(predicted=np.asarray(classes)[pooled.to_numpy().argmax(axis=1)])


def count_mixed(rows: pd.DataFrame) -> int:
    """The number of groups whose rows have more than one label."""
    return int((rows.groupby("group")["label"].nunique() > 1).sum())


def class_to_find(classes: Sequence[Any]) -> Any:
    """Of two classes, the ill one, if the other's name plainly says that it is not."""
    ill = [name for name in classes if not _HEALTHY.match(str(name))]
    return ill[0] if len(classes) == 2 and len(ill) == 1 else None
