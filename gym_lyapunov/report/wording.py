"""The phrases and cells that the terminal and the page share."""

import math
from collections.abc import Mapping, Sequence

from gym_lyapunov.analysis.diagnostics.tolerance import Tolerance
from gym_lyapunov.analysis.scoring.breach import Breach
from gym_lyapunov.analysis.scoring.replay import Continuous
from gym_lyapunov.analysis.scoring.scores import Measures
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.trained_range import TrainedRange
from gym_lyapunov.objectives import Objective
from gym_lyapunov.report.result import LEAST_GAIN, NetworkRejection
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.naming import amount, at_most, band, case, point, unit_of
from gym_lyapunov.tasks.units import Unit, unit_for_a_time
from gym_lyapunov.verify import Certificate

Titles = Mapping[str, str]
"""What sentences call each controller that has a title, by its name."""
FEWEST_DIGITS = 3  # significant ones, in a figure
_ALL_DIGITS = 17  # tell any two float64 apart


def subject(titles: Titles, name: str) -> str:
    """Name a controller at the start of a sentence.

    Args:
        titles: What sentences call each controller that has a title, by its name.
        name: The controller's name.

    Returns:
        Its title with a capital letter. One without a title keeps its name as it is.
    """
    return titles[name][0].upper() + titles[name][1:] if name in titles else name


def unsuited(titles: Titles, name: str, why: str) -> str:
    """Say that a kind of controller was left out.

    Args:
        titles: What sentences call each controller that has a title, by its name.
        name: The controller's name.
        why: The reason that it does not suit the plant, with its full stop.

    Returns:
        A sentence.
    """
    return f"{subject(titles, name)} does not suit this plant: {why}"


def rejection(rival: str, why: NetworkRejection) -> str:
    """Say why a network does not replace another controller.

    Args:
        rival: The title of that controller.
        why: The network's gain or loss against it.

    Returns:
        A clause that starts with "it".
    """
    if why.under_errors:
        return f"it loses {-why.gain:.2g} to {rival} under the input and delay errors"
    return f"it gains only {why.gain:.2g} over {rival}, and a network must gain {LEAST_GAIN}"


