"""Every operating point that a spec spans, and a search for the worst of them."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its stats module is slow to load, and loads on first use

from gym_lyapunov.loop.scenario import Scenario
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.operating_conditions import MOST_CORNER_POINTS
from gym_lyapunov.trim import OperatingPoints

_ALONG_ONE_RANGE, _INSIDE_SEVERAL = 15, 32  # points, before any search
_FIRST_STEP, _SHORTEST_STEP = 1 / 8, 1 / 200  # fractions of a range
_MOST_MOVES = 16
_LEVEL = 1e-4  # a search ends where no neighbour differs by more than this fraction

Severity = Callable[[np.ndarray], np.ndarray]
"""From rows of positions to a row of figures for each, which are the higher the worse that point is."""


class _Region(NamedTuple):
    """The operating points of one scenario, or of none."""

    params: np.ndarray  # the rows (low, high) of the varied parameters
    paths: list[np.ndarray]  # for each moved target, a row (low, high) for its nominal value and for each later one

    @property
    def free(self) -> np.ndarray:
        """Which of a position's fractions matter."""
        ranges = [(path[:, 0] < path[:, 1]).any() for path in self.paths]
        moves = any(np.ptp(path) for path in self.paths)
        return np.array([*(self.params[0] < self.params[1]), *ranges, moves], dtype=bool)

    def causes(self, fractions: np.ndarray) -> np.ndarray:
        """The varied parameters, and then the moved targets."""
        of_params, of_targets, (along,) = np.split(fractions, [self.params.shape[1], len(fractions) - 1])
        targets = [
            np.interp(along, np.linspace(0, 1, len(path)), _between(path.T, fraction))
            for path, fraction in zip(self.paths, of_targets, strict=True)
        ]
        return np.concatenate([_between(self.params, of_params), targets])


def _between(ends: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    return np.asarray(ends[0] * (1 - fraction) + ends[1] * fraction)


class OperatingRange:
    """All of `uncertain`, with each scenario's parameters and every set-point on the way to its targets.

    A position is a row: the number of a region; how far each varied parameter, and each moved target's values, lie
    between the ends of their ranges; and how far the targets have come from their nominal values to their last ones.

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
        """A set-point on the way that the inputs cannot hold is no operating point. The way's end stands for it."""
        plant = self._task.plant
        points = self._task.trim.at(self._causes(positions))
        held = points.found & plant.admits(points.x, points.u)
        if held.all():
            return points
        positions = positions.copy()
        positions[~held, -1] = 1.0
        return self._task.trim.at(self._causes(positions))

    def climb(self, severity: Severity, starts: np.ndarray, figures: np.ndarray) -> np.ndarray:
        """From each start, the nearby position at which one figure is worst, by a compass search.

        `figures` gives the column of `severity` for each start. All searches share each call of it.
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
                if np.abs(own - worst[row]).max() <= _LEVEL * abs(worst[row]):
                    steps[row] = 0.0
                elif own.max() > worst[row]:
                    best[row] = positions[own.argmax()]
                    worst[row] = own.max()
                else:
                    steps[row] /= 4
        return best

    def _neighbours(self, position: np.ndarray, step: float) -> np.ndarray:
        directions = np.eye(len(position))[1:][self._regions[int(position[0])].free]
        around = position + step * np.vstack([directions, -directions])
        around[:, 1:] = around[:, 1:].clip(0, 1)
        return np.asarray(around[(around != position).any(axis=1)])

    def _causes(self, positions: np.ndarray) -> np.ndarray:
        return np.array([self._regions[int(row[0])].causes(row[1:]) for row in positions])

    def _distinct(self, positions: np.ndarray) -> np.ndarray:
        firsts: dict[tuple[float, ...], int] = {}
        for row, causes in enumerate(self._causes(positions).tolist()):
            firsts.setdefault(tuple(causes), row)
        return positions[list(firsts.values())]

    def _in_each_region(self, spread: Callable[[int], np.ndarray]) -> list[np.ndarray]:
        """`spread` gives rows of so many fractions."""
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
    spans |= task.uncertain | scenario.params
    paths = []
    for name in task.case_layout.moved:
        later = scenario.target[name].values if name in scenario.target else ()
        paths.append(np.array([(task.set_points[name],) * 2, *later]))
    return _Region(np.reshape(list(spans.values()), (-1, 2)).T, paths)


def _corners(count: int) -> np.ndarray:
    if 2**count <= MOST_CORNER_POINTS:
        return np.array(list(itertools.product([1.0, 0.0], repeat=count)))
    return np.random.default_rng(0).integers(2, size=(MOST_CORNER_POINTS, count)).astype(np.float64)


def _inside(count: int) -> np.ndarray:
    if count > 1:
        return np.asarray(scipy.stats.qmc.Sobol(count, rng=0).random(_INSIDE_SEVERAL))
    return np.linspace(0, 1, _ALONG_ONE_RANGE + 2)[1:-1, None][:, :count]
