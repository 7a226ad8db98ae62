"""From whole scans to their nodules: found, outlined, measured and scored."""

import copy
import math
import os
import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from featurekit._core.cache import Memory
from featurekit._core.devices import NO_MEMORY, suppress_out_of_memory
from featurekit._core.estimators import set_memory
from featurekit._core.lesions import POINT, ArrayLesion
from featurekit._core.messages import Message, collecting, log
from featurekit._core.text import counted, listing, option
from featurekit.datasets import ListedScan, list_scans
from featurekit.detection._detector import NoduleDetector
from featurekit.detection._examine import Examined, examine
from featurekit.detection._findings import Finding
from featurekit.detection._froc import Froc, froc_of
from featurekit.detection._marks import Marks, marks_of
from featurekit.detection._scans import each_scan
from featurekit.detection._studies import Study, studies_of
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
        the columns of `lesion_measures`, the ``nodule_score``, the ``side`` and the
        ``slice``, the model's answer, and a ``flag`` with its ``flag_codes``. With a mask of lobes,
        ``lobe`` has the label that it gives.
    lesser : DataFrame
        The same for each scan's next few candidates.
    scans : DataFrame
        Every scan, with its ``status``, its count of ``nodules`` and of the ``flagged`` among them,
        its ``searched_litres`` and a ``note``. The status is ``ok``, ``limited``, ``no lungs`` or
        ``failed``. Both other tables are indexed by its rows.
    froc : Froc or None
        With marks, how well they were found.
    messages : list of Message
        What the scores mean, and what they do not.
    examined : list
        Each scan's masks and pictures. ``examined[0].labels()`` is the first one's label image,
        and ``examined[0].lungs()`` that of its lungs.
    listed : list
        Each scan as `list_scans` gives it. Of a study, it is the series that was searched.
    """

    nodules: pd.DataFrame
    lesser: pd.DataFrame
    scans: pd.DataFrame
    froc: Froc | None
    messages: list[Message]
    examined: list[Examined]
    listed: list[ListedScan]

    def save(self, folder: str | os.PathLike[str], *, images: bool = True) -> list[Path]:
        """Write nodules.csv, lesser.csv, scans.csv, masks/ and report.html.

        Parameters
        ----------
        folder : path
            Where to write them.
        images : bool
            Whether the report shows pictures of the scans.

        Returns
        -------
        list of Path
            The files that were written.
        """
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
        counts = {
            "Flagged": ((self.nodules["flag"] != "").sum(), "finding"),
            "Not searched": (len(self.scans) - searched, "scan"),
            "Searched with limits": (statuses.get("limited", 0), "scan"),
        }
        for what, (count, noun) in counts.items():
            if count:
                text += f" {what}: {counted(count, noun)}."
        return text

    def __repr__(self) -> str:
        return "\n".join([self.summary, *([repr(self.froc)] if self.froc else []), *self.notices])


def detect(
    scans: Any,
    *,
    model: Any = "lidc",
    detector: Any = None,
    lungs: Any = None,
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
        Of a study's several series in a folder, the best is searched.
    model : model of lesions, or its file
        It scores each finding. ``"lidc"`` ships with featurekit.
    detector : NoduleDetector, or its file
        By default the shipped one.
    lungs : path or Volume, optional
        Another tool's mask of the lungs or their lobes, to search in place of `find_lungs`'s. For
        several scans it is a folder, in which each mask is named as its scan's file or folder is.
    marks, ignore : path or DataFrame, optional
        The true nodules, and findings that count for nothing, as for `froc`. A scan without marks
        counts as having no nodule.
    memory : path or joblib.Memory, optional
        The cache for each scan's candidates, and for features.
    n_jobs : int, optional
        Scans to work on at once, through joblib. By default, one for every four cores.
    **layout
        For tables, the ``header_row`` and ``decimal`` of `read_features`.

    Returns
    -------
    Detection
        Its ``nodules`` has a row for each finding. Its ``save`` writes the report.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> chests = make_phantoms(1, 2, unit="scan")
    >>> detect(chests.scans, marks=chests.marks).froc.at(0.5)[0]
    2
    """
    model, detector = ready(model, detector, memory)
    if ignore is not None and marks is None:
        raise ValueError(f"{option('ignore')} has no effect without {option('marks')}")
    every_series = list_scans(scans, **layout)
    with collecting(quiet=False) as messages:
        truth = None if marks is None else marks_of(every_series, marks, ignore, **layout)
    studies = studies_of(every_series, truth, lungs)
    found = detection_of(studies, model, detector, n_jobs)
    curve = None
    if marks is not None:
        chosen = zip(studies, found.examined, strict=True)
        own_marks = [study.choices[examined.choice].marks for study, examined in chosen]
        curve, doubts = _against_marks(found.listed, found.examined, own_marks)
        messages += doubts
    return replace(found, froc=curve, messages=[*messages, *found.messages])


