"""The classical controllers with which a policy is compared."""

from collections.abc import Collection
from contextlib import suppress

from gym_lyapunov.controllers import Controller, load_controller
from gym_lyapunov.envs.suite import JobEnv, reference_files
from gym_lyapunov.envs.task import TaskEnv
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.mpc.tuner import tune_mpc
from gym_lyapunov.synthesis.optimizer.tuning import UnsuitedError
from gym_lyapunov.synthesis.pid.tuner import tune_pid
from gym_lyapunov.tasks import Task

TUNERS = {"pid": tune_pid, "lqr": tune_lqr, "mpc": tune_mpc}


def tuned_references(task: Task, kinds: Collection[str] = TUNERS.keys()) -> dict[str, Controller]:
    """Tune the classical controllers for a task, as `design` does with seed 0.

    Args:
        task: The task.
        kinds: Some of `pid`, `lqr` and `mpc`. By default, all.

    Returns:
        Those by name, without any that cannot stabilise the plant.
    """
    controllers = {}
    for name in [name for name in TUNERS if name in kinds]:
        with suppress(UnsuitedError):
            controllers[name] = TUNERS[name](task).controller
    return controllers


def references_of(env: TaskEnv) -> dict[str, Controller]:
    """Find the classical controllers for an env.

    Args:
        env: A task's env.

    Returns:
        For a job of the suite, the stored ones, which are the same in every release. For any other task, the
        `tuned_references` and its baselines.
    """
    if isinstance(env, JobEnv):
        return {name: load_controller(path) for name, path in reference_files(env.job).items()}
    return tuned_references(env.task) | env.task.baseline_controllers
