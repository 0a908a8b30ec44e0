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
    final: np.ndarray  # the points after the run, as `repeat` gives them
    gradient: np.ndarray  # by each entry of each starting point


class Adjoint:
    """For a step whose outputs replace its first inputs, as in `repeat`. The other inputs are its parameters.

    With `straight_through`, the gradient takes rounding for the identity.
    """

    def __init__(self, step: Traced, straight_through: bool = False) -> None:
        self._carried = carried = step.n_out
        state = ca.SX.sym("state", carried)
        parameters = ca.SX.sym("parameters", step.n_in - carried)
        point = ca.vertcat(state, parameters)
        self._forward = Traced.of(point, ca.vertcat(step.function(point), state))

        # Going backwards, the costate is carried, and the slopes by the parameters add up.
        costate = ca.SX.sym("costate", carried)
        slopes = ca.SX.sym("slopes", parameters.numel())
        smooth = through_rounding(step.differentiable) if straight_through else step.differentiable
        pulled = ca.jtimes(smooth(point), point, costate, True)
        earlier = pulled + ca.vertcat(ca.SX(carried, 1), slopes)
        self._backward = Traced.of(ca.vertcat(costate, slopes, parameters, state), earlier)

    def __call__(self, points: np.ndarray, steps: int, weights: np.ndarray) -> Sensitivity:
        """The gradient of `weights @ the last outputs`. There is one row of weights for all points, or one for each."""
        carried = self._carried
        (count, size) = points.shape
        seeds = np.hstack([np.broadcast_to(weights, (count, carried)), np.zeros((count, size - carried))])
        if not (count and steps and carried):
            return Sensitivity(points.copy(), seeds)
        forward = self._forward.compiled(Roles(carried)).kernel_for(count, steps)
        backward = self._backward.compiled(Roles(size, fed=carried)).kernel(forward.optimised)  # with the same lanes
        runs = batch.to_blocks(forward, points)
        costates = batch.to_blocks(backward, np.hstack([seeds, points[:, carried:]]))

        def there_and_back(fraction: slice) -> Iterator[None]:
            blocks = len(runs[fraction])
            states = forward.zeros(blocks, steps, carried)
            nothing = forward.zeros(blocks, steps, 0)
            stretches = batch.stretches(backward, steps)
            for stretch in stretches:
                forward.run(runs[fraction], nothing[:, stretch], states[:, stretch])
                yield
            for stretch in reversed(stretches):  # within each, the kernel reads the states from the last backwards
                backward.run(costates[fraction], states[:, stretch], nothing[:, stretch])
                yield

        block_bytes = steps * runs[0, :carried].nbytes
        batch.share_out(backward, len(runs), steps, there_and_back, most=max(1, _HISTORY_BYTES // block_bytes))
        return Sensitivity(batch.to_rows(runs, count), batch.to_rows(costates, count)[:, :size])
