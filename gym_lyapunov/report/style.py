"""The look of every plot, and how one gets into a page."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gym_lyapunov.files import PathLike, atomic
from gym_lyapunov.report.result import Picture
from gym_lyapunov.tasks.units import Unit

_TUNED = {"pid": "#d9822b", "lqr": "#2a6fb0", "mpc": "#8c5fb3", "learned": "#1b9168"}
_OTHERS = ["#c2455c", "#7a6a4f", "#3aa6b9", "#9a9a23", "#d070b0", "#555555"]
GOOD = "#dcefdc"  # pale green, for bands and for what meets the objectives
BAD = "#b03030"  # red, for limits and the critical point
PROVED = "#cfe0f3"  # pale blue, for proved regions
_LEGEND_HEIGHT = 0.5  # inches, above the panels

_SETTINGS = {
    "text.parse_math": False,  # a user's $ stays a $
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "gym-lyapunov",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,  # it would overlap a title
    "axes.grid": True,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
}


def colours(names: Iterable[str]) -> dict[str, str]:
    """Give each controller a colour. PID, LQR, MPC and the learned one always have the same.

    Args:
        names: The names of the controllers.

    Returns:
        A hexadecimal colour for each name, in the same order.
    """
    names = list(names)
    others = [name for name in names if name not in _TUNED]
    return {name: _TUNED.get(name) or _OTHERS[others.index(name) % len(_OTHERS)] for name in names}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's matplotlib settings, as a context manager or a decorator."""
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(rows: int, columns: int, height: float, width: float = 9.5, **shared: Any) -> tuple[Figure, Any]:
    """Make a figure with a grid of axes, without pyplot.

    Args:
        rows: The number of rows.
        columns: The number of columns.
        height: The height of one row, in inches.
        width: The width of the figure, in inches.
        shared: Passed to `Figure.subplots`, such as `sharex`.

    Returns:
        The figure, and its axes in an array of shape (rows, columns).
    """
    figure = Figure(figsize=(width, height * rows + _LEGEND_HEIGHT), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def time_axis(axes: Axes, unit: Unit, end: float, most_ticks: int = 8) -> None:
    """Label the axis of a plot over seconds in another unit.

    Args:
        axes: The panel.
        unit: The unit of time to show.
        end: The last time, in seconds.
        most_ticks: The most intervals between its labels.
    """
    ticks = MaxNLocator(most_ticks, steps=[1, 2, 5, 10]).tick_values(0, unit.factor * end)
    axes.set_xticks(np.divide(ticks, unit.factor), [f"{tick:g}" for tick in ticks])
    axes.set(xlabel=unit.label("time"), xlim=(0, end))


def legend(figure: Figure, entries: dict[str, Any], columns: int = 6) -> None:
    """Put a legend above a figure's panels.

    Args:
        figure: The figure.
        entries: The artist for each label.
        columns: The most entries in one row.
    """
    figure.legend(list(entries.values()), list(entries), loc="outside upper center", ncols=min(len(entries), columns))


def picture(title: str, caption: str, figure: Figure) -> Picture:
    """Render a figure as SVG, to be embedded in a page.

    Args:
        title: The picture's title.
        caption: The text below it.
        figure: The figure, whose layout this freezes.

    Returns:
        The picture.
    """
    content = io.BytesIO()
    if (layout := figure.get_layout_engine()) is not None:  # left to savefig, this costs a second drawing
        layout.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(content, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    return Picture(title, caption, content.getvalue())


def save_image(path: PathLike, figure: Figure) -> None:
    """Write a figure as a PNG file.

    Args:
        path: The file.
        figure: The figure.
    """
    with atomic(path) as file:
        figure.savefig(file, format="png", dpi=150, metadata={"Software": None})
