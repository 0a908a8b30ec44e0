"""The verdict of a design, in sentences. Each function gives those on one subject, or none."""

import math

from gym_lyapunov.analysis.stress import Fault
from gym_lyapunov.analysis.tolerance import specified_range
from gym_lyapunov.report import wording
from gym_lyapunov.report.result import Comparison, RuleTraining
from gym_lyapunov.report.wording import amount, title
from gym_lyapunov.tasks import Task

_MOST_OTHER_RESTS = 3
_MOST_PARAMETERS = 3
_WORTH_SAYING = 0.01  # in the score


def verdict(found: Comparison) -> list[str]:
    task = found.task
    return [
        *_choice(found),
        *_margins(found),
        *_proof(found),
        *_binding(found),
        *wording.continuous(task, found.recommended, found.continuous),
        *(line for name, entry in found.entries.items() for line in wording.breach(task, name, entry.score.breach)),
        *_other_rests(task),
        *_tolerances(found),
        *_passed_over(found),
        *_learning(found),
        *(wording.unsuited(name, why) for name, why in found.omitted.items()),
        *_outlook(found),
        *_proofs(found),
    ]


def _choice(found: Comparison) -> list[str]:
    name, degree = found.recommended, found.best.score.min_satisfaction
    if not found.best.margins.met:
        return _nearest(found)
    if degree == 0 or found.best.proof == "refuted":
        return [f"No controller can be trusted with this spec. The least bad is {title(name)}, at {degree:.3f}."]
    lines = [f"Use {title(name)}: its worst objective scores {degree:.3f} of 1."]
    rivals = {other: entry for other, entry in found.entries.items() if other != name and entry.margins.met}
    tied = [other for other, entry in rivals.items() if entry.score.min_satisfaction == degree]
    if tied:
        rule = "A tie goes to more margin and a quieter input, and then to the simpler controller."
        lines.append(f"It ties with {', '.join(map(title, tied))}. {rule}")
    return lines


def _nearest(found: Comparison) -> list[str]:
    check, degree = found.best.margins, found.best.score.min_satisfaction
    others = "No controller has its margins"
    if any(entry.margins.met for entry in found.entries.values()):
        others = "No controller has its margins without being refuted or exceeding a limit"
    nearest = f"The nearest is {title(found.recommended)}, which scores {degree:.3f}"
    lines = [f"{others}. {nearest}: {'; '.join(wording.lacking(found.task, check))}."]
    if changes := wording.relaxations(check):
        return [*lines, f"To accept it, relax {' and '.join(changes)}."]
    stable, run = check.linear is not None and check.linear.stable, check.failed_run
    if stable and run is not None and run.fault == Fault.OSCILLATES:
        return [*lines, "To accept a loop that need not come to rest, write margins: none."]
    return [*lines, "Do not use it. No smaller margin would mend that: relax start, uncertain, a band or a limit."]


def _margins(found: Comparison) -> list[str]:
    """Those of the recommended controller, and whether they hold its score back."""
    best = found.best
    if not best.margins.met:
        return []
    gain, phase, delay, sensitivity, *_ = wording.margin_cells(best.margins)
    figures = f"gain {gain}, phase {phase}, delay {delay}, and a peak sensitivity of {sensitivity}"
    if best.margins.asked is None:
        return [f"The spec asks for no margins. Its worst are: {figures}."]
    lines = [f"It has its margins. The worst are: {figures}."]
    free = max(entry.score.min_satisfaction + entry.margins_cost for entry in found.entries.values())
    if min(free, 1) > best.score.min_satisfaction + _WORTH_SAYING:
        lines.append(f"The margins hold the score back: without them, a controller reaches about {min(free, 1):.2f}.")
    return lines


def _proof(found: Comparison) -> list[str]:
    """What is proved of the recommended controller. A breach that the score saw has its own sentence."""
    certificate = found.best.certificate
    if certificate is None:
        return []
    if certificate.proved:
        return [certificate.summary]
    if certificate.outcome == "refuted":
        return [certificate.summary] if found.best.score.within_limits else []
    line = f"Its stability is not proved. {certificate.summary}"
    proved = {name: entry.score.min_satisfaction for name, entry in found.entries.items() if entry.proof == "proved"}
    if proved:
        safest = max(proved, key=proved.__getitem__)
        line += f" The best proved one is {title(safest)}, at {proved[safest]:.3f}."
    return [line]


