"""PID, tuned to the same score, limits, starts and margins as every other controller."""

import itertools
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import PID, Loop
from gym_lyapunov.files import JsonObject
from gym_lyapunov.linear import LinearModel
from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.symbolic import TINY, Layout, Vector
from gym_lyapunov.synthesis.design_model import design_models, step_response
from gym_lyapunov.synthesis.disturbance_model import needs_an_integrator
from gym_lyapunov.synthesis.optimizer.merit import UNSTABLE
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, Tuned, UnsuitedError, between, tune
from gym_lyapunov.synthesis.pid.pairing import Pair, cascaded, measured_rates, pid_pairs
from gym_lyapunov.synthesis.pid.rules import PIDSettings, fit_lag, rule_tunings
from gym_lyapunov.tasks import Task

# The searched ranges. A gain is a sinh, which is linear through zero and spans decades of either sign.
_GAIN_UNIT, _GAIN_REACH = 0.02, 10  # in scaled units, the gain runs to _GAIN_UNIT sinh(_GAIN_REACH), which is 220
_SHORTEST_DERIVATIVE_TIME = 30  # a thirtieth of a sample; the longest is the run
_LONGEST_INTEGRAL_TIME = 3  # runs; the shortest is a sample
_FILTER_RATIOS = (100, 1)  # the derivative time over its filter's time constant
_TRACKING_RATIOS = (0.1, 10)  # the time constant of the anti-windup over the integral time
_LARGEST_WEIGHT = 1.25
_CLAMPS = (0.4, 1.2)  # of the way from rest to the inner state's limits
_STEEPEST_SCHEDULE = 4.0  # the factor on a gain at either end of a parameter's range

_GUESSED_DERIVATIVE_TIME = 100  # a hundredth of the run, where no state gives the rate
_GUESSED_INTEGRAL_TIME = 0.5  # runs, which is weak action
_GUESSED_CLAMP = 0.7  # of the way through its range
_STEP_RUNS, _LONGEST_STEP = 10, 20_000  # the length of the step response for the rules, in runs and at most in samples
_SLOWEST_RULE = 0.1  # of a run


