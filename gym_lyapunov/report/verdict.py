"""The verdict of a design: what to use, what it achieves, its margins, what is proved, and what to do next.

Each function gives the sentences on one subject, or none.
"""

import math

from gym_lyapunov.analysis.diagnostics.performance_bound import WORTH_HAVING
from gym_lyapunov.controllers import MPC, PID, Network
from gym_lyapunov.report import margin_wording, wording
from gym_lyapunov.report.advice import next_step
from gym_lyapunov.report.chip import chip_lines
from gym_lyapunov.report.pid_gains import gain_lines
from gym_lyapunov.report.result import LEARNED, LEAST_GAIN, Comparison, RuleTraining
from gym_lyapunov.tasks import Task, naming
from gym_lyapunov.verify.statement import why_no_proof

_MOST_OTHER_EQUILIBRIA = 3


def verdict(found: Comparison) -> list[str]:
    """Write the verdict of a design.

    Args:
        found: The controllers of a design, and the analysis of the recommended one.

    Returns:
        Its lines. The first says which controller to use, and the last what to do next.
    """
    task = found.task
    omitted = [wording.unsuited(found.titles, name, why) for name, why in found.omitted.items()]
    skipped = [f"{wording.subject(found.titles, name)} was skipped: {why}" for name, why in found.skipped.items()]
    rivals = [*_learning(found), *omitted, *skipped]
    continuous = []
    if found.continuous_differs:
        continuous = wording.continuous(task, found.titles, found.recommended, found.continuous)
    lines = [
        _choice(found),
        *_achievement(found),
        *continuous,
        *_margins(found),
        *chip_lines(task, found.best),
        *_trained_range(found),
        *_proof(found),
        *_chatter(found),
        " ".join(rivals),
        *_other_equilibria(task),
        *_schedule(found),
        *_pid_gains(found),
        task.note,
        next_step(found),
    ]
    return list(filter(None, lines))


def _choice(found: Comparison) -> str:
    name = found.title(found.recommended)
    score = found.best.score.min_satisfaction
    if not found.best.fits:
        return f"No controller fits the chip. The nearest is {name}, which scores {score:.3f}."
    if not found.best.margins.met:
        none = "No controller has its margins"
        if not all(entry.fits for entry in found.entries.values()):
            none = "No controller that fits the chip has its margins"
        if any(entry.margins.met and entry.fits for entry in found.entries.values()):
            none += " without being refuted or exceeding a limit"
        return f"{none}. The nearest is {name}, which scores {score:.3f}."
    if score == 0 or found.best.proof == "refuted":
        return f"No controller can be trusted with this spec. The least bad is {name}, at {score:.3f}."
    return f"Use {name}: its worst objective scores {score:.3f} of 1."


def _achievement(found: Comparison) -> list[str]:
    task = found.task
    score = found.best.score
    name = found.binding
    if not score.within_limits:
        return wording.breach(task, found.titles, found.recommended, score.breach)
    objective = task.objectives[name]
    measure = score.measures[name]
    if math.isinf(measure):
        how = f"settle within {naming.band(task, objective)}" if objective.settles else "reach 90% of its step"
        return [f'It fails "{name}": {objective.signal} does not {how}.']
    value = naming.amount(task, objective, measure)
    good = naming.amount(task, objective, objective.good)
    figure = f'"{name}", the {objective.title}: {value}, where {good} is good.'
    if score.min_satisfaction < 1:
        return [f"It falls short on {figure}"]
    if len(task.objectives) == 1:
        return [f"It meets {figure}"]
    return [f"It meets every objective. The tightest is {figure}"]


def _margins(found: Comparison) -> list[str]:
    """The margins of the recommended controller, and whether they hold its score back."""
    check = found.best.margins
    if not check.met:
        return [f"It lacks them: {'; '.join(margin_wording.lacking(found.task, check))}."]
    gain, phase, delay, sensitivity, disk, _ = margin_wording.margin_cells(found.task, check, in_runs="")
    figures = f"gain {gain}, phase {phase}, delay {delay}, peak sensitivity {sensitivity}"
    if check.linear is not None and check.linear.in_runs:
        figures = (
            f"at rest, a disk margin of {disk} and a peak sensitivity of {sensitivity}. "
            f"Its runs keep their limits and bands up to a gain change of {gain}, or {delay} more delay"
        )
    where = ", at one input at a time" * (found.task.plant.n_inputs > 1)
    if check.asked is None:
        return [f"The spec asks for no margins. Its worst are{where}: {figures}."]
    line = f"It has its margins{where}: {figures}."
    if found.margins_hold_back:
        line += (
            " The margins hold the score back: without them and their input and delay errors, a controller reaches "
            f"about {found.without_margins:.2f}."
        )
    return [line]


def _trained_range(found: Comparison) -> list[str]:
    network = found.best.law
    if not isinstance(network, Network) or network.action_map.trained_range is None:
        return []
    base = next((name for name, each in found.entries.items() if each.controller in network.parts), "its base")
    return [wording.trained_range(found.task, found.title(base), network.parts[0], network.action_map.trained_range)]


