"""Short episodes of the built-in envs, and pieces of users' own."""

import gymnasium as gym
import numpy as np
import pytest

ENVS = {
    "CartPoleLyapunov-v0": {"max_episode_steps": 9},
    "CartPoleThreshold-v0": {"max_episode_steps": 9},
    "OverheadCrane-v0": {"horizon": 0.22, "hold": 3, "start": {"x": [-1, 1]}},
    "OverheadCraneSupervisor-v0": {"horizon": 0.1},
    "LyapunovTask-v0": {"task": "cartpole-fast", "episode": 0.5},
}
each_env = pytest.mark.parametrize("env_id", ENVS)


class Sledge(gym.Env):
    observation_space = gym.spaces.Box(-10, 10, (2,))
    action_space = gym.spaces.Box(-50, 50, (1,))

    def reset(self, seed=None, options=None):
        return np.zeros(2, "f"), {}

    def step(self, action):
        return np.zeros(2, "f"), 0.0, False, False, {}


def angle_and_rate(observation):
    return np.array([np.arctan2(observation[1], observation[0]), observation[2]])
