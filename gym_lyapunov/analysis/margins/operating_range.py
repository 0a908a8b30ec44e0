"""Every operating point that a spec spans, and a search for the worst of them."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its stats module is slow to load, and loads on first use

from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.loop.signals import Signal, Table
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.operating_conditions import MOST_CORNER_POINTS
from gym_lyapunov.trim import OperatingPoints

_ALONG_ONE_RANGE = 15  # evenly spaced points inside a region with one range, before any search
_INSIDE_SEVERAL = 32  # Sobol points inside a region with several
_MOST_WAY_POINTS = 64  # of a table of set-points
_FIRST_STEP = 1 / 8  # of a search, as a fraction of a range
_SHORTEST_STEP = 1 / 200  # a search ends once its step is shorter
_SHRINK = 4  # the step is divided by this when no neighbour is worse
_MOST_MOVES = 16  # of one search
_FLAT = 1e-4  # a search ends where no neighbour differs by more than this fraction

Severity = Callable[[np.ndarray], np.ndarray]
"""Maps rows of positions to a row of figures for each. A higher figure means a worse point."""


class _Region(NamedTuple):
    """The operating points of one scenario, or of none."""

    params: np.ndarray  # the rows (low, high) of the varied parameters
    paths: list[np.ndarray]  # for each moved target, a row (low, high) for its first value and for each later one

    @property
    def free(self) -> np.ndarray:
        """A mask of those of a position's fractions that change the operating conditions."""
        ranges = [(path[:, 0] < path[:, 1]).any() for path in self.paths]
        moves = any(np.ptp(path) for path in self.paths)
        return np.array([*(self.params[0] < self.params[1]), *ranges, moves], dtype=bool)

    def conditions(self, fractions: np.ndarray) -> np.ndarray:
        """Convert a position in this region to operating conditions.

        Args:
            fractions: The position, without its region's number.

        Returns:
            The varied parameters, and then the moved set-points.
        """
        of_params, of_targets, (along,) = np.split(fractions, [self.params.shape[1], len(fractions) - 1])
        targets = [
            np.interp(along, np.linspace(0, 1, len(path)), _between(path.T, fraction))
            for path, fraction in zip(self.paths, of_targets, strict=True)
        ]
        return np.concatenate([_between(self.params, of_params), targets])


