"""The starts and parameters on which controllers are tuned, and those on which they are finally scored."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy  # its stats module is slow to load, and loads on first use

from gym_lyapunov.tasks import Task

FRESH = 256
"""The number of points inside each box on which a controller is finally scored."""
MOST_CORNERS = 1024
"""A box with more corners than this has them sampled."""

_TUNING_CORNERS = 16  # of each box, at most
_TUNING_INSIDE = 8  # points inside each box

# Each kind of sample has its own random stream, so that the same seed gives them different points.
_TUNING_STREAM = 0
_FINAL_STREAM = 1
_CHECKING_STREAM = 4
_TRIAL_STREAM = 6


class Cases(NamedTuple):
    """A sample of cases. A case is the vector that defines one run: its start, parameters, set-points and noise.

    Attributes:
        values: Of shape (n_cases, case size), laid out by the task's `case_layout`.
        box: For each case, the index of the box of `task.case_set` that it came from.
    """

    values: np.ndarray
    box: np.ndarray

    def rows(self, indices: np.ndarray) -> "Cases":
        """Select some of the cases.

        Args:
            indices: Their rows, which may repeat.

        Returns:
            Those cases.
        """
        return Cases(self.values[indices], self.box[indices])

    def joined(self, other: "Cases") -> "Cases":
        """Append further cases.

        Args:
            other: Cases of the same task.

        Returns:
            These cases, and then the others.
        """
        return Cases(np.vstack([self.values, other.values]), np.r_[self.box, other.box])


def tuning_cases(task: Task, seed: int = 0) -> Cases:
    """Draw the few cases on which a search starts to tune.

    Args:
        task: The task whose boxes of cases are sampled.
        seed: Picks the points inside the boxes, the noise, and the corners if there are too many.

    Returns:
        Up to 16 corners of each box, and 8 points inside it.
    """
    return _cases(task, _TUNING_CORNERS, _TUNING_INSIDE, np.random.default_rng([seed, _TUNING_STREAM]))


def checking_cases(task: Task, seed: int = 0) -> Cases:
    """Draw the cases on which a search checks its best controller. It goes on to tune on those that fail.

    Args:
        task: The task whose boxes of cases are sampled.
        seed: Picks the points inside the boxes, the noise, and the corners if there are too many.

    Returns:
        Up to 1,024 corners of each box, and 512 points inside it.
    """
    return _cases(task, MOST_CORNERS, 2 * FRESH, np.random.default_rng([seed, _CHECKING_STREAM]))


def trial_cases(task: Task, seed: int, inside: int) -> Cases:
    """Draw the cases for a last check of what a search has chosen.

    Args:
        task: The task whose boxes of cases are sampled.
        seed: Picks the points inside the boxes, the noise, and the corners if there are too many.
        inside: The number of points inside each box.

    Returns:
        Up to 1,024 corners of each box, and points inside it that differ from the checking and the final ones.
    """
    return _cases(task, MOST_CORNERS, inside, np.random.default_rng([seed, _TRIAL_STREAM]))


def final_cases(task: Task, seed: int = 0) -> Cases:
    """Draw the cases on which the reported score is found.

    Args:
        task: The task whose boxes of cases are sampled.
        seed: Picks the points inside the boxes, the noise, and the corners if there are too many.

    Returns:
        Up to 1,024 corners of each box, and 256 points inside it that no tuning saw.
    """
    return _cases(task, MOST_CORNERS, FRESH, np.random.default_rng([seed, _FINAL_STREAM]))


def has_every_corner(task: Task) -> bool:
    """Tell whether the final and the checking cases hold all corners, and not only a sample.

    Args:
        task: The task whose boxes of cases are sampled.

    Returns:
        True if no box has more than `MOST_CORNERS`.
    """
    n_ranges = (task.case_set.boxes[:, 0] < task.case_set.boxes[:, 1]).sum(axis=1)
    return bool(2.0 ** n_ranges.max() <= MOST_CORNERS)


def distinct_corners(task: Task, cases: Cases) -> np.ndarray:
    """Find the cases that lie on a corner of their box.

    Args:
        task: The task that the cases belong to.
        cases: The cases to look among.

    Returns:
        Their rows, in rising order. Of those that differ only in their noise, only the first is given.
    """
    at_an_end = (cases.values[:, None] == task.case_set.boxes[cases.box]).any(axis=1)
    noise = task.case_layout.places("noise")
    rows = np.flatnonzero(np.delete(at_an_end, noise, axis=1).all(axis=1))
    keys = np.column_stack([cases.box, np.delete(cases.values, noise, axis=1)])[rows]
    _, firsts = np.unique(keys, axis=0, return_index=True)
    return np.sort(rows[firsts])


def every_corner(task: Task) -> Cases:
    """List all corners, however many there are.

    Args:
        task: The task whose boxes are meant.

    Returns:
        A case for each corner of each box.
    """
    groups = [np.array(list(itertools.product(*map(np.unique, box.T)))) for box in task.case_set.boxes]
    return _from_groups(groups)


def _cases(task: Task, corners: int, inside: int, rng: np.random.Generator) -> Cases:
    """Up to `corners` corners of each box, and `inside` Sobol points. With noise, a corner may come several times."""
    groups = []
    noise = task.case_layout.places("noise")
    for low, high in task.case_set.boxes:
        free = np.setdiff1d(np.flatnonzero(high > low), noise)
        fractions = np.zeros((inside if len(noise) else 1, 0))
        if len(free):
            sobol = scipy.stats.qmc.Sobol(len(free), rng=rng)
            if 2 ** len(free) <= corners:
                ends = np.array(list(itertools.product([0, 1], repeat=len(free))))
            else:
                ends = sobol.random(corners).round()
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
