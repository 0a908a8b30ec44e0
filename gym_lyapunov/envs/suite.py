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
    env: str  # its id, less "-v0"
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
    """The better of the job's tuned PID and LQR, from `scripts/figures.py tuned`. Stored models depend on it."""
    return Path(__file__).with_name("tuned") / f"{job}.json"


@cache
def _task(job: str) -> Task:
    """A vector env is often built from many single ones, and a task takes up to a second."""
    return load_task(SPECS / f"{job}.yaml")


class JobEnv(TaskEnv):
    """A `TaskEnv` for a built-in job. With `base="tuned"`, the action corrects the job's tuned PID or LQR."""

    def __init__(self, *, job: str, base: Controller | PathLike | None = None, **keywords: Any) -> None:
        require_known("job", [job], JOBS)
        require_known("keyword", keywords, inspect.signature(TaskEnv).parameters.keys() - {"task"})
        self.scene = JOBS[job].scene
        super().__init__(task=_task(job), base=tuned_file(job) if base == TUNED else base, **keywords)
