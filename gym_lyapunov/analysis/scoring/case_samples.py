"""The starts and parameters on which controllers are tuned, and those on which they are finally scored."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy  # its stats module is slow to load, and loads on first use

from gym_lyapunov.tasks import Task

FRESH = 256
MOST_CORNERS = 1024


class Cases(NamedTuple):
    """Rows of cases, and the box of the task that each came from."""

    values: np.ndarray
    box: np.ndarray

    def rows(self, indices: np.ndarray) -> "Cases":
        return Cases(self.values[indices], self.box[indices])

    def joined(self, other: "Cases") -> "Cases":
        return Cases(np.vstack([self.values, other.values]), np.r_[self.box, other.box])


def tuning_cases(task: Task, seed: int = 0) -> Cases:
    """Up to 16 corners of each box, and 8 points inside it."""
    return _cases(task, 16, 8, np.random.default_rng([seed, 0]))


def checking_cases(task: Task, seed: int = 0) -> Cases:
    """The corners, and 512 points of their own. A search checks its best on these, and adopts those that it fails."""
    return _cases(task, MOST_CORNERS, 2 * FRESH, np.random.default_rng([seed, 4]))


def trial_cases(task: Task, seed: int, inside: int) -> Cases:
    """Yet other points, for a last look at what a search has chosen."""
    return _cases(task, MOST_CORNERS, inside, np.random.default_rng([seed, 6]))


def final_cases(task: Task, seed: int = 0) -> Cases:
    """Up to 1,024 corners of each box, and 256 points inside it that no tuning saw."""
    return _cases(task, MOST_CORNERS, FRESH, np.random.default_rng([seed, 1]))


def has_every_corner(task: Task) -> bool:
    """Whether the final and the checking cases hold all corners, and not only a sample."""
    return bool(2.0 ** (task.case_set.boxes[:, 0] < task.case_set.boxes[:, 1]).sum(axis=1).max() <= MOST_CORNERS)


def distinct_corners(task: Task, cases: Cases) -> np.ndarray:
    """The rows that lie on a corner of their box. Of those that differ only in their noise, it is the first."""
    at_an_end = (cases.values[:, None] == task.case_set.boxes[cases.box]).any(axis=1)
    noise = task.case_layout.places("noise")
    rows = np.flatnonzero(np.delete(at_an_end, noise, axis=1).all(axis=1))
    keys = np.column_stack([cases.box, np.delete(cases.values, noise, axis=1)])[rows]
    return np.sort(rows[np.unique(keys, axis=0, return_index=True)[1]])


def every_corner(task: Task) -> Cases:
    groups = [np.array(list(itertools.product(*map(np.unique, box.T)))) for box in task.case_set.boxes]
    return _from_groups(groups)


def _cases(task: Task, corners: int, inside: int, rng: np.random.Generator) -> Cases:
    groups = []
    noise = task.case_layout.places("noise")
    for low, high in task.case_set.boxes:
        free = np.setdiff1d(np.flatnonzero(high > low), noise)
        fractions = np.zeros((inside if len(noise) else 1, 0))
        if len(free):
            sobol = scipy.stats.qmc.Sobol(len(free), rng=rng)
            few = 2 ** len(free) <= corners
            ends = np.array(list(itertools.product([0, 1], repeat=len(free)))) if few else sobol.random(corners).round()
            if len(noise):  # the worst run is at a corner, and with some sequence of the noise
                ends = np.tile(ends, (max(1, inside // len(ends) // 2), 1))
            fractions = np.vstack([ends, sobol.reset().random(inside)])
        values = np.tile(low, (len(fractions), 1))
        values[:, free] = np.where(fractions == 1, high[free], low[free] + fractions * (high - low)[free])
        values[:, noise] = rng.random((len(values), len(noise)))  # its range has no ends that are harder
        groups.append(values)
    return _from_groups(groups)


def _from_groups(groups: list[np.ndarray]) -> Cases:
    return Cases(np.vstack(groups), np.repeat(np.arange(len(groups)), list(map(len, groups))))
