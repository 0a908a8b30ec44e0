"""The cases in which a report shows all controllers."""

from collections.abc import Mapping

import numpy as np

from gym_lyapunov.analysis.scoring.case_samples import final_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import counted_measures, measures_from, ramps
from gym_lyapunov.controllers import Controller
from gym_lyapunov.pipeline.recommendation import tightest_first
from gym_lyapunov.report.result import Entry, ShownStart
from gym_lyapunov.tasks import Task

_MOST_SHOWN = 3  # hardest starts, for a spec that has no scenarios and names no starts to plot


def _hardest_of_each_group(task: Task, controller: Controller, seed: int) -> dict[tuple[float, ...], list[str]]:
    """The hardest of the final cases in each group, with the names of the objectives that are judged there."""
    cases = final_cases(task, seed)
    measures = counted_measures(task, cases, Scorer.of(task, controller).run(cases.values))[0]
    worst_satisfactions = ramps(task, measures).min(axis=1)  # not cut off at 0 or 1
    hardest = {}
    for box, group in enumerate(task.case_set.groups):
        rows = np.flatnonzero(cases.box == box)
        row = rows[worst_satisfactions[rows].argmin()]
        hardest[tuple(cases.values[row].tolist())] = group.objectives
    return hardest


def shown_starts(task: Task, seed: int, entries: Mapping[str, Entry], recommended: str) -> list[ShownStart]:
    """Choose the cases to plot, and measure every controller in each.

    They are the hardest case of each scenario, and the starts that the spec asks to plot. If there are none of those,
    they are the hardest starts of the tightest objectives.

    Args:
        task: The task.
        seed: The design's seed, which picks the cases.
        entries: All controllers, by name.
        recommended: The name of the one for which the cases are to be hardest.

    Returns:
        The cases, each with its objectives and every controller's measures.
    """
    judged = _hardest_of_each_group(task, entries[recommended].law, seed) if task.scenarios else {}
    if task.shown_starts:
        for case in task.case_set.nominal_cases(np.array(task.shown_starts)).tolist():
            judged[tuple(case)] = list(task.objectives)
    if not judged:
        for name in tightest_first(task, entries[recommended].score):
            judged.setdefault(tuple(entries[recommended].score.hardest[name]), task.case_set.judged_with(name))
        judged = dict(list(judged.items())[:_MOST_SHOWN])
    measures = {name: measures_from(task, entry.law, np.array(list(judged))) for name, entry in entries.items()}
    return [
        ShownStart(list(case), objectives, {name: rows[index] for name, rows in measures.items()})
        for index, (case, objectives) in enumerate(judged.items())
    ]
