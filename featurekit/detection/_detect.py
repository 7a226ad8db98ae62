"""From whole scans to their nodules: found, outlined, measured and scored."""

import copy
import math
import os
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from featurekit._core.cache import Memory
from featurekit._core.estimators import set_memory
from featurekit._core.lesions import ArrayLesion
from featurekit._core.messages import Message, log
from featurekit._core.text import counted, listing, option
from featurekit.datasets import ListedScan, list_scans
from featurekit.detection._detector import LISTED, NoduleDetector
from featurekit.detection._examine import Examined, examine
from featurekit.detection._froc import Froc, froc_of
from featurekit.detection._marks import POINT, Marks, marks_of
from featurekit.detection._scans import each_scan
from featurekit.models import (
    MEASURES,
    ModelInputs,
    flag_columns,
    may_be_no_nodule,
    model_messages,
    predict,
)
from featurekit.persistence import load_model

NO_DIAGNOSIS = (
    "For research only: this is no diagnosis, and a scan without findings may hold a nodule."
)


@dataclass(frozen=True, eq=False, repr=False)
class Detection:
    """What `detect` found.

    Attributes
    ----------
    nodules : DataFrame
        The listed findings, each scan's likeliest first: ``path, patient, lesion``, the point,
        ``diameter_mm, volume_mm3, mean_hu``, the ``nodule_score``, the model's answer, and a
        ``flag`` with its ``flag_codes``.
    lesser : DataFrame
        The same for each scan's next few candidates.
    scans : DataFrame
        Every scan, with its ``status``, its count of ``nodules`` and a ``note``. The status is
        ``ok``, ``limited``, ``no lungs`` or ``failed``. Both other tables are indexed by its rows.
    froc : Froc or None
        With marks, how well they were found.
    messages : list of Message
        What the scores mean, and what they do not.
    examined : list
        Each scan's masks and pictures. ``examined[0].labels()`` is the first one's label image.
    """

    nodules: pd.DataFrame
    lesser: pd.DataFrame
    scans: pd.DataFrame
    froc: Froc | None
    messages: list[Message]
    examined: list[Examined]

    def save(self, folder: str | os.PathLike[str], *, images: bool = True) -> list[Path]:
        """Write nodules.csv, lesser.csv, scans.csv, masks/ and report.html into ``folder``."""
        return pkgutil.resolve_name("featurekit.report:write_detection")(
            self, folder, images=images
        )

    @property
    def notices(self) -> list[str]:
        """The text of each message."""
        return [message.text for message in self.messages]

    @property
    def summary(self) -> str:
        """One sentence on what was found, and on the scans that were not wholly searched."""
        statuses = self.scans["status"].value_counts()
        searched = statuses.get("ok", 0) + statuses.get("limited", 0)
        text = f"{counted(len(self.nodules), 'possible nodule')} in {counted(searched, 'scan')}."
        if unsearched := len(self.scans) - searched:
            text += f" Not searched: {counted(unsearched, 'scan')}."
        if limited := statuses.get("limited", 0):
            text += f" Searched with limits: {counted(limited, 'scan')}."
        return text

    def __repr__(self) -> str:
        return "\n".join([self.summary, *([repr(self.froc)] if self.froc else []), *self.notices])


def detect(
    scans: Any,
    *,
    model: Any = "lidc",
    detector: Any = None,
    marks: Any = None,
    ignore: Any = None,
    memory: Memory = None,
    n_jobs: int | None = None,
    **layout: Any,
) -> Detection:
    """Find the nodules and masses in whole scans, and outline, measure and score each.

    Parameters
    ----------
    scans : path, table, Volume, or a list of these
        A folder is searched for series and volumes. A table lists them by ``path``, perhaps with a
        ``patient``. A dict names volumes. One that cannot be used is recorded, and stops nothing.
    model : model of lesions, or its file
        It scores each finding. ``"lidc"`` ships with featurekit.
    detector : NoduleDetector, or its file
        By default the shipped one.
    marks, ignore : path or DataFrame, optional
        The true nodules, and findings that count for nothing, as for `froc`. A scan without marks
        counts as having no nodule.
    memory : path or joblib.Memory, optional
        The cache for each scan's candidates, and for features.
    n_jobs : int, optional
        Scans to work on at once, through joblib. By default, one for every four cores.
    **layout
        For tables, the ``header_row`` and ``decimal`` of `read_features`.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> chests = make_phantoms(1, 2, unit="scan")
    >>> detect(chests.scans, marks=chests.marks).froc.at(0.5)[0]
    2
    """
    model, detector = _ready(model, detector, memory)
    if ignore is not None and marks is None:
        raise ValueError(f"{option('ignore')} has no effect without {option('marks')}")
    listed = list_scans(scans, **layout)
    truth = [Marks()] * len(listed) if marks is None else marks_of(listed, marks, ignore, **layout)
    work = [(scan, detector, own) for scan, own in zip(listed, truth, strict=True)]
    examined, frames = list[Examined](), []
    for at, result in enumerate(each_scan(examine, work, n_jobs)):
        if result.note:
            log(Message("scan_status", "warning", result.note), listed[at].path)
        frames.append(_scored(result, listed[at], model).rename(index=lambda _, at=at: at))
        examined.append(result.without_patches())
    found = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
    table = pd.DataFrame([_account(*pair) for pair in zip(listed, examined, strict=True)])
    if not any(scan.series for scan in listed):
        found, table = found.drop(columns="series"), table.drop(columns="series")
    scored, doubts = (None, []) if marks is None else _against_marks(listed, examined, truth)
    messages = [*doubts, *model_messages(model), Message("no_diagnosis", "note", NO_DIAGNOSIS)]
    is_listed = (found["nodule_score"] >= LISTED).to_numpy(bool)
    return Detection(found[is_listed], found[~is_listed], table, scored, messages, examined)


