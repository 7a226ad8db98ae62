"""Data that no model may learn from, whatever it is to predict."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases
from featurekit._core.images import Images
from featurekit._core.lesions import as_lesions
from featurekit._core.masks import have_empty_masks, have_masks
from featurekit._core.text import counted, option

_MOST_MISSES = 0.2  # The share of a class's points that may miss.
#: The whole names of a class that is meant to hold no lesion, without case or punctuation.
_WITHOUT_LESION = {"normal", "background", "nonodule"}
# docs/survival.md lists these. They are matched against `words_of` a column's name.
_FOLLOW_UP = re.compile(
    r"^time$|\b(survival|surv|follow ?up|futime|os|pfs|dfs|rfs|dss|efs|pfi|dfi)\b"
    r"|\b(time|days|weeks|months|years) to "
    r"(death|event|recurrence|relapse|progression|last contact)\b"
)


def words_of(name: str) -> str:
    """The words of a column's name, in lower case and with a space between each two.

    >>> words_of("OSMonths"), words_of("Survival.time"), words_of("followUp_2")
    ('os months', 'survival time', 'follow up 2')
    """
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", parted)).casefold()


def named_as_follow_up(columns: Iterable[object]) -> list[str]:
    """The columns whose names say that they tell what became of a patient, or when."""
    return [name for name in map(str, columns) if _FOLLOW_UP.search(words_of(name))]


def check_learnable(cases: Cases, unseen: bool) -> None:
    """Refuse rows that would leak, or that do not show what their labels are about."""
    if not unseen and any(block.from_saved_model for block in cases.blocks):
        raise ValueError(
            "these features come from a saved model, which was trained on labels. On its own "
            "training patients they would leak. If it never saw these patients, add "
            f"{option('unseen', True)}."
        )
    if cases.images is None:
        return
    if have_masks(cases.images):
        _check_masks(cases.images)
    if cases.unit == "lesion":
        _check_points(cases, cases.images)


def _check_masks(images: Images) -> None:
    empty = np.flatnonzero(have_empty_masks(images))
    if empty.size:
        raise ValueError(
            f"the mask is empty in {counted(len(empty), 'slice')}, first in row {empty[0]}. Such "
            "slices would be measured whole: leave them out with data.subset(rows)"
        )


def _check_points(cases: Cases, images: Images) -> None:
    """A model of points that miss would learn the lung, or tell it from lesions."""
    misses = pd.Series([lesion.shows_nothing for lesion in as_lesions(images, "The check")])
    details = " ".join(each.text for each in cases.messages if each.code == "points_miss")
    for name, of_class in misses.groupby(cases.labels):
        if re.sub(r"[\W_]", "", str(name)).casefold() in _WITHOUT_LESION:
            continue
        if of_class.sum() >= 3 and of_class.mean() > _MOST_MISSES:
            raise ValueError(
                f"{of_class.sum():,} of the {len(of_class):,} points of the class {str(name)!r} "
                f"show no lesion. {details} Mend the locations, or give masks. A class that is "
                "meant to hold no lesion must be called normal, background or no_nodule"
            )
