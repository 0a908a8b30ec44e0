"""Margins from the sensitivity S = 1 / (1 + L) of a stable loop. Frequencies are in radians per sample.

S is smooth where L has poles, so everything is read from S.
"""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.linear.disk_margin import disk_peak, peak
from gym_lyapunov.linear.systems import Feedback

LOWEST = 1e-6  # stands for 0, where an integrator has its pole
_BELOW_THE_RUN, _SLOW_POINTS = 0.1, 10  # a coarse grid has few points where a cycle lasts 60 runs or more
_COARSE_POINTS = 75
_FINE_POINTS = 1000
_LARGEST_TURN, _CONTROLLER_POLES = 2.0, 2  # radians of phase between two points; and poles beyond the plant's
_POINTS_PER_DELAY = 4  # each sample of delay turns the phase by pi over the whole range
_RINGING = 0.1  # a pole with less damping than this gets points of its own
_MOST_RINGING = 8
_AROUND_A_POLE = (0.96, 0.99, 1.0001, 1.01, 1.04)
_LARGEST_MOVE, _PARTS, _REFINEMENTS = 0.01, 8, 3  # of S between neighbours, as a share of its size if that is above 1
_MOST_REFINED = 1000  # gaps at a time
_NO_GAIN_LIMIT = 1e4  # a gain margin beyond this is rounding


class Figures(NamedTuple):
    """Each is infinite where nothing limits it."""

    gain_up: np.ndarray  # the factor by which the gain may rise
    gain_down: np.ndarray  # and fall
    phase: np.ndarray  # radians
    delay: np.ndarray  # samples
    sensitivity: np.ndarray  # the peak of |S|
    disk: np.ndarray  # the peak of |S - 1/2|


def sensitivity_peak(sensitivity: np.ndarray) -> np.ndarray:
    return peak(np.abs(sensitivity))


@np.errstate(all="ignore")
def figures(frequencies: np.ndarray, sensitivity: np.ndarray) -> Figures:
    """For frequencies along the last axis."""
    # A gain k puts a pole on the unit circle where k = S / (S - 1) is real, and S is real at both ends too.
    real = _where_zero(sensitivity.imag, sensitivity.real)
    real = np.concatenate([real, sensitivity.real[..., [0, -1]]], axis=-1)
    gains = real / (real - 1)
    up, down = (_least(np.where((each > 1) & (each < _NO_GAIN_LIMIT), each, np.nan)) for each in (gains, 1 / gains))

    # |L| is 1 where the real part of S is 1/2. The lag that turns L into -1 there is the phase of 1 - 1/S.
    half = sensitivity.real - 0.5
    lags = np.angle(1 - 1 / (0.5 + 1j * _where_zero(half, sensitivity.imag))) % (2 * np.pi)
    phase = _least(np.minimum(lags, 2 * np.pi - lags))
    delay = _least(lags / _where_zero(half, frequencies))
    return Figures(up, down, phase, delay, sensitivity_peak(sensitivity), disk_peak(sensitivity))


def coarse_grid(steps: int, poles: np.ndarray) -> np.ndarray:
    """Enough for a search, on runs of so many steps and a plant with these poles."""
    slow = _BELOW_THE_RUN / steps
    regular = np.r_[np.geomspace(LOWEST, slow, _SLOW_POINTS), np.geomspace(slow, np.pi, _COARSE_POINTS)]
    # With an estimator, the phase turns as fast as the plant has poles, and Nyquist's criterion must follow it.
    widest = _LARGEST_TURN / (len(poles) + _CONTROLLER_POLES)
    close = regular[: 1 + np.searchsorted(np.diff(regular[_SLOW_POINTS:]), widest) + _SLOW_POINTS]
    regular = np.r_[close, np.linspace(close[-1], np.pi, 1 + int(np.ceil((np.pi - close[-1]) / widest)))]
    return np.union1d(regular, _near_ringing(poles, _MOST_RINGING))


def fine_response(loop: Feedback, poles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies that are close enough to interpolate between, and S on them, for one loop with these poles."""
    even = np.linspace(LOWEST, np.pi, _POINTS_PER_DELAY * loop.n_delays)
    frequencies = np.unique(np.r_[np.geomspace(LOWEST, np.pi, _FINE_POINTS), even, _near_ringing(poles, len(poles))])
    sensitivity = loop.sensitivities(frequencies)
    for _ in range(_REFINEMENTS):
        moves = (np.abs(np.diff(sensitivity)) / np.maximum(np.abs(sensitivity[:, 1:]), 1)).max(axis=0)
        gaps = np.argsort(-moves)[: min(_MOST_REFINED, int((moves > _LARGEST_MOVE).sum()))]
        if not len(gaps):
            break
        more = np.linspace(frequencies[gaps], frequencies[gaps + 1], _PARTS + 1)[1:-1].ravel()
        frequencies, order = np.unique(np.r_[frequencies, more], return_index=True)
        sensitivity = np.hstack([sensitivity, loop.sensitivities(more)])[:, order]
    return frequencies, sensitivity


def _near_ringing(poles: np.ndarray, most: int) -> np.ndarray:
    """Frequencies around the least damped of these poles."""
    exponents = np.log(poles[poles.imag > 0])
    damping = np.abs(exponents.real) / np.abs(exponents)
    chosen = np.argsort(damping)[: min(most, int((damping < _RINGING).sum()))]
    return np.asarray(np.outer(exponents[chosen].imag, _AROUND_A_POLE).ravel().clip(LOWEST, np.pi))


def _where_zero(curve: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each gap between frequencies, `values` where `curve` changes sign in it, or NaN."""
    before = curve[..., :-1]
    after = curve[..., 1:]
    between = values[..., :-1] + np.diff(values) * before / (before - after)
    return np.where((before > 0) != (after > 0), between, np.nan)


def _least(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.where(np.isnan(values), np.inf, values).min(axis=-1))
