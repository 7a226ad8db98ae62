"""Flags: messages on single rows. And what any model must say of a lesion, beside its answer."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from featurekit._core.cells import as_texts
from featurekit._core.lesions import DIAMETER, BaseLesion
from featurekit._core.messages import Message
from featurekit._core.presence import NOTHING_THERE
from featurekit._core.text import counted, listing
from featurekit.preprocessing import NO_NODULE, measure

Flags: TypeAlias = list[list[Message]]  # Those of each row.

NO_LUNGS = "no_lungs"
_NO_NODULE = "no_nodule"
_MOST_TOLD = 4  # Of one row's flags.
_SMALLEST_MM = 3  # The least that counts as a nodule.
# A stated diameter disagrees with the image beyond both of these. A radius is off by a factor of 2.
_OTHER_FACTOR, _OTHER_MM = 1.6, 2
_ROUNDING_MM = 0.15  # Of a diameter that `detect` wrote.


def flag(code: str, text: str) -> Message:
    """A warning about one row. Its text is a clause, since several may share a table's cell."""
    return Message(code, "warning", text)


def in_words(flags: Sequence[Message]) -> str:
    """One row's flags as one text."""
    told = ". Also, ".join(message.text for message in flags[:_MOST_TOLD])
    return told if len(flags) <= _MOST_TOLD else f"{told}, and {len(flags) - _MOST_TOLD} more"


def flag_columns(flags: Flags) -> dict[str, list[str]]:
    """Turn each row's flags into two columns of a table.

    Parameters
    ----------
    flags : list of list of Message
        The flags of each row.

    Returns
    -------
    dict
        ``flag`` has the words, for people. ``flag_codes`` has the codes, with spaces between them.
    """
    codes = [" ".join(dict.fromkeys(message.code for message in of_row)) for of_row in flags]
    return {"flag": list(map(in_words, flags)), "flag_codes": codes}


def has_flag(rows: pd.DataFrame, code: str) -> pd.Series:
    """For each row of a table, whether its ``flag_codes`` hold this one."""
    if "flag_codes" not in rows:
        return pd.Series(False, rows.index)
    return as_texts(rows["flag_codes"]).str.split().map(lambda codes: code in codes).astype(bool)


def may_be_no_nodule() -> Message:
    """Make the flag of a point or a finding that may lie on the heart, a vessel or the chest wall.

    Returns
    -------
    Message
        The flag.
    """
    return flag(_NO_NODULE, NO_NODULE)


def lesion_flags(
    lesions: Sequence[BaseLesion], rows: pd.DataFrame, novelty: Flags, outliner: str
) -> Flags:
    """Find the reasons to doubt each lesion's answer.

    Parameters
    ----------
    lesions : list of Lesion
        The lesions.
    rows : DataFrame
        Their rows of the manifest, which `detect` may have flagged.
    novelty : list of list of Message
        How each is unlike the model's own, as from `NoveltyCheck.messages`.
    outliner : str
        The name of the outliner that the model uses.

    Returns
    -------
    list of list of Message
        For each lesion, the doubts about its place and its stated size, and then its ``novelty``.
    """
    flags = []
    for lesion, was_doubted, unusual in zip(lesions, _doubted(rows), novelty, strict=True):
        if lesion.shows_nothing:
            flags.append([flag("nothing_there", NOTHING_THERE)])
        else:
            flags.append([*_doubts(lesion, was_doubted, outliner), *unusual])
    return flags


def _doubted(rows: pd.DataFrame) -> pd.Series:
    """The rows that `detect` flagged as perhaps no nodule, unless the user has cleared the flag."""
    words = as_texts(rows["flag"]) if "flag" in rows else pd.Series("", rows.index)
    if "flag_codes" not in rows:  # The tables of 0.3 had only words.
        return words.str.contains("this may be no nodule", regex=False)
    return has_flag(rows, _NO_NODULE) & (words != "")


def _doubts(lesion: BaseLesion, was_doubted: bool, outliner: str) -> Iterator[Message]:
    measured = measure(lesion, outliner)
    if measured.is_doubtful or (lesion.has_mask and was_doubted):
        yield may_be_no_nodule()
    if lesion.is_point_overruled:
        yield flag("point_overruled", "its point lies outside its mask, and the mask was used")
    if lesion.has_mask and _is_speck(lesion):
        text = f"its mask is only {measured.diameter_mm:.1f} mm across, too small to be judged"
        yield flag("tiny_mask", text)

    smaller, larger = np.sort([lesion.diameter_mm, measured.diameter_mm])  # NaN comes last.
    if larger > _OTHER_FACTOR * smaller and larger - smaller > _OTHER_MM:
        stated = f"{DIAMETER} is {lesion.diameter_mm:g}"
        if lesion.has_mask:
            text = f"{stated}, but its mask measures {measured.diameter_mm:.0f} and was used"
            yield flag("diameter_overruled", text)
        else:
            text = f"{stated}, but its outline measures {measured.diameter_mm:.0f}"
            yield flag("diameter_disagrees", text)


def _is_speck(lesion: BaseLesion) -> bool:
    if measure(lesion).diameter_mm < _SMALLEST_MM:
        return True
    return np.count_nonzero(np.asarray(lesion.patch().mask)) == 1  # Coarse voxels are wider.


def overruled_diameters(lesions: Sequence[BaseLesion], used: Iterable[float]) -> list[Message]:
    """Warn if a mask's diameter was used where the user had stated another.

    Parameters
    ----------
    lesions : list of Lesion
        The lesions, with any stated diameters.
    used : iterable of float
        The diameter that was used for each, in millimetres.

    Returns
    -------
    list of Message
        One warning for all such lesions, or none.
    """
    rows = [
        row
        for row, (lesion, diameter) in enumerate(zip(lesions, used, strict=True))
        if lesion.has_mask and abs(lesion.diameter_mm - diameter) > _ROUNDING_MM
    ]
    if not rows:
        return []
    examples = listing((f"{lesions[row].diameter_mm:g}" for row in rows), 3)
    text = (
        f"For {counted(len(rows), 'lesion')}, the mask overrules another {DIAMETER} ({examples}). "
        "To use your own diameter, clear that row's mask, and give it a point."
    )
    return [Message("diameter_overruled", "warning", text, rows)]
