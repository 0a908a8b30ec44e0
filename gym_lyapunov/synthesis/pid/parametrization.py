"""The PID settings that the tuner searches: their ranges, their first guesses, and the controller that they give."""

import itertools
from typing import NamedTuple

import numpy as np

from gym_lyapunov.arrays import between
from gym_lyapunov.controllers import PID, Loop
from gym_lyapunov.files import JsonObject
from gym_lyapunov.symbolic import TINY, Layout, Vector
from gym_lyapunov.synthesis.design_model import step_response
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization
from gym_lyapunov.synthesis.pid.pairing import Pair, measured_rates
from gym_lyapunov.synthesis.pid.rules import PIDSettings, fit_lag, rule_tunings
from gym_lyapunov.synthesis.schedule import GainSchedule

# The searched ranges. A gain is a sinh, which is linear through zero and spans decades of either sign.
_GAIN_UNIT = 0.02  # in scaled units
_GAIN_REACH = 10  # the gain runs to _GAIN_UNIT sinh(_GAIN_REACH), which is 220
_SHORTEST_DERIVATIVE_DIVISOR = 30  # the derivative time runs from a thirtieth of a sample to a whole run
_LONGEST_INTEGRAL_TIME = 3  # in runs; the shortest is a sample
_FILTER_RATIOS = (100, 1)  # the derivative time over its filter's time constant
_TRACKING_RATIOS = (0.1, 10)  # the time constant of the anti-windup over the integral time
_LARGEST_SET_POINT_WEIGHT = 1.25
_CLAMP_FRACTIONS = (0.4, 1.2)  # of the way from the equilibrium to the inner state's limits
_STEEPEST_SCHEDULE = 4.0  # the factor on a gain at either end of a parameter's range
_LARGEST_COMPENSATION = 1.5
_LEAST_GAIN = 0.01  # of its highest: a loop's gain counts as no less, so that no factor is vast

# The first guesses.
_GUESSED_DERIVATIVE_DIVISOR = 100  # the derivative time is a hundredth of a run, where no state gives the rate
_GUESSED_INTEGRAL_TIME = 0.5  # in runs, which is weak action
_GUESSED_CLAMP = 0.7  # of the way through its searched range
_STEP_RESPONSE_RUNS = 10  # the length of the step response for the tuning rules
_MOST_STEP_RESPONSE_SAMPLES = 20_000
_SLOWEST_RULE = 0.1  # in runs: SIMC's longest closed-loop time constant


class _Settings(NamedTuple):
    """The fields of `Loop`, each with a value for every loop that it applies to.

    A point of the search has the same layout, with entries from 0 to 1.

    Attributes:
        kp: The proportional gain.
        kd: The derivative gain, which is searched as the derivative time.
        ki: The integral gain, which is searched as the integral time.
        filter: The time constant of the derivative filter, in seconds.
        weight: The set-point weight on kp.
        derivative_weight: The set-point weight on kd.
        tracking: The time constant of the anti-windup, in seconds.
        clamp: The fraction of the way to its limits that an inner set-point may go.
        schedule: Two values for each axis: the logarithm of the factor at its upper end on kp and ki, and that on kd.
        compensation: With a schedule on a signal, the powers of the plant's local gain by which kp and ki, and then kd,
            are divided. With 1, the loop's gain is the same at every point.
    """

    kp: Vector
    kd: Vector
    ki: Vector
    filter: Vector
    weight: Vector
    derivative_weight: Vector
    tracking: Vector
    clamp: Vector
    schedule: Vector
    compensation: Vector


