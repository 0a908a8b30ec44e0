"""The estimate from which an extended Kalman filter starts, found by least squares on the plant's equations."""

from collections.abc import Callable

import numpy as np

from gym_lyapunov.errors import InputError, finite_array
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Traced, Vector, array
from gym_lyapunov.symbolic.cholesky import least_squares_step
from gym_lyapunov.symbolic.loops import while_loop

_MOST_ITERATIONS = 20
_UNROLLED_ITERATIONS = 3
_DAMPING = 1e-6  # in scaled units; float32 can still tell it from rounding
_CONVERGED = 1e-9  # a scaled step


class FirstEstimate(Strict):
    """The sizes by which that problem is scaled.

    Attributes:
        scales: Of each state, and then of each disturbance.
        rate_scales: Of each state's rate of change per sample.
        sensor_scales: Of each measured state or output.
        domain: The rows (low, high) within which the estimate of the states is kept, then and in every sample. The
            equations may not be defined beyond them.
    """

    scales: Numbers
    rate_scales: Numbers
    sensor_scales: Numbers
    domain: Numbers

    def check(self, n_states: int, n_disturbances: int, n_signals: int) -> None:
        """Refuse shapes that do not fit a controller.

        Args:
            n_states: The number of the plant's states.
            n_disturbances: The number of disturbances.
            n_signals: The number of measured states and outputs.
        """
        finite_array("start.domain", self.domain, (2, n_states))
        for name, size in {
            "scales": n_states + n_disturbances,
            "rate_scales": n_states,
            "sensor_scales": n_signals,
        }.items():
            if finite_array(f"start.{name}", getattr(self, name), (size,)).min() <= 0:
                raise InputError(f"start.{name} must be positive")

    def solved(self, residuals: Traced, guess: Vector, known: Vector, has_loops: bool) -> Vector:
        """Trace the method of Gauss and Newton. What the residuals do not determine stays near the guess.

        Args:
            residuals: From the states and the disturbances, followed by `known`, to scaled residuals.
            guess: The first states and disturbances.
            known: The values that stay.
            has_loops: Whether it may iterate until it has converged. Otherwise it takes three steps.

        Returns:
            The states and the disturbances.
        """
        n = self.domain.shape[1]

        def gauss_newton_step(state: Vector) -> Vector:
            unknowns = state[1:]
            jacobian = residuals.jacobian(unknowns, known, columns=len(unknowns)) * self.scales
            step = least_squares_step(jacobian, residuals(unknowns, known), _DAMPING)
            # A longer step may land where a nonlinear model has a false solution.
            step[n:] = np.clip(step[n:], -1.0, 1.0)
            x, disturbances = np.split(unknowns + self.scales * step, [n])
            return array([np.max(np.abs(step)) > _CONVERGED, *np.clip(x, *self.domain), *disturbances])

        first = array([1.0, *guess])
        if has_loops:
            return while_loop(gauss_newton_step, first, _MOST_ITERATIONS)[1:]
        return _unrolled(gauss_newton_step, first)[1:]


def _unrolled(step: Callable[[Vector], Vector], state: Vector) -> Vector:
    for _ in range(_UNROLLED_ITERATIONS):
        state = step(state)
    return state
