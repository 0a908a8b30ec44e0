"""Whether a controller has its margins, and what they are."""

import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.breach import significant
from gym_lyapunov.analysis.cases import final_cases
from gym_lyapunov.analysis.frequency import Figures, coarse_grid, disk_peak, figures, fine_response
from gym_lyapunov.analysis.linear import Feedback, Systems
from gym_lyapunov.analysis.operating import OpenedLoop, sides_of
from gym_lyapunov.analysis.scorer import Scorer
from gym_lyapunov.analysis.stress import Fault, Stressed, faults
from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.files import JsonObject
from gym_lyapunov.loop import ClosedLoop
from gym_lyapunov.loop.equilibrium import HAIR, Equilibria
from gym_lyapunov.symbolic import trace
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.margins import Margins, decibels, disk_gain, disk_phase
from gym_lyapunov.tasks.steady import OperatingPoints, operating_points

STABLE = 1 - 1e-9  # the largest spectral radius that counts as stable
_MOST_POLES = 200  # finding them is cubic in their number, so beyond this Nyquist's criterion decides
_MOST_EXAMINED = 33  # operating points; of more, a coarse grid picks the worst for the fine one
_SAME_SLOPE = 1e-5
_ONE, _ZERO, _ENDLESS = np.ones(1), np.zeros(1), np.full(1, np.inf)
_NO_MARGINS = Figures(gain_up=_ONE, gain_down=_ONE, phase=_ZERO, delay=_ZERO, sensitivity=_ENDLESS, disk=_ENDLESS)
_NO_POLES = np.zeros(0, dtype=complex)


class LoopGain(NamedTuple):
    """L at one input and one operating point, with the other loops closed."""

    frequencies: np.ndarray  # rad/s
    values: np.ndarray


@dataclass(frozen=True)
class LinearMargins:
    """Each is the worst over the inputs and the operating points. An unstable loop has none of them.

    Attributes:
        disk_peak: Of |S - 1/2|.
        input, point: Where that is highest, or the loop is unstable: by the parameters and targets that vary.
        worst, nominal: The loop gain there, and at the same input of the nominal plant.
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

    @property
    def gain_db(self) -> float:
        return min(self.gain_up_db, self.gain_down_db)

    @property
    def disk_gain_db(self) -> float:
        return disk_gain(self.disk_peak) if self.stable else 0.0

    @property
    def disk_phase_deg(self) -> float:
        return math.degrees(disk_phase(self.disk_peak))

    def as_json(self) -> JsonObject:
        names = "gain_db gain_up_db gain_down_db phase_deg delay_s sensitivity disk_gain_db disk_phase_deg".split()  # noqa: SIM905
        values = {name: significant(value) if math.isfinite(value := getattr(self, name)) else None for name in names}
        return {**values, "stable": self.stable, "input": self.input, "point": self.point}


class FailedRun(NamedTuple):
    gain: float  # on the inputs
    fault: Fault
    case: list[float]


@dataclass(frozen=True)
class MarginCheck:
    """`linear` is None for a controller that counts time, since that has no rest point to linearise at."""

    asked: Margins | None
    linear: LinearMargins | None
    failed_run: FailedRun | None

    @property
    def lacking(self) -> list[str]:
        """The keys of `margins` that are not met, "stability", or "runs" if one fails with no input error."""
        if self.linear is None or not self.linear.stable:
            return ["stability"]
        if self.asked is None:
            return []
        keys = [key for key, peak in self.asked.disk_peaks.items() if self.linear.disk_peak > peak]
        if self.linear.sensitivity > (self.asked.sensitivity or math.inf):
            keys.append("sensitivity")
        if self.failed_run is not None:
            keys.append("runs" if self.failed_run.gain == 1 else "input_error")
        return keys

    @property
    def met(self) -> bool:
        return not self.lacking

    @property
    def shortfall(self) -> float:
        """How far it is from having its margins, to tell which controller is nearest."""
        if self.linear is None or not self.linear.stable:
            return math.inf
        if self.asked is None:
            return 0.0
        excess = peak_excess(self.asked, np.array(self.linear.disk_peak), np.array(self.linear.sensitivity))
        return max(float(excess), 0.0) + (self.failed_run is not None)

    def as_json(self) -> JsonObject:
        run = None
        if self.failed_run is not None:
            run = {**self.failed_run._asdict(), "fault": self.failed_run.fault.name.lower()}
        linear = {} if self.linear is None else self.linear.as_json()
        return {"has_margins": self.met, "margins": {**linear, "lacking": self.lacking, "failed_run": run}}


@np.errstate(divide="ignore")
def peak_excess(asked: Margins, disk: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """The logarithm of the factor by which these peaks are too high. It is negative where there is room."""
    ratios = disk / min(asked.disk_peaks.values()), sensitivity / (asked.sensitivity or math.inf)
    return np.asarray(np.log(np.maximum(*ratios)))


def check_margins(task: Task, controller: Controller, seed: int = 0) -> MarginCheck:
    """A controller's margins on a task, against those that the task asks for."""
    task.require_fit(controller)
    asked, timed = task.asked_margins, isinstance(controller, Network) and controller.timed
    return MarginCheck(
        asked,
        linear=None if timed else linear_margins(task, controller),
        failed_run=None if asked is None else _failed_run(task, controller, asked.input_error, seed),
    )


