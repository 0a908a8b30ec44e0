"""The balanced disk margin (Seiler, Packard and Gahinet, 2020): how far gain and phase may change together.

With the sensitivity S at one input of the plant, the margin is 1 / max |S - 1/2| over all frequencies. That maximum
is called the *disk peak* here, since it is what a tuner keeps low.
"""

import math

import numpy as np

from gym_lyapunov.symbolic import TINY


def disk_peak(sensitivity: np.ndarray) -> np.ndarray:
    """The peak of |S - 1/2|, from the complex `sensitivity` S with frequencies along its last axis."""
    return peak(np.abs(sensitivity - 0.5))


def disk_gain(height: float) -> float:
    """The change of gain either way, in dB, that a loop with a disk peak of this `height` is sure to stand."""
    return decibels((2 * height + 1) / (2 * height - 1)) if height > 0.5 else math.inf


def disk_phase(height: float) -> float:
    """The change of phase either way, in radians, that a loop with a disk peak of this `height` is sure to stand."""
    return 2 * math.atan2(1, 2 * height)


def peak_for_gain(gain: float) -> float:
    """The highest disk peak that covers a change of `gain` dB. It is the inverse of `disk_gain`."""
    factor = 10 ** (gain / 20)
    return (factor + 1) / (factor - 1) / 2 if factor > 1 else math.inf


def peak_for_phase(phase: float) -> float:
    """The highest disk peak that covers a change of `phase` radians. It is the inverse of `disk_phase`."""
    return 1 / math.tan(phase / 2) / 2 if phase else math.inf


def decibels(factor: float) -> float:
    """A `factor` on a gain, in dB."""
    return 20 * math.log10(factor)


def peak(curve: np.ndarray) -> np.ndarray:
    """The top of the parabola through the highest point and its neighbours, which a coarse grid would miss."""
    top = curve.argmax(axis=-1)[..., None]
    before, highest, after = (
        np.take_along_axis(curve, top.clip(1, curve.shape[-1] - 2) + side, -1) for side in (-1, 0, 1)
    )
    inner = (top > 0) & (top < curve.shape[-1] - 1)
    bend = 2 * highest - before - after
    above = np.where(inner & (bend > 0), (after - before) ** 2 / 8 / np.maximum(bend, TINY), 0.0)
    return np.asarray(curve.max(axis=-1) + above[..., 0])
