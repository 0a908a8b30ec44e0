"""Reverse-mode gradients of a whole run, from CasADi's adjoint of one step."""

from collections.abc import Iterator
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.symbolic.native import batch
from gym_lyapunov.symbolic.native.plan import Roles
from gym_lyapunov.symbolic.rewriting import through_rounding
from gym_lyapunov.symbolic.tracing import Traced

_HISTORY_BYTES = 2**20  # for each thread at a time, so that the backward pass finds the states in the cache


class Sensitivity(NamedTuple):
    """The end of some runs, and the gradient of a weighted sum of that end.

    Attributes:
        final: The points after the last step, as `repeat` gives them, of shape (n_points, n_in).
        gradient: The gradient by each entry of each initial point, of the same shape.
    """

    final: np.ndarray
    gradient: np.ndarray


class Adjoint:
    """Backpropagation through time for an iterated step.

    Args:
        step: Its outputs replace its first inputs, as in `repeat`. The other inputs are its parameters.
        straight_through: Whether the gradient treats rounding down as the identity.
    """

    def __init__(self, step: Traced, straight_through: bool = False) -> None:
        carried = step.n_out
        self._carried = carried
        state = ca.SX.sym("state", carried)
        parameters = ca.SX.sym("parameters", step.n_in - carried)
        point = ca.vertcat(state, parameters)
        self._forward = Traced.of(point, ca.vertcat(step.function(point), state))

        # Going backwards, the costate is carried, and the derivatives by the parameters add up.
        costate = ca.SX.sym("costate", carried)
        gradient = ca.SX.sym("gradient", parameters.numel())
        smooth = through_rounding(step.differentiable) if straight_through else step.differentiable
        pulled_back = ca.jtimes(smooth(point), point, costate, True)
        earlier = pulled_back + ca.vertcat(ca.SX(carried, 1), gradient)
        self._backward = Traced.of(ca.vertcat(costate, gradient, parameters, state), earlier)

    def __call__(self, points: np.ndarray, steps: int, weights: np.ndarray) -> Sensitivity:
        """Run forwards and then backwards, for the gradient of `weights @ final outputs`.

        Args:
            points: The initial states and the parameters, of shape (n_points, n_in).
            steps: The number of iterations.
            weights: Of shape (n_out,), or (n_points, n_out) for a row for each point.

        Returns:
            The final points, and the gradient for each.
        """
        carried = self._carried
        count, size = points.shape
        seeds = np.hstack([np.broadcast_to(weights, (count, carried)), np.zeros((count, size - carried))])
        if not (count and steps and carried):
            return Sensitivity(points.copy(), seeds)
        backward = self._backward.compiled(Roles(size, fed=carried)).kernel_for(count, steps)
        forward = self._forward.compiled(Roles(carried)).kernel(backward.lanes, backward.optimised)
        runs = batch.to_blocks(forward, points)
        costates = batch.to_blocks(backward, np.hstack([seeds, points[:, carried:]]))

        def forward_then_backward(chunk: slice) -> Iterator[None]:
            blocks = len(runs[chunk])
            states = forward.zeros(blocks, steps, carried)
            nothing = forward.zeros(blocks, steps, 0)
            segments = batch.segments(backward, steps)
            for segment in segments:
                forward.run(runs[chunk], nothing[:, segment], states[:, segment])
                yield
            for segment in reversed(segments):  # within each, the kernel reads the states from the last backwards
                backward.run(costates[chunk], states[:, segment], nothing[:, segment])
                yield

        block_bytes = steps * runs[0, :carried].nbytes
        most_blocks = max(1, _HISTORY_BYTES // block_bytes)
        batch.distribute(backward, len(runs), steps, forward_then_backward, most_blocks)
        return Sensitivity(batch.to_rows(runs, count), batch.to_rows(costates, count)[:, :size])
