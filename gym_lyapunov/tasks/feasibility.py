"""Checks for what makes a task impossible or pointless once its plant is trimmed. Each error gives its remedy."""

from collections.abc import Mapping

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.errors import InputError
from gym_lyapunov.symbolic import HUGE
from gym_lyapunov.tasks.case_set import CaseSet
from gym_lyapunov.tasks.operating_conditions import corner_conditions
from gym_lyapunov.tasks.scaling import Scaling
from gym_lyapunov.tasks.spec import Spec
from gym_lyapunov.trim import OperatingPoint, Trim
from gym_lyapunov.trim.equilibria import GUESS

_LARGEST_STATE = 0.1 * HUGE
_RANK_TOLERANCE = 1e-9  # in scaled units: a smaller singular value counts as zero in the test of observability
_NOT_DECAYING = 1 - 1e-7  # a repeated pole at 1 is found only to the root of rounding
_PART_OF_A_MODE = 0.1  # of a mode shape's largest entry: a message names the states that are above this


def check_something_to_do(spec: Spec, starts: np.ndarray, point: OperatingPoint) -> None:
    """Check that something moves the plant from its equilibrium.

    Args:
        spec: The spec.
        starts: Its boxes of start states, of shape (boxes, 2, n_states).
        point: Its nominal equilibrium.

    Raises:
        InputError: If every run starts there, without a scenario or an uncertain parameter.
    """
    if (starts == point.x).all() and not (spec.uncertain or spec.scenarios):
        raise InputError(
            "start: every state starts at its equilibrium, so there is nothing to do. Give a start or a scenario."
        )


def check_outputs_at_rest(spec: Spec, nominal: np.ndarray) -> None:
    """Check the limits of the outputs at the nominal equilibrium.

    Args:
        spec: The spec.
        nominal: The signals there.

    Raises:
        InputError: If an output lies outside its limits.
    """
    if breach := _output_beyond_limits(spec, nominal[None, spec.limited_places[spec.plant.n_states :]]):
        raise InputError(f"at the equilibrium, {breach}. Choose another target, or widen the limits.")


def check_outputs_at_the_starts(spec: Spec, cases: CaseSet, point: OperatingPoint) -> None:
    """Check the limits of the outputs where runs start away from steady operation.

    Args:
        spec: The spec.
        cases: Its cases.
        point: Its nominal equilibrium, whose input is taken to act then.

    Raises:
        InputError: If an output starts outside its limits.
    """
    plant = spec.plant
    if not plant.limits:
        return
    displaced = cases.layout.holds_in(cases.representative, lambda each: each.start is not None or not each.signals)
    resolved = cases.layout.resolve_all(cases.representative[displaced])
    readout = plant.readout.traced(list(plant.limits), cases.layout.varied)
    outputs = readout(resolved.x, np.tile(point.u, (len(resolved.x), 1)), resolved.after)
    if breach := _output_beyond_limits(spec, outputs):
        raise InputError(f"start: a run starts where {breach}. Move the start, or widen the limits.")


def _output_beyond_limits(spec: Spec, rows: np.ndarray) -> str:
    """Describe the first breach in rows of the limited outputs, if there is one."""
    for (name, (low, high)), values in zip(spec.plant.limits.items(), rows.T, strict=True):
        if len(outside := values[~((values >= low) & (values <= high))]):
            unit = spec.unit(name)
            return f"{name} is {unit.text(outside[0])}, outside its limits {unit.span(low, high)}"
    return ""


def check_sizes(spec: Spec, point: OperatingPoint, scaling: Scaling) -> None:
    """Check that the states stay well below the size at which a run counts as diverged.

    Args:
        spec: The spec.
        point: Its nominal equilibrium.
        scaling: The sizes of the errors about that.

    Raises:
        InputError: If a state comes too near that size.
    """
    sizes = np.abs(point.x) + scaling.x
    if sizes.max() > _LARGEST_STATE:
        raise InputError(
            f"{list(spec.plant.states)[sizes.argmax()]} reaches about {sizes.max():.1g}, which is too near the "
            f"{HUGE:g} at which a state counts as having run away. Measure it, or the time, in other units."
        )


