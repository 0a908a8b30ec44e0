"""Margins from the sensitivity S = 1 / (1 + L) of a stable loop. Frequencies are in radians per sample.

S is smooth where L has poles, so everything is read from S.
"""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.linear.disk_margin import disk_peak, peak
from gym_lyapunov.linear.systems import Feedback

LOWEST = 1e-6  # stands for 0, where an integrator has its pole
_SLOW_RADIANS_PER_RUN = 0.1  # a frequency below this is slow: one cycle lasts 60 runs or more
_SLOW_POINTS = 10  # of a coarse grid, at the slow frequencies
_COARSE_POINTS = 75  # of a coarse grid, above those
_FINE_POINTS = 1000
_LARGEST_PHASE_STEP = 2.0  # radians between two points of a coarse grid
_CONTROLLER_POLES = 2  # that a loop is taken to have beyond the plant's
_POINTS_PER_DELAY = 4  # each sample of delay turns the phase by pi over the whole range
_RESONANT_DAMPING = 0.1  # a pole with a lower damping ratio gets points of its own
_MOST_RESONANCES = 8  # in a coarse grid
_AROUND_A_POLE = (0.96, 0.99, 1.0001, 1.01, 1.04)  # multiples of its frequency
_LARGEST_CHANGE = 0.01  # of S between neighbours, relative to its magnitude where that is above 1
_PARTS = 8  # into which a gap with a larger change is cut
_REFINEMENTS = 3  # rounds of such cuts
_MOST_REFINED = 1000  # gaps in one round
_NO_GAIN_LIMIT = 1e4  # a gain margin beyond this is rounding


class ClassicalMargins(NamedTuple):
    """The stability margins and sensitivity peaks of a loop. A margin is infinite where nothing limits it.

    Attributes:
        gain_up: The factor by which the gain may rise.
        gain_down: The factor by which it may fall, which is above 1 too.
        phase: The phase margin in radians.
        delay: The delay margin in samples.
        sensitivity: The peak of `|S|`.
        disk: The peak of `|S - 1/2|`, which is the inverse of the disk margin.
    """

    gain_up: np.ndarray
    gain_down: np.ndarray
    phase: np.ndarray
    delay: np.ndarray
    sensitivity: np.ndarray
    disk: np.ndarray


def sensitivity_peak(sensitivity: np.ndarray) -> np.ndarray:
    """Find the peak sensitivity, which is the largest `|S|` over frequency.

    Args:
        sensitivity: The complex S, of shape (..., frequencies).

    Returns:
        The peaks, of shape (...).
    """
    return peak(np.abs(sensitivity))


@np.errstate(all="ignore")
def figures(frequencies: np.ndarray, sensitivity: np.ndarray) -> ClassicalMargins:
    """Read the margins of a stable loop from its sensitivity.

    Args:
        frequencies: Rising from near 0 to pi, in radians per sample, and close enough to interpolate between.
        sensitivity: The complex S on them, of shape (..., frequencies).

    Returns:
        The margins and peaks, each of shape (...).
    """
    # A gain k puts a pole on the unit circle where k = S / (S - 1) is real, and S is real at both ends too.
    real = _where_zero(sensitivity.imag, sensitivity.real)
    real = np.concatenate([real, sensitivity.real[..., [0, -1]]], axis=-1)
    gains = real / (real - 1)
    up = _gain_margin(gains)
    down = _gain_margin(1 / gains)

    # |L| is 1 where the real part of S is 1/2. The lag that turns L into -1 there is the phase of 1 - 1/S.
    half = sensitivity.real - 0.5
    at_crossover = 0.5 + 1j * _where_zero(half, sensitivity.imag)
    lags = np.angle(1 - 1 / at_crossover) % (2 * np.pi)
    phase = _least(np.minimum(lags, 2 * np.pi - lags))
    delay = _least(lags / _where_zero(half, frequencies))
    return ClassicalMargins(up, down, phase, delay, sensitivity_peak(sensitivity), disk_peak(sensitivity))


