"""Self-contained HTML pages. Users' text is escaped, and pictures are embedded."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from gym_lyapunov.analysis.margins.check import MarginCheck
from gym_lyapunov.analysis.scoring.case_samples import has_every_corner
from gym_lyapunov.files import MARK, PathLike, write_text
from gym_lyapunov.report import margin_wording, wording
from gym_lyapunov.report.chip import chip_rows
from gym_lyapunov.report.result import DesignResult, Picture
from gym_lyapunov.tasks import Task


def write_page(path: PathLike, template: str, **values: object) -> None:
    """Render a template to a file.

    Args:
        path: The HTML file to write.
        template: The name of a file in `templates`, without ".html".
        values: The template's variables. It also gets `wording`, `margin_wording`, and the `mark` of our files.
    """
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(f"{template}.html")
    write_text(path, page.render(wording=wording, margin_wording=margin_wording, mark=MARK, **values))


def write_report(path: PathLike, result: DesignResult) -> None:
    """Write the report of a design.

    Args:
        path: The HTML file to write.
        result: What the design found, with its pictures.
    """
    found = result.comparison
    write_page(
        path,
        "design",
        task=found.task,
        found=found,
        verdict=result.verdict,
        notes=result.notes,
        checks={name: entry.margins for name, entry in found.entries.items()},
        titles=found.titles,
        recommended=found.recommended,
        chip_rows=chip_rows(found.task, found.entries),
        every_corner=has_every_corner(found.task),
    )


def write_loop_page(path: PathLike, task: Task, checks: Mapping[str, MarginCheck], loops: Sequence[Picture]) -> None:
    """Write a page with only the report's part on margins.

    Args:
        path: The HTML file to write.
        task: The task on which the margins were checked.
        checks: The margins of each controller, by its name.
        loops: The pictures of their Bode and Nyquist curves.
    """
    write_page(path, "margins", task=task, checks=checks, titles={}, recommended=None, loops=loops)


def write_plots(folder: Path, pictures: Sequence[Picture]) -> None:
    """Write each picture as an SVG file, named after its title. Later ones of the same title get a number."""
    counts = Counter[str]()
    for each in pictures:
        stem = each.title.casefold().replace(" ", "-")
        counts[stem] += 1
        name = stem if counts[stem] == 1 else f"{stem}-{counts[stem]}"
        write_text(folder / f"{name}.svg", each.svg.decode())