def _proof(found: Comparison) -> list[str]:
    """What is proved of the recommended controller. A breach that the score saw has its own sentence."""
    certificate = found.best.certificate
    if certificate is None:
        return []
    if certificate.proved:
        return [certificate.summary]
    left_out = f" Any proof leaves out {certificate.without}." if certificate.left_out else ""
    if certificate.outcome == "refuted":
        return [certificate.summary + _best_proved(found) + left_out] if found.best.score.within_limits else []
    line = f"Its stability is not proved over all cases ({certificate.label}), but no failing one was found."
    if why := why_no_proof(found.best.law):
        line = f"{why} No failing case was found."
    elif certificate.nominal:
        line = "Its stability is proved at the nominal parameters only. Over the ranges, no failing case was found."
    return [line + _best_proved(found) + left_out]


def _best_proved(found: Comparison) -> str:
    proved = {
        name: entry
        for name, entry in found.entries.items()
        if entry.proof == "proved" and entry.fits and entry.score.min_satisfaction > 0
    }
    if not proved:
        return ""
    name = max(proved, key=lambda name: (proved[name].margins.met, proved[name].score.min_satisfaction))
    caveat = "" if proved[name].margins.met else ", but it lacks its margins"
    return f" The best that is proved is {found.title(name)}, at {proved[name].score.min_satisfaction:.3f}{caveat}."


def _chatter(found: Comparison) -> list[str]:
    swings = [
        f"{name} by {found.task.unit(name).text(size, '.2g')}" for name, size in found.bottlenecks.chatter.items()
    ]
    if not swings:
        return []
    return [
        f"At rest, the sensors' errors keep swinging {' and '.join(swings)}. If that is too much, add a rate objective."
    ]


def _other_equilibria(task: Task) -> list[str]:
    shown = task.equilibria[: 1 + _MOST_OTHER_EQUILIBRIA]
    held, *others = (naming.point(task, task.plant.signals, [*each.x, *each.u]) for each in shown)
    if not others:
        return []
    return [
        f"The plant rests at {held}, which is the easiest to hold. It could also rest at {'; or '.join(others)}. "
        "To choose, name more states under target."
    ]


def _schedule(found: Comparison) -> list[str]:
    """Say so if the spec asks for a schedule that the tuned PID and LQR could not have."""
    name = found.task.schedule
    tuned = [found.entries[kind].controller.feedforward for kind in ("pid", "lqr") if kind in found.entries]
    axes = [axis.parameter for forward in tuned if forward is not None for axis in forward.schedule]
    if name is None or not tuned or name in axes:
        return []
    return [f"No gains are scheduled on {name}, since no scenario moves its value at rest."]


def _pid_gains(found: Comparison) -> list[str]:
    """Those of the recommended controller if it is a PID, or else those of the tuned one if that works."""
    for name in (found.recommended, "pid"):
        entry = found.entries.get(name)
        if entry and type(entry.law) is PID and entry.margins.met and entry.score.min_satisfaction > 0:
            lines = gain_lines(found.task, entry.law, found.title(name))
            if entry.law.digest != found.best.law.digest:
                lines[0] = f"If it must be a PID, that scores {entry.score.min_satisfaction:.3f}. {lines[0]}"
            return lines
    return []


def _learning(found: Comparison) -> list[str]:
    if found.learning is None:
        return []
    training = found.learning.training
    correction = found.learning.correction
    if isinstance(training, RuleTraining):
        ending = "was satisfied after" if training.satisfied else "was not satisfied within"
        return [f"The fuzzy supervisor {ending} {training.failed_trials} failed trials."]
    if correction is None:
        score = found.entries[LEARNED].score.min_satisfaction
        return [f"The learned controller, trained from scratch, scores {score:.3f}."]
    base = found.title(correction.base)
    learned = found.entries[LEARNED]
    if any(isinstance(part, MPC) for part in learned.controller.parts):
        network = "with a network that corrects it" if learned.law is learned.controller else "and with no network"
        line = f"The learned controller is {base} without its solver, {network}. It scores "
        return [
            f"{line}{learned.score.min_satisfaction:.3f}{'' if learned.margins.met else ', and lacks its margins'}."
        ]
    if not found.learning.steps:
        score = found.entries[LEARNED].score.min_satisfaction
        if score == 1:
            why = f"{base} scores 1"
        elif score > 1 - LEAST_GAIN:
            why = f"{base} leaves less than the {LEAST_GAIN} that a network must gain"
        else:
            why = f"a local search found no trajectory that does even {WORTH_HAVING} better than {base}"
        return [f"There was nothing to learn, since {why}: the learned controller is that one, untouched."]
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
    if correction.gain > 0 and LEARNED in found.rejections:
        why_not = found.rejections[LEARNED]
        if why_not.rival == correction.base and not why_not.under_errors:
            reason = f"a network must gain {LEAST_GAIN}"
        else:
            reason = wording.rejection(found.title(why_not.rival), why_not)
        line += f" It is not recommended: {reason}."
    return [line]
