"""Linear interpolation that can be traced, and so cannot index."""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.symbolic.scalars import Value, Vector, array


def interpolation_weights(points: np.ndarray, value: Value) -> Vector:
    """With these, a table is linear between its rising `points`, and constant beyond."""
    return weights_from(np.clip((value - points[:-1]) / np.diff(points), 0.0, 1.0))


def weights_from(passed: Sequence[Value] | Vector) -> Vector:
    """The weights of a table's entries, given how far the way from each to the next has been `passed`, from 0 to 1."""
    return array([1.0, *passed]) - array([*passed, 0.0])
