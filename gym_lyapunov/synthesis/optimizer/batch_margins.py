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

_GRID_ALLOWANCE = 0.0015  # a fraction of a peak, for what the coarse grid misses
_LARGEST_SMALL_GAIN = 0.97  # below 1, so that a loop under the largest error still decays
_NEARLY_BINDING = 0.05  # a peak within this fraction of its bound gets frequencies of its own
_AROUND_A_PEAK = np.geomspace(0.9, 1.1, 11)  # factors on its frequency, which moves as a search goes on
_UNDEFINED = 1e3  # stands for the excess of a loop with a pole on the grid. Infinity would make its merit NaN
_WORST_EXCESS = 6.0  # so that a stable loop is never taken for worse than an unstable one
_POINT_STREAM = 5  # keeps the random numbers of the operating points apart from all others of the same seed

# Numbers of operating points.
_FIRST_POINTS = 3  # on which a search starts
_MOST_CORNERS = 129  # that are checked, with the nominal point
_MOST_INSIDE = 128  # that are checked between the corners
_LOCAL_SEARCHES = 2  # the worst checked points, from each of which a local search looks for a worse one


class Stability(NamedTuple):
    """The stability and margins of linearised loops, with a row for each candidate and a column for each plant.

    Attributes:
        radii: Below 1 for a stable loop. It is the spectral radius or, for a loop with many delays, 0 or 1 plus the
            number of unstable poles.
        excess: The logarithm of the largest factor by which a peak or the small-gain bound is too high. It is
            negative for a loop that has its margins, and 0 if none are asked for.
    """

    radii: np.ndarray
    excess: np.ndarray

    @property
    def severity(self) -> np.ndarray:
        """A positive figure that is higher for a worse loop, and ranks unstable loops above stable ones."""
        return np.where(self.radii >= 1, _UNDEFINED * (1 + self.radii), np.exp(np.minimum(self.excess, _WORST_EXCESS)))


class _Plants(NamedTuple):
    """The plant, linearised at some operating points.

    Attributes:
        positions: The points, as rows in the coordinates of `OperatingRange`.
        systems: The linear plants at all of them, and then at all of them again for each further side of a kink.
        schedule_points: The distinct points at which a gain-scheduled controller must be linearised.
        schedule_places: For each of the `systems`, the index of its point among those.
    """

    positions: np.ndarray
    systems: Systems
    schedule_points: OperatingPoints
    schedule_places: np.ndarray


