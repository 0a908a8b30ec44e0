"""Small idioms on arrays that several layers need."""

import math

import numpy as np


def unbounded(count: int) -> np.ndarray:
    """The rows (low, high) of so many entries that have no limits."""
    return np.outer([-np.inf, np.inf], np.ones(count))


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced rows, from the first on, and at most so many."""
    return rows[:: math.ceil(len(rows) / most)]


def stretched(uniforms: np.ndarray, on_the_ends: float) -> np.ndarray:
    """Beyond the range from 0 to 1 and clipped, so that this fraction of the draws lands on its ends."""
    return np.clip((uniforms - on_the_ends / 2) / (1 - on_the_ends), 0.0, 1.0)
