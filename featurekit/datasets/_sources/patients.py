"""Which rows belong to one patient."""

import hmac
import secrets
from collections.abc import Sequence

import numpy as np
import pandas as pd

from featurekit._core.grouping import joined
from featurekit._core.images import Images
from featurekit._core.messages import warn
from featurekit.datasets._scans.scan import Found
from featurekit.datasets._similarity.groups import infer_groups
from featurekit.datasets._sources.pseudonyms import pseudonym

_KEY = secrets.token_bytes(32)
_MOST_STUDIES = 4  # More than this under one id, with no other id in sight, are an anonymiser's.


def find_groups(
    entries: list[Found], given: np.ndarray, images: Images, given_by: str, n_classes: int
) -> tuple[np.ndarray | None, str | None]:
    """One group for each row, and where it came from. ``given`` is empty where none is."""
    patients, studies, series = (
        np.array([getattr(entry.header, name) for entry in entries], str)
        for name in ("patient", "study", "series")
    )
    is_dicom = any(entry.header.is_dicom for entry in entries)
    if given_by == "manifest" and all(given):
        if len(set(with_patients_whole(given, entries))) < len(set(given)):
            warn(
                "patient_in_several_groups",
                "The manifest puts files with one DICOM PatientID in different groups. If they are "
                "one patient's, scores will be too high: give them one group.",
            )
        return given, given_by

    is_anonymous = any(entry.header.is_anonymous for entry in entries)
    if is_anonymous or n_classes > 1 or max(len(set(studies)), len(set(given))) > _MOST_STUDIES:
        patients = _informative(patients)
    ids = _patient_or_study(patients, _informative(studies) if all(given) else studies)
    paths = np.array([str(entry.path.resolve()) for entry in entries])
    if all(given):
        groups = joined(given, *ids)
        # Folders of DICOM files are often named after the id in the header.
        return (_neutral_names(groups, [*ids, given]), "dicom") if is_dicom else (groups, given_by)

    is_volume = [entry.header.is_volume for entry in entries]
    series = np.where((ids[0] == "") & (studies == ""), series, "")
    ties = [*ids, series, given, np.where(is_volume, paths, "")]
    groups = joined(paths, *ties)
    if np.any([tie != "" for tie in ties], axis=0).all():
        return _neutral_names(groups, ties), "dicom" if is_dicom else "volume"
    if len(set(groups)) == len(groups):
        return None, None
    # Some files say whose they are and some do not. Neither kind may leak.
    groups = joined(groups, infer_groups(images).astype(str))
    return _neutral_names(groups, [*ties, paths]), "inferred"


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


def _neutral_names(groups: np.ndarray, ids: Sequence[np.ndarray]) -> np.ndarray:
    """Name each group after the first kind of id in ``ids`` that one of its rows has."""
    best = np.full(len(groups), "~")
    for rank, values in reversed(list(enumerate(ids))):
        best = np.where(values == "", best, np.char.add(str(rank), values))
    identity = pd.Series(best).groupby(groups).transform("min")
    return identity.map({each: pseudonym("id", each) for each in set(identity)}).to_numpy(str)
