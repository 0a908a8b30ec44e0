"""The tables and the report of a study."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from gym_lyapunov.analysis.statistics import Estimate, interquartile_mean, median, success_rate
from gym_lyapunov.files import PathLike
from gym_lyapunov.report.pages import write_page
from gym_lyapunov.report.result import Picture
from gym_lyapunov.report.style import legend, panels, picture, styled

Table = list[list[str]]
"""A header, then rows."""
Groups = Mapping[str, tuple[str, str]]
"""Each arm's group and measure."""

HAS_MARGINS = "has margins"
ROBUST = "robust"
MEAN = "mean over the cases"
OVERVIEW = "Scores"
MEAN_OVERVIEW = "Mean scores"
_NOT_SUMMARISED = ("steps", "episodes", "converged")
_SMOOTHING_PARTS = 25  # a curve is smoothed over one of this many parts of its length
_CURVE_POINTS = 100


class StudyRun(NamedTuple):
    """The outcome of one arm of a study with one seed.

    Attributes:
        arm: The name of the arm.
        seed: The seed.
        values: Its figures by name, with None where it never converged or settled.
        curve: Rows of (episode, steps, measure) over the training.
        error: Why it crashed, or None if it finished.
    """

    arm: str
    seed: int
    values: dict[str, Any]
    curve: list[list[float]]
    error: str | None = None


def _number(value: float | None) -> str:
    if value is None or value == np.inf:
        return "never"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _cell(value: float | None) -> str:
    return ("no", "yes")[value] if isinstance(value, bool) else _number(value)


def _interval(estimate: Estimate) -> str:
    return f"{_number(estimate.value)} [{_number(estimate.low)}, {_number(estimate.high)}]"


def _by_group(runs: Sequence[StudyRun], groups: Groups) -> dict[str, dict[str, list[StudyRun]]]:
    result: dict[str, dict[str, list[StudyRun]]] = {}
    for run in runs:
        result.setdefault(groups[run.arm][0] or "Results", {}).setdefault(run.arm, []).append(run)
    return result


def _overview(by_group: Mapping[str, Mapping[str, Sequence[StudyRun]]], figure: str) -> Table:
    """A row for each group that has this figure. An arm named "GROUP: NAME" goes into the column NAME."""
    rows: dict[str, dict[str, str]] = {}
    for group, arms in by_group.items():
        for arm, own in arms.items():
            finished = [run.values for run in own if not run.error]
            for key in (
                key
                for key in (finished[0] if finished else ())
                if key.endswith(figure) or (key, figure) == ("bound", "score")
            ):
                column = key.removesuffix(f" {figure}") if key != figure else arm.removeprefix(f"{group}: ")
                estimate = median([values[key] for values in finished if key in values])
                cell = _number(estimate.value) if estimate.low == estimate.high else _interval(estimate)
                lacking = sum(values.get(key.removesuffix("score") + HAS_MARGINS) is False for values in finished)
                fragile = sum(values.get(ROBUST) is False for values in finished if figure == "score")
                remarks = {"without margins": lacking, "not robust": fragile} if estimate.high else {}
                remarks["crashed"] = len(own) - len(finished)
                counted = (f"{count} {remark}" for remark, count in remarks.items() if count)
                rows.setdefault(group, {})[column] = ", ".join([cell, *counted])
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    return [["", *columns], *([group, *(row.get(column, "") for column in columns)] for group, row in rows.items())]


