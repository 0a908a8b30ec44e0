"""The search for a Pareto front, whatever the learner.

A max-min run with the levels `bad` and `good` pushes the worst of (return - bad) / (good - bad) up. With `bad` in a
corner between known points, any gain is a point that none of them dominates. So each round aims some runs at the widest
gaps, and starts each from the nearest known policy.
"""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from gym_lyapunov.analysis.pareto import simplex_points

Solution = TypeVar("Solution")

RUNS_PER_ROUND = 4  # at least. It does not follow the number of workers, since the result must not
MOST_POINTS = 256
_RAYS = 1024  # from the reference point, along which gaps are looked for
_ROOM = 0.25  # without a reference point, gaps reach this fraction of each range beyond the worst known return
_NEIGHBOURHOOD = 0.15  # of each range: a gap this near to an earlier aim counts as tried
_ROUNDING = 1e-6  # of each range: smaller differences come from summing float32 rewards in another order


class Point(NamedTuple, Generic[Solution]):
    """A policy with its returns.

    Attributes:
        returns: Of shape (objectives,). Larger is better.
        solution: What the learner needs to rebuild the policy.
    """

    returns: np.ndarray
    solution: Solution


class Gap(NamedTuple, Generic[Solution]):
    """Where a run should look for a new point.

    Attributes:
        corner: Returns that the known points only just reach, and that the run should beat in every objective.
        scale: The range of each objective.
        nearest: The known point nearest to that corner.
    """

    corner: np.ndarray
    scale: np.ndarray
    nearest: Point[Solution]


Run = Callable[[], list[Point[Solution]]]
"""One job for a worker. It can be pickled, and gives the points that it has found."""


class MaxMinLearner(Protocol[Solution]):
    """What the search needs of a max-min learner."""

    def first_runs(self) -> list[Run[Solution]]:
        """The runs that begin with nothing."""

    def runs_into(self, gap: Gap[Solution], known: Sequence[Point[Solution]], number: int) -> list[Run[Solution]]:
        """The runs that try to fill a gap. `number` counts the gaps, so that each can have its own seed."""


class Snapshot(NamedTuple):
    """The front after a round.

    Attributes:
        runs: The number of runs so far.
        returns: Of shape (points, objectives).
    """

    runs: int
    returns: np.ndarray


class FrontSearch(Generic[Solution]):
    """The non-dominated points so far, and the gaps that have been tried.

    Args:
        learner: Makes the runs.
        reference: The point beyond which no return is of interest, or None.

    Attributes:
        points: The front, in rising order of the first objective.
        history: A snapshot after each round.
    """

    def __init__(self, learner: MaxMinLearner[Solution], reference: np.ndarray | None) -> None:
        self._learner = learner
        self._reference = reference
        self._tried: list[np.ndarray] = []
        self._ends: np.ndarray | None = None  # the lowest and the highest returns of any point, dominated or not
        self._runs = 0
        self.points: list[Point[Solution]] = []
        self.history: list[Snapshot] = []

    def first_runs(self) -> list[Run[Solution]]:
        """The runs of the first round, which begin with nothing."""
        return self._learner.first_runs()

    def next_runs(self, n_gaps: int) -> list[Run[Solution]]:
        """Aim a round of runs at the widest gaps.

        Args:
            n_gaps: How many to aim at.

        Returns:
            The runs.
        """
        runs = []
        for _ in range(n_gaps):
            gap = self._widest_gap()
            self._tried.append(gap.corner)
            runs += self._learner.runs_into(gap, self.points, len(self._tried))
        return runs

    def add(self, found: Sequence[Sequence[Point[Solution]]]) -> None:
        """Take in a round's results.

        Args:
            found: The points of each run, in the order of the runs. Of two equal points, the earlier is kept.
        """
        self._runs += len(found)
        candidates = [*self.points, *(point for points in found for point in points)]
        if not candidates:
            return
        returns = np.array([point.returns for point in candidates])
        seen = returns if self._ends is None else np.vstack([returns, self._ends])
        self._ends = np.array([seen.min(axis=0), seen.max(axis=0)])
        kept = non_dominated(returns, _ROUNDING * np.abs(self._ends).max(axis=0))
        kept = kept[_least_crowded(returns[kept] / spreads_of(self._ends))]
        self.points = sorted((candidates[row] for row in kept), key=lambda point: tuple(point.returns))
        front = np.array([point.returns for point in self.points])
        self.history.append(Snapshot(self._runs, front))

    def _widest_gap(self) -> Gap[Solution]:
        """The corner that lies furthest from every point, where the distance shrinks with each earlier try."""
        assert self._ends is not None
        returns = np.array([point.returns for point in self.points])
        room = _ROOM * spreads_of(self._ends)
        origin = returns.min(axis=0) - room
        if self._reference is not None and is_dominated(self._reference, returns):
            origin = self._reference
        scale = returns.max(axis=0) - origin
        points = (returns - origin) / scale
        rays = simplex_points(len(scale), _RAYS)
        corners = rays * (points / rays[:, None]).min(axis=2).max(axis=1, keepdims=True)
        distances = np.linalg.norm(corners[:, None] - points, axis=2)
        tried = (np.reshape(self._tried, (-1, len(scale))) - origin) / scale
        nearness = np.exp(-np.square(np.linalg.norm(corners[:, None] - tried, axis=2) / _NEIGHBOURHOOD))
        widest = np.argmax(distances.min(axis=1) / (1 + nearness.sum(axis=1)) ** 2)
        return Gap(origin + scale * corners[widest], scale, self.points[distances[widest].argmin()])


def non_dominated(returns: np.ndarray, tolerance: np.ndarray | float = 0.0) -> np.ndarray:
    """Find the distinct points that no other one dominates.

    Args:
        returns: Of shape (points, objectives).
        tolerance: The difference in each objective up to which two returns are equal.

    Returns:
        Their rows, in rising order. Of equal points, the first is taken.
    """
    kept: list[int] = []
    for row, point in enumerate(returns):
        if not (returns[kept] >= point - tolerance).all(axis=1).any():
            beaten = (point >= returns[kept] - tolerance).all(axis=1)
            kept = [*np.array(kept, dtype=int)[~beaten].tolist(), row]
    return np.array(kept, dtype=int)


def _least_crowded(points: np.ndarray) -> np.ndarray:
    """The rows of up to `MOST_POINTS` points: the best in each objective, and then always the furthest from those."""
    if len(points) <= MOST_POINTS:
        return np.arange(len(points))
    rows = np.unique(points.argmax(axis=0)).tolist()
    distances = np.linalg.norm(points[:, None] - points[rows], axis=2).min(axis=1)
    while len(rows) < MOST_POINTS:
        rows.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[rows[-1]], axis=1))
    return np.sort(rows)


def spreads_of(returns: np.ndarray) -> np.ndarray:
    """Measure how far each objective's returns spread.

    Args:
        returns: Of shape (points, objectives).

    Returns:
        The ranges. An objective that has never varied gets 1.
    """
    ranges = np.ptp(returns, axis=0)
    return np.where(ranges > 0, ranges, 1.0)


def is_dominated(reference: np.ndarray, returns: np.ndarray) -> bool:
    """Tell whether some point lies above a reference point in every objective, and so has a hypervolume.

    Args:
        reference: Of shape (objectives,).
        returns: Of shape (points, objectives).

    Returns:
        Whether one does.
    """
    return bool((returns > reference).all(axis=1).any())
