"""Which slices belong to one patient, and their order within a series."""

import hashlib
import hmac
import logging
import secrets
from collections import defaultdict
from dataclasses import replace
from math import inf, isnan

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined
from featurekit._core.images import Images
from featurekit.datasets._similarity.groups import infer_groups
from featurekit.datasets._sources.finder import Found

logger = logging.getLogger("featurekit")

_KEY = secrets.token_bytes(32)


def arrange_series(rows: pd.DataFrame, every: int) -> pd.DataFrame:
    """Order each DICOM series in a folder from feet to head, thin it, and measure its spacing."""
    files, series, order = rows["_file"].tolist(), defaultdict(list), []
    for at, file in enumerate(files):
        header = file.header
        in_series = file.in_folder and header.is_dicom and not header.is_volume
        key = file.path.parent, header.patient, header.study, header.series
        series[key if in_series else at].append(at)
    for members in series.values():
        if len(members) > 1:
            members = sorted(members, key=lambda at: _position_in_series(files[at]))[::every]
            positions = np.unique([files[at].header.position for at in members])
            gaps = np.diff(positions[np.isfinite(positions)])
            for at in members:
                between, *within = files[at].header.spacing
                spacing = (np.median(gaps) if gaps.size else between * every), *within
                files[at] = replace(files[at], header=replace(files[at].header, spacing=spacing))
        order += members
    return rows.assign(_file=files).iloc[order]


def _position_in_series(entry: Found) -> list[float]:
    return [inf if isnan(x) else x for x in (entry.header.position, entry.header.instance)]


def find_groups(
    entries: list[Found], given: np.ndarray, images: Images, given_by: str
) -> tuple[np.ndarray | None, str | None]:
    """One group for each row, and where it came from. ``given`` is empty where none is."""
    patients, studies, series = (
        np.array([getattr(entry.header, name) for entry in entries], str)
        for name in ("patient", "study", "series")
    )
    is_dicom = any(entry.header.is_dicom for entry in entries)
    if given_by == "manifest" and all(given):
        if len(set(with_patients_whole(given, entries))) < len(set(given)):
            logger.warning(
                "The manifest puts files with one DICOM PatientID in different groups. If they are "
                "one patient's, scores will be too high: give them one group"
            )
        return given, given_by

    ids = _patient_or_study(
        _informative(patients), _informative(studies) if all(given) else studies
    )
    if all(given):
        groups = joined(given, *ids)
        # Folders of DICOM files are often named after the id in the header.
        return (_neutral_names(groups, images), "dicom") if is_dicom else (groups, given_by)

    volumes = np.array([str(entry.path) if entry.header.is_volume else "" for entry in entries])
    ties = [given, volumes, *ids, np.where((ids[0] == "") & (studies == ""), series, "")]
    groups = joined(np.arange(len(entries)).astype(str), *ties)
    if np.any([tie != "" for tie in ties], axis=0).all():
        return _neutral_names(groups, images), "dicom" if is_dicom else "volume"
    if len(set(groups)) == len(groups):
        return None, None
    # Some files say whose they are and some do not. Neither kind may leak.
    return _neutral_names(joined(groups, infer_groups(images).astype(str)), images), "inferred"


def with_patients_whole(groups: np.ndarray, entries: list[Found]) -> np.ndarray:
    """Merge groups, such as those of a column of series, that share a DICOM PatientID."""
    return joined(groups, _informative(np.array([entry.header.patient for entry in entries], str)))


def find_links(entries: list[Found], given: np.ndarray) -> np.ndarray:
    """Each row's given group, patient and study, hashed with a key that ends with the process."""
    return np.array(
        [
            [
                name and hmac.digest(_KEY, name.encode(), "sha256")[:8].hex()
                for name in (group, entry.header.patient, entry.header.study)
            ]
            for entry, group in zip(entries, given, strict=True)
        ]
    )


def _informative(ids: np.ndarray) -> np.ndarray:
    """The ids, or blanks if all files have the same: an anonymiser's id tells nothing."""
    return ids if len(set(ids) - {""}) > 1 else np.full(len(ids), "")


def _patient_or_study(patients: np.ndarray, studies: np.ndarray) -> list[np.ndarray]:
    """The patient ids, and the study ids wherever some file of the study has no patient id."""
    return [patients, np.where(np.isin(studies, studies[patients == ""]), studies, "")]


def _neutral_names(groups: np.ndarray, images: Images) -> np.ndarray:
    """Names made of a counter and the pixels: they hide the id, and differ between datasets."""
    codes = pd.factorize(groups)[0]
    hashes = [hashlib.sha256() for _ in range(codes.max() + 1)]
    for code, digest in zip(codes, images.digests, strict=True):
        hashes[code].update(digest.encode())
    return np.array([f"group{n + 1:04}-{h.hexdigest()[:6]}" for n, h in enumerate(hashes)])[codes]
