"""The pictures of a fit: the model against the data, its residuals, and the ranges."""

from pathlib import PurePath

import numpy as np
from matplotlib.axes import Axes

from gym_lyapunov.identification.choice import Identified
from gym_lyapunov.identification.experiment import LoggedSignal
from gym_lyapunov.identification.records import Record
from gym_lyapunov.report.result import Picture
from gym_lyapunov.report.style import BAD, GOOD, legend, panels, picture, styled

_MOST_LOGS = 4  # of which up to half are tests
_MOST_POINTS = 1500  # of a line
_LONGEST_TITLE = 30  # characters
_SHOWN_LAGS = 0.15  # of the rows
_MOST_LAGS = 300
_CONFIDENCE = 2.58  # standard deviations, for 99%
_DATA = "#999999"
_MODEL = "#2a6fb0"
_INPUT = "#d9822b"


@styled()
def fit_pictures(found: Identified) -> list[Picture]:
    """Draw the three pictures of a fit."""
    return [_responses(found), _residuals(found), *([_ranges(found)] if found.ranges else [])]


def _label(signal: LoggedSignal) -> str:
    return f"{signal.name} ({signal.unit})" if signal.unit else signal.name


def _extremes(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A long line is drawn by the lowest and the highest point of each stretch, so that no peak is lost."""
    length = len(values) // (_MOST_POINTS // 2)
    if length < 2:
        return times, values
    stretches = values[: len(values) // length * length].reshape(-1, length)
    places = np.sort([stretches.argmin(axis=1), stretches.argmax(axis=1)], axis=0) + length * np.arange(len(stretches))
    return times[places.T.ravel()], values[places.T.ravel()]


def _responses(found: Identified) -> Picture:
    experiment = found.experiment
    tests = list(dict.fromkeys(record.log for record in experiment.tests))[: _MOST_LOGS // 2]
    logs = [*list(dict.fromkeys(record.log for record in experiment.records))[: _MOST_LOGS - len(tests)], *tests]
    n_outputs = len(experiment.outputs)
    heights = [2] * n_outputs + [1] * len(experiment.inputs)
    figure, grid = panels(
        len(heights), len(logs), 1.15 * np.mean(heights), sharex="col", sharey="row", height_ratios=heights
    )
    entries = {}
    for log, column in zip(logs, grid.T, strict=True):
        name = PurePath(experiment.labels[log]).name
        name = name if len(name) <= _LONGEST_TITLE else "\N{HORIZONTAL ELLIPSIS}" + name[1 - _LONGEST_TITLE :]
        column[0].set_title(f"{name}\n{'test' if log in tests else 'fitted'}")
        column[-1].set_xlabel("time (s)")
        for record in (each for each in found.simulated if each.log == log):
            for output, axes in enumerate(column[:n_outputs]):
                (entries["logged"],) = axes.plot(*_extremes(*record.samples[output]), color=_DATA, lw=1)
                simulated = found.simulated[record][:, output].clip(*record.saturation[:, output])
                (entries["model"],) = axes.plot(*_extremes(record.times, simulated), color=_MODEL, lw=1.2)
            for source, axes in enumerate(column[n_outputs:]):
                times = np.r_[record.start, record.times]
                u = np.r_[record.input_before[source], record.u[:, source]]
                axes.step(*_extremes(times, u), where="post", color=_INPUT, lw=1)
    for signal, axes in zip((*experiment.outputs, *experiment.inputs), grid[:, 0], strict=True):
        axes.set_ylabel(_label(signal), wrap=True)
    legend(figure, entries)
    caption = "The model is driven by the logged inputs, from each record's first state."
    if len(logs) < len(experiment.labels):
        caption += f" {len(logs)} of the {len(experiment.labels)} logs are shown."
    return picture("The model against the data", caption, figure)


def _residuals(found: Identified) -> Picture:
    experiment = found.experiment
    figure, grid = panels(len(experiment.outputs), 2, 1.9, width_ratios=[2, 1])
    for output, (signal, (over_time, by_lag)) in enumerate(zip(experiment.outputs, grid, strict=True)):
        elapsed = 0.0
        for record in experiment.records:
            errors = record.errors(found.simulated[record][:, output], output)
            times = record.samples[output].times - record.start + elapsed
            over_time.plot(*_extremes(times, errors), color=_MODEL, lw=0.7)
            elapsed += len(record) * record.dt
        over_time.set_ylabel(_label(signal), wrap=True)
        _autocorrelation(by_lag, found, max(experiment.records, key=len), output)
    grid[-1, 0].set_xlabel("time (s)" if len(experiment.records) == 1 else "time (s), with the records end to end")
    grid[-1, 1].set_xlabel("lag (s)")
    caption = (
        "The data minus the model. The autocorrelation of white noise would stay within the green band. "
        "The ranges allow for residuals that are not white."
    )
    return picture("Residuals", caption, figure)


def _autocorrelation(axes: Axes, found: Identified, record: Record, output: int) -> None:
    errors = np.nan_to_num(record.y[:, output] - found.simulated[record][:, output].clip(*record.saturation[:, output]))
    products = np.fft.irfft(np.abs(np.fft.rfft(errors, 2 * len(errors))) ** 2)
    lags = np.arange(min(int(_SHOWN_LAGS * len(errors)) + 2, _MOST_LAGS))
    bound = _CONFIDENCE / np.sqrt(len(errors))
    axes.axhspan(-bound, bound, color=GOOD)
    axes.plot(record.dt * lags, products[lags] / (products[0] or 1.0), color=_MODEL, lw=1)
    axes.set(ylabel="autocorrelation", ylim=(-1, 1.05))


def _ranges(found: Identified) -> Picture:
    figure, ((axes,),) = panels(1, 1, 0.3 * len(found.ranges) + 0.4)
    for row, own in enumerate(found.ranges.values()):
        size = max(abs(own.value), (own.high - own.low) / 2) or 1.0
        low, high, *parts = 100 * (np.array([own.low, own.high, *own.by_part]) - own.value) / size
        axes.plot(
            [low, high],
            [row, row],
            color=_MODEL if own.is_identifiable else BAD,
            lw=7,
            alpha=0.35,
            solid_capstyle="butt",
        )
        axes.plot(parts, [row] * len(parts), "o", color="#333333", ms=3)
    axes.axvline(0, color=_DATA, lw=1)
    axes.set_yticks(range(len(found.ranges)), list(found.ranges))
    axes.set(xlabel="deviation from the estimate (%)", ylim=(len(found.ranges) - 0.5, -0.5))
    part = "one log" if len({record.log for record in found.experiment.records}) > 1 else "a third of the log"
    caption = f"Each dot is the estimate from {part} alone. A red range is one that the test could not tell."
    return picture("Ranges", caption, figure)
