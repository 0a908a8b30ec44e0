"""The phrases and cells that the terminal and the page share."""

import math
from collections.abc import Mapping, Sequence

from gym_lyapunov.analysis.diagnostics.tolerance import Tolerance
from gym_lyapunov.analysis.margins.check import Failure, MarginCheck
from gym_lyapunov.analysis.scoring.breach import Breach
from gym_lyapunov.analysis.scoring.replay import Continuous
from gym_lyapunov.analysis.scoring.scores import Measures
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.objectives import Objective
from gym_lyapunov.plants.mismatch import dead_times
from gym_lyapunov.report.result import LEAST_GAIN, NetworkRejection
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.naming import amount, at_most, case, point, unit_of
from gym_lyapunov.verify import Certificate

Titles = Mapping[str, str]
"""What sentences call each controller that has a title, by its name."""
_FEWEST_DIGITS = 3
_ALL_DIGITS = 17


def subject(titles: Titles, name: str) -> str:
    """The controller of this `name` at the start of a sentence. One without any of the `titles` keeps its name."""
    return titles[name][0].upper() + titles[name][1:] if name in titles else name


def unsuited(titles: Titles, name: str, why: str) -> str:
    """That the controller of this `name` among the `titles` is left out, and `why`."""
    return f"{subject(titles, name)} does not suit this plant: {why}"


def rejection(rival: str, why: NetworkRejection) -> str:
    """A clause on `why` a network does not replace the controller with the title `rival`."""
    if why.under_errors:
        return f"it loses {-why.gain:.2g} to {rival} under the input and delay errors"
    return f"it gains only {why.gain:.2g} over {rival}, and a network must gain {LEAST_GAIN}"


def trained_range(task: Task, name_of_base: str, base: Controller, within: TrainedRange) -> str:
    def spans(ranges: Mapping[str, tuple[float, float]]) -> list[str]:
        return [
            f"{name} = {task.unit(name).text(low)}"
            if low == high
            else f"{name} from {low * task.unit(name).factor:.4g} to {task.unit(name).text(high)}"
            for name, (low, high) in ranges.items()
        ]

    starts = "steady operation" + " or as in a scenario" * (len(within.starts) > 1)
    conditions = [
        *(f"the set-point {span}" for span in spans(within.targets)),
        *spans(within.parameters),
        *(f"the tracking error of {span}" for span in spans(within.tracking_errors(base))),
        *(f"loads that act like {span}" for span in spans(within.loads)),
        *([f"a start in {starts}"] if within.starts else []),
    ]
    return (
        f"Its network acts only within its training: {'; '.join(conditions) or 'no load'}. Beyond that, "
        f"{name_of_base} acts alone. Its lead holds for the spec's own cases, and others may be slower."
    )


def retargeted(task: Task, name: str, controller: Controller) -> list[str]:
    if not (own := task.other_targets(controller)):
        return []
    held = point(task, list(own), list(own.values()))
    return [f"{name} holds {held} after a reset, and was judged on the spec's target. export --spec builds that in."]


def describe(task: Task, objective: Objective) -> str:
    """Such as "settling time of angle within 0.1 rad: good 0.3 s, bad 1 s"."""
    band = f" within {task.unit(objective.signal).text(objective.band)}" if objective.band else ""
    good = amount(task, objective, objective.good)
    bad = amount(task, objective, objective.bad)
    where = f" in {', '.join(objective.scenarios)}" if objective.scenarios else ""
    return f"{objective.title}{band}{where}: good {good}, bad {bad}"


def measure(task: Task, name: str, found: Measures) -> str:
    """One objective's measure, or why it has none."""
    if math.isfinite(found.measures[name]):
        return amount(task, task.objectives[name], found.measures[name])
    return "not settled" if found.within_limits else "exceeds a limit"


