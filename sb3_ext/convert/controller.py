"""`to_controller`, which puts the wiring, the layers and the statistics together."""

import os
from pathlib import Path

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from gym_lyapunov.controllers import Controller, Features, Network, Supervisory
from gym_lyapunov.controllers.wiring import ActionMap, blend_weights
from gym_lyapunov.envs.batch import frame_size_of, wiring_of
from gym_lyapunov.envs.stored_wiring import Wiring
from gym_lyapunov.errors import InputError, flag, located
from gym_lyapunov.files import PathLike
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.checkpoints.durable import zip_path
from sb3_ext.convert.agreement import require_same_actions, require_same_weights
from sb3_ext.convert.layers import actor_layers
from sb3_ext.convert.loading import RECURRENT, load_model
from sb3_ext.convert.origin import TrainedOn, find_wiring
from sb3_ext.convert.statistics import find_statistics, frozen_normaliser


def to_controller(
    model: BaseAlgorithm | PathLike,
    env: TrainedOn = None,
    normaliser: VecNormalize | PathLike | bool | None = None,
    ignore_wrappers: bool = False,
) -> Controller:
    """Convert a model's deterministic policy to a controller, with all scaling, normalisation and limits built in.

    Args:
        model: One of this package's models, or SB3's PPO, SAC or TD3 with an MLP; or its zip file. A file can run code,
            so trust it first.
        env: What the policy was trained on, if the model does not know: an env, an env id, a `Task`, or a `Plant` whose
            raw state it observed. It is not needed if the model records one of this package's envs, or still has it.
        normaliser: The VecNormalize of training, or its file. The default is the model's own or, in an rl-zoo run
            folder, the one saved beside it. False says that there was none.
        ignore_wrappers: Says that the wrappers on the user's own env changed neither observations nor actions.

    Returns:
        A `Supervisory` controller for `MaxMinFuzzyAC`, and otherwise a `Network`.

    Raises:
        InputError: If the env or the normaliser is unknown, or a controller cannot reproduce the policy.

    Example:
        >>> from sb3_ext import APLRPPO, to_controller
        >>> controller = to_controller(APLRPPO("MlpPolicy", "CartPoleLyapunov-v0", seed=0))
        >>> controller.kind, controller.dt
        ('network', 0.05)
    """
    if not isinstance(model, BaseAlgorithm | str | os.PathLike):
        raise InputError(f"a {type(model).__name__} is no SB3 model or file. Any policy can go to score_policy.")
    path = None
    if not isinstance(model, BaseAlgorithm):
        path = Path(model) if Path(model).is_file() else zip_path(model)
        model = load_model(path)
    if hasattr(model.policy, "lstm_actor"):
        raise InputError(RECURRENT)
    wiring = find_wiring(model, env, path, flag("ignore_wrappers", ignore_wrappers))
    with located(""):
        features = Features.model_validate(wiring["observer"])
        if isinstance(model, MaxMinFuzzyAC):
            supervisor = _supervisor(model, wiring, features)
            require_same_weights(model, supervisor, features)
            return supervisor
        layers = actor_layers(model, wiring["input_limits"])
        size = layers[0].weight.shape[1]
        if wiring_of(model.observation_space) and size > frame_size_of(model.observation_space):
            raise InputError("a stack of frames cannot be built into a controller. Score the policy with score_policy.")
        if size > features.size and features.sees is not None:
            raise InputError(
                "the policy observes the true state, which no sensor gives. Score it with score_policy, or leave that "
                "to its critic with policy_kwargs={'actor_inputs': 'sensed'}."
            )
        if size == features.n_sensed:  # an actor that does not read the progress
            features = features.model_copy(update={"scorecard": None})
        frozen = frozen_normaliser(find_statistics(model, env, normaliser, path), size)
        hold = getattr(model, "deployed_hold", wiring.get("hold", 1))  # `design` judges its policies on every sample
        network = Network.model_validate(
            {**wiring, "observer": features, "hold": hold, "normaliser": frozen, "layers": layers}
        )
        require_same_actions(model, network)
        return network


def _supervisor(model: MaxMinFuzzyAC, wiring: Wiring, features: Features) -> Supervisory:
    action_map = ActionMap.model_validate(wiring.get("drive", {}))
    indices = model.policy.indices
    states = wiring["states"]
    reads_raw_states = max(indices) < len(states) and not (model.normaliser or model.get_vec_normalize_env())
    if action_map.mode != "blend" or wiring["hold"] > 1 or not reads_raw_states:
        raise InputError("only rules on the raw states of a supervisor env, with hold=1, can become a controller")
    shift = features.center - wiring["rest_state"]
    spans = zip(indices, model.policy.partitions, strict=True)
    ranges = {states[i]: shift[i] + features.scale[i] * np.array(partition.span) for i, partition in spans}
    rule_actions = 2 * model.weights - 1  # from fractions of the range to [-1, 1]
    return Supervisory.over(action_map.parts, np.moveaxis(blend_weights(rule_actions), 0, -1), ranges)
