"""`certify`: from a task and a controller to a certificate."""

import numpy as np

from gym_lyapunov.analysis.cases import tuning_cases
from gym_lyapunov.analysis.replay import replayed
from gym_lyapunov.controllers import Controller, load_controller
from gym_lyapunov.errors import positive
from gym_lyapunov.files import PathLike
from gym_lyapunov.progress import Progress, silent
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.verify.certificate import Certificate
from gym_lyapunov.verify.statement import certificate_of

_REPLAYED_STARTS = 4


def certify(
    task: Task | PathLike,
    controller: Controller | PathLike,
    budget: float = 60.0,
    region: bool = True,
    progress: Progress = silent,
) -> Certificate:
    """Prove that from the task's starts the sampled, saturated loop stays within the limits and converges.

    Args:
        budget: Seconds for the search, not counting the first compilation.
        region: For up to three states, also prove as large a region as the rest of the budget allows.
        progress: Called with the stage and how much of it is done.
    """
    task, budget = load_task(task), positive("budget", budget)
    if not isinstance(controller, Controller):
        controller = load_controller(controller)
    task.require_fit(controller)
    task = replayed(task, controller, task.nominal_cases(_furthest_starts(task)))
    return prove(task, controller, budget, region, progress)


def prove(
    task: Task, controller: Controller, budget: float, region: bool, progress: Progress, if_refuted: float | None = None
) -> Certificate:
    """`certify`, for a task on which this controller's runs have already been replayed.

    `if_refuted` is the share of the budget that a refuted controller's region is worth, if not all that is left.
    """
    from gym_lyapunov.verify.inquiry import inquire  # it loads SciPy and numba

    return certificate_of(task, controller, inquire(task, controller, budget, region, progress, if_refuted))


def _furthest_starts(task: Task) -> np.ndarray:
    starts = np.unique(tuning_cases(task).values[:, : task.plant.n_states], axis=0)
    distances = np.linalg.norm((starts - task.rest.x) / task.scaling.x, axis=1)
    return np.asarray(starts[np.argsort(-distances)[:_REPLAYED_STARTS]])
