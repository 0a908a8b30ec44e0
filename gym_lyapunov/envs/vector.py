"""The native Gymnasium vector env, which `gym.make_vec` builds."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gym_lyapunov.envs.batch import Batch
from gym_lyapunov.envs.fixed import FixedSettings
from gym_lyapunov.envs.rendering import Display
from gym_lyapunov.envs.single import PlantEnv
from gym_lyapunov.errors import InputError, count, finite_array


class PlantVectorEnv(FixedSettings, VectorEnv[np.ndarray, np.ndarray, np.ndarray]):
    """Many copies of one env in a single call. It gives the same numbers as `SyncVectorEnv` over the single env."""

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
        self._ended: np.ndarray | None = None
        self._seeded_from: np.random.Generator | None = None
        self._fix(single.keywords, single.model.plant.params)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        options = dict(options or {})
        mask = finite_array("reset_mask", options.pop("reset_mask", np.ones(self.num_envs)), (self.num_envs,)) != 0
        start = self.batch.chosen_start(options, self.num_envs)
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
        self.batch.reset(np.flatnonzero(mask), start[mask] if start is not None and start.ndim == 2 else start)
        self._ended = ~mask if self._ended is None else self._ended & ~mask
        return self._observe(), {"state": self.batch.states, "_state": mask}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        checked = finite_array("the actions", actions, (self.num_envs, self.batch.model.n_actions))
        if self._ended is None or (self.mode == AutoresetMode.DISABLED and self._ended.any()):
            raise gym.error.ResetNeeded("an env has no episode running. Call reset() first.")
        result = self.batch.step(checked)
        if self._ended.any():  # these lanes spend the step on their reset
            self.batch.reset(np.flatnonzero(self._ended))
            for value in result.values():
                value[self._ended] = 0
        rewards = result.pop("reward")
        terminated = result.pop("terminated")
        truncated = self.batch.elapsed >= self.time_limit
        stepped = ~self._ended
        self._ended = terminated | truncated
        info = _masked(result, stepped)
        if self.mode == AutoresetMode.SAME_STEP and self._ended.any():
            final_obs = np.full(self.num_envs, None, dtype=object)
            for lane in np.flatnonzero(self._ended):
                final_obs[lane] = self.batch.obs[lane].copy()
            final = _masked({"final_obs": final_obs, "final_info": _masked(result, self._ended)}, self._ended)
            info = {**_masked(result, ~self._ended), **final}
            self.batch.reset(np.flatnonzero(self._ended))
            self._ended = np.zeros(self.num_envs, dtype=bool)
        info.update(state=self.batch.states, _state=np.ones(self.num_envs, dtype=bool))
        return self._observe(), rewards, terminated, truncated, info

    def _observe(self) -> np.ndarray:
        if self.render_mode == "human":
            self._display.show(self.batch)
        return self.batch.obs.copy()

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        return tuple(self._display.show(self.batch, lane) for lane in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self._display.close()


def _masked(entries: dict[str, Any], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium's vector info: beside each key, `_key` tells which envs have it."""
    return {**entries, **{f"_{name}": mask.copy() for name in entries}}
