"""PID loops with anti-windup."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.errors import require_known
from gym_lyapunov.schema import NotNegative, Number, SecondsOrZero, Strict
from gym_lyapunov.symbolic import Value, Vector, array

_TINY = 1e-30  # float32 can hold it too


def _used(gain: Value) -> bool:
    return not isinstance(gain, float) or gain != 0  # while tuning, a gain is a symbol


class Loop(Strict):
    """kp e + ki (integral of e) + kd (derivative of e), where e is the target less the state.

    The derivative comes from the state named by `rate`. Without one it is a backward difference through a
    first-order filter whose time constant is `filter` seconds.

    A loop with an integrator has two more settings. Its first error after a reset acts through kp only by the share
    `weight`, as a step of the set-point does. While the input is at a limit, the integral unwinds with the time
    constant `tracking`, or if that is 0 with the integral time.
    """

    state: str
    input: str
    rate: str | None = None
    kp: Number = 0.0
    ki: Number = 0.0
    kd: Number = 0.0
    filter: SecondsOrZero = 0.0
    weight: NotNegative = 1.0
    tracking: SecondsOrZero = 0.0

    @property
    def integrates(self) -> bool:
        return _used(self.ki)

    @property
    def differences(self) -> bool:
        return self.rate is None and _used(self.kd)

    def unwinding(self, dt: float) -> Value:
        """The share of the input's excess over its limit that is taken off the integral in each sample."""
        if _used(self.tracking):
            return dt / np.maximum(self.tracking, dt)
        step = np.abs(self.ki) * dt
        return step / np.maximum(np.maximum(np.abs(self.kp), step), _TINY)


class PID(Controller):
    """The rest input plus the sum of its loops. Integrators unwind by back-calculation."""

    kind: Literal["pid"] = "pid"
    loops: Annotated[tuple[Loop, ...], Field(min_length=1)]

    def _check(self) -> None:
        for loop in self.loops:
            require_known("state", filter(None, [loop.state, loop.rate]), self.states)
            require_known("input", [loop.input], self.inputs)

    def _errors(self, x: Vector) -> dict[str, Value]:
        return dict(zip(self.states, self.rest_state - x, strict=True))

    def _initial(self, x: Vector) -> Vector:
        errors = self._errors(x)  # the filters start on the first error, so there is no derivative kick
        filters = [errors[loop.state] for loop in self.loops if loop.differences]
        integrals = [(loop.weight - 1) * loop.kp * errors[loop.state] for loop in self.loops if loop.integrates]
        return array(filters + integrals)

    def _law(self, x: Vector, memory: Vector) -> tuple[Vector, Vector]:
        errors, stored, following = self._errors(x), iter(memory), []
        demand = dict(zip(self.inputs, self.rest_input, strict=True))
        for loop in self.loops:
            slope = 0.0 if loop.rate is None else errors[loop.rate]
            if loop.differences:
                filtered = next(stored)
                slope = (errors[loop.state] - filtered) / (loop.filter + self.dt)
                following.append(filtered + self.dt * slope)
            demand[loop.input] = demand[loop.input] + loop.kp * errors[loop.state] + loop.kd * slope
        integrals = [(loop, next(stored)) for loop in self.loops if loop.integrates]
        for loop, integral in integrals:
            demand[loop.input] = demand[loop.input] + integral
        u = array(list(demand.values()))
        excess = dict(zip(self.inputs, u - self.limit(u), strict=True))
        for loop, integral in integrals:
            unwinding = loop.unwinding(self.dt)
            following.append(integral + loop.ki * self.dt * errors[loop.state] - unwinding * excess[loop.input])
        return u, array(following)
