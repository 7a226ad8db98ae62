"""A model's answers for new patients, and what puts them in doubt."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurekit._cases.cases import Cases, as_cases
from featurekit._cases.sites import check_ids_across_sites
from featurekit._core.cells import as_categories, as_texts
from featurekit._core.estimators import first_memory
from featurekit._core.lesions import as_lesions
from featurekit._core.messages import Message, distinct
from featurekit._core.outputs import Outputs
from featurekit._core.rows import IMAGE
from featurekit._core.text import counted, option
from featurekit.datasets import find_column
from featurekit.models import ModelInputs, Prediction, flag_columns, lesion_flags, model_messages
from featurekit.selection import adaptation_warnings, adapted_sites
from featurekit.survival._endpoint import spellings
from featurekit.survival._model import SurvivalModel, trained_horizon, trained_inputs
from featurekit.survival._patients import (
    Patients,
    describe_rule,
    find_size,
    gather,
    number_patients,
    read_sizes,
)
from featurekit.tables import write_csv

logger = logging.getLogger("featurekit")

Flags = list[list[Message]]


@dataclass(frozen=True, eq=False, repr=False)
class Prognosis:
    """What `predict` found.

    Attributes
    ----------
    patients : DataFrame
        For each ``patient``: how many rows they have, and for lesions the one that was judged; the
        ``risk``, ``risk_group`` and ``survival`` of `SurvivalModel.answers`, with its ``horizon``;
        and a ``flag`` with its ``flag_codes``, which are empty unless the answer is in doubt.
    flags : list of lists of Message
        Those flags, for each patient.
    rule : str
        What the columns mean.
    messages : list of Message
        What the reader assumed, what the model had to make up for, and whether it beat chance.
    """

    patients: pd.DataFrame
    flags: Flags
    rule: str
    messages: list[Message]

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write ``patients`` as CSV. Only an earlier prediction that is unchanged is replaced.

        Parameters
        ----------
        path : path
            The CSV file to write.

        Returns
        -------
        list of Path
            The files that were written.
        """
        file = Prediction.files(path)[0]
        with Outputs(file.parent, "predict").replacing([file]):
            write_csv(self.patients, file)
        return [file]

    def __repr__(self) -> str:
        return "\n".join([repr(self.patients), self.rule, *map(str, self.messages)])


def predict(
    model: SurvivalModel,
    data: Any,
    *,
    horizon: float | None = None,
    site: str | None = None,
    **options: Any,
) -> Prognosis:
    """State each new patient's risk and survival, and flag those unlike the model's own.

    Parameters
    ----------
    model : SurvivalModel
        From `train` or `featurekit.load_model`.
    data : FeatureTable, or Dataset of lesions
        Or a path or DataFrame, which is read as the model's own data were. It needs no outcomes.
    horizon : float, optional
        The time for which survival is stated, in the units of training. By default the model's own.
    site : str, optional
        The column of sites, for ComBat. By default the one that the model was trained with.
    **options
        For data that are yet to be read: those of `read_features` or `load_lesions`.

    Returns
    -------
    Prognosis
        Each patient's risk, risk group and chance of survival.
    """
    inputs, horizon = trained_inputs(model), trained_horizon(model, horizon)
    read = partial(inputs.read_one, data, site or model.site_, labelled=False, ask=False, **options)
    data = with_trained_group(model, read, options)
    cases = as_cases(data)
    cases = replace(cases, site=site_column(model, cases, site))
    check_ids_across_sites(cases)
    X = inputs.frame(data) if inputs.columns else cases.X
    patients = gather(cases, X, sizes_for(model, cases, inputs))

    table = pd.DataFrame({"patient": patients.names, "n_rows": patients.n_rows})
    if cases.images is not None:
        table["path"] = patients.cases.paths
    if "lesion" in cases.rows and patients.sizes is not None:
        table["lesion"] = as_texts(patients.cases.rows["lesion"]).to_numpy()
    if patients.sizes is not None:
        table["size"] = patients.sizes
    logger.info("Applying the model to %s", counted(len(patients), "patient"))
    table = table.join(model.answers(patients.X, horizon, patients.facts()))
    flags = patient_flags(model, cases, patients)
    table = table.assign(horizon=horizon, **flag_columns(flags))

    messages = [*doubts(model, patients, flags), *cases.messages, *model_messages(model)]
    return Prognosis(table, flags, describe_answers(model, horizon), distinct(messages))


