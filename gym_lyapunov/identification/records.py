"""Records: stretches of a log on an even grid of times, which is what models are fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gym_lyapunov.identification.sensor_traits import Series

_NEAREST_SAMPLE = 0.75  # of the grid's step: a time that is further than this from every sample is a gap
_COVERED_FRACTION = 0.6  # of an output's range


@dataclass(frozen=True, eq=False)
class Record:
    """A stretch of a log.

    Attributes:
        number: It tells this record, and any excerpt of it, from the others.
        log: The number of its log. A long gap cuts a log into several records.
        start: The time of its first row, in the log's own seconds.
        dt: The seconds from row to row.
        u: Each input's mean from each row to the next, of shape (rows, inputs).
        y: The outputs, of shape (rows, outputs). A gap is NaN.
        samples: Each output as it was logged, but for spikes.
        saturation: The rows (low, high) at which the sensors saturate, of shape (2, outputs).
        first_input: The inputs as they were first logged.
        is_a_step: Whether the inputs are constant while an output moves, so that they must have stepped just before.
    """

    number: int
    log: int
    start: float
    dt: float
    u: np.ndarray
    y: np.ndarray
    samples: tuple[Series, ...]
    saturation: np.ndarray
    first_input: np.ndarray
    is_a_step: bool = False

    def __len__(self) -> int:
        return len(self.u)

    @property
    def times(self) -> np.ndarray:
        """Those of the rows."""
        return np.asarray(self.start + self.dt * np.arange(len(self)))

    @property
    def input_before(self) -> np.ndarray:
        """What the inputs are taken to have been before the first row."""
        return np.zeros_like(self.first_input) if self.is_a_step else self.first_input

    @property
    def first_output(self) -> np.ndarray:
        """The first logged value of each output."""
        return np.array([each.values[0] for each in self.samples])

    def head(self, rows: int) -> "Record":
        """Take its first rows."""
        return replace(self, u=self.u[:rows], y=self.y[:rows])

    def errors(self, predicted: np.ndarray, output: int) -> np.ndarray:
        """Compare a prediction with the logged samples themselves.

        Args:
            predicted: Of shape (rows,).
            output: The index of the output.

        Returns:
            Each sample minus what the sensor would have read.
        """
        times, values = self.samples[output]
        return np.asarray(values - np.interp(times, self.times, predicted).clip(*self.saturation[:, output]))


def on_the_grid(
    inputs: Sequence[Series], outputs: Sequence[Series], times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Resample signals. An input is held from each of its samples to the next.

    Args:
        inputs: As they were logged.
        outputs: Likewise.
        times: The even grid.

    Returns:
        `u` and `y` of a `Record`.
    """
    dt = times[1] - times[0]
    u = np.column_stack([_held_means(each, np.append(times, times[-1] + dt)) for each in inputs])
    y = np.column_stack([_resampled(each, times) for each in outputs])
    return u, y


def _held_means(series: Series, edges: np.ndarray) -> np.ndarray:
    first = series.values[0]
    times = np.r_[min(edges[0], series.times[0]), series.times[1:], max(edges[-1], series.times[-1])]
    integral = np.r_[0.0, np.cumsum((series.values - first) * np.diff(times))]
    return np.asarray(first + np.diff(np.interp(edges, times, integral)) / np.diff(edges))


def _resampled(series: Series, times: np.ndarray) -> np.ndarray:
    """Interpolated or, where the log is several times as fine as the grid, averaged about each time."""
    dt = times[1] - times[0]
    rows = np.rint((series.times - times[0]) / dt).astype(int).clip(0, len(times) - 1)
    counts = np.bincount(rows, minlength=len(times))
    filled = counts > 0
    mean_times, means = (np.bincount(rows, each, len(times))[filled] / counts[filled] for each in series)
    following = np.searchsorted(series.times, times).clip(1, len(series.times) - 1)
    distance = np.minimum(*(np.abs(series.times[following - back] - times) for back in (0, 1)))
    return np.where(distance <= _NEAREST_SAMPLE * dt, np.interp(times, mean_times, means), np.nan)


def excerpts(records: Sequence[Record], rows: int) -> list[Record]:
    """Shorten records for a first search.

    Args:
        records: The records.
        rows: About how many to keep of all together. More are kept where the outputs have not yet moved much by then.

    Returns:
        Their beginnings.
    """
    shortened = []
    for record in records:
        covered = np.fmax.accumulate(record.y) - np.fmin.accumulate(record.y)
        has_moved = (covered >= _COVERED_FRACTION * covered[-1]).all(axis=1)
        shortened.append(record.head(max(math.ceil(rows / len(records)), 2 * int(has_moved.argmax()))))
    return shortened


def extents(records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
    """Find the rows (low, high) of the inputs, those before each record included, and then those of the outputs."""
    u = np.vstack([each for record in records for each in (record.u, record.first_input, record.input_before)])
    y = np.vstack([record.y for record in records])
    return np.array([u.min(axis=0), u.max(axis=0)]), np.array([np.nanmin(y, axis=0), np.nanmax(y, axis=0)])
