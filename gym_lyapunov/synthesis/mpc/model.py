"""The plant's equations for a predictive controller, with the disturbances that make it free of offset."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers.mpc.model import SERIES_REACH, PredictionModel
from gym_lyapunov.symbolic import TINY, Traced, Vector, array, trace
from gym_lyapunov.symbolic.stored import Formulas
from gym_lyapunov.synthesis.design_model import sensed_signals, shared_delay
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoints

MOST_POINTS = 64  # equilibria at which the model is compared with the plant
_DISTINCT = 1e-3  # the least singular value, in balanced units, at which the sensors can tell disturbances apart
_NEGLIGIBLE = 1e-7  # a scaled drift that counts as none
_TRANSIENT_ROOM = 2.0  # a factor on the fastest mode at any equilibrium, for those in between


class Disturbance(NamedTuple):
    """A constant that the estimator follows.

    Attributes:
        kind: `parameter` for a parameter's change, `input` for a bias on an input, or `state` for a drift of a state.
        name: That of the parameter, the input or the state.
        span: The changes of a parameter for which the model has the plant's own equations. Beyond them its effect goes
            on in a straight line, since the equations may not hold there.
    """

    kind: str
    name: str
    span: tuple[float, float] = (0.0, 0.0)


def prediction_model(task: Task) -> tuple[PredictionModel, list[Disturbance]]:
    """Write down a task's plant at its nominal parameters, but for those that are measured.

    Args:
        task: The task.

    Returns:
        The model, and its disturbances.
    """
    plant = task.plant
    points = task.corner_points.thinned(MOST_POINTS)
    disturbances = _disturbances(task, points)
    rate = _rate(task, disturbances)
    measured = task.measured_parameters
    outputs = trace(lambda point: np.zeros(0), plant.n_states + plant.n_inputs + len(measured))
    if task.outputs:
        outputs = plant.readout.traced(task.outputs, measured)
    halvings = None
    if plant.method != "discrete":
        fastest = _TRANSIENT_ROOM * np.abs(modes(task, points)).max()
        halvings = max(math.ceil(math.log2(fastest / SERIES_REACH + TINY)), 0)
    model = PredictionModel(
        rate=Formulas.of(rate),
        outputs=Formulas.of(outputs),
        output_names=task.outputs,
        delays=(plant.dead_times / plant.dt + shared_delay(task)).round(6),
        halvings=halvings,
    )
    return model, disturbances


def modes(task: Task, points: OperatingPoints) -> np.ndarray:
    """Find the eigenvalues of the Jacobian of the state's rate of change per sample.

    Args:
        task: The task.
        points: Its equilibria.

    Returns:
        Those at each point, of shape (n_points, n_states).
    """
    jacobians = _rate(task, []).jacobian(points.x, points.u, _measured_at(task, points), columns=task.plant.n_states)
    return np.linalg.eigvals(np.nan_to_num(jacobians))


def _rate(task: Task, disturbances: Sequence[Disturbance]) -> Traced:
    """From (x, u, d, the measured parameters) to the state's rate of change per sample."""
    plant = task.plant
    measured = task.measured_parameters
    estimated = [each.name for each in disturbances if each.kind == "parameter"]
    physics = plant.physics.traced([*estimated, *measured])
    n_signals = plant.n_states + plant.n_inputs
    is_affine = physics.tape.is_linear(range(plant.n_states, n_signals))
    spans = [each.span for each in disturbances if each.kind == "parameter"]

    def rate(x: Vector, u: Vector, d: Vector, parameters: Vector) -> Vector:
        def of_kind(kind: str, names: Sequence[str]) -> Vector:
            chosen = [[(each.kind, each.name) == (kind, name) for each in disturbances] for name in names]
            return np.reshape(chosen, (len(names), len(d))).astype(float) @ d if len(d) else np.zeros(len(names))

        changes = of_kind("parameter", estimated)
        exact = array(
            [np.clip(change, *span) if any(span) else 0.0 for change, span in zip(changes, spans, strict=True)]
        )
        constants = np.concatenate([plant.parameter_values(estimated) + exact, parameters])
        biases = of_kind("input", list(plant.inputs))
        point = np.concatenate([x, u + biases if is_affine else u, constants])
        value = physics(point)
        if not is_affine:  # inside the equations, a saturation could hide a bias from the estimator
            by_input = physics.jacobian(x, task.operating_point.u, constants, columns=n_signals)[:, plant.n_states :]
            value = value + by_input @ biases
        if estimated:
            by_parameter = physics.jacobian(point, columns=n_signals + len(estimated))[:, n_signals:]
            value = value + by_parameter @ (changes - exact)
        return (value - x if plant.method == "discrete" else plant.dt * value) + of_kind("state", list(plant.states))

    return trace(rate, plant.n_states, plant.n_inputs, len(disturbances), len(measured))


