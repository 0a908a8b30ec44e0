"""Which controller to recommend, and in which cases to show them all."""

import math
from collections.abc import Mapping

import numpy as np

from gym_lyapunov.analysis.scoring.breach import DIGITS
from gym_lyapunov.analysis.scoring.case_samples import final_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import Score, counted_measures, measures_from, ramps
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.network import is_learned
from gym_lyapunov.objectives import ramp
from gym_lyapunov.report.result import LEAST_GAIN, Entry, NetworkRejection, ShownStart
from gym_lyapunov.tasks import Task

SIMPLEST_FIRST = ("pid", "lqr", "fuzzy", "fuzzy_system", "supervisory", "network")
_MOST_SHOWN = 3
_ALIKE = 1.05
_SHORTFALL_DIGITS = 1  # controllers that miss their margins by about as much are ranked by their scores


def recommend(entries: Mapping[str, Entry]) -> str:
    """The best of those that have their margins and are not refuted or, if there is none, the nearest to that.

    Among equal scores it is the one with more margin and a quieter input and, where those are alike, the simplest.
    Among scores of 0, it is the one that misses by least. A network must first have earned its place.
    """
    ranks = {
        name: (
            _faults(entry),
            round(entry.margins.shortfall, _SHORTFALL_DIGITS),
            -entry.score.min_satisfaction,
            _misses(entry.score),
        )
        for name, entry in entries.items()
        if unearned(name, entries) is None
    }
    strains = {name: _strain(entries[name]) for name, rank in ranks.items() if rank == min(ranks.values())}
    alike = [name for name, strain in strains.items() if strain <= _ALIKE * min(strains.values())]
    return min(alike, key=lambda name: _complexity(entries[name].controller))


def unearned(name: str, entries: Mapping[str, Entry]) -> NetworkRejection | None:
    """Why this controller, if it holds a network, is not worth having in place of one that holds none.

    It must gain `LEAST_GAIN` over the best of those, and lose nothing to its base under the input and delay errors.
    """
    entry = entries[name]
    rivals = {
        other: each
        for other, each in entries.items()
        if not is_learned(each.controller) and _faults(each) <= _faults(entry)
    }
    if not (rivals and is_learned(entry.controller)):
        return None
    best = max(rivals, key=lambda other: rivals[other].score.min_satisfaction)
    gain = round(entry.score.min_satisfaction - rivals[best].score.min_satisfaction, DIGITS)
    if gain < LEAST_GAIN:
        return NetworkRejection(best, gain, under_errors=False)
    base = next((other for other, each in rivals.items() if each.controller in entry.controller.parts), best)
    own, its = entry.margins.score_under_errors, rivals[base].margins.score_under_errors
    if own is not None and its is not None and own < its:
        return NetworkRejection(base, own - its, under_errors=True)
    return None


def _faults(entry: Entry) -> tuple[bool, bool, bool]:
    """What counts before the score, the gravest first."""
    return not entry.score.within_limits, entry.proof == "refuted", not entry.margins.met


def _misses(score: Score) -> list[float]:
    """For a score of 0, the furthest first."""
    return [] if score.min_satisfaction else sorted(score.misses.values(), reverse=True)


def _complexity(controller: Controller) -> int:
    """A kind of the user's own comes last."""
    return SIMPLEST_FIRST.index(controller.kind) if controller.kind in SIMPLEST_FIRST else len(SIMPLEST_FIRST)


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
    rooms = ramps(task, measures).min(axis=1)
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
