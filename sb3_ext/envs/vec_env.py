"""A batch of episodes as an SB3 VecEnv."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from gym_lyapunov.envs import PlantEnv
from gym_lyapunov.envs.batch import Batch, by_lane
from gym_lyapunov.envs.options import chosen_start
from gym_lyapunov.envs.rendering import Display
from gym_lyapunov.errors import InputError, count


class PlantVecEnv(VecEnv):
    """A vector env that steps all copies of one of this package's envs in a single call.

    It gives the same numbers as a `DummyVecEnv`. SB3 takes only scalar rewards, so an env with a vector reward is built
    in its scalar form, and `info["vector_reward"]` keeps the vector.

    Args:
        env_id: The id of one of this package's envs.
        n_envs: The number of copies.
        **keywords: They go to `gym.make`.

    Raises:
        InputError: If the env is not built on a `Plant`.

    Example:
        >>> import numpy as np
        >>> from sb3_ext import PlantVecEnv
        >>> env = PlantVecEnv("CartPoleLyapunov-v0", n_envs=4)
        >>> env.reset().shape
        (4, 2)
        >>> observations, rewards, dones, infos = env.step(np.zeros((4, 1)))
        >>> rewards.shape
        (4,)
    """

    def __init__(self, env_id: str, n_envs: int = 1, **keywords: Any) -> None:
        if keywords.get("vector", gym.spec(env_id).kwargs.get("vector")):
            keywords["vector"] = False
        made = gym.make(env_id, **keywords)
        if not isinstance(made.unwrapped, PlantEnv):
            raise InputError(f"{env_id} is not built on a Plant. Use stable_baselines3's make_vec_env for it.")
        self.prototype = made.unwrapped
        self.spec = made.spec
        registered_limit = (made.spec and made.spec.max_episode_steps) or np.inf
        self.time_limit = min(self.prototype.time_limit, registered_limit)
        self.batch = Batch(self.prototype.model, count("n_envs", n_envs))
        super().__init__(n_envs, self.prototype.observation_space, self.prototype.action_space)
        self.metadata = self.prototype.metadata

    def reset(self) -> np.ndarray:
        """Start a new episode in every env, with any seeds and options that were set since the last reset."""
        starts = [chosen_start(self.batch.model, options) for options in self._options]
        for lane, (seed, start) in enumerate(zip(self._seeds, starts, strict=True)):
            if seed is not None:
                self.batch.seed(lane, seed)
            self.batch.reset([lane], start)
        self.reset_infos = [{"state": state} for state in self.batch.states]
        self._reset_seeds()
        self._reset_options()
        return self.batch.obs.copy()

    def step_async(self, actions: np.ndarray) -> None:
        """Keep the actions for `step_wait`. They must be finite, and of shape (n_envs, n_actions)."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Step all envs at once, and reset those whose episode has ended."""
        self.batch.stepper.accept("the actions", self._actions)
        result = self.batch.stepper.step()
        rewards = result.pop("reward")
        terminated = result.pop("terminated")
        dones = terminated | (self.batch.elapsed >= self.time_limit)
        result["TimeLimit.truncated"] = dones & ~terminated
        infos = by_lane(result)
        if len(ended := np.flatnonzero(dones)):
            final = self.batch.obs.copy()
            self.batch.restart(ended)
            for lane, state in zip(ended.tolist(), self.batch.states[ended], strict=True):
                infos[lane]["terminal_observation"] = final[lane]
                self.reset_infos[lane] = {"state": state}
        return self.batch.obs.copy(), rewards.astype(np.float32), dones, infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        """Render each env as an RGB array, whatever the render mode."""
        display = Display(self.prototype.model, self.prototype.scene, "rgb_array")
        return [display.show(self.batch, lane) for lane in range(self.num_envs)]

    def close(self) -> None:
        """Close the single env from which the batch was built."""
        self.prototype.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Give an attribute of the single env from which the batch was built, once for each index."""
        value = self.spec if attr_name == "spec" else getattr(self.prototype, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        """Raise `InputError`, because the envs share one traced model."""
        raise InputError("the envs of a PlantVecEnv share one traced model. Pass keywords when you build it.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Raise `InputError`, because there are no single envs to call."""
        raise InputError("a PlantVecEnv holds no single envs to call. Use a DummyVecEnv for that.")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """Give False for each index, because there are no single envs to wrap."""
        return [False for _ in self._get_indices(indices)]


class EpisodeLog(VecEnvWrapper):
    """A wrapper that lists the length and the return, or another sum, of every finished episode.

    Args:
        venv: The vector env.
        key: The entry of `info` to sum over each episode. None means the reward.

    Attributes:
        episodes: [length, sum] for each finished episode.
        running: The length and the sum of each episode in progress, of shape (envs, 2).
    """

    def __init__(self, venv: VecEnv, key: str | None = None) -> None:
        super().__init__(venv)
        self.key = key
        self.running = np.zeros((self.num_envs, 2))
        self.episodes: list[list[float]] = []

    def reset(self) -> VecEnvObs:
        """Reset the envs, and drop the episodes in progress."""
        self.running[:] = 0
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        """Step the envs, and list the episodes that end."""
        _, rewards, dones, infos = result = self.venv.step_wait()
        summed = rewards if self.key is None else [info[self.key] for info in infos]
        self.running += np.c_[np.ones(len(dones)), summed]
        self.episodes += self.running[dones].tolist()
        self.running[dones] = 0
        return result


def make_vec_env(env_id: str, n_envs: int = 1, seed: int | None = None, **keywords: Any) -> VecEnv:
    """Build a `PlantVecEnv` that records episode statistics.

    Args:
        env_id: The id of one of this package's envs.
        n_envs: The number of copies.
        seed: The first env's seed at the next reset. The others get the numbers that follow it.
        **keywords: They go to `gym.make`.

    Returns:
        The env, in a `VecMonitor`.

    Raises:
        InputError: If the env is not built on a `Plant`.

    Example:
        >>> from sb3_ext import make_vec_env
        >>> make_vec_env("CartPoleLyapunov-v0", n_envs=8, seed=0).reset().shape
        (8, 2)
    """
    env = VecMonitor(PlantVecEnv(env_id, n_envs, **keywords))
    if seed is not None:
        env.seed(seed)
    return env
