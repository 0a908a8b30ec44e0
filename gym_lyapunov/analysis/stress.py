"""Whether a loop still works under a change: it keeps the limits, and comes to rest within its settle bands."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.cases import Cases
from gym_lyapunov.analysis.scorer import Outcomes
from gym_lyapunov.tasks import Task


class Fault(IntEnum):
    """How a run fails, the gravest last."""

    NONE = 0
    OFF_BAND = 1
    OSCILLATES = 2
    EXCEEDS = 3

    @property
    def words(self) -> str:
        return ("works", "does not settle within its band", "keeps oscillating", "exceeds a limit")[self]


class Stressed(NamedTuple):
    """Cases, each with a gain on the inputs that reach the plant."""

    cases: Cases
    gains: np.ndarray

    @classmethod
    def of(cls, cases: Cases, *gains: float) -> "Stressed":
        """Each case under each gain."""
        count = len(cases.box)
        return cls(cases.rows(np.tile(np.arange(count), len(gains))), np.repeat(gains, count))

    def rows(self, indices: np.ndarray) -> "Stressed":
        return Stressed(self.cases.rows(indices), self.gains[indices])

    def exaggerated(self, factor: float) -> "Stressed":
        return self if factor == 1 else self._replace(gains=np.maximum(1 + factor * (self.gains - 1), 0.0))

    def joined(self, other: "Stressed") -> "Stressed":
        return Stressed(self.cases.joined(other.cases), np.r_[self.gains, other.gains])


def banded(task: Task, cases: Cases) -> np.ndarray:
    """For each case and objective, whether that is a settle band which the run must reach."""
    return np.asarray(task.judged[cases.box] & task.scorecard.settles)


def faults(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """The `Fault` of each candidate's run from each case. No deadline applies."""
    off_band = (np.isinf(outcomes.measures) & banded(task, cases)).any(axis=-1)
    conditions = [outcomes.exceeded, outcomes.oscillates, off_band]
    return np.select(conditions, [Fault.EXCEEDS, Fault.OSCILLATES, Fault.OFF_BAND], Fault.NONE)