def _exact_span(task: Task, name: str) -> tuple[float, float]:
    """The changes of a parameter over the spec's cases, unless its effect always has the shape of its first-order one.

    That of a resistance has. The disturbance then stands for the size of that effect, in which the model is linear.
    """
    points = task.corner_points.thinned(MOST_POINTS)
    physics = task.plant.physics.traced([name])
    nominal = float(task.plant.params[name])
    low, high = task.span_of_parameter(name)
    before, *after = (np.column_stack([points.x, points.u, np.full(len(points.x), p)]) for p in (nominal, low, high))
    first_order = (physics.jacobian(before)[..., -1] / task.scaling.x).reshape(-1, 1)
    effects = np.column_stack([((physics(each) - physics(before)) / task.scaling.x).ravel() for each in after])
    rest = effects - first_order @ np.linalg.pinv(first_order) @ effects
    if np.linalg.norm(rest) <= _NEGLIGIBLE * np.linalg.norm(effects):
        return 0.0, 0.0
    return min(low - nominal, 0.0), max(high - nominal, 0.0)


def _measured_at(task: Task, points: OperatingPoints) -> np.ndarray:
    nominal = np.tile(task.plant.parameter_values(task.measured_parameters), (len(points.x), 1))
    for place, name in enumerate(task.measured_parameters):
        nominal[:, place] = points.parameters.get(name, nominal[:, place])
    return nominal


def _disturbances(task: Task, points: OperatingPoints) -> list[Disturbance]:
    """Take loads, then input biases and then drifts, for as long as each explains more of the true equilibria.

    The sensors must be able to tell each from the others at all of those. With one for each sensor, the loop has no
    offset whatever its cause (Pannocchia and Rawlings, 2003).
    """
    plant = task.plant
    n = plant.n_states
    m = plant.n_inputs
    unknown = [name for name in task.varied if name not in (*task.measured_parameters, *task.delay_parameters)]
    loads = [
        Disturbance("parameter", name, _exact_span(task, name)) for name in task.case_layout.stepped if name in unknown
    ]
    candidates = [
        *loads,
        *(Disturbance("input", name) for name in plant.inputs),
        *(Disturbance("state", name) for name in plant.states),
    ]
    rate = _rate(task, candidates)
    measured = _measured_at(task, points)
    none = np.zeros((len(points.x), len(candidates)))
    jacobians = np.nan_to_num(rate.jacobian(points.x, points.u, none, measured, columns=n + m + len(candidates)))
    by_state = jacobians[..., :n] * task.scaling.x
    sizes = np.abs(np.concatenate([by_state, jacobians[..., n : n + m] * task.scaling.u], axis=2)).max(axis=2) + TINY
    sensed = task.scaling.model.rows(sensed_signals(task))
    steady = np.concatenate([by_state / sizes[..., None], np.tile(sensed, (len(sizes), 1, 1))], axis=1)
    effects = np.pad(jacobians[..., n + m :] / sizes[..., None], [(0, 0), (0, len(sensed)), (0, 0)])

    # The model's drifts at each true equilibrium: as it is, with each input in error, and under each load.
    input_error = 0.0 if task.asked_margins is None else task.asked_margins.input_error
    commanded = [points.u, *(points.u / (1 + input_error * row) for row in np.eye(m))]
    drifts = np.stack([rate(points.x, u, none, measured) / sizes for u in commanded], axis=2)
    drifts = np.pad(np.nan_to_num(drifts), [(0, 0), (0, len(sensed)), (0, 0)])
    drifts = np.concatenate([drifts, _unit_columns(effects[..., : len(loads)])], axis=2)

    def unexplained(places: list[int]) -> float:
        columns = _unit_columns(effects[..., places])
        return float(np.linalg.norm(drifts - columns @ np.linalg.pinv(columns) @ drifts))

    chosen: list[int] = []
    for place in range(len(candidates)):
        with_this = _unit_columns(np.concatenate([steady, effects[..., [*chosen, place]]], axis=2))
        is_observable = (np.linalg.matrix_rank(with_this, _DISTINCT) == with_this.shape[2]).all()
        if is_observable and unexplained([*chosen, place]) < unexplained(chosen) - _NEGLIGIBLE:
            chosen.append(place)
    return [candidates[place] for place in chosen]


def _unit_columns(matrices: np.ndarray) -> np.ndarray:
    return np.asarray(matrices / (np.linalg.norm(matrices, axis=-2, keepdims=True) + TINY))
