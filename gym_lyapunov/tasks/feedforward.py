"""Designing the feedforward: the equilibrium as a function of the set-points and the measured parameters."""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.controllers.feedforward import Feedforward, FeedforwardTable, ScheduleAxis
from gym_lyapunov.tasks.operating_conditions import corner_points
from gym_lyapunov.tasks.spec import Spec
from gym_lyapunov.trim import Trim
from gym_lyapunov.trim.problem import INDEPENDENT

_ROUNDING = 1e-12  # in scaled units
_WORTH_SCHEDULING = 0.05  # the relative change of any entry of the Jacobian
_TABLE_POINTS = 17  # evenly spaced, besides the set-points that the scenarios ask for
_STRAIGHT = 1e-6  # in scaled units: a smaller departure from a straight line needs no table
_SCHEDULE_POINTS = {1: 5, 2: 3}  # on each axis, by the number of axes


def design_feedforward(spec: Spec, trim: Trim, held: Sequence[str]) -> Feedforward | None:
    """The feedforward that all tuned controllers of a spec share.

    It is linear in the set-points and the measured parameters at each point of the schedule.

    Args:
        spec: The spec.
        trim: Its trim problem.
        held: The signals that the inputs hold on their set-points.

    Returns:
        The feedforward, or None for a loop that measures every state and has no set-point.
    """
    targets = [name for name in trim.set_points if name in held]
    parameters = spec.measured_parameters
    if not targets and list(spec.sensed) == list(spec.plant.states):
        return None
    schedule = _schedule(spec, trim) if parameters else ()
    points = trim.on_grid({axis.parameter: axis.points for axis in schedule})
    nominal = spec.plant.parameter_values(parameters)
    scheduled = np.array([name in [axis.parameter for axis in schedule] for name in parameters], dtype=bool)
    stored = _stored_places(spec)
    jacobians = []
    for signals, params in zip(points.signals, points.params, strict=True):
        by_signal, by_parameter = trim.jacobians(signals, params, parameters)
        by_parameter = by_parameter * ~scheduled  # the schedule's own table follows those
        jacobians.append(_sensitivities(trim, held, targets, by_signal, by_parameter)[stored])
    linear = Feedforward(
        targets=tuple(targets),
        parameters=tuple(parameters),
        nominal=np.r_[[trim.set_points[name] for name in targets], nominal],
        schedule=schedule,
        rest=np.array([np.r_[signals, nominal][stored] for signals in points.signals]),
        slopes=np.array(jacobians),
    )
    unmeasured = [name for name in targets if name in trim.moved and name not in spec.sensed]
    # Without a sensor, no integrator can remove the error of a linear feedforward.
    tables = (set_point_table(spec, trim, name, linear) for name in unmeasured)
    return linear.model_copy(update={"bends": tuple(filter(None, tables))})


def _sensitivities(
    trim: Trim, held: Sequence[str], targets: Sequence[str], by_signal: np.ndarray, by_parameter: np.ndarray
) -> np.ndarray:
    """The Jacobian of the equilibrium's signals and the measured parameters, by the set-points and those parameters.

    It solves the linearised equations of equilibrium, with each held signal on its set-point.
    """
    n_equations, n_parameters = by_parameter.shape
    picks = np.eye(len(trim.scale))[[trim.signals.index(name) for name in held]]
    by_target = picks[:, [trim.signals.index(name) for name in targets]]
    right = np.block(
        [
            [np.zeros((n_equations, len(targets))), -by_parameter],
            [by_target, np.zeros((len(picks), n_parameters))],
        ]
    )
    moves = np.linalg.lstsq(np.vstack([by_signal, picks]), right, INDEPENDENT)[0]
    moves[np.abs(moves) < _ROUNDING * np.abs(moves).max(axis=0)] = 0
    column_scale = np.r_[by_target.T @ picks @ trim.scale, np.ones(n_parameters)]
    moves = moves * trim.scale[:, None] / column_scale  # back to the plant's units
    moves[picks.argmax(axis=1)] = right[n_equations:]  # without rounding errors
    return np.vstack([moves, np.eye(n_parameters, right.shape[1], len(targets))])


def _schedule(spec: Spec, trim: Trim) -> tuple[ScheduleAxis, ...]:
    """The axes of the gain schedule: up to two measured parameters whose ranges change the linearised plant most."""
    corners = corner_points(spec, trim).parameters
    spans = {name: (corners[name].min(), corners[name].max()) for name in spec.measured_parameters if name in corners}
    nominal, _ = trim.jacobians(trim.nominal, trim.nominal_params, balanced=False)
    floor = _WORTH_SCHEDULING * np.abs(nominal).max(axis=1, keepdims=True) + _ROUNDING
    changes = {}
    for name, span in spans.items():
        ends = trim.with_parameters([name], np.array(span)[:, None])
        at_the_ends = [trim.jacobians(*end, balanced=False)[0] for end in zip(ends.signals, ends.params, strict=True)]
        changes[name] = (np.abs(np.array(at_the_ends) - nominal) / (np.abs(nominal) + floor)).max()
    worthwhile = [name for name in changes if changes[name] > _WORTH_SCHEDULING]
    names = sorted(worthwhile, key=lambda name: (-changes[name], name))[: max(_SCHEDULE_POINTS)]
    return tuple(
        ScheduleAxis(parameter=name, points=np.linspace(*spans[name], _SCHEDULE_POINTS[len(names)])) for name in names
    )


def _stored_places(spec: Spec) -> list[int]:
    """The indices of (x, y, u) among the signals and the measured parameters."""
    names = [*spec.signals, *spec.measured_parameters]
    return [names.index(name) for name in (*spec.plant.states, *spec.sensed, *spec.plant.inputs)]


def set_point_table(spec: Spec, trim: Trim, target: str, linear: Feedforward) -> FeedforwardTable | None:
    """Tabulate how far the true equilibria along one set-point lie from a linear feedforward.

    Args:
        spec: The spec.
        trim: Its trim problem.
        target: The name of a set-point that a scenario moves.
        linear: The feedforward.

    Returns:
        The table, or None if the feedforward is right as it is.
    """
    stored = _stored_places(spec)
    levels = [end for scenario in spec.scenarios.values() for end in scenario.target_levels.get(target, ())]
    asked = np.array([trim.set_points[target], *levels, *spec.values_in_scenarios(target)])
    values = np.union1d(asked, np.linspace(asked.min(), asked.max(), _TABLE_POINTS))
    values = values[np.r_[True, np.diff(values) > INDEPENDENT * np.ptp(values)]]  # drop near duplicates
    conditions = np.tile(trim.nominal_conditions, (len(values), 1))
    conditions[:, len(trim.varied) + trim.moved.index(target)] = values
    points = trim.at(conditions)
    n_parameters = len(spec.measured_parameters)
    moves = np.pad(points.signals - trim.nominal, [(0, 0), (0, n_parameters)])[:, stored]
    reading = [*(spec.plant.params.get(name, 0.0) for name in spec.sensed), *linear.nominal[: len(linear.targets)]]
    here = linear.steady(spec.plant.n_states, list(spec.sensed), np.array(reading, dtype=np.float64))
    derivatives = here.at(linear.slopes)[:, linear.targets.index(target)]
    excess = (moves - np.outer(values - trim.set_points[target], derivatives))[points.found]
    scale = np.r_[trim.scale, np.ones(n_parameters)][stored]
    if len(excess) < 2 or np.abs(excess / scale).max() < _STRAIGHT:
        return None
    return FeedforwardTable(target=target, points=values[points.found], excess=excess)
