"""The sampled plant: the physics, an integrator, and the grid on which limits are checked between samples."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.plants.integration.integrators import Equation, Exact, Integrator
from gym_lyapunov.symbolic import Traced

Grid = tuple[float, ...]
"""Times within a sample, as rising fractions of it. The last is 1."""
AT_SAMPLES: Grid = (1.0,)


@dataclass(frozen=True)
class Sampling:
    """How a plant is advanced, and where its limits are checked.

    Attributes:
        integrator: The method that advances it over one sample.
        grid: The fractions of a sample at which the state limits are checked.
        refinements: How often both have been refined since the first choice, because a run needed that.
    """

    integrator: Integrator
    grid: Grid
    refinements: int = 0


class Hoisted(NamedTuple):
    """A sampled plant's step, with all that is constant over a run taken out of it.

    Attributes:
        constants: `the constant parameters -> c`. c comes from a matrix exponential, or else is just those parameters.
        advance: The step, as a function of `(x, u, c, the changing parameters)`.
    """

    constants: Traced
    advance: Traced


class SampledPlant:
    """One sample as traced functions of the state x, the input u and the parameters p that vary.

    Args:
        physics: The traced dynamics `(x, u, p) -> dx/dt`, or the next state of a discrete plant.
        n_inputs: The length of u.
        dt: The length of the step in seconds.
        integrator: The method that advances the state.
        grid: The fractions of the step on which to find the extremes, or None for no extremes.

    Attributes:
        step: `(x, u, p) -> next x`. With a `grid`, the lowest and then the highest x on that grid follow.
    """

    def __init__(self, physics: Traced, n_inputs: int, dt: float, integrator: Integrator, grid: Grid | None = None):
        n = physics.n_out
        x = ca.SX.sym("x", n)
        u = ca.SX.sym("u", n_inputs)
        p = ca.SX.sym("p", physics.n_in - n - n_inputs)

        def jacobian(state: ca.SX) -> ca.SX:
            return ca.substitute(ca.jacobian(physics.differentiable(ca.vertcat(x, u, p)), x), x, state)

        equation = Equation(lambda state: physics.function(ca.vertcat(state, u, p)), jacobian)
        path = integrator.path(equation, x, dt)
        result = path(1.0)
        if grid is not None:
            states = [path(fraction) for fraction in grid]
            result = ca.vertcat(result, reduce(ca.fmin, states), reduce(ca.fmax, states))
        self.step = Traced.of(ca.vertcat(x, u, p), result)
        self._n_params = p.numel()
        self._exact = isinstance(integrator, Exact)
        self._hoisted: dict[int, Hoisted] = {}

    def hoisted(self, n_changing: int = 0) -> Hoisted:
        """Split the step into what a run computes once, and the rest. The result is cached.

        Args:
            n_changing: How many of the last parameters change during a run.

        Returns:
            The two functions.
        """
        if n_changing not in self._hoisted:
            self._hoisted[n_changing] = self._split(n_changing)
        return self._hoisted[n_changing]

    def _split(self, n_changing: int) -> Hoisted:
        signals = ca.SX.sym("signals", self.step.n_in - self._n_params)
        p = ca.SX.sym("p", self._n_params - n_changing)
        changing = ca.SX.sym("changing", n_changing)
        if not (self._exact and p.numel()):
            return Hoisted(Traced.of(p, p), self.step)
        result = self.step.function(ca.vertcat(signals, p, changing))
        result, symbols, values = ca.extract_parametric(result, p, {"extract_trivial": True})
        constants = Traced.of(p, ca.vertcat(ca.SX(0, 1), *values))
        return Hoisted(constants, Traced.of(ca.vertcat(signals, *symbols, changing), result))


def growth_per_sample(integrator: Integrator, exponents: np.ndarray) -> np.ndarray:
    """Evaluate an integrator's stability function, which is its approximation of e^z.

    Args:
        integrator: The method.
        exponents: Complex values z, each a mode's eigenvalue times the sampling time, of shape (modes,).

    Returns:
        The complex factor by which one sample multiplies each mode, of shape (modes,).
    """
    x = ca.SX.sym("x", 2)
    z = ca.SX.sym("z", 2)
    rotation = ca.blockcat(z[0], -z[1], z[1], z[0])
    equation = Equation(lambda y: rotation @ y, lambda _: rotation)  # dy/dt = z y, as real and imaginary parts
    step = Traced.of(ca.vertcat(x, z), integrator.path(equation, x, 1)(1))
    ones = np.tile([1.0, 0.0], (len(exponents), 1))
    real, imaginary = step(ones, np.c_[exponents.real, exponents.imag]).T
    return np.asarray(real + 1j * imaginary)
