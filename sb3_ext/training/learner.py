"""What a rollout and an update, in torch or in the kernels, need of a PPO model."""

import math
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.type_aliases import Schedule

from gym_lyapunov.errors import InputError
from sb3_ext.checkpoints.durable import Durable


class Rates(NamedTuple):
    """The scheduled settings of one update.

    Attributes:
        policy: The actor's learning rate, before APLR's factor.
        value: The critics' learning rate.
        clip: PPO's `clip_range`.
        value_clip: PPO's `clip_range_vf`, or infinity if that is off.
    """

    policy: float
    value: float
    clip: float
    value_clip: float


class ActorCriticPPO(Durable, PPO):
    """SB3's PPO with a critic for each objective, and separate learning rates for the actor and the critics.

    Attributes:
        n_objectives: The number of critics.
        active_etas: The etas of APLR, or an empty tuple if it is off.
        relative_advantage: Whether APLR's factor is fed `aplr_rule.relative_advantage`, and not the plain mean.
        reward_key: The entry of `info` that the critics learn from. None means the env's reward.
        separate_clipping: Whether the actor's and the critics' gradients are clipped separately.
    """

    n_objectives = 1
    active_etas: tuple[float, ...] = ()
    relative_advantage = False
    reward_key: str | None = None
    separate_clipping: bool
    _value_schedule: Schedule
    _generators: list[np.random.Generator]  # for the kernels' noise, and their order of minibatches

    @property
    def reward_scale(self) -> np.ndarray:
        """The factor on each objective's reward, of shape (objectives,)."""
        return np.ones(1)

    @property
    def running_returns(self) -> np.ndarray | None:
        """The unshaped returns of the episodes in progress, of shape (envs, objectives), or None if not tracked."""
        return None

    def note_returns(self, returns: np.ndarray) -> None:
        """Receive the returns of finished episodes. The base class ignores them.

        Args:
            returns: Unshaped and undiscounted, of shape (episodes, objectives).
        """

    def rates_at(self, steps: int) -> Rates:
        """Evaluate the schedules for one update.

        Args:
            steps: The timesteps taken before the update. The last rollout may overshoot the total, so the remaining
                progress stops at zero.

        Returns:
            The learning rates and clip ranges.

        Raises:
            InputError: If a schedule gives a negative or non-finite learning rate.
        """
        progress = max(0.0, 1.0 - steps / self._total_timesteps) if self._total_timesteps else 1.0
        value_clip = math.inf if self.clip_range_vf is None else self.clip_range_vf(progress)  # type: ignore[operator]
        rates = Rates(
            policy=self.lr_schedule(progress),
            value=self._value_schedule(progress),
            clip=self.clip_range(progress),  # type: ignore[operator]
            value_clip=value_clip,
        )
        if not (rates.policy >= 0 and rates.value >= 0 and rates.policy + rates.value < math.inf):
            raise InputError(f"a schedule gave a negative or non-finite learning rate at progress {progress:g}")
        return rates

    def learning_rewards(self, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
        """Give the rewards that the critics learn from at one step.

        Args:
            rewards: The envs' scalar rewards, of shape (envs,).
            dones: Whether each env's episode has ended, of shape (envs,).
            infos: The `info` of each env.

        Returns:
            The rewards, of shape (envs, objectives).
        """
        return rewards[:, None]
