"""The responses that a report plots, as a CSV file."""

import csv
import io
from collections.abc import Mapping

import numpy as np

from gym_lyapunov.loop import Trajectory
from gym_lyapunov.tasks import Task

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # in a spreadsheet


def response_table(task: Task, runs: Mapping[str, Mapping[str, Trajectory]], with_header: bool) -> str:
    """Write a row for each sample of each run, in seconds and the function's own units.

    Args:
        task: The task.
        runs: By the title of each case, and then by the name of each controller.
        with_header: Whether to begin with the names of the columns.

    Returns:
        The text. A run that exceeds a limit ends there.
    """
    stepped = task.case_layout.stepped
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if with_header:
        targets = [f"{name} target" for name in task.set_points]
        writer.writerow(map(_as_text, ["case", "controller", "time (s)", *task.signals, *targets, *stepped]))
    for title, by_name in runs.items():
        for name, run in by_name.items():
            columns = [
                *map(run.__getitem__, task.signals),
                *map(run.target, task.set_points),
                *map(run.parameter, stepped),
            ]
            n_rows = len(run.t) - 1 if run.inside.all() else min(run.inside.argmin() + 1, len(run.t) - 1)
            rows = np.column_stack([column[:n_rows] for column in (run.t, *columns)]).tolist()
            writer.writerows([title, _as_text(name), *map("{:.8g}".format, row)] for row in rows)
    return text.getvalue()


def _as_text(name: str) -> str:
    return f"'{name}" if name.startswith(_STARTS_A_FORMULA) else name
