"""The verdict of a design, in sentences. Each function gives those on one subject, or none."""

import math

from gym_lyapunov.report import wording
from gym_lyapunov.report.result import Comparison, RuleTraining
from gym_lyapunov.report.wording import amount, title
from gym_lyapunov.tasks import Task

_MOST_OTHER_RESTS = 3
_LITTLE_TO_GAIN = 0.03  # twice the resolution of the limit's estimate


def verdict(found: Comparison) -> list[str]:
    task = found.task
    return [
        *_choice(found),
        *_doubts(found),
        *_binding(found),
        *wording.continuous(task, found.recommended, found.continuous),
        *(line for name, entry in found.entries.items() for line in wording.breach(task, name, entry.score.breach)),
        *_other_rests(task),
        *_fragility(found),
        *_passed_over(found),
        *_learning(found),
        *(wording.unsuited(name, why) for name, why in found.omitted.items()),
        *_outlook(found),
        *_proofs(found),
    ]


def _choice(found: Comparison) -> list[str]:
    name, degree = found.recommended, found.best.score.min_satisfaction
    if degree == 0 or found.best.proof == "refuted":
        return [f"No controller can be trusted with this spec. The least bad is {title(name)}, at {degree:.3f}."]
    lines = [f"Use {title(name)}: its worst objective scores {degree:.3f} of 1."]
    tied = [other for other, entry in found.entries.items() if other != name and entry.score.min_satisfaction == degree]
    if tied:
        lines.append(f"It ties with {', '.join(map(title, tied))}. A tie goes to the simpler controller.")
    return lines


def _doubts(found: Comparison) -> list[str]:
    """Where the recommended controller is not proved. A breach that the score saw has its own sentence."""
    certificate = found.best.certificate
    if certificate is None or certificate.proved:
        return []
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


def _fragility(found: Comparison) -> list[str]:
    fatal = [row.condition for row in found.robustness if row.controllers[found.recommended].min_satisfaction == 0]
    if not fatal or found.best.score.min_satisfaction == 0:
        return []
    return [f"Beyond the spec it is fragile, scoring 0 with: {'; '.join(fatal)}. See Robustness."]


def _passed_over(found: Comparison) -> list[str]:
    degree = found.best.score.min_satisfaction
    higher = [title(name) for name, entry in found.entries.items() if entry.score.min_satisfaction > degree]
    if not higher:
        return []
    return [f"Not recommended, though scoring higher, because stability is refuted: {', '.join(higher)}."]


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
    if correction.untouched:
        return [
            f"Learning gained nothing over {base}, where it started: the learned controller is that one, untouched."
        ]
    change = "gained nothing over"
    if correction.gain > 0:
        change = f"gained {correction.gain:.3g} over"
    elif correction.gain < 0:
        change = f"lost {-correction.gain:.3g} against"
    line = f"Learning {change} {base}, where it started."
    if training.chosen_at == 0:
        line += " The change is the output layer's refinement alone; no PPO checkpoint beat the start."
    return [line]


def _outlook(found: Comparison) -> list[str]:
    degree, limit = found.best.score.min_satisfaction, found.limit.min_satisfaction
    if degree == 1:
        return []
    advice = "A better controller may exist; try another seed."
    if limit < degree + _LITTLE_TO_GAIN:
        advice = "Little is left to gain; to score higher, relax the spec."
    return [f"Trajectory optimisation reaches {limit:.2f} from the hardest starts (a local estimate). {advice}"]


def _proofs(found: Comparison) -> list[str]:
    outcomes = [f"{title(name)} {entry.proof}" for name, entry in found.entries.items() if entry.proof is not None]
    return [f"Stability at nominal parameters: {'; '.join(outcomes)}."] if outcomes else []
