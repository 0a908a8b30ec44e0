"""An SB3 actor as plain layers, whose output is an action in [-1, 1]."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from gym_lyapunov.controllers import Layer
from gym_lyapunov.errors import InputError
from sb3_ext.policies import linear_layers


class _Actor(NamedTuple):
    extractor: th.nn.Module
    body: list[th.nn.Module]
    head: th.nn.Module
    squashed: bool  # whether a tanh follows the head


def actor_layers(model: BaseAlgorithm, input_limits: list[list[float]]) -> tuple[Layer, ...]:
    """Copy the deterministic part of a model's actor into plain layers.

    Args:
        model: A model with an actor-critic, SAC or TD3 policy.
        input_limits: The plant's lowest and highest inputs, of shape (2, n_inputs).

    Returns:
        The layers. At their output, -1 and 1 stand for the ends of the action's range.

    Raises:
        InputError: If the actor is no MLP of tanh or ReLU units, or its actions span neither [-1, 1] nor the limits.
    """
    actor = _actor_of(model.policy)
    space = model.action_space
    head = actor.head
    bound = None
    if isinstance(head, th.nn.Sequential) and isinstance(clamp := head[-1], th.nn.Hardtanh):  # gSDE bounds the mean
        head = head[0]
        bound = clamp.max_val
    found = linear_layers(*actor.body, head)
    if found is None or type(actor.extractor) is not FlattenExtractor or not isinstance(space, gym.spaces.Box):
        raise InputError("only an MLP with tanh or ReLU units and continuous actions can become a controller")
    layers = [
        Layer(weight=layer.weight.numpy(force=True), bias=layer.bias.numpy(force=True), activation=activation)  # type: ignore[arg-type]
        for layer, activation in zip(*found, strict=True)
    ]
    if bound is not None:
        layers += _clipping(len(space.low), bound)
    if actor.squashed:
        layers[-1] = layers[-1].model_copy(update={"activation": "tanh"})
    layers[-1] = _in_unit_range(layers[-1], space, input_limits)
    return tuple(layers)


def _actor_of(policy: th.nn.Module) -> _Actor:
    if isinstance(policy, ActorCriticPolicy):
        return _Actor(
            policy.features_extractor, [policy.mlp_extractor.policy_net], policy.action_net, policy.squash_output
        )
    if isinstance(policy, SACPolicy):
        return _Actor(policy.actor.features_extractor, [policy.actor.latent_pi], policy.actor.mu, squashed=True)
    if isinstance(policy, TD3Policy):  # its tanh is part of the head
        return _Actor(policy.actor.features_extractor, [], policy.actor.mu, squashed=False)
    raise InputError(f"a {type(policy).__name__} cannot become a controller. Use PPO, SAC or TD3 with MlpPolicy.")


def _clipping(size: int, bound: float) -> list[Layer]:
    """Two layers that clip the actions, by `clip(a, -c, c) = relu(a + c) - relu(a - c) - c`."""
    eye = np.eye(size)
    bounds = np.full(size, bound)
    return [
        Layer(weight=np.vstack([eye, eye]), bias=np.concatenate([bounds, -bounds]), activation="relu"),
        Layer(weight=np.hstack([eye, -eye]), bias=-bounds),
    ]


def _in_unit_range(last: Layer, space: gym.spaces.Box, input_limits: list[list[float]]) -> Layer:
    """The last layer, rescaled if it acts in physical units. SB3 rescales a squashed action itself."""
    if np.allclose(space.low, -1) and np.allclose(space.high, 1):
        return last
    if not np.allclose([space.low, space.high], input_limits):
        raise InputError(f"the policy's actions span {space}, which is neither [-1, 1] nor the plant's input limits")
    if last.activation != "none":
        return last
    middle = (space.high + space.low) / 2
    half = (space.high - space.low) / 2
    return Layer(weight=last.weight / half[:, None], bias=(last.bias - middle) / half)
