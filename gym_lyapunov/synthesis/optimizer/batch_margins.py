"""The stability and margins of a whole population at once, on a coarse grid of frequencies."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.check import peak_excess
from gym_lyapunov.analysis.margins.linear_margins import MOST_DELAYS, instability
from gym_lyapunov.analysis.margins.model_errors import ModelErrors
from gym_lyapunov.analysis.margins.open_loop import Family, OpenLoop, sides_of
from gym_lyapunov.analysis.margins.operating_range import OperatingRange
from gym_lyapunov.analysis.margins.small_gain import SmallGain
from gym_lyapunov.linear.disk_margin import disk_peak, peak
from gym_lyapunov.linear.frequency_response import coarse_grid, fine_response, sensitivity_peak
from gym_lyapunov.linear.systems import Feedback, Systems, at_each_input
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoints

_SPARE = 0.0015  # of a peak: room for what the coarse grid misses
_SMALL_GAIN = 0.97  # below 1, so that a loop under the largest error still decays
_NEARLY_BINDING = 0.05  # of a peak
_AROUND_A_PEAK = np.geomspace(0.9, 1.1, 11)  # factors on its frequency, which moves as a search goes on
_UNDEFINED = 1e3  # stands for the excess of a loop with a pole on the grid. Infinity would make its merit NaN
_FIRST_POINTS = 3  # operating points that a search starts on
_MOST_CORNERS, _MOST_INSIDE = 129, 128  # and those that it checks
_CLIMBS = 2
_WORST_EXCESS = 6.0  # so that a stable loop is never taken for worse than an unstable one


class Stability(NamedTuple):
    """For each candidate and operating point."""

    radii: np.ndarray  # see `instability`
    excess: np.ndarray  # see `peak_excess`

    @property
    def severity(self) -> np.ndarray:
        """Positive, and the higher the worse."""
        return np.where(self.radii >= 1, _UNDEFINED * (1 + self.radii), np.exp(np.minimum(self.excess, _WORST_EXCESS)))


class _Plants(NamedTuple):
    """The plant, linearised at some positions. They all come again for each side of a kink."""

    positions: np.ndarray
    systems: Systems
    settings: OperatingPoints  # the distinct points at which a scheduled controller must be linearised
    setting_of: np.ndarray  # each system's place among those


class BatchMargins:
    """The plant is linearised at rest at each operating point, and the controllers at the nominal one of each schedule.

    It starts on a few of the points, and takes on those at which a candidate turns out to be worst.
    """

    def __init__(self, task: Task, seed: int, family: Family, n_parameters: int, model_errors: ModelErrors) -> None:
        self._task = task
        self._n_parameters = n_parameters
        self._asked = task.asked_margins
        self._opened = OpenLoop(task, family, n_parameters)
        self._sides = sides_of(task)
        self._range = OperatingRange(task)
        self._small_gain = SmallGain(task, self._opened.measured, model_errors)
        self._frequencies = coarse_grid(task.scored_steps, task.scaling.model.poles)
        rng = np.random.default_rng([seed, 5])
        nominal, corners, inside = np.split(self._range.positions, [1, self._range.n_corners])
        corners = np.vstack([nominal, rng.permutation(corners)])[:_MOST_CORNERS]
        self._checked = self._plants_at(np.vstack([corners, rng.permutation(inside)[:_MOST_INSIDE]]))
        self._searched = self._plants_at(corners[:_FIRST_POINTS])

    def __call__(self, parameters: np.ndarray) -> Stability:
        return self._gauge(self._searched, parameters)

    @property
    def n_points(self) -> int:
        """Of operation, and of frequency."""
        return len(self._searched.positions) + len(self._frequencies)

    def everywhere(self, parameters: np.ndarray) -> Stability:
        """For one candidate, at the point where it is worst."""
        return self._gauge(self._worst(parameters), parameters[None])

    def add_worst_point(self, parameters: np.ndarray) -> None:
        """For one candidate. Where a peak there lies between the frequencies, the grid gets some more."""
        worst = self._worst(parameters)
        found = self._gauge(worst, parameters[None])
        if found.severity.max() > self(parameters[None]).severity.max() * (1 + _SPARE / 2):
            self._searched = self._plants_at(np.vstack([self._searched.positions, worst.positions]))
        if self._asked is not None and found.radii.max() < 1:
            loops = self._loops(worst, parameters[None])
            side = int(found.excess.argmax())
            controllers = loops.controller[0]
            controller = controllers[min(side, len(controllers.entries) - 1)]
            self._add_missed_peak(Feedback(loops.plant[side], controller), found.excess.max())

    def _worst(self, parameters: np.ndarray) -> _Plants:
        def severity(plants: _Plants) -> np.ndarray:
            return self._gauge(plants, parameters[None]).severity.reshape(len(self._sides), -1).max(axis=0)

        def severity_at(positions: np.ndarray) -> np.ndarray:
            return severity(self._plants_at(positions))[:, None]

        if len(self._checked.positions) == 1:
            return self._checked
        starts = self._checked.positions[np.argsort(-severity(self._checked), kind="stable")[:_CLIMBS]]
        peaks = np.vstack(
            [self._range.climb(severity_at, starts, np.zeros(len(starts), int)), self._searched.positions]
        )
        return self._plants_at(peaks[[severity_at(peaks).argmax()]])

    def _plants_at(self, positions: np.ndarray) -> _Plants:
        task = self._task
        points = self._range.points(positions)
        states = self._opened.at_equilibrium(points, np.zeros((len(positions), self._n_parameters)))
        systems = Systems.stacked([self._opened.plants(states, points.u, side) for side in self._sides])
        scheduled = [axis.parameter for axis in task.schedule]
        values = points.params[:, [task.varied.index(name) for name in scheduled]]
        distinct, places = np.unique(values, axis=0, return_inverse=True)
        settings = task.trim.with_parameters(scheduled, distinct)
        return _Plants(positions, systems, settings, np.tile(places, len(self._sides)))

    @np.errstate(all="ignore")
    def _add_missed_peak(self, loop: Feedback, seen: float) -> None:
        """Dead time makes S ripple faster than a logarithmic grid can follow."""
        assert self._asked is not None
        frequencies, each = fine_response(loop, np.zeros(0, complex))
        bound = self._small_gain(loop, frequencies, loop.input_sensitivity(frequencies))
        excess = np.maximum(peak_excess(self._asked, np.abs(each - 0.5), np.abs(each)).max(axis=0), _excess_of(bound))
        if excess.max() > max(seen - _SPARE / 2, -_NEARLY_BINDING):
            around = frequencies[excess.argmax()] * _AROUND_A_PEAK
            self._frequencies = np.union1d(self._frequencies, around[around < np.pi])

    def _loops(self, plants: _Plants, parameters: np.ndarray) -> Feedback:
        count = len(plants.settings.x)
        points = plants.settings.rows(np.tile(np.arange(count), len(parameters)))
        each = parameters.repeat(count, axis=0)
        controllers = self._opened.controllers(self._opened.at_equilibrium(points, each), each)
        entries = controllers.entries.reshape(len(parameters), count, controllers.entries.shape[-1])
        entries = entries[:, plants.setting_of] if count > 1 else entries
        return Feedback(plants.systems, Systems(controllers.structure, entries))

    @np.errstate(all="ignore")
    def _gauge(self, plants: _Plants, parameters: np.ndarray) -> Stability:
        loops = self._loops(plants, parameters)
        found = instability(loops, self._frequencies, by_poles=loops.n_delays <= MOST_DELAYS)
        if self._asked is None:
            return Stability(found, np.zeros_like(found))
        sensitivity = loops.input_sensitivity(self._frequencies)
        each = at_each_input(sensitivity)
        excess = peak_excess(self._asked, disk_peak(each), sensitivity_peak(each)).max(axis=-1)
        beyond_the_bound = _excess_of(peak(self._small_gain(loops, self._frequencies, sensitivity)))
        excess = np.maximum(excess, beyond_the_bound) + _SPARE
        return Stability(found, np.nan_to_num(excess, nan=_UNDEFINED, posinf=_UNDEFINED))


def _excess_of(small_gain_bound: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(small_gain_bound / _SMALL_GAIN))