def coarse_grid(steps: int, poles: np.ndarray) -> np.ndarray:
    """Choose few frequencies, which are enough to judge margins while tuning.

    Args:
        steps: The length of a run in samples. Frequencies that are slow against it get few points.
        poles: The poles of the sampled plant. Lightly damped ones get points of their own.

    Returns:
        Rising frequencies from `LOWEST` to pi, in radians per sample.
    """
    slow = _SLOW_RADIANS_PER_RUN / steps
    regular = np.r_[np.geomspace(LOWEST, slow, _SLOW_POINTS), np.geomspace(slow, np.pi, _COARSE_POINTS)]
    # With an estimator, the phase turns as fast as the plant has poles, and Nyquist's criterion must follow it.
    widest = _LARGEST_PHASE_STEP / (len(poles) + _CONTROLLER_POLES)
    n_logarithmic = 1 + np.searchsorted(np.diff(regular[_SLOW_POINTS:]), widest) + _SLOW_POINTS
    logarithmic = regular[:n_logarithmic]
    n_linear = 1 + int(np.ceil((np.pi - logarithmic[-1]) / widest))
    regular = np.r_[logarithmic, np.linspace(logarithmic[-1], np.pi, n_linear)]
    return np.union1d(regular, _near_resonances(poles, _MOST_RESONANCES))


def fine_response(loop: Feedback, poles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the sensitivity of one loop, on frequencies that are close enough to interpolate between.

    Args:
        loop: One plant under one controller, without batch axes.
        poles: Its closed-loop poles. Lightly damped ones get points of their own.

    Returns:
        The rising frequencies in radians per sample, and S at each input, of shape (inputs, frequencies).
    """
    even = np.linspace(LOWEST, np.pi, _POINTS_PER_DELAY * loop.n_delays)
    logarithmic = np.geomspace(LOWEST, np.pi, _FINE_POINTS)
    frequencies = np.unique(np.r_[logarithmic, even, _near_resonances(poles, len(poles))])
    sensitivity = loop.sensitivities(frequencies)
    for _ in range(_REFINEMENTS):
        changes = (np.abs(np.diff(sensitivity)) / np.maximum(np.abs(sensitivity[:, 1:]), 1)).max(axis=0)
        gaps = np.argsort(-changes)[: min(_MOST_REFINED, int((changes > _LARGEST_CHANGE).sum()))]
        if not len(gaps):
            break
        more = np.linspace(frequencies[gaps], frequencies[gaps + 1], _PARTS + 1)[1:-1].ravel()
        frequencies, order = np.unique(np.r_[frequencies, more], return_index=True)
        sensitivity = np.hstack([sensitivity, loop.sensitivities(more)])[:, order]
    return frequencies, sensitivity


def _near_resonances(poles: np.ndarray, most: int) -> np.ndarray:
    """Frequencies around the least damped of these poles."""
    exponents = np.log(poles[poles.imag > 0])
    damping = np.abs(exponents.real) / np.abs(exponents)
    chosen = np.argsort(damping)[: min(most, int((damping < _RESONANT_DAMPING).sum()))]
    return np.asarray(np.outer(exponents[chosen].imag, _AROUND_A_POLE).ravel().clip(LOWEST, np.pi))


def _where_zero(curve: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each gap between frequencies, `values` where `curve` changes sign in it, or NaN."""
    before = curve[..., :-1]
    after = curve[..., 1:]
    between = values[..., :-1] + np.diff(values) * before / (before - after)
    return np.where((before > 0) != (after > 0), between, np.nan)


def _gain_margin(factors: np.ndarray) -> np.ndarray:
    """The least of the destabilising factors that lie above 1, or infinity."""
    return _least(np.where((factors > 1) & (factors < _NO_GAIN_LIMIT), factors, np.nan))


def _least(values: np.ndarray) -> np.ndarray:
    """The minimum over the last axis without the NaNs, or infinity if all are NaN."""
    return np.asarray(np.where(np.isnan(values), np.inf, values).min(axis=-1))