def summary_tables(
    runs: Sequence[StudyRun], groups: Groups, references: Mapping[str, Mapping[str, Any]]
) -> dict[str, Table]:
    """Summarise a study's runs over the seeds. Crashed runs count as not converged.

    Args:
        runs: Every run of every arm, crashed ones too.
        groups: The group and the measure of each arm, by its name.
        references: The figures of the classical controllers, by their names. It may be empty.

    Returns:
        The tables by title. Each group has one, with a row for each figure of each arm. An overview comes first if
        several groups have scores, and the classical controllers come last.
    """
    tables: dict[str, Table] = {}
    by_group = _by_group(runs, groups)
    for title, figure in ((OVERVIEW, "score"), (MEAN_OVERVIEW, MEAN)):
        overview = _overview(by_group, figure)
        if len(overview) > 2:  # a header and a single row would only repeat that group's table
            tables[title] = overview
    for group, arms in by_group.items():
        rows = []
        for arm, own in arms.items():
            finished = [run.values for run in own if not run.error]
            figures = []
            if len(finished) < len(own):
                figures.append(["crashed", f"{len(own) - len(finished)} of {len(own)}", ""])
            if finished and "converged" in finished[0]:
                converged = sum(values["converged"] for values in finished)
                _, low, high = success_rate(converged, len(own))
                figures.append(["converged", f"{converged} of {len(own)} [{low:.0%}, {high:.0%}]", ""])
            for key in (key for key in (finished[0] if finished else ()) if key not in _NOT_SUMMARISED):
                data = [np.inf if values[key] is None else values[key] for values in finished if key in values]
                if key.endswith(HAS_MARGINS) or key == ROBUST:
                    figures.append([key, f"{sum(data)} of {len(own)}", ""])
                else:
                    figures.append(
                        [key.replace("_", " "), _interval(median(data)), _interval(interquartile_mean(data))]
                    )
            rows += [["" if i else arm, *figure] for i, figure in enumerate(figures)]
        tables[group] = [["arm", "figure", "median", "interquartile mean"], *rows]
    by_columns: dict[tuple[str, ...], Table] = {}  # tasks with other objectives would fill one table with empty cells
    for name, values in references.items():
        by_columns.setdefault(tuple(values), []).append([name, *map(_cell, values.values())])
    for columns, rows in by_columns.items():
        task = "" if len(by_columns) == 1 else f" of {rows[0][0].rpartition(': ')[0]}"
        tables[f"Classical controllers{task}"] = [["controller", *columns], *rows]
    return tables


def _curves(arms: Mapping[str, Sequence[StudyRun]], groups: Groups) -> Picture:
    """The learning curves of one group's arms. A run that stopped early keeps its last value."""
    figure, (row,) = panels(1, 2, 3.2, sharey=True)
    lines = {}
    for index, (arm, own) in enumerate(arms.items()):
        curves = [np.array(run.curve) for run in own if run.curve]
        for curve in curves:
            curve[:, 2] = uniform_filter1d(curve[:, 2], max(1, len(curve) // _SMOOTHING_PARTS), mode="nearest")
        for column, axes in enumerate(row if curves else ()):
            first = min(curve[0, column] for curve in curves)
            last = max(curve[-1, column] for curve in curves)
            grid = np.linspace(first, last, _CURVE_POINTS)
            resampled = [np.interp(grid, curve[:, column], curve[:, 2]) for curve in curves]
            low, middle, high = np.quantile(resampled, [0.25, 0.5, 0.75], axis=0)
            colour = f"C{index % 10}"  # matplotlib has ten, so further arms get another style of line
            (lines[arm],) = axes.plot(grid, middle, color=colour, ls=("-", "--", ":")[index // 10 % 3])
            axes.fill_between(grid, low, high, color=colour, alpha=0.15, lw=0)
    row[0].set(xlabel="episode", ylabel=" / ".join(dict.fromkeys(groups[arm][1] for arm in arms)) + " per episode")
    row[1].set(xlabel="steps")
    if lines:
        legend(figure, lines, columns=3)
    caption = "Training episodes, smoothed over 4% of each run: the median over seeds, and their middle half."
    return picture("", caption, figure)


def write_report(
    path: PathLike, title: str, note: str, runs: Sequence[StudyRun], groups: Groups, tables: Mapping[str, Table]
) -> None:
    """Write the report of a study, with the learning curves of each group that has any.

    Args:
        path: The HTML file to write.
        title: The title of the page.
        note: A paragraph to go below it.
        runs: Every run of every arm, crashed ones too.
        groups: The group and the measure of each arm, by its name.
        tables: The tables from `summary_tables`.
    """
    with styled():
        pictures = {
            group: _curves(arms, groups)
            for group, arms in _by_group(runs, groups).items()
            if any(run.curve for own in arms.values() for run in own)
        }
    write_page(path, "study", name=title, note=note, runs=runs, tables=tables, pictures=pictures)
