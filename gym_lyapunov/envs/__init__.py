"""The Gymnasium envs, and their registration."""

from functools import partial
from typing import Any

import gymnasium as gym

from gym_lyapunov.envs.cartpole import EPISODE_STEPS, CartPoleLyapunovEnv, CartPoleThresholdEnv
from gym_lyapunov.envs.crane import OverheadCraneEnv, crane_subcontrollers
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.envs.suite import JOBS, JobEnv
from gym_lyapunov.envs.task import LEARNABLE, LEARNABLE_TASK_ID, TASK_ID, TaskEnv, make_env
from gym_lyapunov.envs.vector import PlantVectorEnv

__all__ = ["PlantEnv", "PlantVectorEnv", "crane_subcontrollers", "is_ours", "make_env"]

cartpole_lyapunov_vector = partial(PlantVectorEnv, CartPoleLyapunovEnv)
cartpole_threshold_vector = partial(PlantVectorEnv, CartPoleThresholdEnv)
crane_vector = partial(PlantVectorEnv, OverheadCraneEnv)
task_vector = partial(PlantVectorEnv, TaskEnv)
job_vector = partial(PlantVectorEnv, JobEnv)


def _register(env_id: str, env: type[PlantEnv], vector: str, **settings: Any) -> None:
    entry = f"{env.__module__}:{env.__name__}"
    gym.register(env_id, entry_point=entry, vector_entry_point=f"{__name__}:{vector}_vector", **settings)


_register("CartPoleLyapunov-v0", CartPoleLyapunovEnv, "cartpole_lyapunov", max_episode_steps=EPISODE_STEPS)
_register("CartPoleThreshold-v0", CartPoleThresholdEnv, "cartpole_threshold", max_episode_steps=EPISODE_STEPS)
_register("OverheadCrane-v0", OverheadCraneEnv, "crane")
_register("OverheadCraneMO-v0", OverheadCraneEnv, "crane", kwargs={"vector": True}, disable_env_checker=True)
_register("OverheadCraneSupervisor-v0", OverheadCraneEnv, "crane", kwargs={"control": "supervisor"})
_register("OverheadCraneTight-v0", TaskEnv, "task", kwargs={"task": "crane-tight"})
_register(
    "OverheadCraneTightMO-v0", TaskEnv, "task", kwargs={"task": "crane-tight", "vector": True}, disable_env_checker=True
)
_register(TASK_ID, TaskEnv, "task")
_register(LEARNABLE_TASK_ID, TaskEnv, "task", kwargs=LEARNABLE)
for _name, _job in JOBS.items():
    _register(f"{_job.env}-v1", JobEnv, "job", kwargs={"job": _name})
    _register(f"{_job.env}MO-v1", JobEnv, "job", kwargs={"job": _name, "vector": True}, disable_env_checker=True)


def is_ours(env_id: str) -> bool:
    """Tell this package's envs from others.

    Args:
        env_id: A Gymnasium id, such as `Heater-v1`.

    Returns:
        Whether it is registered with an entry point in this package.
    """
    return env_id in gym.registry and str(gym.spec(env_id).entry_point).startswith(f"{__name__}.")
