"""Errors in the inputs' gains and the dead times, and the ways in which a run can fail under them.

A run works if it keeps the limits, and comes to rest within its bands and offsets.
"""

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
# Fractions of the largest delay error. A predictor may tolerate both ends of the range, and fail between them.
_INNER_DELAYS = np.array([-0.75, -0.5, -0.25, 0.25, 0.5, 0.75])

# Each use of the seed has its own random stream. The samples of cases have the numbers below these.
_SIGNS_STREAM = 7
_DRAWN_STREAM = 8
_THOROUGH_STREAM = 9
_INNER_DELAYS_STREAM = 10


class Fault(IntEnum):
    """The ways in which a run fails. A higher value is graver."""

    NONE = 0
    OFFSET = 1
    OFF_BAND = 2
    OSCILLATES = 3
    EXCEEDS = 4

    @property
    def words(self) -> str:
        """The fault as a phrase that follows "it", such as "keeps oscillating"."""
        return (
            "works",
            "ends with an offset that counts as bad",
            "does not settle within its band",
            "keeps oscillating",
            "exceeds a limit",
        )[self]


class PerturbedCases(NamedTuple):
    """Cases, each with its own errors in the inputs' gains and the dead times.

    Attributes:
        cases: The cases.
        errors: Of shape (n_cases, n_errors), laid out by a `Mismatch`.
    """

    cases: Cases
    errors: np.ndarray

    @classmethod
    def crossed(cls, cases: Cases, errors: np.ndarray) -> "PerturbedCases":
        """Combine every case with every row of errors.

        Args:
            cases: The cases to run.
            errors: Of shape (n_rows, n_errors).

        Returns:
            All combinations, with the cases changing fastest.
        """
        count = len(cases.box)
        return cls(cases.rows(np.tile(np.arange(count), len(errors))), errors.repeat(count, axis=0))

    def rows(self, indices: np.ndarray) -> "PerturbedCases":
        """Select some of the cases.

        Args:
            indices: Their rows, which may repeat.

        Returns:
            Those cases with their errors.
        """
        return PerturbedCases(self.cases.rows(indices), self.errors[indices])

    def joined(self, other: "PerturbedCases") -> "PerturbedCases":
        """Append further cases.

        Args:
            other: Cases whose errors have the same layout.

        Returns:
            These cases, and then the others.
        """
        return PerturbedCases(self.cases.joined(other.cases), np.vstack([self.errors, other.errors]))


