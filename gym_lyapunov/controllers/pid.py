"""PID loops with set-point weights, anti-windup and cascades."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.schema import NotNegative, Number, Positive, Range, SecondsOrZero, Strict
from gym_lyapunov.symbolic import Value, Vector, array

_TINY = 1e-30  # float32 can hold it too


def _used(gain: Value) -> bool:
    return not isinstance(gain, float) or gain != 0  # while tuning, a gain is a symbol


class Gains(NamedTuple):
    kp: Value
    ki: Value
    kd: Value


class Loop(Strict):
    """kp e + ki (integral of e) + kd (derivative of e), where e is the set-point less the measured signal `state`.

    Attributes:
        input: The input that it adds to. Or another loop's signal, to whose set-point it adds: a cascade.
        rate: A measured signal that is the derivative. Without one, that is a backward difference through a
            first-order filter whose time constant is `filter` seconds.
        weight: With an integrator, the share by which a step of the set-point, or the first error after a reset,
            acts through kp.
        derivative_weight: The share by which a step of the set-point acts through kd.
        tracking: The time constant with which the integral unwinds at a limit. If 0, the integral time.
        clamp: For the inner loop of a cascade, the limits of its set-point.
        schedule: Factors on (kp, ki, kd) at each point of the controller's schedule.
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
        return _used(self.ki)

    @property
    def differences(self) -> bool:
        return self.rate is None and _used(self.kd)

    def gains(self, steady: SteadyStateTarget) -> Gains:
        if self.schedule is None:
            return Gains(self.kp, self.ki, self.kd)
        return Gains(*(array([self.kp, self.ki, self.kd]) * steady.at(array(self.schedule))))

    def unwinding(self, gains: Gains, dt: float) -> Value:
        """The share of the excess over a limit that is taken off the integral in each sample."""
        if _used(self.tracking):
            return dt / np.maximum(self.tracking, dt)
        step = np.abs(gains.ki) * dt
        return step / np.maximum(np.maximum(np.abs(gains.kp), step), _TINY)


class _Pass(NamedTuple):
    """One pass through the loops, the outer ones first. Those are known by their number.

    An outer loop adds to the inner set-point just as an inner loop adds to its input, so both are demands.
    """

    demands: dict[str, Value]  # for each input and each inner set-point, before its limits
    excess: dict[str, Value]  # over those
    errors: dict[int, Value]
    slopes: dict[int, Value]  # of the loops that difference
    filters: dict[int, Value]  # for the next sample


