"""Linear interpolation as a weighted sum, since a traced function cannot index a table."""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.symbolic.scalars import Value, Vector, array


def interpolation_weights(points: np.ndarray, value: Value) -> Vector:
    """Find the weights that interpolate a table linearly between its points, and hold it constant beyond them.

    Args:
        points: The table's rising breakpoints, of shape (n,).
        value: Where to interpolate, in the unit of `points`.

    Returns:
        The weight of each entry, of shape (n,). They sum to 1.
    """
    return weights_from(np.clip((value - points[:-1]) / np.diff(points), 0.0, 1.0))


def weights_from(passed: Sequence[Value] | Vector) -> Vector:
    """Turn the progress through each interval of a table into interpolation weights.

    Args:
        passed: For each of the n - 1 intervals, the fraction of it that lies below the value, from 0 to 1.

    Returns:
        The weight of each entry, of shape (n,).
    """
    return array([1.0, *passed]) - array([*passed, 0.0])
