"""The limits that a predictive controller keeps, as constraints on its moves."""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.controllers.mpc.active_set import Constraint
from gym_lyapunov.errors import InputError, finite_array
from gym_lyapunov.plants.actuators import slew_limited
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Traced, Value, Vector, array
from gym_lyapunov.symbolic.scalars import LEAST_DIVISOR

_LINEAR_TOLERANCE = 1e-4
"""The fraction of its scale by which a prediction may pass a linear limit."""
_CURVED_TOLERANCE = 2e-3
"""That for the limit of a nonlinear output, which the solver approaches by tangents."""
_PROJECTIONS = 2  # steps of Newton's method; one is exact for a norm
_OF_THE_INPUTS_ALONE = 0.01  # the fraction of the slack that such an output gets, since it can always be kept


class Limits(Strict):
    """The slew limits, and those of the states and the outputs.

    The latter are soft, since a disturbance can make them impossible to keep. One slack variable at a high cost widens
    them all, by less the later they are in the horizon, so that the plant is brought back.

    Attributes:
        largest_moves: How far each input can change in one sample, or 0 if it has no slew limit.
        signals: The names of the states and outputs that have limits.
        bounds: Their rows (low, high). They lie inside the plant's, as room for the model's errors.
        scales: The size of each, in which violations are compared.
    """

    largest_moves: Numbers
    signals: tuple[str, ...]
    bounds: Numbers
    scales: Numbers

    def check(self, n_inputs: int) -> None:
        """Refuse shapes that do not fit a controller.

        Args:
            n_inputs: The number of inputs.
        """
        finite_array("limits.largest_moves", self.largest_moves, (n_inputs,))
        low, high = finite_array("limits.bounds", self.bounds, (2, len(self.signals)))
        if (finite_array("limits.scales", self.scales, (len(self.signals),)) <= 0).any() or (low > high).any():
            raise InputError("limits needs positive scales, and bounds that are the rows (low, high)")

    def on_the_inputs(
        self, input_limits: Vector, last: Vector, blocks: Sequence[int], variables: Vector
    ) -> list[Constraint]:
        """State the hard constraints.

        Args:
            input_limits: The rows (low, high).
            last: The input of the last sample.
            blocks: The length of each block of the horizon.
            variables: The moves of each block in turn, and then the slack.

        Returns:
            A constraint on each input in each block, and one on each move that has a slew limit.
        """
        selections = np.eye(len(variables))[:-1].reshape(len(blocks), len(last), -1)
        low, high = input_limits
        scales = (high - low) / 2
        # A move stands for a ramp from the middle of one block to the middle of the next.
        spacings = np.convolve([1, *blocks], [0.5, 0.5], "valid")
        constraints = []
        for moves, totals, spacing in zip(selections, selections.cumsum(axis=0), spacings, strict=True):
            for place, (move, total, scale) in enumerate(zip(moves, totals, scales, strict=True)):
                constraints.append(_either_side(last[place] + total @ variables, total, input_limits[:, place], scale))
                if largest := spacing * self.largest_moves[place]:
                    constraints.append(_either_side(move @ variables, move, (-largest, largest), largest))
        return constraints

    def on_a_signal(
        self, place: int, signal: Traced, point: Vector, by_variable: Vector, slack: Value, softness: float
    ) -> Constraint:
        """State the soft constraint of one signal at one time.

        Args:
            place: Its index among the `signals`.
            signal: It as a function of the state, the input and the measured parameters.
            point: The predicted values of those.
            by_variable: The derivatives of the state and the input by the moves.
            slack: The value of the slack variable.
            softness: The fraction of that by which the limits are widened at this time.

        Returns:
            The constraint, whose normal ends with the entry of the slack.
        """
        n_moving = len(by_variable)
        (value,) = signal(point)
        (gradient,) = signal.jacobian(point, columns=n_moving)
        is_linear = signal.tape.is_linear(range(n_moving))
        hard = _either_side(value, gradient @ by_variable, self.bounds[:, place], self.scales[place])
        if self._is_of_the_inputs_alone(signal, n_moving):
            softness *= _OF_THE_INPUTS_ALONE
        tolerance = _LINEAR_TOLERANCE if is_linear else _CURVED_TOLERANCE
        return Constraint(hard.violation - softness * slack, array([*hard.normal, -softness]), tolerance)

    def projected(
        self, u: Vector, last: Vector, input_limits: Vector, signals: Sequence[Traced], x: Vector, parameters: Vector
    ) -> Vector:
        """Bring an input within the limits that depend on nothing else.

        Args:
            u: The wanted input.
            last: That of the last sample.
            input_limits: The rows (low, high).
            signals: Each of the `signals` as a function of the state, the input and the measured parameters.
            x: The state.
            parameters: The measured parameters.

        Returns:
            It, moved onto the limits of any output of the inputs alone, and within its own and its slew limits.
        """
        low, high = input_limits
        n_moving = len(x) + len(u)
        u = np.clip(u, low, high)
        for signal, bounds in zip(signals, self.bounds.T, strict=True):
            for _ in range(_PROJECTIONS if self._is_of_the_inputs_alone(signal, n_moving) else 0):
                (value,) = signal(x, u, parameters)
                gradient = signal.jacobian(x, u, parameters, columns=n_moving)[0, len(x) :]
                direction = (high - low) ** 2 * gradient
                u = u - (value - np.clip(value, *bounds)) / np.maximum(gradient @ direction, LEAST_DIVISOR) * direction
        slewed = [slew_limited(*each) for each in zip(u, last, self.largest_moves, strict=True)]
        return np.clip(array(slewed), low, high)

    def _is_of_the_inputs_alone(self, signal: Traced, n_moving: int) -> bool:
        return not any(map(signal.tape.uses, range(n_moving - len(self.largest_moves))))


def _either_side(value: Value, gradient: Vector, limits: Sequence[Value] | Vector, scale: Value) -> Constraint:
    """One constraint for a lower and an upper limit, since only the nearer can be violated."""
    low, high = limits
    above = value - high
    below = low - value
    side = 2.0 * (above > below) - 1
    return Constraint(np.maximum(above, below) / scale, side * (gradient / scale), _LINEAR_TOLERANCE)
