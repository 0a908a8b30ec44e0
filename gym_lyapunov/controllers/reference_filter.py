"""A filter on the set-points, so that a step does not drive the inputs into their limits."""

import numpy as np

from gym_lyapunov.schema import NotNegative, Positive, Strict
from gym_lyapunov.symbolic import Vector, array


class ReferenceFilter(Strict):
    """Each target is followed through a first-order lag of `time` seconds, and no faster than `rate` per second.

    After a reset, it sets off from where the plant is. With `at_take_over`, it does so at a take-over too.
    """

    time: tuple[NotNegative, ...]
    rate: tuple[Positive, ...]
    at_take_over: bool = False

    def __call__(self, shaped: Vector, target: Vector, dt: float) -> Vector:
        most = dt * array(self.rate)
        return shaped + np.clip(dt / (dt + array(self.time)) * (target - shaped), -most, most)
