"""Which controller to recommend, and the further figures of the report."""

from collections.abc import Mapping

import numpy as np

from gym_lyapunov.analysis.cases import tuning_cases
from gym_lyapunov.analysis.limit import estimate_limit
from gym_lyapunov.analysis.replay import on_the_continuous_plant
from gym_lyapunov.analysis.robustness import sweep
from gym_lyapunov.analysis.scoring import Score, measures_from
from gym_lyapunov.objectives import ramp
from gym_lyapunov.progress import Share, part_of
from gym_lyapunov.report.result import Comparison, Entry, Learning, ShownStart
from gym_lyapunov.tasks import Task

SIMPLEST_FIRST = ("pid", "lqr", "fuzzy", "supervisory", "network")
_MOST_SHOWN = 3


def recommend(entries: Mapping[str, Entry]) -> str:
    """The best of those that keep the limits and are not refuted, and the simplest on a tie."""

    def rank(name: str) -> tuple[bool, bool, float, int]:
        entry = entries[name]
        complexity = SIMPLEST_FIRST.index(entry.controller.kind)
        return not entry.score.within_limits, entry.proof == "refuted", -entry.score.min_satisfaction, complexity

    return min(entries, key=rank)


def compare(
    task: Task,
    seed: int,
    entries: dict[str, Entry],
    omitted: dict[str, str],
    learning: Learning | None,
    progress: Share,
) -> Comparison:
    recommended = recommend(entries)
    best, controllers = entries[recommended], {name: entry.controller for name, entry in entries.items()}
    tightest_first = _tightest_first(task, best.score)
    return Comparison(
        task=task,
        seed=seed,
        entries=entries,
        recommended=recommended,
        binding=tightest_first[0],
        continuous=on_the_continuous_plant(task, best.controller, seed),
        starts=_shown_starts(task, entries, best.score, tightest_first),
        limit=estimate_limit(task, best.controller, best.score, part_of(progress, 0.2, 0.6)),
        robustness=sweep(task, controllers, tuning_cases(task, seed + 1), part_of(progress, 0.6, 1)),
        omitted=omitted,
        learning=learning,
    )


def _tightest_first(task: Task, score: Score) -> list[str]:
    """The objectives, by their satisfaction before it is cut off at 0 and 1."""

    def room(name: str) -> float:
        return float(ramp(score.measures[name], task.objectives[name].good, task.objectives[name].bad))

    return sorted(task.objectives, key=room)


def _shown_starts(task: Task, entries: Mapping[str, Entry], best: Score, tightest_first: list[str]) -> list[ShownStart]:
    """The starts that the spec asks to plot, or else the hardest."""
    judged: dict[tuple[float, ...], list[str]] = {}
    if task.shown_starts:
        for case in task.nominal_cases(np.array(task.shown_starts)).tolist():
            judged[tuple(case)] = list(task.objectives)
    else:
        for name in tightest_first:
            judged.setdefault(tuple(best.hardest[name]), task.judged_with(name))
        judged = dict(list(judged.items())[:_MOST_SHOWN])
    measures = {name: measures_from(task, entry.controller, np.array(list(judged))) for name, entry in entries.items()}
    return [
        ShownStart(list(case), objectives, {name: rows[index] for name, rows in measures.items()})
        for index, (case, objectives) in enumerate(judged.items())
    ]
