"""PID, tuned to the same score, limits, starts and margins as every other controller."""

from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.controllers import PID, Loop, frame
from gym_lyapunov.files import JsonObject
from gym_lyapunov.progress import Share, unwatched
from gym_lyapunov.symbolic import Layout, Vector
from gym_lyapunov.synthesis.merit import UNSTABLE
from gym_lyapunov.synthesis.rules import Tuning, fit_lag, rule_tunings
from gym_lyapunov.synthesis.tuning import Structure, Tuned, UnsuitedError, tune
from gym_lyapunov.tasks import Task

_PAIRING_SHARE = 20  # pairing looks at the first twentieth of a run
_DIVERGED = 1e6
_TINY = 1e-300

# The searched ranges. A gain is a sinh, which is linear through zero and spans decades of either sign.
_GAIN_UNIT, _GAIN_REACH = 0.02, 10  # in scaled units, the gain runs to _GAIN_UNIT sinh(_GAIN_REACH), which is 220
_SHORTEST_DERIVATIVE_TIME = 30  # a thirtieth of a sample; the longest is the run
_LONGEST_INTEGRAL_TIME = 3  # runs; the shortest is a sample
_FILTER_RATIOS = (100, 1)  # the derivative time over its filter's time constant
_TRACKING_RATIOS = (0.1, 10)  # the time constant of the anti-windup over the integral time
_LARGEST_WEIGHT = 1.25
_GUESSED_DERIVATIVE_TIME = 100  # a hundredth of the run, where no state gives the rate
_GUESSED_INTEGRAL_TIME = 0.5  # runs, which is weak action
_STEP_RUNS, _LONGEST_STEP = 10, 20_000  # the length of the step response for the rules, in runs and at most in samples
_SLOWEST_RULE = 0.1  # of a run


class Pair(NamedTuple):
    state: str
    input: str


def tune_pid(task: Task, seed: int = 0, progress: Share = unwatched) -> Tuned:
    """Search each loop's gains, filter, set-point weight and anti-windup, with and without the integrators."""
    pairs = pid_pairs(task)
    integrators = min(task.plant.n_inputs, len(pairs))
    best = tune(task, [_Loops(task, pairs, 0), _Loops(task, pairs, integrators)], seed, progress)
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
    filter: Vector
    integral_time: Vector
    weight: Vector
    tracking: Vector


class _Gains(NamedTuple):
    kp: Vector
    kd: Vector
    filter: Vector
    ki: Vector
    weight: Vector
    tracking: Vector


def _between(shares: Vector, ends: tuple[float, float]) -> Vector:
    """On a logarithmic scale."""
    return np.asarray(ends[0] * (ends[1] / ends[0]) ** shares)


def _share_of(values: Vector, ends: tuple[float, float]) -> Vector:
    return np.asarray(np.log(np.maximum(values, _TINY) / ends[0]) / np.log(ends[1] / ends[0]))


