"""The plot of responses over time, with the marks of their objectives, limits and levels."""

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gym_lyapunov.loop import Trajectory
from gym_lyapunov.objectives import Objective
from gym_lyapunov.report.style import BAD, GOOD, colours, legend, panels, time_axis
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.units import Unit

MOST_STATES = 6
"""The rows of states in a plot of responses, unless the spec names more."""
_RESIDUE = 1e-12  # of a state's scale
_LIMIT_REACH = 0.6  # of the height of the axes: a limit that lies further beyond them is not drawn
_TITLE_WIDTH = 96  # characters, across the figure
_TIME_TICKS = 16  # at most, across the figure
_LABEL_WIDTH = 16  # characters, along a row's axis
_MOST_LEVELS = 12  # of an input, for each to get a line
_MEAN_WINDOW = 1 / 40  # of the shown time, over which the levels of an input are averaged
_GREY = "#999999"
_SIDES = {"peak": (-1, 1), "above": (1,), "below": (-1,)}  # on which a kind of objective bounds the error


class _Row(NamedTuple):
    signal: str
    unit: Unit
    is_the_error: bool = False


def until_violation(x: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Cut a recorded signal off where its run exceeds a limit.

    Args:
        x: The signal, with time along the first axis.
        inside: Whether the limits held at each sample.

    Returns:
        The signal up to the first sample at which they did not.
    """
    return x if inside.all() else x[: inside.argmin() + 1]


def mark_objectives(
    axes: Axes,
    objectives: Iterable[Objective],
    times: np.ndarray,
    target: np.ndarray,
    factor: float = 1.0,
    event: float = 0.0,
    step: float = 1.0,
) -> None:
    """Draw the bands, deadlines and bounds of one signal's objectives.

    Args:
        axes: The signal's panel.
        objectives: Its objectives.
        times: The times that are shown, in seconds.
        target: The signal's target at each.
        factor: That of its unit.
        event: The time from which deadlines count.
        step: The size of its step, of which some objectives are a percentage.
    """
    for item in objectives:
        reference = factor * (target if item.about is None else np.full(len(times), item.about))
        size = factor * (step if item.relative else 1.0)
        if item.band:
            low, high = (reference + size * (item.centre + side * item.band) for side in (-1, 1))
            axes.fill_between(times, low, high, color=GOOD, lw=0, zorder=0)
        for deadline in (item.good, item.bad) if item.settles else ():
            axes.axvline(event + deadline, color=_GREY, lw=0.8, ls=":")
        for side in _SIDES.get(item.kind, ()):
            axes.plot(times, reference + side * size * item.good, color=_GREY, lw=0.8, ls=":")


def responses(
    task: Task,
    runs: Mapping[str, Mapping[str, Trajectory]],
    judged: Mapping[str, Sequence[str]],
    end: float,
    working: Collection[str],
) -> Figure:
    """Plot responses, with a column for each case and a row for each signal and each parameter that changes in them.

    A set-point that follows a path gets a second row for its tracking error.

    Args:
        task: The task, which gives the names and units of the signals.
        runs: By the title of each case, and then by the name of each controller.
        judged: The names of the objectives to mark in each case, by its title.
        end: The last time to show, in seconds.
        working: The names of the controllers whose runs set the axes.

    Returns:
        The figure. A run that exceeds a limit is cut off there.
    """
    last = round(end / task.plant.dt) + 1
    runs = {title: {name: run.first(last) for name, run in by_name.items()} for title, by_name in runs.items()}
    scaling = [run for by_name in runs.values() for name, run in by_name.items() if name in working]
    rows = [_Row(name, _unit(task, name, is_the_error, scaling), is_the_error) for name, is_the_error in _shown(task)]
    changing = [
        _Row(name, task.unit(name).suiting(max(map(abs, task.span_of_parameter(name)))))
        for name in task.case_layout.stepped
        if any(np.ptp(run.parameter(name)) or run.parameter(name)[0] != task.plant.params[name] for run in scaling)
    ]
    figure, grid = panels(len(rows) + len(changing), len(runs), 1.55, sharex=True)
    colour_of = colours(next(iter(runs.values())))
    lines = {}
    for column, (title, by_name) in zip(grid.T, runs.items(), strict=True):
        column[0].set_title(textwrap.fill(title, _TITLE_WIDTH // len(runs)))
        time_axis(column[-1], task.time_unit, end, _TIME_TICKS // max(len(runs), 2))
        any_run = next(iter(by_name.values()))
        for axes, row in zip(column, rows, strict=False):
            for name in working:
                lines[name] = _draw_run(axes, task, row, by_name[name], name, colour_of[name])
            _mark(axes, task, row, any_run, [task.objectives[name] for name in judged[title]])
            axes.set_ylim(_without_residue(task, row, *axes.get_ylim()))
            for name in (name for name in by_name if name not in working):
                lines[name] = _draw_run(axes, task, row, by_name[name], name, colour_of[name])
        for axes, (name, unit, _) in zip(column[len(rows) :], changing, strict=True):
            axes.stairs(unit.factor * any_run.parameter(name), any_run.t, baseline=None, color="black", lw=1.2)
            axes.axhline(unit.factor * task.plant.params[name], color=_GREY, lw=0.8, ls=":")
    for axes, (name, unit, is_the_error) in zip(grid[:, 0], [*rows, *changing], strict=True):
        axes.set_ylabel(textwrap.fill(unit.label(f"{name} error" if is_the_error else name), _LABEL_WIDTH))
    legend(figure, {name: lines[name] for name in colour_of})
    return figure


def _without_residue(task: Task, row: _Row, low: float, high: float) -> tuple[float, float]:
    """An axis's limits, which are widened if they would only magnify the rounding error of a state that stays at 0."""
    scales = dict(zip(task.plant.states, task.scaling.x, strict=True))
    scale = row.unit.factor * scales.get(row.signal, 0.0)
    return (-scale, scale) if max(-low, high) < _RESIDUE * scale else (low, high)


def _unit(task: Task, signal: str, is_the_error: bool, runs: Sequence[Trajectory]) -> Unit:
    """With the prefix that suits these runs."""
    values = (until_violation(run.errors(signal) if is_the_error else run[signal], run.inside) for run in runs)
    return task.unit(signal).suiting(max(np.abs(each).max() for each in values))


def _shown(task: Task) -> list[tuple[str, bool]]:
    """The signal of each row, and whether the row is for its tracking error."""
    plant = task.plant
    named = {*task.set_points, *task.objective_signals}
    hidden = set() if plant.measurable == list(plant.states) else set(plant.states)  # a transfer function's own
    spare = [name for name in plant.states if name not in {*named, *hidden}][: max(0, MOST_STATES - len(named))]
    signals = [name for name in task.signals if name in (*named, *spare, *task.outputs, *plant.inputs)]
    tracked = {name for each in task.scenarios.values() for name, signal in each.target.items() if not signal.is_step}
    return [(name, error) for name in signals for error in (False, True) if name in tracked or not error]


def _draw_run(axes: Axes, task: Task, row: _Row, run: Trajectory, name: str, colour: str) -> Line2D:
    signal = row.signal
    values = run[signal]
    if row.is_the_error:
        values = run.errors(signal)
    elif signal in task.wrap:  # without its jumps by a turn
        values = run.target(signal) + run.errors(signal)
    y = row.unit.factor * until_violation(values, run.inside)
    times = run.t[: len(y)]
    if len(_levels(task, signal)):
        axes.plot(times, y, color=colour, drawstyle="steps-post", lw=0.6, alpha=0.3)
        y = _moving_mean(y, max(round(_MEAN_WINDOW * len(run.t)), 1))
    (line,) = axes.plot(
        times,
        y,
        color=colour,
        zorder=2 + (name == "learned"),
        drawstyle="steps-post" if signal in task.plant.inputs else "default",
        ls="--" if name == "learned" else "-",
    )
    return line


def _mark(axes: Axes, task: Task, row: _Row, run: Trajectory, objectives: Sequence[Objective]) -> None:
    """Draw a signal's set-point, objectives, limits and levels. These are the same for every controller's run."""
    signal = row.signal
    factor = row.unit.factor
    own = [item for item in objectives if item.signal == signal and not (row.is_the_error and item.about is not None)]
    place = task.signals.index(signal)
    step = abs(run.first_signals[place] - task.nominal_signals[place]) if task.has_percentages else 1.0
    target = np.zeros(len(run.t)) if row.is_the_error else run.target(signal)
    if task.scenarios and signal in task.set_points:
        axes.plot(run.t, factor * target, color="black", lw=0.8, zorder=1.5)
    mark_objectives(axes, own, run.t, target, factor, float(run.event), step)
    if row.is_the_error:
        return
    if len(levels := factor * _levels(task, signal)):
        axes.set_yticks(levels)
        axes.grid(axis="y", color=_GREY, lw=0.4)
    low, high = axes.get_ylim()
    reach = _LIMIT_REACH * (high - low)
    for limit in {**task.plant.states, **task.plant.limits, **task.plant.inputs}.get(signal, ()):
        if low - reach <= factor * limit <= high + reach:  # or it would squash the curves
            axes.axhline(factor * limit, color=BAD, lw=0.8, ls="--")


def _levels(task: Task, signal: str) -> np.ndarray:
    """The levels of an input that has only a few, or else none."""
    actuator = task.plant.actuators.get(signal)
    if actuator is None or actuator.resolution is None:
        return np.zeros(0)
    low, high = task.plant.inputs[signal]
    count = round((high - low) / actuator.resolution) + 1
    return np.linspace(low, high, count if count <= _MOST_LEVELS else 0)


def _moving_mean(values: np.ndarray, width: int) -> np.ndarray:
    """The mean under a triangular window, which leaves less of a relay's ripple than a flat one."""
    window = np.bartlett(2 * width + 1)
    centred = slice(width, width + len(values))
    return np.asarray(np.convolve(values, window)[centred] / np.convolve(np.ones(len(values)), window)[centred])
