"""Times to an event, some of them censored, and who was still at risk at each."""

from typing import Any

import numpy as np


def is_outcome(y: Any) -> bool:
    """Whether ``y`` has two fields: whether the event happened, and then the time."""
    dtype = getattr(y, "dtype", None)
    names = list(getattr(dtype, "names", None) or ())
    return len(names) == 2 and y[names[0]].dtype == bool


def events_of(y: np.ndarray) -> np.ndarray:
    """For each patient, whether the event happened."""
    return _field(y, 0)


def times_of(y: np.ndarray) -> np.ndarray:
    """For each patient, the time of the event, or else the last at which it had not happened."""
    return _field(y, 1).astype(float)


def _field(y: Any, place: int) -> np.ndarray:
    if not is_outcome(y):
        raise ValueError("y must hold events and their times: make it with make_outcome")
    return np.ascontiguousarray(y[y.dtype.names[place]])


class RiskSets:
    """The patients at risk at each time. One who is censored at a time is still at risk then."""

    def __init__(self, y: np.ndarray) -> None:
        self.events = events_of(y)
        #: The distinct times in order, and each patient's place among them.
        self.times, self.places = np.unique(times_of(y), return_inverse=True)
        self.n_events = np.bincount(self.places, self.events)

    def cumulative_hazard(self, relative_hazards: np.ndarray) -> np.ndarray:
        """Breslow's estimate at each of ``times``, for a patient whose relative hazard is 1."""
        return np.cumsum(self.n_events / self._at_risk(relative_hazards))

    def expected_events(self, relative_hazards: np.ndarray) -> np.ndarray:
        """How many events each patient would have had, on average, in their time at risk."""
        return relative_hazards * self.cumulative_hazard(relative_hazards)[self.places]

    def log_likelihood(self, risks: np.ndarray) -> float:
        """Cox's partial one, with Breslow's rule for ties. ``risks`` are log relative hazards."""
        risks = risks - risks.max()
        at_risk = self._at_risk(np.exp(risks))
        return float(risks @ self.events - self.n_events @ np.log(at_risk))

    def _at_risk(self, relative_hazards: np.ndarray) -> np.ndarray:
        leaving = np.bincount(self.places, relative_hazards)
        return np.maximum(np.cumsum(leaving[::-1])[::-1], 1e-300)
