"""The ways to advance a plant over one sample with its input held. Each also gives the state between samples."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.symbolic.elimination import Elimination

Path = Callable[[float], ca.SX]
"""The state after a fraction of a sample or of a substep, above 0 and up to 1."""


class Equation(NamedTuple):
    """The dynamics as a function of the state alone, with the input and the parameters held.

    Attributes:
        f: `x -> dx/dt`, or the next state of a discrete plant.
        jacobian: `x -> df/dx`.
    """

    f: Callable[[ca.SX], ca.SX]
    jacobian: Callable[[ca.SX], ca.SX]


@dataclass(frozen=True)
class Discrete:
    """The stand-in for an integrator where the dynamics give the next state themselves."""

    description = "as the dynamics give it"

    def path(self, equation: Equation, x: ca.SX, dt: float) -> Path:
        """Trace one sample of a discrete plant.

        Args:
            equation: The dynamics.
            x: The state at the start of the sample.
            dt: The sampling time, which is not used.

        Returns:
            A function that gives the next state for any fraction of the sample.
        """
        return lambda fraction: equation.f(x)


@dataclass(frozen=True)
class Euler:
    """The explicit Euler method.

    Attributes:
        substeps: The number of equal steps in a sample.
    """

    substeps: int = 1

    @property
    def description(self) -> str:
        """The method in words, such as "4 euler steps of the dynamics"."""
        return _steps_of(self.substeps, "euler")

    def path(self, equation: Equation, x: ca.SX, dt: float) -> Path:
        """Trace one sample, with a straight line over each substep.

        Args:
            equation: The dynamics.
            x: The state at the start of the sample.
            dt: The sampling time in seconds.

        Returns:
            The state as a function of the fraction of the sample.
        """

        def substep(start: ca.SX, h: float) -> Path:
            derivative = equation.f(start)
            return lambda fraction: start + fraction * h * derivative

        return _chained(substep, x, dt, even_fractions(self.substeps))


@dataclass(frozen=True)
class RK4:
    """The classical Runge-Kutta method of order 4.

    Attributes:
        substeps: The number of equal steps in a sample.
    """

    substeps: int = 1

    @property
    def description(self) -> str:
        """The method in words, such as "one rk4 step of the dynamics"."""
        return _steps_of(self.substeps, "rk4")

    def path(self, equation: Equation, x: ca.SX, dt: float) -> Path:
        """Trace one sample, with a cubic over each substep.

        Args:
            equation: The dynamics.
            x: The state at the start of the sample.
            dt: The sampling time in seconds.

        Returns:
            The state as a function of the fraction of the sample.
        """

        def substep(start: ca.SX, h: float) -> Path:
            k1 = equation.f(start)
            k2 = equation.f(start + h / 2 * k1)
            k3 = equation.f(start + h / 2 * k2)
            k4 = equation.f(start + h * k3)
            end = start + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            # The method's continuous extension, of order 3.
            square = k2 + k3 - 1.5 * k1 - 0.5 * k4
            cube = k1 - k2 - k3 + k4
            return lambda s: end if s == 1 else start + h * s * k1 + h * s**2 * square + 2 / 3 * h * s**3 * cube

        return _chained(substep, x, dt, even_fractions(self.substeps))


# RODAS, from Hairer and Wanner, Solving Ordinary Differential Equations II, section VI.4.
_GAMMA = 0.25
_LAST_STAGE = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_A = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _LAST_STAGE,
    (*_LAST_STAGE, 1.0),
)
_C = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
_DENSE = (
    (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662),
    (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872),
)


@dataclass(frozen=True)
class Rosenbrock:
    """An L-stable method of order 4 for stiff plants. It needs no iteration, so it is a straight-line program.

    Attributes:
        ends: Where the substeps end, as rising fractions of the sample. The last is 1.
    """

    ends: tuple[float, ...]

    @classmethod
    def graded(cls, fineness: int, stiffness: float) -> "Rosenbrock":
        """Make substeps that start short and grow, because each new input excites the fastest mode.

        Args:
            fineness: No substep is longer than `1 / fineness` of a sample.
            stiffness: The fastest mode's rate times the sampling time. The first substep is at most `2 / fineness` of
                that mode's time constant.

        Returns:
            The integrator.
        """
        ends = [min(1.0, 2 / stiffness) / fineness]
        while ends[-1] < 1:
            ends.append(ends[-1] + min(1.0, 3 * ends[-1]) / fineness)
        return cls(tuple(end / ends[-1] for end in ends))

    @property
    def substeps(self) -> int:
        """The number of steps in a sample."""
        return len(self.ends)

    @property
    def description(self) -> str:
        """The method in words, such as "6 Rosenbrock steps of the dynamics"."""
        return _steps_of(self.substeps, "Rosenbrock")

    def path(self, equation: Equation, x: ca.SX, dt: float) -> Path:
        """Trace one sample, with a cubic over each substep.

        Args:
            equation: The dynamics, with their Jacobian.
            x: The state at the start of the sample.
            dt: The sampling time in seconds.

        Returns:
            The state as a function of the fraction of the sample.
        """

        def substep(start: ca.SX, h: float) -> Path:
            system = Elimination(ca.SX.eye(start.numel()) / (_GAMMA * h) - equation.jacobian(start))
            stages: list[ca.SX] = []
            for a, c in zip(_A, _C, strict=True):
                point = start + _combined(a, stages)
                stages.append(system.solve(equation.f(point) + _combined(c, stages) / h))
            end = point + stages[-1]
            # The method's dense output.
            quadratic = _combined(_DENSE[0], stages[:-1])
            cubic = _combined(_DENSE[1], stages[:-1])
            return lambda s: end if s == 1 else start + s * (end - start) + s * (1 - s) * (quadratic + s * cubic)

        return _chained(substep, x, dt, self.ends)


_SERIES_TERMS = 10  # of the Taylor series of e^(A t)
_SERIES_REACH = 1 / 16  # the largest |A| t for the series, which is exact to rounding up to twice this


@dataclass(frozen=True)
class Exact:
    """The exact solution of linear dynamics `dx/dt = A x + g(u)`, with the input held.

    It is `x(t) = x + (the integral of e^(A s) from 0 to t) dx/dt`. The integral is found by scaling and squaring, in
    symbols, so A may depend on uncertain parameters.

    Attributes:
        stiffness: A bound on the norm of A, in balanced units, times the sampling time.
    """

    stiffness: float
    description = "the exact solution of the linear dynamics"

    def path(self, equation: Equation, x: ca.SX, dt: float) -> Path:
        """Trace one sample, exactly at every time within it.

        Args:
            equation: The linear dynamics, whose Jacobian is A.
            x: The state at the start of the sample.
            dt: The sampling time in seconds.

        Returns:
            The state as a function of the fraction of the sample.
        """
        a = ca.sparsify(equation.jacobian(x))
        eye = ca.SX.eye(x.numel())
        derivative = equation.f(x)

        @cache
        def flow(fraction: float) -> tuple[ca.SX, ca.SX]:
            """e^(A t) - I and the integral. Leaving the identity out keeps the digits of the slow modes."""
            if fraction * self.stiffness <= _SERIES_REACH:
                series = eye
                for k in range(_SERIES_TERMS, 1, -1):
                    series = eye + fraction * dt / k * (a @ series)
                return fraction * dt * (a @ series), fraction * dt * series
            first = 2.0 ** (math.ceil(math.log2(fraction)) - 1)  # powers of two are shared between all times
            growth, integral = flow(first)
            more_growth, more_integral = flow(fraction - first)
            return growth + more_growth + growth @ more_growth, integral + more_integral + growth @ more_integral

        return lambda fraction: x + flow(fraction)[1] @ derivative


Integrator = Discrete | Euler | RK4 | Rosenbrock | Exact
"""Each has a `path` over one sample, and a `description` that can follow "every 0.1 s,"."""


def halved(integrator: Integrator) -> Integrator:
    """Cut each substep of an integrator in two.

    Args:
        integrator: Any integrator.

    Returns:
        The same method with twice the substeps. `Exact` and `Discrete` come back unchanged.
    """
    if isinstance(integrator, Rosenbrock):
        middles = np.convolve([0.0, *integrator.ends], [0.5, 0.5], "valid")
        return Rosenbrock(tuple(np.union1d(middles, integrator.ends).tolist()))
    return type(integrator)(2 * integrator.substeps) if isinstance(integrator, RK4 | Euler) else integrator


def _steps_of(substeps: int, name: str) -> str:
    return f"one {name} step of the dynamics" if substeps == 1 else f"{substeps} {name} steps of the dynamics"


def even_fractions(substeps: int) -> list[float]:
    """Divide a sample into equal substeps.

    Args:
        substeps: Their number.

    Returns:
        The fraction of the sample at which each ends. The last is 1.
    """
    return (np.arange(1, substeps + 1) / substeps).tolist()


def _combined(weights: Sequence[float], stages: Sequence[ca.SX]) -> ca.SX:
    return sum(weight * stage for weight, stage in zip(weights, stages, strict=True))


def _chained(substep: Callable[[ca.SX, float], Path], x: ca.SX, dt: float, ends: Sequence[float]) -> Path:
    """Join the paths of substeps that end at these fractions of the sample."""
    spans = list(itertools.pairwise([0.0, *ends]))
    pieces = []
    for begin, end in spans:
        pieces.append(substep(x, (end - begin) * dt))
        x = pieces[-1](1.0)

    def path(fraction: float) -> ca.SX:
        index = bisect.bisect_left(ends, fraction)
        begin, end = spans[index]
        return pieces[index]((fraction - begin) / (end - begin))

    return path
