"""Pareto dominance and fronts: Definitions 1 to 3 of Kang and Bien, and two measures of a front. Larger is better."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_N_WEIGHTS = 4096  # over which a utility is averaged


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


def hypervolume(values: ArrayLike, reference: ArrayLike) -> float:
    """Measure the volume that lies above a reference point, and that some policy dominates.

    Args:
        values: Of shape (n_policies, n_objectives).
        reference: Of shape (n_objectives,). A policy that does not dominate it adds nothing.

    Returns:
        The volume, in the product of the objectives' units.

    Example:
        >>> from gym_lyapunov import hypervolume
        >>> hypervolume([[1, 3], [2, 1]], reference=[0, 0])
        4.0
    """
    import moocore  # `import gym_lyapunov` should not pay for it

    front = moocore.filter_dominated(np.array(values, dtype=np.float64), maximise=True)  # the others only cost time
    return float(moocore.hypervolume(front, ref=reference, maximise=True))


def expected_utility(values: ArrayLike) -> float:
    """Average the best weighted sum that any policy reaches, over all weights that are positive and add up to 1.

    Args:
        values: Of shape (n_policies, n_objectives).

    Returns:
        The mean over 4,096 evenly spread weights.

    Example:
        >>> from gym_lyapunov import expected_utility
        >>> round(expected_utility([[1, 0], [0, 1]]), 3)
        0.75
    """
    values = np.asarray(values, dtype=np.float64)
    return float((simplex_points(values.shape[1], _N_WEIGHTS) @ values.T).max(axis=1).mean())


def simplex_points(size: int, count: int) -> np.ndarray:
    """Spread points evenly over the weights that are positive and add up to 1.

    Args:
        size: The number of weights in a point, at least 2.
        count: The number of points, which is a power of two.

    Returns:
        The same points in every call, of shape (count, size).
    """
    from scipy.stats import qmc  # it is slow to load

    cuts = np.sort(qmc.Sobol(size - 1, rng=0).random(count), axis=1)  # the gaps between sorted uniforms are uniform
    return np.diff(cuts, prepend=0.0, append=1.0)