class _Loops(Structure):
    """The PID controllers on these pairs, of which the first `integrators` integrate."""

    def __init__(self, task: Task, pairs: list[Pair], integrators: int) -> None:
        plant, size, count = task.plant, len(pairs), integrators
        self._task, self._pairs, self.complexity = task, pairs, integrators
        self._filtered = [index for index, pair in enumerate(pairs) if pair.state not in plant.rates]
        filters = len(self._filtered)
        self._point = Layout(
            _Point, gain=size, derivative_time=size, filter=filters, integral_time=count, weight=count, tracking=count
        )
        self._gains = Layout(_Gains, kp=size, kd=size, filter=filters, ki=count, weight=count, tracking=count)
        self.n_parameters = self._gains.size
        self._states = [list(plant.states).index(pair.state) for pair in pairs]
        self._inputs = [list(plant.inputs).index(pair.input) for pair in pairs]
        self._unit = _GAIN_UNIT * task.scaling.u[self._inputs] / task.scaling.x[self._states]
        self._run_time = task.working_steps * plant.dt
        self._derivative_times = plant.dt / _SHORTEST_DERIVATIVE_TIME, self._run_time
        self._integral_times = plant.dt, _LONGEST_INTEGRAL_TIME * self._run_time
        self._template = PID(**frame(plant, task.rest), loops=(Loop(**pairs[0]._asdict()),))

    def parameters(self, points: np.ndarray) -> np.ndarray:
        point = self._point.split(points)
        kp = self._unit * np.sinh(2 * _GAIN_REACH * point.gain - _GAIN_REACH)
        derivative_time = _between(point.derivative_time, self._derivative_times)
        integral_time = _between(point.integral_time, self._integral_times)
        gains = _Gains(
            kp=kp,
            kd=kp * derivative_time,
            filter=derivative_time[:, self._filtered] / _between(point.filter, _FILTER_RATIOS),
            ki=kp[:, : self.complexity] / integral_time,
            weight=_LARGEST_WEIGHT * point.weight,
            tracking=integral_time * _between(point.tracking, _TRACKING_RATIOS),
        )
        return self._gains.join(gains)

    def controller(self, parameters: Vector) -> PID:
        gains, loops = self._gains.split(parameters), []
        for index, pair in enumerate(self._pairs):
            settings = {"kp": gains.kp[index], "kd": gains.kd[index]}
            if index in self._filtered:
                settings["filter"] = gains.filter[self._filtered.index(index)]
            if index < self.complexity:
                settings |= {"ki": gains.ki[index], "weight": gains.weight[index], "tracking": gains.tracking[index]}
            rate = self._task.plant.rates.get(pair.state)
            loops.append(Loop.model_construct(state=pair.state, input=pair.input, rate=rate, **settings))
        return self._template.model_copy(update={"loops": tuple(loops)})

    def details(self, point: np.ndarray) -> JsonObject:
        return {"integrators": self.complexity}

    def guesses(self) -> np.ndarray:
        """The regulator's gains, and then each rule's on the loops that it applies to."""
        regulator = self._like_the_regulator()
        by_rule = [self._by_the_rules(index) for index in range(len(self._pairs))]
        rows = [regulator]
        for rule in range(max(map(len, by_rule))):
            rows.append([own[rule] if own else other for own, other in zip(by_rule, regulator, strict=True)])
        return np.array([self._point_of(row) for row in rows])

    def _point_of(self, tunings: list[Tuning]) -> np.ndarray:
        """With a light filter, a set-point weight of 1, and anti-windup over the integral time."""
        kp, integral_time, derivative_time = np.transpose(tunings)
        point = _Point(
            gain=(np.arcsinh(kp / self._unit) + _GAIN_REACH) / (2 * _GAIN_REACH),
            derivative_time=_share_of(derivative_time, self._derivative_times),
            filter=np.full(len(self._filtered), 0.5),
            integral_time=_share_of(integral_time[: self.complexity], self._integral_times),
            weight=np.full(self.complexity, 1 / _LARGEST_WEIGHT),
            tracking=_share_of(np.ones(self.complexity), _TRACKING_RATIOS),
        )
        return self._point.join(point).clip(0, 1)

    def _like_the_regulator(self) -> list[Tuning]:
        """The gains that a regulator with unit weights puts on each state and on its rate."""
        plant, scaling, tunings = self._task.plant, self._task.scaling, []
        regulator = scaling.physical(scaling.regulator(np.ones(plant.n_states), np.ones(plant.n_inputs))[0])
        for pair, gains, place in zip(self._pairs, regulator[self._inputs], self._states, strict=True):
            derivative_time = self._run_time / _GUESSED_DERIVATIVE_TIME
            if pair.state in plant.rates:
                kd = gains[list(plant.states).index(plant.rates[pair.state])]
                derivative_time = abs(kd) / (abs(gains[place]) + _TINY)
            tunings.append(Tuning(gains[place], _GUESSED_INTEGRAL_TIME * self._run_time, derivative_time))
        return tunings

    @np.errstate(all="ignore")
    def _by_the_rules(self, index: int) -> list[Tuning]:
        scaling, place, column = self._task.scaling, self._states[index], self._inputs[index]
        x, response = np.zeros(len(scaling.x)), []
        for _ in range(min(_STEP_RUNS * self._task.working_steps, _LONGEST_STEP)):
            response.append(x[place])
            x = scaling.a @ x + scaling.b[:, column]
        lag = fit_lag(np.array(response) * scaling.x[place] / scaling.u[column], self._task.plant.dt)
        return [] if lag is None else rule_tunings(lag, _SLOWEST_RULE * self._run_time)
