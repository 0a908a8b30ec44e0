"""What a logged signal shows of its sensor: spikes, saturation, resolution and noise."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_MEDIAN_WINDOW = 7  # samples, so a spike may last for three
_USUAL_STEP = 0.9  # the quantile of the changes from sample to sample that counts as usual
_SPIKE_STEPS = 3  # such changes; for white noise alone that is seven standard deviations
_SPIKE_LEVELS = 2.5  # steps of the resolution
_SPIKE_FRACTION = 0.02  # of the range
_RARE = 0.1  # the fraction of the samples
_SATURATED_SAMPLES = 5
_ARRIVAL_FRACTION = 0.002  # of the range: a signal that meets its extreme more gently has only settled there
_OFF_THE_LEVELS = 0.2  # of a step. Loggers round the levels of a converter, so those are not quite even
_ON_THE_LEVELS = 0.9  # the fraction of the gaps between the values that must be whole steps
_DIFFERENCE_ORDER = 3  # which leaves little of a smooth signal
_KEPT_DIFFERENCES = 0.99  # the largest are where an input has stepped
_KEPT_VARIANCE = 0.925  # of a normal distribution that is cut off there


class Series(NamedTuple):
    """A signal as it was logged.

    Attributes:
        times: In seconds.
        values: One for each.
    """

    times: np.ndarray
    values: np.ndarray

    def where(self, kept: np.ndarray) -> "Series":
        """Select samples by booleans."""
        return Series(self.times[kept], self.values[kept])


def resolution_of(values: np.ndarray) -> float:
    """Find the step between a signal's levels, or 0 if it has none."""
    gaps = np.diff(np.unique(values))
    if len(gaps) < 2:
        return 0.0
    step = np.quantile(gaps, 0.25)
    multiples = gaps / step
    is_whole = np.abs(multiples - multiples.round()) < _OFF_THE_LEVELS
    single = is_whole & (multiples.round() == 1)
    return float(gaps[single].mean()) if is_whole.mean() >= _ON_THE_LEVELS and single.any() else 0.0


def sentinel_values(values: np.ndarray, factor: float) -> np.ndarray:
    """Mark a value such as 0 or -9999 that a logger wrote where it had no reading.

    It is rare, and lies further from all others than `factor` times their range.
    """
    marked = np.zeros(len(values), dtype=bool)
    for extreme in (values.min(), values.max()):
        is_extreme = values == extreme
        others = values[~is_extreme & ~marked]
        if len(others) and is_extreme.mean() <= _RARE and 0 < factor * np.ptp(others) < np.abs(others - extreme).min():
            marked |= is_extreme
    return marked


def spikes_in(values: np.ndarray) -> np.ndarray:
    """Mark the samples that lie much further from their neighbours' median than the signal ever moves in a sample."""
    padded = np.pad(values, _MEDIAN_WINDOW // 2, mode="reflect")
    medians = np.median(sliding_window_view(padded, _MEDIAN_WINDOW), axis=1)
    threshold = max(
        _SPIKE_STEPS * np.quantile(np.abs(np.diff(values)), _USUAL_STEP),
        _SPIKE_LEVELS * resolution_of(values),
        _SPIKE_FRACTION * np.ptp(medians),
    )
    is_a_turn = medians != values  # on a monotone stretch, however steep, each sample is its own median
    is_a_turn[[0, -1]] = np.abs(values[[0, -1]] - values[[1, -2]]) > _SPIKE_STEPS * np.abs(
        values[[1, -2]] - values[[2, -3]]
    )
    return np.asarray(is_a_turn & (np.abs(values - medians) > threshold))


def saturation_of(values: np.ndarray) -> tuple[float, float]:
    """Find the levels at which a sensor saturates: extremes that the signal runs into and then stays on exactly.

    Args:
        values: Without spikes.

    Returns:
        The lower and the upper level, each infinite if there is none.
    """
    least_arrival = max(_SPIKE_LEVELS * resolution_of(values), _ARRIVAL_FRACTION * np.ptp(values))
    windows = sliding_window_view(values, _SATURATED_SAMPLES + 2)

    def saturates_at(level: float) -> bool:
        stays = (windows[:, 2:] == level).all(axis=1)
        return bool((stays & (np.abs(windows[:, 1] - windows[:, 0]) > least_arrival) & (windows[:, 1] != level)).any())

    low = float(values.min())
    high = float(values.max())
    return low if saturates_at(low) else -math.inf, high if saturates_at(high) else math.inf


def white_noise_in(values: np.ndarray) -> float:
    """Estimate the standard deviation of the white noise in a signal, rounding included. A fast signal adds to it."""
    squares = np.sort(np.diff(values, _DIFFERENCE_ORDER) ** 2)
    kept = squares[: math.ceil(_KEPT_DIFFERENCES * len(squares))]
    return math.sqrt(kept.mean() / _KEPT_VARIANCE / math.comb(2 * _DIFFERENCE_ORDER, _DIFFERENCE_ORDER))
