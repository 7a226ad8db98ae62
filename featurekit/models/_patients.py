"""From a model's answers for rows to one for each patient or scan."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.messages import Message
from featurekit._core.question import Question
from featurekit.models._flags import NO_LUNGS, Flags, flag, flag_columns, has_flag, in_words


@dataclass(frozen=True, eq=False)
class Pooling:
    """How a model's rows are pooled.

    Attributes
    ----------
    question : Question
    classes : ndarray
    columns : list of str
        Those that hold each class's score or probability.
    weights : number, or one for each class
        By which the model weighs those before it chooses a label.
    """

    question: Question
    classes: np.ndarray
    columns: list[str]
    weights: Any = 1

    def answers(self, rows: pd.DataFrame, by: str) -> pd.DataFrame:
        """Give one answer for each group of rows.

        Slices without lungs have no say. Other flagged rows count, unless they would reassure.

        Parameters
        ----------
        rows : DataFrame
            Each row's ``predicted`` class, its scores and any ``flag``.
        by : str
            The column whose values are the groups.

        Returns
        -------
        DataFrame
            The class and the scores, with one row for each group.
        """
        if "flag" not in rows:
            return self._pool(self.question, rows, by)
        rows = _without(rows, has_flag(rows, NO_LUNGS), by)
        candidates = [self._pool(self.question, rows, by)]
        if self.question.ranks(self.classes).any():
            candidates.append(self._pool(self.question, _without(rows, rows["flag"] != "", by), by))
        take_the_worse = replace(self.question, pooling="highest")
        return self._pool(take_the_worse, pd.concat(candidates).reset_index(names=by), by)

    def table(self, rows: pd.DataFrame, flags: Flags, by: str, of_images: bool) -> pd.DataFrame:
        """Give each group's answer, with its counts and flags.

        Parameters
        ----------
        rows, by
            As for `answers`.
        flags : list of list of Message
            The flags of each row, by its index.
        of_images : bool
            Whether the rows are images, as opposed to rows of a table.

        Returns
        -------
        DataFrame
            One row for each group.
        """
        grouped = rows.groupby(by, sort=False)
        table = pd.DataFrame({f"{self.question.unit}s": grouped.size()})
        table["flagged"] = (rows["flag"] != "").groupby(rows[by]).sum()
        table = table.join(self.answers(rows, by))
        if "threshold" in rows:
            table["threshold"] = grouped["threshold"].first()

        answers, rows_of = rows["predicted"].to_dict(), grouped.groups
        pooled_flags = [
            self._doubt_of_mean([answers[row] for row in rows_of[name]], answer)
            + self._flags_of_rows([flags[row] for row in rows_of[name]])
            for name, answer in table["predicted"].items()
        ]
        table = table.assign(**flag_columns(pooled_flags))
        if by != "group":
            table.insert(0, "group", grouped["group"].first())
        if of_images:
            table["folders"] = grouped["path"].agg(_folders)
        return table.reset_index(names=by)

    def _pool(self, question: Question, rows: pd.DataFrame, by: str) -> pd.DataFrame:
        return question.pool(rows, self.columns, self.classes.tolist(), by, self.weights)

    def _doubt_of_mean(self, of_rows: list[Any], of_group: Any) -> list[Message]:
        """A flag if a mean may have hidden the row that matters."""
        unit = self.question.unit
        if unit == "slice" or self.question.pooling != "mean" or len(set(of_rows)) == 1:
            return []
        if not self.question.ranks(self.classes).any():
            return [flag("rows_differ", f"its {unit}s differ in class, and none is known as worse")]
        if self.question.ranks(of_rows).max() > self.question.ranks([of_group])[0]:
            text = "the mean overrules a worse row: if rows are lesions, add a column lesion"
            return [flag("mean_hides_row", text)]
        return []

    def _flags_of_rows(self, flags: Flags) -> list[Message]:
        """For each code among a group's rows: how many have it, and what it says of the first."""
        if len(flags) == 1:
            return flags[0]
        pooled = []
        for code in dict.fromkeys(message.code for of_row in flags for message in of_row):
            by_row = [[message for message in of_row if message.code == code] for of_row in flags]
            flagged = [of_row for of_row in by_row if of_row]
            share = f"{len(flagged):,} of {len(flags):,} {self.question.unit}s"
            pooled.append(flag(code, f"{share}: {in_words(flagged[0])}"))
        return pooled


def _folders(paths: pd.Series) -> str:
    """Where a group's files lie, so that its neutral id can be joined to the user's records."""
    folders = (path if path.is_dir() else path.parent for path in map(Path, paths.unique()))
    return "; ".join(dict.fromkeys(map(str, folders)))


def _without(rows: pd.DataFrame, is_unwanted: pd.Series, by: str) -> pd.DataFrame:
    """Less the unwanted rows, wherever their group has others."""
    has_no_others = is_unwanted.groupby(rows[by]).transform("all")
    return rows[~is_unwanted | has_no_others]