def _between(ends: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    return np.asarray(ends[0] * (1 - fraction) + ends[1] * fraction)


class OperatingRange:
    """The operating points of a task: its uncertain parameters, and each scenario's parameters and set-points.

    The set-points on the way to a scenario's targets are included. A point is addressed by a *position*, which is a row
    of three parts. First comes the number of a region: 0 for no scenario, and then one for each. Next is the fraction
    of its range at which each varied parameter and each moved set-point lies. Last is the fraction of the way that the
    set-points have come from their first values to their final ones.

    Args:
        task: The task whose ranges and scenarios span the points.

    Attributes:
        positions: The nominal one, the corners, and then points spread between those.
        n_corners: How many of those are the nominal one or a corner.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._regions = [_region(task, scenario) for scenario in (Scenario(), *task.scenarios.values())]
        low, high = self._regions[0].params
        nominal = (task.plant.parameter_values(task.varied) - low) / np.where(high > low, high - low, 1.0)
        first = np.concatenate([[0.0], nominal, np.ones(len(task.case_layout.moved) + 1)])
        corners = self._distinct(np.vstack([first, *self._in_each_region(_corners)]))
        self.n_corners = len(corners)
        self.positions = self._distinct(np.vstack([corners, *self._in_each_region(_inside)]))

    def points(self, positions: np.ndarray) -> OperatingPoints:
        """Solve for the equilibrium at each position.

        A set-point on the way that the inputs cannot hold is no operating point, so the final one replaces it.

        Args:
            positions: Rows of positions.

        Returns:
            An operating point for each row.
        """
        plant = self._task.plant
        points = self._task.trim.at(self._conditions(positions))
        held = points.found & plant.admits(points.x, points.u)
        if held.all():
            return points
        positions = positions.copy()
        positions[~held, -1] = 1.0
        return self._task.trim.at(self._conditions(positions))

    def climb(self, severity: Severity, starts: np.ndarray, figures: np.ndarray) -> np.ndarray:
        """Find local maxima of the severity by compass searches, which share each call of it.

        Args:
            severity: The figures to maximise.
            starts: A position for each search.
            figures: The column of `severity` that each search maximises.

        Returns:
            The worst position that each search found, in the shape of `starts`.
        """
        best = starts.copy()
        worst = severity(best)[np.arange(len(best)), figures]
        steps = np.where([self._regions[int(row[0])].free.any() for row in best], _FIRST_STEP, 0.0)
        for _ in range(_MOST_MOVES):
            going = np.flatnonzero((steps >= _SHORTEST_STEP) & np.isfinite(worst))
            if not len(going):
                break
            around = [self._neighbours(best[row], steps[row]) for row in going]
            found = np.split(severity(np.vstack(around)), np.cumsum([len(each) for each in around])[:-1])
            for row, positions, values in zip(going, around, found, strict=True):
                own = values[:, figures[row]]
                if np.abs(own - worst[row]).max() <= _FLAT * abs(worst[row]):
                    steps[row] = 0.0
                elif own.max() > worst[row]:
                    best[row] = positions[own.argmax()]
                    worst[row] = own.max()
                else:
                    steps[row] /= _SHRINK
        return best

    def _neighbours(self, position: np.ndarray, step: float) -> np.ndarray:
        directions = np.eye(len(position))[1:][self._regions[int(position[0])].free]
        around = position + step * np.vstack([directions, -directions])
        around[:, 1:] = around[:, 1:].clip(0, 1)
        return np.asarray(around[(around != position).any(axis=1)])

    def _conditions(self, positions: np.ndarray) -> np.ndarray:
        return np.array([self._regions[int(row[0])].conditions(row[1:]) for row in positions])

    def _distinct(self, positions: np.ndarray) -> np.ndarray:
        """The first of the `positions` for each distinct row of operating conditions."""
        firsts: dict[tuple[float, ...], int] = {}
        for row, conditions in enumerate(self._conditions(positions).tolist()):
            firsts.setdefault(tuple(conditions), row)
        return positions[list(firsts.values())]

    def _in_each_region(self, spread: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        """Positions for each region. `spread` takes the number of its free fractions, and gives rows of those."""
        found = []
        for number, region in enumerate(self._regions):
            fractions = spread(int(region.free.sum()))
            positions = np.ones((len(fractions), 1 + len(region.free)))
            positions[:, 0] = number
            positions[:, 1 + np.flatnonzero(region.free)] = fractions
            found.append(positions)
        return found


def _region(task: Task, scenario: Scenario) -> _Region:
    spans = {
        name: (value, value) for name, value in zip(task.varied, task.plant.parameter_values(task.varied), strict=True)
    }
    spans |= task.uncertain | scenario.parameter_levels
    paths = []
    for name in task.case_layout.moved:
        later = _way_points(scenario.target[name]) if name in scenario.target else ()
        paths.append(np.array([scenario.origin.get(name, (task.set_points[name],) * 2), *later]))
    return _Region(np.reshape(list(spans.values()), (-1, 2)).T, paths)


def _way_points(signal: Signal) -> np.ndarray:
    """Rows (low, high) of the values that a set-point goes through. Its extremes stand for a long table."""
    if isinstance(signal, Table) and len(signal.times) <= _MOST_WAY_POINTS:
        return signal.values
    low, high = signal.extent
    return np.array([(low, low), (high, high), signal.level])


def _corners(count: int) -> np.ndarray:
    if 2**count <= MOST_CORNER_POINTS:
        return np.array(list(itertools.product([1.0, 0.0], repeat=count)))
    return np.random.default_rng(0).integers(2, size=(MOST_CORNER_POINTS, count)).astype(np.float64)


def _inside(count: int) -> np.ndarray:
    if count > 1:
        return np.asarray(scipy.stats.qmc.Sobol(count, rng=0).random(_INSIDE_SEVERAL))
    return np.linspace(0, 1, _ALONG_ONE_RANGE + 2)[1:-1, None][:, :count]
