"""Looking through a dataset for whatever would make a score too good to be true."""

import textwrap
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases, as_cases, as_labelled, with_groups
from featurekit._core.cache import Memory
from featurekit._core.grouping import joined
from featurekit._core.lesions import as_lesions, unit_of
from featurekit.datasets import Dataset, FeatureTable, Fingerprints, as_images, infer_groups
from featurekit.evaluation._audit.checks import Finding, Survey, findings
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
    findings : list of Finding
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
    findings: list[Finding] = field(default_factory=list)
    unit: str = "row"

    @property
    def warnings(self) -> list[str]:
        """The messages of the findings that can inflate a score."""
        return [finding.message for finding in self.findings if finding.level == "warning"]

    def to_dict(self) -> dict[str, Any]:
        """Every attribute, as plain values that JSON can hold."""
        return asdict(self)

    def __str__(self) -> str:
        parts = [
            f"{self.n_images:,} {self.unit}s in {self.n_groups:,} groups ({self.group_source})"
        ]
        if self.classes:
            table = pd.DataFrame.from_dict(self.classes, orient="index")
            parts.append(
                table.rename(
                    columns={"no_lungs": "no lungs", "slices": f"{self.unit}s"}
                ).to_string()
            )
        if self.shortcuts:
            scores = [f"{k} {v['balanced_accuracy']:.0%}" for k, v in self.shortcuts.items()]
            parts.append(
                f"Balanced accuracy from one trait alone: {', '.join(scores)} "
                f"(chance {1 / len(self.classes):.0%})"
            )
        lines = [f"{found.level.capitalize()}: {found.message}" for found in self.findings]
        wrapped = [textwrap.fill(line, 96, subsequent_indent="  ") for line in lines]
        return "\n\n".join([*parts, "\n".join(wrapped) or "Nothing to report."])


def audit(data: Dataset | FeatureTable, *, groups: Any = None, memory: Memory = None) -> Audit:
    """Check a dataset for duplicates, leaks across its split, failed segmentations and shortcuts.

    Parameters
    ----------
    data : Dataset or FeatureTable
        Without labels, the checks that need them are left out. A table is checked for single
        columns that give the class away.
    groups : array of shape (n,), optional
        The patient or scan of each slice. By default ``data.groups``, or else ``infer_groups``.
    memory : path, joblib.Memory or None
        Where to cache thumbnails, masks and inferred groups.

    Examples
    --------
    >>> from featurekit.datasets import make_phantoms
    >>> data = make_phantoms(6, 2, size=96)
    >>> audit(data).warnings
    []
    >>> audit(data.subset([0, 0, 1])).exact_duplicates
    1
    """
    if isinstance(data, FeatureTable):
        return audit_table(with_groups(as_labelled(data, groups=groups), memory))
    if not isinstance(data, Dataset):
        raise ValueError(f"expected a Dataset, got {type(data).__name__}: pass load_images(path)")
    images = as_images(data.images)
    cases = as_cases(data, groups=groups)
    groups, source = cases.groups, cases.group_source or "given"
    if groups is None:
        groups, source = infer_groups(images, memory=memory), "inferred"
    if pd.isna(groups).any():
        raise ValueError(f"groups has no value in row {pd.isna(groups).argmax()}: give one each")

    prints, unit = Fingerprints.of(images, memory), unit_of(images)
    pairs, copies = prints.lookalikes()
    groups = pd.factorize(groups)[0]
    survey = Survey(
        data=data,
        unit=unit,
        groups=groups,
        group_noun="inferred group" if source == "inferred" else "group",
        pictures=prints.index,
        copies=copies,
        lookalikes=pairs,
        shapes=prints.records["shape"][prints.index],
        formats=np.array([_format(path) for path in data.paths]),
        found=None if unit == "lesion" else LungSegmenter(memory=memory).found(images),
    )
    classes, shortcuts = {}, {}
    if data.labels is not None:
        for name in np.unique(data.labels):
            rows = data.labels == name
            classes[str(name)] = {
                "slices": int(rows.sum()),
                "distinct": len(np.unique(prints.index[rows])),
                "groups": len(np.unique(groups[rows])),
            }
            if survey.found is not None:
                classes[str(name)]["no_lungs"] = int(np.sum(~survey.found[rows]))
        traits = _traits(survey, prints)
        units = joined(groups, copies)
        scores = {k: shortcut_score(trait, data.labels, units) for k, trait in traits.items()}
        shortcuts = {name: score for name, score in scores.items() if score}
    return Audit(
        n_images=len(images),
        n_groups=int(groups.max()) + 1,
        group_source=source,
        exact_duplicates=len(images) - len(prints.records),
        near_duplicates=len(prints.records) - len(np.unique(copies)),
        no_lungs=None if survey.found is None else int(np.sum(~survey.found)),
        unit=unit,
        classes=classes,
        shortcuts=shortcuts,
        findings=findings(survey, shortcuts),
    )


def _traits(survey: Survey, prints: Fingerprints) -> dict[str, np.ndarray]:
    """What should say nothing about disease. A crop's grey levels do: they are its lesion's."""
    formats = np.unique(survey.formats, return_inverse=True)[1][:, None]
    if survey.unit == "lesion":
        grids = np.array([each.scan_grid for each in as_lesions(survey.data.images, "The audit")])
        return {"format": formats, "voxel_size": grids[:, 0], "extent": grids.prod(axis=1)}
    levels = [np.percentile(pixels[::2, ::2], (5, 95)) for pixels in prints.records["pixels"]]
    return {
        "size": survey.shapes,
        "format": formats,
        "intensity": prints.records["mean"][prints.index, None],
        "window": np.array(levels)[prints.index],
    }


def audit_table(cases: Cases) -> Audit:
    """The audit of a table of features, whose groups are settled."""
    return Audit(
        len(cases), len(set(cases.groups)), str(cases.group_source), findings=column_findings(cases)
    )


def _format(path: str) -> str:
    """The file's type as its name gives it. The tail of a DICOM UID is no type."""
    suffix = PurePath(str(path).lower().removesuffix(".gz")).suffix
    return {".jpeg": ".jpg", ".tiff": ".tif"}.get(suffix, suffix if suffix[1:2].isalpha() else "")
