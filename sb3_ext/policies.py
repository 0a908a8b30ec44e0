"""Actor-critic policies with one critic for each objective. Stored models name these classes, so they stay put."""

import inspect
from typing import Any, Literal

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticCnnPolicy, ActorCriticPolicy, MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from gym_lyapunov.controllers import Features
from gym_lyapunov.envs.batch import wiring_of
from gym_lyapunov.errors import InputError, require_known
from sb3_ext.torch_threads import one_torch_thread

MAX_CATEGORIES = 1024  # the largest number of one-hot features
_INITIAL_WEIGHT_GAIN = 2.5  # a single hidden layer's initial weights have this standard deviation, over sqrt(inputs)
_INITIAL_BIAS_BOUND = 1.2  # its initial biases are uniform within plus and minus this


class OneHotIntegers(BaseFeaturesExtractor):
    """A features extractor that one-hot encodes each entry of an integer Box, as grid worlds need.

    Args:
        observation_space: A one-dimensional Box of integers.
    """

    def __init__(self, observation_space: spaces.Box) -> None:
        sizes = (observation_space.high.astype(np.int64) - observation_space.low + 1).reshape(-1)
        super().__init__(observation_space, int(sizes.sum()))
        self.offsets = np.cumsum(sizes) - sizes - observation_space.low.reshape(-1)

    @staticmethod
    def suits(space: spaces.Space[Any]) -> bool:
        """Tell whether this extractor can encode a space.

        Args:
            space: The observation space.

        Returns:
            Whether it is a one-dimensional Box of integers that needs at most 1024 features.
        """
        if not (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.integer) and len(space.shape) == 1):
            return False
        return bool(np.sum(space.high.astype(float) - space.low + 1) <= MAX_CATEGORIES)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        """Encode a batch of observations.

        Args:
            observations: Of shape (batch, entries).

        Returns:
            Zeros and ones, of shape (batch, features_dim).
        """
        indices = observations.long() + th.as_tensor(self.offsets, device=observations.device)
        return th.zeros(len(indices), self.features_dim, device=indices.device).scatter_(1, indices, 1.0)


class EagerAdam(th.optim.Adam):
    """torch's Adam, without the wrappers that hide its methods from `torch.compile`. Those take seconds to load."""

    add_param_group = inspect.unwrap(th.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(th.optim.Adam.state_dict)
    load_state_dict = inspect.unwrap(th.optim.Adam.load_state_dict)
    zero_grad = inspect.unwrap(th.optim.Adam.zero_grad)
    step = th.no_grad()(inspect.unwrap(th.optim.Adam.step))


class _Towers(MlpExtractor):
    """SB3's actor and critic MLPs, where the actor may read only the leading features."""

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        return super().forward_actor(features[..., : self.actor_inputs])

    def narrow_actor(self, inputs: int | None) -> None:
        self.actor_inputs = inputs
        if inputs is not None and len(self.policy_net):
            self.policy_net[0] = nn.Linear(inputs, self.policy_net[0].out_features)  # type: ignore[arg-type]
        elif inputs is not None:
            self.latent_dim_pi = inputs


class MultiCriticPolicy(ActorCriticPolicy):
    """SB3's MlpPolicy with one critic for each objective.

    Args:
        *args: The arguments of SB3's `ActorCriticPolicy`.
        n_objectives: The outputs of the value network: one critic each, on shared hidden layers.
        critic_activation_fn: The value network's activation. None means the actor's.
        actor_inputs: The actor reads only this many leading features, and the critics all of them. "sensed" means those
            that the sensors give on one of this package's envs, without the true state. None means all.
        **kwargs: The keywords of SB3's `ActorCriticPolicy`.
    """

    def __init__(
        self,
        *args: Any,
        n_objectives: int = 1,
        critic_activation_fn: type[nn.Module] | None = None,
        actor_inputs: int | Literal["sensed"] | None = None,
        **kwargs: Any,
    ) -> None:
        self.n_objectives = n_objectives
        self.critic_activation_fn = critic_activation_fn
        self.actor_inputs = actor_inputs
        with one_torch_thread():  # the QR decomposition behind orthogonal weights rounds differently on several
            super().__init__(*args, **kwargs)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = towers = _Towers(self.features_dim, self.net_arch, self.activation_fn, self.device)
        towers.narrow_actor(self._n_actor_inputs())
        if self.critic_activation_fn is not None:
            for place in range(1, len(towers.value_net), 2):
                towers.value_net[place] = self.critic_activation_fn()

    def _build(self, lr_schedule: Schedule) -> None:
        if self.optimizer_class is th.optim.Adam:
            self.optimizer_class = EagerAdam
        super()._build(lr_schedule)
        if self.n_objectives > 1:
            self.value_net = nn.Linear(self.mlp_extractor.latent_dim_vf, self.n_objectives)
            if self.ortho_init:
                self.init_weights(self.value_net)
            self.optimizer = self.optimizer_class(self.parameters(), **{"lr": lr_schedule(1), **self.optimizer_kwargs})

    def _n_actor_inputs(self) -> int | None:
        if not isinstance(self.actor_inputs, str):
            return self.actor_inputs
        require_known("actor_inputs", [self.actor_inputs], ["sensed"])
        if (wiring := wiring_of(self.observation_space)) is None:
            raise InputError(
                'actor_inputs="sensed" needs the observation of one of this package\'s envs. Give a number.'
            )
        return Features.model_validate(wiring["observer"]).n_sensed

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("n_objectives", "critic_activation_fn", "actor_inputs")}
        return {**super()._get_constructor_parameters(), **own}


