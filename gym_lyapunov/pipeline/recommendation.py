"""Which controller to recommend."""

import math
from collections.abc import Mapping

from gym_lyapunov.analysis.scoring.breach import DIGITS
from gym_lyapunov.analysis.scoring.scores import Score
from gym_lyapunov.controllers.network import is_learned
from gym_lyapunov.objectives import ramp
from gym_lyapunov.report.result import LEAST_GAIN, Entry, NetworkRejection
from gym_lyapunov.tasks import Task

_ALIKE = 1.05  # controllers whose tie-break costs are within this factor are ranked by their simplicity
_SHORTFALL_DIGITS = 1  # controllers that miss their margins by about as much are ranked by their scores


def recommend(entries: Mapping[str, Entry]) -> str:
    """Pick the best controller among those that fit the chip, keep the limits, are not refuted and have their margins.

    If there is none, it is the one that comes nearest. Among equal scores it is one without a solver; then the one with
    more margin and a quieter input; and, where those are alike, the simplest. Among scores of 0, it is the one that
    misses by least. A network among the `rejections` is passed over.

    Args:
        entries: The controllers by name. There must be at least one.

    Returns:
        The name of the recommended one.
    """
    sort_keys = {
        name: (
            _faults(entry),
            round(entry.margins.shortfall, _SHORTFALL_DIGITS),
            -entry.score.min_satisfaction,
            _misses(entry.score),
            entry.law.iterates,
        )
        for name, entry in entries.items()
        if _rejection(name, entries) is None
    }
    tied = [name for name, key in sort_keys.items() if key == min(sort_keys.values())]
    costs = {name: _tie_break_cost(entries[name]) for name in tied}
    alike = [name for name, cost in costs.items() if cost <= _ALIKE * min(costs.values())]
    return min(alike, key=lambda name: entries[name].rank)


def rejections(entries: Mapping[str, Entry]) -> dict[str, NetworkRejection]:
    """Find the networks that are not worth having in place of a controller without one.

    Args:
        entries: The controllers by name.

    Returns:
        The reason for each such network, by its name.
    """
    return {name: why for name in entries if (why := _rejection(name, entries)) is not None}


def _rejection(name: str, entries: Mapping[str, Entry]) -> NetworkRejection | None:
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
    own_score = entry.margins.score_under_errors
    base_score = rivals[base].margins.score_under_errors
    if own_score is not None and base_score is not None and own_score < base_score:
        return NetworkRejection(base, own_score - base_score, under_errors=True)
    return None


def _faults(entry: Entry) -> tuple[bool, bool, bool, bool, int]:
    """What counts before the score, the gravest first."""
    too_long = 0 if entry.fits or entry.footprint is None else entry.footprint.instructions
    return not entry.fits, not entry.score.within_limits, entry.proof == "refuted", not entry.margins.met, too_long


def _misses(score: Score) -> list[float]:
    """For a score of 0, how far each objective is missed, the furthest first. For any other score, nothing."""
    return [] if score.min_satisfaction else sorted(score.misses.values(), reverse=True)


def _tie_break_cost(entry: Entry) -> float:
    """A cost that is lower for more disk margin, and for a quieter input, which counts half as much."""
    linear = entry.margins.linear
    return math.inf if linear is None or not linear.stable else linear.disk_peak * math.sqrt(entry.activity)


def tightest_first(task: Task, score: Score) -> list[str]:
    """Order the objectives by how little room a controller has on each.

    Those that are not fully met come first, by their satisfaction, which is not cut off at 0. The others follow, by
    their measure as a fraction of `good`, the largest first. A mean has no such fraction, and stays on its ramp.

    Args:
        task: The task.
        score: The controller's score.

    Returns:
        The names of all objectives.
    """

    def room(name: str) -> float:
        measure = score.measures[name]
        objective = task.objectives[name]
        if measure < objective.good and objective.least == 0:
            return 2 - measure / objective.good  # above 1, where the ramp ends
        return float(ramp(measure, objective.good, objective.bad))

    return sorted(task.objectives, key=room)
