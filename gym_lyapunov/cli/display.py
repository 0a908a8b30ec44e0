"""Tables and progress in the terminal. Users' text is never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from gym_lyapunov.analysis.margins.check import MarginCheck
from gym_lyapunov.analysis.scoring.scores import Score
from gym_lyapunov.cli.signals import stop_if_signalled
from gym_lyapunov.report import wording
from gym_lyapunov.report.result import Entry
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify import Certificate


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    grid = Table()
    for index, name in enumerate(header):
        grid.add_column(Text(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(grid)


def scores(task: Task, found: Mapping[str, Score], proofs: Mapping[str, Certificate] | None = None) -> None:
    """Each controller's satisfactions with its worst measures, and what is proved of it if any has a certificate."""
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


def entries(task: Task, found: Mapping[str, Entry]) -> None:
    proofs = {name: entry.certificate for name, entry in found.items() if entry.certificate is not None}
    scores(task, {name: entry.score for name, entry in found.items()}, proofs)
    margins({name: entry.margins for name, entry in found.items()})


def margins(found: Mapping[str, MarginCheck]) -> None:
    table(["controller", *wording.MARGIN_HEADS], [[name, *wording.margin_cells(each)] for name, each in found.items()])


@contextmanager
def stages(side_by_side: bool = False) -> Iterator[Callable[[str, float], None]]:
    """A progress bar for each stage on a terminal, and otherwise one line as each begins.

    Stages that run `side_by_side` report their own ends. Any other ends as the next begins.
    """
    console = Console(stderr=True)
    bars: dict[str, TaskID] = {}
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:

        def report(stage: str, fraction: float) -> None:
            stop_if_signalled()
            if stage not in bars:
                for bar in () if side_by_side else bars.values():
                    progress.update(bar, total=1, completed=1)
                bars[stage] = progress.add_task(stage, total=None)
                if not console.is_terminal:
                    console.print(Text(f"{stage}..."))
            if fraction:
                progress.update(bars[stage], total=1, completed=fraction if side_by_side else min(fraction, 0.999))

        yield report
        for bar in bars.values():
            progress.update(bar, total=1, completed=1)
