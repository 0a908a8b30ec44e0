"""PID, tuned to the same score, limits and starts as every other controller."""

from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.controllers import PID, Loop, frame
from gym_lyapunov.progress import Share, part_of, unwatched
from gym_lyapunov.symbolic import Layout, Vector
from gym_lyapunov.synthesis.evolution import Tuned, UnsuitedError, evolve
from gym_lyapunov.synthesis.merit import UNSTABLE
from gym_lyapunov.synthesis.search import Search
from gym_lyapunov.tasks import Task

_INTEGRATOR_COST = 0.002  # in merit: an integrator must earn its place
_PAIRING_SHARE = 20  # pairing looks at the first twentieth of a run
_DIVERGED = 1e6
_TINY = 1e-300

# The searched ranges. A gain is a sinh, which is linear through zero and spans decades of either sign.
_GAIN_UNIT, _GAIN_REACH = 0.02, 10  # in scaled units, the gain runs to _GAIN_UNIT sinh(_GAIN_REACH), which is 220
_SHORTEST_DERIVATIVE_TIME = 30  # a thirtieth of a sample; the longest is the run
_LONGEST_INTEGRAL_TIME = 3  # runs; the shortest is a sample
_FILTER_RATIO = 20  # the derivative time over its filter's time constant
_GUESSED_DERIVATIVE_TIME = 100  # a hundredth of the run, where no state gives the rate
_GUESSED_INTEGRAL_TIME = 0.8  # of the way through its range, which is weak action


class Pair(NamedTuple):
    state: str
    input: str


def tune_pid(task: Task, seed: int = 0, progress: Share = unwatched) -> Tuned:
    """Search each loop's gain, derivative time and integral time, with and without the integrators."""
    pairs = pid_pairs(task)
    integrators = min(task.plant.n_inputs, len(pairs))
    without = _Loops(task, pairs, 0).tune(seed, part_of(progress, 0, 0.5))
    integrating = _Loops(task, pairs, integrators).tune(seed, part_of(progress, 0.5, 1))
    best = integrating if integrating.merit - _INTEGRATOR_COST * integrators > without.merit else without
    if best.merit <= UNSTABLE:
        loops = ", ".join(f"{pair.state} to {pair.input}" for pair in pairs)
        raise UnsuitedError(
            f"no gains on its loops ({loops}) stabilise the rest point. The plant needs feedback from states that "
            "the objectives do not name, or more phase lead than a PID has."
        )
    return best


def pid_pairs(task: Task) -> list[Pair]:
    """The states that the spec names, each with the input that moves it most.

    While inputs are free, each loop gets its own. Further loops share one, and get no integrator.
    """
    plant, states, inputs = task.plant, list(task.plant.states), list(task.plant.inputs)
    settled = [objective.signal for objective in task.objectives.values() if objective.settles]
    signals = [*task.target, *settled, *(objective.signal for objective in task.objectives.values())]
    named = [name for name in dict.fromkeys(signals) if name in states] or states
    rates = {plant.rates.get(name) for name in named}  # these serve as derivatives, and get no loop
    controlled = [name for name in named if name not in rates] or named[:1]
    effect = _pulse_effect(task)[[states.index(name) for name in controlled]]
    _, own = scipy.optimize.linear_sum_assignment(np.log(effect[: plant.n_inputs] + _TINY), maximize=True)
    shared = effect[plant.n_inputs :].argmax(axis=1)
    return [Pair(state, inputs[column]) for state, column in zip(controlled, [*own, *shared], strict=True)]