def check_detectable(spec: Spec, scaling: Scaling) -> None:
    """Check that the linearised plant is detectable: every mode that does not decay must show in some sensor.

    Args:
        spec: The spec.
        scaling: Its scaling, which holds the linear model.

    Raises:
        InputError: If an unstable, undamped or drifting mode is unobservable.
    """
    if set(spec.plant.states) <= set(spec.sensed):
        return
    a = scaling.model.A
    seen = [name for name in spec.sensed if name not in spec.measured_parameters]
    change = a - np.eye(len(a))
    change /= max(np.abs(change).max(), _RANK_TOLERANCE)
    unobservable = scipy.linalg.null_space(scaling.model.rows(seen), _RANK_TOLERANCE)
    while unobservable.size:  # keep the directions that stay unobservable as the plant moves
        _, leaks, directions = np.linalg.svd(
            change @ unobservable - unobservable @ (unobservable.T @ change @ unobservable)
        )
        if not (leaks > _RANK_TOLERANCE).any():
            break
        unobservable = unobservable @ directions[leaks <= _RANK_TOLERANCE].T
    poles, shapes = np.linalg.eig(unobservable.T @ a @ unobservable)
    if (np.abs(poles) > _NOT_DECAYING).any():
        worst = np.abs(poles).argmax()
        sizes = np.abs(unobservable @ shapes[:, worst])
        growth = np.log(np.abs(poles[worst])) / spec.plant.dt
        states = [
            name for name, size in zip(spec.plant.states, sizes, strict=True) if size > _PART_OF_A_MODE * sizes.max()
        ]
        unstable = np.abs(poles[worst]) > 2 - _NOT_DECAYING  # the same tolerance, outside the unit circle
        how = f"unstable, growing at {growth:.3g} /s," if unstable else "undamped or drifting,"
        raise InputError(
            f"a mode of {', '.join(states)} is {how} and cannot be seen from {', '.join(seen)}. "
            f"Add a sensor that it moves, such as {list(spec.plant.states)[sizes.argmax()]}."
        )


def check_holdable(spec: Spec, trim: Trim) -> None:
    """Check that each scenario begins and ends at an equilibrium within the limits, at every corner of its ranges.

    Args:
        spec: The spec.
        trim: Its trim problem.

    Raises:
        InputError: If no equilibrium is found at a corner, or it needs a signal outside its limits.
    """
    plant = spec.plant
    limits = {**plant.states, **plant.limits, **plant.inputs}
    scenarios: list[str | None] = [*spec.scenarios]
    if any(scenario.start is None for scenario in spec.scenarios.values()):
        scenarios.insert(0, None)  # for the steady operation in which they begin

    def listed(values: Mapping[str, float], style: str = "g") -> str:
        return ", ".join(f"{name} = {spec.unit(name).text(value, style)}" for name, value in values.items())

    for scenario in scenarios:
        points = trim.at(corner_conditions(spec, trim, scenario))
        values = points.signals[:, [spec.signals.index(name) for name in limits]]
        low, high = np.transpose(list(limits.values()))
        outside = (values < low) | (values > high)
        if not (failing := ~points.found | outside.any(axis=1)).any():
            continue
        row = int(failing.argmax())
        targets = {**trim.set_points, **dict(zip(trim.moved, points.targets[row], strict=True))}
        asked = listed(targets) or "the origin"
        given = listed(dict(zip(trim.varied, points.params[row], strict=True)))
        need = "The search found no equilibrium there"
        place = int(outside[row].argmax())
        if points.found[row]:
            need = f"That needs {listed({list(limits)[place]: values[row, place]}, '.4g')}, outside its limits"
        raise InputError(
            f"{'target' if scenario is None else f'scenarios.{scenario}'}: the inputs cannot hold {asked}"
            f"{f' with {given}' if given else ''}. {need}. Choose a target that they can hold, or widen the limits."
            f"{'' if points.found[row] else f' {GUESS}'}"
            f"{max((spec.unit(name).reminder for name in targets), default='')}"
        )
