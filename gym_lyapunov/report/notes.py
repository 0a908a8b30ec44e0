"""What is worth knowing of a design beyond its verdict. Each function gives the sentences on one subject, or none."""

import math

from gym_lyapunov.analysis.diagnostics.tolerance import specified_range
from gym_lyapunov.loop.signals import Table
from gym_lyapunov.report import margin_wording, wording
from gym_lyapunov.report.chip import on_the_chip
from gym_lyapunov.report.result import Comparison
from gym_lyapunov.tasks import Task

_MOST_PARAMETERS = 3  # whose tolerance is told


def notes(found: Comparison) -> list[str]:
    """Write the notes of a design: ties, controllers that were passed over, tolerances and the performance bound.

    Args:
        found: The controllers of a design, and the analysis of the recommended one.

    Returns:
        A line for each note.
    """
    task = found.task
    others = {name: entry for name, entry in found.entries.items() if name != found.recommended}
    breaches = [
        line for name, entry in others.items() for line in wording.breach(task, found.titles, name, entry.score.breach)
    ]
    continuous = []
    if not found.continuous_differs:  # otherwise it is in the verdict
        continuous = wording.continuous(task, found.titles, found.recommended, found.continuous)
    return [
        *_logs(task),
        *_ties(found),
        *_passed_over(found),
        *breaches,
        *continuous,
        *_tolerances(found),
        *_performance_bound(found),
    ]


def _logs(task: Task) -> list[str]:
    """How each log was read, since a wrong column or unit would otherwise go unseen."""
    return [
        f"In {scenario}, {name} follows the column {log.column}: {len(log.times):,} rows over "
        f"{task.time_unit.text(log.duration)}, within {task.unit(name).span(*log.extent)}."
        for scenario, own in task.scenarios.items()
        for name, log in own.signals.items()
        if isinstance(log, Table) and log.column is not None
    ]


def _ties(found: Comparison) -> list[str]:
    score = found.best.score.min_satisfaction
    rivals = {
        name: entry
        for name, entry in found.entries.items()
        if entry.law.digest != found.best.law.digest
        and entry.margins.met
        and entry.fits
        and name not in found.rejections
    }
    tied = [name for name, entry in rivals.items() if entry.score.min_satisfaction == score]
    if not (tied and score and found.best.margins.met):
        return []
    rule = "A tie goes to more margin and a quieter input, and then to the simpler controller."
    if any(rivals[name].law.iterates for name in tied):
        rule = "A tie goes to a controller without a solver, then to more margin and a quieter input."
    subject = wording.subject(found.titles, found.recommended)
    return [f"{subject} ties with {' and '.join(map(found.title, tied))}. {rule}"]


def _passed_over(found: Comparison) -> list[str]:
    lines = []
    for name, entry in found.entries.items():
        if entry.score.min_satisfaction > found.best.score.min_satisfaction:
            if not entry.fits:
                why = on_the_chip(found.task, entry)
            elif entry.proof == "refuted":
                why = "its stability is refuted"
            elif not entry.margins.met:
                why = "; ".join(margin_wording.lacking(found.task, entry.margins))
            elif rejection := found.rejections.get(name):
                why = wording.rejection(found.title(rejection.rival), rejection)
            else:
                why = "it exceeds a limit"
            lines.append(f"{wording.subject(found.titles, name)} scores higher, but is not recommended: {why}.")
    return lines


def _tolerances(found: Comparison) -> list[str]:
    """The tolerances of the parameters that can move least."""

    def room(name: str) -> float:
        low, high = specified_range(found.task, name)
        edges = ranges[name]
        moves = [abs(edge.value - end) for edge, end in ((edges.low, low), (edges.high, high)) if edge.fault]
        return min(moves, default=math.inf) / (max(abs(low), abs(high)) or 1.0)

    ranges = found.tolerances[found.recommended]
    tightest = sorted(ranges, key=room)[:_MOST_PARAMETERS]
    if not tightest:
        return []
    spans = "; ".join(f"{name} from {wording.tolerated(found.task, name, ranges[name])}" for name in tightest)
    title = found.title(found.recommended)
    works = "keeps its limits and bands" if found.task.scorecard.settles.any() else "keeps its limits and comes to rest"
    return [f"With one parameter changed at a time, {title} {works} for {spans}."]


def _performance_bound(found: Comparison) -> list[str]:
    """How the performance bound compares with the recommended controller's score."""
    bound = found.bound
    score = found.best.score.min_satisfaction
    if bound is None or score == 1:
        return []
    resolution = f", with a resolution of {bound.resolution:.2g}" if bound.resolution else ""
    line = f"Trajectory optimisation reaches {bound.min_satisfaction:.3f} in the hardest cases{resolution}."
    if bound.min_satisfaction < 1:
        line += " Its search is local, so that is an estimate and no bound: a controller may do better."
    if bound.min_satisfaction > score and (found.task.asked_margins is not None or not found.task.ideal):
        line += " It knows the state and needs no margins, so a controller may fall short of that."
    return [line]
