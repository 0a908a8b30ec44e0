"""Collecting a rollout in Python, for any env and any number of objectives."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import obs_as_tensor

from gym_lyapunov.errors import NonFiniteError
from sb3_ext.training.learner import ActorCriticPPO

Observation = np.ndarray | dict[str, np.ndarray]
Cut = tuple[int, int, Observation]
"""A step, an env, and the observation at which a time limit cut its episode."""


class Actor(Protocol):
    """Who acts during a rollout: torch or the kernels."""

    def act(self, step: int, observation: Any) -> np.ndarray:
        """Sample actions, and keep what the update needs of this step."""

    def finish(self, rewards: np.ndarray, starts: np.ndarray, cuts: Sequence[Cut]) -> np.ndarray:
        """Complete the model's rollout buffer, and give each objective's advantages."""


def not_finite(what: str, env: int, step: int) -> NonFiniteError:
    return NonFiniteError(
        f"env {env} gave {what} that is not finite at step {step}. Training stopped before this reached the weights. "
        "Check the env's dynamics and reward."
    )


def require_finite(what: str, values: Any, step: int) -> None:
    """Refuse a batch, with the envs along its first axis, that holds NaN or infinity."""
    for part in values.values() if isinstance(values, dict) else [values]:
        if not (finite := np.isfinite(part)).all():
            raise not_finite(what, int(np.argwhere(~finite)[0, 0]), step)


def collect(model: ActorCriticPPO, callback: BaseCallback, actor: Actor) -> np.ndarray | None:
    """One rollout. Gives each objective's advantages, or None if the callback stopped training.

    The local names are SB3's, because callbacks read them.
    """
    self = model
    env = model.env
    rollout_buffer = model.rollout_buffer
    assert env is not None
    earned = np.zeros((model.n_steps, env.num_envs, model.n_objectives), dtype=np.float32)
    starts = np.zeros((model.n_steps + 1, env.num_envs), dtype=np.float32)
    starts[0] = model._last_episode_starts
    cuts = []
    space = model.action_space
    require_finite("an observation", model._last_obs, model.num_timesteps)
    callback.on_rollout_start()
    for n_steps in range(model.n_steps):
        clipped_actions = actions = actor.act(n_steps, model._last_obs)
        if isinstance(space, spaces.Box):
            squashed = model.policy.squash_output
            clipped_actions = model.policy.unscale_action(actions) if squashed else actions.clip(space.low, space.high)
        new_obs, rewards, dones, infos = env.step(clipped_actions)
        model.num_timesteps += env.num_envs
        earned[n_steps] = model.learning_rewards(rewards, dones, infos)
        require_finite("a reward", earned[n_steps], model.num_timesteps)
        require_finite("an observation", new_obs, model.num_timesteps)
        model._last_obs, model._last_episode_starts, starts[n_steps + 1] = new_obs, dones, dones  # type: ignore[assignment]
        callback.update_locals(locals())
        if not callback.on_step():
            return None
        model._update_info_buffer(infos, dones)
        for index in dones.nonzero()[0]:
            if infos[index].get("TimeLimit.truncated") and infos[index].get("terminal_observation") is not None:
                cuts.append((n_steps, int(index), infos[index]["terminal_observation"]))
    return actor.finish(earned, starts, cuts)


def advantages(rewards: np.ndarray, values: np.ndarray, starts: np.ndarray, gamma: float, lam: float) -> np.ndarray:
    """Generalised advantage estimation for each objective. `values` and `starts` have one more step than `rewards`."""
    result = np.zeros_like(rewards)
    onward = 1.0 - starts[..., None]
    following = np.zeros_like(rewards[0])
    for step in reversed(range(len(rewards))):
        error = rewards[step] + gamma * values[step + 1] * onward[step + 1] - values[step]
        result[step] = following = error + gamma * lam * onward[step + 1] * following
    return result


def fill(buffer: RolloutBuffer, rewards: np.ndarray, values: np.ndarray, gains: np.ndarray, starts: np.ndarray) -> None:
    """Complete SB3's buffer. With several objectives its rewards, values and returns gain a last axis."""
    parts = rewards, values[:-1], values[:-1] + gains
    buffer.rewards, buffer.values, buffer.returns = (part[..., 0] if part.shape[-1] == 1 else part for part in parts)
    buffer.episode_starts, buffer.pos, buffer.full = starts[:-1], buffer.buffer_size, True


class TorchActor:
    """The reference: SB3's policy acts, one step at a time."""

    def __init__(self, model: ActorCriticPPO) -> None:
        self.model = model
        self.policy = model.policy
        self.buffer = model.rollout_buffer
        self.values = np.zeros((model.n_steps + 1, model.n_envs, model.n_objectives), dtype=np.float32)
        self.policy.set_training_mode(False)
        self.buffer.reset()
        if model.use_sde:
            self.policy.reset_noise(model.n_envs)

    @th.no_grad()
    def act(self, step: int, observation: Any) -> np.ndarray:
        model = self.model
        buffer = self.buffer
        if model.use_sde and model.sde_sample_freq > 0 and step % model.sde_sample_freq == 0:
            self.policy.reset_noise(model.n_envs)
        actions, values, log_probs = (
            part.cpu().numpy() for part in self.policy(obs_as_tensor(observation, model.device))
        )
        stored: Any = buffer.observations
        for target, source in (
            [(stored[k], observation[k]) for k in stored] if isinstance(stored, dict) else [(stored, observation)]
        ):
            target[step] = source.reshape(target.shape[1:])
        buffer.actions[step], buffer.log_probs[step], self.values[step] = (
            actions.reshape(model.n_envs, -1),
            log_probs,
            values,
        )
        return actions

    @th.no_grad()
    def finish(self, rewards: np.ndarray, starts: np.ndarray, cuts: Sequence[Cut]) -> np.ndarray:
        model = self.model
        for step, env, observation in cuts:
            value = self.policy.predict_values(self.policy.obs_to_tensor(observation)[0])[0]
            rewards[step, env] += (model.gamma * value).cpu().numpy()
        self.values[-1] = self.policy.predict_values(obs_as_tensor(model._last_obs, model.device)).cpu().numpy()  # type: ignore[arg-type]
        gains = advantages(rewards, self.values, starts, model.gamma, model.gae_lambda)
        fill(self.buffer, rewards, self.values, gains, starts)
        return gains
