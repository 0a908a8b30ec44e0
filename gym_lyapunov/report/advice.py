"""The last line of a verdict: what to do next."""

from gym_lyapunov.analysis.diagnostics.performance_bound import WORTH_HAVING
from gym_lyapunov.analysis.margins.model_errors import Fault
from gym_lyapunov.report import margin_wording, wording
from gym_lyapunov.report.result import Comparison
from gym_lyapunov.verify.statement import why_no_proof

_MOST_REMEDIES = 2


def next_step(found: Comparison) -> str:
    """Advise on the gravest problem of a design, or on how to go on if it has none.

    Args:
        found: The controllers of a design, and the analysis of the recommended one.

    Returns:
        One line, which starts with "Next".
    """
    best = found.best
    fails = best.proof == "refuted" or best.score.min_satisfaction == 0
    if not best.fits:
        return "Next: choose a faster chip or a longer dt, raise chip.load, or tune a plain PI with --pid PI."
    if found.continuous_differs:
        return "Next: leave out method and substeps, so that the controllers are tuned on the continuous plant."
    if not fails and not best.margins.met and (change := _to_accept(found)):
        return f"Next: to accept it, {change}."
    if fails or not best.margins.met:
        ranges = [key for key in ("start", "uncertain") if getattr(found.task, key)]
        ask_for_less = f"narrow {' or '.join(ranges)}, or widen a band or a limit"
        if not ranges:
            ask_for_less = "ask for less in the scenarios or the objectives, or widen a limit"
        return f"Next: do not use it. {_near_miss(found) or _either([*_remedies(found), ask_for_less])}"
    if best.score.min_satisfaction < 1:
        return f"Next: {_to_score_higher(found)}"
    if best.proof == "undecided" and why_no_proof(best.law):
        return "Next: use it if simulations will do. For a proof, leave mpc out with --only."
    if best.proof == "undecided":
        advice = best.proof_advice
        return f"Next: use it if simulations will do. For a proof: {advice[:1].lower()}{advice[1:]}"
    if found.task.ideal:
        return "Next: add your sensors, dead time and loads to the spec, which has none, before you use the C code."
    return f"Next: try {found.best.c_file} on your hardware."


def _to_accept(found: Comparison) -> str:
    """The change to the margins with which the recommended controller would have them, if any would do."""
    check = found.best.margins
    if changes := margin_wording.relaxations(check):
        return f"relax {' and '.join(changes)}"
    stable = check.linear is not None and check.linear.stable
    run = check.failed_run
    if stable and run is not None and run.fault == Fault.OSCILLATES:
        return "as a loop that need not come to rest, write margins: none"
    return ""


def _near_miss(found: Comparison) -> str:
    """The best of the controllers that work but for their margins, if there is one."""
    scores = {
        name: entry.score.min_satisfaction
        for name, entry in found.entries.items()
        if entry.score.min_satisfaction > 0
        and entry.proof != "refuted"
        and entry.fits
        and margin_wording.relaxations(entry.margins)
    }
    if not scores:
        return ""
    name = max(scores, key=scores.__getitem__)
    changes = " and ".join(margin_wording.relaxations(found.entries[name].margins))
    return f"To accept {found.title(name)}, which scores {scores[name]:.3f}, relax {changes}."


def _to_score_higher(found: Comparison) -> str:
    remedies = _remedies(found)
    relax = f'relax "{found.binding}"'
    if found.at_the_bound:
        return f"a local search found no trajectory that does even {WORTH_HAVING} better. {_either([*remedies, relax])}"
    if remedies:
        return f"use it if that will do. {_either([*remedies, relax], 'To score higher, ')}"
    return "use it if that will do. Nothing in the loop's structure stands out, so another --seed may score higher."


def _either(remedies: list[str], opening: str = "") -> str:
    sentence = f"{opening}{'; or '.join(remedies)}."
    return sentence[0].upper() + sentence[1:]


def _remedies(found: Comparison) -> list[str]:
    """Changes that may raise the score, the likeliest first.

    Where no better trajectory was found, only the actuators and the delay in acting can be to blame.
    """
    bottlenecks = found.bottlenecks
    physical = [
        *(
            f"widen the limits of {name}, on which it sits for {fraction:.0%} of the response"
            for name, fraction in bottlenecks.saturated.items()
        ),
        *(
            f"raise the slew of {name}, which holds it back for {fraction:.0%} of the response"
            for name, fraction in bottlenecks.slewing.items()
        ),
    ]
    if bottlenecks.unmeasured_loads:
        physical.append(f"measure {' and '.join(bottlenecks.unmeasured_loads)}, for feedforward")
    if bottlenecks.dead_time:
        total = wording.duration(found.task, bottlenecks.dead_time, ".3g")
        physical.append(f"shorten dt or the dead time, which add up to {total}")
    if found.at_the_bound and found.best.score.min_satisfaction > 0:
        return physical[:_MOST_REMEDIES]

    remedies = []
    if bottlenecks.coarse_sensor:
        remedies.append(
            f"measure {bottlenecks.coarse_sensor} more finely, since its sensor errs by much of what is allowed"
        )
    if found.learning is None:
        remedies.append("include the learned controller")
    if found.margins_hold_back:
        remedies.append("ask for smaller margins")
    for name in sorted(bottlenecks.ranges, key=bottlenecks.ranges.__getitem__, reverse=True)[:1]:
        act = "narrow the range of" if name in found.task.sensed else "measure or narrow"
        remedies.append(f"{act} {name}, at whose nominal value that case scores {bottlenecks.ranges[name]:.2f}")
    remedies += physical
    if bottlenecks.unmeasured:
        remedies.append(f"add a sensor on {' or '.join(bottlenecks.unmeasured)}")
    return remedies[:_MOST_REMEDIES]
