"""How fast to learn, when to stop, and which rows to judge that on."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from featurekit._core.splits import StratifiedGroupSplit

History = dict[str, list[float]]

SHAPES = ("cosine", "plateau", "constant")
_STALLED_EPOCHS = 5


@dataclass(frozen=True)
class Schedule:
    """Every answer is a function of the history alone, so a resumed run gets the same ones."""

    epochs: int
    learning_rate: float
    shape: str
    plateau_factor: float
    patience: int | None

    def rate(self, history: History, part: float) -> float:
        """The learning rate when a share ``part`` of the next epoch is done."""
        rate = self.learning_rate
        if self.shape == "cosine":  # Up through the first tenth, then down to zero.
            done = (len(history["loss"]) + part) / self.epochs
            rate *= min(1, 10 * done) * (1 + math.cos(math.pi * done)) / 2
        if self.shape == "plateau":
            least, stalled = math.inf, 0
            for loss in history.get("val_loss", history["loss"]):
                least, stalled = (loss, 0) if loss < least else (least, stalled + 1)
                if stalled == _STALLED_EPOCHS:
                    rate, stalled = rate * self.plateau_factor, 0
        return rate

    def best_epoch(self, history: History) -> int:
        """The epoch to keep, from 0: the least validation loss from halfway on, else the last.

        On a few patients, validation loss is often least before anything has been learnt.
        """
        first = (self.epochs - 1) // 2
        candidates = history.get("val_loss", [])[first:]
        return first + int(np.argmin(candidates)) if candidates else len(history["loss"]) - 1

    def is_finished(self, history: History) -> bool:
        done = len(history["loss"])
        stalled = done - 1 - self.best_epoch(history)
        return done >= self.epochs or (self.patience is not None and stalled >= self.patience)


def hold_out_groups(
    labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int
) -> np.ndarray:
    """Mark whole groups that hold about ``fraction`` of each class, and at most half as much again.

    If no such split turns up, nothing is marked. Renaming groups changes nothing.
    """
    sizes = np.bincount(labels)
    splitter = StratifiedGroupSplit(test_size=fraction, n_repeats=100, random_state=seed)
    with suppress(ValueError):  # Some class has a single group.
        for _, rows in splitter.split(labels, labels, groups):
            if (np.bincount(labels[rows]) <= 1.5 * fraction * sizes).all():
                return np.isin(np.arange(len(labels)), rows)
    return np.zeros(len(labels), bool)
