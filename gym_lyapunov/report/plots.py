"""The plots of a design run, and of training episodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gym_lyapunov.analysis.pareto import pareto_front
from gym_lyapunov.fuzzy import RuleTable
from gym_lyapunov.fuzzy.inference import Inference
from gym_lyapunov.loop import Trajectory
from gym_lyapunov.objectives import Scorecard
from gym_lyapunov.report.response_plots import MOST_STATES, mark_objectives, until_violation
from gym_lyapunov.report.result import Learning, NetworkTraining, RuleTraining
from gym_lyapunov.report.style import GOOD, PROVED, colours, legend, panels, styled, time_axis
from gym_lyapunov.symbolic import trace
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.naming import unit_of
from gym_lyapunov.tasks.units import Unit, unit_for_a_time
from gym_lyapunov.verify import Certificate

_MOST_PORTRAIT_COLUMNS = 4
_SURFACE_POINTS = 61  # along each axis of a surface
_SURFACE_LEVELS = 16
_SHOWN_DEADLINES = 3  # a training episode is shown for at most this many times its latest settling deadline
_MARKERS = "osD^v"  # for the controllers in a trade-off, each smaller than the last so that ties stay visible


def phase_plane(task: Task) -> tuple[int, int]:
    """Choose the two states to plot against each other.

    Args:
        task: A task whose plant has at least two states.

    Returns:
        The indices of the watched state, and of its rate or else the first other state.
    """
    states = list(task.plant.states)
    first = task.watched_state
    second = task.plant.rates.get(first) or next(name for name in states if name != first)
    return states.index(first), states.index(second)


def phase_portraits(task: Task, runs: Mapping[str, Trajectory], certificates: Mapping[str, Certificate]) -> Figure:
    """Plot a panel for each controller: its runs, over the slice of its proved region through the target.

    Args:
        task: The task, which gives the names and units of the signals.
        runs: Each controller's runs, by its name, with a first axis for the cases.
        certificates: The proofs of those controllers that have one.

    Returns:
        The figure.
    """
    i, j = phase_plane(task)
    names = list(task.plant.states)
    columns = min(len(runs), _MOST_PORTRAIT_COLUMNS)
    rows = math.ceil(len(runs) / columns)
    figure, grid = panels(rows, columns, 3.0, width=min(9.5, 4.5 * columns), sharex=True, sharey=True)
    entries = {}
    factors = np.array([task.unit(name).factor for name in names])
    labels = [task.unit(name).label(name) for name in names]
    for axes, (name, run), colour in zip(grid.flat, runs.items(), colours(runs).values(), strict=False):
        for x in map(until_violation, factors * run.x, run.inside):
            axes.plot(x[:, i], x[:, j], color=colour, lw=0.9)
            (entries["start"],) = axes.plot(x[0, i], x[0, j], "o", color="#333333", ms=2.5)
        (entries["target"],) = axes.plot(*(factors * task.operating_point.x)[[i, j]], "k+", ms=9)
        proof = certificates.get(name)
        axes.set(title=f"{name}: {proof.label}" if proof else name, xlabel=labels[i])
        if proof and proof.cells and proof.cells.proved.any():
            edges = proof.cells.edges
            points = np.tile(task.operating_point.x, (edges.shape[1] - 1, edges.shape[1] - 1, 1))
            centres = [(edges[k, 1:] + edges[k, :-1]) / 2 for k in (i, j)]
            points[..., i], points[..., j] = np.meshgrid(*centres)
            shown = np.ma.masked_equal(proof.contains(points), False)
            axes.pcolormesh(
                *(factors[:, None] * edges)[[i, j]], shown, cmap=ListedColormap([PROVED]), rasterized=True, zorder=0.6
            )
            entries["proved region"] = Patch(color=PROVED)
    for axes in grid.flat[len(runs) :]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel(labels[j])
    legend(figure, entries)
    return figure


def learning_curve(task: Task, learning: Learning) -> Figure:
    """Plot the satisfactions over the training and, where there is one, the training return.

    Args:
        task: The task, which names the objectives.
        learning: The record of the training.

    Returns:
        The figure, over steps for a network and over trials for a rule table.
    """
    curve = learning.curve
    by_trial = isinstance(learning.training, RuleTraining)
    returns = [(point.steps, point.mean_return) for point in curve if point.mean_return is not None]
    figure, (row,) = panels(1, 2 if returns else 1, 2.7)
    x = np.arange(1, len(curve) + 1) if by_trial else [point.steps for point in curve]
    lines = row[0].plot(x, [point.satisfaction for point in curve], marker="o" if by_trial else None)
    row[0].set(xlabel="trial" if by_trial else "steps", ylabel="satisfaction", ylim=(-0.05, 1.05))
    entries = dict(zip(task.objectives, lines, strict=True))
    if by_trial:
        row[0].xaxis.get_major_locator().set_params(integer=True)
    if returns:
        row[1].plot(*zip(*returns, strict=True), color="#555555")
        row[1].set(xlabel="steps", ylabel="mean training return")
    if isinstance(learning.training, NetworkTraining):
        for axes in row:
            entries["policy kept"] = axes.axvline(learning.training.chosen_at, color="#999999", ls="--", lw=1)
            axes.ticklabel_format(axis="x", scilimits=(0, 4))
    legend(figure, entries)
    return figure


def reward_surface(task: Task, rules: RuleTable) -> Figure:
    """Plot a fuzzy reward over the plant's two states.

    Args:
        task: The task, which gives the names and units of the signals.
        rules: The table from those states to the reward.

    Returns:
        The figure, with a surface and a colour map side by side.
    """
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    x, y = np.meshgrid(*(np.linspace(*partition.span, _SURFACE_POINTS) for partition in rules.inputs))
    z = rules(np.stack([x, y], axis=-1))
    units = [task.unit(name) for name in task.plant.states]
    x = units[0].factor * x
    y = units[1].factor * y
    first, second = map(Unit.label, units, task.plant.states)
    solid: Any = figure.add_subplot(1, 2, 1, projection="3d")
    solid.plot_surface(x, y, z, cmap="viridis", rasterized=True, rcount=_SURFACE_POINTS, ccount=_SURFACE_POINTS)
    solid.set(xlabel=first, ylabel=second)
    flat = figure.add_subplot(1, 2, 2, xlabel=first, ylabel=second)
    figure.colorbar(flat.pcolormesh(x, y, z, shading="gouraud", rasterized=True), label="fuzzy reward")
    return figure


def control_surface(inference: Inference, at_rest: np.ndarray) -> Figure:
    """Plot a fuzzy controller's output over its first input, or its first two.

    Args:
        inference: One of its inferences.
        at_rest: The value of each of its inputs at the equilibrium, at which any further ones stay.

    Returns:
        The figure, with a curve or a contour map.
    """
    figure = Figure(figsize=(6, 4), layout="constrained")
    shown = inference.inputs[:2]
    grids = np.meshgrid(*(np.linspace(each.universe[0], each.universe[-1], _SURFACE_POINTS) for each in shown))
    values = np.stack(np.broadcast_arrays(*grids, *at_rest[len(shown) :]), axis=-1)
    output = trace(inference, len(at_rest))(values)[..., 0]
    axes = figure.add_subplot(xlabel=shown[0].label, ylabel=[*shown, inference.output][1].label)
    if len(shown) == 1:
        axes.plot(*grids, output)
    else:
        figure.colorbar(axes.contourf(*grids, output, _SURFACE_LEVELS), label=inference.output.label)
    return figure


def trade_off(
    task: Task, shown: Sequence[int], measures: Mapping[str, Sequence[float]], blends: Mapping[float, Sequence[float]]
) -> Figure:
    """Plot two objectives' measures against each other, with their Pareto front.

    Args:
        task: The task.
        shown: The indices of those two objectives.
        measures: Each controller's measures, by its name, in the order of the objectives.
        blends: The measures of fixed blends of two subcontrollers, by the weight on the first. It may be empty.

    Returns:
        The figure. An infinite measure is drawn on the far edge.
    """
    figure, ((axes,),) = panels(1, 1, 3.8, width=6.5)
    items = [list(task.objectives.items())[place] for place in shown]
    units = [unit_of(task, item) for _, item in items]
    factors = np.array([unit.factor for unit in units])
    good, bad = factors * np.transpose([(item.good, item.bad) for _, item in items])
    points = factors * np.array([*measures.values(), *blends.values()])[:, shown]
    seen = np.array([*np.where(np.isfinite(points), points, 0), good, bad])
    corner = np.minimum(1.1 * seen.min(axis=0), 0)  # a mean may be negative
    edge = corner + 1.1 * (seen.max(axis=0) - corner)
    points = np.minimum(points, edge)
    front = points[pareto_front(-points)]
    front = front[front[:, 0].argsort()]
    entries = {"Pareto front": axes.step(*front.T, where="post", color="#999999", lw=1)[0]}
    axes.fill_between([corner[0], good[0]], corner[1], good[1], color=GOOD, lw=0, zorder=0.6)
    if blends:
        (entries["fixed blends"],) = axes.plot(*points[len(measures) :].T, ".", color="#777777")
        for weight, point in zip(blends, points[len(measures) :], strict=True):
            axes.annotate(f"{weight:g}", point, xytext=(4, 3), textcoords="offset points", fontsize=7, color="#777777")
    for index, (name, colour) in enumerate(colours(measures).items()):
        marker = index % len(_MARKERS)
        size = 11 - 1.5 * marker
        (entries[name],) = axes.plot(*points[index], _MARKERS[marker], color=colour, ms=size, mfc="none", mew=1.8)
    labels = [unit.label(f"{name}: {item.title}") for unit, (name, item) in zip(units, items, strict=True)]
    far = corner + 1.05 * (edge - corner)
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=(corner[0], far[0]), ylim=(corner[1], far[1]))
    legend(figure, entries)
    return figure


def episode_figures(card: Scorecard, episodes: Sequence[np.ndarray], period: float) -> dict[str, Figure]:
    """Plot training episodes for TensorBoard.

    Args:
        card: Gives the names of the signals, and the objectives to mark.
        episodes: For each, a row of the states, outputs and inputs at every step.
        period: The seconds between two rows.

    Returns:
        The figures "response" and "phase".
    """
    names = card.states + card.inputs
    rows = [*range(min(len(card.states), MOST_STATES)), *range(len(card.states), len(names))]
    deadline = _SHOWN_DEADLINES * max((item.bad for item in card.objectives.values() if item.settles), default=np.inf)
    duration = period * max(map(len, episodes))
    with styled():
        response, grid = panels(len(rows), 1, 1.2, width=6, sharex=True)
        for axes, row in zip(grid[:, 0], rows, strict=True):
            for episode in episodes:
                axes.plot(period * np.arange(1, len(episode) + 1), episode[:, row])
            own = [item for item in card.objectives.values() if item.signal == names[row] and not item.relative]
            mark_objectives(axes, own, np.array([0, duration]), np.full(2, card.rest[row]))
            axes.set_ylabel(names[row])
        time_axis(axes, unit_for_a_time(duration), min(deadline, duration))
        phase, ((axes,),) = panels(1, 1, 3.5, width=4.5)
        for episode in episodes:
            axes.plot(episode[:, 0], episode[:, 1], marker="o", markevery=[0])
        axes.set(xlabel=names[0], ylabel=names[1])
    return {"response": response, "phase": phase}
