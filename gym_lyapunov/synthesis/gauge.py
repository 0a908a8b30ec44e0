"""The stability and margins of a whole population at once, on a coarse grid of frequencies."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.frequency import coarse_grid, disk_peak, sensitivity_peak
from gym_lyapunov.analysis.linear import Feedback, Systems
from gym_lyapunov.analysis.margins import peak_excess, radii
from gym_lyapunov.analysis.operating import OpenedLoop, operating_points
from gym_lyapunov.analysis.program import Family
from gym_lyapunov.tasks import Task

_SPARE = 0.005  # of a peak: room for what the coarse grid misses
_FIRST_POINTS, _MOST_POINTS = 3, 129  # operating points: those that a search starts on, and those that it checks
_MOST_DELAYS = 8  # with more samples of delay in the loop, Nyquist's criterion is cheaper than the poles


class Gauged(NamedTuple):
    """For each candidate and operating point."""

    radii: np.ndarray
    excess: np.ndarray  # see `peak_excess`


class Gauge:
    """The plant is linearised at rest at each operating point, and the controllers at the nominal one.

    It starts on a few of the points, and takes on those at which a candidate turns out to be worst.
    """

    def __init__(self, task: Task, seed: int, family: Family, n_parameters: int) -> None:
        points = operating_points(task)
        shuffled = 1 + np.random.default_rng([seed, 5]).permutation(len(points.cases) - 1)
        self._asked, self._points = task.asked_margins, points.rows(np.r_[0, shuffled][:_MOST_POINTS])
        self._opened = OpenedLoop(task, family, n_parameters)
        self._every_plant = self._opened.plants_at_rest(self._points)
        self._rows = np.arange(min(_FIRST_POINTS, len(self._points.cases)))
        self._plants = self._every_plant[self._rows]
        poles = np.linalg.eigvals(task.scaling.a)
        self._frequencies = coarse_grid(task.scored_steps, poles)

    def __call__(self, parameters: np.ndarray, everywhere: bool = False) -> Gauged:
        return self._gauge(self._every_plant if everywhere else self._plants, parameters)

    def add_worst_point(self, parameters: np.ndarray) -> None:
        """For one candidate."""
        found = self(parameters[None], everywhere=True)
        worst = found.radii[0].argmax() if found.radii.max() >= 1 else found.excess[0].argmax()
        if worst not in self._rows:
            self._rows = np.append(self._rows, worst)
            self._plants = self._every_plant[self._rows]

    @np.errstate(all="ignore")
    def _gauge(self, plants: Systems, parameters: np.ndarray) -> Gauged:
        nominal = self._points.rows(np.zeros(len(parameters), dtype=int))
        controllers = self._opened.controllers(self._opened.first_states(nominal, parameters), parameters)
        loops = Feedback(plants, Systems(controllers.structure, controllers.slopes[:, None]))
        found = radii(loops, self._frequencies, by_poles=loops.n_delays <= _MOST_DELAYS)
        if self._asked is None:
            return Gauged(found, np.zeros_like(found))
        sensitivities = loops.sensitivities(self._frequencies)
        excess = peak_excess(self._asked, disk_peak(sensitivities), sensitivity_peak(sensitivities)).max(axis=-1)
        return Gauged(found, np.nan_to_num(excess + _SPARE, nan=np.inf))