def with_trained_group(
    model: SurvivalModel, read: Callable[..., Any], options: Mapping[str, Any]
) -> Any:
    """Read with the model's own column of patients, if the data have it and no other is named."""
    if model.group_ is not None and options.get("group") is None:
        with suppress(ValueError):  # Any other fault is raised again below.
            return read(group=model.group_)
    return read()


def describe_answers(model: SurvivalModel, horizon: float) -> str:
    """What the columns of a prognosis mean."""
    return (
        "Each patient gets a risk, a risk group and a survival. The risk is the log hazard ratio "
        "against the average training patient, so a higher risk means an earlier event. The risk "
        f"group is high if the risk is above {model.cut_:.3g}, which was the median in training. "
        f"The survival is the probability of still being without the event at time {horizon:g}, "
        f"in the units of {model.endpoint_['time']!r}. " + describe_rule(model.size_)
    )


def site_column(model: SurvivalModel, cases: Cases, site: str | None) -> str | None:
    """The column that is named, or else the model's own if the data have it."""
    if site is not None:
        return find_column(cases.rows, site)
    if model.site_ is not None:
        with suppress(ValueError):
            return find_column(cases.rows, model.site_)
    return None


def sizes_for(model: SurvivalModel, cases: Cases, inputs: ModelInputs) -> np.ndarray | None:
    """Each row's size as in training. Patients with one row each can do without."""
    if model.size_ is None:
        return None
    try:
        size = find_size(cases, model.size_)
    except ValueError:
        if np.bincount(number_patients(cases)).max() == 1:
            return None
        raise ValueError(
            f"the model judges a patient by their largest lesion, and the data lack its column of "
            f"sizes, {model.size_!r}. Add it, as with {option('join')}"
        ) from None
    return read_sizes(cases, size, first_memory(model), inputs.outliner)


def patient_flags(model: SurvivalModel, cases: Cases, patients: Patients) -> Flags:
    """All that puts each patient's answer in doubt."""
    inputs, flags = trained_inputs(model), [list[Message]() for _ in patients.names]
    if cases.images is not None:
        logger.info("Comparing the lesions with those of training")
        # Only the largest lesion is judged, but a doubt about any may have hidden the largest.
        unusual: Flags = [[] for _ in range(len(cases))]
        of_largest = model.novelty_.messages(patients.cases.images)
        for row, own in zip(patients.cases.rows.index, of_largest, strict=True):
            unusual[row] = own
        lesions = as_lesions(cases.images, "predict")
        of_rows = lesion_flags(lesions, cases.rows, unusual, inputs.outliner)
        for number, own in zip(number_patients(cases), of_rows, strict=True):
            flags[number] += own
    for place in np.flatnonzero(patients.lacks_a_size & (patients.n_rows > 1)).tolist():
        text = "one of its lesions has no size, and may be larger than the one that was judged"
        flags[place].append(Message("unsized_lesion", "warning", text))
    if model.ranges_ is not None:
        for own, more in zip(flags, model.ranges_.messages(patients.X), strict=True):
            own += more
        for place, message in _made_up(patients.X, inputs):
            flags[place].append(message)
    return [distinct(own) for own in flags]


def _made_up(X: pd.DataFrame, inputs: ModelInputs) -> Iterator[tuple[int, Message]]:
    """The rows that are mostly empty, and those with a category that training never saw."""
    columns = X.drop(columns=IMAGE, errors="ignore")
    if IMAGE not in X:
        for place in np.flatnonzero(columns.isna().mean(axis=1) > 0.5).tolist():
            text = "most of its features are empty, and were filled in from training"
            yield place, Message("mostly_empty", "warning", text)
    for name, known in inputs.categories.items():
        cells, written = as_categories(columns[name]), spellings(columns[name])
        for place in np.flatnonzero(cells.notna() & ~cells.isin(known)).tolist():
            text = f"{name} is {written[cells.iloc[place]]!r}, which training never saw"
            yield place, Message("unseen_category", "warning", text)


def doubts(model: SurvivalModel, patients: Patients, flags: Flags) -> Iterator[Message]:
    """How many patients are flagged, and what the model had to make up for."""
    flagged = [place for place, own in enumerate(flags) if own]
    if flagged:
        text = (
            f"The model may be unreliable for {len(flagged):,} of the "
            f"{counted(len(flags), 'patient')}. The column 'flag' of the predictions says why."
        )
        yield Message("flagged_rows", "warning", text, flagged)
    yield from adaptation_warnings(adapted_sites(model, patients.facts()))
    if isinstance(patients.X, pd.DataFrame):
        yield from trained_inputs(model).doubts(patients.X)
