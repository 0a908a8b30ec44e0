"""A filter on the set-points, so that a step does not drive the inputs into their limits."""

import numpy as np

from gym_lyapunov.schema import NotNegative, Positive, Strict
from gym_lyapunov.symbolic import Vector, array


class ReferenceFilter(Strict):
    """A first-order lag with a rate limit on each set-point. After a reset, it starts from where the plant is.

    Attributes:
        time: The time constant for each set-point, in seconds.
        rate: The fastest change of each filtered set-point, per second.
        at_take_over: Whether it starts from where the plant is at a bumpless transfer too.
    """

    time: tuple[NotNegative, ...]
    rate: tuple[Positive, ...]
    at_take_over: bool = False

    def __call__(self, filtered: Vector, target: Vector, dt: float) -> Vector:
        """The `filtered` set-points after one more sample of `dt` seconds towards `target`."""
        largest_move = dt * array(self.rate)
        move = dt / (dt + array(self.time)) * (target - filtered)
        return filtered + np.clip(move, -largest_move, largest_move)
