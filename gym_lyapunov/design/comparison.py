"""Which controller to recommend, and in which cases to show them all."""

import math
from collections.abc import Mapping

import numpy as np

from gym_lyapunov.analysis.cases import final_cases
from gym_lyapunov.analysis.scorer import Scorer
from gym_lyapunov.analysis.scoring import Score, counted_measures, measures_from
from gym_lyapunov.controllers import Controller
from gym_lyapunov.objectives import ramp
from gym_lyapunov.report.result import Entry, ShownStart
from gym_lyapunov.tasks import Task

SIMPLEST_FIRST = ("pid", "lqr", "fuzzy", "fuzzy_system", "supervisory", "network")
_MOST_SHOWN = 3
_ALIKE = 1.05
_SHORTFALL_DIGITS = 1  # controllers that miss their margins by about as much are ranked by their scores


def recommend(entries: Mapping[str, Entry]) -> str:
    """The best of those that have their margins and are not refuted or, if there is none, the nearest to that.

    Among equal scores it is the one with more margin and a quieter input and, where those are alike, the simplest.
    """

    def rank(name: str) -> tuple[bool, bool, float, float]:
        entry = entries[name]
        refuted, shortfall = entry.proof == "refuted", round(entry.margins.shortfall, _SHORTFALL_DIGITS)
        if not entry.margins.met:
            shortfall += 1
        return not entry.score.within_limits, refuted, shortfall, -entry.score.min_satisfaction

    first = min(map(rank, entries))
    strains = {name: _strain(entry) for name, entry in entries.items() if rank(name) == first}
    alike = [name for name, strain in strains.items() if strain <= _ALIKE * min(strains.values())]
    return min(alike, key=lambda name: SIMPLEST_FIRST.index(entries[name].controller.kind))


def distinct(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Without a learned controller that is its base untouched, whose curves would hide that one's."""
    others = {name: entry for name, entry in entries.items() if name != "learned"}
    repeats = "learned" in entries and any(each.law.digest == entries["learned"].law.digest for each in others.values())
    return others if repeats else dict(entries)


def _strain(entry: Entry) -> float:
    """Lower for more margin, and for a quieter input, which counts half as much."""
    linear = entry.margins.linear
    return math.inf if linear is None or not linear.stable else linear.disk_peak * math.sqrt(entry.activity)


def tightest_first(task: Task, score: Score) -> list[str]:
    """The objectives by their satisfaction, not cut off at 0; and then those that are met, by their share of `good`."""

    def room(name: str) -> float:
        measure, objective = score.measures[name], task.objectives[name]
        if measure < objective.good:
            return 2 - measure / objective.good
        return float(ramp(measure, objective.good, objective.bad))

    return sorted(task.objectives, key=room)


def _hardest_of_each_group(task: Task, controller: Controller, seed: int) -> dict[tuple[float, ...], list[str]]:
    cases = final_cases(task, seed)
    measures = counted_measures(task, cases, Scorer.of(task, controller).run(cases.values))[0]
    good, bad = np.transpose([(each.good, each.bad) for each in task.objectives.values()])
    rooms = np.min(ramp(measures, good, bad), axis=1)
    hardest = [np.flatnonzero(cases.box == box)[rooms[cases.box == box].argmin()] for box in range(len(task.groups))]
    return {
        tuple(cases.values[row].tolist()): group.objectives for row, group in zip(hardest, task.groups, strict=True)
    }


def shown_starts(task: Task, seed: int, entries: Mapping[str, Entry], recommended: str) -> list[ShownStart]:
    """The hardest case of each scenario, and the starts that the spec asks to plot; or else the hardest starts."""
    judged = _hardest_of_each_group(task, entries[recommended].law, seed) if task.scenarios else {}
    if task.shown_starts:
        for case in task.nominal_cases(np.array(task.shown_starts)).tolist():
            judged[tuple(case)] = list(task.objectives)
    if not judged:
        for name in tightest_first(task, entries[recommended].score):
            judged.setdefault(tuple(entries[recommended].score.hardest[name]), task.judged_with(name))
        judged = dict(list(judged.items())[:_MOST_SHOWN])
    measures = {name: measures_from(task, entry.law, np.array(list(judged))) for name, entry in entries.items()}
    return [
        ShownStart(list(case), objectives, {name: rows[index] for name, rows in measures.items()})
        for index, (case, objectives) in enumerate(judged.items())
    ]
