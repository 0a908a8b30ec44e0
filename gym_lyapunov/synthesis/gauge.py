"""The stability and margins of a whole population at once, on a coarse grid of frequencies."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.frequency import coarse_grid, disk_peak, fine_response, sensitivity_peak
from gym_lyapunov.analysis.linear import Feedback, Systems
from gym_lyapunov.analysis.margins import instability, peak_excess
from gym_lyapunov.analysis.operating import Family, OpenedLoop, sides_of
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.steady import operating_points, points_at, with_parameters

_SPARE = 0.0015  # of a peak: room for what the coarse grid misses
_NEARLY_BINDING = 0.05  # of a peak
_AROUND_A_PEAK = np.geomspace(0.9, 1.1, 11)  # factors on its frequency, which moves as a search goes on
_UNDEFINED = 1e3  # stands for the excess of a loop with a pole on the grid. Infinity would make its merit NaN
_FIRST_POINTS, _MOST_POINTS = 3, 129  # operating points: those that a search starts on, and those that it checks
_MOST_DELAYS = 8  # with more samples of delay in the loop, Nyquist's criterion is cheaper than the poles


class Gauged(NamedTuple):
    """For each candidate and operating point."""

    radii: np.ndarray  # see `instability`
    excess: np.ndarray  # see `peak_excess`


class Gauge:
    """The plant is linearised at rest at each operating point, and the controllers at the nominal one of each schedule.

    It starts on a few of the points, and takes on those at which a candidate turns out to be worst.
    """

    def __init__(self, task: Task, seed: int, family: Family, n_parameters: int) -> None:
        points = operating_points(task)
        shuffled = 1 + np.random.default_rng([seed, 5]).permutation(len(points.x) - 1)
        points = points.rows(np.r_[0, shuffled][:_MOST_POINTS])
        self._asked, self._opened = task.asked_margins, OpenedLoop(task, family, n_parameters)
        states, sides = self._opened.resting(points, np.zeros((len(points.x), n_parameters))), sides_of(task)
        self._every_plant = Systems.stacked([self._opened.plants(states, points.u, side) for side in sides])
        nominal_on_each_side = len(states) * np.arange(len(sides))
        self._rows = np.union1d(np.arange(min(_FIRST_POINTS, len(states))), nominal_on_each_side)
        self._plants = self._every_plant[self._rows]
        self._frequencies = coarse_grid(task.scored_steps, np.linalg.eigvals(task.scaling.a))

        scheduled = [axis.parameter for axis in task.schedule]
        values = [tuple(row) for row in points.params[:, [task.varied.index(name) for name in scheduled]]]
        distinct = list(dict.fromkeys(values))
        self._settings = points_at(task, with_parameters(task, scheduled, np.array(distinct)))
        self._setting_of = np.tile([distinct.index(row) for row in values], len(sides))

    def __call__(self, parameters: np.ndarray, everywhere: bool = False) -> Gauged:
        if everywhere:
            return self._gauge(self._every_plant, self._setting_of, parameters)
        return self._gauge(self._plants, self._setting_of[self._rows], parameters)

    @property
    def n_points(self) -> int:
        """Of operation, and of frequency."""
        return len(self._rows) + len(self._frequencies)

    def add_worst_point(self, parameters: np.ndarray) -> None:
        """For one candidate. Where a peak there lies between the frequencies, the grid gets some more."""
        found = self(parameters[None], everywhere=True)
        worst = found.radii[0].argmax() if found.radii.max() >= 1 else found.excess[0].argmax()
        if worst not in self._rows:
            self._rows = np.append(self._rows, worst)
            self._plants = self._every_plant[self._rows]
        if self._asked is not None and found.radii.max() < 1:
            loop = self._loops(self._every_plant[worst : worst + 1], self._setting_of[[worst]], parameters[None])
            self._add_missed_peak(loop, found.excess.max())

    @np.errstate(all="ignore")
    def _add_missed_peak(self, loop: Feedback, seen: float) -> None:
        """Dead time makes S ripple faster than a logarithmic grid can follow."""
        assert self._asked is not None
        frequencies, sensitivities = fine_response(Feedback(loop.plant[0], loop.controller[0][0]), np.zeros(0, complex))
        excess = peak_excess(self._asked, np.abs(sensitivities - 0.5), np.abs(sensitivities)).max(axis=0)
        if excess.max() > max(seen - _SPARE / 2, -_NEARLY_BINDING):
            around = frequencies[excess.argmax()] * _AROUND_A_PEAK
            self._frequencies = np.union1d(self._frequencies, around[around < np.pi])

    def _loops(self, plants: Systems, settings: np.ndarray, parameters: np.ndarray) -> Feedback:
        distinct, places = np.unique(settings, return_inverse=True)
        points, each = self._settings.rows(np.tile(distinct, len(parameters))), parameters.repeat(len(distinct), axis=0)
        controllers = self._opened.controllers(self._opened.resting(points, each), each)
        slopes = controllers.slopes.reshape(len(parameters), len(distinct), controllers.slopes.shape[-1])
        return Feedback(plants, Systems(controllers.structure, slopes[:, places] if len(distinct) > 1 else slopes))

    @np.errstate(all="ignore")
    def _gauge(self, plants: Systems, settings: np.ndarray, parameters: np.ndarray) -> Gauged:
        loops = self._loops(plants, settings, parameters)
        found = instability(loops, self._frequencies, by_poles=loops.n_delays <= _MOST_DELAYS)
        if self._asked is None:
            return Gauged(found, np.zeros_like(found))
        sensitivities = loops.sensitivities(self._frequencies)
        excess = peak_excess(self._asked, disk_peak(sensitivities), sensitivity_peak(sensitivities)).max(axis=-1)
        return Gauged(found, np.nan_to_num(excess + _SPARE, nan=_UNDEFINED, posinf=_UNDEFINED))
