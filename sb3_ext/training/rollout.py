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
Truncation = tuple[int, int, Observation]
"""An episode that a time limit ended, as (step of the rollout, index of the env, terminal observation)."""


class Actor(Protocol):
    """The part of a rollout that evaluates the networks, in torch or in the kernels."""

    def act(self, step: int, observation: Any) -> np.ndarray:
        """Sample actions, and store what the update needs of this step.

        Args:
            step: The index of the step in the rollout.
            observation: The observations of all envs.

        Returns:
            An action for each env, not yet clipped to the action space.
        """

    def finish(self, rewards: np.ndarray, starts: np.ndarray, truncations: Sequence[Truncation]) -> np.ndarray:
        """Estimate the advantages, and complete the model's rollout buffer.

        Args:
            rewards: Of shape (steps, envs, objectives).
            starts: 1 where an episode begins, of shape (steps + 1, envs).
            truncations: The episodes that a time limit ended. Their last rewards are bootstrapped.

        Returns:
            The advantages, of shape (steps, envs, objectives).
        """


def not_finite(what: str, env: int, step: int) -> NonFiniteError:
    """Build the error for an env that gave NaN or infinity.

    Args:
        what: The kind of value, such as "a reward".
        env: The index of the env.
        step: The model's timestep.

    Returns:
        The error, for the caller to raise.
    """
    return NonFiniteError(
        f"env {env} gave {what} that is not finite at step {step}. Training stopped before this reached the weights. "
        "Check the env's dynamics and reward."
    )


def require_finite(what: str, values: Any, step: int) -> None:
    """Refuse a batch that holds NaN or infinity.

    Args:
        what: The kind of value, such as "a reward".
        values: An array or a dict of arrays, with the envs along the first axis.
        step: The model's timestep.

    Raises:
        NonFiniteError: If a value is not finite. It names the first such env.
    """
    for part in values.values() if isinstance(values, dict) else [values]:
        if not (finite := np.isfinite(part)).all():
            raise not_finite(what, int(np.argwhere(~finite)[0, 0]), step)


def collect(model: ActorCriticPPO, callback: BaseCallback, actor: Actor) -> np.ndarray | None:
    """Collect one rollout, stepping the env in Python.

    The local variables have SB3's names, because callbacks read them.

    Args:
        model: The model, whose env is stepped and whose rollout buffer is filled.
        callback: It is called after every step.
        actor: It evaluates the networks.

    Returns:
        The advantages, of shape (steps, envs, objectives), or None if the callback stopped training.
    """
    self = model
    env = model.env
    rollout_buffer = model.rollout_buffer
    assert env is not None
    reward_vectors = np.zeros((model.n_steps, env.num_envs, model.n_objectives), dtype=np.float32)
    starts = np.zeros((model.n_steps + 1, env.num_envs), dtype=np.float32)
    starts[0] = model._last_episode_starts
    truncations = []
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
        reward_vectors[n_steps] = model.learning_rewards(rewards, dones, infos)
        require_finite("a reward", reward_vectors[n_steps], model.num_timesteps)
        require_finite("an observation", new_obs, model.num_timesteps)
        model._last_obs = new_obs  # type: ignore[assignment]
        model._last_episode_starts = dones
        starts[n_steps + 1] = dones
        callback.update_locals(locals())
        if not callback.on_step():
            return None
        model._update_info_buffer(infos, dones)
        for index in dones.nonzero()[0]:
            if infos[index].get("TimeLimit.truncated") and infos[index].get("terminal_observation") is not None:
                truncations.append((n_steps, int(index), infos[index]["terminal_observation"]))
    return actor.finish(reward_vectors, starts, truncations)


def advantages(
    rewards: np.ndarray, values: np.ndarray, starts: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Compute the generalised advantage estimate (GAE) of each objective.

    Args:
        rewards: Of shape (steps, envs, objectives).
        values: Of shape (steps + 1, envs, objectives).
        starts: 1 where an episode begins, of shape (steps + 1, envs).
        gamma: The discount factor.
        gae_lambda: The lambda of GAE.

    Returns:
        The advantages, in the shape of `rewards`.
    """
    result = np.zeros_like(rewards)
    non_terminal = 1.0 - starts[..., None]
    next_advantage = np.zeros_like(rewards[0])
    for step in reversed(range(len(rewards))):
        td_error = rewards[step] + gamma * values[step + 1] * non_terminal[step + 1] - values[step]
        result[step] = next_advantage = td_error + gamma * gae_lambda * non_terminal[step + 1] * next_advantage
    return result


def fill(
    buffer: RolloutBuffer, rewards: np.ndarray, values: np.ndarray, objective_advantages: np.ndarray, starts: np.ndarray
) -> None:
    """Complete SB3's rollout buffer. With several objectives, its rewards, values and returns gain a last axis.

    Args:
        buffer: The buffer, which is changed in place.
        rewards: Of shape (steps, envs, objectives).
        values: Of shape (steps + 1, envs, objectives).
        objective_advantages: Of shape (steps, envs, objectives).
        starts: 1 where an episode begins, of shape (steps + 1, envs).
    """
    parts = rewards, values[:-1], values[:-1] + objective_advantages
    buffer.rewards, buffer.values, buffer.returns = (part[..., 0] if part.shape[-1] == 1 else part for part in parts)
    buffer.episode_starts = starts[:-1]
    buffer.pos = buffer.buffer_size
    buffer.full = True


class TorchActor:
    """The `Actor` that calls SB3's policy at each step. It is the reference for the kernels.

    Args:
        model: The model, whose rollout buffer is reset for one rollout.
    """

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
        """Sample from the torch policy, and store the observations, actions, log probabilities and values."""
        model = self.model
        buffer = self.buffer
        if model.use_sde and model.sde_sample_freq > 0 and step % model.sde_sample_freq == 0:
            self.policy.reset_noise(model.n_envs)
        actions, values, log_probs = (
            part.cpu().numpy() for part in self.policy(obs_as_tensor(observation, model.device))
        )
        stored: Any = buffer.observations
        if isinstance(stored, dict):
            copies = [(stored[key], observation[key]) for key in stored]
        else:
            copies = [(stored, observation)]
        for target, source in copies:
            target[step] = source.reshape(target.shape[1:])
        buffer.actions[step] = actions.reshape(model.n_envs, -1)
        buffer.log_probs[step] = log_probs
        self.values[step] = values
        return actions

    @th.no_grad()
    def finish(self, rewards: np.ndarray, starts: np.ndarray, truncations: Sequence[Truncation]) -> np.ndarray:
        """Bootstrap from the torch critics, which changes `rewards` in place, and estimate the advantages."""
        model = self.model
        for step, env, observation in truncations:
            value = self.policy.predict_values(self.policy.obs_to_tensor(observation)[0])[0]
            rewards[step, env] += (model.gamma * value).cpu().numpy()
        self.values[-1] = self.policy.predict_values(obs_as_tensor(model._last_obs, model.device)).cpu().numpy()  # type: ignore[arg-type]
        objective_advantages = advantages(rewards, self.values, starts, model.gamma, model.gae_lambda)
        fill(self.buffer, rewards, self.values, objective_advantages, starts)
        return objective_advantages
