"""The plots and block diagrams that stand for the figures of the two papers. Call them within `styled`."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.ndimage import uniform_filter1d

from gym_lyapunov.fuzzy import RuleTable
from gym_lyapunov.loop.trajectory import Trajectory
from gym_lyapunov.report.style import GOOD, PROVED, legend, panels

_SET_NAMES = ("LN", "MN", "SN", "SP", "MP", "LP")  # large, medium and small; negative and positive
_WIDTH = 6.5  # inches
_SMOOTHED_EPISODES = 30
_ANGLE = "angle (rad)"
_RATE = "angular velocity (rad/s)"
_BLOCK_WIDTH = 2.3  # in a diagram's own units
_BLOCK_HEIGHT = 0.8

Place = tuple[float, float]


def membership_functions(rules: RuleTable) -> Figure:
    """Plot the fuzzy sets of the cart-pole's angle and rate.

    Args:
        rules: The paper's table.

    Returns:
        The figure.
    """
    figure, column = panels(2, 1, 1.7, _WIDTH)
    for (axes,), sets, label in zip(column, rules.inputs, (_ANGLE, _RATE), strict=True):
        peaks = np.array([peak for _, peak, _ in sets.triangles])
        axes.plot(peaks, [sets(peak) for peak in peaks])
        for name, peak in zip(_SET_NAMES, peaks, strict=True):
            axes.text(peak, 1.03, name, ha="center")
        axes.set(xlabel=label, ylabel="membership", ylim=(0, 1.2), yticks=[0, 0.5, 1])
    return figure


def learning_curves(arms: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """Plot the median over seeds of a moving average of the episodes' measures, and their middle half.

    Args:
        arms: For each arm, the rows (episode, steps, measure) of each seed.

    Returns:
        The figure.
    """
    figure, ((axes,),) = panels(1, 1, 3.2, _WIDTH)
    lines = {}
    for (name, curves), style in zip(arms.items(), ("-", ":", "--"), strict=True):
        episodes = np.arange(1, max(curve[-1, 0] for curve in curves) + 1)
        measures = [np.interp(episodes, curve[:, 0], curve[:, 2]) for curve in curves]
        smoothed = uniform_filter1d(measures, _SMOOTHED_EPISODES, mode="nearest")
        low, middle, high = np.quantile(smoothed, [0.25, 0.5, 0.75], axis=0)
        (lines[name],) = axes.plot(episodes, middle, style)
        axes.fill_between(episodes, low, high, color=lines[name].get_color(), alpha=0.15, lw=0)
    axes.set(xlabel="episode", ylabel=f"steps within 6 degrees, over {_SMOOTHED_EPISODES} episodes")
    legend(figure, lines, columns=3)
    return figure


def responses(runs: Mapping[str, Trajectory], signal: str, label: str, band: float) -> Figure:
    """Plot one signal of several runs, over its settling band.

    Args:
        runs: Single runs, by their names.
        signal: The name of a state.
        label: That of the vertical axis.
        band: Half the width of the band about 0.

    Returns:
        The figure.
    """
    figure, ((axes,),) = panels(1, 1, 3.0, _WIDTH)
    axes.axhspan(-band, band, color=GOOD, lw=0)
    styles = itertools.cycle(("-", "--"))
    lines = {name: axes.plot(run.t, run[signal], next(styles))[0] for name, run in runs.items()}
    axes.set(xlabel="time (s)", ylabel=label)
    axes.margins(x=0)
    legend(figure, lines, columns=2)
    return figure


def phase_portrait(runs: Trajectory) -> Figure:
    """Plot runs of the cart-pole in the plane of its angle and rate.

    Args:
        runs: Several runs.

    Returns:
        The figure.
    """
    figure, ((axes,),) = panels(1, 1, 3.6, _WIDTH)
    angles = runs["angle"].T
    rates = runs["rate"].T
    axes.plot(angles, rates, color="#2a6fb0", lw=0.9)
    (starts,) = axes.plot(angles[0], rates[0], "o", color="#555555", ms=3)
    (ends,) = axes.plot(angles[-1], rates[-1], "x", color="#b03030")
    axes.set(xlabel=_ANGLE, ylabel=_RATE)
    legend(figure, {"start": starts, "end": ends})
    return figure


def _diagram(blocks: Mapping[str, Place], arrows: Sequence[tuple[str, Sequence[Place]]]) -> Figure:
    """Blocks by their centres, and arrows by their corners. An arrow's label stands over its first level stretch."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes: Axes = figure.add_subplot(aspect="equal")
    axes.set_axis_off()
    for text, centre in blocks.items():
        corner = (centre[0] - _BLOCK_WIDTH / 2, centre[1] - _BLOCK_HEIGHT / 2)
        axes.add_patch(Rectangle(corner, _BLOCK_WIDTH, _BLOCK_HEIGHT, fc=PROVED, ec="black"))
        axes.text(*centre, text, ha="center", va="center")
    for label, corners in arrows:
        axes.plot(*np.transpose(corners[:-1]), color="black", lw=1)
        pointer = {"arrowstyle": "-|>", "color": "black", "lw": 1, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", corners[-1], corners[-2], arrowprops=pointer)
        level = next((pair for pair in itertools.pairwise(corners) if pair[0][1] == pair[1][1]), corners)
        axes.annotate(label, np.mean(level, axis=0), (0, 3), textcoords="offset points", ha="center", size=8)
    axes.autoscale_view()
    return figure


def multi_critic_diagram() -> Figure:
    """Draw max-min learning with a critic for each of two objectives."""
    blocks = {
        "critic 1": (0.0, 3.0),
        "critic 2": (0.0, 1.6),
        "choose the critic\nof the lowest value": (4.0, 2.3),
        "actor": (4.0, 0.0),
        "plant": (0.0, 0.0),
    }
    arrows = [
        ("value, TD error", [(1.15, 3.0), (3.6, 3.0), (3.6, 2.7)]),
        ("value, TD error", [(1.15, 1.6), (3.6, 1.6), (3.6, 1.9)]),
        ("its TD error", [(5.15, 2.3), (6.6, 2.3), (6.6, 0.0), (5.15, 0.0)]),
        ("action", [(2.85, 0.0), (1.15, 0.0)]),
        ("state, rewards", [(-1.15, 0.0), (-2.9, 0.0), (-2.9, 3.0), (-1.15, 3.0)]),
        ("", [(-2.9, 1.6), (-1.15, 1.6)]),
        ("state", [(0.0, -0.4), (0.0, -1.0), (4.0, -1.0), (4.0, -0.4)]),
    ]
    return _diagram(blocks, arrows)


def supervisor_diagram() -> Figure:
    """Draw the crane's supervisory fuzzy controller, and the learner that tunes it."""
    blocks = {
        "max-min learner": (0.0, 4.2),
        "fuzzy supervisor": (0.0, 2.8),
        "fuzzy controller\nfor the position": (0.0, 1.4),
        "fuzzy controller\nfor the swing": (0.0, 0.0),
        "weighted sum": (3.9, 1.4),
        "crane": (7.3, 1.4),
    }
    arrows = [
        ("", [(0.0, 3.8), (0.0, 3.2)]),
        ("weight", [(1.15, 2.8), (3.9, 2.8), (3.9, 1.8)]),
        ("force", [(1.15, 1.4), (2.75, 1.4)]),
        ("force", [(1.15, 0.0), (3.9, 0.0), (3.9, 1.0)]),
        ("force", [(5.05, 1.4), (6.15, 1.4)]),
        ("state", [(8.45, 1.4), (9.4, 1.4), (9.4, -1.0), (-2.0, -1.0), (-2.0, 2.8), (-1.15, 2.8)]),
        ("", [(-2.0, 1.4), (-1.15, 1.4)]),
        ("", [(-2.0, 0.0), (-1.15, 0.0)]),
        ("state, and the satisfaction of each objective", [(7.3, 1.8), (7.3, 4.2), (1.15, 4.2)]),
    ]
    return _diagram(blocks, arrows)
