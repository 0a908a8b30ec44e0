"""Which controller to recommend."""

import math
from collections.abc import Mapping

from gym_lyapunov.analysis.scoring.breach import DIGITS
from gym_lyapunov.analysis.scoring.scores import Score
from gym_lyapunov.controllers.network import is_learned
from gym_lyapunov.objectives import ramp
from gym_lyapunov.report.result import LEAST_GAIN, Entry, NetworkRejection
from gym_lyapunov.tasks import Task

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
        if _rejection(name, entries) is None
    }
    strains = {name: _strain(entries[name]) for name, rank in ranks.items() if rank == min(ranks.values())}
    alike = [name for name, strain in strains.items() if strain <= _ALIKE * min(strains.values())]
    return min(alike, key=lambda name: entries[name].rank)


def rejections(entries: Mapping[str, Entry]) -> dict[str, NetworkRejection]:
    """For each of the `entries` that holds a network which is not worth having, why it is not."""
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
    own = entry.margins.score_under_errors
    its = rivals[base].margins.score_under_errors
    if own is not None and its is not None and own < its:
        return NetworkRejection(base, own - its, under_errors=True)
    return None


def _faults(entry: Entry) -> tuple[bool, bool, bool]:
    """What counts before the score, the gravest first."""
    return not entry.score.within_limits, entry.proof == "refuted", not entry.margins.met


def _misses(score: Score) -> list[float]:
    """For a score of 0, the furthest first."""
    return [] if score.min_satisfaction else sorted(score.misses.values(), reverse=True)


def _strain(entry: Entry) -> float:
    """Lower for more margin, and for a quieter input, which counts half as much."""
    linear = entry.margins.linear
    return math.inf if linear is None or not linear.stable else linear.disk_peak * math.sqrt(entry.activity)


def tightest_first(task: Task, score: Score) -> list[str]:
    """The objectives by their satisfaction, not cut off at 0; and then those that are met, by their share of `good`."""

    def room(name: str) -> float:
        measure = score.measures[name]
        objective = task.objectives[name]
        if measure < objective.good:
            return 2 - measure / objective.good
        return float(ramp(measure, objective.good, objective.bad))

    return sorted(task.objectives, key=room)
