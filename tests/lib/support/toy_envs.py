"""Small problems whose answers are known."""

import os

import gymnasium as gym
import numpy as np


class TwoStates(gym.Env):
    """A pays (1, 0) and leads to B, which pays (1, 0) or (0, 1). The optimum is 1; per-state argmin gets 1/2."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        first = self.state == 0
        self.state = 1
        reward = [1.0, 0.0] if first or action == 0 else [0.0, 1.0]
        return 1, np.array(reward, dtype=np.float32), not first, False, {}


class Constant(gym.Env):
    """One state and a fixed reward, except for `faults`, which maps a step of the env's life to (obs, reward)."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, reward, length=10, terminates=True, faults=None):
        self.reward = reward
        self.length = length
        self.terminates = terminates
        self.faults = faults or {}
        self.life = 0
        if np.ndim(reward):
            self.reward_dim = len(reward)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        self.life += 1
        observation, reward = self.faults.get(self.life, (0.0, self.reward))
        over = self.steps >= self.length
        reward = np.array(reward, dtype=np.float32) if np.ndim(reward) else float(reward)
        return np.full(1, observation, np.float32), reward, over and self.terminates, over and not self.terminates, {}


class Split(Constant):
    """One step that shares a unit between two objectives, paid at `scales`."""

    def __init__(self, scales):
        super().__init__(scales, length=1)

    def step(self, action):
        observation, scales, *rest = super().step(action)
        share = (float(action[0]) + 1) / 2
        return observation, scales * np.array([share, 1 - share], dtype=np.float32), *rest


class Crashing(Constant):
    """Dies on its third step under seed 1: by an exception, or by ending its process."""

    def __init__(self, hard=False):
        super().__init__(1.0)
        self.hard = hard
        self.doomed = False

    def reset(self, *, seed=None, options=None):
        self.doomed |= seed == 1
        return super().reset(seed=seed)

    def step(self, action):
        if self.doomed and self.life == 2:
            os._exit(3) if self.hard else 1 / 0
        return super().step(action)


gym.register("Crashing-v0", Crashing)
