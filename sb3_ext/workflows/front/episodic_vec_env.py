"""The vector env over copies of somebody else's env, in the runs of a front."""

import copy
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from gym_lyapunov.errors import InputError
from sb3_ext.envs.vector_rewards import SHAPED, UNSHAPED

LONGEST_EPISODE = 20_000  # steps


class EpisodicVecEnv(DummyVecEnv):
    """A `DummyVecEnv` that refuses an episode without an end, since a return is the sum over a whole one.

    Of each `info` it copies only the rewards. SB3's deep copy takes longer than the step of a small env.

    Args:
        makers: A function for each copy of the env.
    """

    def __init__(self, makers: list[Callable[[], gym.Env[object, object]]]) -> None:
        super().__init__(makers)
        self._lengths = np.zeros(self.num_envs, dtype=np.int64)

    def reset(self) -> VecEnvObs:
        """Begin a new episode in every env."""
        self._lengths[:] = 0
        return super().reset()

    def step_wait(self) -> VecEnvStepReturn:
        """Step every env, and reset those whose episode has ended."""
        infos = []
        for index, (env, action) in enumerate(zip(self.envs, self.actions, strict=True)):
            observation, self.buf_rews[index], terminated, truncated, info = env.step(action)
            self.buf_dones[index] = terminated or truncated
            vectors = {key: np.array(info[key]) for key in (SHAPED, UNSHAPED) if key in info}  # an env may reuse them
            infos.append({**info, **vectors, "TimeLimit.truncated": truncated and not terminated})
            if terminated or truncated:
                infos[-1]["terminal_observation"] = copy.deepcopy(observation)  # the reset may write into it
                observation, self.reset_infos[index] = env.reset()
            self._save_obs(index, observation)
        self._lengths = np.where(self.buf_dones, 0, self._lengths + 1)
        if self._lengths.max() > LONGEST_EPISODE:
            raise InputError(
                f"an episode has not ended after {LONGEST_EPISODE:,} steps, so it has no return. Wrap the env in "
                "TimeLimit, or give max_episode_steps among its keywords."
            )
        return self._obs_from_buf(), self.buf_rews.copy(), self.buf_dones.copy(), infos
