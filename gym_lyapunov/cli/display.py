"""Tables and progress in the terminal. Users' text is never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from gym_lyapunov.cli.signals import stop_if_signalled
from gym_lyapunov.report import wording
from gym_lyapunov.tasks import Task


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table()
    for index, name in enumerate(header):
        grid.add_column(Text(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(grid)


def scores(task: Task, rows: Mapping[str, Mapping[str, Any]]) -> None:
    """Each controller's satisfactions, with its worst measures."""
    proved = ["stability"] if any("proof" in row for row in rows.values()) else []

    def cells(row: Mapping[str, Any]) -> list[str]:
        each = [
            f"{row['satisfaction'][name]:.3f} ({wording.amount(item, row['measures'][name], row['within_limits'])})"
            for name, item in task.objectives.items()
        ]
        return [*each, f"{row['min_satisfaction']:.3f}", *([row.get("proof", "")] if proved else [])]

    table(["controller", *task.objectives, "worst", *proved], [[name, *cells(row)] for name, row in rows.items()])


@contextmanager
def stages() -> Iterator[Callable[[str, float], None]]:
    """A progress bar for each stage on a terminal, and otherwise one line as each begins."""
    console = Console(stderr=True)
    bars: dict[str, TaskID] = {}
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:

        def report(stage: str, share: float) -> None:
            stop_if_signalled()
            if stage not in bars:
                for bar in bars.values():
                    progress.update(bar, total=1, completed=1)
                bars[stage] = progress.add_task(stage, total=None)
                if not console.is_terminal:
                    console.print(Text(f"{stage}..."))
            if share:
                progress.update(bars[stage], total=1, completed=min(share, 0.999))

        yield report
        for bar in bars.values():
            progress.update(bar, total=1, completed=1)
