"""LQR, tuned to the same score, limits, starts and margins as every other controller."""

from collections.abc import Sequence

from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.synthesis.design_model import shared_delay
from gym_lyapunov.synthesis.disturbance_model import disturbance_directions, needs_an_integrator
from gym_lyapunov.synthesis.lqr.lqg import LQGWeights
from gym_lyapunov.synthesis.lqr.state_feedback import LQRWeights
from gym_lyapunov.synthesis.optimizer.cost_function import Tier
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, Tuned, UnsuitedError, tune
from gym_lyapunov.synthesis.paths import FollowingPaths, has_paths
from gym_lyapunov.synthesis.schedule import GainSchedule, gain_schedules
from gym_lyapunov.tasks import Task


def tune_lqr(task: Task, seed: int = 0, progress: StageProgress = unwatched) -> Tuned:
    """Search the LQR weights and, where the loop could have a steady-state offset, try integral action too.

    A loop that is not ideal gets a Kalman filter, whose noise levels are searched along with the weights.

    Args:
        task: The task.
        seed: For the cases and the search. The same seed gives the same controller.
        progress: Called with the fraction that is done.

    Returns:
        The best controller that was found, with its merit. It is an `LQR` for an ideal loop, and otherwise an `LQG`.

    Raises:
        UnsuitedError: If no weights were found that make the loop stable at every corner.
    """
    parametrizations = _lqr_parametrizations(task) if task.ideal else _lqg_parametrizations(task)
    best = tune(task, parametrizations, seed, progress)
    if best.merit.tier == Tier.UNSTABLE:
        raise UnsuitedError("no weights make it stable at every corner. Narrow the uncertain ranges, or shorten dt.")
    return best


def _lqr_parametrizations(task: Task) -> list[LQRWeights]:
    """Plain state feedback and, if an input error or a parameter can shift the equilibrium, integral action."""
    parametrizations = [LQRWeights(task, [])]
    input_error_shifts = task.asked_margins is not None and task.operating_point.u.any()
    if task.held and (input_error_shifts or task.loop_setup.case_layout.equilibria is not None):
        for held in _held_signal_choices(task):
            parametrizations.append(LQRWeights(task, [task.signals.index(name) for name in held]))
    return parametrizations


def _lqg_parametrizations(task: Task) -> Sequence[Parametrization]:
    schedules = gain_schedules(task)
    parametrizations = [each for schedule in schedules for each in _with_and_without_disturbances(schedule)]
    if not has_paths(task):
        return parametrizations
    lead = len(schedules[0].middle_model.B_delayed) - 1 - shared_delay(task)  # the predictor's reach beyond the present
    return [FollowingPaths(task, each, lead) for each in parametrizations]


def _with_and_without_disturbances(schedule: GainSchedule) -> list[LQGWeights]:
    """A filter without disturbance states where that can work, and then those with them where there are any."""
    task = schedule.task
    disturbances = disturbance_directions(task, schedule.middle_model)
    if not disturbances.size:
        return [LQGWeights(schedule, disturbances, task.held)]
    estimating = [LQGWeights(schedule, disturbances, held) for held in _held_signal_choices(task)]
    if needs_an_integrator(task):
        return estimating
    return [LQGWeights(schedule, disturbances[:, :0], task.held), *estimating]


def _held_signal_choices(task: Task) -> list[list[str]]:
    """All the signals that the inputs can hold; and, if they are fewer, those that have to end on their targets.

    Holding a further one takes up a spare input, and can be impossible to do stably over the uncertain ranges.
    """
    needed = [name for name in task.held if name in task.regulated]
    return [task.held, needed] if 0 < len(needed) < len(task.held) else [task.held]