class BatchMargins:
    """Computes the stability and margins of many candidates at a few operating points.

    The plant is linearised at the equilibrium of each point. So is a controller, unless it has fixed gains: the
    nominal equilibrium for that point's scheduled parameters then serves. The points, and the frequencies, grow by
    those at which a candidate turns out to be worst.

    Args:
        task: The task.
        seed: Picks the operating points.
        family: Gives the controller for a vector of parameters, which may be symbols.
        n_parameters: The length of that vector.
        model_errors: The input and delay errors that the margins ask for.
    """

    def __init__(self, task: Task, seed: int, family: Family, n_parameters: int, model_errors: ModelErrors) -> None:
        self._task = task
        self._n_parameters = n_parameters
        self._asked = task.asked_margins
        self._open_loop = OpenLoop(task, family, n_parameters)
        self._sides = sides_of(task)
        self._range = OperatingRange(task)
        self._small_gain = SmallGain(task, self._open_loop.measured, model_errors)
        self._frequencies = coarse_grid(task.scored_steps, task.scaling.model.poles)
        rng = np.random.default_rng([seed, _POINT_STREAM])
        nominal, corners, inside = np.split(self._range.positions, [1, self._range.n_corners])
        corners = np.vstack([nominal, rng.permutation(corners)])[:_MOST_CORNERS]
        self._checked = self._plants_at(np.vstack([corners, rng.permutation(inside)[:_MOST_INSIDE]]))
        self._searched = self._plants_at(corners[:_FIRST_POINTS])

    def __call__(self, parameters: np.ndarray) -> Stability:
        """Rate a population at the search's own operating points.

        Args:
            parameters: Of shape (candidates, n_parameters).

        Returns:
            The stability of each candidate at each point.
        """
        return self._stability(self._searched, parameters)

    @property
    def n_points(self) -> int:
        """The number of the search's own operating points plus that of its frequencies. It only grows."""
        return len(self._searched.positions) + len(self._frequencies)

    def everywhere(self, parameters: np.ndarray) -> Stability:
        """Rate one candidate at the worst point that is found in the whole operating range.

        Args:
            parameters: Of shape (n_parameters,).

        Returns:
            Its stability there, with one row.
        """
        return self._stability(self._worst_point(parameters), parameters[None])

    def add_worst_point(self, parameters: np.ndarray) -> None:
        """Add a candidate's worst operating point to the search's own, if it is worse than those.

        If a peak there lies between the frequencies of the grid, the grid gets more around it.

        Args:
            parameters: Of shape (n_parameters,).
        """
        worst = self._worst_point(parameters)
        found = self._stability(worst, parameters[None])
        known = self(parameters[None])
        if found.severity.max() > known.severity.max() * (1 + _GRID_ALLOWANCE / 2):
            self._searched = self._plants_at(np.vstack([self._searched.positions, worst.positions]))
        if self._asked is not None and found.radii.max() < 1:
            loops = self._loops(worst, parameters[None])
            side = int(found.excess.argmax())
            controllers = loops.controller[0]
            controller = controllers[min(side, len(controllers.entries) - 1)]  # one may serve for all sides
            self._add_missed_peak(Feedback(loops.plant[side], controller), found.excess.max())

    def _worst_point(self, parameters: np.ndarray) -> _Plants:
        """The plant where one candidate is worst, by local searches from the worst of the checked points."""

        def severity(plants: _Plants) -> np.ndarray:
            return self._stability(plants, parameters[None]).severity.reshape(len(self._sides), -1).max(axis=0)

        def severity_at(positions: np.ndarray) -> np.ndarray:
            return severity(self._plants_at(positions))[:, None]

        if len(self._checked.positions) == 1:
            return self._checked
        starts = self._checked.positions[np.argsort(-severity(self._checked), kind="stable")[:_LOCAL_SEARCHES]]
        local_maxima = self._range.climb(severity_at, starts, np.zeros(len(starts), int))
        positions = np.vstack([local_maxima, self._searched.positions])
        return self._plants_at(positions[[severity_at(positions).argmax()]])

    def _plants_at(self, positions: np.ndarray) -> _Plants:
        task = self._task
        points = self._range.points(positions)
        states = self._open_loop.at_equilibrium(points, np.zeros((len(positions), self._n_parameters)), converged=False)
        systems = Systems.stacked([self._open_loop.plants(states, points.u, side) for side in self._sides])
        if not self._open_loop.has_fixed_gains:
            return _Plants(positions, systems, points, np.tile(np.arange(len(positions)), len(self._sides)))
        scheduled = [axis.parameter for axis in task.schedule_axes]
        values = points.params[:, [task.varied.index(name) for name in scheduled]]
        distinct, places = np.unique(values, axis=0, return_inverse=True)
        schedule_points = task.trim.with_parameters(scheduled, distinct)
        return _Plants(positions, systems, schedule_points, np.tile(places, len(self._sides)))

    @np.errstate(all="ignore")
    def _add_missed_peak(self, loop: Feedback, seen: float) -> None:
        """Refine the grid around a loop's peak, if that nearly binds and reaches the excess `seen` on the grid.

        Dead time makes the sensitivity ripple faster than a logarithmic grid can follow.
        """
        assert self._asked is not None
        frequencies, at_inputs = fine_response(loop, np.zeros(0, complex))
        bound = self._small_gain(loop, frequencies, loop.input_sensitivity(frequencies))
        disk = np.abs(at_inputs - 0.5)  # the peak of |S - 1/2| gives the disk margin
        margin_excess = peak_excess(self._asked, disk, np.abs(at_inputs)).max(axis=0)
        excess = np.maximum(margin_excess, _small_gain_excess(bound))
        if excess.max() > max(seen - _GRID_ALLOWANCE / 2, -_NEARLY_BINDING):
            around = frequencies[excess.argmax()] * _AROUND_A_PEAK
            self._frequencies = np.union1d(self._frequencies, around[around < np.pi])

    def _loops(self, plants: _Plants, parameters: np.ndarray) -> Feedback:
        """Close the loop of each candidate with each plant."""
        count = len(plants.schedule_points.x)
        points = plants.schedule_points.rows(np.tile(np.arange(count), len(parameters)))
        repeated = parameters.repeat(count, axis=0)
        controllers = self._open_loop.controllers(self._open_loop.at_equilibrium(points, repeated), repeated)
        entries = controllers.entries.reshape(len(parameters), count, controllers.entries.shape[-1])
        entries = entries[:, plants.schedule_places] if count > 1 else entries
        return Feedback(plants.systems, Systems(controllers.structure, entries))

    @np.errstate(all="ignore")
    def _stability(self, plants: _Plants, parameters: np.ndarray) -> Stability:
        loops = self._loops(plants, parameters)
        radii = instability(loops, self._frequencies, by_poles=loops.n_delays <= MOST_DELAYS)
        if self._asked is None:
            return Stability(radii, np.zeros_like(radii))
        sensitivity = loops.input_sensitivity(self._frequencies)
        at_inputs = at_each_input(sensitivity)
        excess = peak_excess(self._asked, disk_peak(at_inputs), sensitivity_peak(at_inputs)).max(axis=-1)
        small_gain_excess = _small_gain_excess(peak(self._small_gain(loops, self._frequencies, sensitivity)))
        excess = np.maximum(excess, small_gain_excess) + _GRID_ALLOWANCE
        return Stability(radii, np.nan_to_num(excess, nan=_UNDEFINED, posinf=_UNDEFINED))


def _small_gain_excess(small_gain_bound: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(small_gain_bound / _LARGEST_SMALL_GAIN))
