"""The table, the plots and the page of a Pareto front."""

import itertools
import math
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gym_lyapunov.report.pages import write_page
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.naming import amount, unit_of

if TYPE_CHECKING:  # matplotlib is slow to load
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PAIRED = 3  # objectives that get a panel for each pair; more get parallel coordinates
_MOST_LABELLED = 16  # points
_BLUE = "#2a6fb0"


class Shown(NamedTuple):
    """A front, as its report needs it.

    Attributes:
        name: That of the env or the spec.
        objectives: The names of the objectives.
        returns: Of shape (points, objectives).
        reference: The point from which the hypervolume is measured.
        hypervolume: That of the front.
        expected_utility: Likewise.
        curve: The number of runs and the hypervolume after each round.
        files: Each policy's, within the folder.
        task: The task, for the front of a spec.
        measures: For the front of a spec, each controller's worst measures.
    """

    name: str
    objectives: list[str]
    returns: np.ndarray
    reference: np.ndarray
    hypervolume: float
    expected_utility: float
    curve: list[tuple[int, float]]
    files: list[str]
    task: Task | None
    measures: list[dict[str, float]]


def _titles(objectives: list[str]) -> list[str]:
    """An env that does not name its objectives has them numbered."""
    return [f"objective {name}" if name.isdigit() else name for name in objectives]


def front_table(front: Shown) -> list[list[str]]:
    """List a front's points.

    Args:
        front: The front.

    Returns:
        A header, and a row for each point: its file, and its returns or, for a spec, all its measures.
    """
    if (task := front.task) is None:
        names = _titles(front.objectives)
        cells = [[f"{value:.4g}" for value in row] for row in front.returns]
    else:
        names = list(dict.fromkeys([*front.objectives, *task.objectives]))
        cells = [[amount(task, task.objectives[name], row[name]) for name in names] for row in front.measures]
    return [["file", *names], *([file, *row] for file, row in zip(front.files, cells, strict=True))]


def front_summary(front: Shown) -> list[str]:
    """Put a front into words.

    Args:
        front: The front.

    Returns:
        Its figures and, for two objectives of a spec, what the best of one costs in the other.
    """
    reference = ", ".join(f"{value:.4g}" for value in front.reference)
    count = len(front.returns)
    scale = "" if front.task is None else ", in satisfactions that are not clipped"
    lines = [
        f"The front has {count} point{'s' * (count != 1)}. Its hypervolume is {front.hypervolume:.6g} from "
        f"({reference}), and its expected utility {front.expected_utility:.4g}{scale}."
    ]
    if front.task is not None and count == 1:
        lines.append(
            f"Of {front.curve[-1][0]} tunings, the others were no better in any objective, or missed a margin or a "
            "held objective."
        )
    elif front.task is not None and len(front.objectives) == 2:
        _, first, *_, last = front_table(front)
        gained, lost = front.objectives
        lines.append(f'Taking "{gained}" from {first[1]} to {last[1]} takes "{lost}" from {first[2]} to {last[2]}.')
    return lines


def _coordinates(front: Shown) -> tuple[np.ndarray, list[str]]:
    """The values to plot, and the label of each column. A spec's are its measures, in the units that it names."""
    if (task := front.task) is None:
        return front.returns, _titles(front.objectives)
    units = {name: unit_of(task, task.objectives[name]) for name in front.objectives}
    values = [[row[name] * unit.factor for name, unit in units.items()] for row in front.measures]
    return np.array(values), [unit.label(f"{name}: {task.objectives[name].title}") for name, unit in units.items()]


def _pairs(front: Shown, row: "list[Axes]") -> None:
    values, labels = _coordinates(front)
    for axes, (across, up) in zip(row, itertools.combinations(range(len(labels)), 2), strict=True):
        if len(labels) == 2:  # the edge of what the points dominate
            axes.step(*values.T, where="pre", color="#999999", lw=1)
        axes.plot(values[:, across], values[:, up], "o", color=_BLUE, ms=5)
        for number, point in enumerate(values[:, [across, up]] if len(values) <= _MOST_LABELLED else []):
            axes.annotate(str(number), point, xytext=(5, 4), textcoords="offset points", fontsize=8)
        axes.set(xlabel=labels[across], ylabel=labels[up])
        axes.margins(0.08)


def _parallel_coordinates(front: Shown, axes: "Axes") -> None:
    values, labels = _coordinates(front)
    low = values.min(axis=0)
    high = values.max(axis=0)
    axes.plot(((values - low) / np.where(high > low, high - low, 1.0)).T, color=_BLUE, lw=1, alpha=0.45)
    ticks = [f"{fill(label, 18)}\n{a:.3g} to {b:.3g}" for label, a, b in zip(labels, low, high, strict=True)]
    axes.set_xticks(range(len(labels)), ticks)
    axes.set_yticks([0, 1], ["lowest", "highest"])


def write_front_report(folder: Path, front: Shown) -> None:
    """Write report.html, and the plot of the front as front.png.

    Args:
        folder: The front's folder.
        front: The front.
    """
    from gym_lyapunov.report.style import panels, picture, save_image, styled

    with styled():
        size = len(front.objectives)
        figure: Figure
        if size <= _MOST_PAIRED:
            figure, (row,) = panels(1, math.comb(size, 2), 3.6, width=6.5 if size == 2 else 9.5)
            _pairs(front, row)
        else:
            figure, ((axes,),) = panels(1, 1, 3.6)
            _parallel_coordinates(front, axes)
        better = "larger returns are better" if front.task is None else "smaller measures are better"
        figure.suptitle(f"{front.name}: {better}", fontsize="medium")
        save_image(folder / "front.png", figure)
        plot = picture("The front", f"Each policy is a {'point' if size <= _MOST_PAIRED else 'line'}.", figure)
        figure, ((axes,),) = panels(1, 1, 2.2, width=6.5)
        axes.plot(*np.transpose(front.curve), "o-", color=_BLUE, ms=4)
        axes.set(xlabel="runs", ylabel="hypervolume")
        axes.xaxis.get_major_locator().set_params(integer=True)
        curve = picture("The search", "If the hypervolume still rises at the end, ask for more runs.", figure)
    values = {"summary": front_summary(front), "table": front_table(front), "pictures": [plot, curve]}
    write_page(folder / "report.html", "front", name=front.name, **values)
