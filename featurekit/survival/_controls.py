"""The models that the features must beat: of size alone, of the clinical columns, and of both."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from featurekit.selection import ClinicalEncoder
from featurekit.survival._cox import CoxModel
from featurekit.survival._model import SurvivalModel
from featurekit.survival._patients import Patients

SIZE, SITE = "control/size", "control/site"
#: What each control knows, as a sentence has it.
KNOWS = {
    SIZE: "size",
    "control/clinical": "the clinical columns",
    "control/size+clinical": "size and the clinical columns",
    SITE: "the site",
}
_LOG_SIZE, _SITE = "(log size)", "(site)"
_PENALTY = 1.0  # Beside tens of events this is next to none, and it keeps rare categories finite.


def make_controls(patients: Patients, clinical: Sequence[str]) -> dict[str, SurvivalModel]:
    """Each control that these patients allow, unfitted. They take `control_input`."""
    size = [] if patients.sizes is None else [_LOG_SIZE]
    columns = {
        SIZE: size,
        "control/clinical": list(clinical),
        "control/size+clinical": [*size, *clinical] if size and clinical else [],
        SITE: [_SITE] if has_sites(patients) else [],
    }
    return {
        name: SurvivalModel(make_pipeline(ClinicalEncoder(names), CoxModel(_PENALTY)))
        for name, names in columns.items()
        if names
    }


def control_input(patients: Patients, clinical: Sequence[str]) -> pd.DataFrame:
    """The logarithm of the size, the site and the clinical columns, as far as there are any."""
    frame = pd.DataFrame({name: patients.X[name].reset_index(drop=True) for name in clinical})
    if patients.sizes is not None:
        frame[_LOG_SIZE] = np.log(patients.sizes)
    if has_sites(patients):
        frame[_SITE] = pd.Categorical(patients.cases.sites)
    return frame


def usable(controls: Mapping[str, SurvivalModel], X: pd.DataFrame) -> dict[str, SurvivalModel]:
    """Those whose columns ``X`` has."""
    return {
        name: control
        for name, control in controls.items()
        if set(control.estimator[0].columns) <= set(X)
    }


def has_sites(patients: Patients) -> bool:
    """Whether they come from more than one."""
    sites = patients.cases.sites
    return sites is not None and len(set(sites)) > 1
