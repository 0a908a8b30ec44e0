"""The built-in jobs as envs."""

import inspect
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gym_lyapunov.controllers import Controller
from gym_lyapunov.envs import applied_scenes, scenes
from gym_lyapunov.envs.scenes import Scene
from gym_lyapunov.envs.task import LEARNABLE, LEARNABLE_TASK_ID, TaskEnv
from gym_lyapunov.errors import require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.tasks.loading import SPECS

TUNED = "tuned"
"""As `base`, this names the job's own tuned controller."""
TUNED_FOLDER = Path(__file__).with_name("tuned")


class SuiteJob(NamedTuple):
    """How a built-in job is registered and drawn.

    Attributes:
        env: Its Gymnasium id, without "-v1".
        scene: Draws its plant.
        tuned: The better of its `pid` and `lqr`, or `mpc` where both score 0.
    """

    env: str
    scene: Scene
    tuned: str = "lqr"


JOBS = {
    "motor": SuiteJob("MotorPosition", scenes.motor),
    "dead-time": SuiteJob("DeadTime", scenes.dead_time, "pid"),
    "heater": SuiteJob("Heater", scenes.heater),
    "two-masses": SuiteJob("TwoMasses", scenes.two_masses),
    "buck": SuiteJob("BuckConverter", scenes.buck),
    "reactor": SuiteJob("StirredReactor", scenes.reactor),
    "four-tanks": SuiteJob("FourTanks", scenes.four_tanks, "pid"),
    "cart-pendulum": SuiteJob("CartPendulum", scenes.cart_pendulum, "pid"),
    "lane": SuiteJob("LaneKeeping", scenes.lane),
    "quadrotor": SuiteJob("PlanarQuadrotor", scenes.quadrotor),
    "oven": SuiteJob("CuringOven", applied_scenes.oven, "pid"),
    "boost": SuiteJob("BoostConverter", applied_scenes.boost, "pid"),
    "insulin": SuiteJob("InsulinPump", applied_scenes.insulin),
    "wind": SuiteJob("WindTurbine", applied_scenes.wind_turbine),
    "pmsm": SuiteJob("SynchronousMotor", applied_scenes.pmsm, "mpc"),
    "ph": SuiteJob("Neutralisation", applied_scenes.neutralisation, "pid"),
    "shell": SuiteJob("Fractionator", applied_scenes.fractionator),
    "arm": SuiteJob("TwoLinkArm", applied_scenes.arm, "mpc"),
}


JOB_IDS = {f"{job.env}{kind}-v1": name for name, job in JOBS.items() for kind in ("", "MO")}
"""The job of each of the suite's ids."""
SCORED_IDS = (*JOB_IDS, LEARNABLE_TASK_ID)
"""The ids on which zoo runs and studies rank policies by their score, and not by their return."""


def reference_files(job: str) -> dict[str, Path]:
    """Find a job's tuned classical controllers, which `scripts/figures.py tuned` wrote. Scores depend on them.

    Args:
        job: A key of `JOBS`.

    Returns:
        The files of `pid`, `lqr` and `mpc`, without any that cannot stabilise the plant.
    """
    files = {name: TUNED_FOLDER / f"{job}.{name}.json" for name in ("pid", "lqr", "mpc")}
    return {name: path for name, path in files.items() if path.is_file()}


def tuned_file(job: str) -> Path:
    """Find the job's classical controller that `base="tuned"` names. Stored models depend on it.

    Args:
        job: A key of `JOBS`.

    Returns:
        The path of the controller's file.
    """
    return reference_files(job)[JOBS[job].tuned]


@cache
def _task(job: str) -> Task:
    """The job's task. It is cached, since loading takes up to a second and a vector env may build many single ones."""
    return load_task(SPECS / f"{job}.yaml")


class JobEnv(TaskEnv):
    """A `TaskEnv` for a built-in job, registered under ids such as `Heater-v1` and `HeaterMO-v1`.

    Args:
        job: A key of `JOBS`, such as "heater". Each registered id sets it.
        base: A controller or its file, or "tuned" for the job's tuned one. The action then corrects it. Default None.
        **keywords: Those of `TaskEnv` other than `task`, with the defaults of `LEARNABLE`. The MO ids set `vector`.

    Raises:
        InputError: If the job or a keyword is unknown, or a keyword's value does not suit the job.

    Example:
        >>> import gymnasium as gym
        >>> import gym_lyapunov
        >>> env = gym.make("MotorPosition-v1", base="tuned")
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step([0.0])  # the tuned controller acts alone
        >>> info["limit_violation"]
        False
    """

    def __init__(self, *, job: str, base: Controller | PathLike | None = None, **keywords: Any) -> None:
        require_known("job", [job], JOBS)
        require_known("keyword", keywords, inspect.signature(TaskEnv).parameters.keys() - {"task"})
        self.scene = JOBS[job].scene
        self.job = job
        base = tuned_file(job) if base == TUNED else base
        super().__init__(task=_task(job), base=base, **{**LEARNABLE, **keywords})