def _ready(model: Any, detector: Any, memory: Memory) -> tuple[Any, NoduleDetector]:
    if isinstance(model, str | os.PathLike):
        set_memory(model := load_model(model), memory)
    inputs = ModelInputs.of(model)
    if (
        not hasattr(model, "predict")
        or isinstance(model, NoduleDetector)
        or inputs.columns
        or inputs.unit == "slice"
    ):
        raise ValueError(
            f"{option('model')} must be a model of lesions that takes no columns of a table. A "
            f"detector of your own is given as {option('detector')}"
        )
    if isinstance(detector, str | os.PathLike):
        detector = load_model(detector)
    detector = NoduleDetector.shipped() if detector is None else copy.copy(detector)
    if not isinstance(detector, NoduleDetector):
        raise ValueError(
            f"{option('detector')} must be a NoduleDetector, not a {type(detector).__name__}"
        )
    check_is_fitted(detector)
    return model, detector.set_params(memory=memory or detector.memory)


def _against_marks(
    listed: list[ListedScan], examined: list[Examined], truth: list[Marks]
) -> tuple[Froc | None, list[Message]]:
    """The FROC curve of the scans that could be read, and what to know before quoting it."""
    read = [at for at, each in enumerate(examined) if each.status != "failed"]
    counts, doubts = [len(own.nodules) for own in truth], []
    n_scored = sum(counts[at] for at in read)
    if len(read) < len(listed):
        text = (
            f"The FROC curve leaves out {counted(len(listed) - len(read), 'scan')} that failed, "
            f"with {counted(sum(counts) - n_scored, 'marked nodule')}."
        )
        doubts.append(Message("froc_leaves_out_scans", "warning", text))
    empty = [at for at in read if examined[at].empty_marks]
    if empty:
        text = (
            f"Check the marks of {listing((listed[at].patient for at in empty), 5)}. In "
            f"{listed[empty[0]].patient}: {examined[empty[0]].empty_marks}"
        )
        doubts.append(Message("marks_miss", "warning", text))
    if not n_scored:
        return None, doubts
    return froc_of([examined[at].candidates for at in read], [truth[at] for at in read]), doubts


def _scored(result: Examined, scan: ListedScan, model: Any) -> pd.DataFrame:
    """A row for each finding, with what `predict` says of it under its mask."""
    findings = result.findings
    rows = pd.DataFrame([each.point.round(2) for each in findings], columns=POINT)
    names = {"path": scan.path, "series": scan.series, "patient": scan.patient}
    rows = pd.DataFrame(names | {"lesion": rows.index + 1}, rows.index).join(rows)
    scores = [math.floor(each.score * 1000) / 1000 for each in findings]
    if not findings:
        probabilities = [f"probability_{name}" for name in model.classes_]
        columns = [*rows, *MEASURES, "nodule_score", *probabilities, *flag_columns([])]
        return rows.reindex(columns=columns)
    prediction = predict(model, [ArrayLesion(each.patch) for each in findings if each.patch])
    answers = prediction.rows.drop(columns=["path", "slice", "group", "diameter_from"]).round(4)
    answers.insert(len(MEASURES), "nodule_score", scores)
    flags = [
        [may_be_no_nodule(), *of_model] if finding.is_doubtful else of_model
        for finding, of_model in zip(findings, prediction.flags, strict=True)
    ]
    return rows.join(answers.assign(**flag_columns(flags)))


def _account(scan: ListedScan, result: Examined) -> dict[str, Any]:
    was_searched = result.status in ("ok", "limited")
    count = sum(each.score >= LISTED for each in result.findings) if was_searched else pd.NA
    names = {"path": scan.path, "series": scan.series, "patient": scan.patient}
    return names | {"status": result.status, "nodules": count, "note": result.note}