def tune_pid(task: Task, seed: int = 0, progress: StageProgress = unwatched) -> Tuned:
    """Search each loop's gains and other settings, with and without integrators and cascades."""
    pairs = pid_pairs(task)
    linear = design_models(task)
    integrators = min(task.plant.n_inputs, len(pairs))
    model = linear[len(linear) // 2]
    counts = [integrators] if needs_an_integrator(task) else [0, integrators]
    cascade = cascaded(task, pairs)
    structures = [_Loops(task, model, loops, count) for loops in (pairs, cascade) if loops for count in counts]
    best = tune(task, structures, seed, progress)
    if best.merit < 0 and cascade is None and (cascade := cascaded(task, pairs, for_its_lag=True)):
        # It scores 0 or lacks its margins, perhaps for a lag that an inner loop would shorten.
        second = tune(task, [_Loops(task, model, cascade, count) for count in counts], seed, progress)
        best = max(best, second, key=lambda tuned: tuned.merit)
    if best.merit <= UNSTABLE:
        loops = ", ".join(f"{pair.state} to {pair.input}" for pair in pairs)
        raise UnsuitedError(
            f"no gains on its loops ({loops}) stabilise the equilibrium. The plant needs feedback from states that "
            "the objectives do not name, or more phase lead than a PID has."
        )
    return best


class _Settings(NamedTuple):
    """Each has a value for each loop that it applies to. In a point of the search, that lies between 0 and 1."""

    kp: Vector
    kd: Vector  # searched as the derivative time
    ki: Vector  # and as the integral time
    filter: Vector
    weight: Vector
    derivative_weight: Vector
    tracking: Vector
    clamp: Vector  # the share of the room
    schedule: Vector  # on each axis, the logarithm of the factor on kp and ki, and then on kd, at its upper end


def _share_of(values: Vector, ends: tuple[float, float]) -> Vector:
    return np.asarray(np.log(np.maximum(values, TINY) / ends[0]) / np.log(ends[1] / ends[0]))


class _Loops(Parametrization):
    """The PID controllers on these pairs, of which the first `integrators` integrate. Inner ones are proportional."""

    def __init__(self, task: Task, model: LinearModel, pairs: list[Pair], integrators: int) -> None:
        self._task = task
        self._model = model
        self._pairs = pairs
        self._rates = measured_rates(task)
        driven = {pair.input for pair in pairs}
        inner = [number for number, pair in enumerate(pairs) if pair.state in driven]
        cascade_inputs = {pairs[number].input for number in inner}
        self._decoupling = [n for n, pair in enumerate(pairs) if n not in inner and pair.input in cascade_inputs]
        # An inner loop on a signal's rate does the work of its derivative.
        derivative = [
            n
            for n, pair in enumerate(pairs)
            if pair.input not in cascade_inputs and self._rates.get(pair.state) != pair.input
        ]
        filtered = [number for number in derivative if pairs[number].state not in self._rates]
        integrating = list(range(integrators))
        self._axes = task.schedule
        self._loops_of = {
            "kp": list(range(len(pairs))),
            "kd": derivative,
            "ki": integrating,
            "filter": filtered,
            "weight": integrating,
            "derivative_weight": [number for number in filtered if pairs[number].state in task.case_layout.moved],
            "tracking": integrating,
            "clamp": inner,
            "schedule": np.repeat(np.arange(len(pairs)), 2 * len(self._axes)).tolist(),
        }
        self._layout = Layout(_Settings, **{name: len(numbers) for name, numbers in self._loops_of.items()})
        self.n_parameters = self._layout.size
        self.complexity = integrators + len(inner)

        scales = task.scales
        self._unit = np.array([_GAIN_UNIT * scales[pair.input] / scales[pair.state] for pair in pairs])
        self._run_time = task.tuning_steps * task.plant.dt
        self._derivative_times = task.plant.dt / _SHORTEST_DERIVATIVE_TIME, self._run_time
        self._integral_times = task.plant.dt, _LONGEST_INTEGRAL_TIME * self._run_time
        self._interface = task.frame

    def parameters(self, points: np.ndarray) -> np.ndarray:
        point = self._layout.split(points)
        loops = self._loops_of
        kp = self._unit * np.sinh(2 * _GAIN_REACH * point.kp - _GAIN_REACH)
        derivative_time = between(point.kd, self._derivative_times)
        integral_time = between(point.ki, self._integral_times)
        filtered_times = derivative_time[:, [loops["kd"].index(number) for number in loops["filter"]]]
        settings = _Settings(
            kp=kp,
            kd=kp[:, loops["kd"]] * derivative_time,
            ki=kp[:, loops["ki"]] / integral_time,
            filter=filtered_times / between(point.filter, _FILTER_RATIOS),
            weight=_LARGEST_WEIGHT * point.weight,
            derivative_weight=point.derivative_weight,
            tracking=integral_time * between(point.tracking, _TRACKING_RATIOS),
            clamp=between(point.clamp, _CLAMPS),
            schedule=np.log(_STEEPEST_SCHEDULE) * (2 * point.schedule - 1),
        )
        return self._layout.join(settings)

    def controller(self, parameters: Vector) -> PID:
        settings = self._layout.split(parameters)._asdict()
        loops = []
        for number, pair in enumerate(self._pairs):
            own = {
                name: settings[name][np.equal(numbers, number)]
                for name, numbers in self._loops_of.items()
                if number in numbers
            }
            fields = {name: values[0] for name, values in own.items()}
            if "clamp" in own:
                place = self._task.signals.index(pair.state)
                rest = self._task.operating_point.x[place]
                limits = self._task.plant.finite_limits[:, place]
                fields["clamp"] = tuple(rest + (limit - rest) * own["clamp"][0] for limit in limits)
            if "schedule" in own:
                fields["schedule"] = self._factors(own["schedule"].reshape(len(self._axes), 2))
            rate = self._rates.get(pair.state) if "kd" in own else None
            loops.append(Loop.model_construct(state=pair.state, input=pair.input, rate=rate, **fields))
        return PID.model_construct(**self._interface, loops=tuple(loops))

    def details(self, point: np.ndarray) -> JsonObject:
        return {"integrators": len(self._loops_of["ki"])}

    def guesses(self) -> np.ndarray:
        """The regulator's gains, and then each rule's on the loops that it applies to."""
        regulator = self._like_the_regulator()
        by_rule = [self._by_the_rules(pair) for pair in self._pairs]
        rows = [regulator]
        for rule in range(max(map(len, by_rule))):
            rows.append([own[rule] if own else other for own, other in zip(by_rule, regulator, strict=True)])
        return np.array([self._point_of(row) for row in rows])

    def _factors(self, slopes: Vector) -> tuple[tuple[Vector, ...], ...]:
        """On (kp, ki, kd) at each point of the schedule."""
        places = itertools.product(*(np.linspace(-1, 1, len(axis.points)) for axis in self._axes))
        return tuple(tuple(np.exp(np.array(place) @ slopes)[[0, 0, 1]]) for place in places)

    def _point_of(self, tunings: list[PIDSettings]) -> np.ndarray:
        """With a light filter, a set-point weight of 1 on kp alone, and anti-windup over the integral time."""
        kp, integral_time, derivative_time = np.transpose(tunings)
        middle = self._layout.split(np.full(self._layout.size, 0.5))
        point = middle._replace(
            kp=(np.arcsinh(kp / self._unit) + _GAIN_REACH) / (2 * _GAIN_REACH),
            kd=_share_of(derivative_time[self._loops_of["kd"]], self._derivative_times),
            ki=_share_of(integral_time[self._loops_of["ki"]], self._integral_times),
            weight=np.full_like(middle.weight, 1 / _LARGEST_WEIGHT),
            derivative_weight=np.zeros_like(middle.derivative_weight),
            clamp=np.full_like(middle.clamp, _GUESSED_CLAMP),
        )
        return self._layout.join(point).clip(0, 1)

    def _like_the_regulator(self) -> list[PIDSettings]:
        """The gains that a regulator with unit weights puts on each signal and on its rate."""
        task = self._task
        plant = self._task.plant
        scaling = self._task.scaling
        tunings = []
        regulator = scaling.physical(scaling.regulator(np.ones(plant.n_states), np.ones(plant.n_inputs))[0])
        directions = np.vstack([np.eye(plant.n_states), np.linalg.pinv(scaling.physical_model.C).T])
        drives = {pair.state: pair.input for pair in self._pairs}
        slopes = np.nan_to_num(plant.physics.traced().jacobian(task.operating_point.x, task.operating_point.u))

        def gain(signal: str, input_name: str) -> float:
            return float(regulator[list(plant.inputs).index(input_name)] @ directions[task.signals.index(signal)])

        for number, pair in enumerate(self._pairs):
            input_name = pair.input if pair.input in plant.inputs else drives[pair.input]
            kp = gain(pair.state, input_name)
            derivative_time = self._run_time / _GUESSED_DERIVATIVE_TIME
            if pair.state in plant.rates:
                derivative_time = abs(gain(plant.rates[pair.state], input_name)) / (abs(kp) + TINY)
            if pair.input not in plant.inputs:
                kp /= gain(pair.input, input_name) + TINY
            if number in self._decoupling:
                inner = slopes[task.signals.index(self._pairs[number - 1].state)]
                by_signal = inner[: plant.n_states] @ directions[task.signals.index(pair.state)]
                kp = by_signal / (inner[plant.signals.index(pair.input)] + TINY)
            tunings.append(PIDSettings(kp, _GUESSED_INTEGRAL_TIME * self._run_time, derivative_time))
        return tunings

    @np.errstate(all="ignore")
    def _by_the_rules(self, pair: Pair) -> list[PIDSettings]:
        task = self._task
        if self._loops_of["clamp"]:
            return []
        steps = min(_STEP_RUNS * task.tuning_steps, _LONGEST_STEP)
        scales = task.scales
        response = step_response(self._model, pair.state, pair.input, steps) * scales[pair.state] / scales[pair.input]
        lag = fit_lag(response, task.plant.dt)
        return [] if lag is None else rule_tunings(lag, _SLOWEST_RULE * self._run_time)