def bound(task: Task, name: str, proof: Certificate | None) -> list[str]:
    """An objective's proved bound, or nothing."""
    if proof is None or proof.bounds is None or name not in proof.bounds:
        return []
    scope = "without noise" if proof.noise_left_out else "proved"
    return [f"{scope} <= {at_most(unit_of(task, task.objectives[name]), proof.bounds[name])}"]


def region(proof: Certificate) -> list[str]:
    if not proof.volume:
        return []
    where = "At the nominal parameters, the" if proof.ranges else "The"
    return [f"{where} proved region has a size of {proof.volume:.4g}, in the product of the function's own units."]


def breach(task: Task, titles: Titles, name: str, found: Breach | None) -> list[str]:
    """Which state exceeds its limit, how far, and in which case; nothing if none does."""
    if found is None:
        return []
    unit = task.unit(found.state)
    if found.limit is None:
        what = f"{found.state} overflows or becomes NaN"
    elif found.reaches is None:
        what = f"{found.state} runs away beyond {unit.text(found.limit, 'g')}"
    else:
        reaches = _told_apart(found.reaches * unit.factor, found.limit * unit.factor)
        what = f"{found.state} reaches {reaches} against {unit.text(found.limit, 'g')}"
    return [f"{subject(titles, name)} exceeds a limit by {found.time:.4g} s: {what}, {case(task, found.case)}."]


def continuous(task: Task, titles: Titles, name: str, found: Continuous | None) -> list[str]:
    """The figure of the differential equation itself, where the spec fixes the integrator."""
    if found is None:
        return []
    fixed = f"These figures are for {task.plant.integrator.description} a sample, as the spec asks."
    if found.score is None:
        return [f"{fixed} The continuous plant could not be simulated: {found.refusal}"]
    measures = ", ".join(f'"{key}" {measure(task, key, found.score)}' for key in task.objectives)
    figure = (
        f"On the continuous plant, {titles.get(name, name)} scores {found.score.min_satisfaction:.3f} ({measures})."
    )
    return [f"{fixed} {figure}", *breach(task, titles, name, found.score.breach)]


MARGIN_HEADS = ("gain margin", "phase margin", "delay margin", "peak sensitivity", "disk margin", "has its margins")


def asked(task: Task) -> str:
    margins = task.asked_margins
    if margins is None:
        return "The spec asks for no margins, so a controller has them if it is stable over all ranges."
    peak = "" if margins.sensitivity is None else f", a peak sensitivity of at most {margins.sensitivity:g}"
    disk = f"a disk margin of {margins.gain:g} dB and {math.degrees(margins.phase):g} deg"
    errors = f"with each input off by {100 * margins.input_error:g}%"
    if dead_times(task.plant, task.sensed):
        errors += f", or each dead time by {100 * margins.delay_error:g}%"
    runs = f"runs that keep their limits and bands {errors}"
    return f"The spec asks for {disk}{peak}, and {runs}."


def margin_cells(check: MarginCheck, in_runs: str = " in its runs") -> list[str]:
    """One for each of `MARGIN_HEADS`. `in_runs` marks the figures that do not merely hold at rest."""
    linear = check.linear
    has = "yes" if check.met else "no"
    if linear is None or not linear.stable:
        return [*["undefined" if linear is None else "unstable"] * (len(MARGIN_HEADS) - 1), has]
    disk = f"{_margin(linear.disk_gain_db, 'dB')}, {_margin(linear.disk_phase_deg, 'deg')}"
    mark = in_runs if linear.in_runs else ""
    gain = _margin(linear.gain_db, "dB") + mark
    delay = _margin(linear.delay_s, "s") + mark
    return [gain, _margin(linear.phase_deg, "deg"), delay, f"{linear.sensitivity:.3g}", disk, has]


def _margin(value: float, unit: str) -> str:
    """Rounded down, so that a margin which just falls short never reads as met."""
    if math.isinf(value):
        return "unlimited"
    step = 10.0 ** (math.floor(math.log10(value)) + 1 - _FEWEST_DIGITS) if value else 1.0
    return f"{math.floor(value / step + 1e-9) * step:.{_FEWEST_DIGITS}g} {unit}"