def _binding(found: Comparison) -> list[str]:
    """Nothing where a limit or a refutation is the cause."""
    score, name = found.best.score, found.binding
    objective, measure, met = found.task.objectives[name], score.measures[name], score.min_satisfaction == 1
    if not score.within_limits or (met and found.best.proof == "refuted"):
        return []
    if math.isinf(measure):
        return [f"The objective {name} binds: not settled."]
    value = amount(objective, measure)
    gap = amount(objective, 0.0 if math.isclose(measure, objective.good) else abs(measure - objective.good))
    if met:
        return [f"All objectives are met. The closest is {name}: {value}, which is {gap} inside good."]
    return [f"The objective {name} binds: {value}, which is {gap} past good."]


def _other_rests(task: Task) -> list[str]:
    held, *others = (wording.point(task.plant.signals, [*x, *u]) for x, u in task.rests[: 1 + _MOST_OTHER_RESTS])
    if not others:
        return []
    return [
        f"The plant rests at {held}, which is the easiest to hold. It could also rest at {'; or '.join(others)}. "
        "To choose, name more states under target."
    ]


def _tolerances(found: Comparison) -> list[str]:
    """The parameters that can move least."""

    def room(name: str) -> float:
        (low, high), edges = specified_range(found.task, name), ranges[name]
        moves = [abs(edge.value - end) for edge, end in ((edges.low, low), (edges.high, high)) if edge.fault]
        return min(moves, default=math.inf) / max(abs(low), abs(high))

    ranges = found.tolerances[found.recommended]
    tightest = sorted(ranges, key=room)[:_MOST_PARAMETERS]
    if not tightest:
        return []
    spans = "; ".join(f"{name} from {wording.tolerated(ranges[name])}" for name in tightest)
    return [f"With one parameter changed at a time, it keeps its limits and bands for {spans}."]


def _passed_over(found: Comparison) -> list[str]:
    lines = []
    for name, entry in found.entries.items():
        if entry.score.min_satisfaction > found.best.score.min_satisfaction:
            why = "its stability is refuted"
            if entry.proof != "refuted":
                why = "; ".join(wording.lacking(found.task, entry.margins))
            lines.append(f"{wording.subject(name)} scores higher, but is not recommended: {why}.")
    return lines


def _learning(found: Comparison) -> list[str]:
    if found.learning is None:
        return []
    training, correction = found.learning.training, found.learning.correction
    if isinstance(training, RuleTraining):
        ending = "was satisfied after" if training.satisfied else "was not satisfied within"
        return [f"The fuzzy supervisor {ending} {training.failed_trials} failed trials."]
    if correction is None:
        degree = found.entries["learned"].score.min_satisfaction
        return [f"The learned controller, trained from scratch, scores {degree:.3f}."]
    base = title(correction.base)
    if not found.learning.steps:
        return [f"There was nothing to learn, since {base} scores 1: the learned controller is that one, untouched."]
    if correction.untouched:
        return [
            f"Learning gained nothing over {base}, where it started: the learned controller is that one, untouched."
        ]
    change = "gained nothing over"
    if correction.gain > 0:
        change = f"gained {correction.gain:.3g} over"
    elif correction.gain < 0:
        change = f"lost {-correction.gain:.3g} against"
    return [f"Learning {change} {base}, where it started."]


def _outlook(found: Comparison) -> list[str]:
    if found.limit is None or found.best.score.min_satisfaction == 1:
        return []
    degree, limit = found.best.score.min_satisfaction, found.limit.min_satisfaction
    advice = "A better controller may exist; try another seed."
    if limit < degree + _WORTH_SAYING:
        advice = "At that resolution it cannot tell whether a better controller exists."
    elif found.task.asked_margins is not None or not found.task.ideal:
        advice = "It knows the state and needs no margins, so no controller may reach that."
    if limit + found.limit.resolution < degree + _WORTH_SAYING:
        advice = "Little is left to gain; to score higher, relax the spec."
    estimate = (
        "a local estimate" if limit == 1 else f"a local estimate, with a resolution of {found.limit.resolution:.2g}"
    )
    return [f"Trajectory optimisation reaches {limit:.3f} in the hardest cases ({estimate}). {advice}"]


def _proofs(found: Comparison) -> list[str]:
    others = {name: entry.certificate for name, entry in found.entries.items() if name != found.recommended}
    outcomes = [f"{title(name)} {proof.label}" for name, proof in others.items() if proof is not None]
    return [f"The others: {'; '.join(outcomes)}."] if outcomes else []
