"""Every conversion is checked against the model's own `predict`."""

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from gym_lyapunov.controllers import Features, Network, Supervisory
from gym_lyapunov.errors import InputError
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC

_CHECKED_POINTS = 64
_ACTION_TOLERANCE = 1e-3  # on [-1, 1]; torch computes in float32


def require_same_actions(model: BaseAlgorithm, network: Network) -> None:
    """Check that a network acts as the model's `predict` does, whatever a subclass or a custom policy has changed.

    Args:
        model: The trained model.
        network: Its conversion.

    Raises:
        InputError: If they differ on any of a fixed set of random observations.
    """
    space = model.action_space
    assert isinstance(space, gym.spaces.Box)
    assert model.observation_space.shape
    magnitudes = np.geomspace(0.01, 10, _CHECKED_POINTS)[:, None]  # from near the origin to far from it
    observations = magnitudes * np.random.default_rng(0).normal(size=(len(magnitudes), *model.observation_space.shape))
    observations = observations.astype(np.float32)
    predicted = (2 * _predicted(model, observations) - space.high - space.low) / (space.high - space.low)
    converted = np.clip(network.action(observations[:, : network.features.size].astype(np.float64)), -1, 1)
    _require_close(model, predicted, converted)


def require_same_weights(model: MaxMinFuzzyAC, supervisor: Supervisory, features: Features) -> None:
    """Check that a supervisor blends its subcontrollers as the model's `predict` does.

    Args:
        model: The trained model.
        supervisor: Its conversion.
        features: The scaling between the plant's states and the model's observations.

    Raises:
        InputError: If they differ on any of a fixed set of random observations.
    """
    assert model.observation_space.shape
    observations = np.random.default_rng(0).normal(size=(_CHECKED_POINTS, *model.observation_space.shape))
    states = features.center + features.scale * observations[:, : len(features.center)]
    weights = np.array([supervisor.rules(supervisor.states, x - supervisor.rest_state)[0] for x in states])
    _require_close(model, _predicted(model, observations)[:, 0], 2 * weights - 1)


def _predicted(model: BaseAlgorithm, observations: np.ndarray) -> np.ndarray:
    """`predict` leaves the policy in evaluation mode, and a conversion may come in the middle of training."""
    training = model.policy.training
    actions, _ = model.predict(observations, deterministic=True)
    model.policy.set_training_mode(training)
    return actions


def _require_close(model: BaseAlgorithm, predicted: np.ndarray, converted: np.ndarray) -> None:
    if not (gap := np.abs(predicted - converted).max()) <= _ACTION_TOLERANCE:
        raise InputError(
            f"this {type(model).__name__} with its {type(model.policy).__name__} does something that a controller "
            f"cannot hold: its predict differs from its layers by {50 * gap:.3g}% of the action's range."
        )
