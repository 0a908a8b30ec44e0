"""The native Gymnasium vector env, which `gym.make_vec` builds."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gym_lyapunov.envs.batch import Batch
from gym_lyapunov.envs.fixed import FixedSettings
from gym_lyapunov.envs.options import chosen_start
from gym_lyapunov.envs.rendering import Display
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.errors import InputError, count, finite_array


class PlantVectorEnv(FixedSettings, VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """Many copies of one env, stepped in a single call. It gives the same numbers as `SyncVectorEnv` over them.

    Args:
        make: Builds the single env from `keywords`. `gym.make_vec` supplies it.
        num_envs: The number of copies. Default 1.
        max_episode_steps: The number of env steps after which an episode is truncated. Default None, for the single
            env's own limit. `gym.make_vec` passes the registered one.
        autoreset_mode: When a copy whose episode has ended is reset, as an `AutoresetMode` or its value. Default
            `NEXT_STEP`.
        **keywords: Those of the single env, with its defaults.

    Example:
        >>> import gymnasium as gym
        >>> import gym_lyapunov
        >>> envs = gym.make_vec("CartPoleLyapunov-v0", 8)
        >>> observations, info = envs.reset(seed=0)
        >>> observations, rewards, terminated, truncated, info = envs.step(envs.action_space.sample())
        >>> observations.shape, rewards.shape
        ((8, 2), (8,))
    """

    def __init__(
        self,
        make: Callable[..., PlantEnv],
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Any,
    ) -> None:
        single = make(**keywords)
        self.num_envs = count("num_envs", num_envs)
        self.time_limit = single.time_limit
        if max_episode_steps is not None:
            self.time_limit = min(self.time_limit, count("max_episode_steps", max_episode_steps))
        self.batch = Batch(single.model, self.num_envs)
        self.mode = AutoresetMode(autoreset_mode)
        self.metadata = {**single.metadata, "autoreset_mode": self.mode}
        self.render_mode = single.render_mode
        self._display = Display(single.model, single.scene, single.render_mode)
        self.single_observation_space = single.observation_space
        self.single_action_space = single.action_space
        self.observation_space = batch_space(single.observation_space, self.num_envs)
        self.action_space = batch_space(single.action_space, self.num_envs)
        if single.model.vector_valued:
            self.reward_space = single.reward_space
            self.reward_dim = single.reward_dim
        self._ended = np.ones(self.num_envs, dtype=bool)
        self._seeded_from: np.random.Generator | None = None
        self._fix(single.keywords, single.model.plant.params)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Begin new episodes.

        Args:
            seed: One for each copy, or a single one, from which copy i gets `seed + i`.
            options: `state` sets the start, of shape (n_states,) or (num_envs, n_states). `scenario`, `params`
                and `target` pick a case, as on the single env. `reset_mask`, of shape
                (num_envs,), says which copies to reset. By default all are.

        Returns:
            The observations, and an `info` with the true `state` of each copy.

        Raises:
            InputError: If an option is unknown or misshapen, or the number of seeds is wrong.
        """
        options = dict(options or {})
        reset_mask = options.pop("reset_mask", np.ones(self.num_envs))
        mask = finite_array("reset_mask", reset_mask, (self.num_envs,)) != 0
        start = chosen_start(self.batch.model, options, self.num_envs)
        seeds = range(seed, seed + self.num_envs) if isinstance(seed, int) else seed or [None] * self.num_envs
        if len(seeds) != self.num_envs:
            raise InputError(f"give one seed, or one for each of the {self.num_envs} envs")
        super().reset(seed=seeds[0])
        new_generator = self.np_random is not self._seeded_from  # the first, or one that the user has set
        if new_generator and seed is None:
            known = self.np_random_seed  # -1 for a generator that was set
            for lane in range(self.num_envs):
                self.batch.seed(lane, self.np_random if known is None or known == -1 else known + lane)
        self._seeded_from = self.np_random
        for lane, lane_seed in enumerate(seeds):
            if lane_seed is not None and mask[lane]:
                self.batch.seed(lane, lane_seed)
        if isinstance(start, np.ndarray) and start.ndim == 2:
            start = start[mask]
        self.batch.reset(np.flatnonzero(mask), start)
        self._ended = self._ended & ~mask
        return self._observe(), {"state": self.batch.states, "_state": mask}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Advance every copy by one env step.

        Args:
            actions: Of shape (num_envs, n_actions). Entries beyond -1 and 1 saturate.

        Returns:
            The observations, rewards, terminations, truncations and `info`, each with an entry for each copy.

        Raises:
            InputError: If the actions are misshapen or not finite.
            gymnasium.error.ResetNeeded: If a copy has no episode running, and will not be reset automatically.
        """
        batch = self.batch
        ended = self._ended
        if self._seeded_from is None or (self.mode is AutoresetMode.DISABLED and ended.any()):
            raise gym.error.ResetNeeded("an env has no episode running. Call reset() first.")
        batch.stepper.accept("the actions", actions)
        stepped = ~ended
        (restarting,) = ended.nonzero()  # these lanes spend the step on their reset
        result = batch.stepper.step(restarting if len(restarting) else None)
        if len(restarting):
            batch.restart(restarting)
        rewards = result.pop("reward")
        terminated = result.pop("terminated")
        truncated = batch.elapsed >= self.time_limit
        np.logical_or(terminated, truncated, out=ended)
        if self.mode is AutoresetMode.SAME_STEP and ended.any():
            info = self._restart_at_once(result)
        else:
            info = _masked(result, stepped)
        info["state"] = batch.states
        info["_state"].fill(True)
        return self._observe(), rewards, terminated, truncated, info

    def _restart_at_once(self, result: dict[str, np.ndarray]) -> dict[str, Any]:
        """Reset the copies whose episodes have ended, and give the `info` of `SAME_STEP`."""
        ended = self._ended
        final_obs = np.full(self.num_envs, None, dtype=object)
        for lane in np.flatnonzero(ended):
            final_obs[lane] = self.batch.obs[lane].copy()
        final = _masked({"final_obs": final_obs, "final_info": _masked(result, ended)}, ended)
        info = {**_masked(result, ~ended), **final}
        self.batch.restart(np.flatnonzero(ended))
        ended.fill(False)
        return info

    def _observe(self) -> np.ndarray:
        if self.render_mode == "human":
            self._display.show(self.batch)
        return self.batch.obs.copy()

    def render(self) -> Any:
        """A frame for each copy in `rgb_array` mode, and otherwise None."""
        if self.render_mode != "rgb_array":
            return None
        return tuple(self._display.show(self.batch, lane) for lane in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        """Close the window of `human` mode, if one is open."""
        self._display.close()


def _masked(entries: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium's vector info: beside each key, `_key` tells which envs have it."""
    info = entries.copy()
    for name in entries:
        info["_" + name] = mask.copy()
    if "score" in entries:
        info["_score"] &= ~np.isnan(entries["score"])
        info["score"] = np.where(info["_score"], entries["score"], 0.0)
    return info
