"""What is asked of the data, and how the rows of a group become one answer."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from featurekit._core.probabilities import deciding_scores
from featurekit._core.text import as_list, in_a_sentence, listing, option

Order = tuple[str, ...]

#: The only names whose order need not be stated, each from least to most suspicious.
USUAL_ORDERS = (("normal", "benign", "malignant"), ("0", "1"), ("no", "yes"))
#: In place of an order, the user's word that no class is more suspicious than another.
NO_ORDER = "none"


@dataclass(frozen=True)
class Question:
    """What a model answers. It is settled once, before anything is fitted, and saved with it.

    Attributes
    ----------
    unit : {"slice", "lesion", "row"}
        What a row is.
    positive : str or None
        The class to find: the one that was named, or the more suspicious of two.
    pooling : {"mean", "highest"}
        A patient gets the mean of their rows' scores, or the answer of their most suspicious row.
    is_named : bool
        Whether the user named ``positive``, which was then told from all the other classes.
    order : tuple of str, or None
        The classes from least to most suspicious. It is empty if the user stated that they have no
        order, and None if nothing says.
    rest : tuple of str
        Where ``positive`` was named, the labels that were taken together as the other class.
    """

    unit: str
    positive: str | None = None
    pooling: Literal["mean", "highest"] = "mean"
    is_named: bool = False
    order: Order | None = None
    rest: tuple[str, ...] = ()

    @classmethod
    def settle(
        cls,
        unit: str,
        classes: Iterable[Any],
        named: str | None = None,
        is_mixed: bool = False,
        has_lesions: bool = False,
        order: str | Iterable[Any] | None = None,
    ) -> Self:
        """The question for some data. One ill lesion makes its patient ill.

        Parameters
        ----------
        unit : {"slice", "lesion", "row"}
            What a row is.
        classes : iterable
            The data's classes, in any order.
        named : str, optional
            The class to find.
        is_mixed : bool
            Whether some group has rows of several labels. One ill row then makes it ill.
        has_lesions : bool
            Whether the rows have a column of lesions, and so are lesions too.
        order : list of classes, or "none", optional
            From least to most suspicious. Without it or ``named``, only the usual names have one:
            normal, benign and malignant; 0 and 1; no and yes.

        Returns
        -------
        Question
            The class to find, the order of the classes and the way of pooling.

        Examples
        --------
        >>> question = Question.settle("lesion", ["tumour", "clear"], order=["clear", "tumour"])
        >>> question.positive, question.pooling
        ('tumour', 'highest')
        """
        names = [str(name) for name in classes]
        stated = stated_order(names, order, named)
        question = cls(unit, named, is_named=named is not None)
        question = question.with_order(usual_order(names) if stated is None else stated)
        if unit == "lesion" or has_lesions:
            return question.of_lesions(names)
        # Inferred groups of slices can mix two patients, so there the user's word is needed.
        may_take_highest = stated is not None or unit != "slice"
        if is_mixed and may_take_highest and question.ranks(names).any():
            return replace(question, pooling="highest")
        return question

    def with_order(self, order: Order | None) -> Self:
        """The same question, with this order of its classes. Of two, the second is to be found.

        Parameters
        ----------
        order : tuple of str, or None
            The classes from least to most suspicious. None changes nothing.

        Returns
        -------
        Question
            The question with that order.
        """
        if order is None:
            return self
        positive = order[1] if len(order) == 2 else self.named
        return replace(self, order=order, positive=positive)

    def of_lesions(self, classes: Iterable[Any]) -> Self:
        """The same question, asked of rows that belong to lesions.

        Parameters
        ----------
        classes : iterable
            The data's classes.

        Returns
        -------
        Question
            If some class is more suspicious than another, it judges a patient by their worst row.
        """
        unit = "lesion" if self.unit == "row" else self.unit
        return replace(self, unit=unit, pooling="highest" if self.ranks(classes).any() else "mean")

    @property
    def named(self) -> str | None:
        return self.positive if self.is_named else None

    def ranks(self, classes: Iterable[Any]) -> np.ndarray:
        """Tell how suspicious each class is.

        Parameters
        ----------
        classes : iterable
            The classes, in any order.

        Returns
        -------
        ndarray of int
            Each one's rank, from 0 for the least suspicious. All are 0 where nothing gives an
            order.

        Examples
        --------
        >>> Question("lesion", order=("low", "middle", "high")).ranks(["high", "low"]).tolist()
        [2, 0]
        """
        names = [str(name) for name in classes]
        if self.order:
            return np.array([self.order.index(name) for name in names], int)
        return np.array([name == self.positive for name in names], int)

    def check_order_is_known(self, classes: Iterable[Any]) -> None:
        """Raise a ValueError that asks for the order of the classes, if nothing has stated it.

        Parameters
        ----------
        classes : iterable
            The classes, for the error to list.
        """
        if self.order is not None:
            return
        names = [str(name) for name in classes]
        or_positive = f", or name the worse with {option('positive')}" if len(names) == 2 else ""
        raise ValueError(
            f"a patient is judged by their most suspicious {self.unit}, and nothing says which of "
            f"{listing(map(repr, names))} that is. List the classes from least to most suspicious "
            f"with {option('classes')}{or_positive}. If none is worse than another, as with types "
            f"of cancer, give {option('classes', NO_ORDER)}"
        )

    def pool(
        self,
        rows: pd.DataFrame,
        columns: list[str],
        classes: Sequence[Any],
        by: str = "group",
        weights: Any = 1,
    ) -> pd.DataFrame:
        """Turn the answers for the rows of each group into one answer.

        A mean is judged as the model judged the rows: by any ``weights`` of the classes, or else by
        the threshold that the rows' own ``predicted`` shows.

        Parameters
        ----------
        rows : DataFrame
            The answers, with the columns ``predicted``, ``by`` and ``columns``.
        columns : list of str
            The columns of scores, one for each class.
        classes : list
            The classes, in the order of ``columns``.
        by : str
            The column whose values are the groups.
        weights : array of shape (classes,), optional
            What each class's score is multiplied by before the highest is taken.

        Returns
        -------
        DataFrame
            The ``predicted`` class and the scores, with one row for each group.

        Examples
        --------
        >>> rows = pd.DataFrame({"no": [0.9, 0.7], "yes": [0.1, 0.3], "predicted": ["no", "yes"]})
        >>> pool = Question("row", "yes", "highest").pool
        >>> pool(rows.assign(group=7), ["no", "yes"], ["no", "yes"]).to_dict("records")
        [{'predicted': 'yes', 'no': 0.7, 'yes': 0.3}]
        """
        rows = rows.reset_index(drop=True)
        if self.pooling == "highest":
            return _most_suspicious(rows, columns, classes, by, self.ranks(classes))
        return _mean(rows, columns, classes, by, weights)

    def pooling_rule(self, group: str = "group") -> str:
        """Say by what a group is judged.

        Parameters
        ----------
        group : str
            The word for a group, such as ``"patient"``.

        Returns
        -------
        str
            A phrase, such as ``their most suspicious lesion``.
        """
        its = "their" if group == "patient" else "its"
        if self.pooling == "mean":
            return f"the mean of {its} {self.unit}s"
        if self.positive:
            return f"{its} {self.unit} that is most likely {in_a_sentence(self.positive)}"
        return f"{its} most suspicious {self.unit}"

    def describe(self, group: str = "group") -> str:
        """Say in plain sentences which class is to be found, and how a group is judged.

        Parameters
        ----------
        group : str
            The word for a group, such as ``"patient"``.

        Returns
        -------
        str
            One or two sentences.
        """
        pooling = f"A {group} is judged by {self.pooling_rule(group)}."
        if self.positive:
            return f"The class to find is {in_a_sentence(self.positive)}. {pooling}"
        if self.order:
            return (
                f"From least to most suspicious, the classes are {listing(self.order)}. {pooling}"
            )
        return pooling


def usual_order(classes: Iterable[Any]) -> Order | None:
    """The classes in order, if all are whole names of one of the `USUAL_ORDERS`, in any case.

    >>> usual_order(["Malignant", "normal"]), usual_order(["malignant", "not malignant"])
    (('normal', 'Malignant'), None)
    """
    names = [str(name) for name in classes]
    by_key = {plain_name(name).casefold(): name for name in names}
    for usual in USUAL_ORDERS:
        if len(by_key) == len(names) > 1 and set(by_key) <= set(usual):
            return tuple(by_key[key] for key in usual if key in by_key)
    return None


def stated_order(
    classes: Iterable[Any], order: str | Iterable[Any] | None, positive: Any = None
) -> Order | None:
    """The order that the user gave for these classes, as a list or by the one to find of two."""
    by_key = {plain_name(name): str(name) for name in classes}
    if order is not None and positive is not None:
        raise ValueError(f"give {option('classes')} or {option('positive')}, not both")
    if positive is not None and len(by_key) == 2:
        order = [*(key for key in by_key if key != plain_name(positive)), positive]
    if order is None:
        return None
    if isinstance(order, set | frozenset) or (isinstance(order, str) and order != NO_ORDER):
        raise ValueError(f"{option('classes')} takes a list in their order, or {NO_ORDER!r}")
    keys = [plain_name(name) for name in as_list(order)]
    if keys == [NO_ORDER]:
        return ()
    if sorted(keys) != sorted(by_key):
        given = option("classes") if positive is None else option("positive")
        known = listing(map(repr, by_key.values()))
        wanted = "list each class once" if positive is None else "name one of the classes"
        raise ValueError(f"{given} must {wanted}. They are spelled {known}")
    return tuple(by_key[key] for key in keys)


def plain_name(label: Any) -> str:
    """A class's name, in which 1.0 is ``1``, as a table's is read."""
    whole, _, decimals = str(label).partition(".")
    return whole if whole.lstrip("-").isdecimal() and decimals == "0" else str(label)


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


def _most_suspicious(
    rows: pd.DataFrame, columns: list[str], classes: Sequence[Any], by: str, ranks: np.ndarray
) -> pd.DataFrame:
    """Each group's row with the worst answer, and then the highest score for the worst class."""
    rank_of_answer = ranks[pd.Index(classes).get_indexer(rows["predicted"].to_numpy())]
    score_of_worst = rows[columns].to_numpy(float)[:, ranks == ranks.max()].max(axis=1)
    worst_first = rows.iloc[np.lexsort((-score_of_worst, -rank_of_answer))]
    worst = worst_first.drop_duplicates(by).set_index(by)
    return worst.loc[rows[by].unique(), ["predicted", *columns]]


def _mean(
    rows: pd.DataFrame, columns: list[str], classes: Sequence[Any], by: str, weights: Any
) -> pd.DataFrame:
    """Each group's mean scores, and the class that they give."""
    deciding = rows[columns].to_numpy(float) * weights
    answers = rows["predicted"].to_numpy()
    folds = rows.get("fold", np.zeros(len(rows)))  # Each has a threshold of its own.
    for places in rows.groupby(folds).indices.values():
        deciding[places] = deciding_scores(deciding[places], answers[places], classes)
    means = pd.DataFrame(deciding).groupby(rows[by], sort=False).mean().to_numpy()
    pooled = rows.groupby(by, sort=False)[columns].mean()
    pooled.insert(0, "predicted", np.asarray(classes)[means.argmax(axis=1)])
    return pooled
