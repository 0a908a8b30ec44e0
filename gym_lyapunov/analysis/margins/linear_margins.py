"""The margins of the linearised loop, as the worst over all operating points."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors
from gym_lyapunov.analysis.margins.open_loop import OpenLoop, sides_of
from gym_lyapunov.analysis.margins.operating_range import OperatingRange
from gym_lyapunov.analysis.margins.small_gain import SmallGain
from gym_lyapunov.analysis.scoring.breach import significant
from gym_lyapunov.controllers import Controller
from gym_lyapunov.files import JsonObject
from gym_lyapunov.linear.disk_margin import decibels, disk_gain, disk_phase
from gym_lyapunov.linear.frequency_response import ClassicalMargins, coarse_grid, figures, fine_response
from gym_lyapunov.linear.stability import KINK_OFFSET, STABLE_BELOW
from gym_lyapunov.linear.systems import Feedback, Systems
from gym_lyapunov.loop import ClosedLoop
from gym_lyapunov.loop.equilibrium import FixedPointSolver
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.symbolic import trace
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoints

MOST_DELAYS = 8  # with more samples of delay in a batch of loops, Nyquist's criterion is cheaper than the poles
_MOST_POLES = 200  # finding them is cubic in their number, so beyond this Nyquist's criterion decides for one loop too
_MOST_CORNERS = 17  # on the fine grid of frequencies; of more, the coarse one picks the worst
_CLIMBS = 2  # local searches for the worst point of each figure
_BATCH = 64  # operating points that are linearised at a time
_DELAYS_PER_SAMPLE = 4  # delay errors that are tried for each sample of their range, if the small-gain test fails
_FEWEST_DELAYS = 8  # that are tried, however short the range
_MOST_TRIED_DELAYS = 128  # however long the range
_MOST_DOUBTED = 3  # operating points at which those are tried
_SAME_JACOBIAN = 1e-5  # the relative difference up to which the Jacobians on two sides count as equal
_ONE = np.ones(1)
_ZERO = np.zeros(1)
_INFINITE = np.full(1, np.inf)
_NO_MARGINS = ClassicalMargins(
    gain_up=_ONE, gain_down=_ONE, phase=_ZERO, delay=_ZERO, sensitivity=_INFINITE, disk=_INFINITE
)
_NO_POLES = np.zeros(0, dtype=complex)


class LoopGain(NamedTuple):
    """The loop gain L at one input and one operating point, with the other loops closed.

    Attributes:
        frequencies: In rad/s, rising.
        values: The complex L at each frequency.
    """

    frequencies: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class LinearMargins:
    """The margins of a linearised loop, each the worst over the inputs and the operating points.

    A margin is infinite where nothing limits it. An unstable loop has margins of 0 and infinite peaks.

    Attributes:
        stable: Whether the loop is stable at every operating point that was examined.
        gain_up_db: How far the gain may rise, in dB.
        gain_down_db: How far the gain may fall, as a positive number of dB.
        phase_deg: The phase margin in degrees.
        delay_s: The delay margin in seconds.
        sensitivity: The peak of `|S|`, where `S = 1 / (1 + L)`.
        disk_peak: The peak of `|S - 1/2|`, from which the disk margin follows.
        input: The name of the input at which `disk_peak` is highest.
        point: The varied parameters and set-points at which it is highest, or at which the loop is unstable.
        worst: The loop gain at that input and point.
        nominal: The loop gain at that input and the nominal operating point.
        in_runs: Whether the gain and delay margins are those that the spec's nonlinear runs were seen to tolerate.
    """

    stable: bool
    gain_up_db: float
    gain_down_db: float
    phase_deg: float
    delay_s: float
    sensitivity: float
    disk_peak: float
    input: str
    point: dict[str, float]
    worst: LoopGain = field(repr=False)
    nominal: LoopGain = field(repr=False)
    in_runs: bool = False

    @property
    def gain_db(self) -> float:
        """The smaller of the upward and downward gain margins, in dB."""
        return min(self.gain_up_db, self.gain_down_db)

    @property
    def disk_gain_db(self) -> float:
        """The change of gain, either way, that the disk margin covers, in dB."""
        return disk_gain(self.disk_peak) if self.stable else 0.0

    @property
    def disk_phase_deg(self) -> float:
        """The change of phase, either way, that the disk margin covers, in degrees."""
        return math.degrees(disk_phase(self.disk_peak))

    def as_json(self) -> JsonObject:
        """The figures for result.json, with None for those that are not finite."""
        names = "gain_db gain_up_db gain_down_db phase_deg delay_s sensitivity disk_gain_db disk_phase_deg".split()  # noqa: SIM905
        exact = {name: getattr(self, name) for name in names}
        values = {name: significant(value) if math.isfinite(value) else None for name, value in exact.items()}
        return {**values, "stable": self.stable, "input": self.input, "point": self.point, "in_runs": self.in_runs}


class Destabilising(NamedTuple):
    """Errors under which a stable loop turns unstable, and the operating point at which it does.

    Attributes:
        errors: One row of errors, laid out by a `Mismatch`.
        point: The value of each varied parameter and moved set-point.
    """

    errors: np.ndarray
    point: dict[str, float]


class _Examined(NamedTuple):
    """One linearised loop on a fine grid of frequencies, which are in radians per sample."""

    loop: Feedback
    stable: bool
    frequencies: np.ndarray
    sensitivity: np.ndarray  # at each input
    figures: ClassicalMargins

    def loop_gain(self, place: int, dt: float) -> LoopGain:
        """The loop gain at one input.

        Args:
            place: The index of the input.
            dt: The sampling time in seconds.

        Returns:
            `L = 1 / S - 1`, over frequencies in rad/s.
        """
        with np.errstate(all="ignore"):
            return LoopGain(self.frequencies / dt, 1 / self.sensitivity[place] - 1)


class _Linearisation:
    """Linearises a closed loop at its own equilibrium, which without an integrator lies beside the set-point.

    A loop for which no equilibrium is found is linearised at the set-point.
    """

    def __init__(self, task: Task, controller: Controller, mismatch: Mismatch | None = None) -> None:
        self._task = task
        self._sides = sides_of(task)
        self.opened = OpenLoop(task, lambda _: controller, 0, mismatch)
        loop = ClosedLoop(self.opened.process, controller)

        def step(state: np.ndarray) -> dict[str, np.ndarray]:
            following, sample = loop.step(state)
            return {"state": following, "u": sample.u}

        self._step = trace(step, loop.layout.size)
        following = trace(lambda state: self._step.named(state)["state"], loop.layout.size)
        self._equilibria = FixedPointSolver(following, loop.dynamic)
        self._scale = np.ones(loop.layout.size)
        self._scale[: task.plant.n_states] = task.scaling.x

    def __call__(self, points: OperatingPoints, errors: np.ndarray | None = None) -> Feedback:
        """The linearised loop at each of the `points`. At a kink of plant or controller, all repeat for each side.

        With rows of `errors`, there must be one point, which repeats for each row.
        """
        opened = self.opened
        states = opened.at_equilibrium(points, np.zeros((len(points.x), 0)))
        for state in states:
            if (found := self._equilibria.near(state, self._scale, self._task.scored_steps)) is not None:
                state[:] = found
        if errors is not None:
            states = states.repeat(len(errors), axis=0)
        u = self._step.named(states)["u"].reshape(len(states), -1)
        no_parameters = np.zeros((len(states), 0))
        above = opened.controllers(states, no_parameters, KINK_OFFSET)
        below = opened.controllers(states, no_parameters, -KINK_OFFSET)
        largest = np.abs(above.entries).max(initial=0)
        smooth = np.allclose(above.entries, below.entries, rtol=_SAME_JACOBIAN, atol=_SAME_JACOBIAN * largest)
        plants = [opened.plants(states, u, side, errors) for side in self._sides]
        pairs = itertools.product(plants, [above] if smooth else [above, below])
        return Feedback(*map(Systems.stacked, zip(*pairs, strict=True)))


class LinearAnalysis:
    """The sampled loop, linearised at its equilibria over the whole operating range.

    A search on a coarse grid of frequencies finds the worst operating points. Those are then examined on a fine grid.

    Args:
        task: The task, whose parameter ranges and scenarios span the operating points.
        controller: The controller that closes the loop.
    """

    @np.errstate(all="ignore")
    def __init__(self, task: Task, controller: Controller) -> None:
        self._task = task
        self._controller = controller
        self._linearise = _Linearisation(task, controller)
        self._frequencies = coarse_grid(task.scored_steps, task.scaling.model.poles)
        self._range = OperatingRange(task)
        self._severities: dict[bytes, np.ndarray] = {}
        self._points = self._range.points(self._hardest_positions())
        loops = self._linearise(self._points)
        self._examined = [_examined(loops.row(row)) for row in range(len(loops.plant.entries))]

    @np.errstate(all="ignore")
    def margins(self) -> LinearMargins:
        """The worst margins over the inputs and the examined operating points."""
        found = self._examined
        dt = self._task.plant.dt
        each = ClassicalMargins(*np.array([item.figures for item in found]).swapaxes(0, 1))  # by point and input
        unstable = np.array([[not item.stable] for item in found])
        disk_peaks = np.where(unstable, np.inf, each.disk)
        point, place = map(int, np.unravel_index(disk_peaks.argmax(), each.disk.shape))
        if unstable.any():
            each = _NO_MARGINS
        return LinearMargins(
            stable=not unstable.any(),
            gain_up_db=decibels(each.gain_up.min()),
            gain_down_db=decibels(each.gain_down.min()),
            phase_deg=math.degrees(each.phase.min()),
            delay_s=float(each.delay.min()) * dt,
            sensitivity=float(each.sensitivity.max()),
            disk_peak=float(each.disk.max()),
            input=list(self._task.plant.inputs)[place],
            point=self._named(point),
            worst=found[point].loop_gain(place, dt),
            nominal=found[0].loop_gain(place, dt),
        )

    @np.errstate(all="ignore")
    def destabilising(self, model_errors: ModelErrors) -> list[Destabilising]:
        """Find input or delay errors that make the loop unstable. It must be stable without them.

        The small-gain theorem clears most loops. Where it does not, the errors are tried one by one.

        Args:
            model_errors: The errors that the margins ask for.

        Returns:
            The smallest input errors and the smallest delay errors that were found to destabilise, if any.
        """
        small_gain = SmallGain(self._task, self._linearise.opened.measured, model_errors)
        bounds = np.array(
            [
                small_gain(each.loop, each.frequencies, each.loop.input_sensitivity(each.frequencies)).max()
                for each in self._examined
            ]
        )
        n_doubted = min(_MOST_DOUBTED, int((bounds >= 1).sum()))
        doubted = np.argsort(-bounds, kind="stable")[:n_doubted]
        if not len(doubted):
            return []
        samples = 2 * max(model_errors.mismatch.longest, default=0)
        count = int(np.clip(_DELAYS_PER_SAMPLE * samples, _FEWEST_DELAYS, _MOST_TRIED_DELAYS))
        delays = np.vstack([model_errors.delay_corners, model_errors.inner_delays(np.linspace(-1, 1, count + 1))])
        linearise = _Linearisation(self._task, self._controller, model_errors.mismatch)
        found = (self._first_unstable(linearise, doubted, errors) for errors in (model_errors.gain_corners, delays))
        return [each for each in found if each is not None]

    def _first_unstable(self, linearise: _Linearisation, rows: np.ndarray, errors: np.ndarray) -> Destabilising | None:
        """Try the `errors`, the smallest first, on each of these `rows` of the examined loops."""
        errors = errors[np.argsort(np.abs(errors).sum(axis=1), kind="stable")]
        for row in rows if len(errors) else ():
            loops = linearise(self._points.rows(np.array([row % len(self._points.x)])), errors)
            for place in range(len(loops.plant.entries)):
                if not _is_stable(loops.row(place)):
                    return Destabilising(errors[place % len(errors)], self._named(row))
        return None

    def _named(self, row: int) -> dict[str, float]:
        """The operating conditions of an examined loop, by name."""
        conditions = np.hstack([self._points.params, self._points.targets])[row % len(self._points.x)]
        return dict(zip([*self._task.varied, *self._task.case_layout.moved], conditions.tolist(), strict=True))

    def _hardest_positions(self) -> np.ndarray:
        """The positions to examine: the nominal one, the worst corners, and the worst points for each figure."""
        positions = self._range.positions
        if len(positions) == 1:
            return positions
        severities = self._severity(positions)
        corners = np.argsort(-severities[: self._range.n_corners, -1], kind="stable")[:_MOST_CORNERS]
        starts = np.argsort(-severities, axis=0, kind="stable")[:_CLIMBS]
        figure = np.tile(np.arange(starts.shape[1]), len(starts))
        peaks = self._range.climb(self._severity, positions[starts.ravel()], figure)
        chosen = np.vstack([positions[:1], positions[corners], peaks])
        return np.array(list(dict.fromkeys(map(tuple, chosen))))

    def _severity(self, positions: np.ndarray) -> np.ndarray:
        """The `ClassicalMargins` at each position, turned so that higher is worse. Infinite if unstable."""
        new = list({row.tobytes(): row for row in positions if row.tobytes() not in self._severities}.values())
        for start in range(0, len(new), _BATCH):
            batch = np.array(new[start : start + _BATCH])
            loops = self._linearise(self._range.points(batch))
            found = figures(self._frequencies, loops.sensitivities(self._frequencies))
            columns = [1 / found.gain_up, 1 / found.gain_down, 1 / found.phase, 1 / found.delay]
            columns += [found.sensitivity, found.disk]
            stable = instability(loops, self._frequencies, by_poles=loops.n_delays <= MOST_DELAYS) < STABLE_BELOW
            worst_input = np.nan_to_num(np.max(columns, axis=-1).T, nan=np.inf)
            each = np.where(stable[:, None], worst_input, np.inf)
            worst_side = each.reshape(-1, len(batch), len(columns)).max(axis=0)
            self._severities.update(zip(map(np.ndarray.tobytes, batch), worst_side, strict=True))
        return np.array([self._severities[row.tobytes()] for row in positions])


def instability(loops: Feedback, frequencies: np.ndarray, by_poles: bool) -> np.ndarray:
    """Measure how far each of a batch of loops is from being stable.

    Args:
        loops: The linearised loops.
        frequencies: The grid for Nyquist's criterion, in radians per sample.
        by_poles: Whether to compute the poles, or else to use Nyquist's criterion.

    Returns:
        A number for each loop, which is below 1 if it is stable. With `by_poles` it is the spectral radius. Otherwise
        it is 0, or 1 plus the number of unstable poles.
    """
    if by_poles:
        return np.asarray(np.abs(loops.poles()).max(axis=-1))
    unstable = loops.unstable_poles(frequencies)
    return np.where(unstable > 0, 1 + unstable, 0.0)


def _is_stable(loop: Feedback) -> bool:
    if loop.n_states <= _MOST_POLES:
        return bool(np.abs(loop.poles()).max() < STABLE_BELOW)
    return _examined(loop).stable


def _examined(loop: Feedback) -> _Examined:
    poles = loop.poles() if loop.n_states <= _MOST_POLES else _NO_POLES
    frequencies, sensitivity = fine_response(loop, poles)
    stable = np.abs(poles).max() < STABLE_BELOW if len(poles) else loop.unstable_poles(frequencies) == 0
    return _Examined(loop, bool(stable), frequencies, sensitivity, figures(frequencies, sensitivity))
