"""Pareto dominance and fronts: Definitions 1 to 3 of Kang and Bien. Larger is better."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def dominates(a: ArrayLike, b: ArrayLike) -> Any:
    """Whether a is at least b in every objective and above it in one. The objectives lie along the last axis."""
    a = np.asarray(a)
    b = np.asarray(b)
    return (a >= b).all(axis=-1) & (a > b).any(axis=-1)


def pareto_front(values: ArrayLike) -> np.ndarray:
    """The indices of the policies that no other dominates.

    `values` is (policies, objectives), or (policies, states, objectives) for value functions; there a policy is
    dominated only by one that dominates it in every state.
    """
    values = np.asarray(values, dtype=np.float64)
    beaten = [dominates(values, one).reshape(len(values), -1).all(axis=1).any() for one in values]
    return np.flatnonzero(np.logical_not(beaten))
