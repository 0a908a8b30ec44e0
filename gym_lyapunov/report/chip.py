"""How each controller fits the spec's microcontroller, in cells and sentences."""

from collections.abc import Mapping

from gym_lyapunov.export.footprint import Footprint
from gym_lyapunov.report.result import Entry
from gym_lyapunov.tasks import Task


def chip_rows(task: Task, entries: Mapping[str, Entry]) -> list[tuple[str, list[str]]]:
    """Give the title of each figure, and a cell for each controller. Without a chip there are none."""
    if task.chip is None:
        return []
    found = [entry.footprint for entry in entries.values() if entry.footprint is not None]
    return [
        ("instructions", [f"{each.instructions:,}" for each in found]),
        ("flash", [_size(each.flash) for each in found]),
        ("RAM", [_size(each.ram) for each in found]),
        ("computes in", [_precision(each) for each in found]),
        ("fits the sample", ["yes" if entry.fits else "no" for entry in entries.values()]),
    ]


def on_the_chip(task: Task, entry: Entry) -> str:
    """Say what a controller takes, in a clause that starts with "its"."""
    assert entry.footprint is not None
    return (
        f"its longest step takes about {entry.footprint.instructions:,} instructions in {_precision(entry.footprint)}, "
        f"where {task.instruction_budget:,} are allowed"
    )


def chip_lines(task: Task, entry: Entry) -> list[str]:
    """Write the verdict's line on the recommended controller, if the spec has a chip."""
    if task.chip is None or entry.footprint is None:
        return []
    memory = f"It needs {_size(entry.footprint.flash)} of flash and {_size(entry.footprint.ram)} of RAM."
    return [f"On a {task.chip.title}, {on_the_chip(task, entry)}. {memory} Those figures are for {entry.c_file}."]


def _precision(footprint: Footprint) -> str:
    return "float" if footprint.single else "double"


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1000:.1f} kB"
