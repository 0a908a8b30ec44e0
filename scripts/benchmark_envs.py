"""Steps per second of our envs and Gymnasium's CartPole-v1, under random actions and with their resets.

    .venv/bin/python scripts/benchmark_envs.py [ID...]

To time another commit, put its files on PYTHONPATH and name its ids.
"""

import sys
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

from gym_lyapunov.envs import is_ours
from sb3_ext import PlantVecEnv

N_ENVS = 64
SECONDS = 0.1  # of one measurement
REPEATS = 3  # of which the fastest counts
Step = Callable[[np.ndarray], object]


def speed(step: Step, actions: list[np.ndarray]) -> float:
    """Calls per second of processor time. The first pass may compile."""
    best = 0.0
    for _ in range(REPEATS + 1):
        calls = 0
        began = time.process_time()
        while time.process_time() - began < SECONDS:
            for action in actions:
                step(action)
            calls += len(actions)
        best = max(best, calls / (time.process_time() - began))
    return best


def alone(env_id: str) -> float:
    """Through `gym.make`."""
    env = gym.make(env_id)
    env.reset(seed=0)
    env.action_space.seed(0)

    def step(action: np.ndarray) -> None:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()

    return speed(step, [env.action_space.sample() for _ in range(500)])


def batched(env_id: str) -> tuple[float, float]:
    """Through `gym.make_vec`, and as a `VecEnv` of SB3."""
    envs = gym.make_vec(env_id, N_ENVS)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(100)]
    for_sb3 = PlantVecEnv(env_id, N_ENVS) if is_ours(env_id) else make_vec_env(env_id, N_ENVS)
    for_sb3.reset()
    return N_ENVS * speed(envs.step, actions), N_ENVS * speed(for_sb3.step, actions)


if __name__ == "__main__":
    ours = [name for name in gym.registry if is_ours(name) and "MO-" not in name and "Task-" not in name]
    print(f"| Env | `gym.make` | `gym.make_vec`, {N_ENVS} envs | `VecEnv`, {N_ENVS} envs |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or ["CartPole-v1", *ours]:
        cells = " | ".join(f"{round(each, -3):,.0f}" for each in (alone(name), *batched(name)))
        print(f"| `{name}` | {cells} |", flush=True)
