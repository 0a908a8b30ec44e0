"""Linear interpolation that can be traced, and so cannot index."""

import numpy as np

from gym_lyapunov.symbolic.scalars import Value, Vector, array


def interpolation_weights(points: np.ndarray, value: Value) -> Vector:
    """With these, a table is linear between its rising `points`, and constant beyond."""
    passed = np.clip((value - points[:-1]) / np.diff(points), 0.0, 1.0)
    return array([1.0, *passed]) - array([*passed, 0.0])