def lacking(task: Task, check: MarginCheck) -> list[str]:
    """A clause for each way in which a controller lacks its margins."""
    linear = check.linear
    asked = check.asked
    clauses = []
    if linear is None:
        return ["it counts time or holds its actions, so it has no equilibrium at which margins are defined"]
    where = _at(task, linear.point)
    if not linear.stable or asked is None:
        return [] if linear.stable else [f"it is unstable at rest{where}"]
    if {"gain", "phase"} & set(check.lacking):
        has = f"{_margin(linear.disk_gain_db, 'dB')} and {_margin(linear.disk_phase_deg, 'deg')}"
        wanted = f"{asked.gain:g} dB and {math.degrees(asked.phase):g} deg"
        clauses.append(f"its disk margin at {linear.input} is {has}{where}, against {wanted}")
    if "sensitivity" in check.lacking:
        clauses.append(f"its peak sensitivity is {linear.sensitivity:.4g}, against {asked.sensitivity:g}")
    return [*clauses, *(_failure(task, each) for each in check.failures)]


def _at(task: Task, values: Mapping[str, float]) -> str:
    return f" with {point(task, list(values), list(values.values()))}" if values else ""


def _failure(task: Task, failure: Failure) -> str:
    gains = (
        f"{name} {100 * abs(gain - 1):.3g}% {'high' if gain > 1 else 'low'}" for name, gain in failure.gains.items()
    )
    delays = (f"the dead time of {name} at {seconds:.4g} s" for name, seconds in failure.dead_times.items())
    errors = " and ".join([*gains, *delays])
    opening = f"with {errors}" if errors else "even with no input or delay error"
    if failure.case is None:
        return f"{opening} it is unstable at rest{_at(task, failure.point)}"
    return f"{opening} it {failure.fault.words}, {case(task, failure.case)}"


def lacks(task: Task, titles: Titles, name: str, check: MarginCheck) -> list[str]:
    """The same as a sentence, or nothing."""
    return [] if check.met else [f"{subject(titles, name)} lacks its margins: {'; '.join(lacking(task, check))}."]


def relaxations(check: MarginCheck) -> list[str]:
    """The changes to the spec with which this controller would have its margins, if any would do."""
    if check.linear is None or {"stability", "runs"} & set(check.lacking):
        return []
    changes = {
        "gain": f"margins.gain to {_margin(check.linear.disk_gain_db, 'dB')}",
        "phase": f"margins.phase to {_margin(check.linear.disk_phase_deg, 'deg')}",
        "sensitivity": f"margins.sensitivity to {math.ceil(100 * check.linear.sensitivity) / 100:g}",
        "input_error": "margins.input_error",
        "delay_error": "margins.delay_error",
    }
    return [changes[key] for key in check.lacking]


def target(task: Task) -> str:
    """Where the plant rests, without a transfer function's inner states."""
    shown = [name for name in task.signals if name in (*task.plant.measurable, *task.outputs)]
    return point(task, shown, [task.nominal_signals[task.signals.index(name)] for name in shown])


def tolerated(task: Task, name: str, found: Tolerance) -> str:
    """Such as "0.31 to over 2.4"."""
    low = found.low
    high = found.high
    unit = task.unit(name)
    lowest = f"{'' if low.fault else 'under '}{low.value * unit.factor:.4g}"
    return f"{lowest} to {'' if high.fault else 'over '}{unit.text(high.value)}"


def gains(names: Sequence[str], values: Sequence[float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in zip(names, values, strict=True))


def _told_apart(value: float, other: float) -> str:
    """`value`, with as many digits as it takes to differ from the other."""
    for digits in range(_FEWEST_DIGITS, _ALL_DIGITS):
        if f"{value:.{digits}g}" != f"{other:.{digits}g}":
            return f"{value:.{digits}g}"
    return repr(value)