class PIDGains(Parametrization):
    """The PID controllers with given loops. The inner loop of a cascade is proportional only.

    Args:
        schedule: The task and its local models. The tuning rules are applied to the middle one's step responses.
        pairs: The loops, from `pid_pairs` or `cascaded`.
        integrators: How many of the first loops have integral action.
    """

    def __init__(self, schedule: GainSchedule, pairs: list[Pair], integrators: int) -> None:
        task = schedule.task
        self._task = task
        self._model = schedule.middle_model
        self._variable = schedule.variable
        self._pairs = pairs
        self._rates = measured_rates(task)
        self._axes = task.schedule_axes

        # Each of these lists holds numbers of loops, which are their places in `pairs`.
        driven = {pair.input for pair in pairs}
        inner = [number for number, pair in enumerate(pairs) if pair.state in driven]
        cascade_inputs = {pairs[number].input for number in inner}
        self._decoupling = [
            number for number, pair in enumerate(pairs) if number not in inner and pair.input in cascade_inputs
        ]
        # An inner loop on a signal's rate does the work of the outer loop's derivative.
        derivative = [
            number
            for number, pair in enumerate(pairs)
            if pair.input not in cascade_inputs and self._rates.get(pair.state) != pair.input
        ]
        filtered = [number for number in derivative if pairs[number].state not in self._rates]
        integrating = list(range(integrators))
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
            "compensation": np.repeat(np.arange(len(pairs)), 2 * bool(schedule.variable)).tolist(),
        }
        self._layout = Layout(_Settings, **{name: len(numbers) for name, numbers in self._loops_of.items()})
        self.n_parameters = self._layout.size
        self.complexity = integrators + len(inner) + bool(schedule.variable)
        self._log_gains = _log_gains(schedule, pairs) if schedule.variable else None

        scales = task.scales
        dt = task.plant.dt
        self._gain_units = np.array([_GAIN_UNIT * scales[pair.input] / scales[pair.state] for pair in pairs])
        self._run_time = task.tuning_steps * dt
        self._derivative_time_range = (dt / _SHORTEST_DERIVATIVE_DIVISOR, self._run_time)
        self._integral_time_range = (dt, _LONGEST_INTEGRAL_TIME * self._run_time)
        self._interface = task.frame

    def guesses(self) -> np.ndarray:
        """The gains of an LQR, and then those of each tuning rule on the loops that it applies to."""
        from_lqr = self._lqr_tunings()
        from_rules = [self._rule_tunings(pair) for pair in self._pairs]
        rows = [from_lqr]
        for rule in range(max(map(len, from_rules))):
            rows.append([own[rule] if own else fallback for own, fallback in zip(from_rules, from_lqr, strict=True)])
        return np.array([self._point_of(row) for row in rows])

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """The settings of all loops, in the plant's own units."""
        point = self._layout.split(points)
        loops = self._loops_of
        kp = self._gain_units * np.sinh(2 * _GAIN_REACH * point.kp - _GAIN_REACH)
        derivative_time = between(point.kd, self._derivative_time_range)
        integral_time = between(point.ki, self._integral_time_range)
        filtered_derivative_time = derivative_time[:, [loops["kd"].index(number) for number in loops["filter"]]]
        settings = _Settings(
            kp=kp,
            kd=kp[:, loops["kd"]] * derivative_time,
            ki=kp[:, loops["ki"]] / integral_time,
            filter=filtered_derivative_time / between(point.filter, _FILTER_RATIOS),
            weight=_LARGEST_SET_POINT_WEIGHT * point.weight,
            derivative_weight=point.derivative_weight,
            tracking=integral_time * between(point.tracking, _TRACKING_RATIOS),
            clamp=between(point.clamp, _CLAMP_FRACTIONS),
            schedule=np.log(_STEEPEST_SCHEDULE) * (2 * point.schedule - 1),
            compensation=_LARGEST_COMPENSATION * point.compensation,
        )
        return self._layout.join(settings)

    def controller(self, parameters: Vector) -> PID:
        """A `PID` with one loop for each pair."""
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
                equilibrium = self._task.operating_point.x[place]
                limits = self._task.plant.finite_limits[:, place]
                fraction = own["clamp"][0]
                fields["clamp"] = tuple(equilibrium + (limit - equilibrium) * fraction for limit in limits)
            if "schedule" in own:
                tilts = own["schedule"].reshape(len(self._axes), 2)
                fields["schedule"] = self._schedule_factors(number, tilts, own.get("compensation"))
                fields.pop("compensation", None)
            rate = self._rates.get(pair.state) if "kd" in own else None
            loops.append(Loop.model_construct(state=pair.state, input=pair.input, rate=rate, **fields))
        return PID.model_construct(**self._interface, loops=tuple(loops))

    def details(self, point: np.ndarray) -> JsonObject:
        """The number of integrators, and any signal on which the gains are scheduled."""
        return {"integrators": len(self._loops_of["ki"])} | ({"schedule": self._variable} if self._variable else {})

    def _schedule_factors(self, number: int, tilts: Vector, powers: Vector | None) -> tuple[tuple[Vector, ...], ...]:
        """The factors on (kp, ki, kd) at each point of the schedule, from the (axes, 2) logarithms of one loop."""
        places = itertools.product(*(np.linspace(-1, 1, len(axis.points)) for axis in self._axes))
        logarithms = [np.array(place) @ tilts for place in places]
        if self._log_gains is not None and powers is not None:
            logarithms = [own - powers * gain for own, gain in zip(logarithms, self._log_gains[number], strict=True)]
        columns = [0, 0, 1]  # kp and ki share a factor, so that the integral time stays the same
        return tuple(tuple(np.exp(own)[columns]) for own in logarithms)

    def _point_of(self, tunings: list[PIDSettings]) -> np.ndarray:
        """The point of the search that gives each loop its tuning.

        It has a light derivative filter, a set-point weight of 1 on kp alone, and anti-windup over the integral time.
        """
        kp, integral_time, derivative_time = np.transpose(tunings)
        middle = self._layout.split(np.full(self._layout.size, 0.5))
        point = middle._replace(
            kp=(np.arcsinh(kp / self._gain_units) + _GAIN_REACH) / (2 * _GAIN_REACH),
            kd=_fraction_of(derivative_time[self._loops_of["kd"]], self._derivative_time_range),
            ki=_fraction_of(integral_time[self._loops_of["ki"]], self._integral_time_range),
            weight=np.full_like(middle.weight, 1 / _LARGEST_SET_POINT_WEIGHT),
            derivative_weight=np.zeros_like(middle.derivative_weight),
            clamp=np.full_like(middle.clamp, _GUESSED_CLAMP),
            compensation=np.full_like(middle.compensation, 1 / _LARGEST_COMPENSATION),
        )
        return self._layout.join(point).clip(0, 1)

    def _lqr_tunings(self) -> list[PIDSettings]:
        """For each loop, the gains that an LQR with unit weights in scaled units puts on its signal and on its rate."""
        task = self._task
        plant = task.plant
        scaling = task.scaling
        state_feedback = scaling.physical(scaling.regulator(np.ones(plant.n_states), np.ones(plant.n_inputs))[0])
        # For each state and output, the change of the state that moves it by 1.
        directions = np.vstack([np.eye(plant.n_states), np.linalg.pinv(scaling.physical_model.C).T])
        input_of = {pair.state: pair.input for pair in self._pairs}
        jacobian = np.nan_to_num(plant.physics.traced().jacobian(task.operating_point.x, task.operating_point.u))

        def gain(signal: str, input_name: str) -> float:
            return float(state_feedback[list(plant.inputs).index(input_name)] @ directions[task.signals.index(signal)])

        tunings = []
        for number, pair in enumerate(self._pairs):
            is_outer = pair.input not in plant.inputs
            input_name = input_of[pair.input] if is_outer else pair.input
            kp = gain(pair.state, input_name)
            derivative_time = self._run_time / _GUESSED_DERIVATIVE_DIVISOR
            if pair.state in plant.rates:
                derivative_time = abs(gain(plant.rates[pair.state], input_name)) / (abs(kp) + TINY)
            if is_outer:  # the inner loop's gain multiplies this one's
                kp /= gain(pair.input, input_name) + TINY
            if number in self._decoupling:  # it cancels the effect of its signal on the state of the loop before it
                inner_row = jacobian[task.signals.index(self._pairs[number - 1].state)]
                by_signal = inner_row[: plant.n_states] @ directions[task.signals.index(pair.state)]
                by_input = inner_row[plant.signals.index(pair.input)]
                kp = by_signal / (by_input + TINY)
            tunings.append(PIDSettings(kp, _GUESSED_INTEGRAL_TIME * self._run_time, derivative_time))
        return tunings

    @np.errstate(all="ignore")
    def _rule_tunings(self, pair: Pair) -> list[PIDSettings]:
        """The SIMC and AMIGO tunings of one loop. There are none beside a cascade, or if no lag fits the loop."""
        task = self._task
        has_a_cascade = bool(self._loops_of["clamp"])
        if has_a_cascade:
            return []
        steps = min(_STEP_RESPONSE_RUNS * task.tuning_steps, _MOST_STEP_RESPONSE_SAMPLES)
        scales = task.scales
        response = step_response(self._model, pair.state, pair.input, steps) * scales[pair.state] / scales[pair.input]
        lag = fit_lag(response, task.plant.dt)
        return [] if lag is None else rule_tunings(lag, _SLOWEST_RULE * self._run_time)


def _log_gains(schedule: GainSchedule, pairs: list[Pair]) -> np.ndarray:
    """The logarithm of the gain that each loop meets at each point, relative to that in the middle of the schedule."""
    input_of = {pair.state: pair.input for pair in pairs}
    rows = []
    for pair in pairs:
        if pair.input in schedule.task.plant.inputs:
            gains = schedule.gains(pair.state, pair.input)
        else:  # an outer loop acts through the inner signal
            driven = input_of[pair.input]
            gains = schedule.gains(pair.state, driven) / (schedule.gains(pair.input, driven) + TINY)
        gains = np.maximum(gains, _LEAST_GAIN * gains.max()) + TINY
        rows.append(np.log(gains / gains[len(gains) // 2]))
    return np.array(rows)


def _fraction_of(values: Vector, ends: tuple[float, float]) -> Vector:
    """The inverse of `between`."""
    return np.asarray(np.log(np.maximum(values, TINY) / ends[0]) / np.log(ends[1] / ends[0]))
