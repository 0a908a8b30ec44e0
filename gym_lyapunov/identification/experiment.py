"""An experiment: the user's logs, read, checked and cut into records."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.identification.records import Record, extents, on_the_grid
from gym_lyapunov.identification.sensor_traits import (
    Series,
    saturation_of,
    sentinel_values,
    spikes_in,
    white_noise_in,
)
from gym_lyapunov.logs import MAX_ROWS, Log
from gym_lyapunov.tasks.units import time_text

MAX_LOGS = 16
_FEWEST_ROWS = 20
_LONGEST_SUFFIX = 14  # characters, so that a transfer function with five constants is not too long to read
_LONG_GAP = 10  # rows
_MOST_CUTS = 3  # of one log
_COARSE_CLOCK = 0.2  # the fraction of the rows that have the time of the row before
_MOVES = 10  # standard deviations of its noise: the range of white noise alone is at most about that
_MORE_THAN_DRIFT = 0.25  # of the largest change of that output in any record
_WILD_INPUT = 10  # times the range of its other values. An output cannot jump, so for one the factor is 1
_ENOUGH_ROWS = 4000  # beyond these, a log that is much finer than its signals is averaged
_SMOOTH = 0.03  # of an output's range: its largest change from row to row after that


class LoggedSignal(NamedTuple):
    """An input or an output.

    Attributes:
        name: In the spec.
        column: In the logs.
        unit: From the first log's header, or empty.
    """

    name: str
    column: str
    unit: str


class LoggedData(NamedTuple):
    """The user's logs, and which of their columns to take.

    Attributes:
        logs: Those to fit.
        tests: Those to test on.
        inputs: The signals that drive the plant.
        outputs: Those that it gives.
        time: The name of the column of times, if it has to be given.
        dt: The seconds from row to row, in place of such a column.
    """

    logs: Sequence[Log]
    tests: Sequence[Log]
    inputs: list[LoggedSignal]
    outputs: list[LoggedSignal]
    time: str | None
    dt: float | None


class _Logged(NamedTuple):
    inputs: list[Series]
    outputs: list[Series]

    def between(self, begin: float, end: float) -> "_Logged":
        return _Logged(*([each.where((begin <= each.times) & (each.times <= end)) for each in own] for own in self))

    @property
    def times(self) -> np.ndarray:
        """Those at which any output was logged."""
        return np.unique(np.concatenate([each.times for each in self.outputs]))


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that was logged.

    Attributes:
        inputs: The signals that drive the plant.
        outputs: Those that it gives.
        labels: The name of each log, those for testing last.
        records: Those to fit.
        tests: Those that the fit does not see.
        log_dt: The seconds between the samples of the logs. The records' own may be longer.
        notes: What was assumed or left out, in sentences.
    """

    inputs: list[LoggedSignal]
    outputs: list[LoggedSignal]
    labels: list[str]
    records: list[Record]
    tests: list[Record]
    log_dt: float
    notes: list[str]

    @property
    def dt(self) -> float:
        """The seconds between the rows of every record."""
        return self.records[0].dt

    @property
    def longest(self) -> float:
        """The duration of the longest record that is fitted, in seconds."""
        return self.dt * max(map(len, self.records))

    @cached_property
    def input_extent(self) -> np.ndarray:
        """The rows (low, high) of the inputs in the records that are fitted."""
        return extents(self.records)[0]

    @cached_property
    def input_travel(self) -> np.ndarray:
        """How far each input travels in those records, in multiples of its range."""
        travel = sum(np.abs(np.diff(record.u, axis=0)).sum(axis=0) for record in self.records)
        return np.asarray(travel / np.ptp(self.input_extent, axis=0))

    @cached_property
    def output_extent(self) -> np.ndarray:
        """The rows (low, high) of the outputs in those records."""
        return extents(self.records)[1]

    @cached_property
    def output_scales(self) -> np.ndarray:
        """Each output's standard deviation."""
        return np.asarray(np.nanstd(np.vstack([record.y for record in self.records]), axis=0))


