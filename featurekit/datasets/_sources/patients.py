"""Which slices belong to one patient, and their order within a series."""

from __future__ import annotations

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
from featurekit.datasets._sources.finder import Entry

logger = logging.getLogger("featurekit")

_KEY = secrets.token_bytes(32)


def arrange_series(entries: list[Entry], every: int) -> list[Entry]:
    """Order each DICOM series in a folder from feet to head, thin it, and measure its spacing."""
    series = defaultdict(list)
    for at, entry in enumerate(entries):
        header = entry.header
        in_series = entry.in_folder and header.is_dicom and not header.is_volume
        key = entry.path.parent, header.patient, header.study, header.series
        series[key if in_series else at].append(entry)
    arranged = []
    for members in series.values():
        if len(members) > 1:
            members = sorted(members, key=_place)[::every]
            positions = np.unique([entry.header.position for entry in members])
            gaps = np.diff(positions[np.isfinite(positions)])
            for at, entry in enumerate(members):
                between, rows, columns = entry.header.spacing
                between = np.median(gaps) if gaps.size else between * every
                members[at] = replace(
                    entry, header=replace(entry.header, spacing=(between, rows, columns))
                )
        arranged += members
    return arranged


def _place(entry: Entry) -> list[float]:
    return [inf if isnan(x) else x for x in (entry.header.position, entry.header.instance)]


def find_groups(
    entries: list[Entry], images: Images, given_by: str
) -> tuple[np.ndarray | None, str | None]:
    """One group for each row, and where it came from. ``entries`` has one entry for each row."""
    given = np.array([entry.group for entry in entries], str)
    patients, studies, series = (
        np.array([getattr(entry.header, name) for entry in entries], str)
        for name in ("patient", "study", "series")
    )
    is_dicom = any(entry.header.is_dicom for entry in entries)
    if given_by == "manifest" and all(given):
        if len(set(joined(given, _telling(patients)))) < len(set(given)):
            logger.warning(
                "The manifest puts files with one DICOM PatientID in different groups. If they are "
                "one patient's, scores will be too high: give them one group"
            )
        return given, given_by

    ids = _standing_in(_telling(patients), _telling(studies) if all(given) else studies)
    if all(given):
        groups = joined(given, *ids)
        # Folders of DICOM files are often named after the id in the header.
        return (_neutral(groups, images), "dicom") if is_dicom else (groups, given_by)

    volumes = np.array([str(entry.path) if entry.header.is_volume else "" for entry in entries])
    ties = [given, volumes, *ids, np.where((ids[0] == "") & (studies == ""), series, "")]
    groups = joined(np.arange(len(entries)).astype(str), *ties)
    if np.any([tie != "" for tie in ties], axis=0).all():
        return _neutral(groups, images), "dicom" if is_dicom else "volume"
    if len(set(groups)) == len(groups):
        return None, None
    # Some files say whose they are and some do not. Neither kind may leak.
    return _neutral(joined(groups, infer_groups(images).astype(str)), images), "inferred"


def find_links(entries: list[Entry]) -> np.ndarray:
    """Each row's given group, patient and study, hashed with a key that ends with the process."""
    return np.array(
        [
            [
                name and hmac.digest(_KEY, name.encode(), "sha256")[:8].hex()
                for name in (entry.group, entry.header.patient, entry.header.study)
            ]
            for entry in entries
        ]
    )


def _telling(ids: np.ndarray) -> np.ndarray:
    """One id on every file is an anonymiser's, and tells nothing."""
    return ids if len(set(ids) - {""}) > 1 else np.full(len(ids), "")


def _standing_in(patients: np.ndarray, studies: np.ndarray) -> list[np.ndarray]:
    """The patients, and those studies in which some file names none."""
    return [patients, np.where(np.isin(studies, studies[patients == ""]), studies, "")]


def _neutral(groups: np.ndarray, images: Images) -> np.ndarray:
    """Names made of a counter and the pixels: they hide the id, and differ between datasets."""
    codes = pd.factorize(groups)[0]
    hashes = [hashlib.sha256() for _ in range(codes.max() + 1)]
    for code, digest in zip(codes, images.digests, strict=True):
        hashes[code].update(digest.encode())
    return np.array([f"group{n + 1:04}-{h.hexdigest()[:6]}" for n, h in enumerate(hashes)])[codes]