def _pulse_effect(task: Task) -> np.ndarray:
    """How far a pulse of each input moves each state early in a run, in scaled units."""
    effect, pulse = np.zeros_like(task.scaling.b), task.scaling.b
    for _ in range(max(task.plant.n_states, task.working_steps // _PAIRING_SHARE)):
        effect, pulse = effect + np.abs(pulse), task.scaling.a @ pulse
        if np.abs(pulse).max() > _DIVERGED:
            break
    return effect


class _Point(NamedTuple):
    """A point of the search: each entry lies between 0 and 1."""

    gain: Vector
    derivative_time: Vector
    integral_time: Vector


class _Gains(NamedTuple):
    kp: Vector
    kd: Vector
    filter: Vector
    ki: Vector


class _Loops:
    """The PID controllers on these pairs, of which the first `integrators` integrate."""

    def __init__(self, task: Task, pairs: list[Pair], integrators: int) -> None:
        plant, size = task.plant, len(pairs)
        self._task, self._pairs, self._integrators = task, pairs, integrators
        self._point = Layout(_Point, gain=size, derivative_time=size, integral_time=integrators)
        self._gains = Layout(_Gains, kp=size, kd=size, filter=size, ki=integrators)
        self._states = [list(plant.states).index(pair.state) for pair in pairs]
        self._inputs = [list(plant.inputs).index(pair.input) for pair in pairs]
        self._unit = _GAIN_UNIT * task.scaling.u[self._inputs] / task.scaling.x[self._states]
        self._run_time = task.working_steps * plant.dt
        self._log_derivative_times = np.log([plant.dt / _SHORTEST_DERIVATIVE_TIME, self._run_time])
        self._log_integral_times = np.log([plant.dt, _LONGEST_INTEGRAL_TIME * self._run_time])
        self._template = PID(**frame(plant, task.rest), loops=(Loop(**pairs[0]._asdict()),))

    def tune(self, seed: int, progress: Share) -> Tuned:
        search = Search(self._task, seed, self._controller, self._gains.size)
        point, merit = evolve(search, self._gains_at, self._guess(), seed, progress)
        controller = self._controller(self._gains_at(point[None])[0])
        checked = tuple(Loop.model_validate(dict(loop)) for loop in controller.loops)
        return Tuned(self._template.model_copy(update={"loops": checked}), merit, {"integrators": self._integrators})

    def _gains_at(self, points: np.ndarray) -> np.ndarray:
        point = self._point.split(points)
        kp = self._unit * np.sinh(2 * _GAIN_REACH * point.gain - _GAIN_REACH)
        derivative_time = np.exp(np.interp(point.derivative_time, [0, 1], self._log_derivative_times))
        integral_time = np.exp(np.interp(point.integral_time, [0, 1], self._log_integral_times))
        ki = kp[:, : self._integrators] / integral_time
        return self._gains.join(_Gains(kp, kp * derivative_time, derivative_time / _FILTER_RATIO, ki))

    def _controller(self, parameters: Vector) -> PID:
        """The gains may be symbols, so nothing is validated."""
        gains, rates, loops = self._gains.split(parameters), self._task.plant.rates, []
        for index, pair in enumerate(self._pairs):
            loop = Loop.model_construct(
                state=pair.state,
                input=pair.input,
                rate=rates.get(pair.state),
                kp=gains.kp[index],
                kd=gains.kd[index],
                ki=gains.ki[index] if index < self._integrators else 0.0,
                filter=0.0 if pair.state in rates else gains.filter[index],
            )
            loops.append(loop)
        return self._template.model_copy(update={"loops": tuple(loops)})

    def _guess(self) -> np.ndarray:
        """The gains that a regulator with unit weights puts on each state and on its rate."""
        plant, scaling = self._task.plant, self._task.scaling
        regulator = scaling.physical(scaling.regulator(np.ones(plant.n_states), np.ones(plant.n_inputs))[0])
        kp = regulator[self._inputs, self._states]
        derivative_time = np.full(len(self._pairs), self._run_time / _GUESSED_DERIVATIVE_TIME)
        for index, pair in enumerate(self._pairs):
            if pair.state in plant.rates:
                kd = regulator[self._inputs[index], list(plant.states).index(plant.rates[pair.state])]
                derivative_time[index] = abs(kd) / (abs(kp[index]) + _TINY)
        point = _Point(
            gain=(np.arcsinh(kp / self._unit) + _GAIN_REACH) / (2 * _GAIN_REACH),
            derivative_time=np.interp(np.log(derivative_time + _TINY), self._log_derivative_times, [0, 1]),
            integral_time=np.full(self._integrators, _GUESSED_INTEGRAL_TIME),
        )
        return self._point.join(point).clip(0, 1)