def trained_range(task: Task, name_of_base: str, base: Controller, within: TrainedRange) -> str:
    """Say where a learned correction acts.

    Args:
        task: The task, which gives the names and units.
        name_of_base: What the text calls the controller that it corrects.
        base: That controller.
        within: The range in which the correction was trained.

    Returns:
        Three sentences.
    """

    def spans(ranges: Mapping[str, tuple[float, float]]) -> list[str]:
        return [
            f"{name} = {task.unit(name).figure(low)}"
            if low == high
            else f"{name} from {task.unit(name).interval(low, high)}"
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
    """Warn that a controller was judged at other set-points than those it has after a reset.

    Args:
        task: The task on which it was judged.
        name: The controller's name.
        controller: The controller, as it was saved.

    Returns:
        One line, or none if the set-points agree.
    """
    own = task.other_targets(controller)
    if not own:
        return []
    held = point(task, list(own), list(own.values()))
    return [f"{name} holds {held} after a reset, and was judged on the spec's target. export --spec builds that in."]


def describe(task: Task, objective: Objective) -> str:
    """Describe an objective.

    Args:
        task: The task, which gives the names and units.
        objective: One of the task's.

    Returns:
        A phrase such as `settling time of angle within 0.1 rad: good 0.3 s, bad 1 s`.
    """
    within = f" {'within' if objective.settles else 'beyond'} {band(task, objective)}" if objective.band else ""
    about = ""
    if objective.about is not None and not objective.definition.counts_the_first_move:  # a rate is the same about any
        about = f" about {task.unit(objective.signal).text(objective.about)}"
    good = amount(task, objective, objective.good)
    bad = amount(task, objective, objective.bad)
    where = f" in {', '.join(objective.scenarios)}" if objective.scenarios else ""
    return f"{objective.title}{within}{about}{where}: good {good}, bad {bad}"


def measure(task: Task, name: str, found: Measures) -> str:
    """Format one objective's measure.

    Args:
        task: The task, which gives the names and units.
        name: The objective's name.
        found: The measures of a run, or a score.

    Returns:
        The value with its unit, or why there is none.
    """
    if math.isfinite(found.measures[name]):
        return amount(task, task.objectives[name], found.measures[name])
    if not found.within_limits:
        return "exceeds a limit"
    return "not settled" if task.objectives[name].settles else "not risen"


def bound(task: Task, name: str, proof: Certificate | None) -> list[str]:
    """Format an objective's proved bound.

    Args:
        task: The task, which gives the names and units.
        name: The objective's name.
        proof: The controller's certificate, if it has one.

    Returns:
        One phrase such as "proved <= 0.4 s", or none if no bound is proved.
    """
    if proof is None or proof.bounds is None or name not in proof.bounds:
        return []
    without = ["noise"] * bool(proof.noise_left_out) + ["levels"] * (task.plant.resolution is not None)
    scope = f"without {' or '.join(without)}" if without else "proved"
    return [f"{scope} <= {at_most(unit_of(task, task.objectives[name]), proof.bounds[name])}"]


def region(proof: Certificate) -> list[str]:
    """Say how large a proved region is.

    Args:
        proof: The controller's certificate.

    Returns:
        One sentence, or none if no region is proved.
    """
    if not proof.volume:
        return []
    where = "At the nominal parameters, the" if proof.ranges else "The"
    return [f"{where} proved region has a size of {proof.volume:.4g}, in the product of the function's own units."]


def breach(task: Task, titles: Titles, name: str, found: Breach | None) -> list[str]:
    """Say which signal exceeds its limit, how far, and in which case.

    Args:
        task: The task, which gives the names and units.
        titles: What sentences call each controller that has a title, by its name.
        name: The controller's name.
        found: The breach in the controller's score, if there is one.

    Returns:
        One sentence, or none without a breach.
    """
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
    time = task.time_unit.text(found.time)
    return [f"{subject(titles, name)} exceeds a limit within {time}: {what}, {case(task, found.case)}."]


def continuous(task: Task, titles: Titles, name: str, found: Continuous | None) -> list[str]:
    """Give a controller's score on the differential equation itself, where the spec fixes the integrator.

    Args:
        task: The task, which gives the names and units.
        titles: What sentences call each controller that has a title, by its name.
        name: The controller's name.
        found: That score, or None if the integrator is not fixed.

    Returns:
        A line for the score and one for any breach, or none.
    """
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


def duration(task: Task, seconds: float, style: str = ".4g") -> str:
    """Format a time in the spec's own unit or, if it is less than one of those, in a unit that suits it."""
    return unit_of_time(task, seconds).text(seconds, style)


def unit_of_time(task: Task, seconds: float) -> Unit:
    """Choose the unit in which `duration` shows a time."""
    return task.time_unit if seconds * task.time_unit.factor >= 1 else unit_for_a_time(seconds)


def target(task: Task) -> str:
    """Format the nominal equilibrium.

    Args:
        task: The task, which gives the names and units.

    Returns:
        The values of its states and outputs, without a transfer function's inner states.
    """
    shown = [name for name in task.signals if name in (*task.plant.measurable, *task.outputs)]
    return point(task, shown, [task.nominal_signals[task.signals.index(name)] for name in shown])


def tolerated(task: Task, name: str, found: Tolerance) -> str:
    """Format the range in which a parameter lets the loop work.

    Args:
        task: The task, which gives the names and units.
        name: The parameter's name.
        found: Its tolerance.

    Returns:
        A phrase such as "0.31 to over 2.4", where "over" or "under" marks an end at which nothing failed.
    """
    low, high = found.low, found.high
    return task.unit(name).interval(low.value, high.value, "" if low.fault else "under ", "" if high.fault else "over ")


def safe_inputs(controller: Controller) -> str:
    """Say what a controller's inputs are when it cannot compute them.

    Args:
        controller: The controller.

    Returns:
        A clause such as "duty goes to 0".
    """
    pairs = zip(controller.inputs, controller.safe_values, strict=True)
    return " and ".join(
        f"{name} keeps its last value" if own is None else f"{name} goes to {own:g}" for name, own in pairs
    )


def gains(names: Sequence[str], values: Sequence[float]) -> str:
    """Format a row of gains.

    Args:
        names: The signal that each multiplies.
        values: The gains.

    Returns:
        A phrase such as "angle 31.4, rate 2.72".
    """
    return ", ".join(f"{name} {value:.4g}" for name, value in zip(names, values, strict=True))


def _told_apart(value: float, other: float) -> str:
    """`value`, with as many digits as it takes to differ from the other."""
    for digits in range(FEWEST_DIGITS, _ALL_DIGITS):
        if f"{value:.{digits}g}" != f"{other:.{digits}g}":
            return f"{value:.{digits}g}"
    return repr(value)
