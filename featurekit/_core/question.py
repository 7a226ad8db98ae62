"""What is asked of the data, and how the rows of a group become one answer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

_HEALTHY_WORDS = {"benign", "control", "controls", "healthy", "normal"}
_HEALTHY_NAMES = {"0", "0.0", "false", "neg", "negative", "no", "well"}
_NEGATIONS = {"no", "non", "not", "without"}
_NO_DISEASE = re.compile(r"(no|non|not|without)(cancer|disease|malignan|nodule|tumou?r)\w*")


@dataclass(frozen=True)
class Question:
    """What a model answers. It is settled once, before anything is fitted, and saved with it.

    Attributes
    ----------
    unit : {"slice", "lesion", "row"}
        What a row is.
    positive : str or None
        The class to find: the one that was named, or of two the one that is plainly the disease.
    pooling : {"mean", "highest"}
        A patient gets the mean of their rows' scores, or those of their row that scores highest
        for ``positive``.
    is_named : bool
        Whether the user named ``positive``. Sensitivity and specificity are then that class's.
    """

    unit: str
    positive: str | None = None
    pooling: Literal["mean", "highest"] = "mean"
    is_named: bool = False

    @classmethod
    def settle(
        cls, unit: str, classes: Iterable[Any], named: str | None = None, is_mixed: bool = False
    ) -> Self:
        """One ill lesion makes its patient ill, as does one ill row where some group ``is_mixed``.

        >>> Question.settle("lesion", ["malignant", "non_malignant"])
        Question(unit='lesion', positive='malignant', pooling='highest', is_named=False)
        """
        positive = named or class_to_find(classes)
        by_highest = positive and (unit == "lesion" or (named and is_mixed))
        return cls(unit, positive, "highest" if by_highest else "mean", named is not None)

    @property
    def named(self) -> str | None:
        return self.positive if self.is_named else None

    def pool(self, scores: pd.DataFrame, groups: Any, classes: Sequence[Any]) -> pd.DataFrame:
        """Each group's ``scores``, one column a class, and the ``predicted`` class.

        >>> scores = pd.DataFrame({"score_no": [0.9, 0.8, 0.4], "score_yes": [0.1, 0.2, 0.6]})
        >>> Question("row", "yes", "highest").pool(scores, [7, 7, 7], ["no", "yes"]).predicted[7]
        'yes'
        """
        scores = scores.reset_index(drop=True)
        by_group = scores.groupby(np.asarray(groups), sort=False)
        if self.pooling == "mean":
            pooled = by_group.mean()
        else:
            column = scores.columns[[str(name) for name in classes].index(str(self.positive))]
            best = by_group[column].idxmax()
            pooled = scores.loc[best].set_axis(best.index)
        return pooled.assign(predicted=np.asarray(classes)[pooled.to_numpy().argmax(axis=1)])

    def describe(self, group: str = "group") -> str:
        """In plain sentences, with ``group`` as the word for one."""
        its = "their" if group == "patient" else "its"
        rule = f"the mean of {its} {self.unit}s"
        if self.pooling == "highest":
            rule = f"{its} {self.unit} that is most likely {self.positive}"
        pooling = f"A {group} is judged by {rule}."
        return f"The class to find is {self.positive}. {pooling}" if self.positive else pooling


def count_mixed(rows: pd.DataFrame) -> int:
    """The number of groups whose rows have more than one label."""
    return int((rows.groupby("group")["label"].nunique() > 1).sum())


def class_to_find(classes: Iterable[Any]) -> str | None:
    """Of two classes, the ill one, if the other's name plainly says that it is not."""
    names = [str(name) for name in classes]
    if len(names) != 2:
        return None
    ill = [name for name, other in (names, names[::-1]) if not _is_healthy(name, other)]
    return ill[0] if len(ill) == 1 else None


def _is_healthy(name: str, other: str) -> bool:
    words, others = (re.findall(r"[a-z]+|\d+", each.casefold()) for each in (name, other))
    if name.casefold() in _HEALTHY_NAMES or _NO_DISEASE.fullmatch("".join(words)):
        return True
    if _NEGATIONS.isdisjoint(words):
        return not _HEALTHY_WORDS.isdisjoint(words)
    # `no recurrence` is the lack of the other class, but `non-small cell` is a class of its own.
    return words[0] != "non" and words[1:] == others and not _is_healthy(other, "")