class MultiCriticCnnPolicy(MultiCriticPolicy, ActorCriticCnnPolicy):
    """SB3's CnnPolicy, for images, with one critic for each objective."""


class MultiCriticMultiInputPolicy(MultiCriticPolicy, MultiInputActorCriticPolicy):
    """SB3's MultiInputPolicy, for Dict observations, with one critic for each objective."""


class DeterministicPolicy(MultiCriticPolicy):
    """An actor that never explores. Its critic is left unused."""

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return super()._predict(observation, deterministic=True)


def start_flat(policy: ActorCriticPolicy, action: np.ndarray) -> None:
    """Initialise the actor so that its mean action is the same for every observation.

    A single hidden layer also gets larger weights, so that its units are nonlinear over the range of initial states.
    With SB3's initialisation they are all nearly linear there. A nonlinear policy would then need large weights that
    cancel, and interval bounds cannot see such cancellation.

    Args:
        policy: The policy, which is changed in place.
        action: The action, of shape (n_actions,).
    """
    assert isinstance(policy.action_net, nn.Linear)
    nn.init.zeros_(policy.action_net.weight)
    policy.action_net.bias.data.copy_(th.as_tensor(action))
    hidden = policy.mlp_extractor.policy_net
    if len(hidden) == 2 and isinstance(first := hidden[0], nn.Linear):
        nn.init.normal_(first.weight, std=_INITIAL_WEIGHT_GAIN / np.sqrt(first.in_features))
        nn.init.uniform_(first.bias, -_INITIAL_BIAS_BOUND, _INITIAL_BIAS_BOUND)


def critic_parameters(policy: ActorCriticPolicy) -> list[nn.Parameter]:
    """List the parameters that only the value loss reaches.

    Args:
        policy: The policy. A shared features extractor counts as the actor's.

    Returns:
        The critics' parameters.
    """
    modules = [getattr(policy.mlp_extractor, "value_net", None), policy.value_net]
    if not policy.share_features_extractor:
        modules.append(policy.vf_features_extractor)
    return [parameter for module in modules if module is not None for parameter in module.parameters()]


def linear_layers(*modules: nn.Module) -> tuple[list[nn.Linear], list[str]] | None:
    """Read torch modules as a plain MLP.

    Args:
        *modules: Layers, or `Sequential` containers of them, in the order in which they are applied.

    Returns:
        The `Linear` layers, and the activation after each ("tanh", "relu" or "none"). None for any other network.
    """
    layers: list[nn.Linear] = []
    activations: list[str] = []
    for module in (m for part in modules for m in (part if type(part) is nn.Sequential else [part])):
        if type(module) is nn.Linear and module.bias is not None:
            layers.append(module)
            activations.append("none")
        elif type(module) in (nn.Tanh, nn.ReLU) and activations[-1:] == ["none"]:
            activations[-1] = type(module).__name__.lower()
        else:
            return None
    return layers, activations


Weights = dict[str, np.ndarray]
"""A policy's parameters by name, as plain arrays."""


def weights_of(policy: nn.Module) -> Weights:
    """Copy a policy's parameters.

    Args:
        policy: The policy.

    Returns:
        Arrays that further training leaves alone.
    """
    return {name: tensor.numpy(force=True).copy() for name, tensor in policy.state_dict().items()}


def load_weights(policy: nn.Module, weights: Weights) -> None:
    """Replace a policy's parameters.

    Args:
        policy: The policy, which is changed in place.
        weights: From `weights_of` a policy of the same shape.
    """
    policy.load_state_dict({name: th.tensor(array) for name, array in weights.items()})
