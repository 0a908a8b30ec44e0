"""The constant disturbances that an estimator must follow, so that the loop settles on its set-points."""

from collections.abc import Iterator

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.linear import LinearModel
from gym_lyapunov.symbolic import TINY
from gym_lyapunov.synthesis.design_model import sensed_signals
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.operating_conditions import corner_conditions
from gym_lyapunov.trim import OperatingPoints

_NEGLIGIBLE = 1e-7  # a model error in scaled units that counts as none
_INDEPENDENT = 1e-8  # the least singular value at which scaled equations count as independent
_MOST_POINTS = 256  # operating points at which the model is compared with the plant


def disturbance_directions(task: Task, model: LinearModel) -> np.ndarray:
    """Choose the disturbance model of an offset-free estimator.

    If the model's errors at the operating points lie in directions that the sensors can tell apart, those serve.
    Otherwise there is up to one for each sensor, which leaves no offset whatever its cause (Pannocchia and Rawlings,
    2003).

    Args:
        task: Gives the sensors and the operating points.
        model: The design model, in scaled units.

    Returns:
        The directions in which the disturbances act on the scaled states, of shape (n_states, n_disturbances). There
        are none if the model has the same equilibria as the plant.
    """
    n = len(model.A)
    i_minus_a = np.eye(n) - model.A
    c = model.rows(sensed_signals(task))
    drifts, misread = _steady_state_errors(task, model)
    least_drift = _NEGLIGIBLE * max(np.abs(model.B_delayed).max(), _INDEPENDENT)
    drifts = drifts[:, np.abs(drifts).max(axis=0) > least_drift]
    if not (drifts.size or misread):
        return np.zeros((n, 0))
    physical = scipy.linalg.orth(drifts / np.linalg.norm(drifts, axis=0), _NEGLIGIBLE)

    def is_observable(directions: np.ndarray) -> bool:
        """The rank test at z = 1 of the model with these disturbances, with its rows and columns balanced."""
        sizes = np.abs(np.hstack([i_minus_a, model.B])).max(axis=1, keepdims=True) + _INDEPENDENT
        steady = np.block([[i_minus_a / sizes, directions / sizes], [c, np.zeros((len(c), directions.shape[1]))]])
        balanced = steady / (np.abs(steady).max(axis=0) + TINY)
        return bool(np.linalg.matrix_rank(balanced, _INDEPENDENT) == steady.shape[1])

    if not (misread or task.schedule_axes) and is_observable(physical):
        return np.asarray(physical)
    chosen = np.zeros((n, 0))
    for direction in [*model.B.T, *physical.T, *np.eye(n)]:
        with_this = np.column_stack([chosen, direction / (np.linalg.norm(direction) + TINY)])
        if is_observable(with_this):
            chosen = with_this
    return chosen


def needs_an_integrator(task: Task) -> bool:
    """Tell whether a controller needs integral action to start in steady operation.

    Args:
        task: The task.

    Returns:
        Whether a scenario begins in steady operation, and feedforward alone would not hold the plant at every one of
        the operating points that are checked.
    """
    if all(scenario.start is not None for scenario in task.scenarios.values()):
        return False
    points = task.trim.at(_first_conditions(task)).thinned(_MOST_POINTS)
    expected = [steady.u for _, steady in _steady_state_targets(task, points)]
    return bool(np.abs((points.u - expected) / task.scaling.u).max() > _NEGLIGIBLE)


def _first_conditions(task: Task) -> np.ndarray:
    """The corners of the conditions in which scenarios begin, and of the ends of those that begin elsewhere."""
    elsewhere = [
        name
        for name, scenario in task.scenarios.items()
        if scenario.origin or scenario.first_parameters or not scenario.rests
    ]
    return np.vstack([corner_conditions(task, task.trim, name) for name in (None, *elsewhere)])


def _steady_state_targets(task: Task, points: OperatingPoints) -> Iterator[tuple[np.ndarray, SteadyStateTarget]]:
    """At each point, a controller's reading, and the equilibrium that its feedforward then expects."""
    interface = task.frame
    for params, targets, x, outputs in zip(points.params, points.targets, points.x, points.outputs, strict=True):
        values = {**task.plant.params, **task.set_points}
        values |= dict(zip([*task.varied, *task.case_layout.moved], [*params, *targets], strict=True))
        y = {**values, **dict(zip(task.signals, [*x, *outputs], strict=False))}
        reading = np.array([*(y[name] for name in interface.measured), *(values[name] for name in interface.targets)])
        yield reading, interface.steady(reading)


def _steady_state_errors(task: Task, model: LinearModel) -> tuple[np.ndarray, bool]:
    """How far the model drifts in a sample from each true equilibrium, and whether it misreads any output there."""
    points = task.corner_points.thinned(_MOST_POINTS)
    scaling = task.scaling
    input_error = 0.0 if task.asked_margins is None else task.asked_margins.input_error
    drifts = []
    misread = False
    for x, u, (reading, expected) in zip(points.x, points.u, _steady_state_targets(task, points), strict=True):
        deviation = (x - expected.x) / scaling.x
        for commanded in (u, *(u / (1 + input_error * np.eye(len(u))))):  # each input errs on its own
            drifts.append(deviation - model.A @ deviation - model.B @ ((commanded - expected.u) / scaling.u))
        for name, value, expected_value in zip(task.sensed, reading, expected.y, strict=False):
            if name in task.outputs:
                place = task.signals.index(name)
                modelled = model.rows([name])[0] @ deviation
                misread |= abs((value - expected_value) / scaling.signals[place] - modelled) > _NEGLIGIBLE
    return np.transpose(drifts), bool(misread)