class PID(Controller):
    """The input at rest plus the sum of its loops. Its memory is the filters, and then the integrals."""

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
    def feeds_forward(self) -> bool:
        return self.feedforward is not None and bool(self.feedforward.slopes[:, -len(self.inputs) :].any())

    def without_feedforward(self) -> "PID":
        """A textbook PID: its inputs, and the inner set-points of its cascades, move only through its gains."""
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
        return [number for number, loop in enumerate(self.loops) if loop.input == inner.state]

    @property
    def outer_first(self) -> list[int]:
        return sorted(range(len(self.loops)), key=lambda number: self.loops[number].input in self.inputs)

    @cached_property
    def nominal_set_points(self) -> dict[str, float]:
        return dict(zip(self.measured, self.rest_reading.tolist(), strict=False))

    def _initial(self, reading: Vector) -> Vector:
        """The filters start on the first error, so there is no derivative kick."""
        y = dict(zip(self.measured, reading, strict=False))
        steady = self.steady(reading)
        integrals = {}
        for number, loop in enumerate(self.loops):
            if loop.integrates:
                below_nominal = self.nominal_set_points[loop.state] - y[loop.state]
                integrals[number] = (loop.weight - 1) * loop.gains(steady).kp * below_nominal
        return self._memory(self._pass(reading, None, integrals).filters, integrals)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        """An inner set-point starts on its signal, and the first integrator on the way to an input does the rest.

        Each of those two steps changes the demands, so a fresh pass follows each.
        """
        y = dict(zip(self.measured, reading, strict=False))
        integrals = self._recalled(self._initial(reading))[1]
        first = {self.loops[number].input: number for number in reversed(integrals)}
        demands = self._pass(reading, None, integrals).demands
        for name in first.keys() - set(self.inputs):
            integrals[first[name]] = integrals[first[name]] + y[name] - demands[name]
        demands = self._pass(reading, None, integrals).demands
        for name, wanted in zip(self.inputs, u, strict=True):
            inner = [loop for loop in self.loops if loop.input == name and loop.state in first and _used(loop.kp)]
            if name in first:
                integrals[first[name]] = integrals[first[name]] + wanted - demands[name]
            elif inner:
                outer = first[inner[0].state]
                kp = inner[0].gains(self.steady(reading)).kp
                integrals[outer] = integrals[outer] + (wanted - demands[name]) / kp
        return self._memory(self._pass(reading, None, integrals).filters, integrals)

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        filters, integrals = self._recalled(memory)
        found = self._pass(reading, filters, integrals)
        steady = self.steady(reading)
        for number, integral in integrals.items():
            loop = self.loops[number]
            gains = loop.gains(steady)
            unwound = loop.unwinding(gains, self.dt) * found.excess[loop.input]
            integrals[number] = integral + gains.ki * self.dt * found.errors[number] - unwound
        return array([found.demands[name] for name in self.inputs]), self._memory(found.filters, integrals)

    def _estimate(self, reading: Vector, memory: Vector) -> Vector:
        return array(
            [*super()._estimate(reading, memory), *self._pass(reading, *self._recalled(memory)).slopes.values()]
        )

    def disturbances(self, memory: Vector) -> Vector:
        return array(list(self._recalled(memory)[1].values()))

    def _pass(self, reading: Vector, filters: Mapping[int, Value] | None, integrals: Mapping[int, Value]) -> _Pass:
        """Without `filters`, each starts on its present value."""
        steady = self.steady(reading)
        y = dict(zip(self.measured, reading, strict=False))
        at_rest = dict(zip(self.measured, steady.y, strict=True))
        found = _Pass({**at_rest, **dict(zip(self.inputs, steady.u, strict=True))}, {}, {}, {}, {})
        for outer in (True, False):
            numbers = [number for number, loop in enumerate(self.loops) if (loop.input not in self.inputs) == outer]
            for number in numbers:
                loop = self.loops[number]
                set_point = found.demands[self.loops[number].state]
                if loop.clamp is not None:
                    set_point = np.clip(set_point, *loop.clamp)
                found.excess[loop.state] = found.demands[loop.state] - set_point
                found.errors[number] = error = set_point - y[loop.state]
                step = set_point - self.nominal_set_points[loop.state]
                gains = loop.gains(steady)
                slope = 0.0 if loop.rate is None else at_rest[loop.rate] - y[loop.rate]
                if loop.differences:
                    weighted = error - (1 - loop.derivative_weight) * step
                    filtered = weighted if filters is None else filters[number]
                    found.slopes[number] = slope = (weighted - filtered) / (loop.filter + self.dt)
                    found.filters[number] = filtered + self.dt * slope
                weighted = error - (1 - loop.weight) * step if loop.integrates else error
                found.demands[loop.input] = found.demands[loop.input] + gains.kp * weighted + gains.kd * slope
            for number in numbers:
                if number in integrals:
                    driven = self.loops[number].input
                    found.demands[driven] = found.demands[driven] + integrals[number]
        u = array([found.demands[name] for name in self.inputs])
        found.excess.update(zip(self.inputs, u - self.limit(u), strict=True))
        return found

    def _recalled(self, memory: Vector) -> tuple[dict[int, Value], dict[int, Value]]:
        stored = iter(memory)
        filters = {number: next(stored) for number, loop in enumerate(self.loops) if loop.differences}
        return filters, {number: next(stored) for number, loop in enumerate(self.loops) if loop.integrates}

    def _memory(self, filters: Mapping[int, Value], integrals: Mapping[int, Value]) -> Vector:
        return array([part[number] for part in (filters, integrals) for number in sorted(part)])
