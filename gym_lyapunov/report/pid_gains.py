"""The gains of a PID as they are entered into a drive or a PLC."""

import math

from gym_lyapunov.controllers import PID, Loop
from gym_lyapunov.controllers.pid_forms import FILTER_DIVISOR, TimeForm, isa_form, series_form
from gym_lyapunov.files import JsonObject
from gym_lyapunov.tasks import Task


def gains_as_json(task: Task, pid: PID) -> list[JsonObject]:
    """List each loop's gains in every form, for result.json.

    Args:
        task: The task, whose limits give the spans.
        pid: The controller.

    Returns:
        An object for each loop. A form that does not exist is None.
    """
    found: list[JsonObject] = []
    for loop in pid.loops:
        forms = {"isa": isa_form(loop), "series": series_form(loop)}
        found.append(
            {
                "state": loop.state,
                "input": loop.input,
                "parallel": {"kp": loop.kp, "ki": loop.ki, "kd": loop.kd},
                **{name: form and form._asdict() for name, form in forms.items()},
                "proportional_band": _band(task, loop),
            }
        )
    return found


def gain_lines(task: Task, pid: PID, title: str) -> list[str]:
    """Write a line on each loop, and one on what else the controller has.

    Args:
        task: The task.
        pid: The controller.
        title: Its name in a sentence.

    Returns:
        The lines.
    """
    lines = []
    for loop in pid.loops:
        parts = [
            f"parallel Kp {loop.kp:.4g}"
            + f", Ki {loop.ki:.4g} /s" * bool(loop.ki)
            + f", Kd {loop.kd:.4g} s" * bool(loop.kd)
        ]
        if (isa := isa_form(loop)) is not None:
            series = series_form(loop)
            if series == isa:
                parts.append(f"ISA or series {_times(isa)}")
            else:
                parts += [
                    f"ISA {_times(isa)}",
                    f"series {_times(series)}" if series else "no series form, since Ti < 4 Td",
                ]
        if (band := _band(task, loop)) is not None:
            of_the_input = task.unit(loop.input).interval(*_span(task, loop.input))
            parts.append(f"proportional band {task.unit(loop.state).text(band)} for {loop.input} from {of_the_input}")
        lines.append(f"Gains of {title}, from {loop.state} to {loop.input}: {'; '.join(parts)}.")
    return [*lines, *_conventions(task, pid)]


def _times(form: TimeForm) -> str:
    return f"Kc {form.kc:.4g}" + (f", Ti {form.ti:.4g} s" if form.ti else "") + f", Td {form.td:.4g} s" * bool(form.td)


def _span(task: Task, name: str) -> tuple[float, float]:
    """Hardware counts the band of an output in percent over all 100, whatever limits that has."""
    unit = task.unit(name)
    low, high = task.plant.inputs[name]
    return (0.0, 100 / unit.factor) if unit.name == "%" and low >= 0 else (low, high)


def _band(task: Task, loop: Loop) -> float | None:
    """The error that takes the loop's input through its whole span, by the proportional action alone."""
    if loop.input not in task.plant.inputs or not loop.kp:
        return None
    low, high = _span(task, loop.input)
    return (high - low) / abs(loop.kp) if high - low < math.inf else None


def _conventions(task: Task, pid: PID) -> list[str]:
    sentences = ["They act on the set-point minus the reading"]
    if any(task.unit(name).factor != 1 for loop in pid.loops for name in (loop.state, loop.input)):
        sentences[0] += ", in the function's own units"
    differencing = [loop for loop in pid.loops if loop.differences]
    has_usual_filters = all(math.isclose(FILTER_DIVISOR * loop.filter * loop.kp, loop.kd) for loop in differencing)
    if differencing and has_usual_filters and not any(loop.derivative_weight for loop in differencing):
        sentences.append(f"The derivative acts on the reading alone, through a filter of the ISA Td / {FILTER_DIVISOR}")
    extras = {
        "feedforward": pid.feeds_forward,
        "set-point weights": any(loop.weight != 1 or loop.derivative_weight for loop in pid.loops),
        "its own derivative filter": not has_usual_filters,
        "its own anti-windup time": any(loop.tracking for loop in pid.loops),
        "a gain schedule": any(loop.schedule for loop in pid.loops),
        "a cascade": any(loop.input not in pid.inputs for loop in pid.loops),
        "a measured rate": any(loop.rate for loop in pid.loops),
    }
    if needed := [name for name, is_used in extras.items() if is_used]:
        sentences.append(
            f"This PID also has {', '.join(needed)}. For gains that need nothing else, give --pid PI or --pid PID"
        )
    return [". ".join(sentences) + "."]
