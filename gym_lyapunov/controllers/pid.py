"""PID loops with set-point weights, anti-windup and cascades."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.controllers.registry import is_built_in
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.schema import NotNegative, Number, Positive, Range, SecondsOrZero, Strict
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.scalars import LEAST_DIVISOR


def _used(gain: Value) -> bool:
    return not isinstance(gain, float) or gain != 0  # while tuning, a gain is a symbol


class Gains(NamedTuple):
    """The gains of a PID loop at the present operating point.

    Attributes:
        kp: The proportional gain.
        ki: The integral gain, which is kp / Ti.
        kd: The derivative gain, which is kp Td.
    """

    kp: Value
    ki: Value
    kd: Value


class Loop(Strict):
    """One PID loop in parallel form: `kp e + ki (integral of e) + kd (derivative of e)`.

    The error e is the set-point minus the measured signal. Gains are in the plant's units, with time in seconds.

    Attributes:
        state: The name of the measured state or output that it controls.
        input: The input that it adds to. Or another loop's signal, to whose set-point it adds: a cascade.
        rate: A measured signal that is the derivative. Without one, that is a filtered backward difference.
        kp: The proportional gain.
        ki: The integral gain, which is kp / Ti.
        kd: The derivative gain, which is kp Td.
        filter: The time constant of the first-order filter on that difference, in seconds.
        weight: The set-point weight. With an integrator, it is the fraction of a set-point step, or of the first error
            after a reset, that acts through kp.
        derivative_weight: The fraction of a set-point step that acts through kd, if there is no `rate`.
        tracking: The anti-windup's tracking time constant, in seconds. If 0, it is the integral time.
        clamp: For the inner loop of a cascade, the (low, high) of its set-point.
        schedule: Factors on (kp, ki, kd) at each point of the controller's gain schedule.

    Example:
        >>> from gym_lyapunov import Loop
        >>> loop = Loop(state="level", input="pump", kp=8, ki=0.5, kd=10, filter="200 ms")
        >>> loop.filter, loop.integrates
        (0.2, True)
    """

    state: str
    input: str
    rate: str | None = None
    kp: Number = 0.0
    ki: Number = 0.0
    kd: Number = 0.0
    filter: SecondsOrZero = 0.0
    weight: NotNegative = 1.0
    derivative_weight: NotNegative = 0.0
    tracking: SecondsOrZero = 0.0
    clamp: Range | None = None
    schedule: tuple[tuple[Positive, Positive, Positive], ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _parallel_form(cls, data: object) -> object:
        if isinstance(data, Mapping) and {"ti", "td"} & {str(key).casefold() for key in data}:
            raise InputError("write ki = kp / Ti and kd = kp Td, with those times in seconds")
        return data

    @property
    def integrates(self) -> bool:
        """Whether the loop has integral action."""
        return _used(self.ki)

    @property
    def differences(self) -> bool:
        """Whether the loop takes its derivative from a filtered difference, and so has a filter state."""
        return self.rate is None and _used(self.kd)

    def gains(self, steady: SteadyStateTarget) -> Gains:
        """Compute the scheduled gains.

        Args:
            steady: The steady-state target, which holds the weights of the schedule.

        Returns:
            The gains at that operating point.
        """
        if self.schedule is None:
            return Gains(self.kp, self.ki, self.kd)
        return Gains(*(array([self.kp, self.ki, self.kd]) * steady.at(array(self.schedule))))

    def unwinding(self, gains: Gains, dt: float) -> Value:
        """Compute the gain of the back-calculation anti-windup.

        Args:
            gains: The present gains, which give the integral time.
            dt: The sampling time in seconds.

        Returns:
            The fraction of the excess over a limit that is taken off the integral in each sample, at most 1.
        """
        if _used(self.tracking):
            return dt / np.maximum(self.tracking, dt)
        step = np.abs(gains.ki) * dt
        return step / np.maximum(np.maximum(np.abs(gains.kp), step), LEAST_DIVISOR)


class _Pass(NamedTuple):
    """The results of one pass through the loops, the outer ones first. A loop's number is its index in `PID.loops`.

    An outer loop adds to the inner set-point just as an inner loop adds to its input, so both are demands.
    """

    demands: dict[str, Value]  # for each input and each inner set-point, before its limits
    excess: dict[str, Value]  # each demand minus its limited value
    errors: dict[int, Value]
    derivatives: dict[int, Value]  # of the loops that use a filtered difference
    filters: dict[int, Value]  # their filter states for the next sample


class PID(Controller):
    """A set of PID loops. Each input is its value at the equilibrium, plus the sum of the loops that drive it.

    Its memory is the states of the derivative filters, and then the integrals.

    Attributes:
        loops: The loops. A cascade can be two loops deep.

    Example:
        >>> from gym_lyapunov import PID, Loop, Plant, frame
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> pid = PID(**frame(lag), loops=[Loop(state="y", input="u", kp=2, ki=1)])
        >>> [pid([0.1]).round(3).item() for _ in range(3)]
        [-0.2, -0.21, -0.22]
    """

    kind: Literal["pid"] = "pid"
    loops: Annotated[tuple[Loop, ...], Field(min_length=1)]

    def _check(self) -> None:
        inner = [loop.state for loop in self.loops if loop.input in self.inputs]
        for loop in self.loops:
            require_known("sensor" if self.sensors else "state", filter(None, [loop.state, loop.rate]), self.measured)
            require_known("input", [loop.input], [*self.inputs, *(name for name in inner if name != loop.state)])
            if loop.schedule is not None and len(loop.schedule) != self.n_points:
                raise InputError(f"the schedule of {loop.state} needs factors for {self.n_points} points")
            if loop.clamp is not None and not self.outer_loops(loop):
                raise InputError(f"{loop.state} has a clamp, but no loop has it for its input")
            if self.outer_loops(loop) and [other.state for other in self.loops].count(loop.state) > 1:
                raise InputError(f"{loop.state} is the inner signal of a cascade, so it can have only one loop")

    @property
    def has_fixed_gains(self) -> bool:
        """Whether no schedule on a signal, and no law of a subclass, changes its gains."""
        return is_built_in(type(self)) and not self.is_scheduled_on_a_signal

    @property
    def feeds_forward(self) -> bool:
        """Whether the feedforward's linear term moves any input with a set-point or a measured parameter."""
        return self.feedforward is not None and bool(self.feedforward.slopes[:, -len(self.inputs) :].any())

    def without_feedforward(self) -> "PID":
        """Copy it as a textbook PID, whose inputs and inner set-points move only through its gains."""
        if self.feedforward is None:
            return self
        n = len(self.states)
        driven = {loop.input for loop in self.loops}
        names = [*self.measured, *self.inputs]
        nominal = np.concatenate([self.rest_reading[: len(self.measured)], self.rest_input])
        places = [place for place, name in enumerate(names) if name in driven or name in self.inputs]
        held = self.feedforward.holding([n + place for place in places], nominal[places])
        return PID(**{**{name: getattr(self, name) for name in PID.model_fields}, "feedforward": held})

    def outer_loops(self, inner: Loop) -> list[int]:
        """Find the outer loops of a cascade.

        Args:
            inner: One of the `loops`.

        Returns:
            The indices of the loops that add to its set-point.
        """
        return [number for number, loop in enumerate(self.loops) if loop.input == inner.state]

    @property
    def outer_first(self) -> list[int]:
        """The indices of the loops in the order of evaluation, with the outer loops of cascades first."""
        return sorted(range(len(self.loops)), key=lambda number: self.loops[number].input in self.inputs)

    @cached_property
    def nominal_set_points(self) -> dict[str, float]:
        """The value of each measured signal at the nominal equilibrium, from which a set-point step is counted."""
        return dict(zip(self.measured, self.rest_reading.tolist(), strict=False))

    def _initial(self, reading: Vector) -> Vector:
        """Start the filters on the first error, so that there is no derivative kick."""
        y = dict(zip(self.measured, reading, strict=False))
        steady = self.steady(reading)
        integrals = {}
        for number, loop in enumerate(self.loops):
            if loop.integrates:
                below_nominal = self.nominal_set_points[loop.state] - y[loop.state]
                integrals[number] = (loop.weight - 1) * loop.gains(steady).kp * below_nominal
        return self._join_memory(self._pass(reading, None, integrals).filters, integrals)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        """Put each inner set-point on its signal, and then let the first integrator on the way to each input give `u`.

        Each of those two steps changes the demands, so a fresh pass follows each.
        """
        y = dict(zip(self.measured, reading, strict=False))
        integrals = self._split_memory(self._initial(reading))[1]
        first_integrator = {self.loops[number].input: number for number in reversed(integrals)}
        demands = self._pass(reading, None, integrals).demands
        for name in first_integrator.keys() - set(self.inputs):
            integrals[first_integrator[name]] = integrals[first_integrator[name]] + y[name] - demands[name]
        demands = self._pass(reading, None, integrals).demands
        for name, wanted in zip(self.inputs, u, strict=True):
            inner = [
                loop for loop in self.loops if loop.input == name and loop.state in first_integrator and _used(loop.kp)
            ]
            if name in first_integrator:
                integrals[first_integrator[name]] = integrals[first_integrator[name]] + wanted - demands[name]
            elif inner:
                outer = first_integrator[inner[0].state]
                kp = inner[0].gains(self.steady(reading)).kp
                integrals[outer] = integrals[outer] + (wanted - demands[name]) / kp
        return self._join_memory(self._pass(reading, None, integrals).filters, integrals)

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        filters, integrals = self._split_memory(memory)
        found = self._pass(reading, filters, integrals)
        steady = self.steady(reading)
        for number, integral in integrals.items():
            loop = self.loops[number]
            gains = loop.gains(steady)
            unwound = loop.unwinding(gains, self.dt) * found.excess[loop.input]
            integrals[number] = integral + gains.ki * self.dt * found.errors[number] - unwound
        return array([found.demands[name] for name in self.inputs]), self._join_memory(found.filters, integrals)

    def _estimate(self, reading: Vector, memory: Vector) -> Vector:
        errors = super()._estimate(reading, memory)
        derivatives = self._pass(reading, *self._split_memory(memory)).derivatives
        return array([*errors, *derivatives.values()])

    def disturbances(self, memory: Vector) -> Vector:
        """The integrals in `memory`."""
        return array(list(self._split_memory(memory)[1].values()))

    def _pass(self, reading: Vector, filters: Mapping[int, Value] | None, integrals: Mapping[int, Value]) -> _Pass:
        """Evaluate every loop once. Without `filters`, each filter starts on its present input."""
        steady = self.on_path(reading)
        y = dict(zip(self.measured, reading, strict=False))
        steady_y = dict(zip(self.measured, steady.y, strict=True))
        steady_u = dict(zip(self.inputs, steady.u, strict=True))
        found = _Pass(demands={**steady_y, **steady_u}, excess={}, errors={}, derivatives={}, filters={})
        for outer in (True, False):
            numbers = [number for number, loop in enumerate(self.loops) if (loop.input not in self.inputs) == outer]
            for number in numbers:
                loop = self.loops[number]
                set_point = found.demands[loop.state]
                if loop.clamp is not None:
                    set_point = np.clip(set_point, *loop.clamp)
                found.excess[loop.state] = found.demands[loop.state] - set_point
                error = set_point - y[loop.state]
                found.errors[number] = error
                step = set_point - self.nominal_set_points[loop.state]
                gains = loop.gains(steady)
                derivative = 0.0 if loop.rate is None else steady_y[loop.rate] - y[loop.rate]
                if loop.differences:
                    weighted = error - (1 - loop.derivative_weight) * step
                    filtered = weighted if filters is None else filters[number]
                    derivative = (weighted - filtered) / (loop.filter + self.dt)
                    found.derivatives[number] = derivative
                    found.filters[number] = filtered + self.dt * derivative
                weighted = error - (1 - loop.weight) * step if loop.integrates else error
                found.demands[loop.input] = found.demands[loop.input] + gains.kp * weighted + gains.kd * derivative
            for number in numbers:
                if number in integrals:
                    driven = self.loops[number].input
                    found.demands[driven] = found.demands[driven] + integrals[number]
        u = array([found.demands[name] for name in self.inputs])
        found.excess.update(zip(self.inputs, u - self.limit(u), strict=True))
        return found

    def _split_memory(self, memory: Vector) -> tuple[dict[int, Value], dict[int, Value]]:
        """The filter states and the integrals, each by the number of its loop."""
        stored = iter(memory)
        filters = {number: next(stored) for number, loop in enumerate(self.loops) if loop.differences}
        integrals = {number: next(stored) for number, loop in enumerate(self.loops) if loop.integrates}
        return filters, integrals

    def _join_memory(self, filters: Mapping[int, Value], integrals: Mapping[int, Value]) -> Vector:
        return array([part[number] for part in (filters, integrals) for number in sorted(part)])