def _failed_run(task: Task, controller: Controller, error: float, seed: int) -> FailedRun | None:
    """One without any input error if there is one, since a smaller error would not mend that."""
    stressed = Stressed.of(final_cases(task, seed), *dict.fromkeys([1.0, 1 - error, 1 + error]))
    outcomes = Scorer.of(task, controller).run(stressed.cases.values, gains=stressed.gains, to_rest=True)
    (found,) = faults(task, stressed.cases, outcomes)
    if not found.any():
        return None
    row = min(np.flatnonzero(found), key=lambda row: (stressed.gains[row] != 1, -found[row]))  # then the gravest
    return FailedRun(significant(stressed.gains[row]), Fault(found[row]), stressed.cases.values[row].tolist())


class _Examined(NamedTuple):
    stable: bool
    frequencies: np.ndarray
    sensitivity: np.ndarray  # at each input
    figures: Figures

    def loop_gain(self, place: int, dt: float) -> LoopGain:
        with np.errstate(all="ignore"):
            return LoopGain(self.frequencies / dt, 1 / self.sensitivity[place] - 1)


@np.errstate(all="ignore")
def linear_margins(task: Task, controller: Controller) -> LinearMargins:
    """Of the sampled loop, linearised where it comes to rest at each operating point."""
    points = operating_points(task)
    loops, dt = _linearised(task, controller, points), task.plant.dt
    rows = _hardest_points(task, loops)
    found = [_examined(Feedback(loops.plant[row], loops.controller[row])) for row in rows]
    each = Figures(*np.array([item.figures for item in found]).swapaxes(0, 1))  # by point and input
    unstable = np.array([[not item.stable] for item in found])
    point, place = np.unravel_index(np.where(unstable, np.inf, each.disk).argmax(), each.disk.shape)
    causes = np.hstack([points.params, points.targets])[rows[point] % len(points.x)]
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
        input=list(task.plant.inputs)[place],
        point=dict(zip([*task.varied, *task.agenda.moved], causes.tolist(), strict=True)),
        worst=found[point].loop_gain(int(place), dt),
        nominal=found[0].loop_gain(int(place), dt),
    )


def _linearised(task: Task, controller: Controller, points: OperatingPoints) -> Feedback:
    """A loop without an integrator rests beside its target. One that rests nowhere is linearised on the target.

    Where the plant or the controller has a kink, all points come again for each side.
    """
    opened, no_parameters = OpenedLoop(task, lambda _: controller, 0), np.zeros((len(points.x), 0))
    loop = ClosedLoop(opened.process, controller)
    equilibria = Equilibria(trace(lambda state: loop.step(state)[0], loop.layout.size), loop.dynamic)
    scale = np.ones(loop.layout.size)
    scale[: task.plant.n_states] = task.scaling.x
    states = opened.resting(points, no_parameters)
    for state in states:
        if (found := equilibria.near(state, scale, task.scored_steps)) is not None:
            state[:] = found
    u = trace(lambda state: loop.step(state)[1].u, loop.layout.size)(states)
    above, below = (opened.controllers(states, no_parameters, distance) for distance in (HAIR, -HAIR))
    smooth = np.allclose(
        above.slopes, below.slopes, rtol=_SAME_SLOPE, atol=_SAME_SLOPE * np.abs(above.slopes).max(initial=0)
    )
    plants = [opened.plants(states, u, side) for side in sides_of(task)]
    pairs = itertools.product(plants, [above] if smooth else [above, below])
    return Feedback(*map(Systems.stacked, zip(*pairs, strict=True)))


def _hardest_points(task: Task, loops: Feedback) -> list[int]:
    """The nominal one comes first."""
    count = len(loops.plant.slopes)
    if count <= _MOST_EXAMINED:
        return list(range(count))
    frequencies = coarse_grid(task.scored_steps, np.linalg.eigvals(task.scaling.a))
    peaks = []
    for start in range(0, count, _MOST_EXAMINED):
        some = Feedback(*(systems[start : start + _MOST_EXAMINED] for systems in loops))
        stable = instability(some, frequencies, by_poles=loops.n_states <= _MOST_POLES) < STABLE
        peaks.append(np.where(stable, disk_peak(some.sensitivities(frequencies)).max(axis=-1), np.inf))
    worst_first = np.argsort(-np.concatenate(peaks), kind="stable").tolist()
    return list(dict.fromkeys([0, *worst_first[:_MOST_EXAMINED]]))


def instability(loops: Feedback, frequencies: np.ndarray, by_poles: bool) -> np.ndarray:
    """Below 1 for each loop that is stable, and the higher the further it is from that.

    `by_poles`, it is the spectral radius. Otherwise it is 0, or 1 plus the number of unstable poles.
    """
    if by_poles:
        return np.asarray(np.abs(loops.poles()).max(axis=-1))
    unstable = loops.unstable_poles(frequencies)
    return np.where(unstable > 0, 1 + unstable, 0.0)


def _examined(loop: Feedback) -> _Examined:
    poles = loop.poles() if loop.n_states <= _MOST_POLES else _NO_POLES
    frequencies, sensitivity = fine_response(loop, poles)
    stable = np.abs(poles).max() < STABLE if len(poles) else loop.unstable_poles(frequencies) == 0
    return _Examined(bool(stable), frequencies, sensitivity, figures(frequencies, sensitivity))
