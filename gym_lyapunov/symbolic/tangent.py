"""Forward-mode derivatives of a whole run, with a direction in each lane."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.symbolic.repetition import record
from gym_lyapunov.symbolic.tracing import Traced


class Differentiated(NamedTuple):
    """What a run recorded, and its derivatives.

    Attributes:
        values: Of shape (steps, recorded).
        jacobian: Of shape (steps, recorded, entries).
    """

    values: np.ndarray
    jacobian: np.ndarray


class Tangent:
    """The sensitivity equations of an iterated step. They suit a run with many more results than unknowns.

    Args:
        step: Its outputs, except the recorded ones, replace its first inputs. The other inputs are its parameters.
        recorded: How many of the last outputs are kept.
    """

    def __init__(self, step: Traced, recorded: int) -> None:
        self._recorded = recorded
        self._carried = carried = step.n_out - recorded
        point = ca.SX.sym("point", step.n_in)
        direction = ca.SX.sym("direction", step.n_in)
        result = step.function(point)
        change = ca.jtimes(step.differentiable(point), point, direction)
        arguments = ca.vertcat(point[:carried], direction[:carried], point[carried:], direction[carried:])
        results = ca.vertcat(result[:carried], change[:carried], result[carried:], change[carried:])
        self._step = Traced.of(arguments, results)

    def __call__(self, point: np.ndarray, steps: int, entries: np.ndarray) -> Differentiated:
        """Run from one point.

        Args:
            point: The initial state and the parameters, of shape (n_in,).
            steps: The number of iterations.
            entries: The places in `point` by which to differentiate. There must be at least one.

        Returns:
            What was recorded, and its derivatives.
        """
        carried = self._carried
        points = np.tile(point, (len(entries), 1))
        directions = np.eye(len(point))[entries]
        lanes = np.hstack([points[:, :carried], directions[:, :carried], points[:, carried:], directions[:, carried:]])
        history = record(self._step, lanes, steps, 2 * self._recorded)
        return Differentiated(history[0, :, : self._recorded], np.moveaxis(history[..., self._recorded :], 0, -1))
