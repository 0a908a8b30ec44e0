"""Tables and progress in the terminal. Users' text is never read as markup."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from gym_lyapunov.analysis.margins.check import MarginCheck
from gym_lyapunov.analysis.scoring.scores import Measures, Score
from gym_lyapunov.benchmark import PolicyScore
from gym_lyapunov.cli.signals import stop_if_signalled
from gym_lyapunov.report import margin_wording, wording
from gym_lyapunov.report.chip import chip_rows
from gym_lyapunov.report.result import Entry
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify import Certificate

_PIPED_WIDTH = 200  # characters, where there is no terminal to give a width
_SECONDS_PER_LINE = 4  # at least, for one stage where there is no terminal
_LEAST_STEP = 0.1  # of a stage, from one such line to the next
_ALMOST_DONE = 0.999  # a full bar stops its clock, which must run until the next stage begins


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table, with its first column aligned left and the others right.

    Args:
        header: The title of each column.
        rows: The cells of each row.
    """
    grid = Table()
    for index, name in enumerate(header):
        grid.add_column(Text(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console = Console(width=_PIPED_WIDTH)
    console.print(grid)


def scores(task: Task, found: Mapping[str, Score], proofs: Mapping[str, Certificate] | None = None) -> None:
    """Print a table of each controller's satisfactions and worst measures.

    Args:
        task: The task, which gives the objectives and their units.
        found: The score of each controller, by its name.
        proofs: The certificates of those that have one. They add the proved bounds, and a column on stability.
    """
    header = ["controller", *task.objectives, "worst"]
    if proofs:
        header.append("stability")
    rows = []
    for name, score in found.items():
        proof = (proofs or {}).get(name)
        figures = {
            key: "; ".join([wording.measure(task, key, score), *wording.bound(task, key, proof)])
            for key in task.objectives
        }
        cells = [f"{score.satisfaction[key]:.3f} ({figure})" for key, figure in figures.items()]
        cells.append(f"{score.min_satisfaction:.3f}")
        if proofs:
            cells.append("" if proof is None else proof.label)
        rows.append([name, *cells])
    table(header, rows)


def policy_scores(task: Task, found: Mapping[str, PolicyScore]) -> None:
    """Print a table of each policy's scores, its worst measures, and how it fares under input and delay errors.

    Args:
        task: The task, which gives the objectives and their units.
        found: The score of each policy, by its name.
    """
    rows = []
    for name, result in found.items():
        worst = Measures(result.measures, within_limits=not result.exceeded)
        measures = [wording.measure(task, key, worst) for key in task.objectives]
        errors = result.under_errors
        under_errors = "" if errors is None else f"{errors.score:.3f}, {errors.mean:.3f}"
        robust = "yes" if result.robust else "no"
        rows.append([name, f"{result.score:.3f}", f"{result.mean:.3f}", *measures, under_errors, robust])
    table(["policy", "worst", "mean", *task.objectives, "worst, mean under errors", "robust"], rows)
    print("Robust: with and without the errors, every run keeps the limits and ends within its bands, however late.")


def entries(task: Task, found: Mapping[str, Entry]) -> None:
    """Print the tables of a design's scores and margins.

    Args:
        task: The task, which gives the objectives and their units.
        found: The compared controllers, by name.
    """
    proofs = {name: entry.certificate for name, entry in found.items() if entry.certificate is not None}
    scores(task, {name: entry.score for name, entry in found.items()}, proofs)
    margins(task, {name: entry.margins for name, entry in found.items()})
    if rows := chip_rows(task, found):
        titles, columns = zip(*rows, strict=True)
        table(["controller", *titles], zip(found, *columns, strict=True))


def margins(task: Task, found: Mapping[str, MarginCheck]) -> None:
    """Print a table of each controller's margins.

    Args:
        task: The task, which gives the unit of time.
        found: The margins of each controller, by its name.
    """
    table(
        ["controller", *margin_wording.MARGIN_HEADS],
        [[name, *margin_wording.margin_cells(task, each)] for name, each in found.items()],
    )


@contextmanager
def stages(side_by_side: bool = False) -> Iterator[Callable[[str, float], None]]:
    """Show progress on stderr: a bar for each stage on a terminal, and otherwise a line as each begins and goes on.

    A stage that is done when it is first reported is news, such as a score, and gets a line of its own.

    Args:
        side_by_side: Whether stages overlap, and so report their own ends. Otherwise each ends as the next begins.

    Yields:
        The function to call with the name of a stage, and the fraction of it that is done.
    """
    console = Console(stderr=True)
    bars: dict[str, TaskID] = {}
    printed: dict[str, tuple[float, float]] = {}  # the time and the fraction of each stage's last line
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:

        def report(stage: str, fraction: float) -> None:
            stop_if_signalled()
            if stage not in bars and fraction == 1:
                console.print(Text(stage), soft_wrap=True)
                return
            if stage not in bars:
                for bar in () if side_by_side else bars.values():
                    progress.update(bar, total=1, completed=1)
                bars[stage] = progress.add_task(stage, total=None)
            if fraction:
                completed = fraction if side_by_side else min(fraction, _ALMOST_DONE)
                progress.update(bars[stage], total=1, completed=completed)
            last_time, last_fraction = printed.get(stage, (-math.inf, -math.inf))
            is_due = time.monotonic() > last_time + _SECONDS_PER_LINE and last_fraction + _LEAST_STEP <= fraction < 1
            if is_due and not console.is_terminal:
                console.print(Text(f"{stage}: {fraction:.0%}" if stage in printed else f"{stage}..."))
                printed[stage] = time.monotonic(), fraction

        yield report
        for bar in bars.values():
            progress.update(bar, total=1, completed=1)
