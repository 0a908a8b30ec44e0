"""The equations that benchmark_fit.py fits to two public records."""

import numpy as np

_BRIM = 10.0  # V, of both tanks
_OVERFLOW_TIME = 4.0  # s
_DRY = 1e-9  # V, below which a tank counts as empty
_SLIP = 0.5  # rad/s, over which the dry friction changes its sign


def tanks(
    x: np.ndarray, u: np.ndarray, k1: float, k2: float, k3: float, k4: float, leak: float, splash: float, spill: float
) -> np.ndarray:
    """Two tanks in a cascade that overflow. Some of the pump's water and of the overflow reaches the lower one."""
    upper, lower = x
    upper_root = np.sqrt(np.clip(upper, _DRY, _BRIM))
    upper_overflow, lower_overflow = np.maximum(x - _BRIM, 0) / _OVERFLOW_TIME
    inflow = k2 * upper_root + spill * upper_overflow + splash * u[0]
    outflow = k3 * np.sqrt(np.maximum(lower, _DRY)) + leak * lower + lower_overflow
    return np.array([k4 * u[0] - k1 * upper_root - upper_overflow, inflow - outflow])


def disk(x: np.ndarray, u: np.ndarray, weight: float, viscous: float, dry: float, gain: float) -> np.ndarray:
    """A motor that turns a disk with a weight on its rim."""
    angle, speed = x
    return np.array([speed, gain * u[0] - weight * np.sin(angle) - viscous * speed - dry * np.tanh(speed / _SLIP)])
