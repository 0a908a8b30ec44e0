"""The balanced disk margin (Seiler, Packard and Gahinet, 2020): how far gain and phase may change together.

With the sensitivity S at one input of the plant, the margin is `1 / max |S - 1/2|` over all frequencies. That maximum
is called the *disk peak* here, since it is what a tuner keeps low.
"""

import math

import numpy as np

from gym_lyapunov.symbolic import TINY


def disk_peak(sensitivity: np.ndarray) -> np.ndarray:
    """Find the disk peak, which is the largest `|S - 1/2|` over frequency.

    Args:
        sensitivity: The complex S, of shape (..., frequencies).

    Returns:
        The peaks, of shape (...).
    """
    return peak(np.abs(sensitivity - 0.5))


def disk_gain(height: float) -> float:
    """Convert a disk peak to the gain margin that it guarantees.

    Args:
        height: The disk peak.

    Returns:
        The change of gain either way, in dB. It is infinite for a peak of 1/2 or less.
    """
    return decibels((2 * height + 1) / (2 * height - 1)) if height > 0.5 else math.inf


def disk_phase(height: float) -> float:
    """Convert a disk peak to the phase margin that it guarantees.

    Args:
        height: The disk peak.

    Returns:
        The change of phase either way, in radians.
    """
    return 2 * math.atan2(1, 2 * height)


def peak_for_gain(gain: float) -> float:
    """Find the highest disk peak that guarantees a gain margin. This is the inverse of `disk_gain`.

    Args:
        gain: The margin in dB.

    Returns:
        The peak, which is infinite for a margin of 0.
    """
    factor = 10 ** (gain / 20)
    return (factor + 1) / (factor - 1) / 2 if factor > 1 else math.inf


def peak_for_phase(phase: float) -> float:
    """Find the highest disk peak that guarantees a phase margin. This is the inverse of `disk_phase`.

    Args:
        phase: The margin in radians.

    Returns:
        The peak, which is infinite for a margin of 0.
    """
    return 1 / math.tan(phase / 2) / 2 if phase else math.inf


def decibels(factor: float) -> float:
    """Convert a gain to decibels.

    Args:
        factor: A positive ratio of amplitudes.

    Returns:
        `20 log10(factor)`.
    """
    return 20 * math.log10(factor)


def peak(curve: np.ndarray) -> np.ndarray:
    """Estimate the maximum of a sampled curve, which may lie between the points of a coarse grid.

    Args:
        curve: Real values, of shape (..., points).

    Returns:
        The top of the parabola through the highest point and its neighbours, of shape (...). At an end of the grid, it
        is the highest point itself.
    """
    top = curve.argmax(axis=-1)[..., None]
    middle = top.clip(1, curve.shape[-1] - 2)
    before = np.take_along_axis(curve, middle - 1, -1)
    highest = np.take_along_axis(curve, middle, -1)
    after = np.take_along_axis(curve, middle + 1, -1)
    inner = (top > 0) & (top < curve.shape[-1] - 1)
    curvature = 2 * highest - before - after
    above = np.where(inner & (curvature > 0), (after - before) ** 2 / 8 / np.maximum(curvature, TINY), 0.0)
    return np.asarray(curve.max(axis=-1) + above[..., 0])
