"""Whether a loop still works under a change: it keeps the limits, and comes to rest within its bands and offsets."""

import itertools
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import Cases, distinct_corners
from gym_lyapunov.analysis.scoring.scorer import Outcomes
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.tasks import Task

MOST_SIGNS = 16  # combinations of high and low errors of one kind; of more, only a sample is taken
_MOST_CROSSED = 2048  # runs in which a corner of the cases meets a corner of the errors
_INNER_DELAYS = np.array([-0.75, -0.5, -0.25, 0.25, 0.5, 0.75])  # a predictor may stand the ends, and fail between


class Fault(IntEnum):
    """How a run fails, the gravest last."""

    NONE = 0
    OFFSET = 1
    OFF_BAND = 2
    OSCILLATES = 3
    EXCEEDS = 4

    @property
    def words(self) -> str:
        return (
            "works",
            "ends with an offset that counts as bad",
            "does not settle within its band",
            "keeps oscillating",
            "exceeds a limit",
        )[self]


class PerturbedCases(NamedTuple):
    """Cases, each with a row of errors in the gains and the dead times. A `Mismatch` lays those out."""

    cases: Cases
    errors: np.ndarray

    @classmethod
    def crossed(cls, cases: Cases, errors: np.ndarray) -> "PerturbedCases":
        """Each case under each row of errors."""
        count = len(cases.box)
        return cls(cases.rows(np.tile(np.arange(count), len(errors))), errors.repeat(count, axis=0))

    def rows(self, indices: np.ndarray) -> "PerturbedCases":
        return PerturbedCases(self.cases.rows(indices), self.errors[indices])

    def joined(self, other: "PerturbedCases") -> "PerturbedCases":
        return PerturbedCases(self.cases.joined(other.cases), np.vstack([self.errors, other.errors]))


class ModelErrors:
    """The errors that a task's margins ask for. A run has input errors or delay errors, and never both."""

    def __init__(self, task: Task, seed: int) -> None:
        asked = task.asked_margins
        self._task = task
        self._seed = seed
        self.input_error = 0.0 if asked is None else asked.input_error
        self.mismatch = Mismatch.relative(
            task.plant, task.sensed, 0.0 if asked is None else asked.delay_error, exact=True
        )
        rng = np.random.default_rng([seed, 7])
        self.gain_corners = self._rows("gains", self.input_error * _signs(task.plant.n_inputs, rng))
        self.delay_corners = self._rows(
            "delays", np.array(self.mismatch.longest) * _signs(len(self.mismatch.dead_times), rng)
        )

    def none(self, cases: Cases) -> PerturbedCases:
        return PerturbedCases.crossed(cases, np.zeros((1, self.mismatch.layout.size)))

    def drawn(self, cases: Cases) -> PerturbedCases:
        """Each case under one corner of each kind of error, and under the opposite one."""
        rng = np.random.default_rng([self._seed, 8])
        perturbed = self.none(cases.rows(np.arange(0)))
        for corners in filter(len, (self.gain_corners, self.delay_corners)):
            errors = rng.choice(corners, len(cases.box))
            perturbed = perturbed.joined(PerturbedCases(cases, errors)).joined(PerturbedCases(cases, -errors))
        return perturbed

    def thorough(self, cases: Cases) -> PerturbedCases:
        """The corners among the cases under every corner of the errors, and under smaller delay errors.

        The other cases are under the errors that they draw.
        """
        inner = self.inner_delays(_INNER_DELAYS)
        errors = np.vstack([self.gain_corners, self.delay_corners, inner])
        corners = distinct_corners(self._task, cases)
        rng = np.random.default_rng([self._seed, 9])
        corners = rng.permutation(corners)[: _MOST_CROSSED // max(len(errors), 1)]
        others = self.drawn(cases.rows(np.setdiff1d(np.arange(len(cases.box)), corners)))
        delayed = np.flatnonzero(self.is_delayed(others.errors))
        kept = np.setdiff1d(np.arange(len(others.errors)), rng.permutation(delayed)[: len(delayed) // 2])
        return PerturbedCases.crossed(cases.rows(np.sort(corners)), errors).joined(others.rows(kept))

    def inner_delays(self, fractions: np.ndarray) -> np.ndarray:
        """Rows of errors, in which each dead time is off by each of these fractions of its range once."""
        rng = np.random.default_rng([self._seed, 10])
        shuffled = np.array([rng.permutation(fractions) * longest for longest in self.mismatch.longest])
        delays = shuffled.reshape(-1, len(fractions)).T
        return self._rows("delays", delays.round() if self._task.plant.method == "discrete" else delays)

    def is_delayed(self, errors: np.ndarray) -> np.ndarray:
        return np.asarray(self.mismatch.layout.split(errors).delays.any(axis=-1))

    def with_larger_gains(self, perturbed: PerturbedCases, factor: float) -> PerturbedCases:
        """With input errors that are this factor as large."""
        errors = perturbed.errors.copy()
        gains = self.mismatch.layout.split(errors).gains
        gains[:] = np.maximum(factor * gains, -1.0)
        return perturbed._replace(errors=errors)

    def _rows(self, kind: str, values: np.ndarray) -> np.ndarray:
        """Rows of errors of one kind, without those that are all zero."""
        errors = self.mismatch.rows(kind, values)
        return errors[errors.any(axis=1)]


def _signs(count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of 1 and -1. All high and all low are always among them."""
    if 2**count <= MOST_SIGNS:
        return np.array(list(itertools.product([-1.0, 1.0], repeat=count)))
    half = np.vstack([np.ones(count), rng.choice([-1.0, 1.0], (MOST_SIGNS // 2 - 1, count))])
    return np.vstack([-half, half])


def banded(task: Task, cases: Cases) -> np.ndarray:
    """For each case and objective, whether that is a settle band which the run must reach."""
    return np.asarray(task.case_set.judged[cases.box] & task.scorecard.settles)


def offsets(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Each run's largest offset, as a multiple of its `bad`. An input's does not count: it must make up the error."""
    objectives = task.objectives.values()
    counts = task.case_set.judged[cases.box] & [each.offset not in (None, *task.plant.inputs) for each in objectives]
    return np.asarray(np.where(counts, outcomes.measures / [each.bad for each in objectives], 0.0).max(axis=-1))


def faults(task: Task, cases: Cases, outcomes: Outcomes, judges_offsets: np.ndarray | bool = False) -> np.ndarray:
    """The `Fault` of each candidate's run from each case. No deadline applies to a band.

    An offset is a fault only in the cases that `judges_offsets` marks.
    """
    conditions = {
        Fault.EXCEEDS: outcomes.exceeded,
        Fault.OSCILLATES: outcomes.oscillates,
        Fault.OFF_BAND: (np.isinf(outcomes.measures) & banded(task, cases)).any(axis=-1),
        Fault.OFFSET: (offsets(task, cases, outcomes) >= 1) & judges_offsets,
    }
    return np.select(list(conditions.values()), list(conditions), Fault.NONE)
