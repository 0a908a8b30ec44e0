"""What a rollout and an update, in torch or in the kernels, need of a PPO model."""

import math
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.type_aliases import Schedule

from gym_lyapunov.errors import InputError
from sb3_ext.checkpoints.durable import Durable


class Rates(NamedTuple):
    """The scheduled settings of one update."""

    policy: float
    value: float
    clip: float
    value_clip: float  # infinite when off


class ActorCriticPPO(Durable, PPO):
    """SB3's PPO with a critic for each objective, and rates of their own for the actor and the critics."""

    n_objectives = 1
    active_etas: tuple[float, ...] = ()  # of APLR, if it is on
    reward_key: str | None = None  # the entry of `info` that the critics learn from; None is the env's reward
    separate_clipping: bool
    _value_schedule: Schedule
    _generators: list[np.random.Generator]  # for the kernels' noise, and their order of minibatches

    @property
    def reward_scale(self) -> np.ndarray:
        """The factor on each objective's reward."""
        return np.ones(1)

    @property
    def running_returns(self) -> np.ndarray | None:
        """Each env's unshaped returns so far, for a model that watches them."""
        return None

    def note_returns(self, returns: np.ndarray) -> None:
        """Take the return vectors of finished episodes."""

    def rates_at(self, steps: int) -> Rates:
        """The settings for the update after `steps`. The last rollout overshoots, so progress stops at zero."""
        progress = max(0.0, 1.0 - steps / self._total_timesteps) if self._total_timesteps else 1.0
        value_clip = math.inf if self.clip_range_vf is None else self.clip_range_vf(progress)  # type: ignore[operator]
        rates = Rates(self.lr_schedule(progress), self._value_schedule(progress), self.clip_range(progress), value_clip)  # type: ignore[operator]
        if not (rates.policy >= 0 and rates.value >= 0 and rates.policy + rates.value < math.inf):
            raise InputError(f"a schedule gave a negative or non-finite learning rate at progress {progress:g}")
        return rates

    def learning_rewards(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        """What the critics learn from at this step, of shape (envs, objectives)."""
        return rewards[:, None]
