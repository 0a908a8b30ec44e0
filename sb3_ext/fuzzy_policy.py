"""The fuzzy actor and critics of `MaxMinFuzzyAC`. Stored models name this class, so it stays put."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from gym_lyapunov.fuzzy import Partition
from gym_lyapunov.fuzzy.table import strengths


class FuzzyPolicy(BasePolicy):
    """A grid of fuzzy rules, each of which holds a value for each objective and ranks candidate actions.

    Args:
        observation_space: The env's observation space.
        action_space: A Box with one action.
        inputs: (index of the observation, low, high) for each axis of the grid.
        sets: The number of fuzzy sets on each axis.
        candidates: The number of evenly spaced actions from which each rule chooses.
        n_objectives: The number of critics.
        initial_weight: The action that the rules prefer at first, as a fraction of its range. It broadcasts to the
            grid.

    Attributes:
        preferences: The actor's weights, of shape (rules, candidates).
        critics: The critics' weights, of shape (objectives, rules).
    """

    preferences: th.Tensor
    critics: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Box,
        action_space: spaces.Box,
        inputs: Sequence[Sequence[float]],
        sets: int,
        candidates: int,
        n_objectives: int,
        initial_weight: np.ndarray,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.indices = [int(index) for index, _, _ in inputs]
        self.partitions = [Partition.even(low, high, sets) for _, low, high in inputs]
        self.grid = (sets,) * len(inputs)
        self.levels = np.linspace(0, 1, candidates)
        self.actions = action_space.low[0] + self.levels * (action_space.high[0] - action_space.low[0])
        expert = np.broadcast_to(initial_weight, self.grid).reshape(-1, 1)
        # Each rule starts by preferring the candidate nearest to the expert's action.
        self.register_buffer("preferences", th.from_numpy(-2 * np.abs(self.levels - expert)))
        self.register_buffer("critics", th.zeros(n_objectives, len(expert), dtype=th.float64))

    def strengths(self, observation: np.ndarray) -> np.ndarray:
        """Compute the normalised firing strength of each rule.

        Args:
            observation: Of shape (..., n_observations).

        Returns:
            The strengths, of shape (..., rules). They sum to one.
        """
        return strengths(self.partitions, observation[..., self.indices])

    @property
    def choices(self) -> np.ndarray:
        """The index of each rule's preferred candidate."""
        return np.asarray(self.preferences.numpy().argmax(axis=1))

    def _predict(self, observation: Any, deterministic: bool = False) -> th.Tensor:
        firing = self.strengths(observation.numpy().astype(np.float64))
        return th.as_tensor(firing @ self.actions[self.choices], dtype=th.float32)[:, None]

    def predict_values(self, observation: th.Tensor) -> th.Tensor:
        """Evaluate the critics.

        Args:
            observation: Of shape (batch, n_observations).

        Returns:
            The values, of shape (batch, objectives).
        """
        return th.as_tensor(self.strengths(observation.numpy().astype(np.float64))) @ self.critics.T
