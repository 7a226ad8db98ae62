"""From a model's answers for rows to one for each patient or scan."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._core.question import Question
from featurekit._core.text import listing
from featurekit.models._novelty import NO_LUNGS


@dataclass(frozen=True, eq=False)
class Pooling:
    """A model's ``question``, and the ``columns`` and ``weights`` of its ``classes``."""

    question: Question
    classes: np.ndarray
    columns: list[str]
    weights: Any
    of_images: bool

    def table(self, rows: pd.DataFrame, by: str) -> pd.DataFrame:
        """One row for each value of ``by``. It is flagged if any of its own rows is."""
        grouped, unit = rows.groupby(by, sort=False), self.question.unit
        table = pd.DataFrame({f"{unit}s": grouped.size()})
        table["flagged"] = (rows["flag"] != "").groupby(rows[by]).sum()
        table = table.join(self.answers(rows, by))
        if "threshold" in rows:
            table["threshold"] = grouped["threshold"].first()
        table["flag"] = grouped["flag"].agg(self._flag)
        if unit != "slice" and self.question.pooling == "mean":
            doubts = self._overruled(rows, table["predicted"], by)
            table["flag"] = (doubts + " | " + table["flag"]).str.strip(" |")
        if by != "group":
            table.insert(0, "group", grouped["group"].first())
        if self.of_images:
            table["folders"] = grouped["path"].agg(_folders)
        return table.reset_index(names=by)

    def answers(self, rows: pd.DataFrame, by: str) -> pd.DataFrame:
        """Slices without lungs have no say. Other flagged rows count unless they would reassure."""
        options = self.columns, self.classes.tolist(), by, self.weights
        if "flag" not in rows:
            return self.question.pool(rows, *options)
        rows = _without(rows, rows["flag"] == NO_LUNGS, by)
        parts = [rows]
        if self.question.ranks(self.classes).any():
            parts.append(_without(rows, rows["flag"] != "", by))
        answers = pd.concat(self.question.pool(part, *options) for part in parts)
        worse = replace(self.question, pooling="highest")
        return worse.pool(answers.reset_index(names=by), *options)

    def _overruled(self, rows: pd.DataFrame, answers: pd.Series, by: str) -> pd.Series:
        """A flag wherever a mean may have hidden the row that matters."""
        ranks = dict(zip(self.classes, self.question.ranks(self.classes), strict=True))
        if any(ranks.values()):
            is_hidden = rows["predicted"].map(ranks).groupby(rows[by]).max()[
                answers.index
            ] > answers.map(ranks)
            doubt = "the mean overrules a worse row: if rows are lesions, add a column lesion"
        else:
            is_hidden = rows.groupby(by, sort=False)["predicted"].nunique() > 1
            doubt = f"its {self.question.unit}s differ in class, and nothing says which is worse"
        return is_hidden.map({True: doubt, False: ""})

    def _flag(self, flags: pd.Series) -> str:
        reasons = flags[flags != ""]
        text = listing(reasons.value_counts().index, 2, " | ")
        if not text or len(flags) == 1:
            return text
        return f"{len(reasons):,} of {len(flags):,} {self.question.unit}s: {text}"


def _folders(paths: pd.Series) -> str:
    """Where a group's files lie, so that its neutral id can be joined to the user's records."""
    folders = (path if path.is_dir() else path.parent for path in map(Path, paths.unique()))
    return "; ".join(dict.fromkeys(map(str, folders)))


def _without(rows: pd.DataFrame, unwanted: pd.Series, by: str) -> pd.DataFrame:
    """Less those rows, wherever their group has others."""
    return rows[~unwanted | unwanted.groupby(rows[by]).transform("all")]
