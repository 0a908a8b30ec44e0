"""The constant loads that an estimator must follow, so that the loop rests on its targets."""

from collections.abc import Iterator

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.arrays import thinned
from gym_lyapunov.controllers import PID
from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.symbolic import TINY
from gym_lyapunov.synthesis.design_model import Model, sensed_signals
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.steady import OperatingPoints, ends_of, operating_points, points_at

_NEGLIGIBLE = 1e-7  # in scaled units
_INDEPENDENT = 1e-8
_MOST_POINTS = 256


def load_directions(task: Task, model: Model) -> np.ndarray:
    """Columns along which loads act on the scaled states. None are needed if the model rests where the plant does.

    If what the model misses at the operating points lies in fewer directions than there are sensors, those serve.
    Otherwise there is one for each sensor, which leaves no offset whatever its cause (Pannocchia and Rawlings, 2003).
    """
    n, change = len(model.a), np.eye(len(model.a)) - model.a
    c = model.levels[[task.signals.index(name) for name in sensed_signals(task)]]
    missed, misread = _missed(task, model)
    missed = missed[:, np.abs(missed).max(axis=0) > _NEGLIGIBLE * max(np.abs(model.b).max(), _INDEPENDENT)]
    if not (missed.size or misread):
        return np.zeros((n, 0))
    physical = scipy.linalg.orth(missed / np.linalg.norm(missed, axis=0), _NEGLIGIBLE)

    def can_be_told(directions: np.ndarray) -> bool:
        sizes = np.abs(np.hstack([change, model.b.sum(axis=0)])).max(axis=1, keepdims=True) + _INDEPENDENT
        steady = np.block([[change / sizes, directions / sizes], [c, np.zeros((len(c), directions.shape[1]))]])
        return bool(
            np.linalg.matrix_rank(steady / (np.abs(steady).max(axis=0) + TINY), _INDEPENDENT) == steady.shape[1]
        )

    if not (misread or task.schedule) and can_be_told(physical):
        return np.asarray(physical)
    chosen = np.zeros((n, 0))
    for direction in [*model.b.sum(axis=0).T, *physical.T, *np.eye(n)]:
        with_this = np.column_stack([chosen, direction / (np.linalg.norm(direction) + TINY)])
        chosen = with_this if can_be_told(with_this) else chosen
    return chosen


def needs_an_integrator(task: Task) -> bool:
    """Whether a scenario begins in steady operation at a point where feedforward alone would not hold the plant."""
    if all(scenario.start is not None for scenario in task.scenarios.values()):
        return False
    points = _some(points_at(task, ends_of(task)))
    expected = [steady.u for _, steady in _expectations(task, points)]
    return bool(np.abs((points.u - expected) / task.scaling.u).max() > _NEGLIGIBLE)


def _some(points: OperatingPoints) -> OperatingPoints:
    return points.rows(thinned(np.arange(len(points.x)), _MOST_POINTS))


def _expectations(task: Task, points: OperatingPoints) -> Iterator[tuple[np.ndarray, SteadyStateTarget]]:
    """At each point, a controller's reading, and where its feedforward then expects the plant to rest."""
    shell = PID.model_construct(**task.frame)
    for params, targets, x, outputs, _, _ in zip(*points, strict=True):
        values = {**task.plant.params, **task.set_points}
        values |= dict(zip([*task.varied, *task.case_layout.moved], [*params, *targets], strict=True))
        y = {**values, **dict(zip(task.signals, [*x, *outputs], strict=False))}
        reading = np.array([*(y[name] for name in shell.measured), *(values[name] for name in shell.targets)])
        yield reading, shell.steady(reading)


def _missed(task: Task, model: Model) -> tuple[np.ndarray, bool]:
    """How far the model drifts in a sample from each true equilibrium, and whether it misreads any output there."""
    points, scaling = _some(operating_points(task)), task.scaling
    error = 0.0 if task.asked_margins is None else task.asked_margins.input_error
    drifts, misread = [], False
    for x, u, (reading, expected) in zip(points.x, points.u, _expectations(task, points), strict=True):
        away = (x - expected.x) / scaling.x
        for commanded in (u, *(u / (1 + error * np.eye(len(u))))):  # each input errs on its own
            drifts.append(away - model.a @ away - model.b.sum(axis=0) @ ((commanded - expected.u) / scaling.u))
        for name, value, at_rest in zip(task.sensed, reading, expected.y, strict=False):
            if name in task.outputs:
                place = task.signals.index(name)
                misread |= abs((value - at_rest) / scaling.signals[place] - model.levels[place] @ away) > _NEGLIGIBLE
    return np.transpose(drifts), bool(misread)