def signals_of(log: Log, columns: Sequence[str], unnamed: str) -> list[LoggedSignal]:
    """Name the signals in some columns.

    Args:
        log: The first log.
        columns: Each is a column or "name=column". One that is no column may list several, with commas.
        unnamed: What a signal is called, before its number, if its column has only a number.

    Returns:
        The signals.
    """
    signals = []
    for text in (part.strip() for each in columns for part in ([each] if log.has(each) else each.split(","))):
        name, _, column = ("", "", text) if log.has(text) else map(str.strip, text.rpartition("="))
        name = name or log.name(column)
        signals.append(
            LoggedSignal(f"{unnamed}{name}" if name.isdigit() else name, column, log.unit(column).strip("-"))
        )
    return signals


def suffixes(signals: Sequence[LoggedSignal | str]) -> list[str]:
    """Give what follows the names of each signal's parameters. It is empty if there is only one signal."""
    names = [each if isinstance(each, str) else each.name for each in signals]
    words = [re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") for name in names]
    if not (all(words) and len(set(words)) == len(words) and max(map(len, words)) <= _LONGEST_SUFFIX):
        words = [str(number + 1) for number in range(len(words))]
    return [f"_{word}" for word in words] if len(words) > 1 else [""]


def read_experiment(data: LoggedData, grid: float | None = None, angles: Sequence[str] = ()) -> Experiment:
    """Read the signals from each log, and put them on one grid.

    Args:
        data: The logs and their columns.
        grid: The seconds between the records' rows, if the model prescribes them.
        angles: The names of the outputs that wrap.

    Returns:
        The experiment.

    Raises:
        InputError: If a signal cannot be read, has too few samples, or never moves.
    """
    logs, tests, inputs, outputs, _, _ = data
    notes: list[str] = []
    every = [*logs, *tests]
    _require_the_same_units(every, [*inputs, *outputs])
    logged = [_read(log, data, angles, notes) for log in every]
    log_dt = min(_usual_step(each.times) for each in logged[: len(logs)])
    grid = grid or log_dt * _decimation(logged[: len(logs)], log_dt)
    saturation = np.transpose([_saturation([each.outputs[j] for each in logged]) for j in range(len(outputs))])
    records: list[Record] = []
    for number, (log, whole) in enumerate(zip(every, logged, strict=True)):
        with located(log.label):
            pieces = _pieces(whole)
            records += [_record(piece, len(records) + k, number, grid, saturation) for k, piece in enumerate(pieces)]
        if len(pieces) > 1:
            notes.append(f"{log.label} has long gaps, so it is fitted as {len(pieces)} records.")
    if sum(map(len, records)) > MAX_ROWS:
        raise InputError(f"the logs have {sum(map(len, records)):,} rows in all, and the limit is {MAX_ROWS:,}")
    records = _with_their_steps(records)
    fitted = [record for record in records if record.log < len(logs)]
    _require_movement(fitted, inputs, outputs)
    if stepped := dict.fromkeys(every[record.log].label for record in records if record.is_a_step):
        names = " and ".join(each.name for each in inputs)
        notes.append(
            f"{names} never moves in {', '.join(stepped)}, so it is taken to have stepped from 0 at the first row. "
            "If it came from another value, put a row with that value first."
        )
    for signal, levels in zip(outputs, saturation.T, strict=True):
        notes += [f"The sensor of {signal.name} saturates at {level:g}." for level in levels if np.isfinite(level)]
    return Experiment(inputs, outputs, [log.label for log in every], fitted, records[len(fitted) :], log_dt, notes)


def _require_the_same_units(logs: Sequence[Log], signals: Sequence[LoggedSignal]) -> None:
    for signal in signals:
        units = {log.unit(signal.column).casefold(): log for log in logs if log.unit(signal.column)}
        if len(units) > 1:
            listed = " and ".join(f"{log.unit(signal.column)} in {log.label}" for log in units.values())
            raise InputError(f"{signal.column} has the unit {listed}. Give every log the same.")


def _read(log: Log, data: LoggedData, angles: Sequence[str], notes: list[str]) -> _Logged:
    _, _, inputs, outputs, time, dt = data
    if time is None and dt is None and not log.has_times:
        raise InputError(
            f"{log.label}: none of {', '.join(log.columns)} is called time. Name one with --time, or give the seconds "
            "from row to row with --dt."
        )

    def series(signal: LoggedSignal) -> Series:
        times, values = log.signal(signal.column, time, dt)
        if len(values) < _FEWEST_ROWS and signal in outputs:
            raise InputError(f"{log.label}: {signal.column} has {len(values)} samples, and a fit needs {_FEWEST_ROWS}")
        if signal in outputs and times[-1] == times[0]:
            raise InputError(f"{log.label}: its times never advance. Name another column with --time, or give --dt.")
        return Series(_spread_out(times), np.unwrap(values) if signal.name in angles else values)

    def cleaned(signal: LoggedSignal, is_an_output: bool) -> Series:
        raw = series(signal)
        kept = raw.where(~sentinel_values(raw.values, 1 if is_an_output else _WILD_INPUT))
        if is_an_output:
            kept = kept.where(~spikes_in(kept.values))
        if count := len(raw.values) - len(kept.values):
            notes.append(
                f"{count} spike{'s' * (count > 1)} of {signal.name} in {log.label} do{'es' * (count == 1)} not count."
            )
        return kept

    found = _Logged([cleaned(each, False) for each in inputs], [cleaned(each, True) for each in outputs])
    times = found.times
    duration, step = (time_text(each, ",.4g") for each in (np.ptp(times), _usual_step(times)))
    notes.append(f"{log.label} is read as {duration} long, with a row every {step}.")
    return found


def _spread_out(times: np.ndarray) -> np.ndarray:
    """Where a clock ticks more slowly than the logger writes, give each row a time of its own."""
    ticks, firsts = np.unique(times, return_index=True)
    if len(ticks) < 4 or len(ticks) > (1 - _COARSE_CLOCK) * len(times):
        return times
    step = np.median(np.diff(ticks[1:]) / np.diff(firsts[1:]))  # the log begins somewhere within its first tick
    rows = np.r_[0, firsts[1:], len(times)]
    anchors = np.r_[ticks[1] - step * firsts[1], ticks[1:], ticks[-1] + step * (len(times) - firsts[-1])]
    return np.asarray(np.interp(np.arange(len(times)), rows, anchors))


def _usual_step(times: np.ndarray) -> float:
    """The mean step, so that jitter averages out. Gaps do not count."""
    steps = np.diff(times)
    return float(f"{steps[steps < 1.75 * np.median(steps)].mean():.9g}")


def _decimation(logged: Sequence[_Logged], log_dt: float) -> int:
    """The most samples that can be averaged into a row, while every output stays smooth and enough rows are left."""
    outputs = [series.values for each in logged for series in each.outputs]
    factor = int(max(np.ptp(each.times) for each in logged) / log_dt // _ENOUGH_ROWS)

    def is_smooth(values: np.ndarray) -> bool:
        means = values[: len(values) // factor * factor].reshape(-1, factor).mean(axis=1)
        return len(means) >= _FEWEST_ROWS and np.abs(np.diff(means)).max() <= _SMOOTH * np.ptp(means)

    while factor > 1 and not all(map(is_smooth, outputs)):
        factor //= 2
    return max(factor, 1)


def _saturation(of_each_log: Sequence[Series]) -> tuple[float, float]:
    return saturation_of(np.concatenate([series.values for series in of_each_log]))


def _pieces(whole: _Logged) -> list[_Logged]:
    """Cut a log at the longest gaps across which an input changed, since no one can tell when it did."""
    times = whole.times
    steps = np.diff(times)
    usual = _usual_step(times)
    gaps = np.flatnonzero(steps > _LONG_GAP * usual)

    def hides_something(gap: int) -> bool:
        inside = whole.between(times[gap], times[gap + 1]).inputs
        is_a_pause = steps[gap] > len(times) * usual
        return is_a_pause or any(len(each.values) == 2 and np.ptp(each.values) > 0 for each in inside)

    longest_first = gaps[np.argsort(-steps[gaps], kind="stable")][: MAX_LOGS * _MOST_CUTS]
    cuts = np.sort(np.array([gap for gap in longest_first if hides_something(gap)][:_MOST_CUTS], dtype=int))
    spans = zip(times[np.r_[0, cuts + 1]], times[np.r_[cuts, -1]], strict=True)
    pieces = [_Logged(whole.inputs, whole.between(*span).outputs) for span in spans]
    return [each for each in pieces if min(len(own.values) for own in each.outputs) >= _FEWEST_ROWS] or [whole]


def _record(piece: _Logged, number: int, log: int, dt: float, saturation: np.ndarray) -> Record:
    firsts = [each.times[0] for each in piece.inputs if each.times[0] >= piece.times[0] - dt]
    begin = min([piece.times[0], *firsts])
    rows = round((piece.times[-1] - begin) / dt) + 1
    if not _FEWEST_ROWS // 2 <= rows <= MAX_ROWS:
        raise InputError(f"it spans {rows:,} samples of {dt:g} s, and a fit takes {_FEWEST_ROWS // 2} to {MAX_ROWS:,}")
    u, y = on_the_grid(*piece, begin + dt * np.arange(rows))
    first_input = np.array([_value_at_the_start(each, begin, dt) for each in piece.inputs])
    return Record(number, log, float(begin), dt, u, y, tuple(piece.outputs), saturation, first_input)


def _with_their_steps(records: Sequence[Record]) -> list[Record]:
    """Mark each log whose inputs are constant while an output responds, so that they must have stepped just before."""
    largest = np.max([[np.ptp(each.values) for each in record.samples] for record in records], axis=0)

    def is_a_step(record: Record) -> bool:
        of_its_log = [each for each in records if each.log == record.log]
        is_constant = all(np.allclose(each.u, record.first_input, rtol=1e-9, atol=0) for each in of_its_log)
        pairs = zip(record.samples, largest, strict=True)
        responds = any(_moves(own.values) and np.ptp(own.values) >= _MORE_THAN_DRIFT * most for own, most in pairs)
        return record is of_its_log[0] and is_constant and bool(record.first_input.any()) and responds

    return [replace(record, is_a_step=is_a_step(record)) for record in records]


def _value_at_the_start(series: Series, begin: float, dt: float) -> float:
    if series.times[0] >= begin:  # a step may have been logged as two rows with the same time
        return float(series.values[0])
    return float(series.values[np.searchsorted(series.times, begin + dt / 2) - 1])


def _moves(values: np.ndarray) -> bool:
    return bool(np.ptp(values) > _MOVES * white_noise_in(values))


def _require_movement(
    records: Sequence[Record], inputs: Sequence[LoggedSignal], outputs: Sequence[LoggedSignal]
) -> None:
    for place, signal in enumerate(inputs):
        if all(np.allclose(record.u[:, place], record.input_before[place], rtol=1e-9, atol=0) for record in records):
            if len({record.first_input[place] for record in records}) > 1:
                raise InputError(
                    f"the input {signal.column} changes only between logs or in their gaps, so no response to it was "
                    "logged. Log a test in which it steps."
                )
            raise never_moves(signal, records[0].first_input[place])
    for signal, low, high in zip(outputs, *extents(records)[1], strict=True):
        if low == high:
            raise InputError(f"the output {signal.column} never moves from {low:g}. Check its column and its sensor.")


def never_moves(signal: LoggedSignal, value: float) -> InputError:
    """Make the error for an input that stays at one value."""
    return InputError(
        f"the input {signal.column} never moves from {value:g}, so its effect cannot be told. Log a test in which it "
        "steps, or leave it out."
    )
