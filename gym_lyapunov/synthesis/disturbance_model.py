"""The constant loads that an estimator must follow, so that the loop rests on its targets."""

from collections.abc import Iterator

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.arrays import thinned
from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.linear import LinearModel
from gym_lyapunov.symbolic import TINY
from gym_lyapunov.synthesis.design_model import sensed_signals
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.operating_conditions import corner_conditions
from gym_lyapunov.trim import OperatingPoints

_NEGLIGIBLE = 1e-7  # in scaled units
_INDEPENDENT = 1e-8
_MOST_POINTS = 256


def load_directions(task: Task, model: LinearModel) -> np.ndarray:
    """Columns along which loads act on the scaled states. None are needed if the model rests where the plant does.

    If what the model misses at the operating points lies in fewer directions than there are sensors, those serve.
    Otherwise there is one for each sensor, which leaves no offset whatever its cause (Pannocchia and Rawlings, 2003).
    """
    n = len(model.A)
    change = np.eye(len(model.A)) - model.A
    c = model.rows(sensed_signals(task))
    missed, misread = _missed(task, model)
    missed = missed[:, np.abs(missed).max(axis=0) > _NEGLIGIBLE * max(np.abs(model.B_delayed).max(), _INDEPENDENT)]
    if not (missed.size or misread):
        return np.zeros((n, 0))
    physical = scipy.linalg.orth(missed / np.linalg.norm(missed, axis=0), _NEGLIGIBLE)

    def can_be_told(directions: np.ndarray) -> bool:
        sizes = np.abs(np.hstack([change, model.B])).max(axis=1, keepdims=True) + _INDEPENDENT
        steady = np.block([[change / sizes, directions / sizes], [c, np.zeros((len(c), directions.shape[1]))]])
        return bool(
            np.linalg.matrix_rank(steady / (np.abs(steady).max(axis=0) + TINY), _INDEPENDENT) == steady.shape[1]
        )

    if not (misread or task.schedule) and can_be_told(physical):
        return np.asarray(physical)
    chosen = np.zeros((n, 0))
    for direction in [*model.B.T, *physical.T, *np.eye(n)]:
        with_this = np.column_stack([chosen, direction / (np.linalg.norm(direction) + TINY)])
        chosen = with_this if can_be_told(with_this) else chosen
    return chosen


def needs_an_integrator(task: Task) -> bool:
    """Whether a scenario begins in steady operation at a point where feedforward alone would not hold the plant."""
    if all(scenario.start is not None for scenario in task.scenarios.values()):
        return False
    points = _some(task.trim.at(corner_conditions(task, task.trim)))
    expected = [steady.u for _, steady in _expectations(task, points)]
    return bool(np.abs((points.u - expected) / task.scaling.u).max() > _NEGLIGIBLE)


def _some(points: OperatingPoints) -> OperatingPoints:
    return points.rows(thinned(np.arange(len(points.x)), _MOST_POINTS))


def _expectations(task: Task, points: OperatingPoints) -> Iterator[tuple[np.ndarray, SteadyStateTarget]]:
    """At each point, a controller's reading, and where its feedforward then expects the plant to rest."""
    interface = task.frame
    for params, targets, x, outputs in zip(points.params, points.targets, points.x, points.outputs, strict=True):
        values = {**task.plant.params, **task.set_points}
        values |= dict(zip([*task.varied, *task.case_layout.moved], [*params, *targets], strict=True))
        y = {**values, **dict(zip(task.signals, [*x, *outputs], strict=False))}
        reading = np.array([*(y[name] for name in interface.measured), *(values[name] for name in interface.targets)])
        yield reading, interface.steady(reading)


def _missed(task: Task, model: LinearModel) -> tuple[np.ndarray, bool]:
    """How far the model drifts in a sample from each true equilibrium, and whether it misreads any output there."""
    points = _some(task.corner_points)
    scaling = task.scaling
    error = 0.0 if task.asked_margins is None else task.asked_margins.input_error
    drifts = []
    misread = False
    for x, u, (reading, expected) in zip(points.x, points.u, _expectations(task, points), strict=True):
        away = (x - expected.x) / scaling.x
        for commanded in (u, *(u / (1 + error * np.eye(len(u))))):  # each input errs on its own
            drifts.append(away - model.A @ away - model.B @ ((commanded - expected.u) / scaling.u))
        for name, value, at_rest in zip(task.sensed, reading, expected.y, strict=False):
            if name in task.outputs:
                place = task.signals.index(name)
                modelled = model.rows([name])[0] @ away
                misread |= abs((value - at_rest) / scaling.signals[place] - modelled) > _NEGLIGIBLE
    return np.transpose(drifts), bool(misread)
