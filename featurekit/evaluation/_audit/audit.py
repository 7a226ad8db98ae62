"""Looking through a dataset for whatever would make a score too good to be true."""

import textwrap
from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases, as_cases, as_labelled, with_groups
from featurekit._core.cache import Memory
from featurekit._core.grouping import joined
from featurekit._core.lesions import as_lesions
from featurekit._core.messages import Message, texts
from featurekit._core.text import counted
from featurekit.datasets import FeatureTable, Fingerprints, as_dataset, infer_groups
from featurekit.evaluation._audit.checks import Survey, findings
from featurekit.evaluation._audit.columns import column_findings
from featurekit.evaluation._audit.shortcuts import shortcut_score
from featurekit.preprocessing import LungSegmenter


@dataclass(frozen=True)
class Audit:
    """What ``audit`` found. Print it, or take ``to_dict``. A table has no counts of pictures.

    Attributes
    ----------
    n_images, n_groups : int
    group_source : str
        ``inferred``, ``given``, or the dataset's own source.
    exact_duplicates, near_duplicates : int
        The slices that repeat another's pixels, and the further ones that are altered copies.
    no_lungs : int
        The slices in which no lungs were found.
    classes : dict
        For each class, its ``slices``, ``distinct`` pictures, ``groups`` and ``no_lungs``.
    shortcuts : dict
        For ``size``, ``format``, ``intensity`` (the mean) and ``window`` (the 5th and 95th
        percentiles), the ``balanced_accuracy`` that it reaches alone on unseen groups, its
        ``chance`` level, the ``best_class`` it picks out, and whether it is ``beyond_chance``.
        Lesions have ``format``, ``voxel_size`` and ``extent``, that of their file in millimetres.
    findings : list of Message
        Warnings first.
    unit : {"slice", "lesion", "row"}
    """

    n_images: int
    n_groups: int
    group_source: str
    exact_duplicates: int | None = None
    near_duplicates: int | None = None
    no_lungs: int | None = None
    classes: dict[str, dict[str, int]] = field(default_factory=dict)
    shortcuts: dict[str, dict[str, Any]] = field(default_factory=dict)
    findings: list[Message] = field(default_factory=list)
    unit: str = "row"

    @property
    def warnings(self) -> list[str]:
        """The texts of the findings that can inflate a score."""
        return texts(self.findings, "warning")

    def to_dict(self) -> dict[str, Any]:
        """Return every attribute as plain values that JSON can hold.

        Returns
        -------
        dict
            The attributes by name. Each finding is a dict of its fields.
        """
        return asdict(self)

    def __str__(self) -> str:
        rows = f"{self.unit}s"
        size = f"{self.n_images:,} {rows} in {self.n_groups:,} groups ({self.group_source})"
        verdict = counted(len(self.warnings), "warning") if self.warnings else "no warnings"
        lines = [textwrap.fill(str(found), 96, subsequent_indent="  ") for found in self.findings]
        parts = ["\n".join([f"{size} were audited, with {verdict}.", *lines])]
        if self.classes:
            table = pd.DataFrame.from_dict(self.classes, orient="index")
            parts.append(table.rename(columns={"no_lungs": "no lungs", "slices": rows}).to_string())
        if self.shortcuts:
            scores = ", ".join(
                f"{trait} {score['balanced_accuracy']:.0%}"
                for trait, score in self.shortcuts.items()
            )
            chance = 1 / len(self.classes)
            parts.append(f"Balanced accuracy from one trait alone: {scores} (chance {chance:.0%})")
        return "\n\n".join(parts)


