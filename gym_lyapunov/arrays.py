"""Small array operations that several layers need."""

import math

import numpy as np


def unbounded(count: int) -> np.ndarray:
    """Make limits that do not bound anything.

    Args:
        count: The number of signals.

    Returns:
        The rows (low, high) of shape (2, count), filled with -inf and inf.
    """
    return np.outer([-np.inf, np.inf], np.ones(count))


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """Take evenly spaced rows of an array, starting with the first.

    Args:
        rows: An array with at least one row.
        most: The largest number of rows to keep.

    Returns:
        A view of every k-th row, for the least k that leaves at most `most`.
    """
    return rows[:: math.ceil(len(rows) / most)]


def stretched(uniforms: np.ndarray, on_the_ends: float) -> np.ndarray:
    """Stretch uniform draws beyond [0, 1] and clip them, so that some land exactly on 0 and 1.

    Args:
        uniforms: Draws from [0, 1], of any shape.
        on_the_ends: The fraction of the draws that is to land on the ends, half on each. It must be below 1.

    Returns:
        Values in [0, 1], of the same shape.
    """
    return np.clip((uniforms - on_the_ends / 2) / (1 - on_the_ends), 0.0, 1.0)


def between(fractions: np.ndarray | float, ends: tuple[float, float]) -> np.ndarray:
    """Map the unit interval onto a range: on a logarithmic scale if its ends have the same sign, and else evenly.

    Args:
        fractions: Each from 0 to 1.
        ends: The values at 0 and at 1.

    Returns:
        The values, in the shape of `fractions`.
    """
    low, high = ends
    return np.asarray(low * (high / low) ** fractions if low * high > 0 else low + (high - low) * fractions)
