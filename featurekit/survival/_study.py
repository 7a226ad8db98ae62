"""Patients with their outcomes, ready to be tested, and the table of what was predicted."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases, as_labelled
from featurekit._cases.groups import settle_groups
from featurekit._core.cache import Memory
from featurekit._core.messages import Message, collecting
from featurekit._core.text import counted, listing
from featurekit.datasets import Dataset
from featurekit.survival._endpoint import Endpoint, read_outcome
from featurekit.survival._patients import Patients, gather, name_patients, outcome_of_patients

_FEWEST_DISTINCT = 5  # Strangers can have the same few values.


@dataclass(frozen=True, repr=False)
class Study:
    """The patients of an evaluation or a validation. Their ``group`` is what no split divides."""

    patients: Patients
    y: np.ndarray
    #: Under the names that the data's columns really have.
    endpoint: Endpoint
    #: The column of sizes, as from `find_size`.
    size: str | None
    messages: list[Message]

    def subset(self, is_kept: np.ndarray, why: Message) -> Self:
        """Some of the patients, with a message on the others."""
        places = np.flatnonzero(is_kept)
        messages = [*self.messages, replace(why, count=len(self.y) - len(places))]
        return replace(
            self, patients=self.patients.subset(places), y=self.y[places], messages=messages
        )

    def predictions(self, places: np.ndarray, answers: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        """Each model's answers for these patients, beside what is known of them."""
        patients = self.patients
        known = pd.DataFrame({"place": np.arange(len(patients)), "patient": patients.names})
        known["group"], known["n_rows"] = patients.cases.groups, patients.n_rows
        if patients.cases.site is not None:
            known["site"] = patients.cases.sites
        if patients.sizes is not None:
            known["size"] = patients.sizes
        known["time"], known["event"] = self.y["time"], self.y["event"].astype(int)
        known = known.iloc[places].reset_index(drop=True)

        tables: list[pd.DataFrame] = []
        for name, own in answers.items():
            role = "control" if tables else "headline"
            tables.append(known.assign(model=name, role=role).join(own))
        return pd.concat(tables, ignore_index=True)


def labelled_by_event(cases: Cases, endpoint: Endpoint) -> tuple[Cases, np.ndarray]:
    """The cases with the label ``event`` or ``censored``, and each row's outcome."""
    with collecting(quiet=True) as messages:
        y = read_outcome(cases, endpoint.event_values)
    labelled = cases.assign(label=np.where(y["event"], "event", "censored"))
    return labelled.telling(messages), y


def make_study(
    cases: Cases,
    X: Any,
    y: np.ndarray,
    endpoint: Endpoint,
    size: str | None,
    sizes: np.ndarray | None,
    memory: Memory,
) -> Study:
    """Gather the rows of each patient. Patients who share a copy of a row get one group."""
    of_patients = outcome_of_patients(cases, y)
    _check_splits(cases)
    source = cases.X if cases.images is None else Dataset(cases.images)
    digests = as_labelled(source, cases.labels).digests
    settled = settle_groups(cases.assign(digest=digests), memory)

    patients = gather(cases, X, sizes)
    groups = settled.rows["group"].loc[patients.cases.rows.index]
    grouped = replace(patients.cases.assign(group=groups), group_source="given")
    endpoint = replace(endpoint, time=cases.schema.name("time"), event=cases.schema.name("event"))
    messages = [*settled.messages, *_copies(groups, cases.images is not None)]
    return Study(replace(patients, cases=grouped), of_patients, endpoint, size, messages)


def _check_splits(cases: Cases) -> None:
    """A patient is one row here, so they cannot be both trained on and tested."""
    if cases.splits is None:
        return
    is_test = pd.Series(cases.splits == "test")
    is_mixed = is_test.groupby(name_patients(cases)).nunique() > 1
    if is_mixed.any():
        raise ValueError(
            f"only some of the rows of {listing(is_mixed.index[is_mixed], 5)} are marked as test: "
            "mark all of a patient's rows alike"
        )


def _copies(groups: pd.Series, of_images: bool) -> Iterator[Message]:
    count = int(groups.duplicated(keep=False).sum())
    if count:
        alike = "look like one another" if of_images else "share a row of features"
        text = f"{counted(count, 'patient')} {alike}, and no split parted them. Check their ids."
        yield Message("linked_patients", "warning", text)


def fingerprints(patients: Patients, clinical: list[str]) -> np.ndarray:
    """For each patient, a number by which the same pixels or features are known again, or 0."""
    if patients.cases.images is not None:
        return np.array([_hashed(digest.encode()) for digest in patients.cases.images.digests])
    rows = patients.X.drop(columns=clinical).to_numpy(np.float32)
    rows = np.nan_to_num(rows) + 0  # Neither NaN nor 0 has only one spelling in bytes.
    return np.array(
        [_hashed(row.tobytes()) if len(set(row)) >= _FEWEST_DISTINCT else 0 for row in rows]
    )


def _hashed(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:6])