def audit(data: Any, *, groups: Any = None, memory: Memory = None, **options: Any) -> Audit:
    """Check a dataset for duplicates, leaks across its split, failed segmentations and shortcuts.

    Parameters
    ----------
    data : Dataset or FeatureTable, or the path of images
        Without labels, the checks that need them are left out. A table is checked for single
        columns that give the class away.
    groups : array of shape (n,), optional
        The patient or scan of each slice. By default ``data.groups``, or else ``infer_groups``.
    memory : path, joblib.Memory or None
        Where to cache thumbnails, masks and inferred groups.
    **options
        For images that are yet to be read: those of `load_images`, and ``unit``.

    Returns
    -------
    Audit
        The counts and the findings. Print it to read them.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(6, 2, size=96)
    >>> audit(data).warnings
    []
    >>> audit(data.subset([0, 0, 1])).exact_duplicates
    1
    """
    if isinstance(data, FeatureTable) and not options:
        audited = audit_table(with_groups(as_labelled(data, groups=groups), memory))
        of_reader = [message for message in data.messages if message.level == "warning"]
        return replace(audited, findings=of_reader + audited.findings)
    data = as_dataset(data, labelled=False, memory=memory, **options)
    cases = as_cases(data, groups=groups)
    groups, group_source = cases.groups, cases.group_source or "given"
    if groups is None:
        groups, group_source = infer_groups(data.images, memory=memory), "inferred"
    if pd.isna(groups).any():
        raise ValueError(f"groups has no value in row {pd.isna(groups).argmax()}: give one each")

    fingerprints = Fingerprints.of(data.images, memory)
    lookalikes, copies = fingerprints.lookalikes()
    has_lungs = None if data.unit == "lesion" else LungSegmenter(memory=memory).found(data.images)
    survey = Survey(
        data=data,
        unit=data.unit,
        groups=pd.factorize(groups)[0],
        group_noun="inferred group" if group_source == "inferred" else "group",
        pictures=fingerprints.index,
        copies=copies,
        lookalikes=lookalikes,
        shapes=fingerprints.records["shape"][fingerprints.index],
        formats=np.array([_format(path) for path in data.paths]),
        has_lungs=has_lungs,
    )
    shortcuts = {} if data.labels is None else _score_traits(survey, fingerprints)
    n_distinct = len(fingerprints.records)
    return Audit(
        n_images=len(data),
        n_groups=int(survey.groups.max()) + 1,
        group_source=group_source,
        exact_duplicates=len(data) - n_distinct,
        near_duplicates=n_distinct - len(np.unique(copies)),
        no_lungs=None if has_lungs is None else int(np.sum(~has_lungs)),
        unit=data.unit,
        classes={} if data.labels is None else _count_classes(survey),
        shortcuts=shortcuts,
        findings=findings(survey, shortcuts),
    )


def _count_classes(survey: Survey) -> dict[str, dict[str, int]]:
    classes = {}
    for name in np.unique(survey.data.labels):
        rows = survey.data.labels == name
        counts = {
            "slices": int(rows.sum()),
            "distinct": len(np.unique(survey.pictures[rows])),
            "groups": len(np.unique(survey.groups[rows])),
        }
        if survey.has_lungs is not None:
            counts["no_lungs"] = int(np.sum(~survey.has_lungs[rows]))
        classes[str(name)] = counts
    return classes


def _score_traits(survey: Survey, fingerprints: Fingerprints) -> dict[str, dict[str, Any]]:
    """How well each trait alone tells the class, on groups that share no picture."""
    units, scores = joined(survey.groups, survey.copies), {}
    for name, values in _traits(survey, fingerprints).items():
        score = shortcut_score(values, survey.data.labels, units)
        if score:
            scores[name] = score
    return scores


def _traits(survey: Survey, fingerprints: Fingerprints) -> dict[str, np.ndarray]:
    """What should say nothing about disease. A crop's grey levels do: they are its lesion's."""
    formats = np.unique(survey.formats, return_inverse=True)[1][:, None]
    if survey.unit == "lesion":
        grids = np.array([each.scan_grid for each in as_lesions(survey.data.images, "The audit")])
        return {"format": formats, "voxel_size": grids[:, 0], "extent": grids.prod(axis=1)}
    levels = [np.percentile(pixels[::2, ::2], (5, 95)) for pixels in fingerprints.records["pixels"]]
    return {
        "size": survey.shapes,
        "format": formats,
        "intensity": fingerprints.records["mean"][fingerprints.index, None],
        "window": np.array(levels)[fingerprints.index],
    }


def audit_table(cases: Cases) -> Audit:
    """The audit of a table of features, whose groups are settled."""
    n_groups = len(set(cases.groups))
    return Audit(len(cases), n_groups, str(cases.group_source), findings=column_findings(cases))


def _format(path: str) -> str:
    """The file's type as its name gives it."""
    suffix = PurePath(str(path).lower().removesuffix(".gz")).suffix
    if not suffix[1:2].isalpha():  # The tail of a DICOM UID is no type.
        return ""
    return {".jpeg": ".jpg", ".tiff": ".tif"}.get(suffix, suffix)