class ModelErrors:
    """The errors that a task's margins ask for. A run has input errors or delay errors, and never both.

    Args:
        task: The task. If it asks for no margins, there are no errors.
        seed: For every random choice of errors and cases.

    Attributes:
        input_error: The fraction by which each input may be off.
        mismatch: The layout of a row of errors, and the range of each dead time's error.
        gain_corners: Rows of errors in which every input is at an end of its range.
        delay_corners: Rows of errors in which every dead time is at an end of its range.
    """

    def __init__(self, task: Task, seed: int) -> None:
        asked = task.asked_margins
        self._task = task
        self._seed = seed
        self.input_error = 0.0 if asked is None else asked.input_error
        delay_error = 0.0 if asked is None else asked.delay_error
        self.mismatch = Mismatch.relative(task.plant, task.sensed, delay_error, task.uncertain, exact=True)
        rng = np.random.default_rng([seed, _SIGNS_STREAM])
        gain_signs = _signs(task.plant.n_inputs, rng)
        delay_signs = _signs(len(self.mismatch.dead_times), rng)
        self.gain_corners = self._rows("gains", self.input_error * gain_signs)
        self.delay_corners = self._rows("delays", np.array(self.mismatch.longest) * delay_signs)

    def none(self, cases: Cases) -> PerturbedCases:
        """Give cases no error.

        Args:
            cases: The cases to run.

        Returns:
            Each case once, with a row of zeros.
        """
        return PerturbedCases.crossed(cases, np.zeros((1, self.mismatch.layout.size)))

    def drawn(self, cases: Cases) -> PerturbedCases:
        """Give each case a random corner of each kind of error, and the opposite corner.

        Args:
            cases: The cases to run.

        Returns:
            Each case twice for each kind of error that the task has.
        """
        rng = np.random.default_rng([self._seed, _DRAWN_STREAM])
        perturbed = self.none(cases.rows(np.arange(0)))
        for corners in filter(len, (self.gain_corners, self.delay_corners)):
            errors = rng.choice(corners, len(cases.box))
            perturbed = perturbed.joined(PerturbedCases(cases, errors)).joined(PerturbedCases(cases, -errors))
        return perturbed

    def thorough(self, cases: Cases) -> PerturbedCases:
        """Give the corner cases every corner of the errors, and smaller delay errors too.

        If that makes over 2,048 runs, only a sample of the corner cases is crossed so. The other cases get their errors
        from `drawn`, and half of their runs with delay errors are left out.

        Args:
            cases: The cases to run.

        Returns:
            The crossed corners, and then the other cases.
        """
        inner = self.inner_delays(_INNER_DELAYS)
        errors = np.vstack([self.gain_corners, self.delay_corners, inner])
        corners = distinct_corners(self._task, cases)
        rng = np.random.default_rng([self._seed, _THOROUGH_STREAM])
        corners = rng.permutation(corners)[: _MOST_CROSSED // max(len(errors), 1)]
        others = self.drawn(cases.rows(np.setdiff1d(np.arange(len(cases.box)), corners)))
        delayed = np.flatnonzero(self.is_delayed(others.errors))
        dropped = rng.permutation(delayed)[: len(delayed) // 2]  # runs with delay errors cost more
        kept = np.setdiff1d(np.arange(len(others.errors)), dropped)
        return PerturbedCases.crossed(cases.rows(np.sort(corners)), errors).joined(others.rows(kept))

    def inner_delays(self, fractions: np.ndarray) -> np.ndarray:
        """Make delay errors that lie inside their ranges.

        Args:
            fractions: From -1 to 1, of each dead time's largest error.

        Returns:
            Rows of errors, in which each dead time is off by each fraction once, in a random order. A discrete plant's
            are rounded to whole samples. Rows of zeros are left out.
        """
        rng = np.random.default_rng([self._seed, _INNER_DELAYS_STREAM])
        shuffled = np.array([rng.permutation(fractions) * longest for longest in self.mismatch.longest])
        delays = shuffled.reshape(-1, len(fractions)).T
        return self._rows("delays", delays.round() if self._task.plant.method == "discrete" else delays)

    def is_delayed(self, errors: np.ndarray) -> np.ndarray:
        """Tell which rows have a delay error.

        Args:
            errors: Of shape (n_rows, n_errors).

        Returns:
            Booleans of shape (n_rows,).
        """
        return np.asarray(self.mismatch.layout.split(errors).delays.any(axis=-1))

    def _rows(self, kind: str, values: np.ndarray) -> np.ndarray:
        """Rows of errors of one kind, without those that are all zero."""
        errors = self.mismatch.rows(kind, values)
        return errors[errors.any(axis=1)]


def _signs(count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of `count` signs, 1 or -1: every combination, or a sample that includes all high and all low."""
    if 2**count <= MOST_SIGNS:
        return np.array(list(itertools.product([-1.0, 1.0], repeat=count)))
    half = np.vstack([np.ones(count), rng.choice([-1.0, 1.0], (MOST_SIGNS // 2 - 1, count))])
    return np.vstack([-half, half])


def banded(task: Task, cases: Cases) -> np.ndarray:
    """Tell which settling bands the run from each case must reach.

    Args:
        task: The task whose objectives judge the runs.
        cases: The cases to run.

    Returns:
        Booleans of shape (n_cases, n_objectives).
    """
    return np.asarray(task.case_set.judged[cases.box] & task.scorecard.settles)


def offsets(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Find the largest steady-state offset of each run. An input's does not count, since it must make up the error.

    Args:
        task: The task whose objectives judge the runs.
        cases: The cases to run.
        outcomes: The outcomes of the runs from those cases.

    Returns:
        Multiples of that objective's `bad`, of shape (n_candidates, n_cases).
    """
    objectives = task.objectives.values()
    is_offset = [each.offset not in (None, *task.plant.inputs) for each in objectives]
    counts = task.case_set.judged[cases.box] & is_offset
    relative = outcomes.measures / np.where(is_offset, [each.bad for each in objectives], 1.0)
    return np.asarray(np.where(counts, relative, 0.0).max(axis=-1))


def faults(task: Task, cases: Cases, outcomes: Outcomes, judges_offsets: np.ndarray | bool = False) -> np.ndarray:
    """Find the gravest way in which each run fails. A band may be reached however late.

    Args:
        task: The task whose objectives judge the runs.
        cases: The cases to run.
        outcomes: The outcomes of the runs from those cases.
        judges_offsets: Whether an offset counts as a fault, for all cases or for each.

    Returns:
        Values of `Fault`, of shape (n_candidates, n_cases).
    """
    conditions = {
        Fault.EXCEEDS: outcomes.exceeded,
        Fault.OSCILLATES: outcomes.oscillates,
        Fault.OFF_BAND: (np.isinf(outcomes.measures) & banded(task, cases)).any(axis=-1),
        Fault.OFFSET: (offsets(task, cases, outcomes) >= 1) & judges_offsets,
    }
    return np.select(list(conditions.values()), list(conditions), Fault.NONE)
