"""The ten built-in jobs as envs."""

import inspect
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gym_lyapunov.controllers import Controller
from gym_lyapunov.envs import scenes
from gym_lyapunov.envs.scenes import Scene
from gym_lyapunov.envs.task import TaskEnv
from gym_lyapunov.errors import require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.tasks.loading import SPECS

TUNED = "tuned"
"""As `base`, this names the job's own tuned controller."""


class SuiteJob(NamedTuple):
    """How a built-in job is registered and drawn.

    Attributes:
        env: Its Gymnasium id, without "-v0".
        scene: Draws its plant.
    """

    env: str
    scene: Scene


JOBS = {
    "motor": SuiteJob("MotorPosition", scenes.motor),
    "dead-time": SuiteJob("DeadTime", scenes.gauges),
    "heater": SuiteJob("Heater", scenes.gauges),
    "two-masses": SuiteJob("TwoMasses", scenes.two_masses),
    "buck": SuiteJob("BuckConverter", scenes.gauges),
    "reactor": SuiteJob("StirredReactor", scenes.gauges),
    "four-tanks": SuiteJob("FourTanks", scenes.four_tanks),
    "cart-pendulum": SuiteJob("CartPendulum", scenes.cart_pendulum),
    "lane": SuiteJob("LaneKeeping", scenes.lane),
    "quadrotor": SuiteJob("PlanarQuadrotor", scenes.quadrotor),
}


def tuned_file(job: str) -> Path:
    """Find the better of a job's tuned PID and LQR, which `scripts/figures.py tuned` wrote.

    Stored models depend on this controller.

    Args:
        job: A key of `JOBS`.

    Returns:
        The path of the controller's file.
    """
    return Path(__file__).with_name("tuned") / f"{job}.json"


@cache
def _task(job: str) -> Task:
    """The job's task. It is cached, since loading takes up to a second and a vector env may build many single ones."""
    return load_task(SPECS / f"{job}.yaml")


class JobEnv(TaskEnv):
    """A `TaskEnv` for a built-in job, registered under ids such as `Heater-v0` and `HeaterMO-v0`.

    Args:
        job: A key of `JOBS`, such as "heater". Each registered id sets it.
        base: A controller or its file, or "tuned" for the job's tuned PID or LQR. The action then corrects it. Default
            None.
        **keywords: Those of `TaskEnv` other than `task`, with the same units and defaults. The MO ids set `vector`.

    Raises:
        InputError: If the job or a keyword is unknown, or a keyword's value does not suit the job.

    Example:
        >>> import gymnasium as gym
        >>> import gym_lyapunov
        >>> env = gym.make("MotorPosition-v0", base="tuned")
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step([0.0])  # the tuned controller acts alone
        >>> info["limit_violation"]
        False
    """

    def __init__(self, *, job: str, base: Controller | PathLike | None = None, **keywords: Any) -> None:
        require_known("job", [job], JOBS)
        require_known("keyword", keywords, inspect.signature(TaskEnv).parameters.keys() - {"task"})
        self.scene = JOBS[job].scene
        super().__init__(task=_task(job), base=tuned_file(job) if base == TUNED else base, **keywords)
