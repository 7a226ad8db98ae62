"""What is asked of the data, and how the rows of a group become one answer."""

import re
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from featurekit._core.probabilities import deciding_scores
from featurekit._core.text import option

_HEALTHY_WORDS = {"benign", "control", "controls", "healthy", "normal"}
_HEALTHY_NAMES = {"0", "0.0", "false", "neg", "negative", "no", "well"}
_NEGATIONS = {"no", "non", "not", "without"}
_NO_DISEASE = re.compile(r"(no|non|not|without)(cancer|disease|malignan|nodule|tumou?r)\w*")
_CANCER = re.compile(
    "cancer|carcino|lymphoma|malignan|metasta|sarcoma|invasive|squamous|small.?cell|large.?cell"
    r"|sclc|\b(adeno|luad|lusc|scc|primary)\b",
    re.I,
)
_NOT_YET_CANCER = re.compile(r"\bpre.?(cancer|malig|invas)|non.?invas|minimally|situ", re.I)
_BENIGN = re.compile("benign|granuloma|hamartoma|inflamm|infect|tubercul|pneumonia", re.I)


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
        A patient gets the mean of their rows' scores, or the answer of their most suspicious row.
    is_named : bool
        Whether the user named ``positive``, which was then told from all the other classes.
    """

    unit: str
    positive: str | None = None
    pooling: Literal["mean", "highest"] = "mean"
    is_named: bool = False

    @classmethod
    def settle(
        cls,
        unit: str,
        classes: Iterable[Any],
        named: str | None = None,
        is_mixed: bool = False,
        has_lesions: bool = False,
    ) -> Self:
        """One ill lesion makes its patient ill, as does one ill row where some group ``is_mixed``.

        Rows that are not images are lesions too if their table ``has_lesions``, as a column.

        >>> Question.settle("lesion", ["malignant", "non_malignant"])
        Question(unit='lesion', positive='malignant', pooling='highest', is_named=False)
        """
        classes = list(classes)
        question = cls(unit, named or class_to_find(classes), "mean", named is not None)
        if unit == "lesion" or has_lesions:
            return question.of_lesions(classes)
        # Inferred groups of slices can mix two patients, so there the user's word is needed.
        by_highest = is_mixed and (named or (question.positive and unit != "slice"))
        return replace(question, pooling="highest") if by_highest else question

    def of_lesions(self, classes: Iterable[Any]) -> Self:
        """The same question, asked of rows that belong to lesions."""
        unit = "lesion" if self.unit == "row" else self.unit
        return replace(self, unit=unit, pooling="highest" if self.ranks(classes).any() else "mean")

    @property
    def named(self) -> str | None:
        return self.positive if self.is_named else None

    def ranks(self, classes: Iterable[Any]) -> np.ndarray:
        """How suspicious each class is, from 0 up. All are 0 where nothing says.

        >>> Question("lesion").ranks(["benign", "indeterminate", "malignant", "normal"]).tolist()
        [1, 2, 3, 0]
        """
        names = [str(name) for name in classes]
        if self.positive is not None:
            return np.array([name == self.positive for name in names], int)
        return np.unique([_suspicion(name) for name in names], return_inverse=True)[1]

    def pool(
        self,
        lines: pd.DataFrame,
        columns: list[str],
        classes: Sequence[Any],
        by: str = "group",
        weights: Any = 1,
    ) -> pd.DataFrame:
        """The ``predicted`` class and the scores in ``columns``, for each value of ``by``.

        A mean is judged as the model judged the rows: by any ``weights`` of the classes, or else
        by the threshold that the rows' own ``predicted`` shows.

        >>> rows = pd.DataFrame({"no": [0.9, 0.7], "yes": [0.1, 0.3], "predicted": ["no", "yes"]})
        >>> pool = Question("row", "yes", "highest").pool
        >>> pool(rows.assign(group=7), ["no", "yes"], ["no", "yes"]).to_dict("records")
        [{'predicted': 'yes', 'no': 0.7, 'yes': 0.3}]
        """
        lines = lines.reset_index(drop=True)
        scores, answers = lines[columns].to_numpy(float), lines["predicted"].to_numpy()
        if self.pooling == "highest":
            ranks = self.ranks(classes)
            rank = ranks[pd.Index(classes).get_indexer(answers)]
            order = np.lexsort((-scores[:, ranks == ranks.max()].max(axis=1), -rank))
            best = lines.iloc[order].drop_duplicates(by).set_index(by)
            return best.loc[lines[by].unique(), ["predicted", *columns]]
        deciding = scores * weights
        for _, fold in lines.groupby(lines.get("fold", np.zeros(len(lines)))):
            own = fold.index
            deciding[own] = deciding_scores(deciding[own], answers[own], classes)
        means = pd.DataFrame(deciding).groupby(lines[by], sort=False).mean().to_numpy()
        pooled = lines.groupby(by, sort=False)[columns].mean()
        pooled.insert(0, "predicted", np.asarray(classes)[means.argmax(axis=1)])
        return pooled

    def describe(self, group: str = "group") -> str:
        """In plain sentences, with ``group`` as the word for one."""
        its = "their" if group == "patient" else "its"
        rule = f"the mean of {its} {self.unit}s"
        if self.pooling == "highest" and self.positive:
            rule = f"{its} {self.unit} that is most likely {self.positive}"
        elif self.pooling == "highest":
            rule = f"{its} most suspicious {self.unit}"
        pooling = f"A {group} is judged by {rule}."
        return f"The class to find is {self.positive}. {pooling}" if self.positive else pooling


def check_sensitivity(sensitivity: float | None, question: Question, classes: Sized) -> None:
    """Refuse a target that is no share, or that has no one class to find."""
    if sensitivity is None:
        return
    if not 0 < sensitivity < 1:
        raise ValueError(f"{option('sensitivity')} is a share such as 0.95, not {sensitivity}")
    if question.positive is None or len(classes) != 2:
        raise ValueError(
            f"{option('sensitivity')} is that of one class against the rest: name it with "
            + option("positive")
        )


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


def _suspicion(name: str) -> int:
    """Nothing, something benign, what its name does not place, or a cancer."""
    if _is_healthy(name, ""):
        return int("benign" in name.casefold())
    if _CANCER.search(name):
        return 2 if _NOT_YET_CANCER.search(name) else 3
    return 1 if _BENIGN.search(name) else 2


def _is_healthy(name: str, other: str) -> bool:
    words, others = (re.findall(r"[a-z]+|\d+", each.casefold()) for each in (name, other))
    if name.casefold() in _HEALTHY_NAMES or _NO_DISEASE.fullmatch("".join(words)):
        return True
    if _NEGATIONS.isdisjoint(words):
        return not _HEALTHY_WORDS.isdisjoint(words)
    # `no recurrence` is the lack of the other class, but `non-small cell` is a class of its own.
    return words[0] != "non" and words[1:] == others and not _is_healthy(other, "")