def detection_of(
    studies: list[Study], model: Any, detector: NoduleDetector, n_jobs: int | None
) -> Detection:
    """Examine each study, and score its findings."""
    searched, examined, frames = [], list[Examined](), []
    results = each_scan(examine, [(study, detector) for study in studies], n_jobs)
    for at, (study, result) in enumerate(zip(studies, results, strict=True)):
        searched.append(study.choices[result.choice])
        result, rows = _with_scores(result, searched[-1].listed, model)
        if result.note:
            log(Message("scan_status", "warning", result.note), searched[-1].listed.path)
        frames.append(rows.set_axis([at] * len(rows)))
        examined.append(result.without_patches())

    listed = [series.listed for series in searched]
    found = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
    table = pd.DataFrame(map(_account, studies, examined, frames))
    table = table.astype({"nodules": "Int64", "flagged": "Int64"})
    if not any(scan.series for scan in listed):
        found, table = found.drop(columns="series"), table.drop(columns="series")
    if not found["lobe"].any():
        found = found.drop(columns="lobe")
    messages = [*model_messages(model), Message("no_diagnosis", "note", NO_DIAGNOSIS)]
    is_listed = found.pop("is_listed").to_numpy(bool)
    return Detection(found[is_listed], found[~is_listed], table, None, messages, examined, listed)


def ready(model: Any, detector: Any, memory: Memory) -> tuple[Any, NoduleDetector]:
    """The model and the detector, read from any files and checked."""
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
    return model, as_detector(detector, memory)


def as_detector(detector: Any, memory: Memory = None) -> NoduleDetector:
    """Get the detector that an argument stands for.

    Parameters
    ----------
    detector : NoduleDetector, path or None
        A fitted detector, or its file. None is the shipped one.
    memory : path or joblib.Memory, optional
        A cache for it to use.

    Returns
    -------
    NoduleDetector
        A fitted copy.
    """
    if isinstance(detector, str | os.PathLike):
        detector = load_model(detector)
    detector = NoduleDetector.shipped() if detector is None else copy.copy(detector)
    if not isinstance(detector, NoduleDetector):
        raise ValueError(
            f"{option('detector')} must be a NoduleDetector, not a {type(detector).__name__}"
        )
    check_is_fitted(detector)
    detector.check_weights()
    return detector.set_params(memory=memory or detector.memory)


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


def _with_scores(result: Examined, scan: ListedScan, model: Any) -> tuple[Examined, pd.DataFrame]:
    with suppress_out_of_memory():
        return result, _scored(result, scan, model)
    failed = Examined("failed", NO_MEMORY, result.choice)
    return failed, _scored(failed, scan, model)


def _scored(result: Examined, scan: ListedScan, model: Any) -> pd.DataFrame:
    """A row for each finding, with what `predict` says of it under its mask."""
    findings = result.findings
    rows = pd.DataFrame([each.point.round(2) for each in findings], columns=POINT)
    names = {"path": scan.path, "series": scan.series, "patient": scan.patient}
    rows = pd.DataFrame(names | {"lesion": rows.index + 1}, rows.index).join(rows)
    found = pd.DataFrame(
        {
            "nodule_score": [np.floor(each.score * 1000) / 1000 for each in findings],
            "side": [each.side for each in findings],
            "lobe": [each.lobe for each in findings],
            "slice": [scan.slice_at(each.point)[0] for each in findings],
            "is_listed": [each.is_listed for each in findings],
        }
    )
    if not findings:
        probabilities = [f"probability_{name}" for name in model.classes_]
        columns = [*rows, *MEASURES, *found, *probabilities, *flag_columns([])]
        return rows.reindex(columns=columns)
    prediction = predict(model, [ArrayLesion(each.patch) for each in findings if each.patch])
    answers = prediction.rows.drop(columns=["path", "slice", "group", "diameter_from"]).round(4)
    measures, answers = answers[list(MEASURES)], answers.drop(columns=list(MEASURES))
    flags = [
        [*_doubts(finding), *of_model]
        for finding, of_model in zip(findings, prediction.flags, strict=True)
    ]
    return rows.join([measures, found, answers.assign(**flag_columns(flags))])


def _doubts(finding: Finding) -> Iterator[Message]:
    if finding.is_doubtful:
        yield may_be_no_nodule()
    if finding.patch and finding.patch.is_cut_off():
        yield Message("cut_off", "warning", "it reaches the edge of the scan, so it may be larger")


def _account(study: Study, result: Examined, findings: pd.DataFrame) -> dict[str, Any]:
    """A scan's row in the table of scans."""
    scan, was_searched = study.choices[result.choice].listed, result.status in ("ok", "limited")
    flags = findings["flag"][findings["is_listed"].to_numpy(bool)]
    notes = [result.note]
    if study.n_series > 1 and was_searched:
        which = "this one" if math.isnan(scan.series_number) else f"series {scan.series_number:.0f}"
        notes.append(f"of the {study.n_series} series of its study, {which} was searched")
    return {
        "path": scan.path,
        "series": scan.series,
        "patient": scan.patient,
        "status": result.status,
        "nodules": len(flags) if was_searched else pd.NA,
        "flagged": (flags != "").sum() if was_searched else pd.NA,
        "searched_litres": result.searched_litres,
        "note": "; ".join(filter(None, notes)),
    }
