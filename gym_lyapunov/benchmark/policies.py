"""Any kind of policy as one function from a batch of observations to a batch of actions."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.envs.batch import wiring_of
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.errors import InputError

Actor = Callable[[np.ndarray], ArrayLike]
"""Gives the actions for a batch of observations. It may have a memory, which lasts for one batch of episodes."""
RecurrentState = tuple[np.ndarray, ...] | None


@runtime_checkable
class Predictor(Protocol):
    """A policy with the `predict` of Stable-Baselines3."""

    def predict(
        self,
        observation: np.ndarray,
        state: RecurrentState = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, RecurrentState]:
        """Compute the actions.

        Args:
            observation: A row for each episode.
            state: What the last call returned, or None in the first.
            episode_start: Whether each episode begins now.
            deterministic: Whether to take the most likely action.

        Returns:
            The actions, and the recurrent state.
        """


Policy = Predictor | Actor
"""A model with SB3's `predict`; or a function of a batch of observations, with a `reset(n)` if it has memory."""


def started(policy: Policy, model: EnvModel, n_episodes: int) -> Actor:
    """Prepare a policy for a batch of episodes that all begin now.

    Args:
        policy: The policy.
        model: The env.
        n_episodes: The size of the batch.

    Returns:
        The function to call in each step.

    Raises:
        InputError: If it is no policy, or was trained on an env with other observations or actions.
    """
    if isinstance(policy, Predictor):
        return _Predicting(policy, model)
    if not callable(policy):
        raise InputError(
            f"a {type(policy).__name__} is no policy. Give a model with SB3's predict, or a function from a batch of "
            "observations to a batch of actions. Open a model's file with sb3_ext.load_model."
        )
    if hasattr(policy, "reset"):
        policy.reset(n_episodes)
    return policy


class _Predicting:
    """Calls `predict` as training did: with its recurrent state, its stack of frames and its `VecNormalize`."""

    def __init__(self, policy: Predictor, model: EnvModel) -> None:
        self._policy = policy
        self._size = model.n_observations
        self._n_frames = _n_frames(getattr(policy, "observation_space", None), model)
        self._normaliser = getattr(policy, "get_vec_normalize_env", lambda: None)()
        self._frames: np.ndarray | None = None
        self._state: RecurrentState = None

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        starts = np.full(len(observations), self._frames is None)
        earlier = self._frames
        if earlier is None:  # as in VecFrameStack, the frames before the first are zeros
            earlier = np.zeros((len(observations), self._n_frames * self._size), dtype=np.float32)
        normalises_each_frame = self._normaliser is None or self._normaliser.observation_space.shape == (self._size,)
        newest = self._normalised(observations) if normalises_each_frame else observations
        self._frames = np.hstack([earlier[:, self._size :], newest])
        stack = self._frames if normalises_each_frame else self._normalised(self._frames)
        actions, self._state = self._policy.predict(stack, state=self._state, episode_start=starts, deterministic=True)
        return actions

    def _normalised(self, observations: np.ndarray) -> np.ndarray:
        return observations if self._normaliser is None else np.asarray(self._normaliser.normalize_obs(observations))


def _n_frames(space: gym.Space[np.ndarray] | None, model: EnvModel) -> int:
    """How many of the env's observations a policy with this observation space takes at once."""
    if space is None:
        return 1
    remedy = "Give the id and the keywords of the env that it was trained on."
    wiring = wiring_of(space)
    for key in ("observer", "drive", "hold") if wiring else ():
        if dict(wiring or {}).get(key) != dict(model.wiring).get(key):
            raise InputError(f"the policy was trained on an env with other observations, actions or hold. {remedy}")
    if space.shape is None or len(space.shape) != 1 or space.shape[0] % model.n_observations:
        raise InputError(
            f"the policy observes the shape {space.shape}, but the env gives {model.n_observations} values. {remedy}"
        )
    return space.shape[0] // model.n_observations
