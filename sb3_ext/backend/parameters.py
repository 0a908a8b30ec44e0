"""A torch policy and its Adam state as flat arrays that share their memory, so that kernels update them in place."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution, DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_ext.compiled.losses import VALUE_LOSS
from sb3_ext.compiled.networks import make_net
from sb3_ext.compiled.policy import Policy
from sb3_ext.compiled.update import ADAM_STEPS, EPOCHS, make_adam
from sb3_ext.policies import EagerAdam, MultiCriticPolicy, OneHotIntegers, linear_layers

_MOMENTS = ("exp_avg", "exp_avg_sq")


def _actor_and_critic(policy: ActorCriticPolicy) -> list[Any]:
    inner = policy.mlp_extractor
    return [linear_layers(inner.policy_net, policy.action_net), linear_layers(inner.value_net, policy.value_net)]


def encoder(policy: ActorCriticPolicy) -> Callable[[np.ndarray], np.ndarray] | None:
    """Express a policy's features extractor in NumPy.

    Args:
        policy: The policy.

    Returns:
        A function from a batch of observations to features of shape (batch, features_dim). None unless the extractor
        only flattens or one-hot encodes.
    """
    space = policy.observation_space
    extractor = policy.features_extractor
    flattens = type(extractor) is FlattenExtractor
    if flattens and isinstance(space, spaces.Box) and not is_image_space(space):
        return lambda observations: observations.reshape(len(observations), -1)
    if type(extractor) is OneHotIntegers or (flattens and isinstance(space, spaces.Discrete) and space.start == 0):
        offsets = getattr(extractor, "offsets", 0)

        def one_hot(observations: np.ndarray) -> np.ndarray:
            features = np.zeros((len(observations), extractor.features_dim), dtype=np.float32)
            rows = np.arange(len(features))[:, None]
            columns = observations.reshape(len(features), -1).astype(int) + offsets
            features[rows, columns] = 1
            return features

        return one_hot
    return None


def policy_obstacle(policy: ActorCriticPolicy) -> str | None:
    """Find why the kernels cannot train a policy.

    Args:
        policy: The policy, with its optimiser.

    Returns:
        The reason as a phrase, or None if they can.
    """
    if type(policy) not in (ActorCriticPolicy, MultiCriticPolicy) or encoder(policy) is None:
        return f"a {type(policy).__name__} with a {type(policy.features_extractor).__name__} is not a plain MLP"
    if type(policy.action_dist) not in (DiagGaussianDistribution, CategoricalDistribution):
        return f"the actions follow a {type(policy.action_dist).__name__}"
    if any(
        network is None or len(set(network[1][:-1])) > 1 or "none" in network[1][:-1]
        for network in _actor_and_critic(policy)
    ):
        return "a network has an activation other than tanh or ReLU"
    if not all(p.requires_grad and p.dtype == th.float32 for p in policy.parameters()):
        return "some parameters are frozen, or not float32"
    groups = policy.optimizer.param_groups
    if (
        type(policy.optimizer) not in (th.optim.Adam, EagerAdam)
        or len(groups) > 1
        or any(groups[0][k] for k in ("weight_decay", "amsgrad", "maximize"))
    ):
        return "the optimiser is not plain Adam"
    return None


class Parameters:
    """A policy's parameters and Adam state as flat arrays.

    `bind` must precede each kernel call, because loading parameters replaces torch's tensors.

    Args:
        policy: A policy for which `policy_obstacle` finds nothing.
        samples: The size of a minibatch, which sets the optimiser's working space.

    Attributes:
        policy: The kernels' view of the parameters and networks, for the first thread.
        adam: The kernels' view of the optimiser.
    """

    def __init__(self, policy: ActorCriticPolicy, samples: int) -> None:
        self._discrete = isinstance(policy.action_dist, CategoricalDistribution)
        self._optimizer = policy.optimizer
        self._tensors: list[th.Tensor] = [] if self._discrete else [policy.log_std]
        self._networks = []
        for layers, activations in _actor_and_critic(policy):
            sizes = [layers[0].in_features, *(layer.out_features for layer in layers)]
            self._networks.append((sizes, "relu" in activations, sum(map(th.numel, self._tensors))))
            self._tensors += [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
        # The rows are the parameters, and Adam's first and second moments.
        self._flat = np.zeros((3, sum(map(th.numel, self._tensors))), dtype=np.float32)
        pieces = [th.from_numpy(row).split(list(map(th.numel, self._tensors))) for row in self._flat]
        self._views = [
            [piece.view_as(tensor) for piece in three] for tensor, *three in zip(self._tensors, *pieces, strict=True)
        ]
        self.policy = self.for_a_thread()
        self.adam = make_adam(self._flat[1], self._flat[2], samples, VALUE_LOSS + policy.value_net.out_features)

    def for_a_thread(self) -> Policy:
        """The kernels' view of the parameters, with working space of its own."""
        actor, critic = (make_net(*network) for network in self._networks)
        return Policy(self._flat[0], actor, critic, self._discrete)

    def bind(self) -> None:
        """Make torch's tensors views of the flat arrays, wherever they are not."""
        for tensor, (values, *moments) in zip(self._tensors, self._views, strict=True):
            if tensor.data_ptr() != values.data_ptr():
                tensor.data = values.copy_(tensor.data)
            state = self._optimizer.state[tensor]
            for name, view in zip(_MOMENTS, moments, strict=True):
                if state.get(name) is not view:
                    state[name] = view.copy_(state[name]) if name in state else view.zero_()
            if "step" not in state:
                state["step"] = th.tensor(0.0)
        self.adam.counts[:] = 0
        self.adam.counts[ADAM_STEPS] = int(state["step"])

    def count_steps(self) -> int:
        """Tell torch how many Adam steps the kernel has taken, and return the number of epochs that it began."""
        for tensor in self._tensors:
            self._optimizer.state[tensor]["step"].fill_(int(self.adam.counts[ADAM_STEPS]))
        return int(self.adam.counts[EPOCHS])
