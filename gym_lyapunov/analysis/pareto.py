"""Pareto dominance and fronts: Definitions 1 to 3 of Kang and Bien. Larger is better."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def dominates(a: ArrayLike, b: ArrayLike) -> Any:
    """Test whether `a` Pareto-dominates `b`: it is at least as large in every objective, and larger in one.

    Args:
        a: Values of shape (..., n_objectives).
        b: Values whose shape broadcasts with that of `a`.

    Returns:
        Booleans of the broadcast shape, without its last axis.

    Example:
        >>> from gym_lyapunov import dominates
        >>> bool(dominates([0.9, 0.5], [0.8, 0.5])), bool(dominates([0.9, 0.4], [0.8, 0.5]))
        (True, False)
    """
    a = np.asarray(a)
    b = np.asarray(b)
    return (a >= b).all(axis=-1) & (a > b).any(axis=-1)


def pareto_front(values: ArrayLike) -> np.ndarray:
    """Find the policies that no other one dominates. Larger values are better.

    Args:
        values: Of shape (n_policies, n_objectives), or (n_policies, n_states, n_objectives) for value functions. A
            value function is dominated only by one that dominates it in every state.

    Returns:
        The indices of those policies, in rising order.

    Example:
        >>> from gym_lyapunov import pareto_front
        >>> pareto_front([[1.0, 0.2], [0.5, 0.5], [0.4, 0.4]]).tolist()
        [0, 1]
    """
    values = np.asarray(values, dtype=np.float64)
    dominated = [dominates(values, one).reshape(len(values), -1).all(axis=1).any() for one in values]
    return np.flatnonzero(np.logical_not(dominated))
